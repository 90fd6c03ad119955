"""A report of concept accuracy from saved tables, with no model."""

import hashlib
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from conceptgauge.core import Bootstrap, Outcome, Resamples, shuffles
from conceptgauge.data.labels import ConceptType, Types
from conceptgauge.data.predicted_columns import match_columns
from conceptgauge.errors import InputError, count_of, listing
from conceptgauge.files.tables import check_filled, check_unique, find_name, read_table, tidy_table
from conceptgauge.files.text import noting_encodings
from conceptgauge.metrics.accuracy.concept_accuracy import SHUFFLES, accuracy_outcome
from conceptgauge.metrics.accuracy.scale import Scale, decide_scale
from conceptgauge.report.provenance import Provenance
from conceptgauge.report.record import Report
from conceptgauge.scores.metric_results import MetricResults
from conceptgauge.utilities.options import plain
from conceptgauge.utilities.seeds import generator
from conceptgauge.utilities.tensors import CPU, exact

_NAME = "concept_accuracy"
_Source: TypeAlias = Path | str | pd.DataFrame


def evaluate_tables(
    predicted: str | Path | pd.DataFrame,
    truth: str | Path | pd.DataFrame,
    *,
    id: str = "id",
    group: str | None = None,
    types: Mapping[str, ConceptType] | None = None,
    scale: Scale = "auto",
    seed: int = 0,
) -> Report:
    """Concept accuracy from two tables, matched by their `id` column and by column name.

    Args:
        predicted: Scores or values. A categorical concept may have a `name::value` column for each value.
        truth: True labels. Missing ones are skipped.
        id: The column that names each sample.
        group: A column of `truth` whose samples are resampled together, such as a patient.
        types: `binary`, `categorical` or `continuous`, for concepts whose type should not be inferred.
        scale: Whether binary concepts' scores are a `probability` or a `logit`.
        seed: For the intervals.

    Examples:
        >>> truth = pd.DataFrame({"id": list("abcd"), "striped": [1, 0, 1, 0]})
        >>> predicted = truth.assign(striped=[0.9, 0.2, 0.4, 0.1])
        >>> cg.evaluate_tables(predicted, truth)["concept_accuracy"]["error"].value
        0.25
    """
    options: dict[str, Any] = {"id": id, "group": group, "types": types, "scale": scale, "seed": seed}
    with noting_encodings() as encoding_notes:
        outcome = _compare(predicted, truth, **options)
    results = MetricResults.gather({"predicted": outcome}, id=_NAME, metric=_NAME, dimension=1)
    provenance = Provenance(
        title="Concept accuracy" + ("" if isinstance(predicted, pd.DataFrame) else f" of {Path(predicted).name}"),
        config=plain({"predicted": predicted, "truth": truth, **options}),
        seed=seed,
        fingerprints={"model": _fingerprint(predicted), "data": _fingerprint(truth)},
        warnings=tuple(encoding_notes),
    )
    return Report({_NAME: results}, provenance)


def _fingerprint(table: _Source) -> str:
    content = table.to_csv().encode() if isinstance(table, pd.DataFrame) else Path(table).expanduser().read_bytes()
    return hashlib.sha256(content).hexdigest()


def _compare(
    predicted: _Source, truth: _Source, id: str, group: str | None, types: Types, scale: Scale, seed: int
) -> Outcome:
    """Rows and columns that only one table has are left out, with a warning."""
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
        scores = exact(matched.scores)
        found_scale, doubt = decide_scale(scores[:, matched.truth.score_types == "binary"], scale)
        if doubt and found_scale == "logit":
            raise InputError(f"{doubt} Correct them, or set the scale to logit.")
        resamples = Resamples(Bootstrap(len(labels), seed, groups=groups), CPU)
        orders = shuffles([generator(seed, "shuffled predictions")] * SHUFFLES, len(labels), CPU)
        outcome = accuracy_outcome(scores, matched.truth, resamples, orders, scale=scale, ids=labels.index.tolist())
    except InputError as error:
        raise InputError(f"Comparing {sources[0]} with {sources[1]}: {error}") from error
    for source, lone in zip(sources, (matched.unused, matched.unpredicted), strict=True):
        if lone:
            warnings.append(f"Left out {count_of(len(lone), 'column')} found only in {source}: {listing(lone)}.")
    return replace(outcome, warnings=[*warnings, *outcome.warnings])


def _title(table: _Source, default: str) -> str:
    if isinstance(table, pd.DataFrame):
        return default.lower()
    if not isinstance(table, Path | str):
        raise InputError(f"{default} must be a file or a DataFrame. For arrays, use functional.concept_accuracy.")
    return str(table)


def _read(
    table: _Source, source: str, id: str, *, required: Sequence[str] = (), text: Sequence[str] = ()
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
