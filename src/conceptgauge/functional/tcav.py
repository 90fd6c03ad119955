"""The TCAV score on arrays."""

from numpy.typing import ArrayLike

from conceptgauge.core import InputError, exact
from conceptgauge.metrics.influence.tcav.score import positive_share
from conceptgauge.utilities.arrays import Array, as_floats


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
    slopes, directions = (exact(rows.reshape(len(rows), -1)) for rows in map(as_floats, (gradients, vectors)))
    if slopes.shape[1] != directions.shape[1] or not (slopes.isfinite().all() and directions.isfinite().all()):
        shapes = f"{tuple(slopes.shape)} and {tuple(directions.shape)}"
        raise InputError(f"Expected finite gradients and vectors of one length; got {shapes}.")
    return as_floats(positive_share((directions @ slopes.T)[:, None], slopes.new_ones(1, len(slopes)))[0])
