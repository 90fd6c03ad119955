"""Text and JSON files, in whatever encoding an editor or a spreadsheet saved them."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import chardet

from conceptgauge.errors import InputError

MAX_BYTES = 2 * 2**30

_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_LEGACY_NAMES = {"cp1252": "Windows-1252", "gb18030": "GB18030"}

_encoding_notes: ContextVar[list[str] | None] = ContextVar("encoding_notes", default=None)


def check_file(path: Path) -> None:
    """Refuse what is not a regular file of a size that can be read whole."""
    if not path.is_file():
        raise InputError(f"{path} is not a file." if path.exists() else f"{path} does not exist.")
    if (size := path.stat().st_size) > MAX_BYTES:
        raise InputError(f"{path} has {size:,} bytes; the limit is {MAX_BYTES:,}.")


def read_text(path: Path) -> str:
    """The text of the file at `path`, in whichever encoding it has, with `\\n` for every line end."""
    try:
        check_file(path)
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    text = _decode(content, path)
    if "\0" in text:
        raise InputError(f"{path} is not a text file: it holds zero bytes, and is not whole UTF-16.")
    # Ctrl-Z ends a file that was joined with Windows' `copy`.
    return text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").removesuffix("\x1a")


@contextmanager
def noting_encodings() -> Iterator[list[str]]:
    """Yield a list that gets one sentence for each file that the block reads in an encoding other than Unicode.

    Where blocks are nested, only the innermost gets the sentence, so that nobody is told twice.
    """
    notes: list[str] = []
    token = _encoding_notes.set(notes)
    try:
        yield notes
    finally:
        _encoding_notes.reset(token)


def _decode(content: bytes, path: Path) -> str:
    detected = chardet.detect(
        content, max_bytes=len(content) + 1, include_encodings=[*_UNICODE, *_LEGACY_NAMES], compat_names=False
    )
    encoding = detected["encoding"] or "utf-8"
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: this is not text in UTF-8, UTF-16, GB18030 or Windows-1252. Save it as UTF-8."
        ) from error
    notes = _encoding_notes.get()
    if notes is not None and encoding in _LEGACY_NAMES:
        taken = f"its encoding was taken to be {_LEGACY_NAMES[encoding]}"
        note = f"{path} is not UTF-8, so {taken}. If any letters look wrong, save it as UTF-8."
        if note not in notes:
            notes.append(note)
    return text


def parse_json(
    text: str, path: Path, *, line: int = 1, pairs: Callable[[list[tuple[str, Any]]], Any] | None = None
) -> Any:
    """Parse `text`, which starts at `line` of `path`. `pairs` builds each object."""
    try:
        return json.loads(text, object_pairs_hook=pairs)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {line + error.lineno - 1}: not valid JSON ({error.msg}).") from error
    except RecursionError:
        raise InputError(f"{path} is nested too deeply: the limit is Python's, about 1,000 levels.") from None
    except ValueError as error:
        raise InputError(f"{path}, from line {line}: {error}") from error


def read_json(path: Path) -> Any:
    """The content of a JSON file."""
    return parse_json(read_text(path), path)
