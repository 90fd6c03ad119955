"""The similarity of two explanations, on arrays."""

import numpy as np
from numpy.typing import ArrayLike

from conceptgauge.core import InputError, as_floats, exact
from conceptgauge.metrics.robustness.similarity import Measure, similarities, unit_vectors
from conceptgauge.utilities.arrays import Array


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
    found = similarities(unit_vectors(exact(a), measure, k), unit_vectors(exact(b), measure, k))
    has_gap = (np.isnan(a) | np.isnan(b)).reshape(len(a), -1).any(1)
    return np.where(has_gap, np.nan, as_floats(found))
