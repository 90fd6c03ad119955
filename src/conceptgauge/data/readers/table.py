"""A manifest with one row for each sample."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from conceptgauge.data.dataset import Data, Unreadable
from conceptgauge.data.framing import Resize
from conceptgauge.data.labels import Types
from conceptgauge.data.readers.annotations import concept_labels
from conceptgauge.data.readers.arguments import Names, reader
from conceptgauge.data.readers.paths import locate_images
from conceptgauge.data.readers.table_labels import (
    LabelType,
    classes_in,
    has_fractions,
    may_hold_fractions,
    number_labels,
    refuse_first,
)
from conceptgauge.errors import InputError, suggestion
from conceptgauge.files.cells import readings
from conceptgauge.files.tables import (
    Missing,
    check_filled,
    check_unique,
    find_name,
    numbers_in,
    read_table,
    without_missing,
)
from conceptgauge.files.totals import without_totals
from conceptgauge.utilities.arrays import Array
from conceptgauge.utilities.options import ExistingPath, Size


@reader
def table(
    path: ExistingPath,
    *,
    image: str | None = None,
    text: str | None = None,
    features: Names | None = None,
    label: Names | None = None,
    label_type: LabelType | None = None,
    class_names: Names | None = None,
    concepts: Names | None = None,
    concept_types: Types = None,
    missing: Missing = (),
    group: str | None = None,
    subgroups: Names = (),
    id: str | None = None,
    split: str | int | None = None,
    images: ExistingPath | None = None,
    size: Size | None = None,
    resize: Resize | None = None,
    bits: int | None = None,
    unreadable: Unreadable = "error",
) -> Data:
    """A table of images, texts or tabular features. Give one of `image`, `text` and `features`.

    Args:
        path: The table: CSV, TSV, xlsx, Parquet, JSON Lines, JSON, npy or npz.
        image: The column of file names. A name may lack its extension or its class folder.
        text: The column of texts.
        features: The columns that make up a float32 input, in the model's order. `x*` stands for all columns that start
            with x and have no other role, in the table's order.
        label: The column of classes (names, or indices from 0) or of numbers with fractions, for regression. Several
            columns, where `*` works as for `features`, are one for each of the model's outputs: yes or no for a
            multi-label model, numbers for regression. An empty cell is unknown.
        label_type: `numbers` keeps whole numbers, such as ages, from being read as classes. `classes` refuses
            fractions. Default: from the values.
        class_names: The classes, in the order of the model's outputs. Default: the names, sorted, or the names of
            several label columns.
        concepts: The columns of concept labels; `*` works as for `features`.
        concept_types: The type of all concepts, or of some by name. Default: from the values.
        missing: Further values that mean unknown among the labels and concept labels, such as CheXpert's -1.
        group: The column whose equal values mark counterfactuals of each other.
        subgroups: Columns such as `sex`, whose subgroups each get their own scores. An empty cell is in none.
        id: The column that names the samples. Default: `id`, if there is one.
        split: Keep the rows with this name or number in the column `split`.
        images: The folder that the files' names start from. Default: the table's.
        size: The network's input size, a number or (height, width). Default: the model's own.
        resize: `stretch` or `center_crop`. Default: the model's own, else `stretch`.
        bits: How many bits of 16-bit images are in use, such as 12. Default: all, with a warning if they are dark.
        unreadable: `error` stops at an image that cannot be read; `skip` leaves such images out and counts them.

    Examples:
        >>> birds = {"x1": [0.2, 0.9], "x2": [1.5, 0.3], "bird": ["wren", "tern"], "striped": ["yes", "no"]}
        >>> pd.DataFrame(birds).to_csv("birds.csv", index=False)
        >>> data = cg.data.table("birds.csv", features="x*", label="bird", concepts="striped")
        >>> data.labels, data.class_names
        (array([1, 0]), ['tern', 'wren'])
    """
    file, notes = Path(path), list[str]()
    if sum(option is not None for option in (image, text, features)) != 1:
        raise InputError("table needs exactly one of image, text and features, to name the input's columns.")
    label_patterns = list(label or ())
    if label is not None and not label_patterns:
        raise InputError("label names no column.")
    if label is None and label_type is not None:
        raise InputError("label_type needs label, to name the labels' columns.")
    named_labels = [pattern for pattern in label_patterns if "*" not in pattern]
    roles = [name for name in (image, text, *named_labels, group, id, *subgroups) if name]
    if split is not None:
        roles.append("split")
    free = [name for name in (id or "id", image, text, group) if name]
    free += [name for name in subgroups if name not in (*named_labels, *(features or ()), *(concepts or ()))]
    read = partial(read_table, file, required=roles, verbatim=free)
    class_column = label_patterns[0] if len(label_patterns) == 1 and label_type != "numbers" else None
    rows = read(text=[class_column, "split"] if class_column else ["split"])
    rows = without_totals(rows, file, notes, of_words=[text, image, group, *named_labels])
    taken = {*roles, *free, "split"}
    label_columns = _columns(label_patterns, rows, taken | {*(features or ()), *(concepts or ())}, file)
    taken |= set(label_columns)
    # Classes and categories come from the whole table, so that every split numbers them alike.
    labels, names = None, None
    if label_columns == [class_column]:
        column = without_missing(rows[label_columns], missing, file, keep_text=True)
        cells = column[class_column]
        if label_type is None and class_names is None and may_hold_fractions(cells):
            # Now as numbers, since the other columns may show what 1,234 means.
            column = without_missing(read(text=["split"]).loc[rows.index, label_columns], missing, file)
        if has_fractions(column[class_column]):
            label_type = "numbers"  # also for a split whose own labels happen to be whole
            labels, names = number_labels(column, label_type, class_names, file, notes)
        else:
            labels, names = classes_in(cells, label_type, class_names, file, notes)
    elif label_columns:
        outputs = without_missing(rows[label_columns], missing, file)
        labels, names = number_labels(outputs, label_type, class_names, file, notes)
    truth = None
    if concepts is not None:
        columns = _columns(concepts, rows, taken | set(features or ()), file)
        truth, taken = concept_labels(rows[columns], concept_types, file, missing), taken | set(columns)
    kept = _rows_of_split(rows, split, file)
    rows = rows[kept]
    check_filled(rows, [name for name in (image, text, group) if name], file)
    if image is not None and rows[image].iloc[0].startswith("{'bytes': "):
        raise InputError(
            f"{file} holds the images themselves. Load it with `datasets`, and pass that table to cg.Data."
        )
    key = free[0] if free[0] in rows else image
    if key:
        check_unique(rows, [key], file)
    inputs: Any
    if image is not None:
        inputs = locate_images(Path(images or file.parent), rows[image], file, unreadable, notes)
    elif features is not None:
        inputs = _features(rows[_columns(features, rows, taken, file)], file)
    else:
        inputs = rows[text].tolist()
    data = Data(
        inputs,
        labels=None if labels is None else labels[kept],
        class_names=names or class_names,
        concepts=None if truth is None else truth.select(kept),
        groups=None if group is None else rows[group].to_numpy(str),
        subgroups=rows[list(dict.fromkeys(subgroups))],
        ids=rows[key].tolist() if key else [f"line {line}" for line in rows.index],
        size=size,
        resize=resize,
        bits=bits,
        unreadable=unreadable,
    ).noting(notes)
    return data.with_label_form("numbers") if label_type == "numbers" else data


def _rows_of_split(rows: pd.DataFrame, split: str | int | None, file: Path) -> Array:
    if rows.empty:
        raise InputError(f"{file} has no rows.")
    if split is None:
        return np.ones(len(rows), bool)
    check_filled(rows, ["split"], file)
    names = rows["split"].unique()
    chosen = [name for name in names if _split_key(name) == _split_key(str(split))]
    if not chosen:
        raise InputError(f"{file} has no row in the split {split!r}. {suggestion(str(split), names)}")
    kept: Array = rows["split"].isin(chosen).to_numpy(bool)
    return kept


def _split_key(name: str) -> str | float:
    """pandas writes the split 2 as 2.0 if the column ever had a gap."""
    return readings(name).get(".", name.casefold()) if name[:1].isdigit() else name.casefold()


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


def _features(columns: pd.DataFrame, file: Path) -> Array:
    if columns.empty:
        raise InputError("features names no column.")
    with np.errstate(over="ignore"):
        values = np.stack([numbers_in(columns, name, file) for name in columns], axis=1).astype(np.float32)
    refuse_first(~np.isfinite(values), columns, file, "a feature must be a finite number.")
    return values
