"""Cleaning, measuring and wrapping lines of text, for figures and LaTeX tables. Widths are in ems."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from PIL import ImageFont

from conceptgauge.errors import printable

_LONGEST_TEXT = 600
_MEASURING_SIZE = 2048
# A line may end after a space or a separator, or after any Chinese, Japanese or Korean character.
_WORD = re.compile(r"[^\s/_\u2e80-\ud7ff]*(?:[/_\u2e80-\ud7ff]|\s|$)\s*")


def printable_line(text: str) -> str:
    """Without what ends a table's row, is not allowed in XML or is in no font: control characters, lone surrogates."""
    return printable(re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]+", " ", text))


def shortened(text: str, characters: int) -> str:
    """A longer text ends in an ellipsis."""
    if len(text) <= characters:
        return text
    return text[:characters] + "\u2026"


def capitalized(text: str) -> str:
    """With a capital first, and the rest as it is."""
    return text[:1].upper() + text[1:]


def joined(parts: Sequence[str]) -> str:
    """As a sentence lists them: with commas, and "and" before the last."""
    return " and ".join(filter(None, (", ".join(parts[:-1]), *parts[-1:])))


def width_of(text: str) -> float:
    """The width of a text on one line."""
    return sum(map(_advance, printable_line(text)))


def wrapped(text: str, room: float) -> list[str]:
    """The lines of a text, each with the spaces that end it. A word is broken only if it is wider than the room."""
    lines = [""]
    filled = 0.0
    room += 1e-6  # a text must fit the width that was measured for it
    for word in _WORD.findall(shortened(printable_line(text), _LONGEST_TEXT)):
        pieces = [word] if width_of(word.rstrip()) <= room else list(word)
        for piece in pieces:
            if lines[-1] and piece.strip() and filled + width_of(piece.rstrip()) > room:
                lines.append("")
                filled = 0.0
            lines[-1] += piece
            filled += width_of(piece)
    return lines


def font_file() -> Path:
    """The figures' font. It is wider than most, so text that fits in it fits in a reader's font too."""
    import matplotlib

    return Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")


@cache
def _font() -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(font_file(), _MEASURING_SIZE, layout_engine=ImageFont.Layout.BASIC)


@cache
def _advance(character: str) -> float:
    width = _font().getlength(character) / _MEASURING_SIZE
    if unicodedata.east_asian_width(character) in "WF":  # set in another font, as a square
        return max(width, 1.0)
    return width
