"""Errors that a user can act on, and helpers that word them alike."""

import difflib
import importlib
import re
from collections.abc import Iterable
from types import ModuleType

_UNDECODED = re.compile("[\ud800-\udfff]")


class InputError(ValueError):
    """A mistake in what was passed in. The command line prints it and exits with status 2.

    Examples:
        >>> cg.TCAV(runs=1)
        Traceback (most recent call last):
        conceptgauge.errors.InputError: TCAV: runs should be greater than or equal to 2, got 1.
    """


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional `module`, or say that the `purpose` needs it and which `extra` of conceptgauge installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs {module.partition('.')[0]}, which could not be imported ({error}). "
            f'In the conceptgauge folder, run: pip install ".[{extra}]"'
        ) from error


def listing(items: Iterable[object], limit: int = 6) -> str:
    """For a message: the first `limit` of the `items`, and how many more there are."""
    names = [str(item) for item in items]
    shown = ", ".join(names[:limit])
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit} more"


def suggestion(name: str, known: Iterable[str]) -> str:
    """For a message: a sentence that offers the `known` name nearest to `name`, or else lists the known ones."""
    choices = list(known)
    if nearest := difflib.get_close_matches(name, choices, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {listing(choices, 16)}." if choices else "There are none to choose from."


def printable(text: str) -> str:
    """The text with a `\\xNN` for each byte of a file name that is not UTF-8, which could not be shown or saved."""
    return _UNDECODED.sub(lambda match: f"\\x{ord(match[0]) & 0xFF:02x}", text)


def count_of(number: int, noun: str) -> str:
    """For a message: the `number` with its `noun`, in the plural if need be."""
    if number == 1:
        return f"1 {noun}"
    ending = "es" if noun.endswith(("s", "x")) else "s"
    return f"{number:,} {noun}{ending}"
