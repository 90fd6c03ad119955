"""TCAV's tests. Each gives a statistic on the device; only its p-value comes from SciPy."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import torch
from scipy import special
from torch import Tensor

from conceptgauge.core import as_floats, exact, ratio
from conceptgauge.scores.chance import ALPHA
from conceptgauge.utilities.arrays import Array
from conceptgauge.utilities.tensors import sums_by


def two_sided(statistic: Any, freedom: Any) -> tuple[Array, Array]:
    """Student's t on the host, and its p-value."""
    t = as_floats(statistic)
    return t, 2 * special.stdtr(as_floats(freedom), -abs(t))


def runs_statistic(scores: Tensor, random_scores: Tensor | None) -> tuple[Tensor, int]:
    """Student's t and its freedom, for the runs' scores against as many random ones, or else against 0.5."""
    runs = len(scores)
    variance = (scores - scores[0]).var()  # so that equal scores give exactly 0, and no test
    if random_scores is None:
        return ratio(scores.mean() - 0.5, (variance / runs).sqrt()), runs - 1
    variance += (random_scores - random_scores[0]).var()
    return ratio(scores.mean() - random_scores.mean(), (variance / runs).sqrt()), 2 * runs - 2


class Comparison:
    """Every concept's examples against its pool, within `classes`. An example of a negative class is left out.

    `counts` and the other moments are 2 x concepts x classes: those of the examples, and those of the pool.
    """

    def __init__(self, sides: Sequence[Tensor], classes: Tensor) -> None:
        """`sides` has each concept's examples, and then each one's pool, as places in `classes`."""
        class_count = max(int(classes.max()) + 1, 1)
        members = torch.cat(list(sides))
        cells = torch.cat([place * class_count + classes[side] for place, side in enumerate(sides)])
        has_class = classes[members] >= 0
        self._members, self._cells = members[has_class], cells[has_class]
        self._shape = torch.Size([2, len(sides) // 2, class_count])
        self.counts = self._sums(exact(torch.ones_like(self._cells)))

    def welch(self, projections: Tensor) -> tuple[Array, Array]:
        """Welch's test of the weighted sum, over classes, of the difference in mean projection.

        It is NaN where nothing varies, or no class has two on each side.
        """
        means, squares = self._moments(projections)
        counts = self.counts
        weights = (counts.prod(0) / counts.sum(0)).where(counts.amin(0) >= 2, torch.nan)
        difference = (weights * (means[0] - means[1])).nansum(1)
        variances = weights**2 * squares / (counts * (counts - 1))
        variance = variances.nansum((0, 2))
        shares = variances / variance[:, None]
        freedom = ratio(1, (shares**2 / (counts - 1)).nansum((0, 2)))
        return two_sided(ratio(difference, variance.sqrt()), freedom)

    def effect_size(self, projections: Tensor) -> Tensor:
        """Cohen's d in the first class."""
        means, squares = self._moments(projections)
        deviation = ratio(squares.sum(0), self.counts.sum(0) - 2).sqrt()
        return ratio(means[0] - means[1], deviation)[:, 0]

    def is_confounded(self) -> Any:
        """Whether the two sides differ in class, by Pearson's chi-squared test. NA where a side has no classes."""
        of_side, of_class = self.counts.sum(2, keepdim=True), self.counts.sum(0)
        expected = of_side * of_class / of_side.sum(0)
        statistic = ((self.counts - expected) ** 2 / expected).nansum((0, 2))
        freedom = (of_class.count_nonzero(1) - 1).clamp(min=1)
        differs = special.chdtrc(as_floats(freedom), as_floats(statistic)) < ALPHA
        return pd.Series(differs, dtype="boolean").mask(as_floats(of_side.amin((0, 2))) == 0)

    def _moments(self, projections: Tensor) -> tuple[Tensor, Tensor]:
        """The means, and the sums of squares about them."""
        values = exact(projections)[self._members]
        highest = values.new_zeros(self.counts.numel())
        highest.scatter_reduce_(0, self._cells, values, "amax", include_self=False)
        values -= highest[self._cells]  # so that equal values have no variance at all
        means = self._sums(values) / self.counts
        squares = self._sums((values - means.flatten()[self._cells]) ** 2)
        return means + highest.view(self._shape), squares

    def _sums(self, values: Tensor) -> Tensor:
        return sums_by(self._cells, values, self._shape.numel()).view(self._shape)
