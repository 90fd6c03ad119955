"""Variation and correlation from sums, which can be gathered batch by batch and resampled."""

import torch
from torch import Tensor

from conceptgauge.core import ratio


def correlation(
    count: Tensor, first: Tensor, second: Tensor, first_squares: Tensor, second_squares: Tensor, products: Tensor
) -> Tensor:
    """Pearson's, from the sums of 1, of two variables, of their squares and of their product. NaN for a constant."""
    covariation = products - first * second / count
    spread = (variation(first_squares, first**2, count) * variation(second_squares, second**2, count)).sqrt()
    return ratio(covariation, spread).clamp(-1, 1)


def variation(squares: Tensor, squared_total: Tensor, count: Tensor) -> Tensor:
    """sum |x - mean x|^2, from sum |x|^2, |sum x|^2 and how many x there are. It is 0 where it is only rounding."""
    about_mean = squares - squared_total / count
    return about_mean.where(about_mean > rounding(about_mean.dtype) * squares, 0)


def rounding(dtype: torch.dtype) -> float:
    """The share of a long sum that may be rounding."""
    return max(1e-12, 16 * torch.finfo(dtype).eps)
