"""Which masks each image is compared with, and a batch's masks as one stack."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from conceptgauge.core import Bootstrap, Context, Data, Resamples
from conceptgauge.data.masks import SampleMasks
from conceptgauge.protocol.chance.samples import partners
from conceptgauge.utilities.arrays import Array
from conceptgauge.utilities.tensors import on_device

WHOLE = -1
"""Stands for a concept in the mask of all an image's pixels that are not void."""
_WAITING_PIXELS = 2**26


@dataclass(frozen=True, eq=False)
class Pairing:
    """For every sample: whose masks it meets, and in which block it is counted. The blocks are what is resampled."""

    partners: Sequence[int]
    blocks: Sequence[int]

    @classmethod
    def of(cls, context: Context, *, is_shuffled: bool, most_blocks: int = 32) -> Self:
        """For the evaluated data. A group of samples, or of copies, stays in one block, and is shuffled as one."""
        bootstrap = context.bootstrap
        blocks = context.random("blocks").permutation(bootstrap.units)[bootstrap.groups] % most_blocks
        if is_shuffled:
            others = partners(context.random("shuffled masks"), len(blocks), groups=bootstrap.groups)
            return cls(others.tolist(), blocks.tolist())
        return cls(range(len(blocks)), blocks.tolist())

    def resamples(self, context: Context) -> Resamples:
        """The resamples of its blocks."""
        return Resamples(Bootstrap(max(self.blocks) + 1, context.random.seed, label="blocks"), context.device)


@dataclass(frozen=True, eq=False)
class MaskBatch:
    """Masks in the order of the images that meet them. Each tensor has a row for each mask.

    Attributes:
        planes: masks x height x width.
        images: The row of the batch that meets it.
        blocks: Where it is counted.
        concepts: Its concept, or `WHOLE`.
        wholes: The row of the `WHOLE` mask that it came with.
        areas: How many pixels it has.
    """

    planes: Tensor
    images: Tensor
    blocks: Tensor
    concepts: Tensor
    wholes: Tensor
    areas: Tensor

    @classmethod
    def of(cls, meetings: Sequence[tuple[int, int, SampleMasks]]) -> Self:
        """From (row of the batch, block, masks)."""
        planes: list[Array] = []
        facts = []
        for image, block, masks in meetings:
            whole = len(planes)
            counted = np.ones(masks.planes.shape[1:], bool) if masks.void is None else ~masks.void
            for concept, plane in zip([WHOLE, *masks.concepts], [counted, *masks.planes], strict=True):
                planes.append(plane)
                facts.append((image, block, concept, whole, np.count_nonzero(plane)))
        return cls(torch.from_numpy(np.stack(planes)), *torch.from_numpy(np.array(facts, np.int64).T.copy()))

    def to(self, device: torch.device) -> Self:
        """The same on a device."""
        return type(self)(*(on_device(part, device) for part in vars(self).values()))


class MaskReader:
    """A pass's `load`: the masks that its samples meet. Each pairing's blocks follow those of the one before."""

    def __init__(self, data: Data, size: tuple[int, int], pairings: Sequence[Pairing]) -> None:
        self.data = data
        self.block_counts = [max(pairing.blocks) + 1 for pairing in pairings]
        self._size = size
        self._pairings = pairings
        self._most_waiting = _WAITING_PIXELS // math.prod(size) if len(pairings) > 1 else 0
        self._waiting: dict[int, SampleMasks] = {}

    def __call__(self, samples: Array) -> MaskBatch:
        meetings = []
        for image, sample in enumerate(samples.tolist()):
            for number, pairing in enumerate(self._pairings):
                block = sum(self.block_counts[:number]) + pairing.blocks[sample]
                meetings.append((image, block, self._masks_at(pairing.partners[sample])))
        return MaskBatch.of(meetings)

    def _masks_at(self, sample: int) -> SampleMasks:
        """A second pairing meets each mask again. Until then it waits as bits, which saves decoding it."""
        packed = self._waiting.pop(sample, None)
        if packed is not None:
            return replace(packed, planes=np.unpackbits(packed.planes, axis=2, count=self._size[1]).view(bool))
        masks = visible(self.data.masks_at(sample, self._size))
        if len(self._waiting) < self._most_waiting:
            self._waiting[sample] = replace(masks, planes=np.packbits(masks.planes, axis=2))
        return masks


def visible(masks: SampleMasks) -> SampleMasks:
    """Without the empty masks, such as those that cropping has removed."""
    is_present = masks.planes.any((1, 2))
    return SampleMasks(masks.concepts[is_present], masks.planes[is_present], masks.void)
