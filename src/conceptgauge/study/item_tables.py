"""What the tables of ready-made images and of ready-made texts have in common."""

import hashlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from conceptgauge.data.images import read_image
from conceptgauge.errors import InputError, listing
from conceptgauge.study.assembly import Draft
from conceptgauge.study.design import Design
from conceptgauge.study.manifest import PanelRow
from conceptgauge.study.selection import Pool
from conceptgauge.study.stimuli import LARGEST, Album

CLASS_COLUMNS = ("label", "model_prediction")


def draft_from_table(
    table: pd.DataFrame, path: Path, design: Design, sources: list[str], content: Callable[[int], Image.Image | str]
) -> Draft:
    """A study whose items are chosen from a table of the model's predictions. `sources` names its rows."""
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
        source=sources.__getitem__,
    )
    draft = Draft(pool, design)
    draft.fingerprints = {"model": None, "data": hashlib.sha256(path.read_bytes()).hexdigest()}
    return draft


def panel_from(picture: Path | str | None, album: Album) -> tuple[PanelRow, ...]:
    """A condition's panel, from the file of its one picture, if it has one."""
    if picture is None:
        return ()
    return (PanelRow(pictures=(album.add(read_image(Path(picture), "upright"), 3 * LARGEST),)),)
