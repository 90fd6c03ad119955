"""What a chart shows. The page draws it in HTML, and `figures` draws it with matplotlib."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self, TypeAlias

import pandas as pd

from conceptgauge.results import Result

# Okabe and Ito's colour-blind-safe set, without its yellow, which is too pale on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#333333")


def colour(series: int) -> str:
    return COLOURS[series % len(COLOURS)]


@dataclass(frozen=True)
class Scale:
    """An axis from `low` to `high`, with round ticks."""

    low: float
    high: float
    ticks: tuple[float, ...]

    @classmethod
    def around(cls, values: Iterable[float], *, whole: bool = False) -> Self:
        finite = [value for value in values if math.isfinite(value)] or [0.0, 1.0]
        low, high = min(finite), max(finite)
        if high - low < 1e-9 * max(abs(high), 1):
            low, high = (0.0, 1.0) if 0 <= low <= 1 else (low - abs(low) / 2, high + abs(high) / 2)
        power = 10.0 ** math.floor(math.log10((high - low) / 4))
        step = next(power * factor for factor in (1, 2, 5, 10) if (high - low) / (power * factor) <= 5)
        step = max(step, 1) if whole else step
        margin = (high - low) * 0.04
        low, high = low - margin, high + margin
        return cls(low, high, tuple(n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)))

    def at(self, value: float) -> float:
        """The value's place along the axis, in percent."""
        return round(100 * (value - self.low) / (self.high - self.low), 2)


@dataclass(frozen=True)
class Dot:
    """A value with its interval, its chance level, and one `other` value to set beside it. NaN is undefined."""

    label: str
    value: float
    low: float = math.nan
    high: float = math.nan
    baseline: float = math.nan
    other: float = math.nan
    hollow: bool = False
    series: int = 0

    @classmethod
    def of(cls, result: Result, label: str, series: int = 0) -> Self:
        numbers = (result.value, *(result.interval or (None, None)), result.baseline)
        value, low, high, baseline = (math.nan if each is None else each for each in numbers)
        return cls(label, value, low, high, baseline, series=series)

    @property
    def numbers(self) -> tuple[float, ...]:
        return self.value, self.low, self.high, self.baseline, self.other


@dataclass(frozen=True, kw_only=True)
class _Chart:
    name: str
    """The stem of its exported files."""
    title: str
    caption: str = ""


@dataclass(frozen=True, kw_only=True)
class Dots(_Chart):
    """`baseline`, `other` and `hollow` are what the legend calls those marks."""

    kind: ClassVar[str] = "dots"

    axis: str
    dots: Sequence[Dot]
    baseline: str = "chance"
    other: str = ""
    hollow: str = ""
    span: Sequence[float] = ()
    """Values that the axis must reach too, so that charts side by side can share it."""

    @cached_property
    def scale(self) -> Scale:
        return Scale.around([0, *self.span, *(number for dot in self.dots for number in dot.numbers)])

    def has(self, mark: str) -> bool:
        return any(dot.hollow if mark == "hollow" else math.isfinite(getattr(dot, mark)) for dot in self.dots)


@dataclass(frozen=True, eq=False)
class Line:
    """`points` has the columns x, y, low, high and baseline."""

    label: str
    points: pd.DataFrame
    series: int = 0


@dataclass(frozen=True, kw_only=True)
class Curves(_Chart):
    kind: ClassVar[str] = "curves"

    x_axis: str
    y_axis: str
    lines: Sequence[Line]
    baseline: str = "chance"

    @cached_property
    def x_scale(self) -> Scale:
        values = [x for line in self.lines for x in line.points["x"]]
        return Scale.around(values, whole=all(x.is_integer() for x in values))

    @cached_property
    def y_scale(self) -> Scale:
        return Scale.around(y for line in self.lines for y in line.points.drop(columns="x").to_numpy().ravel())

    @property
    def band_opacity(self) -> float:
        """Fainter where many bands overlap."""
        return round(min(0.14, 0.4 / len(self.lines)), 3)

    def has(self, column: str) -> bool:
        return any(line.points[column].notna().any() for line in self.lines)


@dataclass(frozen=True, kw_only=True, eq=False)
class Grid(_Chart):
    """Counts in labelled rows and columns. `members` names what each cell counts."""

    kind: ClassVar[str] = "grid"

    counts: pd.DataFrame
    members: pd.DataFrame


Chart: TypeAlias = Dots | Curves | Grid
