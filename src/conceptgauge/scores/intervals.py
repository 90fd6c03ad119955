"""95% intervals from a bootstrap's draws."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from conceptgauge.utilities.arrays import Array, as_floats, defined_mean, ratio

Bounds: TypeAlias = tuple[float, float]
UNBOUNDED: Bounds = (-np.inf, np.inf)
UNIT: Bounds = (0.0, 1.0)
NON_NEGATIVE: Bounds = (0.0, np.inf)
_Z = 1.959963984540054
# The best of tied estimates is too high by some b. Resampling doubles their variance, which adds only (sqrt 2 - 1) b.
_TIED_BIAS = 1 / (2**0.5 - 1)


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
        at_least: Its true value is never below this, although an estimate can be. The upper limit reaches it.

    Examples:
        >>> all_right = np.ones(301)
        >>> low, high = cg.core.interval(all_right, 20, bounds=(0, 1), widening=cg.core.Widening(share=True))
        >>> round(float(low), 2)
        0.84
    """

    share: bool = False
    trials: ArrayLike | None = None
    step: Any = 0.0
    optimism: ArrayLike = 0.0
    saturates: bool = False
    long_tail: bool = False
    at_least: float = -np.inf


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
        >>> draws = np.random.default_rng(0).normal(size=(301, 2))
        >>> low, high = cg.core.interval(draws, 50)
        >>> low.shape
        (2,)
    """
    values = as_floats(draws)
    observed = values[0]
    if len(values) == 1:
        return observed * np.nan, observed * np.nan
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
    if np.any(widening.step):
        low = np.minimum(low, observed - _Z**2 * widening.step)
        high = np.maximum(high, observed + _Z**2 * widening.step)
    if widening.saturates:
        below, above = np.quantile(values[1:], [0.025, 0.975], axis=0)
        low = np.where(below < low, below, low)
        high = np.where(above > high, above, high)
    if widening.long_tail:  # the upper limit is as many times above the value as the lower one is below
        high = np.fmax(high, ratio(observed**2, np.maximum(low, observed / 3)))
    return np.clip(low - as_floats(widening.optimism), *bounds), np.clip(np.maximum(high, widening.at_least), *bounds)


def _effective_trials(draws: Array, units: ArrayLike, trials: ArrayLike | None) -> ArrayLike:
    if trials is None:
        return units
    share = draws[0]
    # Errors that come in clumps count for fewer trials (Korn and Graubard's effective sample size).
    variance = defined_mean((draws[1:] - share) ** 2, axis=0)
    by_variance = np.fmin(trials, ratio(share * (1 - share), variance))
    # A perfect score cannot show how far one unit's observations go wrong together, so assume that they fully do.
    return np.where(np.isin(share, UNIT), np.minimum(trials, units), by_variance)
