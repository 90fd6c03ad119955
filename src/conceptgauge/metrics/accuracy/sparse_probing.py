"""How well a few concepts predict each label (Gurnee et al. 2023)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from pydantic import Field, PositiveInt
from torch.nn.utils.rnn import pad_sequence

from conceptgauge.core import (
    Batch,
    Chance,
    Context,
    Contribution,
    Dots,
    Encoder,
    Features,
    Outcome,
    Result,
    Rows,
    Steps,
    Sum,
    Widening,
    interval,
)
from conceptgauge.engine.state import Spooled
from conceptgauge.metrics.shared.formulas import balanced_accuracy
from conceptgauge.metrics.shared.labelled import FitSums, LabelledMetric, label_counts
from conceptgauge.metrics.shared.listing import chance_columns
from conceptgauge.metrics.shared.observations import Observations
from conceptgauge.utilities.arrays import Array, defined_mean, ratio
from conceptgauge.utilities.options import ONE_OR_MORE

_UNIT = (0.0, 1.0)


@dataclass(frozen=True, eq=False)
class _Probes:
    """For each label and each k, a logistic regression on the first k of the label's units."""

    units: Array
    """labels x the largest k."""
    weights: Array
    """labels x ks x the largest k, with 0 beyond k."""
    intercepts: Array

    @classmethod
    def fit(cls, units: Array, codes: Array, labels: Array, ks: Sequence[int], is_frequent: Array) -> Self:
        """`codes` is observations x labels x the largest k."""
        from sklearn.linear_model import LogisticRegression  # slow to import

        weights = np.zeros((len(units), len(ks), units.shape[1]))
        intercepts = np.zeros(weights.shape[:2])
        for label in np.flatnonzero(is_frequent):
            is_known = ~np.isnan(labels[:, label])
            inputs = codes[is_known, label]
            mean = inputs.mean(0)
            deviation = inputs.std(0)
            deviation[deviation <= 1e-6 * np.abs(mean)] = np.inf  # a constant code gets no weight
            for place, k in enumerate(ks):
                regression = LogisticRegression(C=1, class_weight="balanced", solver="newton-cholesky", tol=1e-8)
                regression.fit(((inputs - mean) / deviation)[:, :k], labels[is_known, label])
                weights[label, place, :k] = regression.coef_[0] / deviation[:k]
                intercepts[label, place] = regression.intercept_[0] - weights[label, place] @ mean
        return cls(units, weights, intercepts)

    def counts(self, codes: Any, labels: Array) -> Array:
        """observations x labels x ks x the four terms whose sums `balanced_accuracy` takes."""
        says_yes = np.einsum("olu,lku->olk", _codes_of(self.units, codes), self.weights) + self.intercepts > 0
        is_positive, is_negative = np.broadcast_arrays(labels[..., None] == 1, labels[..., None] == 0, says_yes)[:2]
        return np.stack([is_positive & says_yes, is_positive, is_negative & ~says_yes, is_negative], axis=-1)


class SparseProbing(LabelledMetric):
    """The held-out balanced accuracy of a logistic regression on the k concepts that differ most with a label.

    The k are those with the largest absolute difference between the positives' and the negatives' mean codes on the
    fit data. They are standardised, and the regression has C = 1 and balanced class weights. Chance is the same
    concepts on randomly rotated activations, chosen and fitted again; guessing gives 0.5.

    Examples:
        >>> report = cg.testing.toy_case().evaluate(cg.SparseProbing(k=1, labels="classes"))
        >>> report["sparse_probing"]["top_1"].value
        1.0
    """

    name: ClassVar[str] = "sparse_probing"
    dimension: ClassVar[int] = 1

    k: Annotated[Sequence[PositiveInt] | PositiveInt, ONE_OR_MORE, Field(min_length=1)] = (1, 2, 5)
    """How many concepts a probe may use. Each number gives a score. A set with fewer concepts uses all of them."""

    @property
    def _ks(self) -> list[int]:
        given: Any = self.k
        return sorted(set(given))

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        fit = yield from self._fit_sums(context, encoder)
        probes = yield from self._probes(context, encoder, fit)
        observer = self._observer(context, encoder, context.data)

        def update(batch: Batch) -> dict[str, Contribution]:
            observed = observer.observe(batch)
            counts = []
            for rotation, of_version in zip(fit.versions, probes, strict=True):
                counts.append(of_version.counts(observer.codes(batch, encoder, rotation), observed.labels))
            return label_counts(observer, batch) | {
                "counts": Rows(observed.by_sample(counts[0], len(batch.samples)).astype(np.int32)),
                "rotated": Sum(np.stack(counts[1:]).sum(1)),
            }

        state = yield observer.positions.visit(context.data, update)
        is_frequent = self._is_frequent(fit.positives, fit.known)
        is_frequent &= self._is_frequent(state["positives"], state["known"])
        draws = balanced_accuracy(np.tensordot(context.bootstrap.weights, state["counts"], axes=1))
        rotated = balanced_accuracy(state["rotated"])
        draws[:, ~is_frequent] = np.nan
        rotated[:, ~is_frequent] = np.nan
        is_observed = state["counts"].any((1, 2, 3))
        results = []
        for place, k in enumerate(self._ks):
            mean = defined_mean(draws[:, :, place], axis=1)
            result = Result.of(
                f"top_{k}",
                context.bootstrap.estimate(mean, bounds=_UNIT, among=is_observed),
                baseline=Chance.from_draws(defined_mean(rotated[:, :, place], axis=1), bounds=_UNIT),
                better="higher",
                meaning=f"The held-out balanced accuracy of a probe on a label's best {min(k, encoder.count)} of the "
                "concepts, averaged over labels. Guessing gives 0.5.",
                undefined="No label has enough positives and negatives.",
            )
            results.append(result)

        positives = state["positives"].repeat(len(self._ks))
        negatives = state["known"].repeat(len(self._ks)) - positives
        # A mean of two shares varies as one share of this many trials does.
        widening = Widening(share=True, trials=ratio(4 * positives * negatives, positives + negatives))
        draws = draws.reshape(len(draws), -1)
        low, high = interval(draws, context.bootstrap.units_in(is_observed), bounds=_UNIT, widening=widening)
        table = self._rows(observer.names, encoder, probes[0], is_frequent).assign(
            balanced_accuracy=draws[0],
            positives=positives,
            low=low,
            high=high,
            **chance_columns(rotated.reshape(len(rotated), -1), _UNIT),
        )
        chart = Dots(
            label="{concept}, k = {k}", value="balanced_accuracy", axis="balanced accuracy", drop_undefined=True
        )
        return Outcome(
            title="Sparse probing",
            results=results,
            table=table,
            charts=[chart],
            warnings=self._warnings(context, is_frequent, int(state["left out"] + fit.state["left out"])),
            conventions=self._conventions(context, encoder)
            | {"choice": "difference of means", "classes": "balanced weights"},
        )

    def _probes(self, context: Context, encoder: Encoder, fit: FitSums) -> Steps[list[_Probes]]:
        """One for each version of the concepts."""
        units = [_most_different(fit, version, max(self._ks)) for version in range(len(fit.versions))]
        observer = fit.observer

        def update(batch: Batch) -> dict[str, Spooled]:
            observed = observer.observe(batch)
            kept = {"labels": _spooled(observed.labels, observed, batch)}
            for version, rotation in enumerate(fit.versions):
                codes = _codes_of(units[version], observer.codes(batch, encoder, rotation))
                kept[str(version)] = _spooled(codes.reshape(len(codes), units[version].size), observed, batch)
            return kept

        fit_data = context.require.fit_data(self.name)
        state = yield observer.positions.visit(fit_data, update)

        def gathered(name: str) -> Array:
            return np.concatenate([state[name].get(sample).cpu() for sample in range(len(fit_data))])

        labels = gathered("labels")
        is_frequent = self._is_frequent(fit.positives, fit.known)
        probes = []
        for version, chosen in enumerate(units):
            codes = gathered(str(version)).reshape(len(labels), *chosen.shape)
            probes.append(_Probes.fit(chosen, codes, labels, self._ks, is_frequent))
        return probes

    def _rows(self, names: list[str], encoder: Encoder, probes: _Probes, is_frequent: Array) -> pd.DataFrame:
        rows = []
        for name, units, has_score in zip(names, probes.units.tolist(), is_frequent, strict=True):
            for k in self._ks:
                listed = ", ".join(encoder.names[unit] for unit in units[:k])
                rows.append({"concept": name, "k": k, "units": listed if has_score else None})
        return pd.DataFrame(rows)


def _most_different(fit: FitSums, version: int, count: int) -> Array:
    """labels x `count`: the concepts whose mean codes differ most between positives and negatives."""
    units = []
    for label, (positives, known) in enumerate(zip(fit.positives, fit.known, strict=True)):
        totals, _, among_positives = fit.of(version, label)
        difference = ratio(among_positives, positives) - ratio(totals - among_positives, known - positives)
        units.append(np.argsort(-np.abs(difference), kind="stable")[:count])
    return np.array(units)


def _codes_of(units: Array, codes: Any) -> Array:
    """observations x labels x units, from sparse observations x concepts."""
    return np.asarray(codes[:, units.ravel()].toarray().reshape(codes.shape[0], *units.shape))


def _spooled(values: Array, observed: Observations, batch: Batch) -> Spooled:
    """observations x anything, to be kept under their samples."""
    sizes = torch.as_tensor(np.bincount(observed.owners, minlength=len(batch.samples)))
    padded = pad_sequence(list(torch.as_tensor(values).split(sizes.tolist())), batch_first=True)
    return Spooled(Features(padded, torch.arange(padded.shape[1]) < sizes[:, None]))
