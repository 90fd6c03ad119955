"""Curves over a growing number of concepts."""

from typing import Any, TypeVar

import torch
from torch import Tensor

from conceptgauge.utilities.arrays import Array, as_array
from conceptgauge.utilities.tensors import exact, ratio

Curve = TypeVar("Curve", Tensor, Array)


def curve_points(count: int, most_steps: int) -> Array:
    """Whole numbers from 0 to `count`, evenly spread."""
    steps = max(min(count, most_steps), 1)
    points = exact(range(steps + 1)) * (count / steps)
    return as_array(points.round().long().unique())


def curve_area(curve: Curve, positions: Any = None) -> Curve:
    """The mean height of a curve along its last axis, by trapezoids."""
    heights = exact(curve)
    if positions is None:
        positions = range(heights.shape[-1])
    places = exact(positions, heights.device)
    area = ratio(torch.trapezoid(heights, places), places[-1] - places[0])
    if isinstance(curve, Tensor):
        return area
    return area.numpy()
