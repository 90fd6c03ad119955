"""CUB-200-2011 (Wah et al. 2011)."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from conceptgauge.data.dataset import Data, Unreadable
from conceptgauge.data.framing import Resize
from conceptgauge.data.labels import ConceptLabels
from conceptgauge.data.readers.annotations import PER_CLASS
from conceptgauge.data.readers.arguments import reader
from conceptgauge.data.readers.lists import positions, read_columns, read_matrix, read_names, rows_for
from conceptgauge.data.readers.paths import first_existing, locate
from conceptgauge.errors import InputError, count_of, suggestion
from conceptgauge.files.tables import check_unique, find_name
from conceptgauge.utilities.arrays import Array
from conceptgauge.utilities.options import ExistingPath, Size

# The attributes of Koh et al. 2020, counted from 0. They came from an unseeded split, so cannot be recomputed.
_KOH_112 = (
    1, 4, 6, 7, 10, 14, 15, 20, 21, 23, 25, 29, 30, 35, 36, 38, 40, 44, 45, 50, 51, 53, 54, 56, 57, 59, 63, 64, 69, 70,
    72, 75, 80, 84, 90, 91, 93, 99, 101, 106, 110, 111, 116, 117, 119, 125, 126, 131, 132, 134, 145, 149, 151, 152,
    153, 157, 158, 163, 164, 168, 172, 178, 179, 181, 183, 187, 188, 193, 194, 196, 198, 202, 203, 208, 209, 211, 212,
    213, 218, 220, 221, 225, 235, 236, 238, 239, 240, 242, 243, 244, 249, 253, 254, 259, 260, 262, 268, 274, 277, 283,
    289, 292, 293, 294, 298, 299, 304, 305, 308, 309, 310, 311,
)  # fmt: skip
_CLASS_SHARES = "attributes/class_attribute_labels_continuous.txt"
_NOT_VISIBLE = 1


@reader
def cub(
    path: ExistingPath,
    *,
    split: Literal["train", "test", "all"] = "test",
    classes: Sequence[int | str] | None = None,
    attributes: Literal["class", "majority", "image", "none"] | None = None,
    attribute_set: Literal[112, 312] = 112,
    min_certainty: Literal[1, 2, 3, 4] = 2,
    crop: Literal["box"] | None = None,
    size: Size | None = None,
    resize: Resize | None = None,
    unreadable: Unreadable = "error",
) -> Data:
    """CUB-200-2011: species, boxes, parts and attributes. A label is the class id less 1.

    Args:
        path: The folder CUB_200_2011, or the one that holds it.
        split: `train` or `test`, as train_test_split.txt gives them, or `all`.
        classes: Keep only these species, by their ids or names in classes.txt, and number them from 0 in this order.
            That is for a model with an output for each of them. Default: all.
        attributes: `class`: present in at least half of the class, by the data set's own class table. `majority`: the
            vote over the class's training images (Koh et al. 2020). `image`: each image's own labels. `none`: no
            concepts. Default: `class` if its files are there.
        attribute_set: The 112 attributes of Koh et al. 2020, or all 312.
        min_certainty: With `image`, less certain labels are missing: 1 not visible, 2 guess, 3 probable, 4 definite.
        crop: `box` crops each image to the bird's bounding box first.
        size: The network's input size, a number or (height, width). Default: the model's own.
        resize: `stretch` or `center_crop`. Default: the model's own, else `stretch`.
        unreadable: `error` stops at an image that cannot be read; `skip` leaves such images out and counts them.

    Examples:
        >>> data = cg.data.cub("CUB_200_2011", crop="box")  # doctest: +SKIP
        >>> len(data.concepts.names), len(data.landmark_names)  # doctest: +SKIP
        (112, 15)
    """
    root = first_existing("CUB's images.txt", Path(path) / "images.txt", Path(path) / "CUB_200_2011/images.txt").parent
    files, species = read_names(root / "images.txt"), read_names(root / "classes.txt")
    if species.index.tolist() != list(range(1, len(species) + 1)):
        raise InputError(f"{root / 'classes.txt'} must number its classes from 1, without gaps.")
    labels = _codes(root / "image_class_labels.txt", "class", species.index.tolist(), files.index)
    training = _codes(root / "train_test_split.txt", "is_training", [0, 1], files.index) == 1
    kept = {"train": training, "test": ~training, "all": np.ones_like(training)}[split]
    chosen = _chosen_species(species, classes)
    kept = kept & np.isin(labels, chosen)
    if not kept.any():
        raise InputError(f"{root} has no images{'' if classes is None else ' of these classes'} in the {split} split.")
    images = files.index[kept]
    boxes = None
    if (box_file := root / "bounding_boxes.txt").exists() or crop:
        boxes = rows_for(read_columns(box_file, ("image", "x", "y", "width", "height")), images, box_file).to_numpy()
    landmarks, part_names = _parts(root / "parts", images) if (root / "parts").exists() else (None, None)
    truth = None
    name_files = (
        root / "attributes/attributes.txt",
        root / "attributes.txt",
        root.absolute().parent / "attributes.txt",
    )
    if attributes is None and (root / _CLASS_SHARES).exists() and any(file.exists() for file in name_files):
        attributes = "class"
    if attributes not in (None, "none"):
        names = read_names(name_file := first_existing("CUB's attributes.txt", *name_files))
        if attribute_set == 112 and len(names) != 312:
            raise InputError(f"{name_file} lists {len(names)} attributes, not 312. Set attribute_set = 312 to use all.")
        columns = list(_KOH_112 if attribute_set == 112 else range(len(names)))
        note = PER_CLASS
        if attributes == "class":
            values = (read_matrix(root / _CLASS_SHARES, len(species), names.tolist()) >= 50)[labels]
        else:
            present, certainty = _image_attributes(root, files.index, names.index)
            if attributes == "majority":
                values = _majority(present[training], certainty[training], labels[training], len(species))[labels]
            else:
                values = np.where(certainty >= min_certainty, present, np.nan)
                unsure = count_of(int(np.isnan(values[kept][:, columns]).sum()), "attribute label")
                note = f"Counted as missing: {unsure} with a certainty below {min_certainty}, or with no line."
        truth = ConceptLabels.binary(names.iloc[columns].tolist(), values[kept][:, columns], note)
    return Data(
        locate(root / "images", files[kept], root / "images.txt", unreadable),
        labels=pd.Index(chosen).get_indexer(labels[kept]),
        class_names=species.iloc[chosen].tolist(),
        concepts=truth,
        landmarks=landmarks,
        landmark_names=part_names,
        boxes=boxes,
        ids=files[kept].tolist(),
        crop=crop,
        size=size,
        resize=resize,
        orientation="stored",
        unreadable=unreadable,
    )


def _chosen_species(species: pd.Series, classes: Sequence[int | str] | None) -> list[int]:
    """Their places in classes.txt. A name may be given without its number."""
    if classes is None:
        return list(range(len(species)))
    places: dict[str, int] = {}
    for place, name in enumerate(species):
        places |= {str(place + 1): place, name: place, name.partition(".")[2]: place}
    chosen: list[int] = []
    for wanted in map(str, classes):
        name = find_name(wanted, places)
        if name is None:
            raise InputError(f"CUB has no class {wanted!r}. Its ids start at 1. {suggestion(wanted, species)}")
        if places[name] in chosen:
            raise InputError(f"classes lists {species.iloc[places[name]]} twice.")
        chosen.append(places[name])
    return chosen


def _codes(path: Path, name: str, known: list[int], images: pd.Index) -> Array:
    table = read_columns(path, ("image", name))
    return np.asarray(rows_for(table.assign(code=positions(table, name, known, path)), images, path)["code"])


def _parts(folder: Path, images: pd.Index) -> tuple[Array, list[str]]:
    names, path = read_names(folder / "parts.txt"), folder / "part_locs.txt"
    table = read_columns(path, ("image", "part", "x", "y", "visible"))
    check_unique(table, ["image", "part"], path)
    rows_for(table.drop_duplicates("image"), images, path)
    image, part = images.get_indexer(table["image"]), positions(table, "part", names.index.tolist(), path)
    seen = (positions(table, "visible", [0, 1], path) == 1) & (image >= 0)
    landmarks = np.full((len(images), len(names), 2), np.nan)
    landmarks[image[seen], part[seen]] = table[["x", "y"]].to_numpy()[seen]
    return landmarks, names.tolist()


def _image_attributes(root: Path, images: pd.Index, attributes: pd.Index) -> tuple[Array, Array]:
    """images x attributes: whether each is present, and how certain that is (0 where there is no line)."""
    path = root / "attributes/image_attribute_labels.txt"
    # The published file has a stray field before the time on some lines.
    table = read_columns(path, ("image", "attribute", "is_present", "certainty"), extra_fields=True)
    check_unique(table, ["image", "attribute"], path)
    table = table[table["image"].isin(images)]
    place = images.get_indexer(table["image"]), positions(table, "attribute", attributes.tolist(), path)
    present, certainty = np.zeros((2, len(images), len(attributes)), np.int8)
    present[place] = positions(table, "is_present", [0, 1], path)
    certainty[place] = positions(table, "certainty", [1, 2, 3, 4], path) + 1
    return present, certainty


def _majority(present: Array, certainty: Array, labels: Array, classes: int) -> Array:
    """Votes for absent do not count where the part was not visible, and a tie is present, as in the authors' code."""
    lead = np.zeros((classes, present.shape[1]), np.int64)
    np.add.at(lead, labels, np.where(present == 1, 1, np.where(certainty > _NOT_VISIBLE, -1, 0)))
    trained = np.bincount(labels, minlength=classes) > 0
    return np.where(trained[:, None], lead >= 0, np.nan)
