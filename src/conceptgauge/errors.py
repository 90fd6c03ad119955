"""Errors that a user can act on, and helpers that word them alike."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class InputError(ValueError):
    """A mistake in what was passed in. The command line prints it and exits with status 2."""


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs {module.partition('.')[0]}, which could not be imported ({error}). "
            f'In the conceptgauge folder, run: pip install ".[{extra}]"'
        ) from error


def listing(items: Iterable[object], limit: int = 6) -> str:
    """The first few items, and how many more there are."""
    names = [str(item) for item in items]
    shown = ", ".join(names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit} more"


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists the known ones."""
    choices = list(known)
    if nearest := difflib.get_close_matches(name, choices, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {listing(choices, 16)}." if choices else "There are none to choose from."


def count_of(number: int, noun: str) -> str:
    """'1 image', '2 images'."""
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith(("s", "x")) else "s")
