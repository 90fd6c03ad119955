"""From the MODEL and DATA of `conceptgauge evaluate` to the tables of a config, whose paths hold in any folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from conceptgauge.data.images import IMAGE_SUFFIXES, find_files
from conceptgauge.data.readers.texts import JSON_LINES, json_lines
from conceptgauge.errors import InputError, listing
from conceptgauge.files.tables import find_name, read_table
from conceptgauge.utilities.options import existing_path

_TABLES = (
    ".csv",
    ".tsv",
    ".xlsx",
    ".xlsm",
    ".xls",
    ".ods",
    ".parquet",
    ".pq",
    ".json",
    ".jsonl",
    ".ndjson",
    ".npy",
    ".npz",
)
_INPUT_COLUMNS = ("image", "text", "sentence", "review", "filename", "file", "path")
_LABEL_COLUMNS = ("label", "class", "target")
_NO_FEATURES = ("id", "split", "group")


def model_table(source: str, weights: Path | None) -> dict[str, Any]:
    """The [model] table for a MODEL argument."""
    file, _, function = source.rpartition(":")
    if file.endswith(".py"):
        source = f"{_written(existing_path(file))}:{function}"
    elif source.startswith("hf:") and Path(source[3:]).expanduser().is_dir():
        source = f"hf:{Path(source[3:]).expanduser().resolve()}"
    if weights is None:
        return {"source": source}
    return {"source": source, "weights": _written(existing_path(weights))}


def data_table(
    given: Path, inputs: Sequence[str], label: str | None, subgroups: Sequence[str] = (), *, wants_texts: bool = False
) -> dict[str, Any]:
    """`inputs`, `label` and `subgroups` name columns. If the run `wants_texts`, JSON Lines without labels is text."""
    path = existing_path(given).resolve()
    suffix = path.suffix.lower()
    if path.name.lower().endswith(JSON_LINES) and not (label or subgroups) and len(inputs) < 2:
        column = {"column": inputs[0]} if inputs else {}
        if suffix == ".gz" or _holds_texts(path, column.get("column"), wants_texts):
            return {"format": "text", "path": _written(path), **column}
    if path.is_file() and suffix in _TABLES:
        return {"format": "table", "path": _written(path)} | _columns(path, inputs, label, subgroups)
    if inputs or label or subgroups:
        raise InputError(f"--input, --label and --subgroup name a table's columns, and {given} is not a table.")
    if path.is_dir():
        suffixes = {file.suffix.lower() for file in find_files(path)}
        has_only_texts = ".txt" in suffixes and suffixes.isdisjoint(IMAGE_SUFFIXES)
        return {"format": "text" if has_only_texts else "folder", "path": _written(path)}
    if suffix in IMAGE_SUFFIXES:
        raise InputError(f"{given} is one image. Give a folder of them.")
    return {"format": "conllu" if suffix == ".conllu" else "text", "path": _written(path)}


def _holds_texts(path: Path, column: str | None, wants_texts: bool) -> bool:
    """Going by its first line."""
    try:
        _, first = next(json_lines(path))
    except (InputError, StopIteration):  # a table may have another encoding
        return False
    if not isinstance(first, dict) or isinstance(first.get(column or "messages"), list):
        return True
    has_roles = any(find_name(name, first) for name in (*_LABEL_COLUMNS, "group"))
    return wants_texts and (column or "text") in first and not has_roles


def concept_tables(dictionaries: Sequence[str], **listed: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The [concepts] tables of some dictionaries; and the options of concepts to discover, from repeatable flags."""
    discovery = {key: values if len(values) > 1 else values[0] for key, values in listed.items() if values}
    place = {"layer": discovery["layer"]} if isinstance(discovery.get("layer"), str) else {}
    tables = {}
    ids = [path.partition("/")[2] if path.startswith("saelens:") else "" for path in dictionaries]
    for number, (path, id) in enumerate(zip(dictionaries, ids, strict=True), 1):
        written = path if path.startswith(("hf:", "saelens:")) else _written(existing_path(path))
        name = id if id and ids.count(id) == 1 else f"sae_{number}"
        tables[name if len(dictionaries) > 1 else "sae"] = {"kind": "sae", "path": written, **place}
    return tables, {} if tables and discovery == place else discovery


def word_options(file: Path, image_text_model: str | None) -> dict[str, str]:
    """The options of the kind `words`, but for the layer."""
    options = {"words": _written(existing_path(file))}
    if image_text_model is not None:
        options["image_text_model"] = model_table(image_text_model, None)["source"]
    return options


def _written(path: Path) -> str:
    """The whole path, with ~ for the home folder, whose name would tell who ran it."""
    path, home = path.resolve(), Path.home().resolve()
    return str("~" / path.relative_to(home)) if path.is_relative_to(home) else str(path)


def _columns(path: Path, inputs: Sequence[str], label: str | None, subgroups: Sequence[str]) -> dict[str, Any]:
    rows = read_table(path, required=[name for name in (*inputs, label, *subgroups) if name and "*" not in name])
    label = label or _first_present(_LABEL_COLUMNS, rows)
    roles: dict[str, Any] = {"label": label} if label else {}
    if group := find_name("group", rows.columns):
        roles["group"] = group
    if subgroups:
        roles["subgroups"] = list(subgroups)
    if not inputs:
        inputs = _input_columns(path, rows.drop(columns=list(subgroups)), label)
    if len(inputs) > 1 or "*" in inputs[0] or rows[inputs[0]].dtype.kind == "f":
        return {"features": list(inputs)} | roles
    is_image = rows[inputs[0]].dropna().str.lower().str.endswith(tuple(IMAGE_SUFFIXES)).mean() > 0.5
    return {"image" if is_image else "text": inputs[0]} | roles


def _input_columns(path: Path, rows: pd.DataFrame, label: str | None) -> list[str]:
    if named := _first_present(_INPUT_COLUMNS, rows):
        return [named]
    others = [name for name in rows.columns if name != label and name.casefold() not in _NO_FEATURES]
    are_numbers = [rows[name].dtype.kind == "f" for name in others]
    if len(others) == 1 or (others and all(are_numbers) and label):
        return others
    raise InputError(
        f"{path}: it is not clear which of the columns {listing(rows.columns, 12)} the model takes. "
        "Name it with --input, and the labels with --label."
    )


def _first_present(names: Sequence[str], rows: pd.DataFrame) -> str | None:
    return next(filter(None, (find_name(name, rows.columns) for name in names)), None)
