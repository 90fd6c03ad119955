"""The formulas of the metrics for dictionaries, on arrays."""

import numpy as np
import torch
from torch import Tensor

from conceptgauge.utilities import tensors
from conceptgauge.utilities.arrays import Array, ratio

_CONSTANT = 1e-12
"""A variance below this share of the mean square is rounding."""
_LEAST_LOSS_GAP = 1e-6


def explained_variance(errors: Array, squares: Array, totals: Array, positions: Array) -> Array:
    """1 - sum |x - y|^2 / sum |x - mean x|^2, from the sums of |x - y|^2, of |x|^2, of x (... x channels) and of 1."""
    variation = squares - ratio((totals**2).sum(-1), positions)
    return 1 - ratio(errors, np.where(variation > _CONSTANT * squares, variation, 0))


def recovered(spliced: Array, ablated: Array, clean: Array | float) -> Array:
    """(ablated - spliced) / (ablated - clean), of mean losses. It is NaN unless the ablation does harm."""
    harm = ablated - clean
    return ratio(ablated - spliced, np.where(harm > _LEAST_LOSS_GAP, harm, 0))


def correlation(
    count: Tensor, first: Tensor, second: Tensor, first_squares: Tensor, second_squares: Tensor, products: Tensor
) -> Tensor:
    """Pearson's, from the sums of 1, of two variables, of their squares and of their product. NaN for a constant."""
    covariation = products - first * second / count
    spread = (variation(first_squares, first**2, count) * variation(second_squares, second**2, count)).sqrt()
    return tensors.ratio(covariation, spread).clamp(-1, 1)


def variation(squares: Tensor, squared_total: Tensor, count: Tensor) -> Tensor:
    """sum |x - mean x|^2, from sum |x|^2, |sum x|^2 and how many x there are. It is 0 where it is only rounding."""
    about_mean = squares - squared_total / count
    rounding = max(_CONSTANT, 16 * torch.finfo(about_mean.dtype).eps)
    return about_mean.where(about_mean > rounding * squares, 0)


def balanced_accuracy(counts: Array) -> Array:
    """From ... x 4: the positives that were found, all positives, the negatives that were found, and all negatives."""
    return np.asarray((ratio(counts[..., 0], counts[..., 1]) + ratio(counts[..., 2], counts[..., 3])) / 2)
