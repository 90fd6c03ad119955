"""Concept accuracy of a model's layer."""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from conceptgauge.concepts.base import ConceptSet
from conceptgauge.concepts.encoder import Encoder
from conceptgauge.engine.passes import Pass, Steps
from conceptgauge.engine.run import Run
from conceptgauge.engine.state import Rows
from conceptgauge.functional.predictions import Scale
from conceptgauge.metrics.accuracy.matching import match_labels
from conceptgauge.metrics.accuracy.summary import accuracy_outcome
from conceptgauge.metrics.base import Metric
from conceptgauge.results import Outcome


class ConceptAccuracy(Metric):
    """How well concept scores predict the data's binary, categorical and continuous concept labels."""

    name: ClassVar[str] = "concept_accuracy"
    dimension: ClassVar[int] = 1
    annotations: ClassVar[tuple[str, ...]] = ("concepts",)

    scale: Scale = "auto"
    """Whether binary concepts' scores are `probability` or `logit`. `auto` decides once, from all the scores."""

    def _check_set(self, run: Run, concept_set: ConceptSet) -> None:
        if (encoder := concept_set.outline(run)) is not None:
            match_labels(encoder, run.data.concepts)

    def _measure(self, run: Run, encoder: Encoder) -> Steps[Outcome]:
        state = yield Pass(run.data, lambda batch: {"scores": Rows(encoder.scores(batch.trace))}, encoder.needs)
        matching = match_labels(encoder, run.data.concepts)
        scores = state["scores"].astype(np.float64)
        scores = np.where(matching.columns >= 0, scores[:, matching.columns], scores.min() - 1)
        outcome = accuracy_outcome(
            scores, matching.truth, run.bootstrap, scale=encoder.scale if self.scale == "auto" else self.scale
        )
        conventions = {**outcome.conventions, "matched_by": matching.by}
        return replace(outcome, warnings=[*matching.warnings, *outcome.warnings], conventions=conventions)
