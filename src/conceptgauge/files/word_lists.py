"""Lists of words: lines of text, JSON, or a table's column."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, TypeAlias

from pydantic import AfterValidator

from conceptgauge.errors import InputError, listing
from conceptgauge.files.records import PARQUET_SUFFIXES
from conceptgauge.files.tables import ROW_NAMES, read_cells, tidy_table
from conceptgauge.files.text import read_json, read_text
from conceptgauge.utilities.options import existing_path

_SHEETS = (".csv", ".tsv", ".xlsx", ".xlsm")
_RECORDS = (*PARQUET_SUFFIXES, ".jsonl", ".ndjson", ".npy", ".npz")
_COLUMNS = ("word", "words", "concept", "concepts", "name", "names", "attribute", "term", "text", "label", "class")


def _file_or_list(words: Any) -> Any:
    return existing_path(words) if isinstance(words, str | Path) else words


WordList: TypeAlias = Annotated[Path | str | Sequence[str], AfterValidator(_file_or_list)]


def distinct_words(given: WordList) -> list[str]:
    """The words of a file or a list, each once and without blank ones."""
    words = read_words(Path(given)) if isinstance(given, str | Path) else given
    return list(dict.fromkeys(filter(None, (str(word).strip() for word in words))))


def read_words(path: Path) -> list[str]:
    """The words of a file, in its order."""
    suffix = path.suffix.lower()
    if suffix in _SHEETS + _RECORDS:
        return _table_words(path)
    if suffix == ".json":
        return _json_words(read_json(path), path)
    text = read_text(path)
    if text.lstrip().startswith(("[", "{")):
        with suppress(json.JSONDecodeError, RecursionError):  # a vocabulary may start with [PAD]
            return _json_words(json.loads(text), path)
    return text.split("\n")


def _json_words(content: Any, path: Path) -> list[str]:
    """From a list, from an object of words or of lists of them, or from a vocabulary's numbered keys."""
    if isinstance(content, list) and content and isinstance(content[0], dict):
        return _table_words(path)
    if isinstance(content, dict):
        is_vocabulary = all(isinstance(value, int) for value in content.values())
        content = list(content if is_vocabulary else content.values())
    words = []
    for entry in content if isinstance(content, list) else [content]:
        words += entry if isinstance(entry, list) else [entry]
    if others := [word for word in words if not isinstance(word, str)]:
        raise InputError(f"{path}: expected a JSON list of words, or an object of such lists; got {others[0]!r:.60}.")
    return words


def _table_words(path: Path) -> list[str]:
    table = tidy_table(read_cells(path, ["word"]), path, verbatim=[*_COLUMNS, ROW_NAMES], all_verbatim=True)
    columns = table.columns.drop(ROW_NAMES, errors="ignore")
    named = [name for name in _COLUMNS if name in columns]
    if not named and len(columns) > 1:
        raise InputError(f"{path} has no column 'word', and it is unclear which holds the words: {listing(columns)}.")
    column = named[0] if named else columns[0]
    words: list[str] = table[column].dropna().tolist()
    has_header = named or ROW_NAMES in table or column == "0" or path.suffix.lower() in (*_RECORDS, ".json")
    return words if has_header else [column, *words]
