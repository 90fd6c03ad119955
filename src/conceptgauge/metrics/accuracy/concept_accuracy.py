"""Concept accuracy of a model's layer."""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from conceptgauge.core import ConceptSet, Context, Encoder, Metric, Outcome, Pass, Rows, Steps
from conceptgauge.metrics.accuracy.cosines import are_cosines, without_threshold
from conceptgauge.metrics.accuracy.matching import match_labels
from conceptgauge.metrics.accuracy.scale import Scale
from conceptgauge.metrics.accuracy.summary import accuracy_outcome


class ConceptAccuracy(Metric):
    """How well concept scores predict the data's binary, categorical and continuous concept labels.

    Binary concepts get the error, F1, balanced accuracy, ROC AUC and average precision, categorical ones the error and
    macro F1, and continuous ones the root mean squared error. Chance is the best constant answer for errors, and
    else the predictions shuffled among the samples.

    Examples:
        >>> report = cg.testing.toy_case(concepts=cg.Probe("early")).evaluate(cg.ConceptAccuracy())
        >>> report["concept_accuracy"]["roc_auc"].baseline
        0.5
    """

    name: ClassVar[str] = "concept_accuracy"
    dimension: ClassVar[int] = 1
    annotations: ClassVar[tuple[str, ...]] = ("concepts",)

    scale: Scale = "auto"
    """Whether binary concepts' scores are `probability` or `logit`. `auto` decides once, from all the scores."""

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        match_labels(concept_set, context.data.concepts)

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        state = yield Pass(context.data, lambda batch: {"scores": Rows(encoder.scores(batch))}, encoder.needs)
        matching = match_labels(encoder, context.data.concepts)
        scores = state["scores"].astype(np.float64)
        never_chosen = scores.min() - 1  # for a categorical concept's value that no score predicts
        scores = np.where(matching.is_scored, scores[:, matching.columns], never_chosen)
        scale = encoder.scale if self.scale == "auto" else self.scale
        outcome = accuracy_outcome(
            scores, matching.truth, context.bootstrap, context.random("shuffled predictions"), scale=scale
        )
        if scale == "auto" and are_cosines(context, encoder):
            outcome = without_threshold(outcome)
        conventions = {**outcome.conventions, "matched_by": matching.by}
        return replace(outcome, warnings=[*matching.warnings, *outcome.warnings], conventions=conventions)
