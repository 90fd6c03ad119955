"""Dimensions 2 and 3: where a concept points, and at which landmark. Points are (x, y) in pixels."""

import numpy as np
from numpy.typing import ArrayLike

from conceptgauge.arrays import Array, as_array, as_floats, defined_mean, ratio
from conceptgauge.errors import InputError


def peak_points(maps: ArrayLike, *, jump: ArrayLike, centre: ArrayLike) -> Array:
    """(x, y) = (column, row) * jump + centre of each map's first maximum, in row-major order.

    `maps` is ... x rows x columns, and the result ... x 2. `jump` and `centre` are numbers or (x, y).
    A flat map has no location, and gives NaN.
    """
    values = as_floats(maps)
    if values.ndim < 2:
        raise InputError(f"Expected maps as ... x rows x columns; got shape {values.shape}.")
    flat = values.reshape(*values.shape[:-2], -1)
    return cell_points(np.where(np.ptp(flat, axis=-1) > 0, flat.argmax(-1), -1), values.shape[-1], jump, centre)


def cell_points(cells: Array, columns: int, jump: ArrayLike, centre: ArrayLike) -> Array:
    """The points of row-major cell indices; NaN for a negative one."""
    points = np.stack([cells % columns, cells // columns], axis=-1) * as_floats(jump) + as_floats(centre)
    return np.where(cells[..., None] < 0, np.nan, points)


def part_distance(points: ArrayLike, landmarks: ArrayLike, *, size: ArrayLike) -> Array:
    """|| landmark - point || / sqrt(w^2 + h^2), as images x concepts x landmarks.

    `points` is images x concepts x 2, `landmarks` images x landmarks x 2 (NaN where not visible), and `size`
    (width, height), once or for each image.
    """
    found, truth = as_floats(points), as_floats(landmarks)
    if found.ndim != 3 or truth.ndim != 3 or len(found) != len(truth) or not found.shape[2] == truth.shape[2] == 2:
        raise InputError(
            f"Expected images x concepts x 2 and images x landmarks x 2; got {found.shape} and {truth.shape}."
        )
    across, down = (found[:, :, None, axis] - truth[:, None, :, axis] for axis in (0, 1))
    return ratio(np.sqrt(across**2 + down**2), np.linalg.norm(as_floats(size), axis=-1).reshape(-1, 1, 1))


def assign_landmarks(distances: ArrayLike, *, min_images: int = 5) -> tuple[Array, Array]:
    """For each concept, the landmark with the smallest mean distance (the first on a tie), and that mean.

    `distances` is images x concepts x landmarks. A landmark needs `min_images` defined distances; a concept
    without such a landmark gets -1 and NaN.
    """
    values = as_floats(distances)
    return nearest(np.where((~np.isnan(values)).sum(0) >= min_images, defined_mean(values, axis=0), np.nan))


def nearest(means: Array) -> tuple[Array, Array]:
    """Index and value of the smallest along the last axis; -1 and NaN where all are NaN."""
    filled = np.where(np.isnan(means), np.inf, means)
    smallest = filled.min(-1)
    return np.where(np.isfinite(smallest), filled.argmin(-1), -1), np.where(np.isfinite(smallest), smallest, np.nan)


def redundancy(landmarks: ArrayLike, classes: ArrayLike | None = None) -> float:
    """1 - distinct landmarks / prototypes within each class, averaged over the classes.

    Both arguments have one entry for each prototype. A negative landmark index means that the prototype has none,
    and leaves it out. Without `classes`, all prototypes form one class.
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
    offsets = np.abs(points[:, :, None] - landmarks[:, None])
    return np.where(np.isnan(offsets).any(-1), np.nan, (offsets <= as_floats(reach)).all(-1))


def same_hits(first: Array, second: Array) -> Array:
    """images x concepts: 1 if the same landmarks are hit in both."""
    return as_floats(((first == 1) == (second == 1)).all(-1))
