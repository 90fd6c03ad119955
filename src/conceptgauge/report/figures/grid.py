"""Counts in labelled rows and columns."""

import numpy as np
from matplotlib.axes import Axes

from conceptgauge.report.figures.style import CHART_WIDTH, INK, LINE_HEIGHT, SOFT_INK, filled
from conceptgauge.report.plots import GridPlot
from conceptgauge.report.summary import number
from conceptgauge.report.text_lines import width_of

_LABEL_ROOM = 14


def draw_grid(axes: Axes, plot: GridPlot) -> tuple[float, float]:
    """Gives the figure's width, which grows with the columns, and the axes' height.

    The text of a count has the cell's members as its label, which an SVG shows on pointing at it.
    """
    counts = plot.counts.to_numpy(float)
    texts = {cell: _count_text(count) for cell, count in np.ndenumerate(counts) if count}
    labels = [filled(name, _LABEL_ROOM) for name in plot.counts.index]
    headings = [filled(name, _LABEL_ROOM) for name in plot.counts.columns]
    least_width = max([2, *(width_of(text) + 0.6 for text in texts.values())])
    xs = np.cumsum([0, *(max(least_width, _height(heading)) for heading in headings)])
    label_width = max(width_of(line) for label in labels for line in label.split("\n")) + 0.6
    width = max(CHART_WIDTH, label_width + xs[-1])

    groups_room = width - label_width - xs[-1] - 1
    groups = [""] * len(labels)
    if groups_room >= _LABEL_ROOM:
        groups = [filled(_largest_group(plot, name), groups_room) for name in plot.counts.index]
    ys = np.cumsum([0, *(max(map(_height, row)) for row in zip(labels, groups, strict=True))])
    x_middles, y_middles = (xs[1:] + xs[:-1]) / 2, (ys[1:] + ys[:-1]) / 2

    # A lone 1 is not the darkest, since it is the least that can be counted.
    darkest = max(counts.max(), 2) if (counts % 1 == 0).all() else counts.max()
    palest = min(counts.min(), 0)
    shades = (counts - palest) / max(darkest - palest, 1e-12)
    axes.pcolormesh(xs, ys, shades, cmap="Blues", vmin=0, vmax=1, edgecolors="white")
    for (row, column), text in texts.items():
        ink = "white" if shades[row, column] > 0.6 else INK
        members = plot.members.iat[row, column]
        axes.text(x_middles[column], y_middles[row], text, ha="center", va="center", color=ink, label=members)
    if any(groups):
        axes.text(xs[-1] + 1, 0, "largest group", va="bottom", color=SOFT_INK)
        for y, group in zip(y_middles, groups, strict=True):
            axes.text(xs[-1] + 1, y, group, va="center", color=SOFT_INK, in_layout=False)
    axes.xaxis.tick_top()
    axes.set_xticks(x_middles, headings, color=INK, rotation=90, rotation_mode="anchor", ha="left", va="center")
    axes.set_yticks(y_middles, labels, color=INK)
    axes.set(xlim=(0, width - label_width), ylim=(ys[-1], 0), frame_on=False)
    return width, ys[-1]


def _height(text: str) -> float:
    return LINE_HEIGHT * (text.count("\n") + 1) + 0.5


def _count_text(count: float) -> str:
    return f"{count:,.0f}" if count.is_integer() else number(count)


def _largest_group(plot: GridPlot, row: str) -> str:
    """The members of the row's fullest cell, if that has several."""
    fullest = plot.counts.loc[row].idxmax()
    members = plot.members.loc[row, fullest]
    if members and plot.counts.loc[row, fullest] > 1:
        return f"{fullest}: {members}"
    return ""
