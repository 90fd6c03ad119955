"""Writes that either finish or leave nothing behind."""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from conceptgauge.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_FORMULA_START = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|['\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def _scratch_name(path: Path) -> Path:
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")


def write_atomically(path: Path, content: bytes) -> None:
    scratch = _scratch_name(path)
    try:
        scratch.write_bytes(content)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def check_new_folder(folder: Path) -> None:
    """Refuse a place that holds anything or cannot be written. Call it before long work, too."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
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
            for entry in list(scratch.iterdir()):
                entry.rename(target / entry.name)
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
    return cell.removeprefix("'")


def csv_bytes(table: "pd.DataFrame") -> bytes:
    """UTF-8 CSV in which undefined values are empty cells and no name can become a formula."""
    safe = table.copy()
    for name, column in table.items():
        if column.dtype.kind not in "biuf":
            safe[name] = column.map({cell: defuse(cell) for cell in column.dropna().unique()})
    text: str = safe.rename(columns=defuse).to_csv(index=False, lineterminator="\r\n")
    return text.encode()
