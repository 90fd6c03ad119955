"""Texts and conversations, from plain text, JSON Lines or a stream."""

import gzip
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sized
from pathlib import Path
from typing import Annotated, Any, Literal

import pandas as pd
from pydantic import AfterValidator, PositiveInt

from conceptgauge.data.conversations import Conversation
from conceptgauge.data.dataset import Data
from conceptgauge.data.images import find_files
from conceptgauge.data.readers.arguments import reader
from conceptgauge.errors import InputError, listing
from conceptgauge.files.text import parse_json, read_text
from conceptgauge.utilities.options import existing_path

JSON_LINES = (".jsonl", ".jsonl.gz")
_CHARACTERS_PER_TOKEN = 10
_PATTERNS = {"line": r"\S.*", "paragraph": r"\S.*(?:\n.*\S.*)*", "file": r"(?s)\S.*"}


def _path_or_items(given: Any) -> Any:
    if isinstance(given, str | Path):
        return existing_path(given)
    if not isinstance(given, Iterable) or isinstance(given, Mapping | pd.DataFrame):
        raise ValueError(f"expected a path, or texts to go through, such as one split or column; got {type(given)}")
    return given


@reader
def text(
    path: Annotated[Any, AfterValidator(_path_or_items)],
    *,
    sample: Literal["line", "paragraph", "file"] = "line",
    column: str | None = None,
    tokens: PositiveInt | None = None,
    limit: int | None = None,
) -> Data:
    """Texts or conversations without labels, from plain text, from JSON Lines, or in Python from any iterable.

    A line of JSON, or an item, is a text, a conversation, or a record that holds one. A conversation is a list of
    messages, each with a `role` and a `content`. Space at the ends of a text is dropped, and so are empty texts.

    Args:
        path: A text file, a folder with .txt files in or below it, a .jsonl or .jsonl.gz file, or an iterable.
        sample: In plain text, what one sample is: a `line`, a `paragraph` between empty lines, or a whole `file`.
        column: Where a record holds its sample. Default: `messages`, else `text`.
        tokens: For `next_token`: a run keeps the first samples, until this many positions count. Reading stops at ten
            characters for each. A stream needs this or `limit`.

    Examples:
        >>> with open("notes.txt", "w") as file:
        ...     print("One line.", "", "Another.", sep="\\n", file=file)
        >>> cg.data.text("notes.txt")
        Data(2 samples)
    """
    items: Iterable[tuple[str, Any]]
    if isinstance(path, Path):
        items = json_lines(path) if path.name.lower().endswith(JSON_LINES) else _plain_texts(path, _PATTERNS[sample])
    elif isinstance(path, Sized) or tokens or limit:
        items = ((f"item {number}", item) for number, item in enumerate(path))
    else:
        raise InputError("A stream may never end, so say how much of it to read, in `tokens` or `limit`.")
    samples = {}
    characters = 0
    for name, item in items:
        try:
            found = _sample_in(item, column)
        except InputError as error:
            raise InputError(f"{name}: {error}") from error
        if found:
            samples[name] = found
            characters += len(found)
        if len(samples) == limit or (tokens and characters >= _CHARACTERS_PER_TOKEN * tokens):
            break
    if not samples:
        source = path if isinstance(path, Path) else "The iterable"
        raise InputError(f"{source} holds no text. Give a text file, JSON Lines, or a folder with .txt files.")
    data = Data(list(samples.values()), ids=list(samples))
    data.token_budget = tokens
    return data


def json_lines(path: Path) -> Iterator[tuple[str, Any]]:
    """Each line's name and value. The file is read only as far as they are asked for."""
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            for number, line in enumerate(file, start=1):
                if line.strip():
                    yield f"{path.name}, line {number}", parse_json(line.rstrip(), path, line=number)
    except (OSError, EOFError, zlib.error, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read {path} as JSON Lines in UTF-8: {error}.") from error


def _sample_in(item: Any, column: str | None) -> str:
    if isinstance(item, Mapping):
        key = column or ("text" if item.get("messages") is None else "messages")
        if key not in item:
            raise InputError(f"it has no {key!r}, only {listing(item)}. Name the one with the text in `column`.")
        item = item[key]
    if isinstance(item, list | tuple):
        return Conversation.of(item)
    if not isinstance(item, str):
        raise InputError(f"expected a text or a list of messages, got {type(item).__name__}.")
    return item.strip()


def _plain_texts(path: Path, pattern: str) -> Iterator[tuple[str, str]]:
    for name, file in _files(path).items():
        content = read_text(file)
        line = 1
        counted_to = 0
        for match in re.finditer(pattern, content):
            line += content.count("\n", counted_to, match.start())
            counted_to = match.start()
            yield f"{name}, line {line}", match.group()


def _files(path: Path) -> dict[str, Path]:
    """By name, in order."""
    if not path.is_dir():
        return {path.name: path}
    return {file.relative_to(path).as_posix(): file for file in find_files(path) if file.suffix.lower() == ".txt"}
