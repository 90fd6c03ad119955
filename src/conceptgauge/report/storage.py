"""The run folder's format."""

import csv
import hashlib
import io
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import TypeAdapter, ValidationError

from conceptgauge.errors import InputError, listing
from conceptgauge.files.text import read_json
from conceptgauge.files.writing import csv_bytes, restore
from conceptgauge.options import plain
from conceptgauge.report.gallery import Gallery
from conceptgauge.report.provenance import Provenance
from conceptgauge.results import MetricResults, Result

SCHEMA_VERSION = 1
_COLUMN_TYPES = {"f": "number", "i": "integer", "u": "integer", "b": "boolean"}


@dataclass(frozen=True)
class Contents:
    metrics: Mapping[str, MetricResults]
    provenance: Provenance
    galleries: Sequence[Gallery]
    concept_files: Mapping[str, bytes]


class FileNames:
    """Hands out paths without a suffix that are safe, and distinct even where case is ignored."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def new(self, subfolder: str, name: str) -> str:
        stem = f"{subfolder}/{_file_stem(name)}"
        while stem.casefold() in self._taken:
            stem += "_"
        self._taken.add(stem.casefold())
        return stem


def write(contents: Contents, folder: Path) -> None:
    names = FileNames()

    def store(subfolder: str, name: str, suffix: str, content: bytes) -> str:
        file = names.new(subfolder, name) + suffix
        (folder / subfolder).mkdir(exist_ok=True)
        (folder / file).write_bytes(content)
        return file

    # Main tables come first, so that each keeps its metric's id as its file name.
    tables = [(id, "", metric.table) for id, metric in contents.metrics.items()]
    tables += [
        (id, name, table) for id, metric in contents.metrics.items() for name, table in metric.extra_tables.items()
    ]
    record = {
        "schema_version": SCHEMA_VERSION,
        **asdict(contents.provenance),
        "results": [asdict(result) for metric in contents.metrics.values() for result in metric],
        "tables": [
            {
                "id": id,
                "name": name,
                "file": store("tables", f"{id}_{name}" if name else id, ".csv", csv_bytes(table)),
                "columns": {str(key): _COLUMN_TYPES.get(column.dtype.kind, "text") for key, column in table.items()},
            }
            for id, name, table in tables
        ],
        "concepts": {
            name: store("concepts", name, ".safetensors", file) for name, file in contents.concept_files.items()
        },
    }
    (folder / "report.json").write_text(_json(record), encoding="utf-8")
    if contents.galleries:
        (folder / "pictures.json").write_text(
            _json([asdict(gallery) for gallery in contents.galleries]), encoding="utf-8"
        )


def read(folder: Path) -> Contents:
    path = folder / "report.json"
    if not path.is_file():
        raise InputError(f"{folder} is not a run folder: it has no report.json.")
    record = read_json(path)
    version = record.get("schema_version") if isinstance(record, dict) else None
    if version != SCHEMA_VERSION:
        raise InputError(
            f"{path} has schema_version {version!r}, and this release reads version {SCHEMA_VERSION}. "
            "If a newer release wrote it, upgrade conceptgauge."
        )
    try:
        return _contents(folder, record)
    except InputError:
        raise
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"{folder} is damaged: {'.'.join(map(str, fault['loc']))}: {fault['msg']}.") from error
    except (KeyError, TypeError, ValueError, AttributeError, OSError) as error:
        raise InputError(f"{folder} is damaged: {type(error).__name__}: {error}") from error


def _contents(folder: Path, record: dict[str, Any]) -> Contents:
    results = TypeAdapter(list[Result]).validate_python(record["results"])
    tables: dict[str, dict[str, pd.DataFrame]] = {}
    for entry in record["tables"]:
        content = _read_inside(folder, entry["file"])
        try:
            tables.setdefault(entry["id"], {})[entry["name"]] = _table(content, entry["columns"])
        except (ValueError, TypeError, csv.Error) as error:
            raise InputError(f"{folder / entry['file']} is damaged: {error}") from error
    for result in results:
        if fault := _fault(result, tables):
            raise InputError(f"{folder / 'report.json'} is damaged: {result.score!r} of {result.id!r} has {fault}.")
    metrics = {
        id: MetricResults(tuple(result for result in results if result.id == id), named.pop(""), named)
        for id, named in tables.items()
    }
    pictures = folder / "pictures.json"
    return Contents(
        metrics,
        TypeAdapter(Provenance).validate_python(record),
        TypeAdapter(list[Gallery]).validate_python(read_json(pictures)) if pictures.exists() else (),
        {name: _read_inside(folder, file) for name, file in record["concepts"].items()},
    )


def _fault(result: Result, tables: Mapping[str, Any]) -> str | None:
    if result.id not in tables:
        return "no table"
    if result.dimension not in range(1, 8):
        return f"dimension {result.dimension}"
    return "a reversed interval" if result.interval and result.interval[0] > result.interval[1] + 1e-9 else None


def _read_inside(folder: Path, file: str) -> bytes:
    if not (folder / file).resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{folder / 'report.json'} names {file!r}, which is outside the run folder.")
    return (folder / file).read_bytes()


def _table(content: bytes, columns: Mapping[str, str]) -> pd.DataFrame:
    # Columns are read by position, so a table that was rearranged would give numbers the wrong names.
    headings = next(csv.reader(io.StringIO(content.decode("utf-8-sig"), newline="")), [])
    if [restore(heading) for heading in headings] != list(columns):
        raise ValueError(f"its columns should be {listing(columns, 16)}.")
    types = {"number": "object", "integer": "Int64", "boolean": "boolean", "text": "str"}
    table = pd.read_csv(
        io.BytesIO(content),
        header=0,
        names=list(columns),
        dtype={name: types[kind] for name, kind in columns.items()},
        keep_default_na=False,
        na_values={name: [] if name == "set" else [""] for name in columns},
    )
    for name, kind in columns.items():
        if kind == "text":
            table[name] = table[name].map(restore, na_action="ignore")
        elif kind == "number":  # by Python, since the parser of some pandas releases can lose the last digit
            table[name] = table[name].astype("float64")
        elif table[name].notna().all():
            table[name] = table[name].astype("int64" if kind == "integer" else "bool")
    return table


def _file_stem(name: str) -> str:
    """The name itself if it is a safe file name everywhere, else a cleaned copy with a hash."""
    safe = re.sub(r"[^\w.-]", "_", name).lstrip(".")[:60]
    return name if safe == name else f"{safe}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def _json(value: Any) -> str:
    text = json.dumps(plain(value), indent=1, ensure_ascii=False, allow_nan=False)
    # Lists of numbers go on one line. A newline cannot occur inside a JSON string, so no string is touched.
    return re.sub(r"\[\n[\s\d.,e+\-nul]+\]", lambda match: re.sub(r"\s+", "", match[0]), text) + "\n"
