"""What the cells of a table mean: numbers in any local spelling, yes and no, and the words for missing."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from itertools import permutations
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from conceptgauge.utilities.arrays import Array

Mark: TypeAlias = Literal[".", ","]

_MISSING = frozenset(
    ("", "na", "n/a", "n.a.", "#n/a", "#na", "#nv", "<na>", "nan", "-nan", "null", "\\n", "missing", "?")
)
_DASHES = frozenset(("-", "--", "\u2013", "\u2014"))
_MISSING_AMONG_NUMBERS = _DASHES | {"None", "."}
_TRUTH = dict.fromkeys(("true", "yes", "y", "t", "wahr", "ja", "vrai", "oui", "\u662f"), 1.0) | dict.fromkeys(
    ("false", "no", "n", "f", "falsch", "nein", "faux", "non", "\u5426"), 0.0
)
_SPELLINGS = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group} '\u2019]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:e[+-]?\d+)? ?%?"
    )
    for mark, group in (".,", ",.")
}
_FILE_NAME = re.compile(r".\.(jpe?g|jfif|png|bmp|gif|tiff?|webp|p[pg]m)$", re.IGNORECASE)
_INFINITE = re.compile(r"[+-]?inf(inity)?")


def name_key(name: object) -> str:
    """A name without its letter case and spacing: `Image ID`, `image_id` and `imageId` are alike."""
    return re.sub(
        r"[\s_\ufeff\u200b]+|(?<=[^\W\d])-(?=[^\W\d])", "", unicodedata.normalize("NFKC", str(name))
    ).casefold()


def value_key(value: str) -> str:
    """What two spellings of one category share: `Dark red`, `dark  red.` and full-width letters."""
    return " ".join(unicodedata.normalize("NFKC", value).casefold().split()).removesuffix(".")


def as_text(cell: Any) -> str:
    """A cell as a person would type it: 7.0 is `7`, and a missing one is empty."""
    if isinstance(cell, str):
        return cell.strip()
    if cell is None or cell is pd.NA or cell is pd.NaT:
        return ""
    if isinstance(cell, float | np.floating):
        return "" if np.isnan(cell) else str(int(cell)) if float(cell).is_integer() else str(cell)
    return cell.decode(errors="replace").strip() if isinstance(cell, bytes) else str(cell)


def are_image_names(column: Collection[Any]) -> bool:
    """Whether a column has cells, and each ends in an image's extension."""
    return len(column) > 0 and all(_FILE_NAME.search(as_text(cell)) for cell in column)


def as_texts(cells: Sequence[str], *, verbatim: bool) -> list[str | None]:
    """None for missing cells. `none` and `absent` are values, and so is a dash beside a plus."""
    distinct = set(cells)
    missing = {""}
    if not verbatim:
        missing |= {cell for cell in distinct if cell.lower() in _MISSING} | (set() if "+" in distinct else _DASHES)
        cells = [unicodedata.normalize("NFC", cell) for cell in cells]  # macOS writes accents as marks of their own
    return [None if cell in missing else cell for cell in cells]


def plain_numbers(cells: Sequence[str]) -> Array | None:
    """The fast path: numbers as programs write them."""
    if "_" not in "".join(cells):  # Python would read 1_2 as twelve
        with suppress(ValueError):
            return np.array(["nan" if cell.lower() in _MISSING else cell for cell in cells], dtype=np.float64)
    return None


def comma_numbers(cells: Sequence[str]) -> Array | None:
    """The fast path for decimal commas, where at least one cell cannot have a thousands separator instead."""
    if "." in "".join(cells) or not any(set(readings(cell)) == {","} for cell in cells[:100]):
        return None
    return plain_numbers([cell.replace(",", ".") for cell in cells])


def readings(cell: str) -> dict[Mark, float]:
    """The number that a cell is with each decimal mark. `0,5` has one reading, `1,234` two, and a word none."""
    text = unicodedata.normalize("NFKC", cell).replace("\u2212", "-").lower()
    if text in _MISSING or cell in _MISSING_AMONG_NUMBERS:
        return {".": np.nan, ",": np.nan}
    if text in _TRUTH or _INFINITE.fullmatch(text):
        value = _TRUTH[text] if text in _TRUTH else float(text)
        return {".": value, ",": value}
    found: dict[Mark, float] = {}
    marks: tuple[Mark, Mark] = (".", ",")
    for mark in marks:
        if _SPELLINGS[mark].fullmatch(text):
            digits = re.sub(rf"[^\de+\-{mark}]", "", text).replace(",", ".")
            found[mark] = float(digits) / (100 if text.endswith("%") else 1)
    return found


def column_readings(cells: Iterable[str]) -> dict[str, dict[Mark, float]] | None:
    """The readings of each distinct cell, or None if the column is one of words."""
    found = {}
    for cell in dict.fromkeys(cells):
        found[cell] = readings(cell)
        if not found[cell]:
            return None
    return None if collapsing(found) else found


def collapsing(cells: Iterable[str]) -> tuple[str, str] | None:
    """Two cells that are categories, such as N and F, though as numbers or as yes and no they would be the same.

    `no`, `false` and 0 are spellings of one value, and so are `n` and `no`. A lone letter can stand for anything, so
    it counts as yes or no only where nothing speaks against that.
    """
    spellings = {cell.lower(): cell for cell in cells}
    letters = [text for text in spellings if len(text) == 1 and text.isascii() and text in _TRUTH]
    if not letters:
        return None
    words = [text for text in spellings if text in _TRUTH]
    for letter, word in permutations(words, 2):
        if letter in letters and _TRUTH[letter] == _TRUTH[word] and not word.startswith(letter):
            return spellings[letter], spellings[word]
    numbers = {readings(text).get(".", np.nan): text for text in spellings if text not in _TRUTH}
    has_grades = any(number < 0 or number > 1 for number in numbers)
    for letter in letters:
        if has_grades and _TRUTH[letter] in numbers:
            return spellings[letter], spellings[numbers[_TRUTH[letter]]]
    return None
