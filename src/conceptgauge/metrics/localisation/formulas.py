"""Dimensions 2 and 3: where a concept points, and at which landmark. Points are (x, y) in pixels."""

import numpy as np
from numpy.typing import ArrayLike

from conceptgauge.core import InputError, as_floats
from conceptgauge.utilities.arrays import Array, as_array, defined_mean, ratio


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
    return cell_points(peak_cells(values), values.shape[-1], jump, centre)


def peak_cells(maps: Array) -> Array:
    """The row-major index of each map's first maximum; -1 for a flat map."""
    flat = maps.reshape(*maps.shape[:-2], -1)
    return np.where(np.ptp(flat, axis=-1) > 0, flat.argmax(-1), -1).astype(np.int32)


def cell_points(cells: Array, columns: int, jump: ArrayLike, centre: ArrayLike) -> Array:
    """The points of row-major cell indices; NaN for a negative one."""
    points = np.stack([cells % columns, cells // columns], axis=-1) * as_floats(jump) + as_floats(centre)
    return np.where(cells[..., None] < 0, np.nan, points)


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
    across, down = (peaks[:, :, None, axis] - truth[:, None, :, axis] for axis in (0, 1))
    return ratio(np.sqrt(across**2 + down**2), np.linalg.norm(as_floats(size), axis=-1).reshape(-1, 1, 1))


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
    landmarks, means = weighted_assignment(values, np.ones((1, len(values))), min_images)
    return landmarks[0], means[0]


def weighted_assignment(distances: Array, weights: Array, min_images: int) -> tuple[Array, Array]:
    """`assign_landmarks` under each row of weights for the images."""
    is_defined = ~np.isnan(distances)
    means = ratio(np.tensordot(weights, np.where(is_defined, distances, 0), 1), np.tensordot(weights, is_defined, 1))
    means[np.isnan(means) | (is_defined.sum(0) < min_images)] = np.inf
    smallest = means.min(-1)
    has_landmark = np.isfinite(smallest)
    return np.where(has_landmark, means.argmin(-1), -1), np.where(has_landmark, smallest, np.nan)


def best_rates(hits: Array, weights: Array, min_images: int) -> tuple[Array, Array]:
    """For each row of weights and each concept: the landmark with the highest hit rate, and that rate."""
    landmarks, negated = weighted_assignment(-hits, weights, min_images)
    return landmarks, np.abs(negated)


def images_behind(values: Array, landmarks: Array) -> Array:
    """In how many images each concept has a value (images x concepts x landmarks) for its one of `landmarks`."""
    counts = (~np.isnan(values)).sum(0)[np.arange(len(landmarks)), landmarks]
    return np.where(landmarks >= 0, counts, 0)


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
    codes = np.unique(assigned[known], return_inverse=True)[1]
    return float(defined_mean([class_redundancy(codes[owners[known] == owner]) for owner in np.unique(owners[known])]))


def class_redundancy(assigned: Array) -> Array:
    """The redundancy of one class, from landmark indices along the last axis."""
    ordered = np.sort(assigned, axis=-1)
    distinct = ((np.diff(ordered, axis=-1, prepend=-1) != 0) & (ordered >= 0)).sum(-1)
    return 1 - ratio(distinct, (ordered >= 0).sum(-1))


def box_hits(points: Array, landmarks: Array, reach: ArrayLike) -> Array:
    """images x concepts x landmarks: 1 if the landmark is within `reach` on both axes, edge included; NaN if hidden."""
    across, down = np.broadcast_to(as_floats(reach), 2)
    beyond_across = np.abs(points[:, :, None, 0] - landmarks[:, None, :, 0]) - across
    beyond_down = np.abs(points[:, :, None, 1] - landmarks[:, None, :, 1]) - down
    return np.asarray(np.heaviside(-np.maximum(beyond_across, beyond_down), 1))  # which keeps NaN


def same_hits(first: Array, second: Array) -> Array:
    """images x concepts: 1 if the same landmarks are hit in both."""
    return as_floats(((first == 1) == (second == 1)).all(-1))
