"""Drawn examples, as a run folder stores them."""

from dataclasses import dataclass
from typing import TypeAlias

Piece: TypeAlias = tuple[str, int]
"""A stretch of text, and how strongly it is marked, from 0 to 2."""


@dataclass(frozen=True, kw_only=True)
class Picture:
    """An image (base64 JPEG) or a text, with a caption."""

    caption: str
    jpeg: str | None = None
    text: str | None = None


@dataclass(frozen=True, kw_only=True)
class Excerpt(Picture):
    """A text with marked words, on its way into a figure."""

    marked: tuple[Piece, ...]


@dataclass(frozen=True, kw_only=True)
class Gallery:
    """Rows of pictures, by title. `id` is a metric's, or empty for the top examples in a version 1 run."""

    id: str
    set: str
    rows: dict[str, list[Picture]]
