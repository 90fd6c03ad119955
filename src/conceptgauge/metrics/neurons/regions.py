"""Units' thresholds and regions, and masks to compare them with."""

import math
from typing import Annotated, ClassVar

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from conceptgauge.core import Batch, ConceptSet, Context, Data, Encoder, Metric, Pass, Steps
from conceptgauge.data.masks import SampleMasks
from conceptgauge.engine.state import Largest
from conceptgauge.metrics.neurons.formulas import quantile_from_tail, tail_length
from conceptgauge.metrics.shared.upsampling import enlarge
from conceptgauge.scores.bootstrap import Bootstrap
from conceptgauge.utilities.arrays import Array

_PIXELS_AT_ONCE = 2**19
BLOCKS = 32
"""Counts are kept for this many random blocks of images, which the bootstrap resamples."""


class MaskMetric(Metric):
    """A metric that compares units' most active regions with masks."""

    dimension: ClassVar[int] = 5
    annotations: ClassVar[tuple[str, ...]] = ("masks",)

    quantile: Annotated[float, Field(gt=0, lt=1)] = 0.995
    """A unit's threshold is this quantile of its raw map values, over all images and positions."""
    mask_size: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None
    """Where regions and masks are compared: a number or [height, width]. Default: half the input, or all of one up to
    128."""

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        concept_set.require_maps(self.name)
        context.data.masks_at(0, self._size(context))

    def _size(self, context: Context) -> tuple[int, int]:
        """The (height, width) at which regions and masks are compared."""
        if isinstance(self.mask_size, int):
            return self.mask_size, self.mask_size
        if self.mask_size is not None:
            return self.mask_size
        width, height = context.data.frame(0).size
        if max(height, width) <= 128:
            return height, width
        return math.ceil(height / 2), math.ceil(width / 2)

    def _thresholds(self, context: Context, encoder: Encoder, data: Data) -> Steps[Array]:
        """Exact, from the top tail alone. The activations are kept for the next pass."""
        assert encoder.layer.grid is not None
        values = len(data) * math.prod(encoder.layer.grid)

        def update(batch: Batch) -> dict[str, Largest]:
            by_unit = encoder.maps(batch).transpose(0, 1).flatten(1)
            return {"tail": Largest(by_unit, tail_length(values, self.quantile))}

        def read() -> Steps[Array]:
            state = yield Pass(data, update, encoder.needs, keep=True)
            return quantile_from_tail(state["tail"], values, self.quantile)

        return context.work.once(("thresholds", encoder, data, self.quantile), read)


def blocks_of(context: Context, most: int = BLOCKS) -> tuple[Array, Bootstrap]:
    """Each sample's block, and the resamples of the blocks. A group of samples, or of copies, stays in one block."""
    units = context.bootstrap.units
    blocks = context.random("blocks").permutation(units)[context.bootstrap.groups] % most
    return blocks, Bootstrap(min(units, most), context.random.seed, label="blocks")


def partners_of(context: Context) -> Array:
    """For each sample, another one whose masks it gets in the baseline: one random cycle through them all."""
    order = context.random("shuffled masks").permutation(len(context.data))
    return np.roll(order, 1)[order.argsort()]


def above(excess: Tensor, size: tuple[int, int]) -> Tensor:
    """maps x pixels of 0 and 1: where each map (already less its threshold) is above 0 once it is enlarged.

    Subtracting first keeps a plateau at the threshold exactly 0, where enlarging it first could round it upward.
    """
    exact = torch.float32 if math.prod(size) <= 2**24 else torch.float64  # so that pixel counts stay whole
    return enlarge(excess.to(exact), size, "bilinear").flatten(1).gt_(0)


def counted_pixels(masks: SampleMasks, size: tuple[int, int]) -> Array:
    """height x width: the pixels that count, which are all but the void ones."""
    return np.ones(size, bool) if masks.void is None else ~masks.void


def overlaps(excess: Tensor, masks: list[SampleMasks], size: tuple[int, int]) -> tuple[list[Array], list[Array]]:
    """For each sample's masks: each region's area outside their void, and regions x concepts of shared pixels."""
    pixels = math.prod(size)
    counted = [counted_pixels(of_sample, size).reshape(1, pixels) for of_sample in masks]
    planes = torch.from_numpy(
        np.concatenate([*counted, *(of_sample.planes.reshape(-1, pixels) for of_sample in masks)])
    )
    maps_at_once = max(_PIXELS_AT_ONCE // pixels, 1) if excess.device.type == "cpu" else len(excess)
    parts = []
    for maps in excess.split(maps_at_once):
        regions = above(maps, size)
        planes = planes.to(regions)
        parts.append(regions @ planes.T)
    counts = torch.cat(parts).long().cpu().numpy()
    areas, shared = counts[:, : len(masks)], counts[:, len(masks) :]
    ends = np.cumsum([len(of_sample.concepts) for of_sample in masks])
    return list(areas.T), np.split(shared, ends[:-1], axis=1)
