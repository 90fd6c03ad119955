"""Curves over a growing number of concepts."""

from typing import Any

import torch
from torch import Tensor

from conceptgauge.utilities.arrays import Array, as_array
from conceptgauge.utilities.tensors import exact, ratio


def curve_points(count: int, most_steps: int) -> Array:
    """Whole numbers from 0 to `count`, evenly spread."""
    steps = max(min(count, most_steps), 1)
    points = exact(range(steps + 1)) * (count / steps)
    return as_array(points.round().long().unique())


def curve_area(heights: Tensor, positions: Any) -> Tensor:
    """The mean height of a curve along its last axis, by trapezoids."""
    places = exact(positions, heights.device)
    return ratio(torch.trapezoid(exact(heights), places), places[-1] - places[0])
