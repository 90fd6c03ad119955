"""The array type used throughout, and arithmetic in which undefined stays undefined."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[Any]


def as_array(values: Any) -> Array:
    """`values`, which may be a list, an array or a tensor on any device, as a NumPy array."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        if values.is_floating_point() and values.element_size() < 4:
            values = values.float()  # NumPy has no bfloat16
        values = values.numpy()
    return np.asarray(values)


def as_floats(values: Any) -> Array:
    """`values`, which may be a list, an array or a tensor on any device, as a NumPy array of float64.

    Examples:
        >>> cg.core.as_floats([True, False])
        array([1., 0.])
    """
    return as_array(values).astype(np.float64, copy=False)


def spread_over(count: int, at_most: int) -> Array:
    """Some of `count` indices, evenly spread from the first to the last."""
    return np.unique(np.linspace(0, count - 1, at_most).astype(int))


def ratio(numerator: ArrayLike, denominator: ArrayLike) -> Array:
    """numerator / denominator, NaN where the denominator is 0.

    Examples:
        >>> cg.core.ratio([1, 1], [4, 0])
        array([0.25,  nan])
    """
    top, bottom = as_floats(numerator), as_floats(denominator)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(bottom != 0, top / bottom, np.nan)


def defined_mean(values: ArrayLike, axis: int | None = None) -> Array:
    """The mean of the `values` that are not NaN, along an `axis` or over all. It is NaN if there are none."""
    array = as_floats(values)
    return ratio(np.nansum(array, axis=axis), (~np.isnan(array)).sum(axis=axis))
