"""Whether a concept's examples differ from its pool in class, and TCAV's test within classes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from conceptgauge.protocol.encoder import Examples
from conceptgauge.utilities.arrays import Array, ratio

_ALPHA = 0.05
NOT_CHECKED = "The examples have no class labels, so whether they differ from the pool in class was not checked."


@dataclass(frozen=True)
class WithinClass:
    """`is_confounded` is None where there are no class labels. The test is NaN where no class has two on each side."""

    is_confounded: bool | None
    statistic: float = np.nan
    p_value: float = np.nan


UNCHECKED = WithinClass(None)


@dataclass(frozen=True, eq=False)
class ClassCheck:
    """One concept's `sides`, its examples and its pool, as places in `classes`. All of them have a class."""

    classes: Array
    sides: tuple[Array, Array]

    @cached_property
    def counts(self) -> Array:
        """2 x classes."""
        return np.array([self._sums(side, None) for side in self.sides])

    @cached_property
    def is_confounded(self) -> bool | None:
        from scipy.stats import chi2_contingency  # slow to import

        if not self.counts.any(1).all():
            return None
        return bool(chi2_contingency(self.counts[:, self.counts.any(0)], correction=False).pvalue < _ALPHA)

    def test(self, projections: Array) -> WithinClass:
        """Welch's test of the weighted sum, over classes, of the difference in mean projection."""
        is_shared = self.counts.min(0) >= 2
        if not is_shared.any():
            return WithinClass(self.is_confounded)
        means = np.empty(self.counts.shape)
        squares = np.empty(self.counts.shape)
        for place, side in enumerate(self.sides):
            means[place] = ratio(self._sums(side, projections[side]), self.counts[place])
            squares[place] = self._sums(side, (projections[side] - means[place, self.classes[side]]) ** 2)
        counts = self.counts[:, is_shared]
        weights = counts.prod(0) / counts.sum(0)
        difference = weights @ (means[0] - means[1])[is_shared]
        variances = weights**2 * squares[:, is_shared] / (counts * (counts - 1))
        statistic = float(ratio(difference, np.sqrt(variances.sum())))
        freedom = ratio(variances.sum() ** 2, (variances**2 / (counts - 1)).sum())
        return WithinClass(self.is_confounded, statistic, float(2 * special.stdtr(freedom, -abs(statistic))))

    def _sums(self, side: Array, values: Array | None) -> Array:
        return np.bincount(self.classes[side], values, max(self.classes.max() + 1, 1))


def class_checks(examples: Examples) -> list[ClassCheck]:
    """One for each concept."""
    classes = examples.classes
    if classes is None:
        classes = np.full(examples.count, -1)
    checks = []
    for positives, pool in zip(examples.positives, examples.negatives, strict=True):
        checks.append(ClassCheck(classes, (positives[classes[positives] >= 0], pool[classes[pool] >= 0])))
    return checks
