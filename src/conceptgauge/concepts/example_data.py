"""Reading the examples of concepts, from folders, text files or samples."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from conceptgauge.data.dataset import Data
from conceptgauge.data.images import find_images
from conceptgauge.data.inputs import Item
from conceptgauge.errors import InputError
from conceptgauge.files.text import read_text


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


def example_groups(examples: Any) -> dict[str, Any]:
    """Each concept's name and source."""
    if isinstance(examples, Mapping) and examples:
        return {str(name): source for name, source in examples.items()}
    if not isinstance(examples, Path) or not examples.is_dir():
        raise InputError("`examples` must be a folder, or a dict from each concept's name to its samples.")
    entries = sorted(entry for entry in examples.iterdir() if not entry.name.startswith((".", "__MACOSX")))
    groups = {entry.name: entry for entry in entries if entry.is_dir()}
    groups = groups or {entry.stem: entry for entry in entries if entry.suffix.lower() == ".txt"}
    if not groups:
        raise InputError(
            f"{examples} has no concepts. Put each concept's images in a subfolder, or its texts in NAME.txt."
        )
    return groups


def read_examples(name: str, source: Any, *, like: Data) -> Data:
    """Examples of the same sort, and framed in the same way, as the data `like`."""
    model_input = like.item(0)
    if isinstance(source, Path) and isinstance(model_input, str):
        files = sorted(source.rglob("[!.]*.[tT][xX][tT]")) if source.is_dir() else [source]
        source = [line.strip() for file in files for line in read_text(file).splitlines() if line.strip()]
    elif isinstance(source, Path):
        source = find_images(source)
    data = (source if isinstance(source, Data) else Data(source)).framed_by(like.framing)
    if len(data) < 2:
        raise InputError(f"{name!r} has {len(data)} examples; it needs at least 2, and 50 or more are usual.")
    found, wanted = getattr(data.item(0), "shape", None), getattr(model_input, "shape", None)
    if found is not None and wanted is not None and found != wanted:
        raise InputError(
            f"the examples of {name!r} have shape {tuple(found)}, but the data's samples have {tuple(wanted)}."
        )
    return data
