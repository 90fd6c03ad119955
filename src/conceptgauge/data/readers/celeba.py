"""CelebA (Liu et al. 2015), in its aligned form."""

from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from conceptgauge.data.dataset import Data, Unreadable
from conceptgauge.data.framing import Resize
from conceptgauge.data.labels import ConceptLabels
from conceptgauge.data.readers.arguments import reader
from conceptgauge.data.readers.lists import positions, read_columns, rows_for
from conceptgauge.data.readers.paths import first_existing, locate_images
from conceptgauge.errors import InputError, count_of, suggestion
from conceptgauge.files.tables import check_filled, check_unique, find_name, numbers_in, read_table
from conceptgauge.files.text import read_text
from conceptgauge.utilities.options import ExistingPath, Size

_PARTITIONS = {"train": 0, "val": 1, "valid": 1, "test": 2, 0: 0, 1: 1, 2: 2}
_LANDMARKS = ("lefteye", "righteye", "nose", "leftmouth", "rightmouth")


@reader
def celeba(
    path: ExistingPath,
    *,
    split: Literal["train", "val", "valid", "test", "all", 0, 1, 2] = "test",
    label: str | None = None,
    images: ExistingPath | None = None,
    size: Size | None = None,
    resize: Resize | None = None,
    unreadable: Unreadable = "error",
) -> Data:
    """CelebA's 40 attributes and five landmarks, from the original .txt lists or their .csv copies.

    Args:
        path: The folder with the lists, such as list_attr_celeba.txt, and the images.
        split: `train`, `val` (or `valid`) or `test`, or their numbers in list_eval_partition, or `all`.
        label: The attribute that is the class, and so not a concept. Default: there are no classes.
        images: The folder of aligned images. Default: img_align_celeba.
        size: The network's input size, a number or (height, width). Default: the model's own.
        resize: `stretch` or `center_crop`. Default: the model's own, else `stretch`.
        unreadable: `error` stops at an image that cannot be read; `skip` leaves such images out and counts them.

    Examples:
        >>> data = cg.data.celeba("celeba", label="Smiling")  # doctest: +SKIP
        >>> data.class_names  # doctest: +SKIP
        ['not Smiling', 'Smiling']
    """
    root = Path(path)
    if (root / "celeba").is_dir() and not any(place.exists() for place in _places(root, "list_attr_celeba")):
        root /= "celeba"  # where torchvision puts it
    table = _read(file := first_existing("CelebA's attributes", *_places(root, "list_attr_celeba")))
    check_unique(table, ["image"], file)
    if split != "all":
        partition = _read(split_file := first_existing("CelebA's splits", *_places(root, "list_eval_partition")))
        partition = partition.assign(split=positions(partition, partition.columns[-1], [0, 1, 2], split_file))
        table = table[rows_for(partition, table["image"], split_file)["split"].to_numpy() == _PARTITIONS[split]]
    if table.empty:
        raise InputError(f"{root} has no images in the {split} split.")
    names, files = table.columns.drop("image").tolist(), table["image"].tolist()
    present = {name: positions(table, name, [-1, 0, 1], file) == 2 for name in names}
    target = None if label is None else find_name(label, names)
    if label is not None and target is None:
        raise InputError(f"{file} has no attribute {label!r}. {suggestion(label, names)}")
    concepts = [name for name in names if name != target]
    landmarks = None
    if point_file := next((place for place in _places(root, "list_landmarks_align_celeba") if place.exists()), None):
        points = rows_for(_read(point_file), files, point_file)
        columns = [f"{name}_{axis}" for name in _LANDMARKS for axis in "xy"]
        if absent := [name for name in columns if name not in points]:
            raise InputError(f"{point_file} has no column {absent[0]!r}.")
        landmarks = np.stack([numbers_in(points, name, point_file) for name in columns], axis=1).reshape(-1, 5, 2)
    aligned = "img_align_celeba"
    folders = (root / aligned / aligned, root / aligned, root / "Img" / aligned, root / f"{aligned}_png")
    folder = Path(images or first_existing("CelebA's aligned images", *folders))
    notes: list[str] = []
    return Data(
        locate_images(folder, files, file, unreadable, notes),
        labels=None if target is None else present[target],
        class_names=None if target is None else [f"not {target}", target],
        concepts=ConceptLabels.binary(concepts, np.stack([present[name] for name in concepts], axis=1)),
        landmarks=landmarks,
        landmark_names=None if landmarks is None else _LANDMARKS,
        ids=files,
        size=size,
        resize=resize,
        orientation="stored",
        unreadable=unreadable,
    ).noting(notes)


def _places(root: Path, stem: str) -> list[Path]:
    return [root / f"{stem}.txt", root / "Anno" / f"{stem}.txt", root / "Eval" / f"{stem}.txt", root / f"{stem}.csv"]


def _read(path: Path) -> pd.DataFrame:
    """A list as a table with the column `image`. The originals start with a count and a header, but for the splits."""
    if path.suffix == ".csv":
        table = read_table(path, required=["image_id"], verbatim=["image_id"])
        check_filled(table, table.columns, path)
        return table.rename(columns={"image_id": "image"})
    count, header, *_ = (*read_text(path).lstrip().split("\n", 2), "")
    if not count.strip().isdecimal():
        return read_columns(path, ("image", "partition"), text_key=True)
    table = read_columns(path, ("image", *header.split()), skip=2, text_key=True)
    if len(table) != int(count):
        raise InputError(f"{path} lists {count_of(len(table), 'image')}, but its first line says {int(count):,}.")
    return table
