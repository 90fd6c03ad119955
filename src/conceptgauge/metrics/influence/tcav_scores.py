"""One concept's TCAV score, interval, baseline and test, from gradient-example products (inputs x examples)."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, TypeAlias, TypedDict

import numpy as np
from scipy import special

from conceptgauge.core import Chance
from conceptgauge.metrics.influence.tcav_classes import UNCHECKED, WithinClass
from conceptgauge.metrics.influence.tcav_formulas import positive_share
from conceptgauge.scores.bootstrap import Bootstrap
from conceptgauge.utilities.arrays import Array, ratio

_PERMUTATIONS = 300

Test: TypeAlias = Literal["welch", "one_sample", "two_sample"]
Fit: TypeAlias = Callable[[Array, Array], tuple[Array, Array]]


@dataclass(frozen=True, eq=False)
class Finding:
    """One concept's influence on one target.

    `draws` has the score under each row of the bootstrap's weights, and `rises` each input's part in it. `chance`
    holds the calibrated test; `statistic` and `p_value` are those of the test that the user chose.
    `within_class` is the same test among examples of one class.
    """

    draws: Array
    rises: Array
    chance: Chance
    statistic: float = np.nan
    p_value: float = np.nan
    effect_size: float = np.nan
    accuracy: float = np.nan
    within_class: WithinClass = UNCHECKED


def direction_findings(
    derivatives: Array, of_random: Array, cosines: Array | None, channels: int, weights: Array
) -> Iterator[Finding]:
    """From inputs x concepts of derivatives, and the same along random directions.

    The score of a random direction is often 0 or 1, so the test is of something sharper: each concept's cosine with
    the inputs' mean gradient, whose distribution is known for a random direction.
    """
    # A random direction is as likely as its opposite, so it scores half of the inputs that respond at all.
    level = float(of_random.any(1).mean() / 2)
    chance = Chance.from_draws((of_random > 0).mean(0), bounds=(0, 1), level=level)
    for concept, of_concept in enumerate(derivatives.T):
        draws = positive_share(of_concept[None], weights)
        if cosines is None or channels < 2:
            yield Finding(draws, of_concept > 0, replace(chance, is_tested=False))
            continue
        cosine = float(cosines[concept])
        statistic = cosine * math.sqrt((channels - 1) / max(1 - cosine**2, 1e-12))
        p_value = float(2 * special.stdtr(channels - 1, -abs(statistic)))
        yield Finding(draws, of_concept > 0, chance.tested_by(statistic, p_value), statistic, p_value, cosine)


def permuted_chance(products: Array, concept: Array, pool: Array, seed: int) -> Chance:
    """The score of the difference of means, with the examples dealt anew between the concept and the pool."""
    mix = np.concatenate([np.full(len(concept), 1 / len(concept)), np.full(len(pool), -1 / len(pool))])
    permuted = np.random.default_rng(seed).permuted(np.tile(mix.astype(products.dtype), (_PERMUTATIONS, 1)), axis=1)
    derivatives = permuted @ products[:, np.concatenate([concept, pool])].T
    return Chance.from_draws((derivatives > 0).mean(1), bounds=(0, 1))


class WelchTest(TypedDict):
    statistic: float
    p_value: float
    effect_size: float


def default_test(products: Array, concept: Array, pool: Array) -> WelchTest:
    """Welch's test, and Cohen's d, between the two groups' projections on the inputs' mean gradient."""
    projections = products.mean(0, dtype=np.float64)
    first = projections[concept]
    second = projections[pool]
    statistic, p_value = t_test(first, second, equal_variances=False)
    squares = ((first - first.mean()) ** 2).sum() + ((second - second.mean()) ** 2).sum()
    deviation = np.sqrt(ratio(squares, len(first) + len(second) - 2))
    return {
        "statistic": statistic,
        "p_value": p_value,
        "effect_size": float(ratio(first.mean() - second.mean(), deviation)),
    }


@lru_cache(maxsize=4)
def _mixes(count: int, seed: int, label: str) -> Array:
    """The weights that give a group's mean in each resample."""
    return Bootstrap(count, seed, label=label).weights / count


def mean_vector_finding(products: Array, concept: Array, pool: Array, weights: Array, seed: int) -> Finding:
    """For the difference of means. The interval resamples inputs, concept examples and pool together."""
    mixes = np.concatenate([_mixes(len(concept), seed, "concept"), -_mixes(len(pool), seed, "pool")], axis=1)
    mixes = mixes.astype(products.dtype)
    involved = products[:, np.concatenate([concept, pool])]
    derivatives = mixes @ involved.T
    # The observed row is summed in float64, so that equal groups give exactly 0.
    of_concept, of_pool = np.split(involved, [len(concept)], axis=1)
    derivatives[0] = of_concept.mean(1, dtype=np.float64) - of_pool.mean(1, dtype=np.float64)
    test = default_test(products, concept, pool)
    chance = permuted_chance(products, concept, pool, seed).tested_by(test["statistic"], test["p_value"])
    return Finding(positive_share(derivatives, weights), derivatives[0] > 0, chance, **test)


@dataclass(frozen=True, eq=False)
class RepeatedVectors:
    """Vectors from repeated random sets: `coefficients` (runs x examples) on the examples in `members`."""

    members: Array
    coefficients: Array
    accuracy: float

    @classmethod
    def fit(
        cls,
        gram: Array,
        concept: Array | None,
        pool: Array,
        size: int,
        runs: int,
        fit: Fit,
        random: np.random.Generator,
    ) -> "RepeatedVectors":
        """Both sets are cut to `size`, and a third of each is held out. Without `concept`, both are random."""
        drawn = random.permuted(np.tile(pool, (runs, 1)), axis=1)
        first = drawn[:, size:] if concept is None else random.permuted(np.tile(concept, (runs, 1)), axis=1)
        trained = size - size // 3
        members = np.concatenate([first[:, :trained], drawn[:, :trained]], axis=1)
        coefficients, intercepts = fit(members, np.repeat([1.0, -1.0], trained))
        scores = _spread(members, coefficients, len(gram)).astype(gram.dtype) @ gram + intercepts[:, None]
        right = [
            np.take_along_axis(scores, held[:, trained:size], axis=1) * sign > 0
            for held, sign in ((first, 1), (drawn, -1))
        ]
        return cls(members, coefficients, float(np.mean(right)) if size > trained else np.nan)

    def derivatives(self, products: Array) -> Array:
        """runs x inputs."""
        return np.asarray(
            _spread(self.members, self.coefficients, products.shape[1]).astype(products.dtype) @ products.T
        )


def _spread(members: Array, coefficients: Array, examples: int) -> Array:
    dense = np.zeros((len(members), examples))
    np.add.at(dense, (np.arange(len(members))[:, None], members), coefficients)
    return dense


def repeated_draws(derivatives: Array, weights: Array) -> Array:
    """The mean score over runs, then one run's score for each resample of the inputs."""
    draws = positive_share(derivatives[np.arange(len(weights)) % len(derivatives)], weights)
    draws[0] = positive_share(derivatives.reshape(1, -1), np.ones((1, derivatives.size)))[0]
    return draws


def t_test(first: Array, second: Array | None, *, equal_variances: bool = True) -> tuple[float, float]:
    """The statistic and the two-sided p-value: against the mean of `second`, or else against 0.5.

    Both are NaN if nothing varies, or if a group has fewer than two values.
    """
    from scipy import stats  # slow to import

    groups = [first] if second is None else [first, second]
    if min(map(len, groups)) < 2 or not any(np.ptp(group) for group in groups):
        return np.nan, np.nan
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # of one group whose values are all alike
        if second is None:
            test = stats.ttest_1samp(first, 0.5)
        else:
            test = stats.ttest_ind(first, second, equal_var=equal_variances)
    return float(test.statistic), float(test.pvalue)
