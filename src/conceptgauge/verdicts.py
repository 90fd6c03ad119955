"""From a value and its chance level, each with its uncertainty, to a verdict. Every verdict is made here."""

import math
from dataclasses import dataclass, replace
from typing import Literal, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from conceptgauge.arrays import Array, as_floats, defined_mean, ratio
from conceptgauge.stats import UNBOUNDED, Bounds

Better: TypeAlias = Literal["higher", "lower", "neither"]
Finding: TypeAlias = Literal["above", "below", "within", "undecidable", "untested"]

ALPHA = 0.05
_Z = float(special.ndtri(1 - ALPHA / 2))
_LARGEST_Z = 12.0
_ROUNDING = 1e-9
_AT_THE_BEST = 1e-4
_AT_THE_CEILING = "Chance reaches the best possible value here, so no explanation could beat it."


@dataclass(frozen=True, kw_only=True)
class Chance:
    """What a score is where there is nothing to find. Give it to `Result.of` as the `baseline`.

    Make it with the same procedure as the value: the same choice of a best one, and as many concepts.

    Args:
        level: Its mean.
        low: The lower limit of the band that holds 95% of such scores. NaN if the level is exact.
        high: The band's upper limit.
        freedom: The degrees of freedom of the band's width.
        bounds: The lowest and highest values that the score can have.
        best: The value of a perfect explanation. Default: the better one of `bounds`.
        only_above: Whether a value below chance means nothing, as for the size of an effect.
        test: A statistic and its two-sided p-value, if the metric has a sharper test than its score gives.
        alpha: The error rate.
        obstacle: Why the score cannot tell good concepts from bad ones here, if it cannot.
        is_tested: False for a level that is only there to compare with, and gives no verdict.

    Examples:
        >>> chance = cg.core.Chance.from_draws([0.21, 0.18, 0.24, 0.17, 0.20])
        >>> estimate = cg.core.Estimate(0.27, 0.26, 0.28, n=5000)
        >>> cg.Result.of("overlap", estimate, baseline=chance, better="higher", meaning="The overlap.").verdict
        'within chance'
    """

    level: float
    low: float = np.nan
    high: float = np.nan
    freedom: float = np.inf
    bounds: Bounds = UNBOUNDED
    best: float | None = None
    only_above: bool = False
    test: tuple[float, float] | None = None
    alpha: float = ALPHA
    obstacle: str = ""
    is_tested: bool = True

    @classmethod
    def from_draws(cls, draws: ArrayLike, *, bounds: Bounds = UNBOUNDED, level: float | None = None) -> Self:
        """From the score in several worlds with nothing to find, such as shuffles. `level` is for a known mean."""
        values = as_floats(draws)
        mean, low, high = chance_band(values, level=level)
        freedom = max(int((~np.isnan(values)).sum()) - 1, 1)
        return cls(level=float(mean), low=float(low), high=float(high), freedom=freedom, bounds=bounds)

    @classmethod
    def from_resamples(cls, draws: ArrayLike, units: int, *, bounds: Bounds = UNBOUNDED) -> Self:
        """From one such world under each row of a bootstrap's weights, which draws on this many `units`."""
        values = as_floats(draws)
        freedom = max(units - 1, 1)
        variance = defined_mean((values[1:] - defined_mean(values[1:])) ** 2) * units / freedom
        reach = float(special.stdtrit(freedom, 1 - ALPHA / 2) * np.sqrt(variance))
        level = float(values[0])
        return cls(level=level, low=level - reach, high=level + reach, freedom=freedom, bounds=bounds)

    @property
    def band(self) -> tuple[float, float] | None:
        """The band within the score's bounds; None if the level is exact."""
        if not (math.isfinite(self.low) and math.isfinite(self.high)):
            return None
        low, high = np.clip([self.low, self.high], *self.bounds).tolist()
        return low, high

    def tested_by(self, statistic: float, p_value: float) -> Self:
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

    Examples:
        >>> level, low, high = cg.core.chance_band(np.random.default_rng(0).normal(size=(500, 3)))
        >>> high.round()
        array([2., 2., 2.])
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


@dataclass(frozen=True)
class Judgement:
    """`note` says why a finding is undecidable."""

    finding: Finding
    p_value: float | None = None
    note: str = ""


def judge(value: float | None, interval: tuple[float, float] | None, chance: Chance, better: Better) -> Judgement:
    """Test whether a value differs from chance."""
    if value is None or interval is None or not math.isfinite(chance.level) or not chance.is_tested:
        return Judgement("untested")
    if chance.obstacle:
        return Judgement("undecidable", note=chance.obstacle)
    gap = value - chance.level
    p_value = _p_value(value, interval, chance)
    if math.isnan(p_value):
        return Judgement("untested")
    finding: Finding = "within"
    if p_value < chance.alpha:
        finding = "above" if gap > 0 else "below"
    best = _best_value(chance, better)
    if best is not None:
        # Near the best value, what is left of a gap is rounding.
        both_are_best = max(abs(chance.level - best), abs(value - best)) <= _AT_THE_BEST
        if both_are_best or (finding == "within" and _reaches(chance, best, better)):
            return Judgement("undecidable", note=_AT_THE_CEILING)
    return Judgement(finding, p_value)


def _p_value(value: float, interval: tuple[float, float], chance: Chance) -> float:
    gap = value - chance.level
    if abs(gap) <= _ROUNDING or (chance.only_above and gap < 0):
        return 1.0
    if chance.test is not None:
        statistic, p_value = chance.test
        return 1.0 if statistic * gap < 0 else p_value
    value_reach = value - interval[0] if gap > 0 else interval[1] - value
    chance_reach = chance.high - chance.level if gap > 0 else chance.level - chance.low
    if math.isnan(chance_reach):
        chance_reach = 0.0
    return _p_of_reaches(abs(gap), value_reach, chance_reach, chance.freedom)


def _p_of_reaches(gap: float, value_reach: float, chance_reach: float, freedom: float) -> float:
    """The error rate at which the two 95% reaches, rescaled to it and added in squares, just span the gap."""
    from scipy.optimize import brentq  # slow to import

    def students(z: float) -> float:
        return -float(special.stdtrit(freedom, special.ndtr(-z)))

    def excess(z: float) -> float:
        return math.hypot(value_reach * z / _Z, chance_reach * students(z) / students(_Z)) - gap

    z = _LARGEST_Z if excess(_LARGEST_Z) <= 0 else brentq(excess, 0, _LARGEST_Z)
    return 2 * float(special.ndtr(-z))


def _best_value(chance: Chance, better: Better) -> float | None:
    if chance.best is not None or better == "neither":
        return chance.best
    bound = chance.bounds[better == "higher"]
    return bound if math.isfinite(bound) else None


def _reaches(chance: Chance, best: float, better: Better) -> bool:
    if better == "higher":
        return bool(np.fmax(chance.high, chance.level) >= best - _AT_THE_BEST)
    return bool(np.fmin(chance.low, chance.level) <= best + _AT_THE_BEST)


def in_words(finding: Finding, better: Better) -> str | None:
    """What every page, table and export says."""
    if finding in ("above", "below") and better != "neither":
        is_better = (finding == "above") == (better == "higher")
        return "better than chance" if is_better else "worse than chance"
    words = {"above": "above chance", "below": "below chance", "within": "within chance", "undecidable": "cannot tell"}
    return words.get(finding)
