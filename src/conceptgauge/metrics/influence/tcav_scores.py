"""One concept's TCAV score, interval, baseline and test, from gradient-example products (inputs x examples)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from scipy import special

from conceptgauge.arrays import Array, ratio
from conceptgauge.stats import RESAMPLES, Bootstrap, welch_test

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


def positive_share(derivatives: Array, weights: Array) -> Array:
    """Row by row, the weighted share of strictly positive derivatives. NaN throughout if the first row is all 0."""
    shares = ratio(((derivatives > 0) * weights).sum(1), weights.sum(1))
    return shares if derivatives[0].any() else shares * np.nan


def default_test(products: Array, concept: Array, pool: Array) -> dict[str, float]:
    """Welch's test, and Cohen's d, between the two groups' projections on the inputs' mean gradient."""
    projections = products.mean(0, dtype=np.float64)
    first, second = projections[concept], projections[pool]
    statistic, p_value = welch_test(first, second)
    squares = ((first - first.mean()) ** 2).sum() + ((second - second.mean()) ** 2).sum()
    deviation = np.sqrt(ratio(squares, len(first) + len(second) - 2))
    return {
        "statistic": statistic,
        "p_value": p_value,
        "effect_size": float(ratio(first.mean() - second.mean(), deviation)),
    }


def mean_vector_finding(products: Array, concept: Array, pool: Array, weights: Array, seed: int) -> Finding:
    """For the difference of means. The interval resamples inputs, concept examples and pool together."""
    own, other = (
        Bootstrap(len(rows), seed, label=side).weights / len(rows)
        for side, rows in (("concept", concept), ("pool", pool))
    )
    mixes = np.concatenate([own, -other], axis=1).astype(products.dtype)
    involved = products[:, np.concatenate([concept, pool])]
    derivatives = mixes @ involved.T
    derivatives[0] = involved[:, : len(concept)].mean(1, dtype=np.float64) - involved[:, len(concept) :].mean(
        1, dtype=np.float64
    )
    permuted = np.random.default_rng(seed).permuted(np.tile(mixes[0], (RESAMPLES, 1)), axis=1)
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
    draws[0] = (derivatives > 0).mean() if derivatives.any() else np.nan
    return draws


def t_test(scores: Array, random_scores: Array | None = None) -> tuple[float, float]:
    """Student's two-sided test of the runs' scores: against 0.5, or against those of random vectors."""
    if random_scores is None:
        freedom, difference, error = len(scores) - 1, scores.mean() - 0.5, scores.var(ddof=1) / len(scores)
    else:
        freedom, difference = len(scores) + len(random_scores) - 2, scores.mean() - random_scores.mean()
        pooled = (scores.var() * len(scores) + random_scores.var() * len(random_scores)) / freedom
        error = pooled * (1 / len(scores) + 1 / len(random_scores))
    statistic = float(ratio(difference, np.sqrt(error)))
    return statistic, float(2 * special.stdtr(freedom, -abs(statistic)))
