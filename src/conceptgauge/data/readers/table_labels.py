"""A table's labels: one column of classes or of numbers, or a column for each of a model's outputs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from conceptgauge.data.labels import MINUS_ONE_REMEDY
from conceptgauge.data.readers.annotations import class_labels
from conceptgauge.errors import InputError, count_of, listing
from conceptgauge.files.cells import column_readings
from conceptgauge.files.tables import find_name, numbers_in
from conceptgauge.utilities.arrays import Array

LabelType: TypeAlias = Literal["classes", "numbers"]

_KEEP_NUMBERS = 'If the labels are amounts, set label_type = "numbers".'


def may_hold_fractions(cells: pd.Series) -> bool:
    """Whether every cell of a text column is a number, and one has a fraction with either decimal mark."""
    by_cell = column_readings(cells.dropna().tolist()) or {}
    return any(number % 1 > 0 for by_mark in by_cell.values() for number in by_mark.values())


def has_fractions(column: pd.Series) -> bool:
    """Whether a column was read as numbers, and they are not all whole."""
    return column.dtype.kind == "f" and bool((column % 1 > 0).any())


def classes_in(
    cells: pd.Series, label_type: LabelType | None, class_names: Sequence[str] | None, file: Path, notes: list[str]
) -> tuple[Array, list[str] | None]:
    """Class indices from a text column, and the classes' names if they have any."""
    assumptions: list[str] = []
    labels, names = class_labels(cells, class_names, file, assumptions)
    if names is None and label_type is None:
        assumptions = [f"{assumption} {_KEEP_NUMBERS}" for assumption in assumptions]
    notes += assumptions
    if names is None and (labels < 0).any():
        return np.where(labels < 0, np.nan, labels), None  # a regression model would take -1 for an amount
    return labels, names


def number_labels(
    columns: pd.DataFrame, label_type: LabelType | None, class_names: Sequence[str] | None, file: Path, notes: list[str]
) -> tuple[Array, list[str] | None]:
    """A number for each row, or rows x columns and the columns' names. NaN is unknown."""
    columns, names = _named_outputs(columns, class_names, file)
    values = np.stack([numbers_in(columns, name, file) for name in columns], axis=1)
    is_known = ~np.isnan(values)
    refuse_first(np.isinf(values), columns, file, "a label must be a finite number, or empty if it is unknown.")
    if label_type != "numbers" and np.unique(values[is_known]).tolist() == [-1, 1]:
        doubt = "" if is_known.all() else f" {MINUS_ONE_REMEDY}"
        notes.append(f"{file.name}: the labels -1 and 1 were read as 0 and 1. {_KEEP_NUMBERS}{doubt}")
        values = np.maximum(values, 0)
    if label_type == "classes":
        refuse_first(is_known & ~np.isin(values, (0, 1)), columns, file, "expected 1 or 0, or yes or no.")
    if lines := columns.index[~is_known.all(axis=1)].tolist():
        unknown = count_of(int((~is_known).sum()), "label")
        notes.append(f"{file.name} leaves {unknown} unknown, on lines {listing(lines)}.")
    return (values if names else values[:, 0]), names


def _named_outputs(
    columns: pd.DataFrame, class_names: Sequence[str] | None, file: Path
) -> tuple[pd.DataFrame, list[str] | None]:
    """The columns in the order of the model's outputs, and their names. A lone column has none."""
    count = columns.shape[1]
    if class_names is None:
        return columns, columns.columns.tolist() if count > 1 else None
    if count == 1:
        raise InputError(f"The labels in {file} are one column of numbers, so there are no classes for class_names.")
    if len(class_names) != count:
        raise InputError(f"label names {count} columns of {file}, but there are {len(class_names)} class_names.")
    matched = [find_name(name, columns.columns) for name in class_names]
    if set(matched) == set(columns.columns):
        return columns[matched], list(class_names)
    if any(match not in (None, column) for match, column in zip(matched, columns.columns, strict=True)):
        raise InputError(
            f"class_names has only some of the label columns of {file}, and in other places. "
            "List the columns under label in the order of class_names."
        )
    return columns, list(class_names)


def refuse_first(is_wrong: Array, columns: pd.DataFrame, file: Path, problem: str) -> None:
    """Name the line and column of the first cell that `is_wrong`, if any is."""
    if is_wrong.any():
        row, column = np.argwhere(is_wrong)[0]
        raise InputError(f"{file}, line {columns.index[row]}, column {columns.columns[column]!r}: {problem}")
