"""Concept accuracy: how well predicted concepts agree with their true labels."""

from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import compress
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from conceptgauge.core import (
    Chance,
    ConceptSet,
    Context,
    Dots,
    Encoder,
    Formula,
    InputError,
    Metric,
    Outcome,
    Pass,
    Resamples,
    Rows,
    Sampling,
    Score,
    Steps,
    Widening,
    as_floats,
    exact,
)
from conceptgauge.data.labels import ConceptLabels
from conceptgauge.errors import count_of, listing
from conceptgauge.metrics.accuracy.cosines import are_cosines, without_threshold
from conceptgauge.metrics.accuracy.matching import match_labels
from conceptgauge.metrics.accuracy.predictions import CLINICAL, Measured, Predictions, joined
from conceptgauge.metrics.accuracy.scale import Scale, decide_scale, soft_logits
from conceptgauge.scores.intervals import NON_NEGATIVE, UNIT
from conceptgauge.scores.verdicts import Better
from conceptgauge.utilities.arrays import as_array
from conceptgauge.utilities.tensors import on_device

_SHUFFLES = 20
_ERRORS = ("error", "mse", "rmse", "brier")
_HALF_BY_CHANCE = ("balanced_accuracy", "roc_auc")
_CHARTED = {"f1": ("F1", "shuffled predictions"), "rmse": ("root mean squared error", "a constant answer")}
_NO_POSITIVE = "neither the labels nor the predictions have a positive"
_ONE_CLASS = "the labels are all present or all absent"
_NO_LABELS = "no sample has both a label and a prediction"
_THRESHOLD_IS_OFF = (
    "The scores rank the samples better than chance, so the errors come from where the threshold lies on their scale. "
    "Read roc_auc, or fit a probe on them."
)


@dataclass(frozen=True)
class _Summary:
    """One result: the `column` of the table, pooled over the concepts of these `types` or else averaged."""

    name: str
    column: str
    types: tuple[str, ...]
    pooled: bool
    undefined: str
    meaning: str

    @property
    def key(self) -> tuple[str, str]:
        """Where it is among the measures."""
        return "pooled" if self.pooled else self.types[0], self.column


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


class ConceptAccuracy(Metric):
    """How well concept scores predict the data's binary, categorical and continuous concept labels.

    Binary concepts get the error, F1, balanced accuracy, ROC AUC and average precision, categorical ones the error and
    macro F1, and continuous ones the root mean squared error. Chance is the best constant answer for errors, and
    else the predictions shuffled among the samples. The table also has each binary concept's sensitivity, specificity,
    precision and Brier score, and the ROC AUC of a categorical one with scores.

    Examples:
        >>> report = cg.testing.toy_case(concepts=cg.Probe("early")).evaluate(cg.ConceptAccuracy())
        >>> report["concept_accuracy"]["roc_auc"].baseline
        0.5
    """

    name: ClassVar[str] = "concept_accuracy"
    dimension: ClassVar[int] = 1
    annotations: ClassVar[tuple[str, ...]] = ("concepts",)
    depends_on: ClassVar = {"layer_shift": "A concept counts as present from a probability of 0.5, or a logit of 0."}

    scale: Scale = "auto"
    """Whether binary concepts' scores are `probability` or `logit`. `auto` decides once, from all the scores."""

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        match_labels(concept_set, context.data.concepts)

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        state = yield Pass(context.data, lambda batch: {"scores": Rows(encoder.scores(batch))}, encoder.needs)
        matching = match_labels(encoder, context.data.concepts)
        scores = exact(state.tensors["scores"][:, matching.columns])
        scores[:, ~matching.is_scored] = -torch.inf  # a categorical concept's value that no score predicts
        scale = encoder.scale if self.scale == "auto" else self.scale
        random = context.random("shuffled predictions")
        outcome = accuracy_outcome(scores, matching.truth, context.resamples, random, scale=scale)
        if scale == "auto" and are_cosines(context, encoder):
            outcome = without_threshold(outcome, "cosine")
        found_scale, doubt = decide_scale(scores[:, matching.truth.score_types == "binary"], scale)
        if doubt and found_scale == "logit":
            outcome = without_threshold(outcome, "unclear")
        conventions = {**outcome.conventions, "matched_by": matching.by}
        return replace(outcome, warnings=[*matching.warnings, *outcome.warnings], conventions=conventions)


def accuracy_outcome(
    scores: Tensor,
    truth: ConceptLabels,
    resamples: Resamples,
    random: np.random.Generator,
    *,
    scale: Scale = "auto",
    ids: pd.Index | None = None,
) -> Outcome:
    """From exact `scores` of samples x `truth.score_names`. `random` shuffles them; `ids` name samples in warnings."""
    is_logit, soft_warnings = soft_logits(scores, truth, scale)
    if is_logit.any():
        scores = scores.sigmoid().where(on_device(is_logit, scores.device), scores)
    predictions = Predictions(scores, truth, scale)
    if not predictions.is_known.any():
        raise InputError(f"There is nothing to score: {_NO_LABELS}.")
    may_lack_threshold = scale == "auto" and predictions.are_standardised()
    if may_lack_threshold:  # whether they have one depends on a verdict, even in a run without intervals
        resamples = Resamples(resamples.bootstrap.resampling(True), resamples.device)
    measures = joined([predictions.measures(own) for own in resamples.counts_in_blocks()])
    chance = _chance_draws(predictions, resamples, random) if resamples.bootstrap.has_resamples else {}
    errors = lru_cache(1)(predictions.errors)  # the subgroups ask each formula in turn with the same weights

    def under(key: tuple[str, str], weights: Tensor, *, averaged: bool) -> Tensor:
        draws = (errors if key[1] in _ERRORS else predictions.agreements)(weights)[key].draws
        return draws.nanmean(1) if averaged else draws

    summaries = []
    formulas = []
    for summary in _SUMMARIES:
        names, is_known = predictions.of_types(summary.types)
        if names:
            sampling = resamples.among(is_known.any(0))
            summaries.append(_summary_score(summary, measures[summary.key], chance.get(summary.key), sampling, names))
            formulas.append(Formula(summaries[-1], partial(under, summary.key, averaged=True), is_known.any(0)))
    columns: dict[tuple[str, str], Any] = {}
    for kind in dict.fromkeys(predictions.types.tolist()):
        names, is_known = predictions.of_types([kind])
        sampling = resamples.among(is_known.T)
        for column in (column for own_kind, column in measures if own_kind == kind):
            score = _score(kind, column, measures[kind, column], chance.get((kind, column)), sampling, names)
            own = score.columns(column, f"{column}_") if resamples.bootstrap.has_resamples else {column: score.value}
            columns |= {(kind, heading): cells for heading, cells in own.items()}
            if column == "error":
                formulas.append(Formula(score, partial(under, (kind, column), averaged=False), is_known.T))
    table = predictions.table(columns)
    conventions = {
        "baseline": "for errors the commonest value, or the mean; else predictions shuffled among samples",
        "resampling": "whole samples, with all their labels",
        "missing": "skipped",
    }
    if "binary" in truth.score_types:
        threshold = "logit >= 0" if predictions.scale == "logit" else "probability >= 0.5"
        conventions |= {"scale": predictions.scale, "present": threshold, "f1": "of the positive class"}
    confusion = predictions.confusion()
    outcome = Outcome(
        title="Concept accuracy",
        charts=[_chart(column) for column in _CHARTED if column in table],
        scores=summaries,
        formulas=formulas,
        table=table,
        extra_tables={"confusion": confusion} if len(confusion) else {},
        warnings=[*truth.notes, *soft_warnings, *_warnings(predictions, confusion, ids), *_unscored(scores, truth)],
        conventions=conventions,
    )
    findings = {result.score: result.finding for result in outcome.results}
    if findings.get("roc_auc") != "above":
        return outcome
    if may_lack_threshold:
        return without_threshold(outcome, "standardised")
    if findings["error"] == "above":
        return replace(outcome, warnings=[*outcome.warnings, _THRESHOLD_IS_OFF])
    return outcome


def _chance_draws(
    predictions: Predictions, resamples: Resamples, random: np.random.Generator
) -> dict[tuple[str, str], Tensor]:
    """Errors are held against the best constant answer, which no guess beats, and the rest against shuffles."""
    once = torch.ones_like(predictions.is_known[:1])
    shuffled = [other.agreements(once) for other in predictions.shuffled(random, resamples.bootstrap.groups, _SHUFFLES)]
    measures = predictions.constant().errors(once) | joined(shuffled)
    return {key: measured.draws for key, measured in measures.items() if key[1] not in CLINICAL}


def _score(
    kind: str,
    column: str,
    measured: Measured,
    chance_draws: Tensor | None,
    sampling: Sampling,
    names: list[str] | None = None,
) -> Score:
    """Each formula is a share of some trials, or else a squared error."""
    level = None
    if column in _HALF_BY_CHANCE and kind != "pooled":
        level = torch.where(measured.draws[0].isnan(), torch.nan, 0.5)
    chance = None
    if chance_draws is not None and column in _ERRORS:
        chance = Chance(level=as_floats(chance_draws)[0], best=0)
    elif chance_draws is not None:
        chance = Chance.from_shuffles(chance_draws, level=level)
    better: Better = "lower" if column in _ERRORS else "higher"
    score = Score(column, measured.draws, sampling, better=better, chance=chance, meaning="", for_each=names)
    if measured.trials is None:
        return replace(score, bounds=NON_NEGATIVE, widening=Widening(long_tail=True))
    optimism = as_floats(measured.optimism) * sampling.n / np.maximum(sampling.units, 1)  # a group counts once
    widening = Widening(share=True, trials=as_floats(measured.trials), optimism=optimism)
    return replace(score, bounds=UNIT, widening=widening)


def _summary_score(
    summary: _Summary, measured: Measured, chance_draws: Tensor | None, sampling: Sampling, names: list[str]
) -> Score:
    warnings = []
    is_undefined = measured.draws[0].isnan().tolist()
    if any(is_undefined) and not all(is_undefined):
        left_out = list(compress(names, is_undefined))
        note = f"{summary.name} leaves out {count_of(len(left_out), 'concept')} where {summary.undefined}"
        warnings.append(f"{note}: {listing(left_out, 3)}.")
    score = _score(*summary.key, measured.mean(), None if chance_draws is None else chance_draws.nanmean(1), sampling)
    undefined = f"Undefined, because {summary.undefined}."
    return replace(score, name=summary.name, meaning=summary.meaning, undefined=undefined, warnings=warnings)


def _chart(column: str) -> Dots:
    axis, baseline_name = _CHARTED[column]
    return Dots(
        name=column,
        label="concept",
        value=column,
        low=f"{column}_low",
        high=f"{column}_high",
        baseline=f"{column}_baseline",
        baseline_name=baseline_name,
        axis=axis,
        drop_undefined=True,
    )


def _unscored(scores: Tensor, truth: ConceptLabels) -> list[str]:
    is_unscored = as_array(scores.isneginf().all(0)) & (truth.score_types == "categorical")
    if not is_unscored.any():
        return []
    names = listing(compress(truth.score_names, is_unscored))
    return [f"These values have no score, so their samples count as errors: {names}."]


def _warnings(predictions: Predictions, confusion: pd.DataFrame, ids: pd.Index | None) -> list[str]:
    warnings = []
    if predictions.doubt:
        read_as = "logits" if predictions.scale == "logit" else "probabilities"
        warnings.append(f"{predictions.doubt} They were read as {read_as}; check the scale.")
    if unanswered := int(predictions.is_unanswered.sum()):
        samples = predictions.is_unanswered.any(0).nonzero()[:, 0].tolist()
        warnings.append(
            f"Left out {count_of(unanswered, 'label')} with no usable prediction, "
            f"in {count_of(len(samples), 'sample')}: {listing(samples if ids is None else (ids[s] for s in samples))}."
        )
    categorical = [concept.name for concept in predictions.concepts if concept.type == "categorical"]
    if not categorical:
        return warnings
    pairs = confusion[confusion["concept"].isin(categorical)]
    said, true = (zip(pairs["concept"], pairs[side], strict=True) for side in ("predicted", "truth"))
    never_true = [f"{concept}: {value}" for concept, value in sorted(set(said) - set(true))]
    if never_true:
        warnings.append(f"These values are predicted but never true, and count as errors: {listing(never_true)}.")
    return warnings
