"""Writes that either finish or leave nothing behind."""

import json
import math
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from conceptgauge.errors import InputError, printable

if TYPE_CHECKING:
    import pandas as pd

_FORMULA_START = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|['\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_SCRATCH = re.compile(r"\.run\.[0-9a-f]{8}\.partial")
_MOVING = ".moving"
"""In a scratch folder: the names that it has begun to move into place."""


def _scratch_name(path: Path) -> Path:
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")


def write_atomically(path: Path, content: bytes) -> None:
    """Write a file whole or not at all."""
    scratch = _scratch_name(path)
    try:
        scratch.write_bytes(content)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def _leftovers(folder: Path) -> set[Path]:
    """What saves that were killed left in a folder: their scratch folders, and what they had moved out of those."""
    entries = set(folder.iterdir())
    leftovers = {entry for entry in entries if _SCRATCH.fullmatch(entry.name) and entry.is_dir()}
    for scratch in list(leftovers):
        waiting = {entry.name for entry in scratch.iterdir()}
        if waiting > {_MOVING}:  # with nothing left to move, the run is whole
            moved = set((scratch / _MOVING).read_bytes().splitlines())
            leftovers |= {entry for entry in entries if entry.name not in waiting and os.fsencode(entry.name) in moved}
    return leftovers


def _move_into(folder: Path, scratch: Path) -> None:
    """Fill a folder from a scratch folder inside it."""
    check_new_folder(folder)  # another run may have finished first
    # Scratch folders go last, since they tell what else is left over.
    for leftover in sorted(_leftovers(folder) - {scratch}, key=lambda entry: bool(_SCRATCH.fullmatch(entry.name))):
        if leftover.is_dir():
            shutil.rmtree(leftover)
        else:
            leftover.unlink()
    names = [entry.name for entry in scratch.iterdir()]
    (scratch / _MOVING).write_bytes(b"\n".join(map(os.fsencode, names)))
    for name in names:
        (scratch / name).rename(folder / name)


def check_new_folder(folder: Path) -> None:
    """Refuse a place that holds anything or cannot be written. Call it before long work, too."""
    if folder.exists() and (not folder.is_dir() or set(folder.iterdir()) - _leftovers(folder)):
        raise InputError(
            f"{folder} already exists and is not an empty folder. Nothing is overwritten: choose a new one."
        )
    nearest = next(place for place in (folder.absolute(), *folder.absolute().parents) if place.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"Cannot create {folder}: {nearest} is not a writable folder.")


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder, whose contents become `folder` only if the block succeeds."""
    check_new_folder(folder)
    target = folder.resolve()
    # An existing empty folder may be a mount point or the working directory, so it is filled, not replaced.
    existed = target.exists()
    scratch = _scratch_name(target / "run" if existed else target)
    try:
        scratch.mkdir(parents=True)
        yield scratch
        if existed:
            _move_into(target, scratch)
        else:
            scratch.rename(target)
    except OSError as error:
        raise InputError(f"Could not write {folder}: {error.strerror or error}. Nothing was changed.") from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def defuse(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula. `restore` undoes it."""
    if isinstance(cell, str) and _FORMULA_START.match(cell) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell


def restore(cell: str) -> str:
    """A cell without the mark that kept a spreadsheet from running it."""
    return cell.removeprefix("'")


def csv_bytes(table: "pd.DataFrame") -> bytes:
    """UTF-8 CSV in which undefined values are empty cells, lists are JSON, and no name can become a formula."""
    safe = table.copy()
    for name, column in table.items():
        if column.dtype.kind not in "biuf":
            cells = column.astype(object).map(_one_cell)
            safe[name] = cells.map({cell: defuse(cell) for cell in cells.dropna().unique()})
    text: str = safe.rename(columns=defuse).to_csv(index=False, lineterminator="\r\n")
    return printable(text).encode()


def _one_cell(cell: Any) -> Any:
    """A list, array, set or dict as JSON text, which other programs can read back whole. Anything else as it is."""
    is_collection = isinstance(cell, list | tuple | set | frozenset | dict) or getattr(cell, "ndim", 0) > 0
    return json.dumps(_for_json(cell), ensure_ascii=False, default=str) if is_collection else cell


def _for_json(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, list | tuple):
        return [_for_json(item) for item in value]
    if isinstance(value, dict):
        return {str(key): _for_json(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
