"""A manifest with one row for each sample."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from conceptgauge.arrays import Array
from conceptgauge.data.dataset import Data, Unreadable
from conceptgauge.data.framing import Resize
from conceptgauge.data.readers.annotations import class_labels, concept_labels
from conceptgauge.data.readers.arguments import Names, reader
from conceptgauge.data.readers.paths import locate
from conceptgauge.errors import InputError, suggestion
from conceptgauge.files.tables import check_filled, check_unique, find_name, numbers_in, read_table
from conceptgauge.labels import Types
from conceptgauge.options import ExistingPath, Size


@reader
def table(
    path: ExistingPath,
    *,
    image: str | None = None,
    text: str | None = None,
    features: Names | None = None,
    label: str | None = None,
    class_names: Names | None = None,
    concepts: Names | None = None,
    concept_types: Types = None,
    group: str | None = None,
    id: str | None = None,
    split: str | None = None,
    images: ExistingPath | None = None,
    size: Size | None = None,
    resize: Resize | None = None,
    unreadable: Unreadable = "error",
) -> Data:
    """A table of images, texts or tabular features. Give one of `image`, `text` and `features`.

    Args:
        image: The column of file names.
        text: The column of texts.
        features: The columns that make up a float32 input, in the model's order. `x*` stands for all columns that
            start with x and have no other role, in the table's order.
        label: The column of classes: names, or indices from 0.
        class_names: The classes, in the order of the model's outputs. Default: the names, sorted.
        concepts: The columns of concept labels; `*` works as for `features`.
        concept_types: The type of all concepts, or of some by name. Default: from the values.
        group: The column whose equal values mark counterfactuals of each other.
        id: The column that names the samples. Default: `id`, if there is one.
        split: Keep the rows with this value in the column `split`.
        images: The folder that the files' names start from. Default: the table's.
    """
    file, notes = Path(path), list[str]()
    if sum(option is not None for option in (image, text, features)) != 1:
        raise InputError("table needs exactly one of image, text and features, to name the input's columns.")
    roles = [name for name in (image, text, label, group, id, split and "split") if name]
    free = [name for name in (id or "id", image, text, group) if name]
    rows = read_table(file, required=roles, text=[label, "split"] if label else ["split"], verbatim=free)
    taken = {*roles, *free, "split"}
    # Classes and categories come from the whole table, so that every split numbers them alike.
    labels, names = (None, None) if label is None else class_labels(rows[label], class_names, file, notes)
    truth = None
    if concepts is not None:
        columns = _columns(concepts, rows, taken | set(features or ()), file)
        truth, taken = concept_labels(rows[columns], concept_types, file), taken | set(columns)
    kept = _rows_of_split(rows, split, file)
    rows = rows[kept]
    check_filled(rows, [name for name in (image, text, group) if name], file)
    if key := (id or "id") if (id or "id") in rows else image:
        check_unique(rows, [key], file)
    inputs: Any
    if image is not None:
        inputs = locate(Path(images or file.parent), rows[image], file, unreadable)
    else:
        inputs = (
            rows[text].tolist() if features is None else _features(rows, _columns(features, rows, taken, file), file)
        )
    return Data(
        inputs,
        labels=None if labels is None else labels[kept],
        class_names=names or class_names,
        concepts=None if truth is None else truth.select(kept),
        groups=None if group is None else rows[group].to_numpy(str),
        ids=rows[key].tolist() if key else [f"line {line}" for line in rows.index],
        size=size,
        resize=resize,
        unreadable=unreadable,
    ).noting(notes)


def _rows_of_split(rows: pd.DataFrame, split: str | None, file: Path) -> Array:
    if rows.empty:
        raise InputError(f"{file} has no rows.")
    if split is None:
        return np.ones(len(rows), bool)
    check_filled(rows, ["split"], file)
    kept: Array = (rows["split"].str.casefold() == split.casefold()).to_numpy(bool)
    if not kept.any():
        raise InputError(f"{file} has no row in the split {split!r}. {suggestion(split, rows['split'].unique())}")
    return kept


def _columns(patterns: Sequence[str], rows: pd.DataFrame, taken: set[str], file: Path) -> list[str]:
    chosen = []
    for pattern in patterns:
        named = find_name(pattern, rows.columns)
        free = (name for name in rows.columns if name not in taken)
        found = [named] if named else [name for name in free if fnmatchcase(name.casefold(), pattern.casefold())]
        if not found:
            raise InputError(f"{file} has no column {pattern!r}. {suggestion(pattern, rows.columns)}")
        chosen += found
    return list(dict.fromkeys(chosen))


def _features(rows: pd.DataFrame, columns: Sequence[str], file: Path) -> Array:
    if not columns:
        raise InputError("features names no column.")
    with np.errstate(over="ignore"):
        values = np.stack([numbers_in(rows, name, file) for name in columns], axis=1).astype(np.float32)
    if len(gaps := np.argwhere(~np.isfinite(values))):
        row, column = gaps[0]
        raise InputError(
            f"{file}, line {rows.index[row]}, column {columns[column]!r}: a feature must be a finite number."
        )
    return values
