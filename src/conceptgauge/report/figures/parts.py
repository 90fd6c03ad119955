"""What all charts are made of: axes, markers and a legend."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from conceptgauge.report.figures.sheet import INK, SOFT_INK, Disc, Pen, Sheet, Text
from conceptgauge.report.plots import Scale

RULE = Pen(ink="#e3e7ec", width=0.8)
BAND_INK = "#d5d9df"
_MOST_STEPS = 5
_CORNERS = {
    "square": [(-0.9, -0.9), (0.9, -0.9), (0.9, 0.9), (-0.9, 0.9)],
    "diamond": [(0, -1.25), (1.25, 0), (0, 1.25), (-1.25, 0), (0, -1.25)],  # closed, since it is also drawn hollow
    "up": [(0, -1.3), (1.2, 0.9), (-1.2, 0.9)],
    "down": [(0, 1.3), (1.2, -0.9), (-1.2, -0.9)],
    "tick": [(0, -1.7), (0, 1.7)],
}
_SERIES_SHAPES = ("disc", "square", "diamond", "up", "down")


@dataclass(frozen=True)
class Marker:
    """A disc, or a shape of `_CORNERS`."""

    shape: str
    pen: Pen
    radius: float = 2.5

    def draw(self, sheet: Sheet, x: float, y: float) -> None:
        if not (math.isfinite(x) and math.isfinite(y)):
            return
        if self.shape == "disc":
            sheet.marks.append(Disc(x, y, self.radius, self.pen))
        else:
            corners = np.array(_CORNERS[self.shape]) * self.radius + (x, y)
            sheet.line(corners[:, 0], corners[:, 1], self.pen)


def shape_of(series: int) -> str:
    """Shapes tell lines and points apart where colours do not, as in print."""
    return _SERIES_SHAPES[series % len(_SERIES_SHAPES)]


@dataclass(frozen=True)
class Key:
    """One entry of a legend: a sample of a line, of a marker or of both, and what it stands for."""

    label: str
    pen: Pen | None = None
    marker: Marker | None = None


CHANCE_BAND = Key("95% of chance", Pen(ink=BAND_INK, width=9))


def add_legend(sheet: Sheet, keys: Sequence[Key]) -> None:
    """The keys side by side, on as many rows as they need. One that needs several lines has a row to itself."""
    sample_width = 1.6 * sheet.em
    indent = sample_width + 0.4 * sheet.em
    x = math.inf
    for key in keys:
        lines = sheet.lines_of(key.label, sheet.width - indent)
        width = indent + sheet.width_of(key.label)
        if x + width > sheet.width:
            x = 0.0
            top = sheet.height
            sheet.height += len(lines) * sheet.leading + 0.1 * sheet.em
        y = top + sheet.leading / 2
        if key.pen:
            sheet.line([x, x + sample_width], y, key.pen)
        if key.marker:
            key.marker.draw(sheet, x + sample_width / 2, y)
        sheet.write(Text(x + indent, top + len(lines) * sheet.leading / 2, key.label, ink=SOFT_INK), lines)
        x += width + 0.8 * sheet.em


def ticks_of(scale: Scale, *, whole: bool = False) -> dict[float, str]:
    """A few round values on the scale, with their labels."""
    least_step = (scale.high - scale.low) / _MOST_STEPS
    power = 10.0 ** math.floor(math.log10(least_step))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least_step)
    if whole:
        step = max(step, 1)
    multiples = range(math.ceil(scale.low / step), math.floor(scale.high / step) + 1)
    return {multiple * step: f"{round(multiple * step, 12):z.12g}" for multiple in multiples}


@dataclass(frozen=True)
class Axis:
    """A scale that runs from `start` to `end` on the sheet."""

    scale: Scale
    start: float
    end: float
    whole: bool = False

    def at(self, values: Any) -> Any:
        """Where a number, or an array of them, lies on the sheet."""
        return self.start + (self.end - self.start) * (values - self.scale.low) / (self.scale.high - self.scale.low)

    @property
    def ticks(self) -> dict[float, str]:
        return ticks_of(self.scale, whole=self.whole)


def add_x_axis(sheet: Sheet, axis: Axis, title: str) -> None:
    """The line, the tick labels and the title, under what is there."""
    sheet.line([axis.start, axis.end], sheet.height, Pen(ink="#a5adb8", width=0.8))
    for value, label in _ticks_with_room(sheet, axis).items():
        half = sheet.width_of(label) / 2
        if half <= axis.at(value) <= sheet.width - half:
            sheet.write(Text(axis.at(value), sheet.height + 0.9 * sheet.em, label, "middle", SOFT_INK))
    sheet.height += 1.6 * sheet.em
    lines = sheet.lines_of(title, sheet.width)
    half = max(map(sheet.width_of, lines)) / 2
    middle = min(max((axis.start + axis.end) / 2, half), sheet.width - half)
    height = len(lines) * sheet.leading
    sheet.write(Text(middle, sheet.height + height / 2, title, "middle", INK), lines)
    sheet.height += height + 0.3 * sheet.em


def _ticks_with_room(sheet: Sheet, axis: Axis) -> Mapping[float, str]:
    """All ticks, or every second or third where their labels would touch. A tick at zero stays."""
    ticks = axis.ticks
    values = list(ticks)
    if len(values) < 2:
        return ticks
    spacing = axis.at(values[1]) - axis.at(values[0])
    step = math.ceil((max(map(sheet.width_of, ticks.values())) + 0.3 * sheet.em) / spacing)
    first = values.index(0) % step if 0 in values else 0
    return {value: ticks[value] for value in values[first::step]}


def add_y_axis(sheet: Sheet, scale: Scale, title: str, height: float) -> tuple[Axis, float, float]:
    """The title, and under it ruled room for a chart. Gives the axis, and the left and right edges of that room."""
    sheet.add_paragraph(title)
    top = sheet.height + 0.7 * sheet.em
    sheet.height = top + height
    axis = Axis(scale, sheet.height, top)
    label_width = max(map(sheet.width_of, axis.ticks.values()), default=0)
    left, right = label_width + 0.6 * sheet.em, sheet.width - sheet.em
    for value, label in axis.ticks.items():
        sheet.line([left, right], axis.at(value), RULE)
        sheet.write(Text(label_width, min(axis.at(value), sheet.height - 0.5 * sheet.em), label, "end", SOFT_INK))
    return axis, left, right
