"""Text and JSON files, in whatever encoding an editor or a spreadsheet saved them."""

import codecs
import json
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from conceptgauge.errors import InputError

MAX_BYTES = 2 * 2**30

_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16's mark, with which it starts
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_SAMPLE = 100_000


def check_file(path: Path) -> None:
    """Refuse what is not a regular file of a size that can be read whole."""
    if not path.is_file():
        raise InputError(f"{path} is not a file." if path.exists() else f"{path} does not exist.")
    if (size := path.stat().st_size) > MAX_BYTES:
        raise InputError(f"{path} has {size:,} bytes; the limit is {MAX_BYTES:,}.")


def read_text(path: Path) -> str:
    """The file's text, with `\\n` for every line end."""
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


def _decode(content: bytes, path: Path) -> str:
    declared = next((encoding for mark, encoding in _MARKS if content.startswith(mark)), _unmarked_utf16(content))
    try:
        return content.decode(declared or "utf-8")
    except UnicodeDecodeError as error:
        if not declared and (text := _legacy_text(content, error.start)) is not None:
            return text
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: this is not text in UTF-8, UTF-16, GB18030 or Windows-1252. Save it as UTF-8."
        ) from None


def _unmarked_utf16(content: bytes) -> str | None:
    head = content[:1000]
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) <= len(head) / 8 or min(even, odd) > max(even, odd) / 4:
        return None
    return "utf-16-le" if odd > even else "utf-16-be"


def _legacy_text(content: bytes, first_fault: int) -> str | None:
    """Many byte strings are valid in both legacy encodings, so the result must also look like the language."""
    if not content[:first_fault].isascii() and len(content[:first_fault].decode()) < first_fault - 8:
        return None  # it began as UTF-8, so it is damaged or mixed
    with suppress(UnicodeDecodeError):
        text = content.decode("gb18030")
        foreign = "".join(re.findall(r"[^\x00-\x7f]", text)[:_SAMPLE])
        common = len(foreign.encode("gb2312", "ignore")) / 2 >= 0.8 * len(foreign)
        # Two accented letters in a Western word also make one Chinese character, but between Latin letters.
        apart = re.search(r"(?<![A-Za-z])[^\x00-\x7f]|[^\x00-\x7f]{2}|[\xa0-\u024f]", text)
        four_bytes = re.search(rb"[\x81-\xfe][0-9][\x81-\xfe][0-9]", content)
        if (common and apart) or four_bytes:
            return text
    with suppress(UnicodeDecodeError):
        if not re.search(rb"[\x80-\xff]{4}", content):
            return content.decode("cp1252")
    return None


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
