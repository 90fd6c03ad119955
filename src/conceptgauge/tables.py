"""A report of concept accuracy from saved tables, with no model."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from conceptgauge.core import Bootstrap, Outcome, Resamples
from conceptgauge.data.labels import ConceptType, Types, decoded
from conceptgauge.data.paired_rows import id_column, match_rows
from conceptgauge.data.predicted_columns import match_columns
from conceptgauge.errors import InputError, count_of, listing
from conceptgauge.files.records import stored_class_names
from conceptgauge.files.tables import (
    ROW_NAMES,
    Missing,
    check_filled,
    find_name,
    read_table,
    tidy_table,
    without_missing,
)
from conceptgauge.files.text import noting_encodings
from conceptgauge.files.totals import without_totals
from conceptgauge.metrics.accuracy.concept_accuracy import accuracy_outcome
from conceptgauge.metrics.accuracy.scale import Scale, decide_scale
from conceptgauge.report.provenance import Provenance
from conceptgauge.report.record import Report
from conceptgauge.scores.metric_results import MetricResults
from conceptgauge.scores.outcome import corrected_together, values_alone
from conceptgauge.utilities.memory import release_freed_memory
from conceptgauge.utilities.options import plain
from conceptgauge.utilities.seeds import generator
from conceptgauge.utilities.tensors import CPU, exact

_NAME = "concept_accuracy"
_ROWS_AT_ONCE = 10_000
_Source: TypeAlias = Path | str | pd.DataFrame


def evaluate_tables(
    predicted: str | Path | pd.DataFrame,
    truth: str | Path | pd.DataFrame,
    *,
    id: str = "id",
    group: str | None = None,
    types: Mapping[str, ConceptType] | None = None,
    missing: Missing = (),
    scale: Scale = "auto",
    intervals: bool = True,
    seed: int = 0,
) -> Report:
    """Concept accuracy from two tables, matched by their `id` column and by column name.

    Args:
        predicted: Scores or values. A categorical concept may have a `name::value` column for each value.
        truth: True labels. Missing ones are skipped.
        id: The column that names each sample. Without it, another column of ids, or else the tables' index.
        group: A column of `truth` whose samples are resampled together, such as a patient.
        types: `binary`, `categorical` or `continuous`, for concepts whose type should not be inferred.
        missing: Further values that mean unknown, such as CheXpert's -1. Scores with fractions keep their numbers.
        scale: Whether binary concepts' scores are a `probability` or a `logit`.
        intervals: False gives the values alone.
        seed: For the intervals.

    Examples:
        >>> truth = pd.DataFrame({"id": list("abcd"), "striped": [1, 0, 1, 0]})
        >>> predicted = truth.assign(striped=[0.9, 0.2, 0.4, 0.1])
        >>> cg.evaluate_tables(predicted, truth)["concept_accuracy"]["error"].value
        0.25
    """
    options: dict[str, Any] = {"id": id, "group": group, "types": types, "scale": scale, "seed": seed}
    options["intervals"] = intervals
    if np.size(missing):
        options["missing"] = missing
    with noting_encodings() as encoding_notes:
        outcome = _compare(predicted, truth, **options)
    if not intervals:
        outcome = values_alone(corrected_together({"": outcome})[""])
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
    if not isinstance(table, pd.DataFrame):
        return hashlib.sha256(Path(table).expanduser().read_bytes()).hexdigest()
    digest = hashlib.sha256(table.iloc[:0].to_csv().encode())
    for start in range(0, len(table), _ROWS_AT_ONCE):
        digest.update(table.iloc[start : start + _ROWS_AT_ONCE].to_csv(header=False).encode())
    return digest.hexdigest()


def _compare(
    predicted: _Source,
    truth: _Source,
    id: str,
    group: str | None,
    types: Types,
    scale: Scale,
    seed: int,
    intervals: bool,
    missing: Missing = (),
) -> Outcome:
    """Rows and columns that only one table has are left out, with a warning."""
    sources = (_title(predicted, "The predicted table"), _title(truth, "The true table"))
    warnings: list[str] = []
    guesses, labels = _read_both(predicted, truth, sources, id, group, warnings)
    declared = [find_name(name, labels.columns) for name in types] if isinstance(types, Mapping) else []
    key = id_column((guesses, labels), sources, id, [group, *declared])
    if key != id:
        warnings = [f"The tables have no common column {id!r}, so their rows were paired by {key!r}."]
        guesses, labels = _read_both(predicted, truth, sources, key, group, warnings)  # now its cells stay text
    guesses, labels = match_rows(guesses, labels, sources, key, warnings)
    groups = None
    if group is not None:
        groups, guesses = labels.pop(group).to_numpy(str), guesses.drop(columns=group, errors="ignore")
    _name_classes(guesses, labels, _class_names(predicted), _class_names(truth))
    if np.size(missing):
        labels = without_missing(labels, missing, sources[1])
        # -1 among scores is a logit like any other.
        answers = [name for name, column in guesses.items() if column.dtype.kind != "f" or not (column % 1 > 0).any()]
        guesses[answers] = without_missing(guesses[answers], missing, sources[0], keep_text=True)
    try:
        matched = match_columns(guesses, labels, types)
        ids = labels.index
        del guesses, labels  # a long table's memory is needed for the scoring
        release_freed_memory()
        scores = exact(matched.scores)
        found_scale, doubt = decide_scale(scores[:, matched.truth.score_types == "binary"], scale)
        if doubt and found_scale == "logit":
            raise InputError(f"{doubt} Correct them, or set the scale to logit.")
        resamples = Resamples(Bootstrap(len(ids), seed, groups=groups).resampling(intervals), CPU)
        random = generator(seed, "shuffled predictions")
        outcome = accuracy_outcome(scores, matched.truth, resamples, random, scale=scale, ids=ids)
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


def _read_both(
    predicted: _Source, truth: _Source, sources: tuple[str, str], id: str, group: str | None, notes: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    labels = _read(truth, sources[1], id, notes, required=[group] if group else [])
    # Where the truth has yes, no and maybe, a prediction of only yes and no must stay text too.
    words = [name for name, column in labels.items() if column.dtype.kind != "f" and name not in (id, group, ROW_NAMES)]
    return _read(predicted, sources[0], id, notes, text=words), labels


def _read(
    table: _Source, source: str, id: str, notes: list[str], *, required: Sequence[str] = (), text: Sequence[str] = ()
) -> pd.DataFrame:
    verbatim = [id, *required, ROW_NAMES]
    if isinstance(table, pd.DataFrame):
        if find_name(id, map(str, table.columns)) is None:
            # An index with a name holds real ids. Without one it is the unnamed column that pandas would write.
            name = id if any(table.index.names) else ""
            table = table.set_axis(table.index.to_flat_index()).rename_axis(name).reset_index(allow_duplicates=True)
        table = table.set_axis(range(1, len(table) + 1))
        rows = tidy_table(table, source, required=required, text=text, verbatim=verbatim)
    else:
        rows = read_table(Path(table).expanduser(), required=required, text=text, verbatim=verbatim)
    rows = without_totals(rows, source, notes, of_words=rows.columns.difference([id, ROW_NAMES, *rows.columns[:1]]))
    if rows.empty:
        raise InputError(f"{source} has no rows.")
    check_filled(rows, required, source)
    return rows


def _class_names(table: _Source) -> dict[str, list[str]]:
    return {} if isinstance(table, pd.DataFrame) else stored_class_names(Path(table).expanduser())


def _name_classes(
    guesses: pd.DataFrame, labels: pd.DataFrame, predicted: dict[str, list[str]], true: dict[str, list[str]]
) -> None:
    """Replace class numbers by the names that Parquet files store, since two files may number differently."""
    for name in labels.columns.intersection(list(true)):
        classes = true[name]
        own = predicted.get(name, classes)
        has_numbers = name in guesses and guesses[name].dtype.kind == "f"
        if f"{name}::0" in guesses or (has_numbers and (guesses[name] % 1 > 0).any() and len(classes) > 2):
            labels[name] = labels[name].where(labels[name] >= 0)
        elif has_numbers and len(classes) <= 2 and own == classes:
            labels[name] = decoded(labels[name], classes)
            if name in predicted:
                guesses[name] = decoded(guesses[name], own)
        else:
            labels[name] = labels[name].map(dict(enumerate(classes))).astype("category")
            if has_numbers:
                guesses[name] = guesses[name].replace({-1: np.nan} | dict(enumerate(own)))
