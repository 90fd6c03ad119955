"""Figures as SVG, for the page or as files, and as PDF. The same plot always gives the same bytes."""

import copy
import html
import io
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib
from fontTools import subset
from matplotlib.figure import Figure
from matplotlib.patheffects import Normal
from matplotlib.text import Text

from conceptgauge.errors import listing
from conceptgauge.report.figures.figure import figure_of
from conceptgauge.report.figures.style import CHART_WIDTH, FONT, FONT_SIZE, fonts_for, own_style
from conceptgauge.report.plots import Plot
from conceptgauge.report.text_lines import font_file, printable_line

_PAGE_FONT_SIZE = 11.5
"""In pixels."""


class Drawing:
    """A plot, drawn once for the page and for its files. Drawings with different `place`s share no id."""

    def __init__(self, plot: Plot, place: int) -> None:
        self.plot = plot
        self.figure = figure_of(plot)
        with own_style(), matplotlib.rc_context({"svg.hashsalt": str(place)}):
            self.svg = _svg(self.figure)

    @property
    def inline(self) -> str:
        """An `<svg>` element that can stand in a page, without the style sheet, which would apply to all of that."""
        return re.sub("<style.*?</style>", "", self.svg)

    @property
    def is_wide(self) -> bool:
        """Whether it needs more than one column of a paper."""
        return self.width > 1.1 * _PAGE_FONT_SIZE * (CHART_WIDTH + 1)

    @property
    def width(self) -> int:
        """On a page, in pixels."""
        return round(72 * self.figure.get_figwidth() * _PAGE_FONT_SIZE / FONT_SIZE)


def write_figures(drawings: Mapping[Path, Drawing]) -> None:
    """Write each drawing at its path, with .svg and .pdf added, and warn of characters that no font has."""
    figures = [drawing.figure for drawing in drawings.values()]
    missing = {character for figure in figures for character in _outline_other_fonts(figure)}
    texts = [text for figure in figures for text in figure.findobj(Text) if not text.get_path_effects()]
    with own_style(), _small_font(texts):
        for stem, drawing in drawings.items():
            title = printable_line(drawing.plot.title)
            svg = drawing.svg.replace(">", f"><title>{html.escape(title)}</title>", 1)
            Path(f"{stem}.svg").write_text(svg + "\n", encoding="utf-8")
            drawing.figure.savefig(f"{stem}.pdf", metadata={"Title": title, "CreationDate": None})
    if missing:
        warnings.warn(
            f"No installed font has {listing(sorted(missing))}, so the PDF figures show boxes there. "
            "The SVG figures keep the text. Install a font such as Noto Sans, and delete matplotlib's font cache.",
            stacklevel=4,
        )


@contextmanager
def _small_font(texts: Sequence[Text]) -> Iterator[None]:
    """Set the texts in a copy of `FONT` with only their characters. Every PDF parses its whole font again."""
    options = subset.Options(notdef_outline=True, glyph_names=True, legacy_kern=True)
    options.drop_tables += ["FFTM", "MATH"]
    subsetter = subset.Subsetter(options)
    subsetter.populate(text="lp" + "".join(text.get_text() for text in texts))  # matplotlib measures a line by "lp"
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder, subset.load_font(font_file(), options) as font:
        subsetter.subset(font)
        font.save(file := Path(folder, "font.ttf"))
        for text in texts:
            text.get_fontproperties().set_file(file)
        yield


def _svg(figure: Figure) -> str:
    """One `<svg>` element, on one line. Pointing at a text shows its label, if it has one."""
    tips = {}
    for place, text in enumerate(figure.findobj(Text)):
        if text.get_label():
            text.set_gid(f"tip-{place}")
            tips[text.get_gid()] = f"<title>{html.escape(printable_line(str(text.get_label())))}</title>"
    file = io.StringIO()
    figure.savefig(file, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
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
