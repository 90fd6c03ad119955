"""What is labelled, words or whole samples, and each one's code."""

from dataclasses import dataclass
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from scipy import sparse

from conceptgauge.core import Batch, Data, Encoder
from conceptgauge.protocol.chance import Rotation
from conceptgauge.protocol.positions import Positions, as_scipy
from conceptgauge.utilities.arrays import Array, as_array, ratio

Labels: TypeAlias = Literal["words", "concepts", "classes"]


def has_labels(data: Data, kind: Labels) -> bool:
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
    if kind != "words":
        return list(sample_labels(data, kind))
    return sorted({word.label for sample in range(len(data)) for word in data.words_at(sample)})


@dataclass(frozen=True, eq=False)
class Observations:
    """A batch's words or samples, without those that have no counted position."""

    owners: Array
    """Each one's sample, as a row of the batch."""
    labels: Array
    """observations x names: 1, 0 or NaN."""
    pooling: Any
    """A SciPy sparse array of observations x counted rows, which gives their codes."""
    left_out: int

    def by_sample(self, values: Array, samples: int) -> Array:
        """samples x anything: the sums of observations x anything."""
        sums = np.zeros((samples, *values.shape[1:]))
        np.add.at(sums, self.owners, values)
        return sums


@dataclass(frozen=True, eq=False)
class Observer:
    """Reads one data set's labels, in the order of `names`."""

    positions: Positions
    names: list[str]
    of_samples: Array | None
    """samples x names; None where the labels are of words."""

    @classmethod
    def of(cls, positions: Positions, data: Data, kind: Labels, names: list[str]) -> Self:
        if kind == "words":
            return cls(positions, names, None)
        labels = sample_labels(data, kind)
        unknown = np.full(len(data), np.nan)
        return cls(positions, names, np.column_stack([labels.get(name, unknown) for name in names]))

    @property
    def has_gaps(self) -> bool:
        """Whether one observation can have some labels and lack others."""
        if self.of_samples is None:
            return False
        is_missing = np.isnan(self.of_samples)
        return bool((is_missing.any(1) != is_missing.all(1)).any())

    def observe(self, batch: Batch) -> Observations:
        return batch.remembered(self, lambda: self._words(batch) if self.of_samples is None else self._samples(batch))

    def codes(self, batch: Batch, encoder: Encoder, rotation: Rotation | None) -> Any:
        """A SciPy sparse array of observations x concepts."""

        def pool() -> Any:
            return sparse.csr_array(
                self.observe(batch).pooling @ as_scipy(self.positions.codes(batch, encoder, rotation))
            )

        return batch.remembered((self, encoder, rotation and id(rotation.matrix)), pool)

    def _samples(self, batch: Batch) -> Observations:
        assert self.of_samples is not None
        membership = self.positions.membership(batch)
        sizes = membership.sum(1)
        owners = np.flatnonzero(sizes)
        means = sparse.diags_array(np.nan_to_num(ratio(1, sizes))).tocsr() @ membership
        return Observations(owners, self.of_samples[batch.samples[owners]], means[owners], len(sizes) - len(owners))

    def _words(self, batch: Batch) -> Observations:
        """A word has the code of the last token whose span holds its last character."""
        is_counted = as_array(self.positions.mask(batch))
        row_of = is_counted.cumsum().reshape(is_counted.shape) - 1
        texts: Any = batch.inputs
        spans = self.positions.context.model.token_spans(texts)
        owners = []
        rows = []
        labels = []
        left_out = 0
        for owner, sample in enumerate(batch.samples.tolist()):
            starts, ends = spans[owner].T
            for word in batch.data.words_at(sample):
                tokens = np.flatnonzero((starts < word.end) & (word.end <= ends))
                if len(tokens) == 0 or not is_counted[owner, tokens[-1]]:
                    left_out += 1
                    continue
                owners.append(owner)
                rows.append(row_of[owner, tokens[-1]])
                labels.append(word.label)
        one_hot = np.array(labels, str)[:, None] == np.array(self.names, str)
        pooling = sparse.eye_array(int(is_counted.sum()), format="csr")[np.array(rows, np.int64)]
        return Observations(np.array(owners, np.int64), one_hot.astype(float), pooling, left_out)
