"""Charts as SVG and PDF files. No pyplot is used, and matplotlib's settings are as before afterwards."""

import textwrap
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from conceptgauge.errors import listing
from conceptgauge.report.charts import Chart, Curves, Dots, Grid, colour
from conceptgauge.report.fonts import fonts_for
from conceptgauge.report.markup import one_line

_WIDTH, _LONGEST_LABEL, _INK = 5.5, 48, "#333333"
_MARKERS = "osD^vPX"
_STYLE = {
    "text.parse_math": False,  # a $ in a name is a dollar sign
    "svg.fonttype": "none",  # text stays text, in whichever font the reader's program has for it
    "svg.hashsalt": "conceptgauge",
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "lines.markersize": 4.5,
}


def write_figures(charts: Mapping[Path, Chart]) -> None:
    """Each chart at its path, with .svg and .pdf added."""
    missing = ""
    for stem, chart in charts.items():
        fonts = fonts_for("".join(_texts(chart)))
        missing += fonts.missing
        settings = _STYLE | {
            "font.family": [*fonts.families, "sans-serif"],
            "pdf.fonttype": 42 if fonts.truetype else 3,
        }
        with style.context(["default", settings]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            figure = _figure(chart)
            figure.savefig(f"{stem}.svg", metadata={"Date": None})
            figure.set_layout_engine("none")  # the layout is settled, and finding it is most of the work
            figure.savefig(f"{stem}.pdf", metadata={"CreationDate": None})
    if missing:
        warnings.warn(
            f"No installed font has {listing(sorted(set(missing)))}, so the PDF figures show boxes there. "
            "The SVG figures keep the text. Install a font such as Noto Sans, and delete matplotlib's font cache.",
            stacklevel=4,
        )


def _texts(chart: Chart) -> Iterator[str]:
    yield chart.title
    if isinstance(chart, Dots):
        yield from (chart.axis, *(dot.label for dot in chart.dots))
    elif isinstance(chart, Curves):
        yield from (chart.x_axis, chart.y_axis, *(line.label for line in chart.lines))
    else:
        yield from map(str, (*chart.counts.index, *chart.counts.columns))


def _label(text: object) -> str:
    """Long names lose their middle, since their ends tell them apart."""
    line, half = one_line(str(text)), _LONGEST_LABEL // 2
    return line if len(line) <= _LONGEST_LABEL else f"{line[:half]}\u2026{line[1 - half :]}"


def _figure(chart: Chart) -> Figure:
    rows = len(chart.dots) if isinstance(chart, Dots) else len(chart.counts) + 2 if isinstance(chart, Grid) else 9
    figure = Figure(figsize=(_WIDTH, 1.25 + 0.2 * rows + 0.2 * bool(chart.caption)), layout="constrained")
    axes = figure.add_subplot()
    if isinstance(chart, Grid):
        _grid(axes, chart)
    elif keys := _dots(axes, chart) if isinstance(chart, Dots) else _curves(axes, chart):
        # Labels are set afterwards, because a legend drops those that start with an underscore.
        legend = figure.legend([key for _, key in keys], ["-"] * len(keys), loc="outside lower center", ncols=3)
        for text, (label, _) in zip(legend.get_texts(), keys, strict=True):
            text.set_text(_label(label))
    figure.suptitle("\n".join([_label(chart.title), *textwrap.wrap(chart.caption, 90)]), x=0.01, ha="left", size=8)
    return figure


def _dots(axes: Axes, chart: Dots) -> list[tuple[str, Line2D]]:
    marks: dict[str, dict[str, Any]] = {
        "baseline": {"marker": "|", "markersize": 10, "color": _INK, "linestyle": ""},
        "other": {"marker": "D", "markersize": 4, "markerfacecolor": "none", "color": _INK, "linestyle": ""},
        "hollow": {"marker": "o", "markerfacecolor": "white", "color": _INK, "linestyle": ""},
    }
    for row, dot in enumerate(chart.dots):
        own = colour(dot.series)
        axes.plot([dot.low, dot.high], [row, row], color=own, linewidth=1.5)
        axes.plot(dot.value, row, "o", color=own, markerfacecolor="white" if dot.hollow else own, zorder=3)
        if np.isnan(dot.value):
            axes.text(0.02, row, "undefined", transform=axes.get_yaxis_transform(), va="center", color="#666666")
    for mark in ("baseline", "other"):
        axes.plot([getattr(dot, mark) for dot in chart.dots], range(len(chart.dots)), **marks[mark])
    axes.set_yticks(range(len(chart.dots)), [_label(dot.label) for dot in chart.dots])
    axes.set(xlim=(chart.scale.low, chart.scale.high), xticks=chart.scale.ticks, ylim=(len(chart.dots) - 0.4, -0.6))
    axes.set_xlabel(_label(chart.axis))
    axes.grid(axis="x")
    keys = [(getattr(chart, mark), Line2D([], [], **look)) for mark, look in marks.items() if chart.has(mark)]
    return [("95% interval", Line2D([], [], color=_INK))] * chart.has("low") + keys


def _curves(axes: Axes, chart: Curves) -> list[tuple[str, Line2D]]:
    keys = []
    for line in chart.lines:
        points, own = line.points, colour(line.series)
        axes.fill_between(points["x"], points["low"], points["high"], color=own, alpha=chart.band_opacity, linewidth=0)
        axes.plot(points["x"], points["baseline"], "--", color=own, linewidth=1)
        marker, every = _MARKERS[line.series % len(_MARKERS)], max(len(points) // 12, 1)
        (drawn,) = axes.plot(points["x"], points["y"], color=own, marker=marker, markersize=3.5, markevery=every)
        keys += [(line.label, drawn)] * bool(line.label)
    axes.set(xlabel=chart.x_axis, ylabel=chart.y_axis, xticks=chart.x_scale.ticks)
    axes.grid(axis="y")
    return keys + [(chart.baseline, Line2D([], [], color=_INK, linestyle="--", linewidth=1))] * chart.has("baseline")


def _grid(axes: Axes, chart: Grid) -> None:
    counts = chart.counts.to_numpy()
    axes.pcolormesh(counts, cmap="Blues", vmin=0, vmax=max(counts.max(), 2), edgecolors="white", linewidth=1)
    for (row, column), count in np.ndenumerate(counts):
        if count:
            ink = "white" if count > 0.55 * max(counts.max(), 2) else _INK
            axes.text(column + 0.5, row + 0.5, str(count), ha="center", va="center", color=ink)
    axes.set_xticks(np.arange(counts.shape[1]) + 0.5, map(_label, chart.counts.columns), rotation=45, ha="right")
    axes.set_yticks(np.arange(len(counts)) + 0.5, map(_label, chart.counts.index))
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
