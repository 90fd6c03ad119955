"""Animals with Attributes 2 (Xian et al. 2018)."""

from pathlib import Path
from typing import Literal

import numpy as np

from conceptgauge.data.dataset import Data, Unreadable
from conceptgauge.data.framing import Resize
from conceptgauge.data.images import find_images
from conceptgauge.data.labels import ConceptLabels
from conceptgauge.data.readers.annotations import PER_CLASS
from conceptgauge.data.readers.arguments import reader
from conceptgauge.data.readers.lists import read_matrix, read_names
from conceptgauge.data.readers.paths import first_existing
from conceptgauge.errors import InputError, count_of, listing
from conceptgauge.files.text import read_text
from conceptgauge.utilities.options import ExistingPath, Size


@reader
def awa2(
    path: ExistingPath,
    *,
    split: Literal["all", "seen", "unseen", "train", "test"] = "all",
    size: Size | None = None,
    resize: Resize | None = None,
    unreadable: Unreadable = "error",
) -> Data:
    """AwA2's 50 classes, in the order of classes.txt, each with its 85 binary attributes.

    Args:
        path: The folder Animals_with_Attributes2, or the one that holds it.
        split: `seen` and `unseen` are the classes in trainclasses.txt and testclasses.txt. The data set does not split
            its images; `test` is every fifth image of each class, and `train` the rest.
        size: The network's input size, a number or (height, width). Default: the model's own.
        resize: `stretch` or `center_crop`. Default: the model's own, else `stretch`.
        unreadable: `error` stops at an image that cannot be read; `skip` leaves such images out and counts them.

    Examples:
        >>> data = cg.data.awa2("Animals_with_Attributes2", split="unseen")  # doctest: +SKIP
        >>> len(data.concepts.names)  # doctest: +SKIP
        85
    """
    places = (Path(path) / "predicates.txt", Path(path) / "Animals_with_Attributes2/predicates.txt")
    root = first_existing("AwA2's predicates.txt", *places).parent
    classes, names = read_names(root / "classes.txt").tolist(), read_names(root / "predicates.txt").tolist()
    matrix = read_matrix(matrix_file := root / "predicate-matrix-binary.txt", len(classes), names)
    if not np.isin(matrix, (0, 1)).all():
        raise InputError(f"{matrix_file} holds values other than 0 and 1.")
    chosen, notes = classes, []
    if split in ("seen", "unseen"):
        chosen = read_text(file := root / ("trainclasses.txt" if split == "seen" else "testclasses.txt")).split()
        if unknown := [name for name in chosen if name not in classes]:
            raise InputError(f"{file} names classes that are not in classes.txt: {listing(unknown)}.")
    elif split != "all":
        notes.append("AwA2 has no official split of its images: every fifth of each class is taken as the test split.")
    folder = first_existing("AwA2's images", root / "JPEGImages")
    found = {name: find_images(folder / name) if (folder / name).is_dir() else [] for name in classes if name in chosen}
    if empty := [name for name, images in found.items() if not images]:
        notes.append(f"{folder} has no images of {count_of(len(empty), 'class')}: {listing(empty)}.")
    samples = [
        (image, classes.index(name))
        for name, images in found.items()
        for place, image in enumerate(images)
        if split not in ("train", "test") or (place % 5 == 4) == (split == "test")
    ]
    if not samples:
        raise InputError(f"{folder} has no images in the {split} split.")
    files, labels = map(list, zip(*samples, strict=True))
    return Data(
        files,
        labels=labels,
        class_names=classes,
        concepts=ConceptLabels.binary(names, matrix[labels], PER_CLASS),
        ids=[image.relative_to(folder).as_posix() for image, _ in samples],
        size=size,
        resize=resize,
        unreadable=unreadable,
    ).noting(notes)
