"""Dimension 6: how alike two explanations are. Every measure is a dot product of unit vectors."""

from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment

from conceptgauge.core import InputError, as_floats
from conceptgauge.utilities.arrays import Array, ratio

Measure: TypeAlias = Literal["cosine", "spearman", "top_k"]


def similarity(first: ArrayLike, second: ArrayLike, *, measure: Measure = "cosine", k: int = 5) -> Array:
    """One similarity for each sample, between two arrays of samples x anything.

    It is NaN for a zero vector, and under `spearman` and `top_k` for a constant one.

    Args:
        first: The explanations before a change.
        second: Those after it.
        measure: `cosine`; `spearman`, the rank correlation; or `top_k`, the share of the largest entries that
            both have.
        k: How many entries `top_k` looks at.

    Examples:
        >>> cg.functional.similarity([[1, 0], [1, 0]], [[2, 0], [0, 1]])
        array([1., 0.])
    """
    a, b = np.atleast_2d(as_floats(first)), np.atleast_2d(as_floats(second))
    if a.shape != b.shape:
        raise InputError(f"Expected two explanations of one shape; got {a.shape} and {b.shape}.")
    return row_similarities(unit_vectors(a, measure, k), unit_vectors(b, measure, k))


def row_similarities(first: Array, second: Array) -> Array:
    """From two arrays of `unit_vectors`."""
    return as_floats(np.clip(np.einsum("nd,nd->n", first, second), -1, 1))


def unit_vectors(explanations: Array, measure: Measure, k: int) -> Array:
    """Rows whose dot products are the similarities; rows of NaN where undefined."""
    rows = as_floats(explanations).reshape(len(explanations), -1)
    if measure == "spearman":
        from scipy.stats import rankdata  # slow to import

        rows = rankdata(rows, axis=1) - (rows.shape[1] + 1) / 2
    elif measure == "top_k":
        if not 0 < k < rows.shape[1]:
            raise InputError(
                f"The top {k} of {rows.shape[1]} entries would always agree. Choose a k below {rows.shape[1]}."
            )
        chosen = np.zeros_like(rows)
        np.put_along_axis(chosen, np.argsort(-rows, axis=1, kind="stable")[:, :k], 1, axis=1)
        rows = chosen * (np.ptp(rows, axis=1, keepdims=True) > 0)
    elif measure != "cosine":
        raise InputError(f"The measure must be cosine, spearman or top_k; got {measure!r}.")
    rows = ratio(rows, np.abs(rows).max(1, keepdims=True))  # first, so that squares neither overflow nor vanish
    return as_floats(rows / np.sqrt(np.einsum("nd,nd->n", rows, rows))[:, None])


def mean_over_pairs(before_total: Array, after_total: Array, own_total: float, count: int) -> float:
    """The mean dot product of one sample's vector before with another's after, over all such pairs.

    It follows from the sums of `count` samples' vectors, and from the sum of each one's own dot product.
    """
    return float(ratio(before_total @ after_total - own_total, count * (count - 1)))


def pairing_deviation(before: Array, after: Array) -> float:
    """How much a similarity depends on which two of some samples are paired, beyond each one's own level."""
    count = len(before)
    if count < 4:
        return np.nan
    similarities = np.where(np.eye(count, dtype=bool), np.nan, before @ after.T)
    for axis in (0, 1, 0, 1):
        similarities -= np.nanmean(similarities, axis=axis, keepdims=True)
    return float(np.sqrt(np.nansum(similarities**2) / (count**2 - 3 * count + 1)))


def match_concepts(first: Array, second: Array, *, signless: bool = False) -> tuple[Array, Array]:
    """For each column of `first` (samples x concepts), its partner in `second` and the sign to give that partner.

    The Hungarian method maximises the summed correlation; with `signless`, as for PCA, its absolute value.
    """
    a, b = (
        np.nan_to_num(unit_vectors((scores - scores.mean(0)).T, "cosine", 0))
        for scores in (as_floats(first), as_floats(second))
    )
    correlation = a @ b.T
    constant = np.outer(~a.any(1), ~b.any(1))  # dead concepts pair up with each other
    rows, partners = linear_sum_assignment((np.abs(correlation) if signless else correlation) + constant, maximize=True)
    return partners, np.where(signless & (correlation[rows, partners] < 0), -1.0, 1.0)
