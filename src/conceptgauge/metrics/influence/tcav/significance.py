"""TCAV's tests. Each gives a statistic on the device; only its p-value comes from SciPy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import special
from torch import Tensor
from torch.nn.functional import normalize

from conceptgauge.core import as_floats, exact, ratio
from conceptgauge.scores.chance import ALPHA
from conceptgauge.utilities.arrays import Array
from conceptgauge.utilities.tensors import sums_by

_RULED_OUT = 1e-6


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


class DirectionTest:
    """Whether directions lean towards a gradient more than meaningless ones do, which are of two kinds.

    Some are uniform on the sphere. Others vary as the samples do, as a difference of means under shuffled labels does.
    A direction must stand out among both, unless the samples vary far more along it than along any uniform one.
    """

    def __init__(self, directions: Tensor, deviations: Tensor) -> None:
        """`deviations` has the samples' centred activations."""
        self._directions = directions = exact(directions)
        samples, channels = deviations.shape
        # In units of the mean variance. The covariance is axes.T @ axes, and the axes are orthogonal.
        deviations = deviations * ratio(channels, deviations.square().sum()).nan_to_num().sqrt()
        if samples < channels:
            self._axes = torch.linalg.eigh(deviations @ deviations.T)[1].T @ deviations
        else:
            variances, axes = torch.linalg.eigh(deviations.T @ deviations)
            self._axes = (axes * variances.clamp(min=0).sqrt()).T
        # Whitening by (covariance + 1) evens out the strong axes, and does not blow up those that the samples missed.
        variances = self._axes.square().sum(1)
        self._shrinkage = 1 / (variances + 1)
        squares, along_axes = directions.square().sum(1), (directions @ self._axes.T).square()
        self._whitened_squares = squares - along_axes @ self._shrinkage

        dimensions = _dimensions(variances)
        spreads = ratio(along_axes.sum(1), squares)
        self._is_not_uniform = special.chdtrc(as_floats(dimensions), as_floats(dimensions * spreads)) < _RULED_OUT

    def __call__(self, gradient: Tensor) -> tuple[Tensor, tuple[Array, Array]]:
        """Each direction's cosine with the `gradient`; and the statistic and p-value of the test that decides."""
        slopes = self._directions @ gradient
        cosines = ratio(slopes, self._directions.norm(dim=1) * gradient.norm())
        freedom = len(gradient) - 1
        statistic, p_value = two_sided(_tangents(cosines) * freedom**0.5, freedom)

        # The same once whitened, where the variances are still unequal.
        variances = 1 - self._shrinkage
        along = (self._axes @ gradient).square().sum()
        square = along + gradient.square().sum()
        across = variances.sum() - along / square
        tangents = _tangents(ratio(slopes, (self._whitened_squares * square).sqrt()))
        freedom_in_data = (_dimensions(variances) - 1).clamp(min=1)
        of_data, p_of_data = two_sided(tangents * (across * square / along).sqrt(), freedom_in_data)
        goes_by_data = (p_of_data > p_value) | self._is_not_uniform
        return cosines, (np.where(goes_by_data, of_data, statistic), np.where(goes_by_data, p_of_data, p_value))


class RankTest:
    """The same against a kind's own meaningless directions: the share of them that lean as far, to either side."""

    def __init__(self, directions: Tensor, meaningless: Tensor) -> None:
        self._directions, self._meaningless = normalize(exact(directions)), normalize(exact(meaningless))

    def __call__(self, gradient: Tensor) -> tuple[Tensor, tuple[Array, Array]]:
        """As `DirectionTest`, whose statistic is here the cosine itself."""
        cosines = ratio(self._directions @ gradient, gradient.norm())
        by_chance = ratio(self._meaningless @ gradient, gradient.norm())
        as_far = (by_chance.abs() >= cosines.abs()[:, None]).sum(1)
        p_values = ratio(1 + as_far, 1 + len(by_chance)).where(cosines.isfinite(), torch.nan)
        return cosines, (as_floats(cosines), as_floats(p_values))


def _dimensions(variances: Tensor) -> Tensor:
    """How many equal variances would give a sum of squares that varies as much (Satterthwaite)."""
    return variances.sum().square() / variances.square().sum()


def _tangents(cosines: Tensor) -> Tensor:
    """A direction's part along the gradient, over its part across it."""
    return cosines / (1 - cosines**2).clamp(min=1e-12).sqrt()


class Comparison:
    """Every concept's examples against its pool, within `classes`. An example of a negative class is left out.

    The members that a group has on one side and in one class count as one observation, their mean.
    `counts` and the other moments are 2 x concepts x classes: those of the examples, and those of the pool.
    """

    def __init__(self, sides: Sequence[Tensor], classes: Tensor, groups: Tensor) -> None:
        """`sides` has each concept's examples, and then each one's pool, as places in `classes` and `groups`."""
        class_count = max(int(classes.max()) + 1, 1)
        self._shape = torch.Size([2, len(sides) // 2, class_count])
        members = torch.cat(list(sides))
        cells = torch.cat([place * class_count + classes[side] for place, side in enumerate(sides)])
        has_class = classes[members] >= 0
        self._members, self._cell_of_member = members[has_class], cells[has_class]
        size = len(groups)
        keys = self._cell_of_member * size + groups[self._members]
        keys, self._observation_of_member, self._sizes = keys.unique(return_inverse=True, return_counts=True)
        self._cells = keys // size
        # A cluster is all that one group adds to one concept's test.
        concepts = self._cells // class_count % self._shape[1]
        clusters, self._clusters = (concepts * size + keys % size).unique(return_inverse=True)
        self._concept_of_cluster = clusters // size
        self.counts = self._sums(exact(torch.ones_like(self._cells)))

    def welch(self, projections: Tensor) -> tuple[Array, Array]:
        """Welch's test of the weighted sum, over classes, of the difference in mean projection.

        A group on both sides, or in several classes, adds its errors up before they are squared.
        It is NaN where nothing varies, or no class has two on each side.
        """
        means, residuals = self._moments(projections)
        counts = self.counts
        weights = (counts.prod(0) / counts.sum(0)).where(counts.amin(0) >= 2, torch.nan)
        difference = (weights * (means[0] - means[1])).nansum(1)
        factors = torch.stack([weights, -weights]) / (counts * (counts - 1)).sqrt()
        errors = residuals * factors.nan_to_num().flatten()[self._cells]
        of_clusters = sums_by(self._clusters, errors, len(self._concept_of_cluster))
        variance = sums_by(self._concept_of_cluster, of_clusters**2, self._shape[1])

        of_cells = self._sums(errors**2)
        shares = of_cells / of_cells.sum((0, 2), keepdim=True)
        freedom = ratio(1, (shares**2 / (counts - 1)).nansum((0, 2)))
        clusters = sums_by(self._concept_of_cluster, torch.ones_like(of_clusters), self._shape[1])
        return two_sided(ratio(difference, variance.sqrt()), freedom.minimum(clusters - 1))

    def effect_size(self, projections: Tensor) -> Tensor:
        """Cohen's d in the first class."""
        means, residuals = self._moments(projections)
        deviation = ratio(self._sums(residuals**2).sum(0), self.counts.sum(0) - 2).sqrt()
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
        """The means, and each observation's distance from its own."""
        values = exact(projections)[self._members]
        highest = values.new_zeros(self.counts.numel())
        highest.scatter_reduce_(0, self._cell_of_member, values, "amax", include_self=False)
        values -= highest[self._cell_of_member]  # so that equal values have no variance at all
        observations = sums_by(self._observation_of_member, values, len(self._sizes)) / self._sizes
        means = self._sums(observations) / self.counts
        return means + highest.view(self._shape), observations - means.flatten()[self._cells]

    def _sums(self, values: Tensor) -> Tensor:
        return sums_by(self._cells, values, self._shape.numel()).view(self._shape)
