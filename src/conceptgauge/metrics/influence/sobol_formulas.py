"""The formulas of dimension 4, on arrays."""

import numpy as np

from conceptgauge.utilities.arrays import Array, ratio


def sobol_total(at_a: Array, at_mixed: Array) -> Array:
    """Jansen's total index, sum (y(A) - y(C))^2 / (2 n var y(A)), over the last axis. NaN for a constant output.

    y(A) and y(C) have one variance. Where they show very different ones, it rests on a few points, as that of a
    saturated probability does. It is then taken from both, and the index is held to 1.
    """
    variance, mixed_variance = at_a.var(-1, ddof=1), at_mixed.var(-1, ddof=1)
    is_steady = np.sqrt(variance) <= 1e-6 * np.abs(at_a).max(-1)  # no more than rounding
    is_erratic = np.maximum(variance, mixed_variance) > 2 * np.minimum(variance, mixed_variance)
    variance = np.where(is_erratic, (variance + mixed_variance) / 2, variance)
    index = ratio(((at_a - at_mixed) ** 2).mean(-1) / 2, np.where(is_steady, 0, variance))
    return np.where(is_erratic, np.minimum(index, 1), index)
