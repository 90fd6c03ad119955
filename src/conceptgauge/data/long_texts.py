"""A data set whose long texts are replaced by their windows."""

from collections.abc import Mapping, Sequence

import numpy as np

from conceptgauge.data.dataset import Data
from conceptgauge.data.windows import Window
from conceptgauge.data.words import Word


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
        subgroups=repeated.subgroups,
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
