"""How well predictions match labels, as a credit for each sample, so that it can be resampled and shared out."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor

from conceptgauge.scores.bootstrap import Bootstrap, Estimate, Sampling
from conceptgauge.scores.intervals import UNIT, Bounds, Widening
from conceptgauge.scores.outcome import Formula
from conceptgauge.scores.score import Score
from conceptgauge.utilities.arrays import as_array
from conceptgauge.utilities.tensors import blocks, exact, on_device, ratio, sums_by, weighted_sums


def rounding_of(values: Tensor) -> float:
    """The relative difference below which such floats count as equal."""
    return max(1e-12, 8 * torch.finfo(values.dtype).eps)


def _shares(counts: Tensor, values: Tensor, members: Tensor) -> Tensor:
    """The mean of samples x anything over its `members`, under each row of `counts`."""
    return ratio(weighted_sums(counts, values * members), weighted_sums(counts, members))


@dataclass(frozen=True, eq=False)
class Performance:
    """A task's measure on one set of labels: the samples' total credit over the total that is `possible`.

    A metric gets it from `context.task.performance(labels)`. Its methods take arrays or tensors. They give tensors
    on the labels' device, or arrays if the labels were no tensor. Where a method takes a `bootstrap`,
    `context.resamples` keeps the sums on that device.

    Args:
        name: What the measure is called.
        full_credit: Each sample's credit for a perfect prediction; NaN if it has no label.
        chance: What a guess that ignores the input scores.
        bounds: The lowest and highest values.
        credit_at: From predictions, and the samples that they are for, to credits.
        labels: The labels as they were given.
        among: From predictions, and draws x samples of weights, to the measure as if those were all the samples.
    """

    name: str
    full_credit: Tensor
    chance: float
    bounds: Bounds
    credit_at: Callable[[Tensor, Any], Tensor]
    labels: Any
    among: Callable[[Tensor, Tensor], Tensor]

    @classmethod
    def accuracy(cls, labels: Any, *, balanced: bool = False) -> Self:
        """The share of samples with the right class; or if `balanced`, its mean over the classes present.

        `labels` has class indices, negative where unknown.
        """
        truth = exact(labels)
        known = truth >= 0
        classes, class_of = truth[known].unique(return_inverse=True)
        weights = exact(known).where(known, torch.nan)
        if balanced:
            sizes = sums_by(class_of, weights[known], len(classes))
            weights[known] = len(class_of) / (len(classes) * sizes[class_of])
        name = "balanced accuracy" if balanced else "accuracy"
        chance = float(ratio(1, len(classes)))

        def credit_at(predictions: Tensor, rows: Any) -> Tensor:
            return (predictions == truth[rows]) * weights[rows]

        def among(predictions: Tensor, counts: Tensor) -> Tensor:
            members = truth[:, None] == classes if balanced else known[:, None]
            return _shares(counts, (predictions == truth)[:, None], members).nanmean(1)

        return cls(name, weights, chance, UNIT, credit_at, labels, among)

    @classmethod
    def balanced_accuracy(cls, labels: Any, *, one_sided: bool = False) -> Self:
        """The mean over classes of the mean of the two recalls. `labels` is samples x classes of 0, 1 and NaN.

        A class that is always present or always absent is left out. With `one_sided`, its one recall counts.
        """
        truth = exact(labels)
        present, absent = truth == 1, truth == 0
        alike = present * present.sum(0) + absent * absent.sum(0)
        sides = present.any(0).long() + absent.any(0)
        weights = ratio(1, alike * sides).nan_to_num()
        if not one_sided:
            weights *= sides == 2

        def credit_at(predictions: Tensor, rows: Any) -> Tensor:
            return exact(predictions == present[rows]).mul_(weights[rows]).sum(-1)

        def among(predictions: Tensor, counts: Tensor) -> Tensor:
            recalls = _shares(counts, (predictions == present)[:, None], torch.stack([present, absent], dim=1))
            return (recalls.nanmean(1) if one_sided else recalls.mean(1)).nanmean(1)

        known = weights.any(1)
        weights *= ratio(known.sum(), weights.sum()).nan_to_num()
        full_credit = weights.sum(1).where(known, torch.nan)
        return cls("mean balanced accuracy", full_credit, 0.5, UNIT, credit_at, labels, among)

    @classmethod
    def r_squared(cls, labels: Any) -> Self:
        """1 - squared error / variance, averaged over the outputs whose labels vary. NaN is unknown."""
        truth = exact(labels).reshape(len(labels), -1)
        deviations = (truth - truth.nanmean(0)).nan_to_num().square()
        varies = deviations.amax(0).sqrt() > rounding_of(truth) * truth.nan_to_num().abs().amax(0)
        weights = ~truth.isnan() * varies * ratio(1, deviations.sum(0)).nan_to_num()

        def credit_at(predictions: Tensor, rows: Any) -> Tensor:
            errors = (predictions - truth[rows].nan_to_num()).square()
            return ((deviations[rows] - errors) * weights[rows]).sum(-1)

        def among(predictions: Tensor, counts: Tensor) -> Tensor:
            terms = torch.stack([(predictions - truth).square(), truth - truth.nanmean(0), deviations], dim=1)
            error, mean, square = _shares(counts, terms.nan_to_num(), (weights > 0)[:, None]).unbind(1)
            variance = square - mean.square()
            return (1 - ratio(error, variance * (variance > rounding_of(truth) * square))).nanmean(1)

        known = weights.any(1)
        weights *= ratio(known.sum(), varies.sum().clamp(min=1))
        full_credit = (deviations * weights).sum(1).where(known, torch.nan)
        return cls("R squared", full_credit, 0.0, (-torch.inf, 1), credit_at, labels, among)

    @property
    def possible(self) -> Any:
        """Each sample's credit for a perfect prediction; NaN if it has no label."""
        return self._like_labels(self.full_credit)

    @property
    def known(self) -> Any:
        """Which samples count."""
        return self._like_labels(~self.full_credit.isnan())

    @property
    def widening(self) -> Widening:
        """What an interval of this measure must allow for."""
        weights = self.full_credit[~self.full_credit.isnan()]
        if self.bounds != UNIT or (weights == weights[:1]).all():
            return Widening(share=self.bounds == UNIT)
        # The samples of a rare class weigh more, so all count for fewer (Kish's effective sample size).
        return Widening(share=True, trials=float(weights.sum().square() / weights.square().sum()))

    @property
    def step(self) -> float:
        """How far one sample can move it by going from wrong to right; 0 for a measure that moves smoothly."""
        if self.bounds != UNIT:
            return 0.0
        return 1 / max(int(self.known.sum()), 1)

    def step_among(self, sampling: Sampling) -> float:
        """The same for one independent unit, since a group's samples may all turn together."""
        return float(self.step * sampling.n / max(sampling.units, 1))

    def credit(self, predictions: Any, samples: Any = None) -> Any:
        """... x samples, from `task.predict` of all samples or of the given ones. NaN where there is no label."""
        device = self.full_credit.device
        rows = slice(None) if samples is None else on_device(samples, device)
        credit = self.credit_at(on_device(predictions, device), rows)
        return self._like_labels(credit.masked_fill(self.full_credit[rows].isnan(), torch.nan))

    def value(self, credit: Any) -> Any:
        """The measure, from credits as samples x anything."""
        return self._like_labels(ratio(exact(credit, self.full_credit.device).nanmean(0), self.full_credit.nanmean()))

    def of_each(self, predictions: Tensor) -> Tensor:
        """The measure of each of several versions of the predictions, such as shuffles."""
        parts = blocks(len(predictions), predictions[0].numel(), predictions.device)
        return torch.cat([exact(self.value(self.credit(predictions[part]).T)) for part in parts])

    def draws(self, bootstrap: Any, credit: Any) -> Any:
        """The measure under each row of weights, from credits as samples x anything."""
        possible = bootstrap.means(self.full_credit).reshape(-1, *[1] * (credit.ndim - 1))
        return self._like_labels(ratio(bootstrap.means(credit), possible))

    def score(self, name: str, bootstrap: Any, predictions: Any, **details: Any) -> Score:
        """The measure of some predictions as a `Score`, to which `details` add the meaning and the chance."""
        draws = self.draws(bootstrap, self.credit(predictions))
        sampling = bootstrap.among(self.known)
        return Score(name, draws, sampling, better="higher", bounds=self.bounds, widening=self.widening, **details)

    def formula(self, score: Score, predictions: Tensor) -> Formula:
        """How that `score` of the predictions is measured on a subgroup."""
        return Formula(score, partial(self.among, predictions), self.known)

    def estimate(self, bootstrap: Bootstrap, credit: Any) -> Estimate:
        """The measure with its interval, for `Result.of`, from one credit for each sample."""
        draws = self.draws(bootstrap, credit)
        return bootstrap.estimate(draws, bounds=self.bounds, among=as_array(self.known), widening=self.widening)

    def _like_labels(self, values: Tensor) -> Any:
        return values if isinstance(self.labels, Tensor) else as_array(values)
