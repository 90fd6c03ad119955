"""Concept accuracy from two saved tables."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from conceptgauge.data.labels import Types
from conceptgauge.errors import InputError, count_of, listing
from conceptgauge.files.tables import check_filled, check_unique, find_name, read_table, tidy_table
from conceptgauge.metrics.accuracy.formulas import Comparison
from conceptgauge.metrics.accuracy.predicted_columns import match_columns
from conceptgauge.metrics.accuracy.scale import Scale
from conceptgauge.metrics.accuracy.summary import accuracy_outcome
from conceptgauge.scores.bootstrap import Bootstrap
from conceptgauge.scores.outcome import Outcome
from conceptgauge.utilities.seeds import generator

Table: TypeAlias = Path | str | pd.DataFrame


def compare_tables(
    predicted: Table,
    truth: Table,
    *,
    types: Types = None,
    scale: Scale = "auto",
    seed: int = 0,
    id: str = "id",
    group: str | None = None,
) -> Outcome:
    """Score predicted concepts against true ones. Rows are matched by `id` and columns by name.

    Rows and columns that only one table has are left out, with a warning. Repeated ids are refused, and so are
    ids that look like two spellings of one. Two tables of bare numbers (.npy) are matched row by row.

    Args:
        types: The type of all concepts, or of some by name. Default: from the true values.
        scale: What the binary concepts' scores are. `auto` takes them as logits if any is outside 0 to 1.
        id: The column that names the samples. A DataFrame's index serves too.
        group: A column of the true table; samples that share its value are resampled together.
    """
    sources = (_title(predicted, "The predicted table"), _title(truth, "The true table"))
    labels = _read(truth, sources[1], id, required=[group] if group else [])
    # Where the truth has yes, no and maybe, a prediction of only yes and no must stay text too.
    words = [name for name, column in labels.items() if column.dtype.kind != "f" and name not in (id, group)]
    guesses = _read(predicted, sources[0], id, text=words)
    warnings: list[str] = []
    guesses, labels = _match_rows(guesses, labels, sources, id, warnings)
    groups = None
    if group is not None:
        groups, guesses = labels.pop(group).to_numpy(str), guesses.drop(columns=group, errors="ignore")
    try:
        matched = match_columns(guesses, labels, types)
        comparison = Comparison(matched.scores, matched.truth, scale)
        if comparison.doubt and comparison.scale == "logit":
            raise InputError(f"{comparison.doubt} Correct them, or set the scale to logit.")
        bootstrap = Bootstrap(len(labels), seed, groups=groups)
        outcome = accuracy_outcome(
            matched.scores,
            matched.truth,
            bootstrap,
            generator(seed, "shuffled predictions"),
            scale=scale,
            ids=labels.index.tolist(),
        )
    except InputError as error:
        raise InputError(f"Comparing {sources[0]} with {sources[1]}: {error}") from error
    for source, lone in zip(sources, (matched.unused, matched.unpredicted), strict=True):
        if lone:
            warnings.append(f"Left out {count_of(len(lone), 'column')} found only in {source}: {listing(lone)}.")
    return replace(outcome, warnings=[*warnings, *outcome.warnings])


def _title(table: Table, default: str) -> str:
    if isinstance(table, pd.DataFrame):
        return default.lower()
    if not isinstance(table, Path | str):
        raise InputError(f"{default} must be a file or a DataFrame. For arrays, use functional.concept_accuracy.")
    return str(table)


def _read(
    table: Table, source: str, id: str, *, required: Sequence[str] = (), text: Sequence[str] = ()
) -> pd.DataFrame:
    if isinstance(table, pd.DataFrame):
        if find_name(id, map(str, table.columns)) is None:
            table = table.set_axis(table.index.to_flat_index()).rename_axis(id).reset_index()
        table = table.set_axis(range(1, len(table) + 1))
        rows = tidy_table(table, source, required=required, text=text, verbatim=[id, *required])
    else:
        rows = read_table(Path(table).expanduser(), required=required, text=text, verbatim=[id, *required])
    if rows.empty:
        raise InputError(f"{source} has no rows.")
    check_filled(rows, required, source)
    return rows


def _match_rows(
    guesses: pd.DataFrame, labels: pd.DataFrame, sources: tuple[str, str], id: str, warnings: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Both tables with the same rows, indexed by id and sorted, so that the files' order changes nothing."""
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


def _loosely(name: str) -> str:
    return re.sub(r"^0+(?=\d)|\.0+$", "", name.casefold())
