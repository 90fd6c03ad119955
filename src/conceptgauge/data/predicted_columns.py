"""Lining up predicted scores with true labels."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from conceptgauge.data.labels import VALUE_SEPARATOR, Concept, ConceptLabels, ConceptType, Types, declared_types
from conceptgauge.errors import InputError, count_of, listing
from conceptgauge.files.cells import as_text, name_key, readings, value_key
from conceptgauge.files.tables import find_name
from conceptgauge.utilities.arrays import Array


@dataclass(frozen=True, eq=False)
class Matched:
    """`scores` is samples x `truth.score_names`. The other two name the columns that found no partner."""

    scores: Array
    truth: ConceptLabels
    unpredicted: list[str]
    unused: list[str]


def match_columns(predicted: pd.DataFrame, truth: pd.DataFrame, types: Types) -> Matched:
    """Pair the columns of two tables with the same rows, by name.

    A categorical concept is predicted by one column of values, or by a `name::value` column of scores for each value.
    """
    declared = declared_types(types, truth.columns)
    alike = {name_key(name): name for name in truth.columns}
    distinct = len(alike) == truth.shape[1]

    def concept_of(name: str) -> str | None:
        return name if name in truth else alike.get(name_key(name)) if distinct else None

    found: dict[str, dict[str | None, str]] = {}
    for column in predicted.columns:
        stem, _, suffix = column.rpartition(VALUE_SEPARATOR)
        concept, value = (whole, None) if (whole := concept_of(column)) else (concept_of(stem), suffix.strip())
        if concept is not None:
            own = found.setdefault(concept, {})
            if own and (value is None or value in own or None in own):
                raise InputError(
                    f"Both {next(iter(own.values()))!r} and {column!r} predict {concept!r}. Keep one kind."
                )
            own[value] = column
    if not found:
        raise InputError(
            f"No predicted column has the name of a true concept. Predicted: {listing(predicted.columns) or 'none'}; "
            f"true: {listing(truth.columns)}."
        )
    names = [name for name in truth.columns if name in found]
    kinds: dict[str, ConceptType] = {
        name: "categorical"
        for name in names
        # With no labels to go by, a concept's type follows from its predictions.
        if None not in found[name] or (truth[name].isna().all() and predicted[found[name][None]].dtype.kind == "O")
    }
    labels = ConceptLabels.of(truth[names], types=kinds | {name: declared[name] for name in names if name in declared})
    scored = [_scores(concept, predicted, found[concept.name]) for concept in labels.concepts]
    concepts, blocks = zip(*scored, strict=True)
    used = {column for own in found.values() for column in own.values()}
    return Matched(
        np.concatenate(blocks, axis=1),
        replace(labels, concepts=concepts),
        [name for name in truth.columns if name not in found],
        [name for name in predicted.columns if name not in used],
    )


def _scores(concept: Concept, predicted: pd.DataFrame, columns: dict[str | None, str]) -> tuple[Concept, Array]:
    if concept.type != "categorical":
        if None not in columns:
            raise InputError(f"The concept {concept.name!r} is {concept.type}, so one column must predict it.")
        return concept, _numbers(predicted[columns[None]])[:, None]
    if None in columns:
        return _one_hot(concept, predicted[columns[None]])
    by_value = {_value(str(value), concept): column for value, column in columns.items()}
    if len(by_value) < len(columns):
        raise InputError(f"Two of these columns score the same value: {listing(columns.values())}.")
    absent = [value for value in concept.values if value not in by_value]
    # A lone column would always win, and columns for none of the values are most likely numbered.
    if absent and (len(by_value) == 1 or len(absent) == len(concept.values)):
        raise InputError(
            f"There is no predicted column {concept.name}{VALUE_SEPARATOR}{absent[0]}, though the true labels have "
            "that value. Give each value that the model knows a column of scores, under the labels' name for it."
        )
    concept = replace(concept, values=tuple(dict.fromkeys((*concept.values, *by_value))))
    never = np.full(len(predicted), -np.inf)
    scores = [never if value in absent else _numbers(predicted[by_value[value]]) for value in concept.values]
    return concept, np.stack(scores, axis=1)


def _one_hot(concept: Concept, column: pd.Series) -> tuple[Concept, Array]:
    texts = column.astype(object).map(as_text)
    values = {text: _value(text, concept) for text in texts.unique() if text}
    strange = sorted(set(values.values()) - set(concept.values))
    fractions = any(not readings(value).get(".", 0.0).is_integer() for value in strange)
    if concept.values and (fractions or (strange and set(values.values()).isdisjoint(concept.values))):
        raise InputError(
            f"The concept {concept.name!r} is categorical ({listing(concept.values)}), but is predicted with "
            f"{count_of(len(strange), 'other value')} ({listing(strange, 3)}). Predict its values by name, or give "
            f"a column of scores for each, named {concept.name}{VALUE_SEPARATOR}VALUE."
        )
    concept = replace(concept, values=(*concept.values, *strange))
    codes = texts.map({text: concept.values.index(value) for text, value in values.items()}).to_numpy(float)[:, None]
    return concept, np.where(np.isnan(codes), np.nan, codes == np.arange(len(concept.values)))


def _value(text: str, concept: Concept) -> str:
    """The true labels' spelling of a predicted value: `Yes` and `1.0` may both be their `1`."""
    if found := find_name(text, concept.values) or find_name(value_key(text), concept.values):
        return found
    number = readings(text).get(".")
    same = (value for value in concept.values if number is not None and readings(value).get(".") == number)
    return next(same, text)


def _numbers(column: pd.Series) -> Array:
    if column.dtype.kind in "biuf":
        return np.asarray(column.to_numpy(float, na_value=np.nan))
    numbers = []
    for row, cell in column.items():
        if "." not in (found := readings(as_text(cell))):
            raise InputError(f"The predicted column {column.name!r} must hold numbers, but has {cell!r} for {row!r}.")
        numbers.append(found["."])
    return np.array(numbers)
