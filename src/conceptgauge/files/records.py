"""Tables whose columns are named by their format: JSON records, Parquet and NumPy arrays."""

import json
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import pandas as pd

from conceptgauge.errors import InputError, import_extra, listing
from conceptgauge.files.cells import as_text
from conceptgauge.files.grids import check_archive, check_shape
from conceptgauge.files.text import parse_json
from conceptgauge.utilities.arrays import Array

PARQUET_SUFFIXES = (".parquet", ".pq")


def json_table(text: str, path: Path) -> pd.DataFrame:
    """JSON Lines, indexed by line, or one list of objects, counted from 1."""
    if text.lstrip().startswith("["):
        records = dict(enumerate(parse_json(text, path, pairs=_object), 1))
    else:
        lines = enumerate(text.split("\n"), 1)
        records = {line: parse_json(part, path, line=line, pairs=_object) for line, part in lines if part.strip()}
    if not records:
        raise InputError(f"{path} is empty.")
    for line, record in records.items():
        if not isinstance(record, dict):
            raise InputError(f'{path}, record {line}: expected an object such as {{"id": ...}} for each row.')
    names = list(dict.fromkeys(name for record in records.values() for name in record))
    check_shape(path, len(records), len(names))
    rows = [[record.get(name) for name in names] for record in records.values()]
    return pd.DataFrame(rows, index=list(records), columns=names, dtype=object)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        names = [name for name, _ in pairs]
        raise ValueError(f"the key {max(names, key=names.count)!r} occurs twice in one object.")
    return record


def parquet_table(path: Path) -> pd.DataFrame:
    """A Parquet file, with its rows counted from 1. An index that pandas stored under a name is a column."""
    parquet = import_extra("pyarrow.parquet", "parquet", f"Reading {path.name}")
    try:
        with path.open("rb") as file:
            shape = parquet.read_metadata(file)
            check_shape(path, shape.num_rows, shape.num_columns)
            table = pd.read_parquet(file, dtype_backend="numpy_nullable")  # ids with gaps stay whole numbers
    except InputError:
        raise
    except (OSError, ValueError, NotImplementedError) as error:
        raise InputError(f"{path} is not a readable Parquet file ({error}).") from error
    if not isinstance(table.index, pd.RangeIndex) or table.index.name:
        table = table.reset_index(names=[name or "" for name in table.index.names], allow_duplicates=True)
    return table.set_axis(range(1, len(table) + 1))


def stored_class_names(path: Path) -> dict[str, list[str]]:
    """By column, the names of the classes that Hugging Face's `datasets` wrote into a Parquet file as numbers."""
    if path.suffix.lower() not in PARQUET_SUFFIXES:
        return {}
    metadata = import_extra("pyarrow.parquet", "parquet", f"Reading {path.name}").read_schema(path).metadata
    with suppress(ValueError, TypeError, KeyError, AttributeError):  # another program's file
        features = json.loads(metadata[b"huggingface"])["info"]["features"]
        return {
            column: list(map(str, feature["names"]))
            for column, feature in features.items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        }
    return {}


def array_table(path: Path) -> pd.DataFrame:
    """A matrix or a structured array; or an archive of columns, with at most one matrix and its `columns`."""
    try:
        if zipfile.is_zipfile(path):
            check_archive(path)
            with np.load(path, allow_pickle=False) as archive:
                arrays = {name: np.asarray(archive[name]) for name in archive.files}
        else:
            arrays = {"0": np.load(path, mmap_mode="r", allow_pickle=False)}
    except InputError:
        raise
    except (OSError, ValueError, EOFError, MemoryError, TokenError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} is not a NumPy file of numbers or strings. Arrays of Python objects are never unpickled."
        ) from error
    columns = _columns(arrays, path)
    if len(lengths := {len(column) for _, column in columns}) != 1:
        raise InputError(f"{path}: the arrays must be equally long; their lengths are {listing(sorted(lengths))}.")
    check_shape(path, rows := lengths.pop(), len(columns))
    table = pd.DataFrame(
        {place: column.tolist() for place, (_, column) in enumerate(columns)}, index=range(1, rows + 1)
    )
    return table.set_axis([name for name, _ in columns], axis=1)


def _columns(arrays: dict[str, Array], path: Path) -> list[tuple[str, Array]]:
    matrices = sum(array.ndim == 2 for array in arrays.values())
    names = arrays.pop("columns", None) if matrices else None
    columns: list[tuple[str, Array]] = []
    for key, array in arrays.items():
        if array.ndim == 1:
            fields = array.dtype.names
            columns += [(field, array[field]) for field in fields] if fields else [(key, array)]
        elif array.ndim == 2 and matrices == 1 and (names is None or names.shape == array.shape[1:]):
            check_shape(path, *array.shape)
            columns += zip(map(as_text, range(array.shape[1]) if names is None else names), array.T, strict=True)
        else:
            raise InputError(
                f"{path}: cannot make a table of an array of shape {array.shape}. Save one array for each column, "
                "or one matrix of rows x columns with its column names as `columns`."
            )
    return columns
