"""The one reader of every table."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from conceptgauge.errors import InputError, listing, suggestion
from conceptgauge.files.cells import (
    are_image_names,
    as_text,
    as_texts,
    collapsing,
    column_readings,
    comma_numbers,
    name_key,
    plain_numbers,
    readings,
    value_key,
)
from conceptgauge.files.grids import Cells, Column, PackedTexts, grid_table, text_grid, workbook_grid
from conceptgauge.files.records import PARQUET_SUFFIXES, array_table, json_table, parquet_table
from conceptgauge.files.text import check_file, read_text
from conceptgauge.utilities.arrays import Array

Missing: TypeAlias = str | float | Sequence[str | float]
"""Further values that mean unknown."""
ROW_NAMES = "(row names)"
"""Among `verbatim`, this keeps an unnamed first column under that name, so that it stands in for no other."""

_UNNAMED = re.compile(r"(Unnamed: \d+(\.\d+)?)?")
_UNREAD = (".xls", ".ods", ".feather", ".pkl", ".pickle", ".pt", ".pth", ".gz", ".zip", ".numbers")


def read_table(
    path: Path, *, required: Sequence[str] = (), text: Sequence[str] = (), verbatim: Sequence[str] = ()
) -> pd.DataFrame:
    """Read a table. The frame's index is each row's line number in the file, for error messages.

    Columns in `required` must exist; they and those in `text` and `verbatim` are found whatever their case and
    spacing, and are renamed to the spelling given here. Columns in `text` and `verbatim` stay strings. Other
    columns become floats if all their cells are numbers, or yes and no. Missing cells are NaN; in `verbatim`
    columns, which are for ids and free text, only empty cells are missing.

    An unnamed first column, as pandas writes its index, stands in for the first `verbatim` column if that is
    absent, and is dropped otherwise. One of images' names, as in CelebA's lists, is the required one that is absent.
    """
    table = read_cells(path, required or verbatim[:1])
    return tidy_table(table, path, required=required, text=text, verbatim=verbatim)


def read_cells(path: Path, wanted: Sequence[str]) -> pd.DataFrame | Cells:
    """A table as its format gives it. In text and workbooks, the `wanted` columns show where the header is."""
    check_file(path)
    suffix = path.suffix.lower()
    if suffix in _UNREAD:
        raise InputError(f"{path}: {suffix} files are not read. Save the table as CSV, xlsx, Parquet or JSON Lines.")
    if suffix in (".npy", ".npz"):
        return array_table(path)
    if suffix in PARQUET_SUFFIXES:
        return parquet_table(path)
    if suffix in (".json", ".jsonl", ".ndjson"):
        return json_table(read_text(path), path)
    grid = workbook_grid(path, wanted) if suffix in (".xlsx", ".xlsm") else text_grid(read_text(path), path)
    return grid_table(grid, path, wanted)


def tidy_table(
    table: pd.DataFrame | Cells,
    source: Path | str,
    *,
    required: Sequence[str] = (),
    text: Sequence[str] = (),
    verbatim: Sequence[str] = (),
    all_verbatim: bool = False,
) -> pd.DataFrame:
    """What `read_table` does once it has the cells. `source` names the table in messages."""
    if isinstance(table, pd.DataFrame):
        table = Cells(table.columns, [column for _, column in table.items()], table.index)
    named = _named(table, source, required, [*required, *text, *verbatim], verbatim)
    for name in required:
        if name not in named:
            raise InputError(f"{source} has no column {name!r}. {suggestion(name, named)}")
    if all_verbatim:
        verbatim = list(named)
    columns: dict[str, Any] = {}
    undecided, strings = {}, {*text, *verbatim}
    for name, column in named.items():
        cells: Iterable[str]
        if isinstance(column, PackedTexts):
            cells = column
        elif name not in strings and column.dtype.kind in "biuf":
            columns[name] = column.to_numpy(float, na_value=np.nan)
            continue
        else:
            cells = [as_text(cell) for cell in column.tolist()]
        if name in strings:
            columns[name] = _strings(list(cells), verbatim=name in verbatim)
        else:
            undecided[name] = cells
    columns |= _typed(undecided, table.lines, source)
    return pd.DataFrame({name: columns[name] for name in named}, index=table.lines)


def find_name(name: str, known: Iterable[str]) -> str | None:
    """The known name that is `name`, or else the only one that differs from it in case and spacing alone."""
    names = list(known)
    if name in names:
        return name
    alike = [other for other in names if name_key(other) == name_key(name)]
    return alike[0] if len(alike) == 1 else None


def _named(
    table: Cells, source: Path | str, required: Sequence[str], asked: Sequence[str], verbatim: Sequence[str]
) -> dict[str, Column]:
    names = [as_text(name).strip("\ufeff\u200b") for name in table.names]
    for name in dict.fromkeys(asked):
        alike = [other for other in names if name_key(other) == name_key(name) and other not in asked]
        if name not in names and len(alike) > 1:
            raise InputError(f"{source} has several columns that could be {name!r}: {listing(map(repr, alike))}.")
        if name not in names and alike:
            names[names.index(alike[0])] = name
    indexes = 0
    while indexes < len(names) - 1 and _is_index(names[indexes], table.columns[indexes], asked):
        indexes += 1
    keys = [ROW_NAMES] if ROW_NAMES in verbatim else list(verbatim[:1])
    if indexes and are_image_names(list(table.columns[indexes - 1])):
        keys = [name for name in verbatim if name in required and name not in names] or keys
    if indexes and keys and keys[0] not in names:
        indexes -= 1
        names[indexes] = keys[0]
    kept = pd.Index(names[indexes:], dtype=object)
    if "" in kept:
        raise InputError(f"{source}: column {names.index('', indexes) + 1} has values but no name.")
    if kept.has_duplicates:
        raise InputError(f"{source} has two columns named {kept[kept.duplicated()][0]!r}.")
    return dict(zip(kept, table.columns[indexes:], strict=True))


def _is_index(name: str, column: Column, asked: Sequence[str]) -> bool:
    if name == "index" and name not in asked:
        return all(as_text(cell) == str(row) for row, cell in enumerate(column))
    return bool(_UNNAMED.fullmatch(name))


def _strings(cells: Sequence[str], *, verbatim: bool = False) -> Array:
    return np.array([np.nan if cell is None else cell for cell in as_texts(cells, verbatim=verbatim)], dtype=object)


def _typed(columns: Mapping[str, Iterable[str]], lines: pd.Index, source: Path | str) -> dict[str, Array]:
    """Floats where a whole column is numbers. The table as a whole shows whether 1,234 is above a thousand."""
    plain = {name: plain_numbers(list(cells)) for name, cells in columns.items()}
    commas = {name: comma_numbers(list(cells)) for name, cells in columns.items() if plain[name] is None}
    typed = {name: numbers for name, numbers in commas.items() if numbers is not None}
    columns = {name: cells for name, cells in columns.items() if name not in typed}
    spelled = {name: column_readings(cells) for name, cells in columns.items() if plain[name] is None}
    if typed or any("," in cell or "." in cell for found in spelled.values() for cell in found or ()):
        # Only then do the plain columns matter: they show which decimal mark the table uses.
        spelled = {name: column_readings(cells) for name, cells in columns.items()}
    marks = {mark for found in spelled.values() for each in (found or {}).values() if len(each) == 1 for mark in each}
    if typed:
        marks.add(",")
    for name, cells in columns.items():
        found, numbers = spelled.get(name), plain[name]
        if numbers is not None and (found is None or "," not in marks):
            typed[name] = numbers
        elif found is None:
            typed[name] = _strings(list(cells))
        else:
            own = {mark for each in found.values() if len(each) == 1 for mark in each} or marks
            values = {}
            for cell, each in found.items():
                # Decimal commas elsewhere do not prove that 1.234 is above a thousand: programs mix the two.
                settled = len(own) == 1 and (numbers is None or own == {"."})
                if len(each) == 2 and not np.isnan(each["."]) and each["."] != each[","] and not settled:
                    raise InputError(
                        f"{source}, line {lines[list(cells).index(cell)]}, column {name!r}: {cell!r} could be "
                        f"{each['.']:g} or {each[',']:g}. Use a decimal point, and no thousands separator."
                    )
                values[cell] = next((each[mark] for mark in own if mark in each), next(iter(each.values())))
            typed[name] = np.array([values[cell] for cell in cells], dtype=np.float64)
    return typed


def without_missing(
    table: pd.DataFrame, missing: Missing, source: Path | str, *, keep_text: bool = False
) -> pd.DataFrame:
    """The table with NaN for these values, however they are spelt. A column with only numbers left becomes floats."""
    given = [as_text(value) for value in np.array(missing, dtype=object).ravel()]
    if not given:
        return table
    words = set(map(value_key, given))
    numbers = {readings(value).get(".") for value in given} - {None}
    table = table.copy()
    for name, column in table.items():
        if column.dtype.kind == "f":
            table[name] = column.mask(column.isin(numbers))
            continue
        cells = column.dropna().unique()
        if unknown := [cell for cell in cells if value_key(cell) in words or numbers & {*readings(cell).values()}]:
            table[name] = column.mask(column.isin(unknown))
            if not keep_text:
                table[name] = _typed({name: list(map(as_text, table[name]))}, table.index, source)[name]
    return table


def check_filled(table: pd.DataFrame, columns: Iterable[str], source: Path | str) -> None:
    """Refuse an empty cell in any of these columns."""
    for name in columns:
        if len(gaps := table.index[table[name].isna()]):
            raise InputError(f"{source}, line {gaps[0]}: the column {name!r} has no value.")


def check_unique(table: pd.DataFrame, columns: Sequence[str], source: Path | str) -> None:
    """Refuse rows that lack a value in `columns`, or that agree in all of them."""
    check_filled(table, columns, source)
    keys = table[list(columns)]
    if len(repeats := keys[keys.duplicated()]):
        first = repeats.iloc[0]
        what = " and ".join(f"{name} {as_text(value)!r}" for name, value in first.items())
        more = f" In all, {len(repeats):,} rows repeat an earlier one." if len(repeats) > 1 else ""
        lines = listing(keys.index[(keys == first).all(axis=1)])
        raise InputError(f"{source}, lines {lines}: {what} occurs more than once.{more}")


def ids_in(table: pd.DataFrame, name: str, source: Path | str) -> Array:
    """A column that must be whole numbers from 0."""
    numbers = numbers_in(table, name, source)
    if len(odd := table.index[~((numbers >= 0) & (numbers < 2**53) & (numbers == np.rint(numbers)))]):
        raise InputError(f"{source}, line {odd[0]}, column {name!r}: expected a whole number from 0.")
    return numbers.astype(np.int64)


def numbers_in(table: pd.DataFrame, name: str, source: Path | str) -> Array:
    """A column that must be numbers, as floats with NaN for missing."""
    column = table[name]
    if column.dtype.kind not in "biuf":
        for line, cell in column.dropna().items():
            if not readings(as_text(cell)):
                raise InputError(f"{source}, line {line}, column {name!r}: expected a number, got {cell!r}.")
        if pair := collapsing(map(as_text, column.dropna().unique())):
            raise InputError(
                f"{source}, column {name!r}: {pair[0]!r} and {pair[1]!r} look like categories, and would be one "
                "number if they were read as yes or no. Write them as numbers."
            )
        column = tidy_table(table[[name]], source)[name]
    numbers: Array = column.to_numpy(float)
    return numbers
