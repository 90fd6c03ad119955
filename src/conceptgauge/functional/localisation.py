"""Where a concept points, and at which landmark. Points are (x, y) in pixels."""

import numpy as np
import torch
from numpy.typing import ArrayLike

from conceptgauge.core import InputError, as_floats, exact
from conceptgauge.metrics.localisation import assignment
from conceptgauge.metrics.localisation.draws import best_landmark
from conceptgauge.metrics.localisation.peaks import cell_points, peak_cells
from conceptgauge.metrics.redundancy.redundancy import redundancy as class_redundancy
from conceptgauge.utilities.arrays import Array, as_array, defined_mean


def peak_points(maps: ArrayLike, *, jump: ArrayLike, centre: ArrayLike) -> Array:
    """(x, y) = (column, row) * jump + centre of each map's first maximum, in row-major order.

    A flat map has no location, and gives NaN.

    Args:
        maps: ... x rows x columns. The result is ... x 2.
        jump: The pixels between cells: a number or (x, y).
        centre: The first cell's centre: a number or (x, y).

    Examples:
        >>> cg.functional.peak_points([[0, 9], [0, 0]], jump=32, centre=16)
        array([48., 16.])
    """
    values = as_floats(maps)
    if values.ndim < 2:
        raise InputError(f"Expected maps as ... x rows x columns; got shape {values.shape}.")
    return as_array(cell_points(peak_cells(exact(values)), values.shape[-1], jump, centre))


def part_distance(points: ArrayLike, landmarks: ArrayLike, *, size: ArrayLike) -> Array:
    """|| landmark - point || / sqrt(w^2 + h^2), as images x concepts x landmarks.

    Args:
        points: images x concepts x 2.
        landmarks: images x landmarks x 2, NaN where not visible.
        size: (w, h), once or for each image.

    Examples:
        >>> cg.functional.part_distance([[[0, 0]]], [[[3, 4]]], size=(30, 40))
        array([[[0.1]]])
    """
    peaks = as_floats(points)
    truth = as_floats(landmarks)
    if peaks.ndim != 3 or truth.ndim != 3 or len(peaks) != len(truth) or not peaks.shape[2] == truth.shape[2] == 2:
        raise InputError(
            f"Expected images x concepts x 2 and images x landmarks x 2; got {peaks.shape} and {truth.shape}."
        )
    sizes = exact(as_floats(size)).reshape(-1, 2)
    distances = assignment.part_distance(exact(peaks).transpose(0, 1), exact(truth).transpose(0, 1), sizes)
    return as_array(distances.movedim(-1, 0))


def assign_landmarks(distances: ArrayLike, *, min_images: int = 5) -> tuple[Array, Array]:
    """For each concept, the landmark with the smallest mean distance (the first on a tie), and that mean.

    Args:
        distances: images x concepts x landmarks.
        min_images: How many defined distances a landmark needs. A concept without such a landmark gets -1 and NaN.

    Examples:
        >>> cg.functional.assign_landmarks([[[0.4, 0.25]], [[0.2, 0.25]]], min_images=2)
        (array([1]), array([0.25]))
    """
    values = as_floats(distances)
    if values.ndim != 3:
        raise InputError(f"Expected distances as images x concepts x landmarks; got shape {values.shape}.")
    nearest = best_landmark(exact(values).movedim(0, -1)[None], exact(np.ones((1, len(values)))), min_images)
    return as_array(nearest.landmark[0]), as_array(nearest.mean[0])


def redundancy(landmarks: ArrayLike, classes: ArrayLike | None = None) -> float:
    """1 - distinct landmarks / prototypes within each class, averaged over the classes.

    Args:
        landmarks: Each prototype's landmark. A negative index means that it has none, and leaves it out.
        classes: Each prototype's class. Default: one class for all.

    Examples:
        >>> cg.functional.redundancy([3, 3, 3, 7])
        0.5
    """
    assigned = as_array(landmarks)
    owners = np.zeros(assigned.shape) if classes is None else as_array(classes)
    if assigned.ndim != 1 or owners.shape != assigned.shape:
        raise InputError(
            f"Expected one landmark and one class for each prototype; got {assigned.shape} and {owners.shape}."
        )
    known = assigned >= 0 if assigned.dtype.kind in "if" else np.ones(len(assigned), bool)
    codes = torch.from_numpy(np.unique(assigned[known], return_inverse=True)[1])
    owners = owners[known]
    return float(defined_mean([float(class_redundancy(codes[owners == owner])) for owner in np.unique(owners)]))
