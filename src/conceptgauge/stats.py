"""Seeded randomness, 95% intervals and tests."""

import hashlib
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

    Args:
        value: The number.
        low: The interval's lower limit.
        high: The interval's upper limit.
        n: How many samples it rests on.

    Examples:
        >>> cg.core.Bootstrap(4, seed=0).mean([1, 2, 3, 6]).value
        3.0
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


@dataclass(frozen=True, eq=False, kw_only=True)
class Widening:
    """What is known about a score that resampling cannot show, and that widens its interval.

    Args:
        share: It is a proportion, so its interval is at least Wilson's, which has a width at 0 and at 1.
        trials: For a share of more than one observation for each unit: how many there are.
        step: It moves by this much with each rare event, such as a changed prediction. A bootstrap cannot see events
            that did not occur, so the interval reaches as far as Wilson's does from a count of 0: about four events.
        optimism: How far it is expected to overshoot in a sample of this size.
        saturates: It flattens near its bounds, which plain percentiles follow and a standard error does not.
        long_tail: It is positive with a long right tail, as squared errors are.

    Examples:
        >>> all_right = cg.core.Bootstrap(20, seed=0).means(np.ones(20))
        >>> low, high = cg.core.interval(all_right, 20, bounds=(0, 1), widening=cg.core.Widening(share=True))
        >>> round(float(low), 2)
        0.84
    """

    share: bool = False
    trials: ArrayLike | None = None
    step: float = 0.0
    optimism: ArrayLike = 0.0
    saturates: bool = False
    long_tail: bool = False


def interval(
    draws: ArrayLike, units: ArrayLike, *, bounds: Bounds = UNBOUNDED, widening: Widening | None = None
) -> tuple[Array, Array]:
    """The lower and upper 95% limits of one score or of many. Every interval in conceptgauge is made here.

    Args:
        draws: The score under each row of a bootstrap's weights, as rows x anything. Row 0 is as observed.
        units: How many independent samples or groups it rests on. With fewer than two, the limits are NaN.
        bounds: The lowest and highest values that it can have.
        widening: What else is known about it.

    Examples:
        >>> draws = cg.core.Bootstrap(50, seed=0).means(np.arange(100).reshape(50, 2))
        >>> low, high = cg.core.interval(draws, 50)
        >>> low.shape
        (2,)
    """
    values = as_floats(draws)
    observed = values[0]
    low, high = bootstrap_interval(values, units, bounds)
    if np.isfinite(bounds).all():
        # Where every sample so far gave the same, some share of others may still be at either bound.
        is_flat = np.fmax.reduce(values) - np.fmin.reduce(values) <= 1e-12
        unseen_share = wilson_interval(0, units)[1] * is_flat
        low = np.minimum(low, observed - unseen_share * (observed - bounds[0]))
        high = np.maximum(high, observed + unseen_share * (bounds[1] - observed))
    if widening is None:
        return low, high
    if widening.share:
        floor, ceiling = wilson_interval(observed, _effective_trials(values, units, widening.trials))
        low = np.minimum(low, floor)
        high = np.maximum(high, ceiling)
    if widening.step:
        low = np.minimum(low, observed - _Z**2 * widening.step)
        high = np.maximum(high, observed + _Z**2 * widening.step)
    if widening.saturates:
        below, above = np.quantile(values[1:], [0.025, 0.975], axis=0)
        low = np.where(below < low, below, low)
        high = np.where(above > high, above, high)
    if widening.long_tail:  # the upper limit is as many times above the value as the lower one is below
        high = np.fmax(high, ratio(observed**2, np.maximum(low, observed / 3)))
    return np.clip(low - as_floats(widening.optimism), *bounds), np.clip(high, *bounds)


def _effective_trials(draws: Array, units: ArrayLike, trials: ArrayLike | None) -> ArrayLike:
    if trials is None:
        return units
    share = draws[0]
    # Errors that come in clumps count for fewer trials (Korn and Graubard's effective sample size).
    variance = defined_mean((draws[1:] - share) ** 2, axis=0)
    by_variance = np.fmin(trials, ratio(share * (1 - share), variance))
    # A perfect score cannot show how far one unit's observations go wrong together, so assume that they fully do.
    return np.where(np.isin(share, UNIT), np.minimum(trials, units), by_variance)


class Bootstrap:
    """Resamples of a data set, as weights. A metric uses `context.bootstrap`.

    The weights depend only on the seed, the label and the groups, so all metrics of a run, and all runs with
    one seed on one data set, share them. That is what makes paired comparisons possible.

    Args:
        count: How many samples there are.
        seed: The run's seed.
        groups: One value for each sample. Samples with the same one are drawn together.
        label: Tells apart resamples of different things.
        originals: For each sample, the first one with the same content. Copies are drawn together, as one.

    Examples:
        >>> estimate = cg.core.Bootstrap(4, seed=0).share([1, 1, 1, 0])
        >>> estimate.value, estimate.n
        (0.75, 4)
    """

    def __init__(
        self,
        count: int,
        seed: int,
        *,
        groups: ArrayLike | None = None,
        label: str = "samples",
        originals: Array | None = None,
    ) -> None:
        given = np.arange(count) if groups is None else np.unique(np.asarray(groups), return_inverse=True)[1]
        self._given_groups = int(given.max(initial=-1)) + 1
        self._seed = seed_for(seed, "bootstrap", label, _digest(given))
        self._drawn_as = given if originals is None else _joined_by_copies(given, originals)
        self._pairing = (
            f"{self._seed:x}"
            if np.array_equal(given, self._drawn_as)
            else f"{self._seed:x}{_digest(self._drawn_as)[:8]}"
        )
        self.groups: Array = np.unique(self._drawn_as, return_inverse=True)[1]
        """Each sample's independent unit, counted from 0."""
        self.units = int(self.groups.max(initial=-1)) + 1

    @cached_property
    def weights(self) -> Array:
        """(1 + RESAMPLES) x samples: how often each sample is drawn. Row 0 is the data as observed."""
        random = np.random.default_rng(self._seed)
        count = self._given_groups
        weights = np.ones((1 + RESAMPLES, len(self.groups)))
        if count:
            for row in weights[1:]:
                # A copy takes its original's count, so finding one changes no other sample's weights.
                row[:] = np.bincount(random.integers(count, size=count), minlength=count)[self._drawn_as]
        return weights

    def folds(self, count: int) -> Array:
        """Each sample's fold, of up to `count`, for scoring a choice on samples that did not make it."""
        return np.asarray(np.random.default_rng(self._seed + 1).permutation(self.units)[self.groups] % count)

    def means(self, values: ArrayLike) -> Array:
        """The mean over samples (axis 0) under each row of weights, leaving NaN out."""
        array = as_floats(values)
        flat = array.reshape(len(array), -1)
        defined = ~np.isnan(flat)
        means = ratio(self.weights @ np.where(defined, flat, 0), self.weights @ defined)
        return means.reshape(-1, *array.shape[1:])

    def units_in(self, selected: Array) -> int:
        """How many independent units the selected samples come from."""
        return len(np.unique(self.groups[selected]))

    def estimate(
        self,
        draws: ArrayLike,
        *,
        bounds: Bounds = UNBOUNDED,
        among: Array | None = None,
        widening: Widening | None = None,
    ) -> Estimate:
        """From one value for each row of weights. `among` marks the samples that it rests on."""
        values = as_floats(draws)
        selected = np.ones(len(self.groups), bool) if among is None else among
        low, high = interval(values, self.units_in(selected), bounds=bounds, widening=widening)
        replicates = tuple(values[1:].tolist())
        return Estimate(float(values[0]), low.item(), high.item(), int(selected.sum()), replicates, self._pairing)

    def mean(self, values: ArrayLike, *, bounds: Bounds = UNBOUNDED) -> Estimate:
        """The mean of one value for each sample, leaving NaN out."""
        return self.estimate(self.means(values), bounds=bounds, among=~np.isnan(as_floats(values)))

    def share(self, hits: ArrayLike) -> Estimate:
        """The share of samples that are hits, leaving NaN out."""
        known = ~np.isnan(as_floats(hits))
        return self.estimate(self.means(hits), bounds=UNIT, among=known, widening=Widening(share=True))


def _digest(groups: Array) -> str:
    return hashlib.sha256(groups.astype(np.int64).tobytes()).hexdigest()


def _joined_by_copies(groups: Array, originals: Array) -> Array:
    """For each sample, the first of the groups that copies link its own group with."""
    from scipy import sparse  # slow to import

    count = int(groups.max()) + 1
    links = sparse.coo_array((np.ones(len(groups)), (groups, groups[originals])), shape=(count, count))
    component = sparse.csgraph.connected_components(links, directed=False)[1]
    first_group = np.unique(component, return_index=True)[1]
    return np.asarray(first_group[component][groups])


def holm(p_values: ArrayLike) -> Array:
    """Holm's step-down adjustment of a list of `p_values`. Undefined ones stay undefined and do not count as tests.

    Examples:
        >>> cg.core.holm([0.01, np.nan, 0.04])
        array([0.02,  nan, 0.04])
    """
    # statsmodels has this too, but runs the garbage collector in each call, which takes longer than a small metric.
    adjusted = as_floats(p_values).copy()
    rising = np.argsort(adjusted)[: (~np.isnan(adjusted)).sum()]
    tests_left = np.arange(len(rising), 0, -1)
    adjusted[rising] = np.minimum(np.maximum.accumulate(adjusted[rising] * tests_left), 1)
    return adjusted
