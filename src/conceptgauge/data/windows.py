"""Long texts as consecutive windows of tokens, each a sample of its own."""

from collections.abc import Callable, Mapping, Sequence
from typing import Self

import numpy as np

from conceptgauge.data.dataset import Data
from conceptgauge.data.words import Word


class Window(str):
    """A text that keeps its tokens: tokenised alone, a piece of a longer text might give others.

    Attributes:
        ids: Its tokens.
        spans: Where each starts and ends in it. Empty if the tokenizer does not say.
        offset: Where it starts in the text that it is a piece of.
    """

    ids: list[int]
    spans: list[tuple[int, int]]
    offset: int

    @classmethod
    def of(cls, text: str, ids: list[int], spans: list[tuple[int, int]], offset: int = 0) -> Self:
        """A window with these attributes."""
        window = cls(text)
        window.ids, window.spans, window.offset = ids, spans, offset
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
        return pieces


def in_windows(data: Data, windows: Mapping[int, Sequence[Window]]) -> Data:
    """The data with some samples replaced by their `windows`, which keep the labels and stay in one group."""
    texts: list[object] = []
    owners: list[int] = []
    ids: list[str] = []
    words: list[list[Word]] = []
    for sample in range(len(data)):
        own_words = data.words_at(sample) if data.has("words") else []
        if sample in windows:
            texts += windows[sample]
            ids += [f"{data.id(sample)}, window {number + 1}" for number in range(len(windows[sample]))]
            words += _words_by_window(own_words, windows[sample])
        else:
            texts.append(data.item(sample))
            ids.append(data.id(sample))
            words.append(own_words)
        owners += [sample] * (len(texts) - len(owners))
    repeated = data.select(owners)
    windowed = Data(
        texts,
        labels=repeated.labels if data.has("labels") else None,
        class_names=data.class_names,
        concepts=repeated.concepts if data.has("concepts") else None,
        groups=repeated.groups if data.has("groups") else owners,
        words=words if data.has("words") else None,
        ids=ids,
    )
    pairs = data.pairs
    if pairs is not None:  # a pair compares its texts' first windows
        pairs = pairs.assign(**{side: np.searchsorted(owners, pairs[side]) for side in ("before", "after")})
    return windowed.noting(data.notes, pairs)


def _words_by_window(words: Sequence[Word], windows: Sequence[Window]) -> list[list[Word]]:
    """A word belongs to the last window that holds its last character."""
    offsets = [window.offset for window in windows]
    found: list[list[Word]] = [[] for _ in windows]
    for word in words:
        number = int(np.searchsorted(offsets, word.end)) - 1
        offset = offsets[number]
        found[number].append(word._replace(start=max(word.start - offset, 0), end=word.end - offset))
    return found
