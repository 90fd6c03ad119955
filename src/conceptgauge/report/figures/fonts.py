"""Finding installed fonts that cover a figure's text."""

import unicodedata
from dataclasses import dataclass

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

from conceptgauge.report.lettering import FONT


@dataclass(frozen=True)
class Fonts:
    """`families` in the order to try them, and the characters that none has."""

    families: list[str]
    missing: str
    truetype: bool


def fonts_for(text: str) -> Fonts:
    missing = {character for character in text if unicodedata.category(character)[0] not in "CZ"}
    # The Last Resort font has a placeholder for every character.
    upright = [entry for entry in font_manager.fontManager.ttflist if entry.style == "normal" and entry.weight == 400]
    installed = {entry.name for entry in upright if "Last Resort" not in entry.name}
    order = sorted(
        installed, key=lambda name: (name != FONT, "Sans" not in name, "Mono" in name, "SC" not in name, name)
    )
    families: list[str] = []
    truetype = True
    for name in order:
        if families and not missing:
            break
        try:
            # Looked up as the figure will look it up, so that the file checked is the file used.
            font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties(family=[name])))
        except (OSError, RuntimeError, ValueError):
            continue
        covered = missing & set(map(chr, font.get_charmap()))
        if covered or name == FONT:
            families.append(name)
            missing -= covered
            truetype = truetype and _is_truetype(font)
    return Fonts(families, "".join(sorted(missing)), truetype)


def _is_truetype(font: FT2Font) -> bool:
    """CFF fonts have the short version of this table. Embedded as TrueType, they give a PDF that readers reject."""
    table = font.get_sfnt_table("maxp")
    return table is not None and table["version"][0] == 1
