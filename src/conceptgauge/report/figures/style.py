"""The sizes, colours and fonts of all figures."""

import unicodedata
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import matplotlib.style
from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font

from conceptgauge.report.text_lines import wrapped

FONT = "DejaVu Sans"
INK = "#1d2530"
SOFT_INK = "#5a6573"
LINE_HEIGHT = 1.35
"""In ems, like all lengths in `figures`. An em is the size of the font."""
FONT_SIZE = 8
CHART_WIDTH, GALLERY_WIDTH = 28.25, 48.5
"""With a margin of one em, 3.25 and 5.5 inches. A chart fits one column of a paper, and can be read on a phone."""
_SETTINGS = {
    "font.size": FONT_SIZE,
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
    "lines.linewidth": 1.2,
    "lines.solid_capstyle": "butt",
    "legend.borderaxespad": 0,
    "legend.columnspacing": 1,
    "legend.frameon": False,
    "legend.handlelength": 1.6,
    "legend.handletextpad": 0.4,
    "legend.labelcolor": SOFT_INK,
    "legend.labelspacing": 0.3,
    "image.composite_image": False,
    "image.interpolation": "none",  # the galleries' pictures are stored as they are
    "pdf.fonttype": 42,  # TrueType, since publishers refuse Type 3
    "svg.fonttype": "none",  # text stays text
    "svg.hashsalt": "conceptgauge",  # without one, the ids are random
}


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
