"""Derm7pt (Kawahara et al. 2019): skin lesions with the seven-point checklist."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import pandas as pd

from conceptgauge.data.dataset import Data, Unreadable
from conceptgauge.data.framing import Resize
from conceptgauge.data.labels import ConceptLabels
from conceptgauge.data.readers.annotations import concept_labels
from conceptgauge.data.readers.arguments import Names, reader
from conceptgauge.data.readers.lists import positions
from conceptgauge.data.readers.paths import first_existing, locate
from conceptgauge.errors import InputError
from conceptgauge.files.cells import value_key
from conceptgauge.files.tables import check_filled, check_unique, numbers_in, read_table
from conceptgauge.utilities.options import ExistingPath, Size

_CRITERIA = (
    "pigment_network",
    "streaks",
    "pigmentation",
    "regression_structures",
    "dots_and_globules",
    "blue_whitish_veil",
    "vascular_structures",
)
_SPLIT_FILES = {"train": "train_indexes.csv", "val": "valid_indexes.csv", "test": "test_indexes.csv"}
# The rare values that the data set's paper merges.
_MERGED: dict[str, dict[str, tuple[str, ...]]] = {
    "pigmentation": {
        "regular": ("diffuse regular", "localized regular"),
        "irregular": ("diffuse irregular", "localized irregular"),
    },
    "regression_structures": {"present": ("blue areas", "white areas", "combinations")},
    "vascular_structures": {
        "regular": ("arborizing", "comma", "hairpin", "within regression", "wreath"),
        "irregular": ("dotted", "linear irregular"),
    },
}


@reader
def derm7pt(
    path: ExistingPath,
    *,
    split: Literal["train", "val", "test", "all"] = "test",
    grouped: bool = True,
    view: Literal["derm", "clinic"] = "derm",
    subgroups: Names = (),
    size: Size | None = None,
    resize: Resize | None = None,
    unreadable: Unreadable = "error",
) -> Data:
    """Derm7pt's release folder. The diagnoses, sorted, are the classes; the seven criteria are categorical concepts.

    Args:
        path: The release folder, which holds meta and images. Saved activations need no images.
        split: `train`, `val` or `test`, as the release's index files give them, or `all`.
        grouped: Merge rare values as the data set's paper does, leaving five diagnoses.
        view: `derm` for the dermoscopic photograph, `clinic` for the clinical one.
        subgroups: Columns of meta.csv, such as `sex` or `location`, whose subgroups each get their own scores.
        size: The network's input size, a number or (height, width). Default: the model's own.
        resize: `stretch` or `center_crop`. Default: the model's own, else `stretch`.
        unreadable: `error` stops at an image that cannot be read; `skip` leaves such images out and counts them.

    Examples:
        >>> data = cg.data.derm7pt("release_v0")  # doctest: +SKIP
        >>> len(data.class_names), len(data.concepts.names)  # doctest: +SKIP
        (5, 7)
    """
    root = Path(path)
    meta = first_existing("Derm7pt's meta.csv", root / "meta/meta.csv", root / "meta.csv")
    cases, truth, diagnoses = read_cases(meta, split, grouped=grouped, further=subgroups)
    check_filled(cases, [view], meta)
    folder = root / "images"
    return Data(
        locate(folder, cases[view], meta, unreadable) if folder.exists() else [folder / name for name in cases[view]],
        labels=cases["diagnosis"],
        class_names=diagnoses,
        concepts=truth,
        subgroups=cases[list(dict.fromkeys(subgroups))],
        ids=cases[view].tolist(),
        size=size,
        resize=resize,
        unreadable=unreadable,
    )


def read_cases(
    meta: Path, split: str, *, grouped: bool, further: Sequence[str] = ()
) -> tuple[pd.DataFrame, ConceptLabels, list[str]]:
    """A split's rows and concept labels, and the diagnoses. Every split has the categories of the whole table."""
    columns = ("diagnosis", *_CRITERIA, "derm", "clinic", *further)
    cases = read_table(meta, required=columns, text=columns)
    check_filled(cases, ["diagnosis"], meta)
    for name in ("diagnosis", *_CRITERIA):
        cases[name] = cases[name].map(value_key, na_action="ignore")
    if grouped:
        cases["diagnosis"] = cases["diagnosis"].map(_diagnosis_group)
        cases = cases.replace(
            {name: {old: new for new, olds in groups.items() for old in olds} for name, groups in _MERGED.items()}
        )
    truth = concept_labels(cases[list(_CRITERIA)], "categorical", meta)
    diagnoses = sorted(cases["diagnosis"].unique())
    if split != "all":
        listed = read_table(file := meta.with_name(_SPLIT_FILES[split]), required=["indexes"])
        check_unique(listed, ["indexes"], file)
        kept = positions(listed.assign(indexes=numbers_in(listed, "indexes", file)), "indexes", range(len(cases)), file)
        cases, truth = cases.iloc[kept], truth.select(kept)
    if cases.empty:
        raise InputError(f"{meta} has no cases in the {split} split.")
    return cases, truth, diagnoses


def _diagnosis_group(diagnosis: str) -> str:
    groups = ("basal cell carcinoma", "melanoma", "nevus", "seborrheic keratosis")
    return next((group for group in groups if group in diagnosis), "miscellaneous")
