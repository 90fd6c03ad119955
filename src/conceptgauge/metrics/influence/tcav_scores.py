"""One concept's TCAV score, interval, baseline and test, from gradient-example products (inputs x examples)."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from conceptgauge.core import Array, Bootstrap, ratio
from conceptgauge.metrics.influence.formulas import positive_share

Test: TypeAlias = Literal["welch", "one_sample", "two_sample"]
Fit: TypeAlias = Callable[[Array, Array], tuple[Array, Array]]


@dataclass(frozen=True, eq=False)
class Finding:
    """`draws` has the score under each row of the bootstrap's weights."""

    draws: Array
    baseline: float
    statistic: float = np.nan
    p_value: float = np.nan
    effect_size: float = np.nan
    accuracy: float = np.nan


def default_test(products: Array, concept: Array, pool: Array) -> dict[str, float]:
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


def mean_vector_finding(products: Array, concept: Array, pool: Array, weights: Array, seed: int) -> Finding:
    """For the difference of means. The interval resamples inputs, concept examples and pool together."""
    concept_mixes = Bootstrap(len(concept), seed, label="concept").weights / len(concept)
    pool_mixes = Bootstrap(len(pool), seed, label="pool").weights / len(pool)
    mixes = np.concatenate([concept_mixes, -pool_mixes], axis=1).astype(products.dtype)
    involved = products[:, np.concatenate([concept, pool])]
    derivatives = mixes @ involved.T
    # The observed row is summed in float64, so that equal groups give exactly 0.
    of_concept, of_pool = np.split(involved, [len(concept)], axis=1)
    derivatives[0] = of_concept.mean(1, dtype=np.float64) - of_pool.mean(1, dtype=np.float64)
    permuted = np.random.default_rng(seed).permuted(np.tile(mixes[0], (len(mixes) - 1, 1)), axis=1)
    baseline = float((permuted @ involved.T > 0).mean())
    return Finding(positive_share(derivatives, weights), baseline, **default_test(products, concept, pool))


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
