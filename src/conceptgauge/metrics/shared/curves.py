"""Curves over a growing number of concepts."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from conceptgauge.utilities.arrays import Array
from conceptgauge.utilities.tensors import exact, ratio


def curve_points(count: int, most_steps: int) -> Array:
    """Whole numbers from 0 to `count`, evenly spread."""
    steps = max(min(count, most_steps), 1)
    return np.unique(np.linspace(0, count, steps + 1).round().astype(np.int64))


def curve_area(heights: Tensor, positions: Any) -> Tensor:
    """The mean height of a curve along its last axis, by trapezoids."""
    places = exact(positions, heights.device)
    return ratio(torch.trapezoid(exact(heights), places), places[-1] - places[0])
