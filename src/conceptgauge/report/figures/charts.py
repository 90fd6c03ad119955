"""Dots, curves and points on axes. Each function gives the height that its axes need. Labels make the legend."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from conceptgauge.report.figures.style import CHART_WIDTH, FONT_SIZE, INK, LINE_HEIGHT, SOFT_INK, filled
from conceptgauge.report.plots import CurvePlot, DotPlot, PointPlot, Scale, colour
from conceptgauge.report.summary import number
from conceptgauge.report.text_lines import width_of

_BAND_INK = "#d5d9df"
_INTERVAL, _CHANCE_BAND = "95% interval", "95% of chance"
_SHAPES = "osD^v"
"""They tell lines and points apart where colours do not, as in print."""
_MOST_CHANCE_LINES = 3
"""With more lines than this, one grey band holds all their chance levels."""
_MARKERS_ON_A_LINE = 12
_MOST_STEPS = 5
_AXES_HEIGHT = 14


def draw_dots(axes: Axes, plot: DotPlot) -> float:
    """Labels stand beside their dots; or above them, if they would leave the dots too little room."""
    dots = pd.DataFrame(plot.dots)
    labels = [filled(label, CHART_WIDTH - 1) for label in dots["label"]]
    values = [number(value) for value in dots["value"]]
    label_width, value_width = max(map(width_of, labels)), max(map(width_of, values)) + 1
    heights = np.full(len(dots), 1.5)
    if label_width > 0.4 * CHART_WIDTH:
        label_width = 0
        heights += [LINE_HEIGHT * (label.count("\n") + 1) for label in labels]
    ys = heights.cumsum() - 0.75
    axes.set_ylim(heights.sum(), 0)
    if label_width:
        axes.set_yticks(ys, labels, color=INK)
    else:
        axes.set_yticks([])
        for y, label in zip(ys, labels, strict=True):
            axes.annotate(label, (0, y - 0.7), xycoords=("axes fraction", "data"), va="bottom", in_layout=False)
    beside: dict[str, Any] = {"xytext": (value_width * FONT_SIZE, 0), "textcoords": "offset points"}
    for y, value in zip(ys, values, strict=True):
        axes.annotate(value, (1, y), xycoords=("axes fraction", "data"), ha="right", va="center", c=SOFT_INK, **beside)
    scale = Scale.around([0, *(mark for dot in (*plot.dots, *plot.neighbours) for mark in dot.numbers)])
    _set_x_axis(axes, scale, plot.axis, CHART_WIDTH - label_width - value_width - 1)
    axes.grid(axis="x")

    inks = dots["series"].map(colour)
    axes.hlines(ys, dots["baseline_low"], dots["baseline_high"], _BAND_INK, linewidth=7, zorder=1)
    axes.hlines(ys, dots["low"], dots["high"], list(inks), linewidth=2, alpha=0.55, zorder=1)
    axes.scatter(dots["value"], ys, s=18, c=list(inks.mask(dots["hollow"], "white")), edgecolors=list(inks))
    if plot.has("low"):
        _add_key(axes, _INTERVAL, marker="o", markersize=4.2)
    if dots["hollow"].any():
        _add_key(axes, plot.hollow, marker="o", markersize=4.2, markerfacecolor="white", linestyle="")
    if plot.has("baseline"):
        axes.plot(dots["baseline"], ys, "|", color=INK, markersize=8, label=_key(plot.baseline))
    if plot.has("other"):
        axes.plot(dots["other"], ys, "D", color=INK, markersize=4.5, fillstyle="none", label=_key(plot.other))
    if plot.has("baseline_low"):
        _add_key(axes, _CHANCE_BAND, color=_BAND_INK, linewidth=7)
    return float(heights.sum())


def draw_curves(axes: Axes, plot: CurvePlot) -> float:
    """Bands lie under lines, and chance under values."""
    every = pd.concat([line.points for line in plot.lines])
    room = _set_y_axis(axes, every.drop(columns="x").to_numpy().ravel(), plot.y_axis)
    _set_x_axis(axes, Scale.around(every["x"]), plot.x_axis, room, whole=(every["x"] % 1 == 0).all())
    opacity = min(0.14, 0.4 / len(plot.lines))  # fainter where many bands overlap
    for line in plot.lines:
        points, ink = line.points, colour(line.series)
        axes.fill_between(points["x"], points["low"], points["high"], color=ink, alpha=opacity, linewidth=0, zorder=1.2)
        [curve] = axes.plot(points["x"], points["y"], color=ink, marker=_shape(line.series), markersize=3.6, zorder=3)
        curve.set_markevery(max(len(points) // _MARKERS_ON_A_LINE, 1))
        if line.label:
            curve.set_label(_key(line.label))
    if len(plot.lines) <= _MOST_CHANCE_LINES:
        _draw_own_chances(axes, plot)
    elif plot.has("baseline"):
        _draw_joint_chance(axes, plot, np.unique(every["x"]))
    if plot.has("low"):
        _add_key(axes, _INTERVAL, color=colour(plot.lines[0].series), linewidth=7, alpha=0.2)
    return _AXES_HEIGHT


def _draw_own_chances(axes: Axes, plot: CurvePlot) -> None:
    for line in plot.lines:
        x, chance, low, high = line.points[["x", "baseline", "baseline_low", "baseline_high"]].to_numpy().T
        axes.fill_between(x, low, high, color=_BAND_INK, alpha=0.7, linewidth=0)
        axes.plot(x, chance, "--", color=colour(line.series), linewidth=1)
    if plot.has("baseline"):
        _add_key(axes, plot.baseline, linestyle="--", linewidth=1)
    if plot.has("baseline_low"):
        _add_key(axes, _CHANCE_BAND, color=_BAND_INK, linewidth=7)


def _draw_joint_chance(axes: Axes, plot: CurvePlot, places: np.ndarray) -> None:
    """Lines may have their points at different places, so each is read off at all of them."""
    levels = []
    for points in (line.points for line in plot.lines if len(line.points)):
        for column in ("baseline", "baseline_low", "baseline_high"):
            levels.append(np.interp(places, points["x"], points[column], left=np.nan, right=np.nan))
    axes.fill_between(places, np.fmin.reduce(levels), np.fmax.reduce(levels), color=_BAND_INK, linewidth=2)
    _add_key(axes, f"{plot.baseline}, over all lines", color=_BAND_INK, linewidth=7)


def draw_points(axes: Axes, plot: PointPlot) -> float:
    """The runs lie on top, so that a method's point hides none of them."""
    for point in plot.points:
        x, y, ink, shape = point.x, point.y, colour(point.series), _shape(point.series)
        axes.plot([x.low, x.high], [y.value] * 2, [x.value] * 2, [y.low, y.high], color=ink, alpha=0.45)
        axes.plot(x.value, y.value, shape, color=ink, markersize=7, label=_key(point.label))
        axes.plot(*np.reshape(point.runs, (-1, 2)).T, shape, color=ink, markerfacecolor="white", markersize=4, zorder=3)
    room = _set_y_axis(axes, axes.dataLim.intervaly, plot.y_axis)
    _set_x_axis(axes, Scale.around(axes.dataLim.intervalx), plot.x_axis, room)
    axes.grid(axis="x")
    if any(point.runs for point in plot.points):
        _add_key(axes, "one run", marker="o", markerfacecolor="white", markersize=4, linestyle="")
    _add_key(axes, _INTERVAL, alpha=0.45)
    return _AXES_HEIGHT


def _shape(series: int) -> str:
    return _SHAPES[series % len(_SHAPES)]


def _key(name: str) -> str:
    """matplotlib leaves a label that starts with `_` out of the legend. The legend takes this space off again."""
    return f" {name}"


def _add_key(axes: Axes, name: str, color: str = INK, **look: Any) -> None:
    """An entry of the legend that stands for many marks."""
    axes.plot([], [], label=_key(name), color=color, **look)


def _ticks(scale: Scale, room: float, *, whole: bool = False) -> dict[float, str]:
    """Round values with their labels, as many as fit side by side in the room."""
    for steps in range(_MOST_STEPS, 0, -1):
        values = MaxNLocator(steps, steps=[1, 2, 5, 10], integer=whole).tick_values(scale.low, scale.high)
        ticks = {value: f"{round(value, 12):z.12g}" for value in values if scale.low <= value <= scale.high}
        spacing = room * (values[1] - values[0]) / (scale.high - scale.low)
        if all(width_of(label) + 0.3 < spacing for label in ticks.values()):
            break
    return ticks


def _set_x_axis(axes: Axes, scale: Scale, title: str, room: float, *, whole: bool = False) -> None:
    ticks = _ticks(scale, room, whole=whole)
    axes.set_xticks(list(ticks), ticks.values())
    axes.set(xlim=(scale.low, scale.high), xlabel=filled(title, room + 2))


def _set_y_axis(axes: Axes, values: Iterable[float], title: str) -> float:
    """Gives the width that is left."""
    scale = Scale.around(values)
    ticks = _ticks(scale, np.inf)
    label = filled(title, _AXES_HEIGHT)
    axes.set_yticks(list(ticks), ticks.values())
    axes.set(ylim=(scale.low, scale.high), ylabel=label)
    axes.grid(axis="y")
    return CHART_WIDTH - max(map(width_of, ticks.values()), default=0) - LINE_HEIGHT * (label.count("\n") + 1) - 1.5
