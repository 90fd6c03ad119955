"""A run of a text's tokens, which is a sample of its own."""

import hashlib
from collections.abc import Callable
from typing import Self


class Window(str):
    """A text that keeps its tokens: tokenised alone, a piece of a longer text might give others.

    Attributes:
        ids: Its tokens.
        spans: Where each starts and ends in it. Empty if the tokenizer does not say.
        offset: Where it starts in the text that it is a piece of.
        digest: Its identity. Equal pieces of different texts, such as a last full stop, are not copies.
    """

    ids: list[int]
    spans: list[tuple[int, int]]
    offset: int
    digest: bytes

    @classmethod
    def of(cls, text: str, ids: list[int], spans: list[tuple[int, int]], offset: int = 0) -> Self:
        """A window with these attributes."""
        window = cls(text)
        window.ids, window.spans, window.offset = ids, spans, offset
        window.digest = text_digest(text)
        return window

    def pieces(self, size: int, decode: Callable[[list[int]], str]) -> list["Window"]:
        """Its consecutive runs of `size` tokens. Without spans, `decode` gives their texts."""
        pieces = []
        done = 0
        for first in range(0, len(self.ids), size):
            ids, spans = self.ids[first : first + size], self.spans[first : first + size]
            if not spans:
                pieces.append(Window.of(decode(ids), ids, []))
                continue
            start = min(done, spans[0][0])  # two tokens may share a character
            done = spans[-1][1]
            end = done if first + size < len(self.ids) else len(self)
            own_spans = [(max(begin - start, 0), max(stop - start, 0)) for begin, stop in spans]
            pieces.append(Window.of(self[start:end], ids, own_spans, start))
        for number, piece in enumerate(pieces):
            piece.digest = text_digest(f"{self.digest.hex()} {number}")
        return pieces


def text_digest(text: str) -> bytes:
    """A SHA-256 that is the same for copies of a text."""
    if isinstance(text, Window):
        return text.digest
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()
