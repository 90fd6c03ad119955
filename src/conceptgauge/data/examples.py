"""Reading the examples of concepts, from folders, text files or samples."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from conceptgauge.data.dataset import Data
from conceptgauge.data.images import find_files, find_images
from conceptgauge.data.inputs import Item
from conceptgauge.errors import InputError
from conceptgauge.files.text import read_text
from conceptgauge.utilities.arrays import Array


class Joined(Data):
    """Several data sets end to end, so that one pass serves them all. `parts` has each one's sample indices."""

    def __init__(self, members: Sequence[Data]) -> None:
        self._places = [(member, sample) for member in members for sample in range(len(member))]
        super().__init__(np.arange(len(self._places)))
        self.parts = np.split(np.arange(len(self)), np.cumsum([len(member) for member in members])[:-1])
        self._from_dataset = any(member.is_dataset for member in members)

    @property
    def is_dataset(self) -> bool:
        return self._from_dataset

    def id(self, sample: int) -> str:
        member, index = self._places[sample]
        return member.id(index)

    def item(self, sample: int) -> Item:
        member, index = self._places[sample]
        return member.item(index)

    def activations_at(self, sample: int) -> dict[str, Tensor]:
        member, index = self._places[sample]
        return member.activations_at(index)


def read_examples(groups: Sequence[tuple[str, Any]], *, like: Data) -> tuple[Data, list[Array]]:
    """Groups of examples as one data set, so that one pass serves them all; and each group's indices in it.

    Args:
        groups: Each group's name, with the `Path` of a folder or of a text file of lines, or with its samples.
        like: The data whose sort of input, and whose framing, the examples have.
    """
    joined = Joined([_read_group(name, source, like) for name, source in groups])
    return joined, joined.parts


def _read_group(name: str, source: Any, like: Data) -> Data:
    model_input = like.item(0)
    if isinstance(source, Path) and isinstance(model_input, str):
        files = [file for file in find_files(source) if file.suffix.lower() == ".txt"] if source.is_dir() else [source]
        source = [line.strip() for file in files for line in read_text(file).splitlines() if line.strip()]
    elif isinstance(source, Path):
        source = find_images(source)
    data = (source if isinstance(source, Data) else Data(source)).framed_by(like.framing)
    data.notes = like.notes  # what comes up in reading the examples is told with the run's data
    if len(data) < 2:
        raise InputError(f"{name!r} has {len(data)} examples; it needs at least 2, and 50 or more are usual.")
    found, wanted = getattr(data.item(0), "shape", None), getattr(model_input, "shape", None)
    if found is not None and wanted is not None and found != wanted:
        raise InputError(
            f"the examples of {name!r} have shape {tuple(found)}, but the data's samples have {tuple(wanted)}."
        )
    return data
