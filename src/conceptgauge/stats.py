"""Seeded randomness, 95% intervals and tests."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from conceptgauge.arrays import Array, as_floats, defined_mean, ratio

RESAMPLES = 300
Bounds: TypeAlias = tuple[float, float]
UNBOUNDED: Bounds = (-np.inf, np.inf)
UNIT: Bounds = (0.0, 1.0)
NON_NEGATIVE: Bounds = (0.0, np.inf)
_Z = 1.959963984540054
# The best of tied estimates is too high by some b. Resampling doubles their variance, which adds only (sqrt 2 - 1) b.
_TIED_BIAS = 1 / (2**0.5 - 1)


def seed_for(seed: int, *labels: object) -> int:
    """A seed that depends only on the run's seed and on what it is for, such as a name and a sample's index."""
    text = "\x1f".join(str(part) for part in (seed, *labels))
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8]) >> 1


def generator(seed: int, *labels: object) -> np.random.Generator:
    return np.random.default_rng(seed_for(seed, *labels))


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval. NaN is undefined.

    Two estimates with the same `pairing` were resampled alike, so their `replicates` can be subtracted.
    """

    value: float
    low: float = np.nan
    high: float = np.nan
    n: int = 0
    replicates: tuple[float, ...] = ()
    pairing: str = ""


def bootstrap_interval(draws: ArrayLike, units: ArrayLike, bounds: Bounds = UNBOUNDED) -> tuple[Array, Array]:
    """Lower and upper 95% limits. `draws[0]` is the observed value and `draws[1:]` are its resampled values.

    Each side reaches as far as Student's t times the standard error, or as the centred percentile if that is
    further. The side that the bootstrap's bias points to is then widened: a best-of-many score such as a
    minimum distance is optimistic, and a plain percentile interval would add to that error.
    """
    values = as_floats(draws)
    observed, resampled = values[0], values[1:]
    count = np.maximum(as_floats(units), 2)
    centre = defined_mean(resampled, axis=0)
    spread = np.sqrt(defined_mean((resampled - centre) ** 2, axis=0) * count / (count - 1))
    reach = special.stdtrit(count - 1, 0.975) * spread
    below, above = np.quantile(np.nan_to_num(resampled - centre), [0.025, 0.975], axis=0)
    bias = (centre - observed) * _TIED_BIAS
    low = observed - np.maximum(reach, -below) - np.maximum(bias, 0)
    high = observed + np.maximum(reach, above) + np.maximum(-bias, 0)
    usable = as_floats(units) >= 2
    return np.where(usable, np.clip(low, *bounds), np.nan), np.where(usable, np.clip(high, *bounds), np.nan)


def wilson_interval(share: ArrayLike, trials: ArrayLike) -> tuple[Array, Array]:
    """Wilson's 95% limits for a proportion. Unlike a bootstrap, they have a width at 0 and at 1."""
    p, inverse = as_floats(share), ratio(1, trials)
    centre = p + _Z**2 * inverse / 2
    reach = _Z * np.sqrt(np.clip(p * (1 - p), 0, None) * inverse + (_Z * inverse / 2) ** 2)
    scale = 1 + _Z**2 * inverse
    return np.clip((centre - reach) / scale, 0, p), np.clip((centre + reach) / scale, p, 1)


def share_interval(draws: ArrayLike, trials: ArrayLike) -> tuple[Array, Array]:
    """The bootstrap's limits for a proportion, and at least Wilson's."""
    low, high = bootstrap_interval(draws, trials, UNIT)
    floor, ceiling = wilson_interval(as_floats(draws)[0], trials)
    return np.minimum(low, floor), np.maximum(high, ceiling)


class Bootstrap:
    """Resamples of `count` samples, as weights. Samples of one group are drawn together.

    The weights depend only on the seed, the label and the groups, so all metrics of a run, and all runs with
    one seed on one data set, share them. That is what makes paired comparisons possible.
    """

    def __init__(self, count: int, seed: int, *, groups: ArrayLike | None = None, label: str = "samples") -> None:
        self._group = np.arange(count) if groups is None else np.unique(np.asarray(groups), return_inverse=True)[1]
        self.units = int(self._group.max(initial=-1)) + 1
        self._seed = seed_for(
            seed, "bootstrap", label, hashlib.sha256(self._group.astype(np.int64).tobytes()).hexdigest()
        )

    @cached_property
    def weights(self) -> Array:
        """(1 + RESAMPLES) x samples: how often each sample is drawn. Row 0 is the data as observed."""
        random = np.random.default_rng(self._seed)
        weights = np.ones((1 + RESAMPLES, len(self._group)))
        for row in weights[1:] if self.units else ():
            row[:] = np.bincount(random.integers(self.units, size=self.units), minlength=self.units)[self._group]
        return weights

    def means(self, values: ArrayLike) -> Array:
        """The mean over samples (axis 0) under each row of weights, leaving NaN out."""
        array = as_floats(values)
        flat = array.reshape(len(array), -1)
        defined = ~np.isnan(flat)
        means = ratio(self.weights @ np.where(defined, flat, 0), self.weights @ defined)
        return means.reshape(-1, *array.shape[1:])

    def units_in(self, selected: Array) -> int:
        """How many independent units the selected samples come from."""
        return len(np.unique(self._group[selected]))

    def estimate(self, draws: ArrayLike, *, bounds: Bounds = UNBOUNDED, among: Array | None = None) -> Estimate:
        """From one value for each row of weights. `among` marks the samples that it rests on."""
        return self._estimate(draws, among, lambda values, units: bootstrap_interval(values, units, bounds))

    def counted(
        self, draws: ArrayLike, *, step: float, bounds: Bounds = UNBOUNDED, among: Array | None = None
    ) -> Estimate:
        """As `estimate`, for a value that moves by `step` with each rare event, such as a changed prediction.

        A bootstrap cannot see events that did not occur, so the interval reaches at least as far as Wilson's
        does from a count of 0: about four events.
        """

        def limits(values: Array, units: int) -> tuple[Array, Array]:
            low, high = bootstrap_interval(values, units, bounds)
            reach = _Z**2 * step
            return np.clip(np.minimum(low, values[0] - reach), *bounds), np.clip(
                np.maximum(high, values[0] + reach), *bounds
            )

        return self._estimate(draws, among, limits)

    def mean(self, values: ArrayLike, *, bounds: Bounds = UNBOUNDED) -> Estimate:
        """The mean of one value for each sample, leaving NaN out."""
        return self.estimate(self.means(values), bounds=bounds, among=~np.isnan(as_floats(values)))

    def share(self, hits: ArrayLike) -> Estimate:
        """The share of samples that are hits, leaving NaN out."""
        return self._estimate(self.means(hits), ~np.isnan(as_floats(hits)), share_interval)

    def _estimate(
        self, draws: ArrayLike, among: Array | None, limits: Callable[[Array, int], tuple[Array, Array]]
    ) -> Estimate:
        values = as_floats(draws)
        selected = np.ones(len(self._group), bool) if among is None else among
        low, high = limits(values, self.units_in(selected))
        replicates = tuple(values[1:].tolist())
        return Estimate(float(values[0]), float(low), float(high), int(selected.sum()), replicates, f"{self._seed:x}")


def welch_test(first: ArrayLike, second: ArrayLike) -> tuple[float, float]:
    """Welch's t and its two-sided p-value; NaN if a group has under two values or neither varies."""
    a, b = as_floats(first), as_floats(second)
    if min(len(a), len(b)) < 2:
        return np.nan, np.nan
    error_a, error_b = a.var(ddof=1) / len(a), b.var(ddof=1) / len(b)
    if error_a + error_b == 0:
        return np.nan, np.nan
    share = error_a / (error_a + error_b)
    freedom = 1 / (share**2 / (len(a) - 1) + (1 - share) ** 2 / (len(b) - 1))
    statistic = (a.mean() - b.mean()) / np.sqrt(error_a + error_b)
    return float(statistic), float(2 * special.stdtr(freedom, -abs(statistic)))


def holm(p_values: ArrayLike) -> Array:
    """Holm's step-down adjusted p-values. Undefined ones stay undefined and do not count as tests."""
    values = as_floats(p_values)
    tests = int((~np.isnan(values)).sum())
    order = np.argsort(values)[:tests]
    adjusted = np.full(len(values), np.nan)
    adjusted[order] = np.minimum(np.maximum.accumulate(values[order] * np.arange(tests, 0, -1)), 1)
    return adjusted
