"""Pixel counts of units against masks, for each block of images."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from conceptgauge.arrays import Array
from conceptgauge.concepts.encoder import Encoder
from conceptgauge.data.dataset import Data
from conceptgauge.data.masks import SampleMasks
from conceptgauge.engine.passes import Batch, Pass, Steps
from conceptgauge.engine.state import Sum
from conceptgauge.functional.iou import UnionRule, iou_from_counts
from conceptgauge.metrics.neurons.regions import overlaps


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


def count_overlaps(
    data: Data,
    encoder: Encoder,
    thresholds: Array,
    size: tuple[int, int],
    rule: UnionRule,
    pairings: Sequence[tuple[Array, Array]],
) -> Steps[list[Counts]]:
    """Counts for each pairing, which gives for every sample whose masks it meets and which block it is in."""
    concepts = len(rule.column_of)
    shapes = {"shared": (encoder.count, concepts), "active": (encoder.count, rule.columns), "labelled": (concepts,)}
    levels = torch.as_tensor(thresholds)

    def load(samples: Array) -> list[list[SampleMasks]]:
        return [[_visible(data.masks_at(int(partner[sample]), size)) for partner, _ in pairings] for sample in samples]

    def update(batch: Batch) -> dict[str, Sum]:
        maps = encoder.maps(batch.trace)
        exact = torch.float32 if maps.device.type == "mps" else torch.float64
        level = levels.to(maps.device, exact)
        # A map never rises above its own maximum, so most units need no enlarging.
        firing = (maps.amax((2, 3)) > level).cpu().numpy()
        entries: dict[tuple[int, str], list[list[Array]]] = defaultdict(list)

        def add(pairing: int, name: str, *places_and_values: Array) -> None:
            entries[pairing, name].append([array.ravel() for array in np.broadcast_arrays(*places_and_values)])

        for row, (sample, masks) in enumerate(zip(batch.samples, batch.extra, strict=True)):
            active = np.flatnonzero(firing[row])
            for pairing, each in enumerate(masks):
                areas = np.array([np.count_nonzero(plane) for plane in each.planes], np.int64)
                add(pairing, "labelled", pairings[pairing][1][sample], each.concepts, areas)
            if not len(active):
                continue
            areas, overlap = overlaps(maps[row][active] - level[active][:, None, None], masks, size)
            for pairing, (each, shared) in enumerate(zip(masks, overlap, strict=True)):
                block = pairings[pairing][1][sample]
                add(pairing, "shared", block, active[:, None], each.concepts, shared)
                add(pairing, "active", block, active[:, None], *rule.counted_areas(areas, each.concepts, shared))
        sums = {}
        for pairing in range(len(pairings)):
            for name, shape in shapes.items():
                nothing = [np.zeros(0, np.int64)] * (len(shape) + 2)
                *places, values = (
                    np.concatenate(parts) for parts in zip(nothing, *entries[pairing, name], strict=True)
                )
                sums[f"{name} {pairing}"] = Sum(values, at=tuple(places), shape=(block_counts[pairing], *shape))
        return sums

    block_counts = [int(blocks.max()) + 1 for _, blocks in pairings]
    state = yield Pass(data, update, encoder.needs, load=load)
    return [
        Counts(state[f"shared {n}"], state[f"active {n}"], state[f"labelled {n}"], rule) for n in range(len(pairings))
    ]


def _visible(masks: SampleMasks) -> SampleMasks:
    """Without concepts that cropping or resizing has removed."""
    present = masks.planes.any((1, 2))
    return masks if present.all() else SampleMasks(masks.concepts[present], masks.planes[present])
