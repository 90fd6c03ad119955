"""Lines on shared axes, with their intervals and chance levels."""

import numpy as np
import pandas as pd

from conceptgauge.report.figures.parts import (
    BAND_INK,
    CHANCE_BAND,
    Axis,
    Key,
    Marker,
    add_legend,
    add_x_axis,
    add_y_axis,
    shape_of,
)
from conceptgauge.report.figures.sheet import INK, Pen, Sheet, stretches
from conceptgauge.report.plots import CurvePlot, Line, Scale, colour

_MOST_CHANCE_LINES = 3
"""With more lines than this, one grey band holds all their chance levels."""
_MARKERS_ON_A_LINE = 12


def draw_curves(sheet: Sheet, plot: CurvePlot) -> None:
    """Bands lie under lines, and chance under values."""
    xs = np.concatenate([line.points["x"] for line in plot.lines])
    ys = np.concatenate([line.points.drop(columns="x").to_numpy().ravel() for line in plot.lines])
    y_axis, left, right = add_y_axis(sheet, Scale.around(ys), plot.y_axis, 0.42 * sheet.width)
    x_axis = Axis(Scale.around(xs), left, right, whole=bool((xs % 1 == 0).all()))
    placed = [y_axis.at(line.points).assign(x=x_axis.at(line.points["x"])) for line in plot.lines]

    if len(plot.lines) > _MOST_CHANCE_LINES:
        chance_keys = _draw_joint_chance(sheet, plot, placed)
    else:
        chance_keys = _draw_own_chances(sheet, plot, placed)
    opacity = min(0.14, 0.4 / len(plot.lines))  # fainter where many bands overlap
    for line, points in zip(plot.lines, placed, strict=True):
        _draw_band(sheet, points[["x", "low", "high"]], Pen(fill=colour(line.series), opacity=opacity))
    keys = [_draw_line(sheet, line, points) for line, points in zip(plot.lines, placed, strict=True)]
    add_x_axis(sheet, x_axis, plot.x_axis)

    keys = [*(key for key in keys if key.label), *chance_keys]
    if plot.has("low"):
        keys.append(Key("95% interval", Pen(ink=colour(plot.lines[0].series), width=7, opacity=0.2)))
    add_legend(sheet, keys)


def _draw_line(sheet: Sheet, line: Line, points: pd.DataFrame) -> Key:
    ink = colour(line.series)
    pen = Pen(ink=ink, width=1.5)
    marker = Marker(shape_of(line.series), Pen(fill=ink), radius=2.3)
    sheet.line(points["x"], points["y"], pen)
    for x, y in points[["x", "y"]].to_numpy()[:: max(len(points) // _MARKERS_ON_A_LINE, 1)].tolist():
        marker.draw(sheet, x, y)
    return Key(line.label, pen, marker)


def _draw_band(sheet: Sheet, limits: pd.DataFrame, pen: Pen) -> None:
    """From columns of x and of the two limits."""
    rows = limits.to_numpy()
    for stretch in stretches(np.isfinite(rows).all(axis=1)):
        x, low, high = rows[stretch].T
        sheet.line([*x, *x[::-1]], [*low, *high[::-1]], pen)


def _draw_own_chances(sheet: Sheet, plot: CurvePlot, placed: list[pd.DataFrame]) -> list[Key]:
    for points in placed:
        _draw_band(sheet, points[["x", "baseline_low", "baseline_high"]], Pen(fill=BAND_INK, opacity=0.7))
    for line, points in zip(plot.lines, placed, strict=True):
        sheet.line(points["x"], points["baseline"], Pen(ink=colour(line.series), dashed=True))
    keys = []
    if plot.has("baseline"):
        keys.append(Key(plot.baseline, Pen(ink=INK, dashed=True)))
    if plot.has("baseline_low"):
        keys.append(CHANCE_BAND)
    return keys


def _draw_joint_chance(sheet: Sheet, plot: CurvePlot, placed: list[pd.DataFrame]) -> list[Key]:
    if not plot.has("baseline"):
        return []

    # Lines may have their points at different places, so each is read off at all of them.
    places = np.unique(np.concatenate([points["x"] for points in placed]))
    read_off = {}
    for place, points in enumerate(points for points in placed if len(points)):
        for column in ("baseline", "baseline_low", "baseline_high"):
            read_off[place, column] = np.interp(places, points["x"], points[column], left=np.nan, right=np.nan)
    spread = pd.DataFrame(read_off)
    limits = pd.DataFrame({"x": places, "low": spread.min(axis=1), "high": spread.max(axis=1)})
    _draw_band(sheet, limits, Pen(fill=BAND_INK, ink=BAND_INK, width=2))
    return [Key(f"{plot.baseline}, over all lines", CHANCE_BAND.pen)]
