"""What is labelled, words or whole samples, and each one's code."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
import torch
from torch import Tensor

from conceptgauge.core import Batch, Data, Encoder, exact
from conceptgauge.engine.codes import Codes, exact_codes
from conceptgauge.protocol.coders import Coder
from conceptgauge.protocol.positions import Positions
from conceptgauge.utilities.arrays import Array, as_array

Labels: TypeAlias = Literal["words", "concepts", "classes"]


def has_labels(data: Data, kind: Labels) -> bool:
    """Whether the data has labels of this kind."""
    if kind == "classes":
        return data.has("labels") and data.label_form != "numbers"
    return data.has(kind)


def sample_labels(data: Data, kind: Labels) -> dict[str, Array]:
    """By the name of a class, a binary concept or a category: 1, 0 or NaN for each sample."""
    if kind == "concepts":
        concepts = data.concepts
        columns = zip(concepts.score_names, concepts.score_types, concepts.targets().T, strict=True)
        return {name: values for name, concept_type, values in columns if concept_type != "continuous"}
    labels = data.labels
    if labels.ndim == 2:
        return {data.class_name(label): values for label, values in enumerate(labels.T)}
    classes = np.unique(labels[labels >= 0]).tolist()
    return {data.class_name(label): np.where(labels < 0, np.nan, labels == label) for label in classes}


def label_names(data: Data, kind: Labels) -> list[str]:
    """The names of the data's labels of this kind."""
    if kind != "words":
        return list(sample_labels(data, kind))
    return sorted({word.label for sample in range(len(data)) for word in data.words_at(sample)})


@dataclass(frozen=True, eq=False)
class Observations:
    """A batch's words or samples. Those without a counted position are left out."""

    owners: Tensor
    """Each one's sample, as a row of the batch."""
    labels: Tensor
    """observations x names: 1, 0 or NaN."""
    rows: Tensor
    """Each one's code, as a row of the counted positions' codes for words, and else of the samples' mean codes."""
    left_out: int


class Observer:
    """Reads one data set's labels, in the order of `names`."""

    def __init__(self, positions: Positions, data: Data, kind: Labels, names: list[str]) -> None:
        self.positions = positions
        self.data = data
        self.names = names
        self.has_gaps = False
        """Whether one observation can have some labels and lack others."""
        self.of_words = kind == "words"
        if not self.of_words:
            labels = sample_labels(data, kind)
            unknown = np.full(len(data), np.nan)
            self._sample_labels = np.column_stack([labels.get(name, unknown) for name in names])
            is_missing = np.isnan(self._sample_labels)
            self.has_gaps = bool((is_missing.any(1) != is_missing.all(1)).any())

    def observe(self, batch: Batch) -> Observations:
        """A batch's observations, which are read once."""
        read = self._words if self.of_words else self._samples
        return batch.remembered(self, lambda: read(batch))

    def codes(self, batch: Batch, encoder: Encoder, stand_in: Coder | None) -> Codes:
        """observations x concepts, in exact floats."""
        read = self.positions.codes if self.of_words else self.positions.mean_codes
        key = (self, encoder, stand_in)
        return batch.remembered(key, lambda: exact_codes(read(batch, encoder, stand_in)[self.observe(batch).rows]))

    def _samples(self, batch: Batch) -> Observations:
        owners = self.positions.mask(batch).any(1).nonzero()[:, 0]
        labels = exact(self._sample_labels[batch.samples], owners.device)
        return Observations(owners, labels[owners], owners, len(labels) - len(owners))

    def _words(self, batch: Batch) -> Observations:
        """A word has the code of the last token whose span holds its last character.

        Words of one span, as in French "du", are one observation with all their labels.
        """
        mask = self.positions.mask(batch)
        is_counted = as_array(mask)
        row_of = is_counted.cumsum().reshape(is_counted.shape) - 1
        texts: Any = batch.inputs
        spans = self.positions.context.model.token_spans(texts)
        found = []
        labels = []
        left_out = 0
        for owner, sample in enumerate(batch.samples.tolist()):
            starts, ends = spans[owner].T
            tags_of: dict[tuple[int, int], set[str]] = {}
            for word in self.data.words_at(sample):
                tags_of.setdefault((word.start, word.end), set()).add(word.label)
            for (_, end), tags in tags_of.items():
                tokens = np.flatnonzero((starts < end) & (end <= ends))
                if len(tokens) > 0 and is_counted[owner, tokens[-1]]:
                    found.append((owner, row_of[owner, tokens[-1]]))
                    labels.append([name in tags for name in self.names])
                else:
                    left_out += 1
        owners, rows = torch.tensor(found, dtype=torch.int64, device=mask.device).reshape(-1, 2).T
        has_label = np.array(labels, bool).reshape(len(found), len(self.names))
        return Observations(owners, exact(has_label, mask.device), rows, left_out)
