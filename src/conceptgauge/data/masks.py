"""Concept masks: which concepts cover which pixels of a sample."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from PIL import Image

from conceptgauge.data.framing import Frame
from conceptgauge.errors import InputError, listing
from conceptgauge.utilities.arrays import Array, as_array

VOID_ID = 255
VOID = -1
"""Stands for void in the place of a concept's index."""


def is_void_name(name: str) -> bool:
    """Whether a mask of this name marks pixels that do not count."""
    return name.strip("_ ").casefold() in ("void", "ignore", "ignored")


@dataclass(frozen=True, eq=False)
class SampleMasks:
    """The `concepts` in one sample (sorted indices), and their boolean `planes`, which may overlap or be empty.

    `void` marks the pixels that nobody could label, which should count for nothing. It is None if there are none.
    """

    concepts: Array
    planes: Array
    void: Array | None = None

    @classmethod
    def union(cls, regions: Iterable[tuple[int, Array]], size: tuple[int, int]) -> Self:
        """From (concept, boolean plane) pairs; the regions of one concept, or of `VOID`, are joined."""
        joined: dict[int, Array] = {}
        for concept, plane in regions:
            joined[concept] = joined[concept] | plane if concept in joined else plane
        void = joined.pop(VOID, None)
        concepts = sorted(joined)
        planes = np.stack([joined[concept] for concept in concepts]) if joined else np.zeros((0, *size), bool)
        return cls(np.array(concepts, dtype=np.int64), planes, void)

    @classmethod
    def of_ids(cls, ids: Array, concept_of: Mapping[int, int], source: object) -> Self:
        """From one id for each pixel. 0 is unlabelled unless `concept_of` has it; any other id must be there."""
        present = [number for number in np.unique(ids).tolist() if number or number in concept_of]
        if unnamed := [number for number in present if number not in concept_of]:
            raise InputError(f"the mask {source} holds ids that have no name: {listing(unnamed)}")
        return cls.union(((concept_of[number], ids == number) for number in present), (ids.shape[0], ids.shape[1]))


class MaskSource(ABC):
    """The masks of a data set. `categories` has each concept's category, such as object or part."""

    names: Sequence[str]
    categories: Sequence[str]
    default_union: str = "all"

    @abstractmethod
    def read(self, index: int, frame: Frame, size: tuple[int, int]) -> SampleMasks:
        """One sample's masks as `frame` sees them, at `size` (height, width). Called from several threads."""

    def check(self, index: int, original: tuple[int, int]) -> None:  # noqa: B027 (there may be nothing to check)
        """Refuse what shows without decoding. `original` is the (width, height) of the sample's image."""


class ArrayMasks(MaskSource):
    """For each sample, either concepts x height x width of 0 and 1, or height x width of concept indices.

    A negative index is unlabelled. 255 is void, if it has no name or is named so.
    """

    def __init__(self, arrays: Any, names: Sequence[str] | None) -> None:
        self._arrays = arrays
        first = as_array(arrays[0]) if len(arrays) else np.zeros((0, 0, 0))
        if names is None and first.ndim != 3:
            raise InputError("Masks of concept indices need mask_names, with one name for each index from 0.")
        self.names = [str(name) for name in (range(len(first)) if names is None else names)]
        self.categories = ["concept"] * len(self.names)
        self._has_void = len(self.names) <= VOID_ID or is_void_name(self.names[VOID_ID])

    def check(self, index: int, original: tuple[int, int]) -> None:
        self._check_shape(tuple(np.shape(self._arrays[index])), original)

    def _check_shape(self, shape: tuple[int, ...], original: tuple[int, int]) -> None:
        width, height = original
        if shape not in ((height, width), (len(self.names), height, width)):
            raise InputError(
                f"its mask has shape {shape}; expected {(height, width)} of concept indices "
                f"or {(len(self.names), height, width)} of 0 and 1"
            )

    def read(self, index: int, frame: Frame, size: tuple[int, int]) -> SampleMasks:
        array = as_array(self._arrays[index])
        self._check_shape(array.shape, frame.original)
        if array.ndim == 3:
            if array.dtype != bool and not np.isin(array, (0, 1)).all():
                raise InputError("its mask planes hold values other than 0 and 1")
            present = np.flatnonzero(array.any(axis=(1, 2))).tolist()
            return SampleMasks.union(((c, frame.mask(Image.fromarray(array[c] != 0), size)) for c in present), size)
        if array.dtype.kind == "f" and (array != np.rint(array)).any():
            raise InputError("its mask holds fractions or NaN; expected whole concept indices")
        highest = array.max(initial=0, where=array != VOID_ID)
        if highest >= len(self.names):
            raise InputError(f"its mask holds the index {highest}, but there are only {len(self.names)} mask_names")
        labels = frame.mask(Image.fromarray(array.astype(np.int32)), size)
        present = [number for number in np.unique(labels).tolist() if number >= 0]
        concepts = [VOID if number == VOID_ID and self._has_void else number for number in present]
        return SampleMasks.union(zip(concepts, (labels == number for number in present), strict=True), size)
