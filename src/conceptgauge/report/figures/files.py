"""Figures as SVG, for the page or as files, and as PDF. The same plot always gives the same bytes."""

import copy
import html
import io
import re
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import matplotlib
from matplotlib.figure import Figure
from matplotlib.patheffects import Normal
from matplotlib.text import Text

from conceptgauge.errors import listing
from conceptgauge.report.figures.figure import figure_of
from conceptgauge.report.figures.style import FONT, PAGE, fonts_for, own_style
from conceptgauge.report.plots import Plot
from conceptgauge.report.text_lines import printable_line


class InlineFigure(NamedTuple):
    """An `<svg>` element that can stand in a page as it is, and its natural width in pixels."""

    svg: str
    width: int


def inline_figures(plots: Iterable[Plot]) -> dict[Plot, InlineFigure]:
    """The figures of one page, which share no id. The page sets their titles and captions."""
    figures = {}
    for place, plot in enumerate(plots):
        figure = figure_of(plot, PAGE)
        with own_style(), matplotlib.rc_context({"svg.hashsalt": str(place)}):
            svg = _svg(figure, title=None)
        svg = re.sub("<style.*?</style>", "", svg)  # it would apply to the whole page
        figures[plot] = InlineFigure(svg, round(72 * figure.get_figwidth()))
    return figures


def write_figures(plots: Mapping[Path, Plot]) -> None:
    """Write each plot at its path, with .svg and .pdf added, and warn of characters that no font has."""
    missing: set[str] = set()
    for stem, plot in plots.items():
        figure, title = figure_of(plot), printable_line(plot.title)
        with own_style():
            Path(f"{stem}.svg").write_text(_svg(figure, title) + "\n", encoding="utf-8")
            missing |= _outline_other_fonts(figure)
            figure.savefig(f"{stem}.pdf", metadata={"Title": title, "CreationDate": None})
    if missing:
        warnings.warn(
            f"No installed font has {listing(sorted(missing))}, so the PDF figures show boxes there. "
            "The SVG figures keep the text. Install a font such as Noto Sans, and delete matplotlib's font cache.",
            stacklevel=4,
        )


def _svg(figure: Figure, title: str | None) -> str:
    """One `<svg>` element, on one line. Pointing at a text shows its label, if it has one."""
    tips = {}
    for place, text in enumerate(figure.findobj(Text)):
        if text.get_label():
            text.set_gid(f"tip-{place}")
            tips[text.get_gid()] = f"<title>{html.escape(printable_line(str(text.get_label())))}</title>"
    file = io.StringIO()
    metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    figure.savefig(file, format="svg", metadata=metadata | ({"Title": title} if title else {}))
    svg = "<svg" + file.getvalue().partition("<svg")[2].rstrip()
    # Every figure numbers its groups alike, and nothing refers to them. A user's `<` is escaped, so it cannot match.
    svg = re.sub(r'<g id="([^"]*)"(/?>)', lambda group: f"<g{group[2]}{tips.get(group[1], '')}", svg)
    return re.sub(r"\s*\n\s*", " ", svg)


def _outline_other_fonts(figure: Figure) -> set[str]:
    """Draw the texts that need another font as outlines. Gives the characters that no font has.

    matplotlib would embed an OpenType font, such as Noto Sans CJK, as if it were TrueType, which is no valid PDF.
    """
    missing: set[str] = set()
    for text in figure.findobj(Text):
        families, lacking = fonts_for(text.get_text())
        missing |= lacking
        if families:
            unseen = copy.copy(text)  # so that the text can still be searched for and copied
            unseen.set_fontproperties(text.get_fontproperties())
            unseen.set(fontfamily=FONT, alpha=0, zorder=10)
            figure.add_artist(unseen)
            text.set_path_effects([Normal()])
    return missing
