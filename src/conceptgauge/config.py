"""Reading a run's TOML config."""

import inspect
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError, validate_call

from conceptgauge import data as readers
from conceptgauge.data.dataset import Data, as_data
from conceptgauge.data.readers.arguments import limited
from conceptgauge.engine.run_setup import Settings
from conceptgauge.errors import InputError, suggestion
from conceptgauge.files.text import noting_encodings, read_text
from conceptgauge.job.controls import Controls
from conceptgauge.job.job import Job
from conceptgauge.models.model import SAVED, Model
from conceptgauge.planning.catalogue import KINDS, METRICS
from conceptgauge.protocol.concepts import Concepts
from conceptgauge.protocol.metric import Metric
from conceptgauge.utilities.options import Options, existing_path, explain, load_object, relative_to

Chosen = TypeVar("Chosen", bound=Options)
_TABLES = ("model", "data", "fit_data", "concepts", "metrics")
_DEFAULTS = {"cache": True, "processes": "shared"}


def read_toml(path: Path) -> dict[str, Any]:
    """The tables of a TOML file. A syntax error names its line."""
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        hint = " Write Windows paths with / or between single quotes." if "\\" in read_text(path) else ""
        raise InputError(f"{path} is not valid TOML: {error}.{hint}") from error
    except RecursionError as error:
        raise InputError(f"{path} is nested too deeply to be a config.") from error


@contextmanager
def load_job(
    path: Path | None, tables: Mapping[str, Any] | None = None, changes: Mapping[str, Any] | None = None
) -> Iterator[Job]:
    """The job in a config file, or in `tables`, with the keys of `changes`. Paths start from the file's folder."""
    folder = path.resolve().parent if path else Path.cwd()
    with relative_to(folder):
        with noting_encodings() as notes:
            merged = dict(read_toml(path) if path and tables is None else tables or {})
            for name, table in (changes or {}).items():
                merged[name] = _table(merged.get(name, {})) | table
            job = _job(path, merged, folder)
        job.data.noting(notes)
        yield job


def _job(path: Path | None, tables: dict[str, Any], folder: Path) -> Job:
    @contextmanager
    def within(place: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{path}{place}: {error}" if path else str(error)) from error

    with within(""):
        known = [*_TABLES, *Settings.model_fields, *Controls.model_fields]
        if unknown := [key for key in tables if key not in known]:
            raise InputError(f"unknown key {unknown[0]!r}. {suggestion(unknown[0], known)}")
        if isinstance(tables.get("data"), dict) and "activations" in tables["data"]:
            tables["model"] = {"source": SAVED} | _table(tables.get("model", {}))
        if absent := [name for name in ("model", "data") if name not in tables]:
            raise InputError(f"there is no [{absent[0]}] table. `conceptgauge init` writes a starter config.")
        chosen: dict[str, Any] = _DEFAULTS | {key: value for key, value in tables.items() if key not in _TABLES}
        if isinstance(chosen["cache"], str):
            chosen["cache"] = folder / Path(chosen["cache"]).expanduser()
        controls = Controls(**{key: chosen.pop(key) for key in Controls.model_fields if key in chosen})
        settings = Settings(**chosen)
        if not isinstance(tables.get("metrics", []), list):
            raise InputError("write each metric under [[metrics]], with two brackets.")
    with within(", [model]"):
        model = Model(**_table(tables["model"]))
    concepts, metrics = {}, []
    with within(", [concepts]"):
        named = _table(tables.get("concepts", {}))
    for name, table in named.items():
        with within(f", [concepts.{name}]"):
            concepts[name] = _chosen(table, "kind", KINDS, Concepts)
    for number, table in enumerate(tables.get("metrics", []), start=1):
        with within(f", [[metrics]] number {number}"):
            metrics.append(_chosen(table, "name", METRICS, Metric))
    sources: dict[str, Any] = {}
    data = {}
    share = tables.pop("fit_data") if isinstance(tables.get("fit_data"), float) else None
    for name in (name for name in ("data", "fit_data") if name in tables):
        with within(f", [{name}]"):
            sources[name] = _inherited(_table(tables["data"]), _table(tables[name]))
            data[name] = _data(sources[name], tables[name], model)
    listed = metrics if "metrics" in tables else None
    return Job(model, data["data"], data.get("fit_data", share), concepts, listed, settings, sources, controls)


def _table(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"expected a table of keys, got {value!r}.")
    return dict(value)


def _inherited(data: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """[fit_data] is [data] with some keys replaced. Another format keeps only the framing."""
    if changes.get("format", data.get("format")) != data.get("format"):
        data = {key: value for key, value in data.items() if key in ("size", "resize")}
    return data | changes


def _chosen(table: Any, key: str, known: Mapping[str, type[Chosen]], base: type[Chosen]) -> Chosen:
    options = _table(table)
    name = options.pop(key, None)
    if not isinstance(name, str):
        raise InputError(f"`{key}` is required. {suggestion('', known)}")
    if ".py:" not in name and name not in known:
        raise InputError(f"unknown {key} {name!r}. {suggestion(name, known)}")
    chosen = known.get(name) or load_object(name)
    if not (isinstance(chosen, type) and issubclass(chosen, base)):
        raise InputError(f"{name} must be a subclass of conceptgauge.{base.__name__}.")
    return chosen(**options)


def _data(table: Mapping[str, Any], own_keys: Mapping[str, Any], model: Model) -> Data:
    options = dict(table)
    name, limit, activations = (options.pop(key, None) for key in ("format", "limit", "activations"))
    if activations is not None and model.source != SAVED:
        raise InputError("`activations` stand in for the model, so leave out either them or the model's `source`.")
    if activations is not None and "activations" not in own_keys:  # those of [data] would be matched with other samples
        raise InputError("these samples need `activations` of their own.")
    if isinstance(name, str) and ".py:" in name:
        function = load_object(name)
        if limit is not None and _takes_limit(function):
            options["limit"], limit = limit, None
        if "path" in options:
            options["path"] = existing_path(options["path"])
        try:
            inspect.signature(function).bind(**options)
        except TypeError as error:
            raise InputError(f"{name} does not take these keys: {error}.") from error
        data = as_data(function(**options))
    elif name in readers.__all__:
        reader = inspect.unwrap(getattr(readers, name))
        if isinstance(limit, int) and _takes_limit(reader) and activations is None:  # they have a row for every sample
            options["limit"] = limit
        try:
            data = validate_call(reader)(**options)
        except ValidationError as error:
            raise InputError(explain(error, [*inspect.signature(reader).parameters, "limit"])) from None
    else:
        problem = "`format` is required." if name is None else f"unknown format {name!r}."
        raise InputError(f"{problem} {suggestion(str(name or ''), readers.__all__)}")
    return limited(data if activations is None else data.with_activations(activations), limit)


def _takes_limit(function: Any) -> bool:
    try:
        inspect.signature(function).bind_partial(limit=1)
    except TypeError:
        return False
    return True
