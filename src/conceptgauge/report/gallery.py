"""Drawn examples, as a run folder stores them."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Picture:
    """An image (base64 JPEG) or a text, with a caption."""

    caption: str
    jpeg: str | None = None
    text: str | None = None

    @property
    def pieces(self) -> list[tuple[str, int]]:
        """The text in stretches, each with how strongly it is marked, from 0 to 2."""
        return [(self.text or "", 0)]


@dataclass(frozen=True, kw_only=True)
class Gallery:
    """Rows of pictures, by title. `id` is a metric's, or empty for the top examples of a concept set."""

    id: str
    set: str
    rows: dict[str, list[Picture]]
