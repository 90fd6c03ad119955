"""Counts in labelled rows and columns."""

import numpy as np

from conceptgauge.report.figures.sheet import INK, SOFT_INK, Pen, Sheet, Text
from conceptgauge.report.plots import GridPlot
from conceptgauge.report.summary import number

_LARGEST_GROUP = "largest group"
_LABEL_ROOM = 14  # ems
_PALEST, _DARKEST = np.array([247, 251, 255]), np.array([8, 64, 135])


def draw_grid(sheet: Sheet, plot: GridPlot) -> None:
    """The sheet widens if its columns need more room. Rows and columns grow with their wrapped labels."""
    em = sheet.em
    counts = plot.counts.to_numpy(float)
    texts = {cell: _count_text(float(count)) for cell, count in np.ndenumerate(counts) if count}
    row_labels = [sheet.lines_of(name, _LABEL_ROOM * em) for name in plot.counts.index]
    headings = [sheet.lines_of(name, _LABEL_ROOM * em) for name in plot.counts.columns]
    label_width = _widest(sheet, row_labels)
    least_width = max([2 * em, *(sheet.width_of(text) + 0.6 * em for text in texts.values())])
    widths = [max(least_width, len(lines) * sheet.leading + 0.4 * em) for lines in headings]
    xs = label_width + 0.6 * em + np.cumsum([0, *widths])
    sheet.width = max(sheet.width, xs[-1])

    groups_room = sheet.width - xs[-1] - em
    groups = _largest_groups(plot)
    if groups_room < _LABEL_ROOM * em:  # a reader of the page or the SVG can still point at a cell
        groups = [""] * len(groups)
    group_lines = [sheet.lines_of(group, groups_room) for group in groups]
    line_counts = np.maximum([len(lines) for lines in row_labels], [len(lines) for lines in group_lines])
    top = sheet.height + max(_widest(sheet, headings), em) + 0.6 * em
    ys = top + np.cumsum([0, *(line_counts * sheet.leading + 0.5 * em)])
    sheet.height = ys[-1]
    x_middles, y_middles = (xs[1:] + xs[:-1]) / 2, (ys[1:] + ys[:-1]) / 2

    for x, lines in zip(x_middles, headings, strict=True):
        sheet.write(Text(x, top - 0.4 * em, "", turned=True), lines)
    for y, label, group in zip(y_middles, row_labels, group_lines, strict=True):
        sheet.write(Text(label_width, y, "", "end"), label)
        sheet.write(Text(xs[-1] + em, y, "", ink=SOFT_INK), group)
    if any(groups):
        sheet.write(Text(xs[-1] + em, top - 0.8 * em, _LARGEST_GROUP, ink=SOFT_INK))
    for (row, column), shade in np.ndenumerate(_shades(counts)):
        fill = "#" + np.rint(_PALEST + shade * (_DARKEST - _PALEST)).astype(np.uint8).tobytes().hex()
        sheet.box(xs[column], ys[row], widths[column], ys[row + 1] - ys[row], Pen(ink="#ffffff", fill=fill))
        if text := texts.get((row, column)):
            ink = "#ffffff" if shade > 0.55 else INK
            sheet.write(Text(x_middles[column], y_middles[row], text, "middle", ink, tip=plot.members.iat[row, column]))


def _count_text(count: float) -> str:
    return f"{count:,.0f}" if count.is_integer() else number(count)


def _widest(sheet: Sheet, labels: list[list[str]]) -> float:
    return max(sheet.width_of(line) for lines in labels for line in lines)


def _shades(counts: np.ndarray) -> np.ndarray:
    """From 0 to 1. A lone 1 is not the darkest, since it is the least that can be counted."""
    palest = min(counts.min(), 0)
    darkest = max(counts.max(), 2) if (counts % 1 == 0).all() else counts.max()
    return np.asarray((counts - palest) / max(darkest - palest, 1e-12))


def _largest_groups(plot: GridPlot) -> list[str]:
    """For each row, the members of its fullest cell, if that has several."""
    groups = []
    for name, counts in plot.counts.iterrows():
        members = plot.members.loc[name, counts.idxmax()]
        groups.append(f"{counts.idxmax()}: {members}" if members and counts.max() > 1 else "")
    return groups
