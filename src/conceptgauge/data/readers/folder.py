"""A folder of images, with annotations from tables and from a folder of label images."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from conceptgauge.data.dataset import Data, Unreadable
from conceptgauge.data.framing import Resize
from conceptgauge.data.images import IMAGE_SUFFIXES, Orientation, find_files
from conceptgauge.data.labels import Types, check_distinct
from conceptgauge.data.readers.annotations import by_image, class_labels, concept_labels, read_landmarks, table_by_image
from conceptgauge.data.readers.arguments import Names, reader
from conceptgauge.data.readers.label_images import LabelImages
from conceptgauge.errors import InputError, count_of, listing, printable
from conceptgauge.files.tables import Missing, without_missing
from conceptgauge.utilities.arrays import Array
from conceptgauge.utilities.options import ExistingPath, Size

_OTHER_PICTURES = (".heic", ".heif", ".avif", ".jp2", ".jxl", ".dcm", ".svg", ".psd", ".dng", ".cr2", ".nef")


@reader
def folder(
    path: ExistingPath,
    *,
    labels: ExistingPath | None = None,
    class_names: Names | None = None,
    concepts: ExistingPath | None = None,
    concept_types: Types = None,
    missing: Missing = (),
    landmarks: ExistingPath | None = None,
    masks: ExistingPath | None = None,
    mask_names: ExistingPath | None = None,
    size: Size | None = None,
    resize: Resize | None = None,
    bits: int | None = None,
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
        missing: Further values that mean unknown among the labels and concept labels, such as CheXpert's -1.
        landmarks: A table of `image`, `landmark`, `x`, `y` and, optionally, `visible`; or of `image`, with `NAME_x` and
            `NAME_y` for each landmark.
        masks: A folder with a PNG of label ids or colours for each image, under the same relative path.
        mask_names: A table of `name`, with `id` or with `r`, `g` and `b`, and optionally `category`. The id 255 is void
            unless it has another name. Default: labels.csv in or beside `masks`.
        size: The network's input size, a number or (height, width). Default: the model's own.
        resize: `stretch` or `center_crop`. Default: the model's own, else `stretch`.
        bits: How many bits of 16-bit images are in use, such as 12. Default: all, with a warning if they are dark.
        orientation: Whether annotations are on the `upright` picture or on the `stored` pixels of an image with an EXIF
            rotation. Default: such an image is refused if it has annotations.
        unreadable: `error` stops at an image that cannot be read; `skip` leaves such images out and counts them.

    Examples:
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
        table, matched = table_by_image(Path(labels), root, images, notes, required=["label"], text=["label"])
        table = without_missing(table, missing, Path(labels), keep_text=True)
        listed, names = class_labels(table["label"], class_names, Path(labels), notes)
        classes = by_image(listed, matched, len(images), -1)
    truth = None
    if concepts is not None:
        table, matched = table_by_image(Path(concepts), root, images, notes)
        if labels is not None and Path(labels).samefile(concepts):
            table = table.drop(columns=[name for name in table if name.casefold() == "label"])
        truth = concept_labels(table, concept_types, Path(concepts), missing)
        truth = replace(truth, values=by_image(truth.values, matched, len(images), np.nan))
    points, point_names = (None, None) if landmarks is None else read_landmarks(Path(landmarks), root, images, notes)
    return Data(
        images,
        labels=classes,
        class_names=names,
        concepts=truth,
        landmarks=points,
        landmark_names=point_names,
        masks=None if masks is None else LabelImages(Path(masks), mask_names, ids, root),
        ids=ids,
        size=size,
        resize=resize,
        bits=bits,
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
    folders = [printable(name.partition("/")[0]) if "/" in name else None for name in ids]
    present = sorted({name for name in folders if name is not None})
    if class_names is None:
        check_distinct(present, f"The folder {root}", ", or list the class_names")
    if present and (loose := folders.count(None)):
        notes.append(f"No class for {count_of(loose, 'image')} directly in {root}, beside the class folders.")
    if class_names is None and all(map(str.isdecimal, present)) and present != sorted(present, key=int):
        notes.append(f"The classes are in text order ({listing(present)}). Set class_names for another order.")
    return folders if present else None, list(class_names or present) or None
