"""The one chart renderer: matplotlib draws each plot, as SVG for the page and as SVG and PDF files.

No pyplot is used, and matplotlib's settings are as before afterwards. Import this module only to draw, because
matplotlib is slow to import.
"""

import html
import io
import math
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context, style
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from conceptgauge.errors import listing
from conceptgauge.report.fonts import fonts_for
from conceptgauge.report.plots import CurvePlot, DotPlot, GridPlot, Plot, Scale, colour
from conceptgauge.report.sheet import EXPORT, INK, PAGE, SOFT_INK, Format, Sheet, width_of
from conceptgauge.report.summary import number

_MARKERS = "osD^vPX"
_LARGEST_GROUP = "largest group"
_BAND_NAME = "95% of chance"
_BAND: dict[str, Any] = {"color": "#d5d9df", "linewidth": 9, "solid_capstyle": "butt", "zorder": 1}
_STYLE = {
    "text.parse_math": False,  # a $ in a name is a dollar sign
    "text.color": INK,
    "svg.fonttype": "none",  # text stays text, in whichever font the reader's program has for it
    "svg.hashsalt": "conceptgauge",
    "lines.markersize": 5,
}
_DOT_MARKS: dict[str, dict[str, Any]] = {
    "hollow": {"marker": "o", "markerfacecolor": "white", "color": INK, "linestyle": ""},
    "baseline": {"marker": "|", "markersize": 10, "color": INK, "linestyle": ""},
    "other": {"marker": "D", "markersize": 4.5, "markerfacecolor": "none", "color": INK, "linestyle": ""},
}


@dataclass(frozen=True)
class InlineFigure:
    """An `<svg>` element that can stand in a page as it is, and its natural width in pixels."""

    svg: str
    width: int


def inline_figures(plots: Sequence[Plot]) -> dict[Plot, InlineFigure]:
    """Each plot for one page, without its title and caption, which the page sets."""
    fonts = fonts_for("".join(text for plot in plots for text in _texts(plot)))
    figures = {}
    with _settings(PAGE, {"font.family": fonts.families}):
        for place, plot in enumerate(plots):
            sheet = _draw(plot, PAGE)
            buffer = io.StringIO()
            with rc_context({"svg.hashsalt": f"figure {place}"}):  # the ids in a page must differ
                sheet.figure.savefig(buffer, format="svg", metadata={"Date": None})
            figures[plot] = InlineFigure(_inline(buffer.getvalue(), sheet.tips), round(sheet.width))
    return figures


def write_figures(plots: Mapping[Path, Plot]) -> None:
    """Write each plot at its path, with .svg and .pdf added."""
    missing = ""
    for stem, plot in plots.items():
        fonts = fonts_for("".join(_texts(plot)))
        missing += fonts.missing
        font_type = 42 if fonts.truetype else 3
        with _settings(EXPORT, {"font.family": [*fonts.families, "sans-serif"], "pdf.fonttype": font_type}):
            figure = _draw(plot, EXPORT).figure
            figure.savefig(f"{stem}.svg", metadata={"Date": None})
            figure.savefig(f"{stem}.pdf", metadata={"CreationDate": None})
    if missing:
        warnings.warn(
            f"No installed font has {listing(sorted(set(missing)))}, so the PDF figures show boxes there. "
            "The SVG figures keep the text. Install a font such as Noto Sans, and delete matplotlib's font cache.",
            stacklevel=4,
        )


@contextmanager
def _settings(form: Format, fonts: Mapping[str, Any]) -> Iterator[None]:
    with style.context(["default", {**_STYLE, **fonts, "font.size": form.font_size}]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def _inline(file: str, tips: Mapping[str, str]) -> str:
    """An SVG file as an element of a page. Text in the file is escaped, so these patterns match only real tags."""

    def group(match: re.Match[str]) -> str:
        if match[1] in tips:
            return f"<g><title>{html.escape(tips[match[1]])}</title>"
        return "<g>"

    svg = file[file.index("<svg") :]
    svg = re.sub(r"<metadata>.*?</metadata>|<style.*?</style>", "", svg, flags=re.DOTALL)
    svg = re.sub(r'<g id="([^"]*)">', group, svg)
    return re.sub(r"\n *", " ", svg)


def _texts(plot: Plot) -> Iterator[str]:
    yield from (plot.title, plot.caption)
    if isinstance(plot, DotPlot):
        yield from (plot.axis, plot.baseline, plot.other)
        yield from (dot.label for dot in plot.dots)
    elif isinstance(plot, CurvePlot):
        yield from (plot.x_axis, plot.y_axis, plot.baseline)
        yield from (line.label for line in plot.lines)
    else:
        yield from (*plot.counts.index, *plot.counts.columns, *_largest_groups(plot))


def _draw(plot: Plot, form: Format) -> Sheet:
    sheet = Sheet(form)
    if form.headed:
        sheet.add_heading(plot.title, plot.caption)
    if isinstance(plot, DotPlot):
        _draw_dots(sheet, plot)
    elif isinstance(plot, CurvePlot):
        _draw_curves(sheet, plot)
    else:
        _draw_grid(sheet, plot)
    sheet.finish()
    return sheet


def ticks_of(scale: Scale, *, whole: bool = False) -> dict[float, str]:
    """A few round values on the scale, with their labels."""
    values = MaxNLocator(5, steps=[1, 2, 5, 10], integer=whole).tick_values(scale.low, scale.high)
    return {value: f"{round(value, 12):z.12g}" for value in values if scale.low <= value <= scale.high}


def _rules(axes: Axes, places: Iterable[float], *, upright: bool) -> None:
    """Faint lines across the axes."""
    look: dict[str, Any] = {"color": "#e3e7ec", "linewidth": 0.8, "zorder": 0}
    if upright:
        axes.vlines(list(places), *axes.get_ylim(), **look)
    else:
        axes.hlines(list(places), *axes.get_xlim(), **look)


def _x_axis(sheet: Sheet, axes: Axes, ticks: Mapping[float, str], title: str) -> None:
    """The line, the tick labels and the title under the axes that were added last."""
    axes.axhline(axes.get_ylim()[0], color="#a5adb8", linewidth=0.8, clip_on=False)
    for value in _ticks_with_room(sheet, axes, ticks):
        sheet.text(sheet.x_of(axes, value), sheet.height + 0.9 * sheet.em, ticks[value], ha="center", color=SOFT_INK)
    middle = sheet.x_of(axes, float(np.mean(axes.get_xlim())))
    half = min(width_of(title), sheet.width) / 2
    middle = min(max(middle, half), sheet.width - half)
    sheet.text(middle, sheet.height + 2.2 * sheet.em, title, room=sheet.width, ha="center")
    sheet.height += 3.2 * sheet.em


def _ticks_with_room(sheet: Sheet, axes: Axes, ticks: Mapping[float, str]) -> list[float]:
    """All ticks, or every second or third where their labels would touch. A tick at zero stays."""
    values = list(ticks)
    if len(values) < 2:
        return values
    spacing = sheet.x_of(axes, values[1]) - sheet.x_of(axes, values[0])
    step = math.ceil((max(map(width_of, ticks.values())) + 0.3 * sheet.em) / spacing)
    first = values.index(0) % step if 0 in values else 0
    return values[first::step]


def _draw_dots(sheet: Sheet, plot: DotPlot) -> None:
    em = sheet.em
    values = [number(None if np.isnan(dot.value) else dot.value) for dot in plot.dots]
    label_width = max(width_of(dot.label) for dot in plot.dots)
    # Long labels would leave the dots no room, so each then gets a line above its dot.
    labels_above = label_width > 0.4 * sheet.width
    left = 1.2 * em if labels_above else label_width + 0.8 * em
    right = sheet.width - max(map(width_of, values)) - 0.8 * em
    row_height = 2.7 * em if labels_above else 1.5 * em
    top = sheet.height
    axes = sheet.add_axes(left, right, row_height * len(plot.dots))
    scale = Scale.around([0, *plot.span, *plot.numbers])
    axes.set(xlim=(scale.low, scale.high), ylim=(sheet.height, top))
    ticks = ticks_of(scale)
    _rules(axes, ticks, upright=True)

    rows = top + row_height * np.arange(1, len(plot.dots) + 1) - 0.75 * em
    for row, dot, value in zip(rows, plot.dots, values, strict=True):
        if labels_above:
            sheet.text(0, row - 1.15 * em, dot.label, room=sheet.width)
        else:
            sheet.text(label_width, row, dot.label, ha="right")
        sheet.text(sheet.width, row, value, ha="right", color=SOFT_INK)
    _draw_marks(axes, plot, rows)
    _x_axis(sheet, axes, ticks, plot.axis)

    keys = []
    if plot.has("low"):
        keys.append(("95% interval", Line2D([], [], color=INK, marker="o")))
    for mark, look in _DOT_MARKS.items():
        if plot.has(mark):
            keys.append((getattr(plot, mark), Line2D([], [], **look)))
    if plot.has("baseline_low"):
        keys.append((_BAND_NAME, Line2D([], [], **_BAND)))
    sheet.add_legend(keys)


def _draw_marks(axes: Axes, plot: DotPlot, rows: np.ndarray) -> None:
    """Intervals, dots, chance levels and other values, with each dot at its height in `rows`."""
    value, low, high, baseline, other, *band = np.array([dot.numbers for dot in plot.dots], dtype=float).T
    if plot.has("baseline_low"):
        ends = np.column_stack([*band, np.full(len(rows), np.nan)])
        axes.plot(ends.ravel(), np.repeat(rows, 3), **_BAND)
    colours = np.array([colour(dot.series) for dot in plot.dots])
    hollow = np.array([dot.hollow for dot in plot.dots])
    for ink in dict.fromkeys(colours.tolist()):
        chosen = colours == ink
        # One line with gaps is much quicker to draw than a line for each interval.
        ends = np.column_stack([low, high, np.full(len(rows), np.nan)])[chosen]
        axes.plot(ends.ravel(), np.repeat(rows[chosen], 3), color=ink, linewidth=2, alpha=0.55, solid_capstyle="butt")
        for shown, face in ((chosen & ~hollow, ink), (chosen & hollow, "white")):
            if shown.any():
                axes.plot(value[shown], rows[shown], "o", color=ink, markerfacecolor=face)
    for mark, places in (("baseline", baseline), ("other", other)):
        if plot.has(mark):
            axes.plot(places, rows, **_DOT_MARKS[mark])


def _draw_curves(sheet: Sheet, plot: CurvePlot) -> None:
    em = sheet.em
    xs = np.concatenate([line.points["x"] for line in plot.lines])
    ys = np.concatenate([line.points.drop(columns="x").to_numpy().ravel() for line in plot.lines])
    x_scale, y_scale = Scale.around(xs), Scale.around(ys)
    y_ticks = ticks_of(y_scale)
    label_width = max(map(width_of, y_ticks.values()), default=0)
    sheet.text(0, sheet.height + 0.7 * em, plot.y_axis, room=sheet.width)
    sheet.height += 1.9 * em
    axes = sheet.add_axes(label_width + 0.6 * em, sheet.width - em, 0.42 * sheet.width)
    axes.set(xlim=(x_scale.low, x_scale.high), ylim=(y_scale.low, y_scale.high))
    _rules(axes, y_ticks, upright=False)
    for value, label in y_ticks.items():
        sheet.text(label_width, sheet.y_of(axes, value), label, ha="right", color=SOFT_INK)

    opacity = min(0.14, 0.4 / len(plot.lines))  # fainter where many bands overlap
    keys = []
    for line in plot.lines:
        x, y, low, high, baseline = line.points[["x", "y", "low", "high", "baseline"]].to_numpy().T
        ink = colour(line.series)
        axes.fill_between(x, low, high, color=ink, alpha=opacity, linewidth=0)
        if plot.has("baseline_low"):
            band = line.points["baseline_low"], line.points["baseline_high"]
            axes.fill_between(x, *band, color=_BAND["color"], alpha=0.7, linewidth=0, zorder=0.5)
        axes.plot(x, baseline, "--", color=ink, linewidth=1)
        marker = _MARKERS[line.series % len(_MARKERS)]
        (drawn,) = axes.plot(x, y, color=ink, marker=marker, markersize=3.5, markevery=max(len(x) // 12, 1))
        if line.label:
            keys.append((line.label, drawn))
    _x_axis(sheet, axes, ticks_of(x_scale, whole=bool((xs % 1 == 0).all())), plot.x_axis)
    if plot.has("baseline"):
        keys.append((plot.baseline, Line2D([], [], color=INK, linestyle="--", linewidth=1)))
    if plot.has("baseline_low"):
        keys.append((_BAND_NAME, Line2D([], [], **_BAND)))
    if plot.has("low"):
        keys.append(
            (
                "95% interval",
                Line2D([], [], color=colour(plot.lines[0].series), alpha=0.2, linewidth=7, solid_capstyle="butt"),
            )
        )
    sheet.add_legend(keys)


def _largest_groups(plot: GridPlot) -> list[str]:
    """For each row, the members of its fullest cell, if that has several."""
    groups = []
    for name, counts in plot.counts.iterrows():
        members = plot.members.loc[name, counts.idxmax()]
        groups.append(f"{counts.idxmax()}: {members}" if members and counts.max() > 1 else "")
    return groups


def _draw_grid(sheet: Sheet, plot: GridPlot) -> None:
    em = sheet.em
    counts = plot.counts.to_numpy(float)
    rows, columns = counts.shape
    texts = {cell: number(count) for cell, count in np.ndenumerate(counts) if count}
    texts |= {cell: f"{counts[cell]:,.0f}" for cell in texts if counts[cell].is_integer()}
    label_width = min(max(map(width_of, plot.counts.index)), 12 * em)
    heading_height = min(max(map(width_of, plot.counts.columns)), 12 * em)
    cell_width = max([2.2 * em, *(width_of(text) + 0.6 * em for text in texts.values())])
    groups = _largest_groups(plot)
    groups_width = 0.0
    if any(groups):
        groups_width = min(max(map(width_of, [_LARGEST_GROUP, *groups])), 36 * em) + em
    left = label_width + 0.6 * em
    if sheet.form.may_widen:
        sheet.width = left + columns * cell_width + groups_width
    cell_width = min(cell_width, (sheet.width - left) / columns)
    right = left + columns * cell_width

    sheet.height += heading_height + 0.6 * em
    top = sheet.height
    axes = sheet.add_axes(left, right, rows * 1.9 * em)
    axes.set(xlim=(0, columns), ylim=(rows, 0))
    darkest = max(counts.max(), 2) if (counts % 1 == 0).all() else counts.max()
    axes.pcolormesh(counts, cmap="Blues", vmin=min(counts.min(), 0), vmax=darkest, edgecolors="white", linewidth=1)
    for column, name in enumerate(plot.counts.columns):
        sheet.text(sheet.x_of(axes, column + 0.5), top - 0.4 * em, name, room=heading_height, rotation=90)
    for row, name in enumerate(plot.counts.index):
        sheet.text(label_width, sheet.y_of(axes, row + 0.5), name, room=label_width, ha="right")
    for (row, column), text in texts.items():
        ink = "white" if counts[row, column] > 0.55 * darkest else INK
        x, y = sheet.x_of(axes, column + 0.5), sheet.y_of(axes, row + 0.5)
        sheet.text(x, y, text, tip=plot.members.iat[row, column], ha="center", color=ink)

    room = sheet.width - right - em
    if any(groups) and room + 1 >= width_of(_LARGEST_GROUP):
        for row, group in enumerate([_LARGEST_GROUP, *groups]):
            sheet.text(right + em, sheet.y_of(axes, row - 0.5), group, room=room + 1, color=SOFT_INK)
