"""The run folder's format."""

import csv
import hashlib
import io
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import TypeAdapter, ValidationError

from conceptgauge.errors import InputError, listing, printable
from conceptgauge.files.text import read_json
from conceptgauge.files.writing import csv_bytes, restore
from conceptgauge.report.examples import Examples, read_examples, write_examples
from conceptgauge.report.gallery import Gallery
from conceptgauge.report.migrations import OLDER_VERDICTS, from_version_1
from conceptgauge.report.overview import Overview
from conceptgauge.report.provenance import Provenance
from conceptgauge.report.summary import verdict_text
from conceptgauge.scores.charts import CHART_KINDS, Chart
from conceptgauge.scores.metric_results import Description, MetricResults
from conceptgauge.scores.result import Result
from conceptgauge.utilities.options import plain

SCHEMA_VERSION = 2
_COLUMN_TYPES = {"f": "number", "i": "integer", "u": "integer", "b": "boolean"}


@dataclass(frozen=True)
class Contents:
    """All that a run folder holds, but for its page."""

    metrics: Mapping[str, MetricResults]
    provenance: Provenance
    galleries: Sequence[Gallery]
    concept_files: Mapping[str, bytes]
    examples: Examples
    overview: Overview | None
    subgroups: pd.DataFrame | None = None


class FileNames:
    """Hands out paths without a suffix that are safe, and distinct even where case is ignored."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def new(self, subfolder: str, name: str) -> str:
        """A path in the subfolder that was not handed out before."""
        stem = f"{subfolder}/{_file_stem(name)}"
        while stem.casefold() in self._taken:
            stem += "_"
        self._taken.add(stem.casefold())
        return stem


def write(contents: Contents, folder: Path, conclusions: Mapping[str, Sequence[str]]) -> None:
    """Write the contents into an empty folder. The conclusions are there for other programs."""
    names = FileNames()

    def store(subfolder: str, name: str, suffix: str, content: bytes) -> str:
        file = names.new(subfolder, name) + suffix
        (folder / subfolder).mkdir(exist_ok=True)
        (folder / file).write_bytes(content)
        return file

    record = {
        "schema_version": SCHEMA_VERSION,
        **asdict(contents.provenance),
        "conclusions": conclusions,
        "results": [_result_record(result) for metric in contents.metrics.values() for result in metric],
        "descriptions": [
            {"id": id, "set": concept_set, **vars(description), "charts": _chart_records(description.charts)}
            for id, metric in contents.metrics.items()
            for concept_set, description in metric.descriptions.items()
        ],
        "tables": write_tables(contents.metrics, folder, names),
        "concepts": {
            name: store("concepts", name, ".safetensors", file) for name, file in contents.concept_files.items()
        },
    }
    if entry := write_subgroups(contents.subgroups, folder):
        record["subgroups"] = entry
    _write_json(folder / "report.json", record)
    write_examples(contents.examples, folder, lambda name, content: store("examples", name, ".safetensors", content))
    if contents.overview:
        _write_json(folder / "overview.json", asdict(contents.overview.without_links()))
    if contents.galleries:
        _write_json(folder / "pictures.json", [asdict(gallery) for gallery in contents.galleries])


def write_tables(metrics: Mapping[str, MetricResults], folder: Path, names: FileNames) -> list[dict[str, Any]]:
    """Write every table as CSV into `tables/`, and give their entries for report.json."""
    # Main tables come first, so that each keeps its metric's id as its file name.
    tables = [(id, "", metric.table) for id, metric in metrics.items()]
    tables += [(id, name, table) for id, metric in metrics.items() for name, table in metric.extra_tables.items()]
    (folder / "tables").mkdir(exist_ok=True)
    entries = []
    for id, name, table in tables:
        file = names.new("tables", f"{id}_{name}" if name else id) + ".csv"
        entries.append({"id": id, "name": name, **_write_table(table, folder, file)})
    return entries


def write_subgroups(subgroups: pd.DataFrame | None, folder: Path) -> dict[str, Any] | None:
    """Write `subgroups.csv` if there are any, and give its entry for report.json."""
    return None if subgroups is None else _write_table(subgroups, folder, "subgroups.csv")


def _write_table(table: pd.DataFrame, folder: Path, file: str) -> dict[str, Any]:
    (folder / file).write_bytes(csv_bytes(table))
    columns = {str(key): _COLUMN_TYPES.get(column.dtype.kind, "text") for key, column in table.items()}
    return {"file": file, "columns": columns}


def _read_table(folder: Path, entry: Mapping[str, Any]) -> pd.DataFrame:
    content = _read_inside(folder, entry["file"])
    try:
        return _table(content, entry["columns"])
    except (ValueError, TypeError, csv.Error) as error:
        raise InputError(f"{folder / entry['file']} is damaged: {error}") from error


def read(folder: Path) -> Contents:
    """Read a run folder of this or an earlier version."""
    path = folder / "report.json"
    if not path.is_file():
        raise InputError(f"{folder} is not a run folder: it has no report.json.")
    record = read_json(path)
    version = record.get("schema_version") if isinstance(record, dict) else None
    if version not in range(1, SCHEMA_VERSION + 1):
        raise InputError(
            f"{path} has schema_version {version!r}, and this release reads versions 1 to {SCHEMA_VERSION}. "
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
        tables.setdefault(entry["id"], {})[entry["name"]] = _read_table(folder, entry)
    for result in results:
        if fault := _fault(result, tables):
            raise InputError(f"{folder / 'report.json'} is damaged: {result.score!r} of {result.id!r} has {fault}.")
    metrics = {}
    for id, named in tables.items():
        metric = MetricResults(tuple(result for result in results if result.id == id), named.pop(""), named)
        if record["schema_version"] == 1:
            metrics[id] = from_version_1(metric)
        else:
            entries = [entry for entry in record["descriptions"] if entry["id"] == id]
            metrics[id] = replace(metric, descriptions={entry["set"]: _description(entry) for entry in entries})
    provenance = TypeAdapter(Provenance).validate_python(record)
    if record["schema_version"] == 1:
        provenance = replace(provenance, warnings=(*provenance.warnings, OLDER_VERDICTS))
    pictures, overview = folder / "pictures.json", folder / "overview.json"
    return Contents(
        metrics,
        provenance,
        TypeAdapter(list[Gallery]).validate_python(read_json(pictures)) if pictures.exists() else (),
        {name: _read_inside(folder, file) for name, file in record["concepts"].items()},
        read_examples(folder, lambda file: _read_inside(folder, file)),
        TypeAdapter(Overview).validate_python(read_json(overview)).without_links() if overview.exists() else None,
        _read_table(folder, record["subgroups"]).fillna({"verdict": ""}) if "subgroups" in record else None,
    )


def _result_record(result: Result) -> dict[str, Any]:
    """The verdict is there for other programs. Loading makes it again, from the finding."""
    return {**vars(result), "rival": result.rival and asdict(result.rival), "verdict": verdict_text(result) or None}


def _chart_records(charts: Sequence[Chart] | None) -> list[dict[str, Any]] | None:
    """Only the fields of each one's kind, so that a user's subclass can be read without its code."""
    if charts is None:
        return None
    fields = {kind: chart.model_fields for kind, chart in CHART_KINDS.items()}
    return [{"kind": chart.kind} | {name: getattr(chart, name) for name in fields[chart.kind]} for chart in charts]


def _description(entry: dict[str, Any]) -> Description:
    description = TypeAdapter(Description).validate_python(entry | {"charts": None})
    if entry["charts"] is None:
        return description
    return replace(description, charts=tuple(_chart(**fields) for fields in entry["charts"]))


def _chart(kind: str, **fields: Any) -> Chart:
    try:
        return CHART_KINDS[kind](**fields)
    except InputError as error:  # the file is at fault, not the caller
        raise ValueError(str(error)) from None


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
    return name if safe == name else f"{safe}-{hashlib.sha256(printable(name).encode()).hexdigest()[:6]}"


def _write_json(path: Path, value: Any) -> None:
    text = json.dumps(plain(value), indent=1, ensure_ascii=False, allow_nan=False)
    # Lists of numbers go on one line. A newline cannot occur inside a JSON string, so no string is touched.
    text = re.sub(r"\[\n[\s\d.,e+\-nul]+\]", lambda match: re.sub(r"\s+", "", match[0]), text)
    path.write_text(text + "\n", encoding="utf-8")
