"""The outlines of a line of text in any script, from the installed fonts. matplotlib finds and reads them."""

import unicodedata
import warnings
from dataclasses import dataclass
from functools import cache

from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font
from matplotlib.path import Path
from matplotlib.textpath import text_to_path

from conceptgauge.report.lettering import FONT
from conceptgauge.utilities.arrays import Array, as_floats


@dataclass(frozen=True)
class Outlines:
    """Polygons in points, with the start of the baseline at 0 and y upward; and the characters that no font has."""

    polygons: list[Array]
    width: float
    missing: set[str]


def outlines_of(text: str, font_size: float) -> Outlines:
    missing = {character for character in text if unicodedata.category(character)[0] not in "CZ"}
    families = [FONT]
    missing -= _characters_of(FONT)
    for family in _installed_families():
        if missing and missing & _characters_of(family):
            families.append(family)
            missing -= _characters_of(family)
    font = FontProperties(family=families, style="normal", weight="normal", size=font_size)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        width, _, _ = text_to_path.get_text_width_height_descent(text, font, ismath=False)
        points, steps = text_to_path.get_text_path(font, text)
    scale = font_size / text_to_path.FONT_SCALE
    return Outlines([scale * as_floats(polygon) for polygon in Path(points, steps).to_polygons()], width, missing)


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
