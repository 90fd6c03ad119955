"""How well predictions match labels, as a credit for each sample, so that it can be resampled and shared out."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from conceptgauge.scores.bootstrap import Bootstrap, Estimate
from conceptgauge.scores.intervals import UNIT, Bounds, Widening
from conceptgauge.utilities.arrays import Array, as_array, defined_mean, ratio


@dataclass(frozen=True, eq=False)
class Performance:
    """A task's measure on one set of labels: the samples' total credit over the total that is `possible`.

    A metric gets it from `context.task.performance(labels)`.

    Args:
        name: What the measure is called.
        possible: Each sample's credit for a perfect prediction; NaN if it has no label.
        chance: What a guess that ignores the input scores.
        bounds: The lowest and highest values.
        credit_at: From predictions, and the samples that they are for, to credits.
    """

    name: str
    possible: Array
    chance: float
    bounds: Bounds
    credit_at: Callable[[Array, Any], Array]

    @classmethod
    def accuracy(cls, labels: Array) -> Self:
        """The share of samples with the right class. `labels` has class indices, negative where unknown."""
        known = labels >= 0
        chance = float(ratio(1, len(np.unique(labels[known]))))
        possible = np.where(known, 1.0, np.nan)
        return cls("accuracy", possible, chance, UNIT, lambda predictions, rows: predictions == labels[rows])

    @classmethod
    def class_balanced_accuracy(cls, labels: Array) -> Self:
        """The mean over the classes present of the share of their samples that are right."""
        known = labels >= 0
        sizes = np.bincount(labels[known], minlength=1)
        classes = np.count_nonzero(sizes)
        weights = np.where(known, ratio(known.sum(), classes * sizes[np.maximum(labels, 0)]), np.nan)

        def credit_at(predictions: Array, rows: Any) -> Array:
            return np.asarray((predictions == labels[rows]) * weights[rows])

        return cls("balanced accuracy", weights, float(ratio(1, classes)), UNIT, credit_at)

    @classmethod
    def balanced_accuracy(cls, labels: Array, *, one_sided: bool = False) -> Self:
        """The mean over classes of the mean of the two recalls. `labels` is samples x classes of 0, 1 and NaN.

        A class that is always present or always absent is left out. With `one_sided`, its one recall counts.
        """
        present, absent = labels == 1, labels == 0
        alike = present * present.sum(0) + absent * absent.sum(0)
        sides = present.any(0).astype(int) + absent.any(0)
        weights = np.nan_to_num(ratio(1, alike * sides))
        if not one_sided:
            weights[:, sides < 2] = 0

        def credit_at(predictions: Array, rows: Any) -> Array:
            return np.asarray(((predictions == labels[rows]) * weights[rows]).sum(-1))

        known = weights.any(1)
        weights *= np.nan_to_num(ratio(known.sum(), weights.sum()))
        return cls("mean balanced accuracy", np.where(known, weights.sum(1), np.nan), 0.5, UNIT, credit_at)

    @classmethod
    def r_squared(cls, labels: Array) -> Self:
        """1 - squared error / variance, averaged over the outputs whose labels vary. NaN is unknown."""
        columns = labels.reshape(len(labels), -1).astype(np.float64)
        deviations = np.nan_to_num(columns - defined_mean(columns, axis=0)) ** 2
        varies = deviations.max(0) > (1e-12 * np.nan_to_num(np.abs(columns)).max(0)) ** 2
        weights = ~np.isnan(columns) * varies * np.nan_to_num(ratio(1, deviations.sum(0)))

        def credit_at(predictions: Array, rows: Any) -> Array:
            errors = (predictions - np.nan_to_num(columns[rows])) ** 2
            return np.asarray(((deviations[rows] - errors) * weights[rows]).sum(-1))

        known = weights.any(1)
        weights *= known.sum() / max(varies.sum(), 1)
        possible = np.where(known, (deviations * weights).sum(1), np.nan)
        return cls("R squared", possible, 0.0, (-np.inf, 1.0), credit_at)

    @property
    def known(self) -> Array:
        """Which samples count."""
        return ~np.isnan(self.possible)

    @property
    def widening(self) -> Widening:
        """What an interval of this measure must allow for."""
        if self.bounds != UNIT:
            return Widening()
        weights = self.possible[self.known]
        if len(weights) == 0 or np.ptp(weights) == 0:
            return Widening(share=True)
        # The samples of a rare class weigh more, so all count for fewer (Kish's effective sample size).
        return Widening(share=True, trials=weights.sum() ** 2 / (weights**2).sum())

    @property
    def step(self) -> float:
        """How far one sample can move it by going from wrong to right; 0 for a measure that moves smoothly."""
        if self.bounds != UNIT:
            return 0.0
        return 1 / max(int(self.known.sum()), 1)

    def credit(self, predictions: Any, samples: Array | None = None) -> Array:
        """... x samples, from `task.predict` of all samples or of the given ones. NaN where there is no label."""
        rows = slice(None) if samples is None else samples
        return np.where(self.known[rows], self.credit_at(as_array(predictions), rows), np.nan)

    def value(self, credit: Array) -> Array:
        """The measure, from credits as samples x anything."""
        return ratio(defined_mean(credit, axis=0), defined_mean(self.possible))

    def draws(self, bootstrap: Bootstrap, credit: Array) -> Array:
        """The measure under each row of weights, from credits as samples x anything."""
        possible = bootstrap.means(self.possible).reshape(-1, *[1] * (credit.ndim - 1))
        return ratio(bootstrap.means(credit), possible)

    def estimate(self, bootstrap: Bootstrap, credit: Array) -> Estimate:
        """The measure with its interval, from one credit for each sample."""
        draws = self.draws(bootstrap, credit)
        return bootstrap.estimate(draws, bounds=self.bounds, among=self.known, widening=self.widening)
