"""The causal concept effect, on arrays."""

from numpy.typing import ArrayLike

from conceptgauge.core import InputError, as_floats, exact
from conceptgauge.metrics.influence.cace.effects import mean_change
from conceptgauge.utilities.arrays import Array


def cace(before: ArrayLike, after: ArrayLike) -> Array:
    """The mean change of each class probability, or of each other output (Goyal et al. 2019).

    Args:
        before: pairs x classes.
        after: The same; or values x pairs x classes, for the N - 1 other values of an N-way concept. Those are
            averaged: the paper prints a division by N.

    Examples:
        >>> cg.functional.cace([[0.5, 0.5], [1.0, 0.0]], [[0.25, 0.75], [0.25, 0.75]])
        array([-0.5,  0.5])
    """
    first = as_floats(before)
    second = as_floats(after)
    if first.ndim != 2 or second.shape[-2:] != first.shape or not len(first):
        raise InputError(f"Expected pairs x classes before and after; got {first.shape} and {second.shape}.")
    changes = exact(second - first).reshape(-1, first.shape[1])
    return as_floats(mean_change(changes, changes.new_ones(1, len(changes)))[0])
