"""The overlap of units' regions with concepts' masks (Bau et al. 2017)."""

from collections.abc import Sequence
from typing import Any, get_args

import numpy as np
import torch
from numpy.typing import ArrayLike

from conceptgauge.core import InputError, exact
from conceptgauge.data.masks import SampleMasks
from conceptgauge.metrics.neurons.mask_batches import MaskBatch, visible
from conceptgauge.metrics.neurons.regions import Counts, Union, UnionRule, iou
from conceptgauge.utilities.arrays import Array, as_array
from conceptgauge.utilities.tensors import CPU, on_device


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
    return as_array(iou(exact(intersection, CPU), exact(active, CPU), exact(labelled, CPU)))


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
    if union not in get_args(Union):
        raise InputError(f"union must be one of {', '.join(get_args(Union))}; got {union!r}.")
    concepts = np.arange(planes.shape[1])
    if categories is not None and len(categories) != len(concepts):
        raise InputError(f"Expected a category for each of {len(concepts)} concepts; got {len(categories)}.")
    if not regions.size:
        return np.full((regions.shape[1], len(concepts)), np.nan)
    rule = UnionRule(union, [""] * len(concepts) if categories is None else categories, CPU)
    batch = MaskBatch.of([(image, 0, visible(SampleMasks(concepts, own))) for image, own in enumerate(planes)])
    parts: dict[str, Any] = rule.counted(on_device(regions.view(np.uint8), CPU), torch.zeros(1), batch, block_count=1)
    totals = {}
    for name, part in parts.items():
        totals[name] = torch.zeros(part.shape, dtype=torch.int64).index_put_(part.at, part.values, accumulate=True)
    return as_array(Counts(**totals, rule=rule).matrix())
