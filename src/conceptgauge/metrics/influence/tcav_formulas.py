"""The formulas of dimension 4, on arrays."""

import numpy as np
from numpy.typing import ArrayLike

from conceptgauge.core import InputError, as_floats
from conceptgauge.utilities.arrays import Array, ratio


def tcav_score(gradients: ArrayLike, vectors: ArrayLike) -> Array:
    """For each vector, the share of inputs with a strictly positive derivative along it (Kim et al. 2018).

    The score is NaN if every derivative is 0.

    Args:
        gradients: inputs x anything, which is flattened.
        vectors: concepts x the same.

    Examples:
        >>> cg.functional.tcav_score([[1, 2], [1, -2]], [[1, 0], [0, 1]])
        array([1. , 0.5])
    """
    slopes = as_floats(gradients)
    slopes = slopes.reshape(len(slopes), -1)
    directions = as_floats(vectors)
    directions = directions.reshape(len(directions), -1)
    if slopes.shape[1] != directions.shape[1] or not (np.isfinite(slopes).all() and np.isfinite(directions).all()):
        raise InputError(
            f"Expected finite gradients and vectors of one length; got {slopes.shape} and {directions.shape}."
        )
    once = np.ones((1, len(slopes)))
    return np.array([positive_share(derivatives[None], once)[0] for derivatives in directions @ slopes.T])


def positive_share(derivatives: Array, weights: Array) -> Array:
    """The TCAV score under each row of weights, from one row of derivatives or from one for each.

    It is NaN throughout if the first row is all 0.
    """
    if not derivatives[0].any():
        return np.full(len(weights), np.nan)
    return ratio(((derivatives > 0) * weights).sum(1), weights.sum(1))
