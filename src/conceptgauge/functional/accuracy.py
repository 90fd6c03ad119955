"""Concept accuracy of two arrays or tables."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from conceptgauge.data.labels import ConceptLabels, Types, as_frame
from conceptgauge.data.predicted_columns import match_columns
from conceptgauge.errors import InputError, count_of
from conceptgauge.metrics.accuracy.predictions import Predictions
from conceptgauge.metrics.accuracy.scale import Scale
from conceptgauge.utilities.tensors import exact


def concept_accuracy(
    predicted: Any, truth: Any, *, names: Sequence[str] | None = None, types: Types = None, scale: Scale = "auto"
) -> pd.DataFrame:
    """One row for each concept, with its `type`, its number of labels `n`, and the scores that apply to it.

    Binary concepts get the 0-1 `error`, the positive class's `f1`, `balanced_accuracy`, `roc_auc`,
    `average_precision`, `sensitivity`, `specificity`, `precision` and `brier`; a probability of at least 0.5, or a
    logit of at least 0, is "present". Categorical concepts get `error`, the macro `f1` over the values that are true or
    predicted, and with scores the mean `roc_auc` of each value against the rest. Continuous concepts get `mse` and
    `rmse`. Pairs with a NaN on either side are skipped, and undefined scores are NaN.

    Args:
        predicted: samples x concepts. A categorical concept is predicted by its values, or by one column of scores
            for each value, named `name::value`. Rows are matched by position; columns by name if both sides have names.
        truth: samples x concepts, as an array or a DataFrame.
        names: The concepts' names, for arrays.
        types: The type of all concepts, or of some by name. Default: from the true values.
        scale: `auto` takes the binary scores as logits if any of them is outside 0 to 1.

    Examples:
        >>> truth = pd.DataFrame({"striped": [1, 0, 1, 0]})
        >>> table = cg.functional.concept_accuracy([[0.9], [0.2], [0.4], [0.1]], truth)
        >>> table[["concept", "error", "roc_auc"]]
           concept  error  roc_auc
        0  striped   0.25      1.0
    """
    labels, guesses = as_frame(truth, names), as_frame(predicted)
    if len(labels) != len(guesses) or not len(labels):
        raise InputError(
            f"Expected equally many samples, at least one; got {len(guesses)} predicted, {len(labels)} true."
        )
    if _unnamed(guesses):
        kinds = ConceptLabels.of(labels, types=types)
        columns = kinds.names if guesses.shape[1] == labels.shape[1] else kinds.score_names
        guesses = as_frame(guesses, columns)
    elif _unnamed(labels):
        labels = as_frame(labels, guesses.columns)
    matched = match_columns(guesses, labels, types)
    if lone := matched.unpredicted + matched.unused:
        raise InputError(f"Only one side has {count_of(len(lone), 'column')}, such as {lone[0]!r}.")
    predictions = Predictions(exact(matched.scores), matched.truth, scale)
    if predictions.doubt and predictions.scale == "logit":
        raise InputError(f"{predictions.doubt} Correct them, or pass scale='logit'.")
    once = predictions.truth.new_ones(1, len(labels))
    return predictions.table({key: measured.draws[0] for key, measured in predictions.measures(once).items()})


def _unnamed(table: pd.DataFrame) -> bool:
    return list(table.columns) == [str(place) for place in range(table.shape[1])]
