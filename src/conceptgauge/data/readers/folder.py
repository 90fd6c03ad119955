"""A folder of images, with annotations from tables and from a folder of label images."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from conceptgauge.arrays import Array
from conceptgauge.data.dataset import Data, Unreadable
from conceptgauge.data.framing import Frame, Resize
from conceptgauge.data.images import IMAGE_SUFFIXES, Orientation, find_files, read_mask
from conceptgauge.data.masks import MaskSource, SampleMasks
from conceptgauge.data.readers.annotations import (
    by_image,
    class_labels,
    concept_labels,
    read_landmarks,
    table_by_image,
)
from conceptgauge.data.readers.arguments import Names, reader
from conceptgauge.data.readers.paths import first_existing, locate
from conceptgauge.errors import InputError, count_of, listing
from conceptgauge.files.tables import check_filled, check_unique, ids_in, read_table
from conceptgauge.labels import Types
from conceptgauge.options import ExistingPath, Size

_OTHER_PICTURES = (".heic", ".heif", ".avif", ".jp2", ".jxl", ".dcm", ".svg", ".psd", ".dng", ".cr2", ".nef")


@reader
def folder(
    path: ExistingPath,
    *,
    labels: ExistingPath | None = None,
    class_names: Names | None = None,
    concepts: ExistingPath | None = None,
    concept_types: Types = None,
    landmarks: ExistingPath | None = None,
    masks: ExistingPath | None = None,
    mask_names: ExistingPath | None = None,
    size: Size | None = None,
    resize: Resize | None = None,
    orientation: Orientation | None = None,
    unreadable: Unreadable = "error",
) -> Data:
    """The images at any depth below a folder. Its subfolders are the classes, in sorted order.

    Args:
        path: The folder of images.
        labels: A table of `image` and `label`, to use instead of the subfolders.
        class_names: The classes, in the order of the model's outputs.
        concepts: A table of `image` and one column for each concept.
        concept_types: The type of all concepts, or of some by name. Default: from the values.
        landmarks: A table of `image`, `landmark`, `x`, `y` and, optionally, `visible`.
        masks: A folder with a PNG of label ids for each image, under the same relative path.
        mask_names: A table of `id`, `name` and, optionally, `category`. Default: labels.csv in or beside `masks`.
        size: The network's input size, a number or (height, width). Default: the model's own.
        resize: `stretch` or `center_crop`. Default: the model's own, else `stretch`.
        orientation: Whether annotations are on the `upright` picture or on the `stored` pixels of an image with an EXIF
            rotation. Default: such an image is refused if it has annotations.
        unreadable: `error` stops at an image that cannot be read; `skip` leaves such images out and counts them.

    Example:
        >>> from pathlib import Path
        >>> from PIL import Image
        >>> for bird in ("wren", "tern"):
        ...     Path("photos", bird).mkdir(parents=True)
        ...     Image.new("RGB", (64, 48)).save(f"photos/{bird}/1.png")
        >>> data = cg.data.folder("photos", size=32)
        >>> data.class_names, data.item(0).size
        (['tern', 'wren'], (32, 32))
    """
    root, notes = Path(path), list[str]()
    if mask_names is not None and masks is None:
        raise InputError("mask_names needs masks, the folder of label images.")
    images = _images(root, None if masks is None else Path(masks), notes)
    ids = [image.relative_to(root).as_posix() for image in images]
    classes: Array | list[str | None] | None
    if labels is None:
        classes, names = _subfolder_labels(ids, class_names, root, notes)
    else:
        table, matched = table_by_image(Path(labels), images, notes, required=["label"], text=["label"])
        listed, names = class_labels(table["label"], class_names, Path(labels), notes)
        classes = by_image(listed, matched, len(images), -1)
    truth = None
    if concepts is not None:
        table, matched = table_by_image(Path(concepts), images, notes)
        if labels is not None and Path(labels).samefile(concepts):
            table = table.drop(columns=[name for name in table if name.casefold() == "label"])
        truth = concept_labels(table, concept_types, Path(concepts))
        truth = replace(truth, values=by_image(truth.values, matched, len(images), np.nan))
    points, point_names = (None, None) if landmarks is None else read_landmarks(Path(landmarks), images, notes)
    return Data(
        images,
        labels=classes,
        class_names=names,
        concepts=truth,
        landmarks=points,
        landmark_names=point_names,
        masks=None if masks is None else _LabelImages(Path(masks), mask_names, ids, root),
        ids=ids,
        size=size,
        resize=resize,
        orientation=orientation,
        unreadable=unreadable,
    ).noting(notes)


def _images(root: Path, masks: Path | None, notes: list[str]) -> list[Path]:
    files = list(find_files(root))
    if masks is not None and masks.resolve().is_relative_to(root.resolve()):
        inside = root / masks.resolve().relative_to(root.resolve())
        files = [file for file in files if not file.is_relative_to(inside)]
    images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    if not images:
        raise InputError(f"{root} holds no images apart from any masks. These are read: {', '.join(IMAGE_SUFFIXES)}.")
    if others := [file.name for file in files if file.suffix.lower() in _OTHER_PICTURES]:
        notes.append(f"Left out {count_of(len(others), 'picture')} in formats that are not read: {listing(others)}.")
    return images


def _subfolder_labels(
    ids: Sequence[str], class_names: Sequence[str] | None, root: Path, notes: list[str]
) -> tuple[list[str | None] | None, list[str] | None]:
    folders = [name.partition("/")[0] if "/" in name else None for name in ids]
    present = sorted({name for name in folders if name is not None})
    if present and (loose := folders.count(None)):
        notes.append(f"No class for {count_of(loose, 'image')} directly in {root}, beside the class folders.")
    if class_names is None and all(map(str.isdecimal, present)) and present != sorted(present, key=int):
        notes.append(f"The classes are in text order ({listing(present)}). Set class_names for another order.")
    return folders if present else None, list(class_names or present) or None


class _LabelImages(MaskSource):
    def __init__(self, masks: Path, names: Path | str | None, ids: Sequence[str], root: Path) -> None:
        beside = (masks / "labels.csv", masks.absolute().parent / "labels.csv")
        path = Path(names or first_existing("the names of the masks' ids, and mask_names is not set", *beside))
        table = read_table(path, required=("id", "name"), text=["category"], verbatim=["name"])
        check_unique(table, ["id"], path)
        check_filled(table, ["name"], path)
        table = table.assign(id=ids_in(table, "id", path)).sort_values("id")
        codes, distinct = pd.factorize(table["name"])  # ids that share a name are one concept
        self.names = list(distinct)
        kinds = table.drop_duplicates("name").get("category", pd.Series([np.nan] * len(distinct), dtype=object))
        self.categories = [kind if isinstance(kind, str) else "concept" for kind in kinds]
        self._concept_of = dict(zip(map(int, table["id"]), codes.tolist(), strict=True))
        wanted = pd.Index([name.rpartition(".")[0] + ".png" for name in ids])
        if wanted.has_duplicates:
            raise InputError(f"Two images in {root} would share the mask {wanted[wanted.duplicated()][0]}.")
        self._files = locate(masks, wanted, root)

    def read(self, index: int, frame: Frame, size: tuple[int, int]) -> SampleMasks:
        file = self._files[index]
        image = read_mask(file, frame.original)
        ids: Array = frame.mask(image, size)
        if ids.ndim == 3:
            if image.mode.startswith("RGB") and (ids[..., :3] != ids[..., :1]).any():
                raise InputError(f"the mask {file} holds colours; expected ids, in a greyscale or palette PNG")
            ids = ids[..., 0]
        return SampleMasks.of_ids(ids, self._concept_of, file)
