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

_WIDE = ("utf_16", "utf_32", "utf_16_le", "utf_16_be")
# In the order of preference where two fit equally well, as they often do on a short table. GB2312 is the common part
# of GB18030; the rare part comes last, since an accented letter and its neighbour also make a rare Chinese character.
_LEGACY_NAMES = {"gb2312": "GB18030", "cp1252": "Windows-1252", "gb18030": "GB18030"}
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
    has_zeros = content[:1000].count(0) > len(content[:1000]) / 8  # as ASCII has in UTF-16 and UTF-32
    if has_zeros or content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        readings = [content.decode(encoding) for encoding in _encodings_that_fit(content, _WIDE)]
        # In the wrong byte order, ASCII turns into Chinese characters, which the library finds no fault with.
        return max(readings, key=lambda text: len(text.encode("ascii", "ignore")), default="\0")
    try:
        return content.decode()
    except UnicodeDecodeError as error:
        first_fault = error.start
    valid = content[:first_fault]
    is_damaged_utf8 = valid.startswith(codecs.BOM_UTF8) or len(valid) - len(valid.decode()) > 8
    if not is_damaged_utf8:
        # The library reads only samples of a long file, and would see nothing but ASCII in most tables.
        lines = b"\n".join(line for line in content.splitlines() if not line.isascii())
        for encoding in _encodings_that_fit(lines, tuple(_LEGACY_NAMES)):
            if (text := _plausible_text(content, encoding)) is not None:
                _note_encoding(path, _LEGACY_NAMES[encoding])
                return text
    line = valid.count(b"\n") + 1
    raise InputError(
        f"{path}, line {line}: this is not text in UTF-8, UTF-16, GB18030 or Windows-1252. Save it as UTF-8."
    )


def _encodings_that_fit(content: bytes, encodings: tuple[str, ...]) -> list[str]:
    """Those that can decode the content, starting with the one whose text is least garbled."""
    # The default threshold is for prose. It rejects a sound table whose only words are a few repeated class names.
    matches = charset_normalizer.from_bytes(
        content, cp_isolation=list(encodings), threshold=math.inf, preemptive_behaviour=False
    )
    chaos = {encoding: match.chaos for match in matches for encoding in match.could_be_from_charset}
    return sorted((encoding for encoding in encodings if encoding in chaos), key=chaos.__getitem__)


def _plausible_text(content: bytes, encoding: str) -> str | None:
    """The text, unless the encoding fits the bytes only by chance, as it may where there are few words."""
    text = content.decode(_LEGACY_NAMES[encoding])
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
