"""Concept accuracy as results: the scores with their intervals, baselines and warnings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from conceptgauge.core import Chance, Dots, InputError, Outcome, Result, Widening, interval
from conceptgauge.data.labels import ConceptLabels
from conceptgauge.errors import count_of, listing
from conceptgauge.metrics.accuracy.chance import ChanceScores
from conceptgauge.metrics.accuracy.formulas import Comparison, Score, mean_score
from conceptgauge.metrics.accuracy.scale import Scale, soft_logits
from conceptgauge.scores.bootstrap import Bootstrap
from conceptgauge.utilities.arrays import Array

_NO_POSITIVE = "neither the labels nor the predictions have a positive"
_ONE_CLASS = "the labels are all present or all absent"
_NO_LABELS = "no sample has both a label and a prediction"


@dataclass(frozen=True)
class _Summary:
    """One result: the `column` of the table, pooled over the concepts of these `types` or else averaged."""

    name: str
    column: str
    types: tuple[str, ...]
    pooled: bool
    undefined: str
    meaning: str


_CHARTED = {"f1": "F1", "rmse": "root mean squared error"}
_BINARY = ("binary",)
_SUMMARIES = (
    _Summary("error", "error", ("binary", "categorical"), True, _NO_LABELS,
             "The share of concept labels that are predicted wrongly."),
    _Summary("mean_f1", "f1", _BINARY, False, _NO_POSITIVE,
             "How well each concept's presence is found (F1), averaged over the concepts."),
    _Summary("pooled_f1", "f1", _BINARY, True, _NO_POSITIVE,
             "How well presence is found (F1) over all labels together, so that common concepts weigh more."),
    _Summary("balanced_accuracy", "balanced_accuracy", _BINARY, False, _ONE_CLASS,
             "The mean of the accuracies on present and on absent labels, averaged over the concepts."),
    _Summary("pooled_balanced_accuracy", "balanced_accuracy", _BINARY, True, _ONE_CLASS,
             "The mean of the accuracies on present and on absent labels, over all labels together."),
    _Summary("roc_auc", "roc_auc", _BINARY, False, _ONE_CLASS,
             "The chance that a sample with a concept scores above one without it, averaged over the concepts."),
    _Summary("average_precision", "average_precision", _BINARY, False, _ONE_CLASS,
             "How far the samples with a concept lead its ranking by score, averaged over the concepts."),
    _Summary("macro_f1", "f1", ("categorical",), False, _NO_LABELS,
             "How well each value of a categorical concept is found (F1), averaged over values and then concepts."),
    _Summary("mean_rmse", "rmse", ("continuous",), False, _NO_LABELS,
             "Each continuous concept's root mean squared error, in its own unit, averaged over the concepts."),
    _Summary("pooled_rmse", "rmse", ("continuous",), True, _NO_LABELS,
             "The root mean squared error over all continuous labels together."),
)  # fmt: skip


def accuracy_outcome(
    scores: Array,
    truth: ConceptLabels,
    bootstrap: Bootstrap,
    random: np.random.Generator,
    *,
    scale: Scale = "auto",
    ids: Sequence[str] | None = None,
) -> Outcome:
    """All of concept accuracy, from `scores` of samples x `truth.score_names`. `ids` name samples in warnings."""
    is_logit, soft_warnings = soft_logits(scores, truth, scale)
    if is_logit.any():
        scores = np.where(is_logit, expit(scores), scores)
    comparison = Comparison(scores, truth, scale)
    if not comparison.known.any():
        raise InputError(f"There is nothing to score: {_NO_LABELS}.")
    by_concept = comparison.scores(bootstrap.weights)
    pooled = comparison.pooled(bootstrap.weights)
    chance = ChanceScores(comparison, random)

    results = []
    for summary in _SUMMARIES:
        among = np.isin(comparison.types, summary.types)
        if not among.any():
            continue
        column, left_out = summary.column, []
        if summary.pooled:
            score, baseline = pooled[column], chance.of_pooled(column)
        else:
            score, baseline = mean_score(by_concept[column], among), chance.of_mean(column, among)
            left_out = [truth.concepts[c].name for c in np.flatnonzero(among & np.isnan(by_concept[column].draws[0]))]
        samples = np.asarray(comparison.known[:, among].any(axis=1))
        results.append(_result(summary, score, baseline, bootstrap, samples, left_out))
    units = np.array([bootstrap.units_in(known) for known in comparison.known.T])
    columns: dict[str, Array] = {}
    for name, score in by_concept.items():
        low, high = interval(score.draws, units, **_interval_rule(score))
        columns |= {name: score.draws[0], f"{name}_low": low, f"{name}_high": high}
        columns |= chance.columns(name)
    conventions = {
        "baseline": "for errors the commonest value, or the mean; else predictions shuffled among samples",
        "resampling": "whole samples, with all their labels",
        "missing": "skipped",
    }
    if "binary" in comparison.types:
        threshold = "logit >= 0" if comparison.scale == "logit" else "probability >= 0.5"
        conventions |= {"scale": comparison.scale, "present": threshold, "f1": "of the positive class"}
    confusion = _confusion(comparison, bootstrap.weights[:1])
    return Outcome(
        title="Concept accuracy",
        charts=[_chart(column, axis) for column, axis in _CHARTED.items() if column in columns],
        results=results,
        table=comparison.overview().assign(**columns),
        extra_tables={"confusion": confusion} if len(confusion) else {},
        warnings=[*truth.notes, *soft_warnings, *_warnings(comparison, ids)],
        conventions=conventions,
    )


def _result(
    summary: _Summary, score: Score, baseline: Chance, bootstrap: Bootstrap, samples: Array, left_out: list[str]
) -> Result:
    estimate = bootstrap.estimate(score.draws[:, 0], among=samples, **_interval_rule(score))
    result = Result.of(
        summary.name,
        estimate,
        baseline=baseline,
        better="lower" if summary.column in ("error", "rmse") else "higher",
        meaning=summary.meaning,
        undefined=f"Undefined, because {summary.undefined}.",
    )
    if not left_out or result.value is None:
        return result
    note = f"{summary.name} leaves out {count_of(len(left_out), 'concept')} where {summary.undefined}"
    return replace(result, warnings=(*result.warnings, f"{note}: {listing(left_out, 3)}."))


def _interval_rule(score: Score) -> dict[str, Any]:
    """Each score is a share of some trials, or else a squared error."""
    if score.trials is None:
        return {"bounds": (0, np.inf), "widening": Widening(long_tail=True)}
    return {"bounds": (0, 1), "widening": Widening(share=True, trials=score.trials, optimism=score.optimism)}


def _chart(column: str, axis: str) -> Dots:
    return Dots(
        name=column,
        label="concept",
        value=column,
        low=f"{column}_low",
        high=f"{column}_high",
        baseline=f"{column}_baseline",
        baseline_name="a constant answer" if column == "rmse" else "shuffled predictions",
        axis=axis,
        drop_undefined=True,
    )


def _confusion(comparison: Comparison, once: Array) -> pd.DataFrame:
    rows = []
    for column, concept in enumerate(comparison.concepts):
        if concept.type != "continuous":
            for (true, said), count in np.ndenumerate(comparison.confusion(column, once)[0]):
                rows.append((concept.name, concept.values[true], concept.values[said], int(count)))
    return pd.DataFrame(rows, columns=["concept", "truth", "predicted", "count"])


def _warnings(comparison: Comparison, ids: Sequence[str] | None) -> list[str]:
    warnings = []
    if comparison.doubt:
        read_as = "logits" if comparison.scale == "logit" else "probabilities"
        warnings.append(f"{comparison.doubt} They were read as {read_as}; check the scale.")
    if comparison.unanswered.any():
        samples = np.flatnonzero(comparison.unanswered.any(axis=1)).tolist()
        warnings.append(
            f"Left out {count_of(int(comparison.unanswered.sum()), 'label')} with no usable prediction, "
            f"in {count_of(len(samples), 'sample')}: {listing(samples if ids is None else (ids[s] for s in samples))}."
        )
    never_true = [
        f"{concept.name}: {concept.values[int(code)]}"
        for concept, truth, answer in zip(comparison.concepts, comparison.truth.T, comparison.answer.T, strict=True)
        if concept.type == "categorical"
        for code in np.setdiff1d(answer[~np.isnan(answer)], truth)
    ]
    if never_true:
        warnings.append(f"These values are predicted but never true, and count as errors: {listing(never_true)}.")
    return warnings
