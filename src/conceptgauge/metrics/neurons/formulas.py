"""Dimension 5: the overlap of units' regions with concepts' masks (Bau et al. 2017)."""

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from conceptgauge.core import InputError, as_floats
from conceptgauge.utilities.arrays import Array, as_array, ratio

Union: TypeAlias = Literal["all", "netdissect", "lite", "net2vec"]
DETECTOR_IOU = 0.04


def iou_from_counts(intersection: ArrayLike, active: ArrayLike, labelled: ArrayLike) -> Array:
    """I / (A + G - I), from pixel counts that are summed over the data set first. NaN for an empty union.

    Args:
        intersection: I, the pixels that are both active and labelled.
        active: A, the pixels where the unit is above its threshold.
        labelled: G, the pixels of the concept's masks.

    Examples:
        >>> float(cg.functional.iou_from_counts(2, 4, 6))
        0.25
    """
    shared = as_array(intersection)
    return ratio(shared, as_array(active) + as_array(labelled) - shared)


def unit_iou(
    active: ArrayLike, masks: ArrayLike, *, union: Union = "all", categories: Sequence[str] | None = None
) -> Array:
    """units x concepts: the intersection over union of regions and masks, each summed over all images first.

    Args:
        active: images x units x H x W, as booleans.
        masks: images x concepts x H x W, as booleans.
        union: In which images a unit's area counts: `all`; `netdissect`, those with a label of the concept's
            category; `lite`, those where the region touches such a label; `net2vec`, those that contain the concept.
        categories: Each concept's category. Default: one for all.

    Examples:
        >>> cg.functional.unit_iou([[[[1, 1, 0, 0]]]], [[[[0, 1, 1, 1]]]])
        array([[0.25]])
    """
    regions = as_array(active) != 0
    planes = as_array(masks) != 0
    if regions.ndim != 4 or planes.ndim != 4 or len(regions) != len(planes) or regions.shape[2:] != planes.shape[2:]:
        raise InputError(
            f"Expected images x units x H x W and images x concepts x H x W; got {regions.shape}, {planes.shape}."
        )
    rule = UnionRule(union, [""] * planes.shape[1] if categories is None else categories)
    if len(rule.column_of) != planes.shape[1]:
        raise InputError(f"Expected a category for each of {planes.shape[1]} concepts; got {len(rule.column_of)}.")
    intersection = np.zeros((regions.shape[1], planes.shape[1]), np.int64)
    area = np.zeros((regions.shape[1], rule.columns), np.int64)
    for region, plane in zip(regions, planes, strict=True):
        shared = np.tensordot(as_floats(region), as_floats(plane), ((1, 2), (1, 2))).astype(np.int64)
        present = np.flatnonzero(plane.any((1, 2)))
        columns, counted = rule.counted_areas(region.sum((1, 2)), present, shared[:, present])
        intersection += shared
        area[:, columns] += counted
    return iou_from_counts(intersection, area[:, rule.column_of], planes.sum((0, 2, 3)))


class UnionRule:
    """Concepts whose unions count the same images share a column of active areas."""

    def __init__(self, union: Union, categories: Sequence[str]) -> None:
        by_category = np.unique(np.asarray(categories), return_inverse=True)[1]
        choices = {
            "all": by_category * 0,
            "netdissect": by_category,
            "lite": by_category,
            "net2vec": np.arange(len(categories)),
        }
        if union not in choices:
            raise InputError(f"union must be one of {', '.join(choices)}; got {union!r}.")
        self.union, self.column_of = union, choices[union]
        self.columns = int(self.column_of.max(initial=0)) + 1

    def counted_areas(self, areas: Array, present: Array, shared: Array) -> tuple[Array, Array]:
        """The columns that one image adds to, and units x those columns of area. `shared` is units x present."""
        if self.union == "all":
            return np.zeros(1, np.int64), areas[:, None]
        columns = np.unique(self.column_of[present])
        if self.union != "lite":
            return columns, np.repeat(areas[:, None], len(columns), axis=1)
        return columns, areas[:, None] * ((shared > 0) @ (self.column_of[present][:, None] == columns))


def tail_length(values: int, quantile: float) -> int:
    """How many of the largest values determine a quantile."""
    return values - math.floor(quantile * (values - 1))


def quantile_from_tail(tail: Array, values: int, quantile: float) -> Array:
    """The exact, linearly interpolated quantile of `values` values, from rows of their largest in falling order."""
    place = quantile * (values - 1)
    below = values - 1 - math.floor(place)
    low, high = as_floats(tail[:, below]), as_floats(tail[:, max(below - 1, 0)])
    return as_floats(low + (high - low) * (place - math.floor(place)))
