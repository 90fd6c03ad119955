"""Lining up the rows of a predicted and a true table."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection

import pandas as pd

from conceptgauge.data.labels import names_samples
from conceptgauge.errors import InputError, count_of, listing
from conceptgauge.files.cells import are_image_names, name_key
from conceptgauge.files.tables import ROW_NAMES, check_unique, find_name

_ID_ENDING = re.compile(r"(^|[\W_])(?i:id|uid)$|[a-z]I[Dd]$")
_ID_NAMES = ("image", "file", "filename", "path", "filepath", "imageid", "imagename", "imagepath", "sampleid")
_FEW_ROWS = 8


def id_column(
    tables: tuple[pd.DataFrame, pd.DataFrame], sources: tuple[str, str], id: str, others: Collection[str | None]
) -> str:
    """The column to pair the rows by: `id`, unless row numbers would stand in for it beside a column of real ids.

    The `others` have another role, and are never taken for ids.
    """
    numbered = [table for table in tables if id not in table and ROW_NAMES in table and _are_whole(table[ROW_NAMES])]
    if not numbered:
        return id
    guesses, labels = (table.drop(columns=[*others, ROW_NAMES], errors="ignore") for table in tables)
    own_ids = [[name for name in table if name != id and _holds_ids(table[name])] for table in (guesses, labels)]
    for name in own_ids[1]:
        if find_name(name, own_ids[0]):
            return str(name)
    if any(id not in table and ROW_NAMES not in table for table in tables):
        return id  # which is then refused
    if any(id in table for table in tables):
        # An index may hold the other table's ids, but not if it only counts rows where those do not.
        if not _counts_rows(numbered[0][ROW_NAMES]) or any(_counts_rows(table[id]) for table in tables if id in table):
            return id
        rivals = [id]
    else:
        shared = guesses.columns.intersection(labels.columns)
        rivals = [*own_ids[0], *own_ids[1], *(name for name in shared if _is_reordered(name, *tables))]
    if rivals:
        raise InputError(
            f"{sources[0]} and {sources[1]} would be paired by row number, though {rivals[0]!r} seems to name the "
            "samples. Give both tables that column, and name it with `id` (--id). If it is a concept, declare its type."
        )
    return id


def _holds_ids(column: pd.Series) -> bool:
    are_rounded = column.dtype.kind == "f" and column.max() > 2**53  # long ids, which differ as text
    if not (column.is_unique or are_rounded) or column.hasnans:
        return False
    return _has_id_name(str(column.name)) or are_image_names(column) or names_samples(column)


def _has_id_name(name: str) -> bool:
    return bool(_ID_ENDING.search(name)) or name_key(name) in _ID_NAMES


def _is_reordered(name: str, guesses: pd.DataFrame, labels: pd.DataFrame) -> bool:
    """Whether a column of what may be ids, such as case numbers, has the same values under other row numbers."""
    guessed, true = (table.set_index(ROW_NAMES)[name].sort_index() for table in (guesses, labels))
    are_numbers = len(true) > _FEW_ROWS and true.is_unique and _are_whole(true)
    if not (are_numbers or _has_id_name(name)):
        return False
    return Counter(guessed) == Counter(true) and list(guessed) != list(true)


def _are_whole(column: pd.Series) -> bool:
    return bool((pd.to_numeric(column, errors="coerce") % 1 == 0).all())


def _counts_rows(column: pd.Series) -> bool:
    return list(column) == list(map(str, range(len(column))))


def match_rows(
    guesses: pd.DataFrame, labels: pd.DataFrame, sources: tuple[str, str], id: str, warnings: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Both tables with the same rows, indexed by id and sorted, so that the files' order changes nothing."""
    guesses, labels = (_with_ids(table, id) for table in (guesses, labels))
    if all(source.lower().endswith((".npy", ".npz")) for source in sources) and id not in (*guesses, *labels):
        if len(guesses) != len(labels):
            raise InputError(f"{sources[0]} has {len(guesses):,} rows and {sources[1]} {len(labels):,}, with no ids.")
        warnings.append("The arrays have no ids, so their rows were matched by position.")
        return guesses, labels
    tables = []
    for table, source in zip((guesses, labels), sources, strict=True):
        if id not in table:
            raise InputError(
                f"{source} has no column {id!r} to match its rows by. Its columns are: {listing(table.columns)}."
            )
        table = table.assign(**{id: table[id].map(lambda name: unicodedata.normalize("NFC", name), na_action="ignore")})
        check_unique(table, [id], source)
        tables.append(table.set_index(id))
    guesses, labels = tables
    lone = guesses.index.difference(labels.index), labels.index.difference(guesses.index)
    spellings = {_loosely(name): name for name in lone[0]}
    if twin := next((name for name in lone[1] if _loosely(name) in spellings), None):
        raise InputError(
            f"{sources[0]} has the id {spellings[_loosely(twin)]!r} and {sources[1]} has {twin!r}. Spell them alike; "
            "spreadsheets drop leading zeros unless the column is text."
        )
    shared = labels.index.intersection(guesses.index).sort_values()
    if shared.empty:
        raise InputError(
            f"No id is in both tables: {sources[0]} has {listing(lone[0], 3)}; {sources[1]} has {listing(lone[1], 3)}."
        )
    for source, names in zip(sources, lone, strict=True):
        if len(names):
            warnings.append(f"Left out {count_of(len(names), 'id')} found only in {source}: {listing(names)}.")
    return guesses.loc[shared], labels.loc[shared]


def _with_ids(table: pd.DataFrame, id: str) -> pd.DataFrame:
    if id in table:
        return table.drop(columns=ROW_NAMES, errors="ignore")
    return table.rename(columns={ROW_NAMES: id})


def _loosely(name: str) -> str:
    return re.sub(r"^0+(?=\d)|\.0+$", "", name.casefold())
