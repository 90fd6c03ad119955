"""A fingerprint of all that a module holds besides its weights: settings, hooks, and the code of both."""

import copyreg
import hashlib
import sys
import sysconfig
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor, nn

from conceptgauge.data.inputs import tensor_bytes

_LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_PROCESS_HASHES = {"_original_object_hash"}
"""Hugging Face keeps a hash of other settings under this name, and it differs in every process."""


class OpaqueSetting(Exception):
    """A module holds something whose content cannot be read. The message says where."""


def settings_digest(module: nn.Module, run: Callable[[], Any]) -> str:
    """What `run` itself changes, such as a hook's list of calls, is a record and no setting, so it is left out."""
    try:
        before = _Reader(module).snapshot()
        run()
        steady = _unchanged(before, _Reader(module).snapshot())
        return hashlib.sha256(ascii(steady).encode()).hexdigest()
    except RecursionError:
        raise OpaqueSetting("something that is nested too deeply") from None


def _unchanged(before: Any, after: Any) -> Any:
    if isinstance(before, dict) and isinstance(after, dict):
        return {key: _unchanged(before[key], after[key]) for key in before if key in after}
    return before if before == after else None


class _Reader:
    """Turns objects into nested dicts, lists and texts that can be compared."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        # Each object is held beside its place, so that its id is not used again.
        self._seen: dict[int, tuple[str, Any]] = {}
        for name, tensor in chain(module.named_parameters(), module.named_buffers()):
            self._seen[id(tensor)] = name, tensor

    def snapshot(self) -> Any:
        shared = vars(nn.modules.module)
        hooks = {name: value for name, value in shared.items() if name.startswith("_global_") and "hooks" in name}
        return {"model": self._read(self._module, "model"), "hooks": self._attributes(hooks, "torch")}

    def _read(self, value: Any, place: str) -> Any:
        if value is None or isinstance(value, int | float | complex | str | bytes | np.generic):
            return ascii(value)
        if isinstance(value, tuple):  # Python may or may not share equal ones
            return {number: self._read(item, place) for number, item in enumerate(value)}
        if id(value) in self._seen:
            return self._seen[id(value)][0]
        self._seen[id(value)] = place, value
        if isinstance(value, Tensor):
            return f"{value.dtype}{value.shape}{hashlib.sha256(tensor_bytes(value.to_dense())).hexdigest()}"
        if isinstance(value, np.ndarray) and value.dtype != object:
            return f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}"
        if isinstance(value, dict):
            keys = [key for key in value if key not in _PROCESS_HASHES]
            items = {ascii(key): self._read(value[key], f"{place}[{key!a}]") for key in keys}
            return {"items": items, "attributes": self._attributes(getattr(value, "__dict__", {}), place)}
        if isinstance(value, list):
            return [self._read(item, f"{place}[{number}]") for number, item in enumerate(value)]
        if isinstance(value, set | frozenset):
            return sorted(ascii(self._read(item, place)) for item in value)
        return self._object(value, place)

    def _object(self, value: Any, place: str) -> Any:
        if isinstance(value, ModuleType | BuiltinFunctionType):
            return value.__name__
        if isinstance(value, CodeType):
            return self._read((value.co_code, value.co_consts, value.co_names), place)
        if isinstance(value, FunctionType):
            return self._function(value, place)
        if isinstance(value, MethodType):
            return self._read((value.__func__, value.__self__), place)
        if isinstance(value, weakref.ref):
            return self._read(value(), place)
        if isinstance(value, type):
            return self._class(value, place)
        if isinstance(value, nn.Module):
            return self._attributes({"__class__": type(value), **vars(value)}, place)
        try:
            reduce = copyreg.dispatch_table.get(type(value))
            recipe = reduce(value) if reduce else value.__reduce_ex__(4)  # what a copy would be made from
        except Exception:
            raise OpaqueSetting(f"a {type(value).__name__} at {place}") from None
        if isinstance(recipe, str):
            return recipe
        return self._read(tuple(list(part) if isinstance(part, Iterator) else part for part in recipe), place)

    def _attributes(self, attributes: Mapping[str, Any], place: str) -> dict[str, Any]:
        found = {}
        for name, value in attributes.items():
            if "_hooks" in name and isinstance(value, dict):  # their keys count all the hooks of the process
                value = tuple(value.values())
            found[name] = self._read(value, f"{place}.{name}")
        return found

    def _function(self, function: FunctionType, place: str) -> Any:
        code = function.__code__
        parts: dict[str, Any] = {"name": function.__qualname__}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # a variable that has no value yet
                parts[f"<{name}>"] = cell.cell_contents
        if not _is_library(function.__globals__):
            parts |= {"code": code, "defaults": (function.__defaults__, function.__kwdefaults__)}
            parts |= _globals_used(function)
        return self._attributes(parts, place)

    def _class(self, kind: type, place: str) -> Any:
        if _is_library(getattr(sys.modules.get(kind.__module__), "__dict__", {})):
            return f"{kind.__module__}.{kind.__qualname__}"
        parts: dict[str, Any] = {"__bases__": kind.__bases__}
        for name, member in vars(kind).items():
            for wrapped in ("fget", "func", "__func__"):
                if isinstance(function := getattr(member, wrapped, None), FunctionType):
                    parts[name] = function
            is_plumbing = name.startswith(("__", "_abc_")) and name not in ("__call__", "__getattr__")
            if not is_plumbing and (isinstance(member, FunctionType) or not hasattr(member, "__get__")):
                parts[name] = member
        return self._attributes(parts, place)


def _is_library(namespace: Mapping[str, Any]) -> bool:
    """Installed code counts by its name, since the cache's key has the versions and files of the model's code."""
    package = str(namespace.get("__name__")).partition(".")[0]
    if package == "conceptgauge" or package in sys.stdlib_module_names:
        return True
    file = str(namespace.get("__file__"))
    return file.startswith(_LIBRARY_FOLDERS) or "-packages" in file


def _globals_used(function: FunctionType) -> dict[str, Any]:
    """The globals that it names, and what it names of the user's other files, such as `config.CLIP`."""
    names = sorted(set(_names_in(function.__code__)))
    used = {f"<global {name}>": function.__globals__[name] for name in names if name in function.__globals__}
    for key, value in list(used.items()):
        if isinstance(value, ModuleType) and not _is_library(vars(value)):
            used[key] = {name: vars(value)[name] for name in names if name in vars(value)}
    return used


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
