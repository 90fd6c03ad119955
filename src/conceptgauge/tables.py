"""A report from saved tables of predictions, with no model."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from conceptgauge.core import Bootstrap, Outcome, Resamples
from conceptgauge.data.labels import VALUE_SEPARATOR, ConceptLabels, ConceptType, Types, decoded
from conceptgauge.data.paired_rows import id_column, match_rows
from conceptgauge.data.predicted_columns import match_columns
from conceptgauge.data.readers.table_labels import has_fractions
from conceptgauge.data.subgroups import subgroup_columns
from conceptgauge.engine.randomness import Randomness
from conceptgauge.engine.subgroups import NO_SUBGROUPS, subgroup_table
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
from conceptgauge.metrics.accuracy.leakage import Leakage, leakage_outcome, task_targets
from conceptgauge.metrics.accuracy.matching import Matching
from conceptgauge.metrics.accuracy.scale import Scale, decide_scale
from conceptgauge.metrics.accuracy.task_accuracy import TaskAccuracy, task_outcome
from conceptgauge.models.tasks import Classification
from conceptgauge.report.provenance import Provenance
from conceptgauge.report.record import Report
from conceptgauge.scores.metric_results import MetricResults
from conceptgauge.scores.outcome import corrected_together, values_alone
from conceptgauge.utilities.memory import release_freed_memory
from conceptgauge.utilities.options import plain
from conceptgauge.utilities.seeds import generator
from conceptgauge.utilities.tensors import CPU, exact

_NAME, _SET = "concept_accuracy", "predicted"
_ROWS_AT_ONCE = 10_000
_Source: TypeAlias = Path | str | pd.DataFrame


def evaluate_tables(
    predicted: str | Path | pd.DataFrame,
    truth: str | Path | pd.DataFrame,
    *,
    id: str = "id",
    label: str | None = None,
    group: str | None = None,
    subgroups: str | Sequence[str] | None = None,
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
        label: The column of the class, which is then no concept. The true class gives `leakage`, and with the predicted
            one, as a value or as `label::value` scores, there is also `task_accuracy`.
        group: A column of `truth` whose samples are resampled together, such as a patient.
        subgroups: Columns of `truth`, such as `sex`, whose subgroups each get their own scores. They are no concepts.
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
    subgroups = list(dict.fromkeys([subgroups] if isinstance(subgroups, str) else subgroups or ()))
    options: dict[str, Any] = {"id": id, "group": group, "types": types, "scale": scale, "seed": seed}
    options |= {"label": label, "subgroups": subgroups, "intervals": intervals}
    if np.size(missing):
        options["missing"] = missing
    with noting_encodings() as notes:
        outcomes, by_subgroup = _compare(predicted, truth, **options)
    if by_subgroup is not None and by_subgroup.empty:
        notes.append(NO_SUBGROUPS)
    provenance = Provenance(
        title="Concept accuracy" + ("" if isinstance(predicted, pd.DataFrame) else f" of {Path(predicted).name}"),
        config=plain({"predicted": predicted, "truth": truth, **options}),
        seed=seed,
        fingerprints={"model": _fingerprint(predicted), "data": _fingerprint(truth)},
        warnings=tuple(notes),
    )
    metrics = {}
    for name, by_set in outcomes.items():
        final = corrected_together(by_set)
        if not intervals:
            final = {concept_set: values_alone(outcome) for concept_set, outcome in final.items()}
        metrics[name] = MetricResults.gather(final, id=name, metric=name, dimension=1)
    return Report(metrics, provenance, subgroups=by_subgroup)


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
    label: str | None,
    group: str | None,
    subgroups: list[str],
    types: Types,
    scale: Scale,
    seed: int,
    intervals: bool,
    missing: Missing = (),
) -> tuple[dict[str, dict[str, Outcome]], pd.DataFrame | None]:
    """The outcomes by metric and set, and the subgroups' scores. What only one table has is left out."""
    sources = (_title(predicted, "The predicted table"), _title(truth, "The true table"))
    warnings: list[str] = []
    described = [name for name in (group, *subgroups) if name and name != label]

    def read(key: str) -> tuple[pd.DataFrame, pd.DataFrame]:
        required = [*described, label] if label else described
        true = _read(truth, sources[1], key, warnings, required=required, free=described)
        check_filled(true, [group] if group else [], sources[1])
        # Where the truth has yes, no and maybe, a prediction of only yes and no must stay text too.
        words = [name for name in true if true[name].dtype.kind != "f" and name not in (key, group, ROW_NAMES)]
        return _read(predicted, sources[0], key, warnings, text=words), true

    guesses, labels = read(id)
    declared = [find_name(name, labels.columns) for name in types] if isinstance(types, Mapping) else []
    key = id_column((guesses, labels), sources, id, [group, label, *subgroups, *declared])
    if key != id:
        warnings = [f"The tables have no common column {id!r}, so their rows were paired by {key!r}."]
        guesses, labels = read(key)  # now its cells stay text
    guesses, labels = match_rows(guesses, labels, sources, key, warnings)
    groups = None if group is None else labels[group].to_numpy(str)
    _name_classes(guesses, labels, _class_names(predicted), _class_names(truth))
    divisions = subgroup_columns(labels.reset_index()[subgroups]) if subgroups else None
    guesses, labels = (table.drop(columns=described, errors="ignore") for table in (guesses, labels))
    if np.size(missing):
        labels = without_missing(labels, missing, sources[1])
        # -1 among scores is a logit like any other.
        answers = [name for name, column in guesses.items() if not has_fractions(column)]
        guesses[answers] = without_missing(guesses[answers], missing, sources[0], keep_text=True)
    try:
        classes = None
        if label is not None:
            classes, columns = _classes(guesses, labels.pop(label))
            guesses = guesses.drop(columns=columns)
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
    outcomes = {_NAME: {_SET: replace(outcome, warnings=[*warnings, *outcome.warnings])}}
    if classes is not None:
        outcomes |= _outcomes_of_classes(classes, scores, matched.truth, resamples, Randomness(seed, 0, CPU))
    return outcomes, None if divisions is None else subgroup_table(outcomes, divisions, resamples, seed)


def _classes(guesses: pd.DataFrame, true: pd.Series) -> tuple[Tensor, list[str]]:
    """2 x samples of the true and the predicted class, with -1 where unknown; and the columns that predict it."""
    name = str(true.name)
    if has_fractions(true) or true.isna().all():
        raise InputError(f"The column {name!r} must hold classes, as names or as whole numbers.")
    stems = {column: column.rpartition(VALUE_SEPARATOR)[0] or column for column in guesses}
    columns = [column for column, stem in stems.items() if find_name(stem, [name])]
    # The score of a yes or no is cut at its threshold, as a binary concept's is.
    is_score = len(columns) == 1 and has_fractions(guesses[columns[0]]) and true.dropna().isin([0, 1]).all()
    types: Types = "binary" if is_score else "categorical"
    matched = match_columns(guesses[columns] if columns else true.to_frame(), true.to_frame(), types)
    scores = exact(matched.scores)
    if is_score:
        said = exact(scores[:, 0] >= (0 if decide_scale(scores, "auto")[0] == "logit" else 0.5))
    else:
        said = exact(scores.argmax(1))
    said[scores.isnan().any(1) | (not columns)] = -1
    return torch.stack([exact(matched.truth.values[:, 0]).nan_to_num(-1), said]).long(), columns


def _outcomes_of_classes(
    classes: Tensor, scores: Tensor, truth: ConceptLabels, resamples: Resamples, random: Randomness
) -> dict[str, dict[str, Outcome]]:
    """Task accuracy if any class is predicted, and leakage if any concept is binary or categorical."""
    true, said = classes
    outcomes = {}
    if (classes >= 0).all(0).any():
        task = Classification(names=[str(code) for code in range(int(classes.max()) + 1)])
        outcome = task_outcome(task, said, true.where(said >= 0, -1), resamples, random)
        if lacking := int(((true >= 0) & (said < 0)).sum()):
            outcome = replace(outcome, warnings=[f"Left out {count_of(lacking, 'sample')} with no predicted class."])
        outcomes[TaskAccuracy.name] = {"": outcome}
    if (truth.score_types != "continuous").any():
        by_concept = scores.split([len(concept.score_names) for concept in truth.concepts], dim=1)
        is_unanswered = np.column_stack([own.isnan().any(1) for own in by_concept])
        answered = replace(truth, values=np.where(is_unanswered, np.nan, truth.values))
        columns = np.where(scores.isneginf().all(0), -1, np.arange(scores.shape[1]))
        matching, targets = Matching(answered, columns, "name", []), task_targets(true.numpy(), CPU)
        outcome = leakage_outcome(scores.nan_to_num()[..., None], matching, targets, resamples, random("shuffles"))
        outcomes[Leakage.name] = {_SET: outcome}
    return outcomes


def _title(table: _Source, default: str) -> str:
    if isinstance(table, pd.DataFrame):
        return default.lower()
    if not isinstance(table, Path | str):
        raise InputError(f"{default} must be a file or a DataFrame. For arrays, use functional.concept_accuracy.")
    return str(table)


def _read(
    table: _Source,
    source: str,
    id: str,
    notes: list[str],
    *,
    required: Sequence[str] = (),
    free: Sequence[str] = (),
    text: Sequence[str] = (),
) -> pd.DataFrame:
    verbatim = [id, *free, ROW_NAMES]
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
        if f"{name}::0" in guesses or (has_numbers and has_fractions(guesses[name]) and len(classes) > 2):
            labels[name] = labels[name].where(labels[name] >= 0)
        elif has_numbers and len(classes) <= 2 and own == classes:
            labels[name] = decoded(labels[name], classes)
            if name in predicted:
                guesses[name] = decoded(guesses[name], own)
        else:
            labels[name] = labels[name].map(dict(enumerate(classes))).astype("category")
            if has_numbers:
                guesses[name] = guesses[name].replace({-1: np.nan} | dict(enumerate(own)))
