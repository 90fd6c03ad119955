"""Exports that are imported on first use, so that `--help` and table scoring never load torch."""

import ast
import importlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any


def listed_homes(file: str | Path) -> dict[str, str]:
    """Each name that a file imports as `name as name`, with its module within conceptgauge.

    Such a line, under `if TYPE_CHECKING`, is all that it takes to list a public name.
    """
    homes = {}
    for statement in ast.walk(ast.parse(Path(file).read_bytes())):
        if isinstance(statement, ast.ImportFrom) and statement.module:
            module = statement.module.partition(".")[2]
            for imported in statement.names:
                if imported.asname == imported.name:
                    homes[imported.name] = module or imported.name
    return homes


def lazy_exports(package: str, homes: Mapping[str, str], *, within: str | None = None) -> Callable[[str], Any]:
    """A module `__getattr__`. `homes` maps a name to its module, or a subpackage to itself.

    The modules are in the package itself, or in the one named by `within`.
    """

    def load(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = importlib.import_module(f"{within or package}.{homes[name]}")
        return getattr(module, name, module)

    return load
