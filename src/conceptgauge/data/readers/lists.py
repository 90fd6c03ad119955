"""The space-separated lists that CUB, CelebA and AwA2 come with."""

import io
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from conceptgauge.errors import InputError, count_of, listing
from conceptgauge.files.tables import check_filled, check_unique, numbers_in
from conceptgauge.files.text import read_text
from conceptgauge.utilities.arrays import Array


def read_names(path: Path) -> pd.Series:
    """Lines of `number name`, as names by rising number."""
    names: dict[int, str] = {}
    for line, text in enumerate(read_text(path).split("\n"), 1):
        if text.strip():
            entry = re.fullmatch(r"(\d{1,18})\s+(.+)", text.strip())
            if entry is None or int(entry[1]) in names:
                raise InputError(f"{path}, line {line}: expected a new number and a name, got {text[:60]!r}.")
            names[int(entry[1])] = entry[2]
    if not names:
        raise InputError(f"{path} is empty.")
    return pd.Series(names, dtype=object).sort_index()


def read_columns(
    path: Path, names: Sequence[str], *, skip: int = 0, text_key: bool = False, extra_fields: bool = False
) -> pd.DataFrame:
    """Lines of numbers after `skip` lines, indexed by line number. With `text_key` the first field is a name."""
    text = read_text(path)
    try:
        table = pd.read_csv(
            io.StringIO(text.lstrip()),
            sep=r"\s+",
            header=None,
            skiprows=skip,
            usecols=range(len(names)) if extra_fields else None,
            dtype={0: str} if text_key else None,
            skip_blank_lines=False,
            low_memory=False,
        ).dropna(how="all")
    except ValueError as error:
        raise InputError(f"{path}: expected {len(names)} fields on each line ({str(error).strip()}).") from error
    if table.shape[1] != len(names):
        raise InputError(f"{path}: expected {len(names)} fields on each line, got {table.shape[1]}.")
    first_line = text.count("\n", 0, len(text) - len(text.lstrip())) + skip + 1
    table = table.set_axis(list(names), axis=1).set_axis(table.index + first_line)
    check_filled(table, names, path)
    for name in names[text_key:]:
        if table[name].dtype.kind not in "iuf":
            table[name] = numbers_in(table, name, path)
    return table


def rows_for(table: pd.DataFrame, images: Sequence[object], path: Path) -> pd.DataFrame:
    """The one row of each image, found by the table's `image` column."""
    check_unique(table, ["image"], path)
    indexed = table.set_index("image")
    if len(absent := pd.Index(images).difference(indexed.index)):
        raise InputError(f"{path} has no line for {count_of(len(absent), 'image')}: {listing(absent)}.")
    return indexed.loc[list(images)]


def positions(table: pd.DataFrame, name: str, known: Sequence[object], path: Path) -> Array:
    """Where each of a column's values stands among the known ones."""
    found: Array = pd.Index(known).get_indexer(table[name])
    if len(unknown := np.flatnonzero(found < 0)):
        line, value = table.index[unknown[0]], table[name].iloc[unknown[0]]
        raise InputError(f"{path}, line {line}: {name} is {value}; expected one of {listing(known)}.")
    return found


def read_matrix(path: Path, classes: int, attributes: Sequence[str]) -> Array:
    """One line for each class, with one number for each attribute."""
    matrix: Array = read_columns(path, attributes).to_numpy(float)
    if len(matrix) != classes:
        raise InputError(f"{path} has {count_of(len(matrix), 'line')}; expected {classes}, one for each class.")
    return matrix
