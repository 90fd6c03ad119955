"""Broden, the data set of Network Dissection (Bau et al. 2017)."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from PIL import Image

from conceptgauge.data.dataset import Data, Unreadable
from conceptgauge.data.framing import Frame, Resize
from conceptgauge.data.images import check_mask, read_mask
from conceptgauge.data.masks import MaskSource, SampleMasks
from conceptgauge.data.readers.arguments import Names, reader
from conceptgauge.data.readers.lists import positions
from conceptgauge.data.readers.paths import locate
from conceptgauge.errors import InputError, listing, suggestion
from conceptgauge.files.tables import check_filled, check_unique, ids_in, numbers_in, read_table
from conceptgauge.utilities.arrays import Array
from conceptgauge.utilities.options import ExistingPath, Size


@reader
def broden(
    path: ExistingPath,
    *,
    categories: Names | None = None,
    split: Literal["train", "val", "all"] = "all",
    index: str = "index.csv",
    size: Size | None = None,
    resize: Resize | None = None,
    unreadable: Unreadable = "error",
) -> Data:
    """A Broden folder, such as broden1_224. Images with no label in the chosen categories stay.

    Args:
        path: The folder with index.csv, label.csv, category.csv and images.
        categories: Which of color, object, part, material, scene and texture to read. Default: all.
        split: The images that the index marks as `train` or `val`, or `all`.
        index: The name of the folder's list of images.
        size: The network's input size, a number or (height, width). Default: the model's own.
        resize: `stretch` or `center_crop`. Default: the model's own, else `stretch`.
        unreadable: `error` stops at an image that cannot be read; `skip` leaves such images out and counts them.

    Examples:
        >>> data = cg.data.broden("broden1_224", categories=["object", "part"], split="val")  # doctest: +SKIP
        >>> data.has("masks")  # doctest: +SKIP
        True
    """
    root = Path(path)
    labels, rows = read_tables(root, categories, index)
    if split != "all":
        rows = rows[positions(rows, "split", ["train", "val"], root / index) == (split == "val")]
    if rows.empty:
        raise InputError(f"{root / index} has no images in the {split} split.")
    return Data(
        locate(root / "images", rows["image"], root / index, unreadable),
        masks=_BrodenMasks(labels, rows, root / index),
        ids=rows["image"].tolist(),
        size=size,
        resize=resize,
        orientation="stored",
        unreadable=unreadable,
    )


def read_tables(root: Path, categories: Sequence[str] | None, index: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Every label's name and primary category by number, and the index with each image's `layers`.

    The primary category is the chosen one in which a label covers most; it is NaN for a label in none of them.
    """
    known = read_table(root / "category.csv", required=["name"], verbatim=["name"])["name"].dropna().tolist()
    for category in categories or ():
        if category not in known:
            raise InputError(f"{root} has no category {category!r}. {suggestion(category, known)}")
    chosen = [category for category in known if categories is None or category in categories]
    if not chosen:
        raise InputError(f"No category of {root} is chosen. Choose from: {listing(known)}.")
    labels = _numbered(root / "label.csv", "name")
    coverage = []
    for category in chosen:
        members = _numbered(file := root / f"c_{category}.csv", "coverage")
        positions(members, "number", labels["number"].tolist(), file)
        coverage.append(members.assign(coverage=numbers_in(members, "coverage", file), category=category))
    largest = pd.concat(coverage).sort_values("coverage", kind="stable").drop_duplicates("number", keep="last")
    primary = largest.set_index("number")["category"]
    rows = read_table(root / index, required=("image", "split", "sh", "sw", *chosen), text=("image", "split", *known))
    check_unique(rows, ["image"], root / index)
    cells = rows[chosen].fillna("").to_numpy(object).tolist()
    # An index that went through pandas has its scene numbers as 83.0.
    rows["layers"] = [
        [layer.strip().removesuffix(".0") for layer in ";".join(row).split(";") if layer.strip()] for row in cells
    ]
    return labels.set_index("number")[["name"]].assign(category=primary).sort_index(), rows


def _numbered(path: Path, column: str) -> pd.DataFrame:
    table = read_table(path, required=("number", column), verbatim=["name"])
    check_unique(table, ["number"], path)
    check_filled(table, [column], path)
    return table.assign(number=ids_in(table, "number", path))


class _BrodenMasks(MaskSource):
    default_union = "netdissect"

    def __init__(self, labels: pd.DataFrame, rows: pd.DataFrame, index: Path) -> None:
        chosen = labels.dropna(subset="category")
        self.names, self.categories = chosen["name"].tolist(), chosen["category"].tolist()
        self._concept_of = {number: concept for concept, number in enumerate(chosen.index.tolist())}
        self._known = {0, *labels.index.tolist()}
        self._layers: list[list[str]] = rows["layers"].tolist()
        self._sizes = list(zip(ids_in(rows, "sw", index).tolist(), ids_in(rows, "sh", index).tolist(), strict=True))
        names = []
        for line, layers in zip(rows.index, self._layers, strict=True):
            names += [layer for layer in layers if not layer.isdecimal()]
            if unknown := [layer for layer in layers if layer.isdecimal() and int(layer) not in self._known]:
                raise InputError(f"{index}, line {line}: the label {unknown[0]} is not in label.csv.")
        self._files = dict(zip(names, locate(index.parent / "images", names, index), strict=True))

    def check(self, index: int, original: tuple[int, int]) -> None:
        for layer in self._layers[index]:
            if not layer.isdecimal():
                check_mask(self._files[layer], self._sizes[index])

    def read(self, index: int, frame: Frame, size: tuple[int, int]) -> SampleMasks:
        regions = self._regions(index, frame, size)
        return SampleMasks.union(((self._concept_of[n], plane) for n, plane in regions if n in self._concept_of), size)

    def _regions(self, index: int, frame: Frame, size: tuple[int, int]) -> Iterator[tuple[int, Array]]:
        for layer in self._layers[index]:
            if layer.isdecimal():
                yield int(layer), np.ones(size, bool)
                continue
            colours = np.asarray(read_mask(self._files[layer], self._sizes[index]).convert("RGB"), dtype=np.int32)
            numbers = colours[..., 0] + 256 * colours[..., 1]
            # A label that shrinks to nothing still shows that the image was annotated in its category.
            present = np.flatnonzero(np.bincount(numbers.ravel())).tolist()
            if unknown := [number for number in present if number not in self._known]:
                raise InputError(f"the mask {self._files[layer]} holds labels not in label.csv: {listing(unknown)}")
            seen = frame.mask(Image.fromarray(numbers), size)
            yield from ((number, seen == number) for number in present if number)
