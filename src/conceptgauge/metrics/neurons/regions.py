"""The region where a unit is above its threshold, and how many pixels it shares with masks (Bau et al. 2017)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Literal, TypeAlias

import torch
from pydantic import Field
from torch import Tensor

from conceptgauge.core import (
    Batch,
    Chance,
    ConceptSet,
    Context,
    Data,
    Encoder,
    Metric,
    Pass,
    Resamples,
    Score,
    Steps,
    Sum,
    exact,
    ratio,
)
from conceptgauge.engine.state import Largest
from conceptgauge.metrics.neurons.mask_batches import MaskBatch, MaskReader
from conceptgauge.metrics.shared.upsampling import enlarge
from conceptgauge.utilities.arrays import as_array
from conceptgauge.utilities.options import Size, height_width
from conceptgauge.utilities.tensors import blocks, exact_dtype, on_device, sums_by

Union: TypeAlias = Literal["all", "netdissect", "lite", "net2vec"]


class MaskMetric(Metric):
    """A metric that compares units' most active regions with masks."""

    dimension: ClassVar[int] = 5
    annotations: ClassVar[tuple[str, ...]] = ("masks",)
    depends_on: ClassVar = {"concept_sign": "A unit's region is where its map is highest."}

    quantile: Annotated[float, Field(gt=0, lt=1)] = 0.995
    """A unit's threshold is this quantile of its raw map values, over all images and positions."""
    mask_size: Size | None = None
    """Where regions and masks are compared: a number or [height, width]. Default: half the input, or all of one up to
    128."""

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        concept_set.require_maps(self.name)
        context.data.masks_at(0, self._size(context))

    def _size(self, context: Context) -> tuple[int, int]:
        """The (height, width) at which regions and masks are compared."""
        if self.mask_size is not None:
            return height_width(self.mask_size)
        width, height = context.data.frame(0).size
        if max(height, width) <= 128:
            return height, width
        return math.ceil(height / 2), math.ceil(width / 2)

    def _thresholds(self, context: Context, encoder: Encoder, data: Data) -> Steps[Tensor]:
        """The exact, interpolated quantile, from the top tail alone. The activations are kept for the next pass."""
        assert encoder.layer.grid is not None
        values = len(data) * math.prod(encoder.layer.grid)
        below, fraction = divmod(self.quantile * (values - 1), 1)

        def update(batch: Batch) -> dict[str, Largest]:
            return {"tail": Largest(encoder.maps(batch).transpose(0, 1).flatten(1), values - int(below))}

        def read() -> Steps[Tensor]:
            state = yield Pass(data, update, encoder.needs, keep=True)
            neighbours = exact(state.tensors["tail"][:, -2:])
            return neighbours[:, -1] + (neighbours[:, 0] - neighbours[:, -1]) * fraction

        return context.work.once(("thresholds", encoder, data, self.quantile), read)


def iou(shared: Tensor, active: Tensor, labelled: Tensor) -> Tensor:
    """|M and L| / |M or L|, from the pixels that a region M shares with a mask L, those of M, and those of L."""
    return ratio(shared, active + labelled - shared)


def overlaps(maps: Tensor, thresholds: Tensor, planes: Tensor, owners: Tensor) -> Tensor:
    """planes x units: how many of a plane's pixels lie in each unit's region, in the image that owns the plane.

    Args:
        maps: images x units x rows x columns. They are enlarged to the planes' size.
        thresholds: One for each unit, or for each image and unit.
        planes: planes x height x width, as booleans.
        owners: Each plane's image, in rising order. Every image has a plane.
    """
    device = maps.device
    _, height, width = planes.shape
    dtype = torch.float32 if height * width <= 2**24 else exact_dtype(device)  # so that counts stay whole
    thresholds = thresholds.expand(maps.shape[:2])
    # A map never rises above its own maximum, so most units need no enlarging.
    is_firing = maps.amax((2, 3)) > thresholds
    firing_first = is_firing.byte().argsort(dim=1, descending=True, stable=True)
    owned = sums_by(owners, torch.ones_like(owners), len(maps))
    firing_counts, plane_counts = torch.stack([is_firing.sum(1), owned]).tolist()
    # An image with fewer planes than another repeats its last one.
    ends = owned.cumsum(0)[:, None]
    own_planes = torch.minimum(ends - owned[:, None] + torch.arange(max(plane_counts), device=device), ends - 1)
    rows = torch.arange(len(maps), device=device)[:, None]

    shared = owners.new_zeros(len(planes), maps.shape[1])
    for images in blocks(len(maps), max(firing_counts + plane_counts) * height * width, device):
        places = own_planes[images, : max(plane_counts[images])]
        masks = planes.index_select(0, places.flatten()).to(dtype).view(*places.shape, -1)
        for part in blocks(max(firing_counts[images]), len(places) * height * width, device):
            units = firing_first[images, part]
            # Subtracting first keeps a plateau at the threshold exactly 0, where enlarging could round it upward.
            excess = maps[rows[images], units] - thresholds[rows[images], units, None, None]
            if excess.shape[2:] != (height, width):
                excess = enlarge(excess.flatten(0, 1).to(dtype), (height, width), "bilinear")
            regions = excess.to(dtype).gt_(0).reshape(*units.shape, -1)
            shared[places[:, None], units[:, :, None]] = (regions @ masks.mT).long()
    return shared


class UnionRule:
    """In which images a region counts towards its union with a concept. Concepts with the same ones share a column."""

    def __init__(self, union: Union, categories: Sequence[str], device: torch.device) -> None:
        self._needs_touch = union == "lite"
        # The last entry is for the mask of the whole image, which every image has.
        columns = [*map(sorted(set(categories)).index, categories), len(set(categories))]
        if union == "all":
            columns = [0] * len(columns)
        elif union == "net2vec":
            columns = list(range(len(columns)))
        self.column_of = on_device(columns, device)
        self._width = max(columns) + 1

    def counted(self, maps: Tensor, thresholds: Tensor, masks: MaskBatch, block_count: int) -> dict[str, Sum]:
        """What a batch adds to each of the `Counts`."""
        shared = overlaps(maps, thresholds, masks.planes, masks.images)
        # A region counts once in a column, however many of that column's concepts its image has.
        pairs, pair_of = (masks.wholes * self._width + self.column_of[masks.concepts]).unique(return_inverse=True)
        wholes, columns = pairs // self._width, pairs % self._width
        active = shared.index_select(0, wholes)
        if self._needs_touch:
            active *= sums_by(pair_of, shared, len(pairs)) > 0
        concept_count, unit_count = len(self.column_of), maps.shape[1]
        return {
            "shared": Sum(shared, (masks.blocks, masks.concepts), (block_count, concept_count, unit_count)),
            "active": Sum(active, (masks.blocks[wholes], columns), (block_count, self._width, unit_count)),
            "labelled": Sum(masks.areas, (masks.blocks, masks.concepts), (block_count, concept_count)),
        }


@dataclass(frozen=True, eq=False)
class Counts:
    """Pixels by block: `shared` (concepts x units), `active` (the rule's columns x units) and `labelled` (concepts).

    The last concept is `WHOLE`.
    """

    shared: Tensor
    active: Tensor
    labelled: Tensor
    rule: UnionRule

    def matrix(self) -> Tensor:
        """units x concepts: the IoU over all blocks."""
        active, labelled = self.active.sum(0), self.labelled.sum(0)[:, None]
        matrix = active.new_empty(len(labelled) - 1, active.shape[1], dtype=exact_dtype(active.device))
        for part in blocks(len(matrix), self.shared[:, 0].numel(), matrix.device):
            matrix[part] = iou(self.shared[:, part].sum(0), active[self.rule.column_of[part]], labelled[part])
        return matrix.T


def count_overlaps(reader: MaskReader, encoder: Encoder, thresholds: Tensor, rule: UnionRule) -> Steps[list[Counts]]:
    """The counts for each of the reader's pairings."""

    def update(batch: Batch) -> dict[str, Sum]:
        return rule.counted(
            encoder.maps(batch), thresholds, batch.extra.to(thresholds.device), sum(reader.block_counts)
        )

    state = yield Pass(reader.data, update, encoder.needs, load=reader)
    by_pairing = (state.tensors[name].split(reader.block_counts) for name in ("shared", "active", "labelled"))
    return [Counts(shared, active, labelled, rule) for shared, active, labelled in zip(*by_pairing, strict=True)]


def against_shuffled(score: Score, shuffled: Tensor, resamples: Resamples) -> Score:
    """With chance from its draws under `shuffled` masks, which were made by the `resamples`.

    A best overlap is as optimistic with shuffled masks as with the true ones, so the verdict is on their difference.
    """
    highest = score.bounds[1]
    sampling = replace(score.sampling, units=min(score.sampling.units, resamples.bootstrap.units))
    gaps = score.draws - as_array(shuffled)
    difference = replace(score, draws=gaps, sampling=sampling, chance=0, bounds=(-highest, highest))
    return replace(score, chance=difference.paired(Chance.from_resamples(shuffled, resamples.bootstrap.units)))


def as_chance(shuffled: Score) -> Chance:
    """For a table: a score with the masks shuffled, whose interval is the band."""
    low, high = shuffled.limits
    return Chance(level=shuffled.value, low=low, high=high)
