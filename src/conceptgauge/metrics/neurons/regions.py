"""Units' thresholds and regions, and masks to compare them with."""

import math
from typing import Annotated, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from conceptgauge.arrays import Array
from conceptgauge.concepts.base import ConceptSet
from conceptgauge.concepts.encoder import Encoder
from conceptgauge.data.dataset import Data
from conceptgauge.data.masks import SampleMasks
from conceptgauge.engine.passes import Batch, Pass, Steps
from conceptgauge.engine.run import Run
from conceptgauge.engine.state import Largest
from conceptgauge.functional.iou import quantile_from_tail, tail_length
from conceptgauge.metrics.base import Metric
from conceptgauge.metrics.enlarging import enlarge
from conceptgauge.options import Size, height_width
from conceptgauge.stats import Bootstrap

_PIXELS_AT_ONCE = 2**19
BLOCKS = 32
"""Counts are kept for this many random blocks of images, which the bootstrap resamples."""


class MaskMetric(Metric):
    dimension: ClassVar[int] = 5
    annotations: ClassVar[tuple[str, ...]] = ("masks",)

    quantile: Annotated[float, Field(gt=0, lt=1)] = 0.995
    """A unit's threshold is this quantile of its raw map values, over all images and positions."""
    mask_size: Size | None = None
    """Where regions and masks are compared: a number or [height, width]. Default: half the input, or all of one up to
    128."""

    def _check_set(self, run: Run, concept_set: ConceptSet) -> None:
        concept_set.require_maps(self.name)
        run.data.masks_at(0, self._size(run))

    def _size(self, run: Run) -> tuple[int, int]:
        if self.mask_size is not None:
            return height_width(self.mask_size)
        width, height = run.data.frame(0).size
        return (height, width) if max(height, width) <= 128 else (-(-height // 2), -(-width // 2))

    def _thresholds(self, run: Run, encoder: Encoder, data: Data) -> Steps[Array]:
        """Exact, from the top tail alone. The activations are kept for the next pass."""
        values = len(data) * math.prod(run.network.layout(encoder.site).grid_xy)

        def update(batch: Batch) -> dict[str, Largest]:
            by_unit = encoder.maps(batch.trace).transpose(0, 1).flatten(1)
            return {"tail": Largest(by_unit, tail_length(values, self.quantile))}

        def read() -> Steps[Array]:
            state = yield Pass(data, update, encoder.needs, keep=True)
            return quantile_from_tail(state["tail"], values, self.quantile)

        return run.once(("thresholds", encoder, id(data), self.quantile), read)


def blocks_of(run: Run) -> tuple[Array, Bootstrap]:
    """Each sample's block, and the resamples of the blocks."""
    groups = run.data.groups
    units = np.arange(len(run.data)) if groups is None else np.unique(groups, return_inverse=True)[1]
    count = int(units.max()) + 1
    return run.random("blocks").permutation(count)[units] % BLOCKS, Bootstrap(
        min(count, BLOCKS), run.seed, label="blocks"
    )


def partners_of(run: Run) -> Array:
    """For each sample, another one whose masks it gets in the baseline: one random cycle through them all."""
    order = run.random("shuffled masks").permutation(len(run.data))
    return np.roll(order, 1)[order.argsort()]


def above(excess: Tensor, size: tuple[int, int]) -> Tensor:
    """maps x pixels of 0 and 1: where each map (already less its threshold) is above 0 once it is enlarged.

    Subtracting first keeps a plateau at the threshold exactly 0, where enlarging it first could round it upward.
    """
    exact = torch.float32 if math.prod(size) <= 2**24 else torch.float64  # so that pixel counts stay whole
    return enlarge(excess.to(exact), size, "bilinear").flatten(1).gt_(0)


def overlaps(excess: Tensor, masks: list[SampleMasks], size: tuple[int, int]) -> tuple[Array, list[Array]]:
    """Each region's area, and for each sample's masks regions x concepts of shared pixels, by matrix products."""
    pixels = math.prod(size)
    planes = torch.from_numpy(
        np.concatenate([np.ones((1, pixels), bool), *(m.planes.reshape(-1, pixels) for m in masks)])
    )
    parts = []
    for maps in excess.split(max(_PIXELS_AT_ONCE // pixels, 1) if excess.device.type == "cpu" else len(excess)):
        regions = above(maps, size)
        planes = planes.to(regions)
        parts.append(regions @ planes.T)
    counts = torch.cat(parts).long().cpu().numpy()
    return counts[:, 0], np.split(counts[:, 1:], np.cumsum([len(each.concepts) for each in masks])[:-1], axis=1)
