"""What the tables of ready-made images and of ready-made texts have in common."""

import hashlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from conceptgauge.errors import InputError, listing
from conceptgauge.study.assembly import Draft
from conceptgauge.study.design import Design
from conceptgauge.study.selection import Pool

CLASS_COLUMNS = ("label", "model_prediction")


def draft_from_table(
    table: pd.DataFrame,
    path: Path,
    design: Design,
    *,
    content: Callable[[int], Image.Image | str],
    source: Callable[[int], str],
) -> Draft:
    """A study whose items are chosen from a table of the model's predictions."""
    if not set(table["label"]) & set(table["model_prediction"]):
        raise InputError(
            f"{path}: the labels ({listing(table['label'].unique())}) and the model's predictions "
            f"({listing(table['model_prediction'].unique())}) have no class in common. Name the classes alike."
        )
    names = sorted({*table["label"], *table["model_prediction"]})
    if design.classes is not None:  # a table's classes have names only, so 3 is the class called "3"
        design = design.model_copy(update={"classes": tuple(map(str, design.classes))})
    pool = Pool(
        labels=np.array([names.index(name) for name in table["label"]]),
        predictions=np.array([names.index(name) for name in table["model_prediction"]]),
        class_names=names,
        content=content,
        source=source,
    )
    return Draft(pool, design)


def fingerprints_of(path: Path) -> dict[str, str | None]:
    """Those of a study that has a table in place of a model."""
    return {"model": None, "data": hashlib.sha256(path.read_bytes()).hexdigest()}
