"""Frozen, validated parameters. A class's fields are its config schema and its reference page."""

import hashlib
import importlib.util
import inspect
import math
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

import numpy as np
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from conceptgauge.errors import InputError, printable, suggestion
from conceptgauge.utilities.arrays import as_array

_base_folder: ContextVar[Path] = ContextVar("base_folder", default=Path())


@contextmanager
def relative_to(folder: Path) -> Iterator[None]:
    """Within this block, the relative paths in options start at `folder`."""
    token = _base_folder.set(folder)
    try:
        yield
    finally:
        _base_folder.reset(token)


def existing_path(path: str | Path) -> Path:
    """The `path`, or an InputError if it does not exist. In a config, it is relative to the config file."""
    resolved = _base_folder.get() / Path(path).expanduser()
    if not resolved.exists():
        raise InputError(f"{resolved} does not exist. Check the path; in a config it is relative to the config file.")
    return resolved


def load_object(reference: str) -> Any:
    """Run the Python file of a `reference` such as `file.py:name`, and return that name from it."""
    file, _, name = reference.rpartition(":")
    if not file.endswith(".py") or not name:
        raise InputError(f"Expected 'file.py:name', got {reference!r}.")
    path = existing_path(file).resolve()
    module_name = "conceptgauge_user_" + hashlib.sha256(bytes(path) + path.read_bytes()).hexdigest()[:12]
    if module_name not in sys.modules:
        _run_file(path, module_name)
    names = vars(sys.modules[module_name])
    if name not in names:
        raise InputError(f"{path} defines no {name!r}. {suggestion(name, (n for n in names if n[0] != '_'))}")
    return names[name]


def _run_file(path: Path, module_name: str) -> None:
    spec = importlib.util.spec_from_file_location(module_name, path)
    assert spec is not None
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # the file may import its neighbours
    try:
        # Compiled from source: Python's bytecode cache misses an edit made within the same second.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Exception as error:
        del sys.modules[module_name]
        raise InputError(f"Running {path} failed: {type(error).__name__}: {error}") from error


def load_reference(value: Any) -> Any:
    """The object that a text names; anything else as it is."""
    return load_object(value) if isinstance(value, str) else value


def _as_tuple(value: Any) -> Any:
    if isinstance(value, np.ndarray) or hasattr(value, "detach"):
        value = as_array(value).tolist()
    return value if isinstance(value, list | tuple | range) else (value,)


def _with_one_gap(text: str) -> str:
    if text.count("{}") != 1:
        raise ValueError(f"it needs exactly one {{}}, as in 'a photo of a {{}}'; got {text!r}.")
    return text


Frame: TypeAlias = Annotated[str, AfterValidator(_with_one_gap)]
"""A text with a gap for a word."""
ExistingPath: TypeAlias = Annotated[Path | str, AfterValidator(existing_path)]
Function: TypeAlias = Annotated[Callable[..., Any], BeforeValidator(load_reference)]
MOST_PIXELS_A_SIDE = 8_192
_Side: TypeAlias = Annotated[int, Field(ge=1, le=MOST_PIXELS_A_SIDE)]
Size: TypeAlias = _Side | tuple[_Side, _Side]
Count: TypeAlias = Annotated[int, Field(ge=1, le=10**9)]
"""A count that costs no memory of its own, such as a threshold."""
ONE_OR_MORE = BeforeValidator(_as_tuple)


def height_width(size: int | tuple[int, int]) -> tuple[int, int]:
    """A size that may be one number, as (height, width)."""
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def explain(error: ValidationError, known: Iterable[str]) -> str:
    """Pydantic's findings as plain sentences, one for each key."""
    faults: dict[str, list[str]] = {}
    received: dict[str, str] = {}
    for fault in error.errors():
        key = str(fault["loc"][0]) if fault["loc"] else ""
        if fault["type"] in ("extra_forbidden", "unexpected_keyword_argument") and len(fault["loc"]) == 1:
            return f"unknown key {key!r}. {suggestion(key, known)}"
        if fault["type"] == "value_error":
            return (f"{key}: " if key else "") + fault["msg"].removeprefix("Value error, ")
        if fault["type"].startswith("missing") and len(fault["loc"]) == 1:
            faults[key] = ["is required"]
            continue
        faults.setdefault(key, []).append(fault["msg"].removeprefix("Input "))
        received.setdefault(key, f", got {repr(fault['input'])[:60]}")
    return " ".join(
        f"{key} {' or '.join(dict.fromkeys(texts))}{received.get(key, '')}." for key, texts in faults.items()
    )


def plain(value: Any) -> Any:
    """A JSON-safe description of a parameter. Arrays and functions are named, not stored."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, str):
        return printable(value)
    if value is None or isinstance(value, bool | int | float):
        return value
    if isinstance(value, Path):
        return printable(value.as_posix())
    if isinstance(value, Options):
        return {name: plain(getattr(value, name)) for name in type(value).model_fields}
    if isinstance(value, Mapping):
        return {printable(str(key)): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    if isinstance(value, np.ndarray) or hasattr(value, "detach"):
        array = as_array(value)
        return f"array {list(array.shape)} {hashlib.sha256(array.tobytes()).hexdigest()[:12]}"
    return getattr(value, "__qualname__", type(value).__qualname__)


class Options(BaseModel):
    """Keyword parameters that are checked when they are given. A field with `kw_only=False` may be among
    the positional `values`; the others are `named`.

    The fields' docstrings become the class's `help`, and its keys in a config.
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        arbitrary_types_allowed=True,
        use_attribute_docstrings=True,
        allow_inf_nan=False,
    )

    if not TYPE_CHECKING:  # type checkers derive the signature from the fields

        def __init__(self, /, *values, **named):
            cls = type(self)
            positional = [name for name, field in cls.model_fields.items() if field.kw_only is False]
            if len(values) > len(positional) or named.keys() & positional[: len(values)]:
                raise InputError(f"{cls.__name__} takes its options by keyword, each once: {cls.__name__}(name=value).")
            try:
                super().__init__(**dict(zip(positional, values, strict=False)), **named)
            except ValidationError as error:
                raise InputError(f"{cls.__name__}: {explain(error, cls.model_fields)}") from None

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        parameters = [
            inspect.Parameter(
                name,
                inspect.Parameter.POSITIONAL_OR_KEYWORD if field.kw_only is False else inspect.Parameter.KEYWORD_ONLY,
                default=inspect.Parameter.empty
                if field.is_required()
                else field.get_default(call_default_factory=True),
            )
            for name, field in cls.model_fields.items()
        ]
        cls.__signature__ = inspect.Signature(sorted(parameters, key=lambda parameter: parameter.kind))
        if cls.__doc__ and cls.model_fields:
            cls.__doc__ = _with_arguments(cls)


def _with_arguments(options: type[Options]) -> str:
    """The class's docstring with its fields' own docstrings, which `help` would not show, ahead of its example."""
    lines = ["Args:"]
    for name, field in options.model_fields.items():
        text = f"{name}: {' '.join((field.description or '').split())}"
        lines.append(textwrap.fill(text, 110, initial_indent=" " * 4, subsequent_indent=" " * 8))
    purpose, heading, example = inspect.cleandoc(options.__doc__ or "").partition("Examples:")
    return "\n\n".join([purpose.rstrip(), "\n".join(lines), heading + example]).rstrip()
