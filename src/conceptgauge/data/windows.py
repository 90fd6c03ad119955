"""A run of a text's tokens, which is a sample of its own."""

import hashlib
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from conceptgauge.data.conversations import Conversation
from conceptgauge.utilities.arrays import Array


class Window(str):
    """A text that keeps its tokens: tokenised alone, a piece of a longer text might give others.

    Attributes:
        ids: Its tokens.
        spans: Where each starts and ends in it. Empty if the tokenizer does not say.
        offset: Where it starts in the text that it is a piece of.
        digest: Its identity. Equal pieces of different texts, such as a last full stop, are not copies.
        is_content: For a conversation: which tokens lie in a message that counts. It gets no BOS token.
    """

    ids: Array
    spans: Array
    offset: int
    digest: bytes
    is_content: Array | None = None

    @classmethod
    def of(cls, text: str, ids: Any, spans: Any, offset: int = 0) -> Self:
        """A window with these attributes."""
        window = cls(text)
        window.ids = np.asarray(ids, np.int32)
        window.spans = np.asarray(spans, np.int32).reshape(-1, 2)
        window.offset = offset
        window.digest = text_digest(text)
        return window

    def pieces(self, size: int, decode: Callable[[list[int]], str]) -> list["Window"]:
        """Its consecutive runs of `size` tokens. Without spans, `decode` gives their texts."""
        pieces = []
        done = 0
        for first in range(0, len(self.ids), size):
            ids, spans = self.ids[first : first + size], self.spans[first : first + size]
            if not len(spans):
                pieces.append(Window.of(decode(ids.tolist()), ids, []))
                continue
            start = min(done, int(spans[0, 0]))  # two tokens may share a character
            done = int(spans[-1, 1])
            end = done if first + size < len(self.ids) else len(self)
            pieces.append(Window.of(self[start:end], ids, (spans - start).clip(0), start))
        for number, piece in enumerate(pieces):
            piece.digest = text_digest(f"{self.digest.hex()} {number}")
        return pieces


def text_digest(text: str) -> bytes:
    """A SHA-256 that is the same for copies of a text."""
    if isinstance(text, Window):
        return text.digest
    if isinstance(text, Conversation):
        text = ascii(text.messages)
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()
