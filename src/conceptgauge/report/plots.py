"""Charts with their numbers filled in, ready for `figures` to draw. NaN is undefined throughout."""

import colorsys
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self, TypeAlias

import pandas as pd

from conceptgauge.report.gallery import Picture
from conceptgauge.scores.result import Result

# Okabe and Ito's colour-blind-safe set, without its yellow, which is too pale on white; then five of Paul Tol's.
COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#333333"),
    *("#882255", "#999933", "#332288", "#117733", "#AA4499"),
)
_GOLDEN_TURN = 0.381966


def colour(series: int) -> str:
    """The colour of the concept set, run or line with this number. None repeats. A negative number is no one's."""
    if series < 0:
        return "#5a6573"
    if series < len(COLOURS):
        return COLOURS[series]
    channels = colorsys.hls_to_rgb(series * _GOLDEN_TURN % 1, 0.35 + 0.1 * (series % 3), 0.6)
    return "#" + bytes(round(255 * channel) for channel in channels).hex()


@dataclass(frozen=True)
class Scale:
    """An axis from `low` to `high`."""

    low: float
    high: float

    @classmethod
    def around(cls, values: Iterable[float]) -> Self:
        """An axis that holds all finite values, with a small margin."""
        finite = [value for value in values if math.isfinite(value)] or [0.0, 1.0]
        low, high = min(finite), max(finite)
        if high - low < 1e-9 * max(abs(high), 1):
            if 0 <= low <= 1:
                low, high = 0.0, 1.0
            else:
                reach = max(abs(low) / 2, 1e-6)
                low, high = low - reach, high + reach
        margin = (high - low) * 0.04
        return cls(low - margin, high + margin)

    @classmethod
    def of_gauges(cls, results: Sequence[Result]) -> Self:
        """A scale that no value moves, with the best one at its right end. Without a best, one that holds all marks."""
        first = results[0]
        if first.best is None or any(result.best != first.best for result in results):
            numbers = [number for result in results for number in Dot.of(result).numbers if math.isfinite(number)]
            low, high = min([0, *numbers]), max([0, *numbers])
            if first.bounds == (0, 1) or low == high:
                high = max(high, 1)
            return cls(high, low) if first.better == "lower" else cls(low, high)
        if first.better == "higher":
            return cls(0 if first.best > 0 else first.best - 1, first.best)
        worst = first.bounds[1] or 2 * max(result.baseline or 0 for result in results)
        return cls(worst if worst > first.best else first.best + 1, first.best)

    def at(self, value: float) -> float:
        """The value's place along the axis, in percent. One beyond an end is pinned to it."""
        return round(100 * min(max((value - self.low) / (self.high - self.low), 0), 1), 2)


@dataclass(frozen=True)
class Dot:
    """A value with its interval, its chance level, and one `other` value to set beside it."""

    label: str
    value: float
    low: float = math.nan
    high: float = math.nan
    baseline: float = math.nan
    other: float = math.nan
    hollow: bool = False
    series: int = 0
    baseline_low: float = math.nan
    baseline_high: float = math.nan

    @classmethod
    def of(cls, result: Result, label: str = "", series: int = 0) -> Self:
        """The dot of a result."""
        low, high = result.interval or (math.nan, math.nan)
        value = math.nan if result.value is None else result.value
        baseline = math.nan if result.baseline is None else result.baseline
        band_low, band_high = result.baseline_interval or (math.nan, math.nan)
        return cls(label, value, low, high, baseline, series=series, baseline_low=band_low, baseline_high=band_high)

    @property
    def numbers(self) -> tuple[float, ...]:
        """All that an axis must hold."""
        return self.value, self.low, self.high, self.baseline, self.other, self.baseline_low, self.baseline_high


@dataclass(frozen=True, kw_only=True, eq=False)
class _Plot:
    name: str
    """The stem of its exported files."""
    title: str
    caption: str = ""


@dataclass(frozen=True, kw_only=True, eq=False)
class DotPlot(_Plot):
    """A row for each dot. `baseline`, `other` and `hollow` are what the legend calls those marks."""

    kind: ClassVar[str] = "dots"

    axis: str
    dots: Sequence[Dot]
    baseline: str = "chance"
    other: str = ""
    hollow: str = ""
    neighbours: Sequence[Dot] = ()
    """Dots that the axis must hold too, so that charts side by side can share it."""

    def has(self, mark: str) -> bool:
        """Whether any dot has this number of `Dot`."""
        return any(math.isfinite(getattr(dot, mark)) for dot in self.dots)


@dataclass(frozen=True, eq=False)
class Line:
    """One curve. `points` has the columns x, y, low, high, baseline, baseline_low and baseline_high."""

    label: str
    points: pd.DataFrame
    series: int = 0


@dataclass(frozen=True, kw_only=True, eq=False)
class CurvePlot(_Plot):
    """Lines on shared axes. `baseline` is what the legend calls their chance levels."""

    kind: ClassVar[str] = "curves"

    x_axis: str
    y_axis: str
    lines: Sequence[Line]
    baseline: str = "chance"

    def has(self, column: str) -> bool:
        """Whether any line has a value in this column of its points."""
        return any(line.points[column].notna().any() for line in self.lines)


@dataclass(frozen=True, kw_only=True, eq=False)
class GridPlot(_Plot):
    """Counts in labelled rows and columns. `members` has the same shape, and names what each cell counts."""

    kind: ClassVar[str] = "grid"

    counts: pd.DataFrame
    members: pd.DataFrame


@dataclass(frozen=True, kw_only=True)
class Point:
    """Two values with their intervals, and the pairs of values in the runs whose mean they are."""

    label: str
    x: Dot
    y: Dot
    runs: Sequence[tuple[float, float]]
    series: int


@dataclass(frozen=True, kw_only=True, eq=False)
class PointPlot(_Plot):
    """One score against another."""

    kind: ClassVar[str] = "points"

    x_axis: str
    y_axis: str
    points: Sequence[Point]


@dataclass(frozen=True, kw_only=True, eq=False)
class StripPlot(_Plot):
    """Rows of examples, by title. It is only exported: the page sets its galleries itself."""

    rows: Mapping[str, Sequence[Picture]]


Plot: TypeAlias = DotPlot | CurvePlot | GridPlot | PointPlot | StripPlot
