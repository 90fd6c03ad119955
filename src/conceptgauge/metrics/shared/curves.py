"""Curves over a growing number of concepts."""

import numpy as np
from numpy.typing import ArrayLike

from conceptgauge.core import as_floats
from conceptgauge.utilities.arrays import Array, ratio


def curve_points(count: int, most_steps: int) -> Array:
    """Whole numbers from 0 to `count`, evenly spread."""
    return np.unique(np.linspace(0, count, min(count, most_steps) + 1).round().astype(int))


def curve_area(curve: ArrayLike, positions: ArrayLike | None = None) -> Array:
    """The mean height of a curve along its last axis, by trapezoids."""
    heights = as_floats(curve)
    places = np.arange(heights.shape[-1]) if positions is None else as_floats(positions)
    return ratio(np.trapezoid(heights, places, axis=-1), places[-1] - places[0])
