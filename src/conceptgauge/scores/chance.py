"""`Chance`: what a score is where there is nothing to find."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from conceptgauge.scores.intervals import UNBOUNDED, Bounds
from conceptgauge.utilities.arrays import Array, as_floats, defined_mean, ratio

ALPHA = 0.05


@dataclass(frozen=True, kw_only=True)
class Chance:
    """What a score is where there is nothing to find. For a score with rows, each number may be one for each row.

    Make it with the same procedure as the value: the same choice of a best one, and as many concepts.

    Args:
        level: Its mean.
        low: The lower limit of the band that holds 95% of such scores. NaN if the level is exact.
        high: The band's upper limit.
        freedom: The degrees of freedom of the band's width.
        bounds: The lowest and highest values that the score can have. A `Score` fills in its own.
        best: The value of a perfect explanation. Default: the better one of `bounds`.
        only_above: Whether a value below chance means nothing, as for the size of an effect.
        test: A statistic and its two-sided p-value, if the metric has a sharper test than its score gives.
        alpha: The error rate.
        obstacle: Why the score cannot tell good concepts from bad ones here, if it cannot.
        is_tested: False for a level that is only there to compare with, and gives no verdict.
        is_shuffled: Whether the band comes from shuffles of the evaluated samples. It then shows the same sampling
            error as the score's interval, so the test takes the wider of the two and does not add them.
        is_skewed: Whether the `draws` are sizes with a long right tail. The test then works on cube roots.
        draws: The scores that the band was made from, if it was.

    Examples:
        >>> chance = cg.core.Chance.from_draws([0.21, 0.18, 0.24, 0.17, 0.20])
        >>> np.round(chance.band, 2)
        array([0.12, 0.28])
    """

    level: Any
    low: Any = np.nan
    high: Any = np.nan
    freedom: Any = np.inf
    bounds: Bounds = UNBOUNDED
    best: float | None = None
    only_above: bool = False
    test: tuple[Any, Any] | None = None
    alpha: float = ALPHA
    obstacle: Any = ""
    is_tested: bool = True
    is_shuffled: bool = False
    is_skewed: bool = False
    draws: Array | None = field(default=None, repr=False, compare=False)

    @classmethod
    def from_draws(cls, draws: Any, *, bounds: Bounds = UNBOUNDED, level: Any = None) -> Self:
        """From the score in several worlds with nothing to find, such as shuffles. `level` is for a known mean."""
        values = as_floats(draws)
        if not len(values):
            return cls(level=np.full(values.shape[1:], np.nan)[()], bounds=bounds)
        mean, low, high = chance_band(values, level=level)
        freedom = np.maximum((~np.isnan(values)).sum(0) - 1, 1)
        return cls(level=mean[()], low=low[()], high=high[()], freedom=freedom, bounds=bounds, draws=values)

    @classmethod
    def from_shuffles(cls, draws: Any, *, level: Any = None) -> Self:
        """The same from shuffles of the very samples that the score's interval resamples."""
        return replace(cls.from_draws(draws, level=level), is_shuffled=True)

    @classmethod
    def from_sizes(cls, draws: Any) -> Self:
        """The same for the size of an effect, whose cube root is far closer to normal (Wilson and Hilferty 1931)."""
        roots = cls.from_draws(np.cbrt(as_floats(draws)))
        return replace(cls.from_draws(draws), low=roots.low**3, high=roots.high**3, only_above=True, is_skewed=True)

    @classmethod
    def from_resamples(cls, draws: Any, units: int, *, bounds: Bounds = UNBOUNDED) -> Self:
        """From one such world under each row of a bootstrap's weights, which draws on this many `units`."""
        values = as_floats(draws)
        freedom = max(units - 1, 1)
        variance = defined_mean((values[1:] - defined_mean(values[1:], axis=0)) ** 2, axis=0) * units / freedom
        return cls.around(values[0], np.sqrt(variance), freedom, bounds=bounds)

    @classmethod
    def around(cls, level: Any, deviation: Any, freedom: float = np.inf, *, bounds: Bounds = UNBOUNDED) -> Self:
        """From the mean and the standard deviation of such scores."""
        centre = as_floats(level)[()]
        reach = special.stdtrit(freedom, 1 - ALPHA / 2) * as_floats(deviation)
        return cls(level=centre, low=centre - reach, high=centre + reach, freedom=freedom, bounds=bounds)

    @property
    def band(self) -> tuple[Any, Any] | None:
        """The band within the score's bounds; None if the level is exact."""
        if not (np.isfinite(self.low) & np.isfinite(self.high)).any():
            return None
        return np.clip(self.low, *self.bounds).tolist(), np.clip(self.high, *self.bounds).tolist()

    def tested_by(self, statistic: Any, p_value: Any) -> Self:
        """With the metric's own test."""
        return replace(self, test=(statistic, p_value))


def chance_band(
    draws: ArrayLike, *, bounds: Bounds = UNBOUNDED, level: ArrayLike | None = None
) -> tuple[Array, Array, Array]:
    """The mean of some draws of chance, and the limits within which 95% of further draws would lie.

    The band is Student's prediction interval. Chance is often skewed, so it reaches at least as far as the draws'
    own 2.5% and 97.5% points, which for up to 40 draws are the most extreme ones.

    Args:
        draws: draws x anything. NaN is left out.
        bounds: The lowest and highest values that the score can have.
        level: The mean, if it is known.
    """
    values = as_floats(draws)
    count = (~np.isnan(values)).sum(0)
    mean = defined_mean(values, axis=0)
    centre = mean if level is None else np.broadcast_to(as_floats(level), mean.shape)
    variance = ratio(np.nansum((values - mean) ** 2, axis=0), np.maximum(count - 1, 0))
    reach = special.stdtrit(np.maximum(count - 1, 1), 1 - ALPHA / 2) * np.sqrt(variance * (1 + ratio(1, count)))
    filled = np.where(np.isnan(values), mean, values)
    low = np.minimum(centre - reach, np.quantile(filled, ALPHA / 2, axis=0, method="lower"))
    high = np.maximum(centre + reach, np.quantile(filled, 1 - ALPHA / 2, axis=0, method="higher"))
    return centre, np.clip(low, *bounds), np.clip(high, *bounds)
