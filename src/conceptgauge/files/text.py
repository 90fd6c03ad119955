"""Text and JSON files, in whatever encoding an editor or a spreadsheet saved them."""

import codecs
import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import charset_normalizer

from conceptgauge.errors import InputError

MAX_BYTES = 2 * 2**30

_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16's mark, with which it starts
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# In the order of preference where two fit equally well, as they often do on a short table. GB2312 is the common part
# of GB18030; the rare part comes last, since an accented letter and its neighbour also make a rare Chinese character.
_LEGACY_NAMES = {"gb2312": "GB18030", "cp1252": "Windows-1252", "gb18030": "GB18030"}
_BYTES_BEFORE_FAULT = 100
_NO_WESTERN_WORD = re.compile(rb"[\x80-\xff]{4}")  # Cyrillic or Greek, which Windows-1252 would decode too
# Not Chinese characters joined to a Latin word, which is what "créé" and "Éléphant" are in GB18030.
_CHINESE_WORD_OR_ACCENT = re.compile(r"(?<![A-Za-z\x80-\U0010ffff])[^\x00-\x7f]++(?![a-z])|[\xa0-\u024f]")

_encoding_notes: ContextVar[list[str] | None] = ContextVar("encoding_notes", default=None)


def check_file(path: Path) -> None:
    """Refuse what is not a regular file of a size that can be read whole."""
    if not path.is_file():
        raise InputError(f"{path} is not a file." if path.exists() else f"{path} does not exist.")
    if (size := path.stat().st_size) > MAX_BYTES:
        raise InputError(f"{path} has {size:,} bytes; the limit is {MAX_BYTES:,}.")


def read_text(path: Path) -> str:
    """The text of the file at `path`, in whichever encoding it has, with `\\n` for every line end.

    Example:
        >>> words = cg.core.read_text(cg.core.existing_path("words.txt")).split()  # doctest: +SKIP
    """
    try:
        check_file(path)
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    text = _decode(content, path)
    if "\0" in text:
        raise InputError(f"{path} is not a text file: it holds zero bytes.")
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
    declared = _declared_encoding(content)
    try:
        return content.decode(declared or "utf-8")
    except UnicodeDecodeError as error:
        first_fault = error.start
    if declared is None and not _is_damaged_utf8(content, first_fault):
        for encoding in _legacy_encodings(content, first_fault):
            text = _plausible_text(content, encoding)
            if text is not None:
                _note_encoding(path, _LEGACY_NAMES[encoding])
                return text
    line = content.count(b"\n", 0, first_fault) + 1
    raise InputError(
        f"{path}, line {line}: this is not text in UTF-8, UTF-16, GB18030 or Windows-1252. Save it as UTF-8."
    )


def _declared_encoding(content: bytes) -> str | None:
    """What a byte-order mark says. Without one, UTF-16 shows by a zero in every other byte."""
    for mark, encoding in _MARKS:
        if content.startswith(mark):
            return encoding
    head = content[:1000]
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) <= len(head) / 8 or min(even, odd) > max(even, odd) / 4:
        return None
    return "utf-16-le" if odd > even else "utf-16-be"


def _is_damaged_utf8(content: bytes, first_fault: int) -> bool:
    """Whether too many letters before the fault are valid UTF-8 for that to be chance."""
    characters = len(content[:first_fault].decode())
    return first_fault - characters > 8


def _legacy_encodings(content: bytes, first_fault: int) -> list[str]:
    """Those that can decode the content, starting with the one whose text is least garbled."""
    # The library reads only samples of a long file. Start it near the fault, lest it see nothing but ASCII.
    start = content.rfind(b"\n", 0, max(first_fault - _BYTES_BEFORE_FAULT, 0)) + 1
    # The default threshold is for prose. It rejects a sound table whose only words are a few repeated class names.
    matches = charset_normalizer.from_bytes(
        content[start:], cp_isolation=list(_LEGACY_NAMES), threshold=math.inf, preemptive_behaviour=False
    )
    chaos = {encoding: match.chaos for match in matches for encoding in match.could_be_from_charset}
    return sorted((encoding for encoding in _LEGACY_NAMES if encoding in chaos), key=chaos.__getitem__)


def _plausible_text(content: bytes, encoding: str) -> str | None:
    """The text, unless the encoding fits the bytes only by chance, as it may where there are few words."""
    try:
        text = content.decode(_LEGACY_NAMES[encoding])
    except UnicodeDecodeError:
        return None
    if encoding == "cp1252":
        return None if _NO_WESTERN_WORD.search(content) else text
    return text if _CHINESE_WORD_OR_ACCENT.search(text) else None


def _note_encoding(path: Path, name: str) -> None:
    notes = _encoding_notes.get()
    note = f"{path} is not UTF-8, so its encoding was taken to be {name}. If any letters look wrong, save it as UTF-8."
    if notes is not None and note not in notes:
        notes.append(note)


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
    return parse_json(read_text(path), path)
