"""The sizes, colours and fonts of all figures."""

import unicodedata
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import matplotlib.style
from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font

from conceptgauge.report.text_lines import wrapped

FONT = "DejaVu Sans"
INK = "#1d2530"
SOFT_INK = "#5a6573"
LINE_HEIGHT = 1.35
"""In ems, like all lengths in `figures`. An em is the size of the font."""
_SETTINGS = {
    "font.family": [FONT, "sans-serif"],
    "font.sans-serif": [FONT],
    "text.color": INK,
    "text.hinting": "no_hinting",  # so that the layout measures what the SVG and the PDF show
    "text.parse_math": False,
    "axes.axisbelow": True,
    "axes.edgecolor": "#a5adb8",
    "axes.labelcolor": INK,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": "medium",
    "figure.titlesize": "medium",
    "grid.color": "#e3e7ec",
    "xtick.labelcolor": SOFT_INK,
    "ytick.labelcolor": SOFT_INK,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "lines.solid_capstyle": "butt",
    "legend.borderaxespad": 0,
    "legend.columnspacing": 1,
    "legend.frameon": False,
    "legend.handlelength": 1.6,
    "legend.handletextpad": 0.4,
    "legend.labelcolor": SOFT_INK,
    "legend.labelspacing": 0.3,
    "image.composite_image": False,
    "savefig.dpi": 200,  # of the galleries' pictures
    "pdf.fonttype": 42,  # TrueType, since publishers refuse Type 3
    "svg.fonttype": "none",  # text stays text
    "svg.hashsalt": "conceptgauge",  # without one, the ids are random
}


@dataclass(frozen=True, kw_only=True)
class Format:
    """A figure's width and font size in points, and whether its title and caption are part of it."""

    points: float
    font_size: float
    headed: bool

    @property
    def width(self) -> float:
        """In ems, without the margins."""
        return self.points / self.font_size - 1


# The page's figures are narrow, so that their text can still be read when they are scaled to a phone's width.
PAGE = Format(points=340, font_size=11.5, headed=False)
PAPER = Format(points=5.5 * 72, font_size=8, headed=True)


@contextmanager
def own_style() -> Iterator[None]:
    """Our settings in place of the user's, which come back afterwards."""
    with matplotlib.style.context(_SETTINGS, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # an export warns once, of all such characters
        yield


def filled(text: str, room: float) -> str:
    """The text in lines that fit the room. matplotlib wraps only at spaces, and only to the figure's edge."""
    return "\n".join(line.rstrip() for line in wrapped(text, room))


def fonts_for(text: str) -> tuple[list[str], set[str]]:
    """The installed families that a text needs beside `FONT`, and its characters that none has."""
    missing = {character for character in text if unicodedata.category(character)[0] not in "CZ"}
    missing -= _characters_of(FONT)
    families = []
    for family in _installed_families():
        if missing and missing & _characters_of(family):
            families.append(family)
            missing -= _characters_of(family)
    return families, missing


@cache
def _installed_families() -> list[str]:
    """Those that look most like `FONT` come first."""
    upright = [entry for entry in fontManager.ttflist if entry.style == "normal" and entry.weight == 400]
    # The Last Resort font has a placeholder for every character.
    installed = {entry.name for entry in upright if "Last Resort" not in entry.name}
    return sorted(installed, key=lambda name: ("Sans" not in name, "Mono" in name, "SC" not in name, name))


@cache
def _characters_of(family: str) -> frozenset[str]:
    try:
        font = get_font(findfont(FontProperties(family=[family], style="normal", weight="normal")))
    except (OSError, RuntimeError, ValueError):  # a font that cannot be read covers nothing
        return frozenset()
    return frozenset(map(chr, font.get_charmap()))
