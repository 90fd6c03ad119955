"""What the metrics share that choose concepts for a label on the fit data, and score them on the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pydantic import PositiveInt
from scipy import sparse

from conceptgauge.core import (
    Batch,
    ConceptSet,
    Context,
    Contribution,
    Data,
    Encoder,
    InputError,
    State,
    Steps,
    Sum,
    together,
)
from conceptgauge.errors import count_of, listing
from conceptgauge.metrics.shared.observations import Labels, Observer, has_labels, label_names
from conceptgauge.protocol.chance import Rotation
from conceptgauge.protocol.positions import ROTATED, CountingMetric, Rotations
from conceptgauge.utilities.arrays import Array

_KINDS: tuple[Labels, ...] = ("words", "concepts", "classes")


@dataclass(frozen=True, eq=False)
class FitSums:
    """Sums over the fit data's observations. A version is the concepts as they are, or under one of the rotations."""

    observer: Observer
    versions: list[Rotation | None]
    state: State

    @property
    def positives(self) -> Array:
        return np.asarray(self.state["positives"])

    @property
    def known(self) -> Array:
        return np.asarray(self.state["known"])

    def of(self, version: int, label: int) -> tuple[Array, Array, Array]:
        """For each concept: the sum of its codes and of their squares where the label is known, and where it is 1."""
        row = label if self.observer.has_gaps else 0
        totals, squares, among_positives = (
            self.state[f"{name} {version}"] for name in ("totals", "squares", "positive")
        )
        return totals[row], squares[row], among_positives[label]


class LabelledMetric(CountingMetric):
    """A metric that looks for each label among the concepts."""

    labels: Literal["auto", "words", "concepts", "classes"] = "auto"
    """What to look for: the labels of `words`, the samples' binary and categorical `concepts`, or their `classes`.
    `auto` takes the first of these that both data sets have."""
    min_count: PositiveInt = 10
    """A label with fewer positives or negatives than this, in either data set, gets no score."""
    rotations: Rotations = None
    """How many rotations give the chance level, with the concepts chosen again under each. Default: 30 up to 64
    concepts, else 5."""

    def check_run(self, context: Context, sets: Sequence[ConceptSet]) -> None:
        if self._kind(context) == "words":
            context.require.model(f"{self.name} of words").token_spans([str(context.data.item(0))])
        if not self._names(context):
            raise InputError(
                f"{self.name} needs binary or categorical labels, and the data's {self._kind(context)} have none."
            )
        if set(self._names(context)).isdisjoint(label_names(context.require.fit_data(self.name), self._kind(context))):
            raise InputError(f"{self.name}: fit_data has none of the data's labels, {listing(self._names(context))}.")

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        if self._kind(context) == "words" and not concept_set.layer.is_padded:
            raise InputError(f"{self.name} of words needs a vector for each token, which {concept_set.layer} lacks.")

    def _kind(self, context: Context) -> Labels:
        fit_data = context.require.fit_data(self.name)
        kinds = _KINDS if self.labels == "auto" else (self.labels,)
        for kind in kinds:
            if has_labels(context.data, kind) and has_labels(fit_data, kind):
                return kind
        raise InputError(f"{self.name} needs labels of {' or '.join(kinds)}, in both the data and fit_data.")

    def _names(self, context: Context) -> list[str]:
        kind = self._kind(context)
        return context.work.remembered(("label names", kind), lambda: label_names(context.data, kind))

    def _observer(self, context: Context, encoder: Encoder, data: Data) -> Observer:
        positions = self._positions(context, encoder.layer)
        kind = self._kind(context)
        key = ("observer", positions, data, kind)
        return context.work.remembered(key, lambda: Observer.of(positions, data, kind, self._names(context)))

    def _fit_sums(self, context: Context, encoder: Encoder) -> Steps[FitSums]:
        fit_data = context.require.fit_data(self.name)
        observer = self._observer(context, encoder, fit_data)
        positions = observer.positions

        def keep_activations() -> Steps[Any]:
            return (yield positions.visit(fit_data, lambda _: {}, keep=True))

        def measure() -> Steps[FitSums]:
            rotations, _ = yield from together([positions.rotations(self.rotations, encoder), keep_activations()])
            versions = [None, *rotations]
            state = yield positions.visit(fit_data, lambda batch: _sums(batch, encoder, observer, versions))
            return FitSums(observer, versions, state)

        return context.work.once(("label sums", observer, encoder, self.rotations), measure)

    def _is_frequent(self, positives: Array, known: Array) -> Array:
        return np.asarray(np.minimum(positives, known - positives) >= self.min_count)

    def _warnings(self, context: Context, is_frequent: Array, left_out: int) -> list[str]:
        warnings = context.overlap_warnings()
        if not is_frequent.all():
            rare = np.array(self._names(context))[~is_frequent]
            warnings.append(f"No score for {listing(rare)}: fewer than {self.min_count} positives or negatives.")
        if left_out:
            what = count_of(left_out, "word" if self._kind(context) == "words" else "sample")
            warnings.append(f"Left out {what} without a counted token, as beyond the model's max_length.")
        return warnings

    def _conventions(self, context: Context, encoder: Encoder) -> dict[str, Any]:
        kind = self._kind(context)
        conventions = {
            "labels": kind,
            "code": "the word's last token" if kind == "words" else "mean over positions",
            "min_count": self.min_count,
            "baseline": ROTATED,
        }
        return self._positions(context, encoder.layer).conventions | conventions


def label_counts(observer: Observer, batch: Batch) -> dict[str, Contribution]:
    """For each label, how many observations have it, and for how many it is known."""
    observed = observer.observe(batch)
    return {
        "positives": Sum((observed.labels == 1).sum(0)),
        "known": Sum((~np.isnan(observed.labels)).sum(0)),
        "left out": Sum(observed.left_out),
    }


def _sums(
    batch: Batch, encoder: Encoder, observer: Observer, versions: list[Rotation | None]
) -> dict[str, Contribution]:
    labels = observer.observe(batch).labels
    is_known = ~np.isnan(labels if observer.has_gaps else labels[:, :1])
    kept = label_counts(observer, batch)
    for version, rotation in enumerate(versions):
        codes = observer.codes(batch, encoder, rotation)
        kept[f"totals {version}"] = _sum_among(is_known, codes)
        kept[f"squares {version}"] = _sum_among(is_known, codes * codes)
        kept[f"positive {version}"] = _sum_among(labels == 1, codes)
    return kept


def _sum_among(groups: Array, codes: Any) -> Sum:
    """groups x concepts, from observations x groups and observations x concepts."""
    sums = (sparse.csr_array(groups.T.astype(float)) @ codes).tocoo()
    return Sum(sums.data, at=(sums.row.astype(np.int64), sums.col.astype(np.int64)), shape=sums.shape)
