"""Pixel counts of units against masks, for each block of images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from conceptgauge.core import Batch, Data, Encoder, Pass, Steps, Sum
from conceptgauge.data.masks import SampleMasks
from conceptgauge.metrics.neurons.formulas import UnionRule, iou_from_counts
from conceptgauge.metrics.neurons.regions import overlaps
from conceptgauge.utilities.arrays import Array

_WAITING_PIXELS = 2**26


@dataclass(frozen=True, eq=False)
class Counts:
    """By block: `shared` pixels (units x concepts), `active` area (units x the rule's columns), `labelled` area."""

    shared: Array
    active: Array
    labelled: Array
    rule: UnionRule

    def iou(self) -> Array:
        """units x concepts over all blocks."""
        return iou_from_counts(self.shared.sum(0), self.active.sum(0)[:, self.rule.column_of], self.labelled.sum(0))

    def resampled_iou(self, weights: Array, units: Array, concepts: Array) -> Array:
        """The IoU of the given unit-concept pairs under each row of block weights."""
        parts = (
            self.shared[:, units, concepts],
            self.active[:, units, self.rule.column_of[concepts]],
            self.labelled[:, concepts],
        )
        return iou_from_counts(*(np.tensordot(weights, part, 1) for part in parts))


@dataclass(frozen=True, eq=False)
class Pairing:
    """For every sample: whose masks it meets, and which block it is counted in."""

    partners: Array
    blocks: Array


class _SparseSum:
    """Whole numbers to add at a few places of a large array."""

    def __init__(self, *shape: int) -> None:
        self._shape = shape
        self._entries = [[np.zeros(0, np.int64)] * (len(shape) + 1)]

    def add(self, *places_and_values: Array) -> None:
        self._entries.append([array.ravel() for array in np.broadcast_arrays(*places_and_values)])

    def contribution(self) -> Sum:
        *places, values = (np.concatenate(column) for column in zip(*self._entries, strict=True))
        return Sum(values, at=tuple(places), shape=self._shape)


class _MaskReader:
    """The shuffled baseline meets each mask a second time. Until then it waits as bits, which saves decoding it."""

    def __init__(self, data: Data, size: tuple[int, int], *, is_read_twice: bool) -> None:
        self._data = data
        self._size = size
        self._most_waiting = _WAITING_PIXELS // math.prod(size) if is_read_twice else 0
        self._waiting: dict[int, SampleMasks] = {}

    def masks_at(self, sample: int) -> SampleMasks:
        packed = self._waiting.pop(sample, None)
        if packed is not None:
            return replace(packed, planes=np.unpackbits(packed.planes, axis=2, count=self._size[1]).view(bool))
        masks = _visible(self._data.masks_at(sample, self._size))
        if len(self._waiting) < self._most_waiting:
            self._waiting[sample] = replace(masks, planes=np.packbits(masks.planes, axis=2))
        return masks


def count_overlaps(
    data: Data, encoder: Encoder, thresholds: Array, size: tuple[int, int], rule: UnionRule, pairings: Sequence[Pairing]
) -> Steps[list[Counts]]:
    """Counts for each pairing."""
    concepts = len(rule.column_of)
    block_counts = [int(pairing.blocks.max()) + 1 for pairing in pairings]

    reader = _MaskReader(data, size, is_read_twice=len(pairings) > 1)

    def load(samples: Array) -> list[list[SampleMasks]]:
        return [[reader.masks_at(int(pairing.partners[sample])) for pairing in pairings] for sample in samples]

    def update(batch: Batch) -> dict[str, Sum]:
        maps = encoder.maps(batch)
        exact = torch.float32 if maps.device.type == "mps" else torch.float64
        levels = torch.as_tensor(thresholds).to(exact).to(maps.device)
        # A map never rises above its own maximum, so most units need no enlarging.
        is_firing = (maps.amax((2, 3)) > levels).cpu().numpy()
        sums = {}
        for number, blocks in enumerate(block_counts):
            sums[f"shared {number}"] = _SparseSum(blocks, encoder.count, concepts)
            sums[f"active {number}"] = _SparseSum(blocks, encoder.count, rule.columns)
            sums[f"labelled {number}"] = _SparseSum(blocks, concepts)

        for row, (sample, masks_by_pairing) in enumerate(zip(batch.samples, batch.extra, strict=True)):
            units = np.flatnonzero(is_firing[row])
            if len(units):
                areas, shared = overlaps(maps[row][units] - levels[units][:, None, None], masks_by_pairing, size)
            for number, masks in enumerate(masks_by_pairing):
                block = pairings[number].blocks[sample]
                labelled = np.array([np.count_nonzero(plane) for plane in masks.planes], np.int64)
                sums[f"labelled {number}"].add(block, masks.concepts, labelled)
                if len(units):
                    sums[f"shared {number}"].add(block, units[:, None], masks.concepts, shared[number])
                    columns, counted = rule.counted_areas(areas[number], masks.concepts, shared[number])
                    sums[f"active {number}"].add(block, units[:, None], columns, counted)
        return {name: sparse.contribution() for name, sparse in sums.items()}

    state = yield Pass(data, update, encoder.needs, load=load)
    return [
        Counts(state[f"shared {n}"], state[f"active {n}"], state[f"labelled {n}"], rule) for n in range(len(pairings))
    ]


def _visible(masks: SampleMasks) -> SampleMasks:
    """Without concepts that cropping or resizing has removed."""
    is_present = masks.planes.any((1, 2))
    if is_present.all():
        return masks
    return SampleMasks(masks.concepts[is_present], masks.planes[is_present], masks.void)
