"""How much each concept speaks for each of a study's answers."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from conceptgauge.core import Batch, Context, Data, Encoder, Needs, Pass, Rows, Steps
from conceptgauge.metrics.shared.importance import importance, importance_needs
from conceptgauge.utilities.arrays import Array, as_array, ratio


class Pole(NamedTuple):
    """One end of a concept: `sign` is 1 where it is positive, and -1 where it is negative.

    The two ends of a signed concept, such as PCA's, speak for different answers, so each is shown on its own.
    """

    concept: int
    sign: int


@dataclass(frozen=True)
class Evidence:
    """What a concept set says about some samples.

    Args:
        margins: samples x answers x concepts: the contribution to an answer's logit, less the mean one to the others'.
        levels: samples x concepts: the signed amount of a concept, which says at which end the sample is.
        scores: samples x concepts, pooled as the concept set pools them.
        answers: The model's answer to each sample, as an index into the study's classes.
    """

    margins: Array
    levels: Array
    scores: Array
    answers: Array

    def importance(self) -> dict[Pole, Array]:
        """For each pole, its mean share for each answer. These sum to 0, so no pole can speak for every answer."""
        sizes = np.abs(self.margins).sum(axis=2).max(axis=1)
        # Each of the model's answers weighs the same, however often it is given.
        weights = 1 / np.bincount(self.answers)[self.answers]
        weights = np.nan_to_num(ratio(weights / weights.sum(), sizes))
        found = {}
        for sign in (1, -1):
            means = np.einsum("n,nk,nak->ka", weights, self._signs() == sign, self.margins)
            for concept in np.flatnonzero(means.any(axis=1)).tolist():
                found[Pole(concept, sign)] = means[concept]
        return found

    def shares(self, row: int, poles: list[Pole]) -> dict[Pole, float]:
        """The poles that a sample is at, each with its signed share of the evidence for the model's answer."""
        margins, signs = self.margins[row, self.answers[row]], self._signs()[row]
        present = [pole for pole in poles if signs[pole.concept] == pole.sign and margins[pole.concept]]
        return {pole: float(margins[pole.concept] / np.abs(margins).sum()) for pole in present}

    def strongest(self, pole: Pole, count: int) -> list[int]:
        """The rows of the samples that show a pole best."""
        strength = self.scores[:, pole.concept] if pole.sign > 0 else -self.levels[:, pole.concept]
        order = np.argsort(-strength, kind="stable")
        return [int(row) for row in order if pole.sign * self.levels[row, pole.concept] > 0][:count]

    def _signs(self) -> Array:
        return np.where(self.levels < 0, -1, 1)


def gather_evidence(
    context: Context, encoder: Encoder, data: Data, classes: list[int], answers: Array
) -> Steps[Evidence]:
    """What the concepts show in each sample, from one pass."""

    def contributions_to(target: int, batch: Batch) -> Array:
        targets = torch.full(batch.outputs.shape[:1], target, device=batch.outputs.device)
        if encoder.predictor:
            return as_array(importance(encoder, batch, context.task, targets))
        trace = context.model.trace(batch.inputs, importance_needs(encoder, "given"), targets)
        return as_array(importance(encoder, trace, context.task, targets))

    def update(batch: Batch) -> dict[str, Rows]:
        scores = encoder.scores(batch)
        return {
            "contributions": Rows(np.stack([contributions_to(target, batch) for target in classes], axis=1)),
            "levels": Rows(scores if encoder.predictor else encoder.codes(batch).mean()),
            "scores": Rows(scores),
        }

    state = yield Pass(data, update, encoder.needs | Needs(outputs=True), inputs=True)
    contributions, levels = state["contributions"], state["levels"]
    if encoder.predictor:
        # A score never above 0, such as minus the distance to a prototype, has one end, and counts from its least.
        floor = np.where(levels.max(axis=0) <= 0, levels.min(axis=0), 0)
        contributions = contributions * np.nan_to_num(ratio(levels - floor, levels))[:, None]
        levels = levels - floor
    # What a concept adds to all the logits alike decides nothing.
    others = (contributions.sum(axis=1, keepdims=True) - contributions) / (len(classes) - 1)
    return Evidence(contributions - others, levels, state["scores"], answers)
