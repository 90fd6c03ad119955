"""The same explanation from concepts that are fitted again, or from retrained models."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch

from conceptgauge.core import Batch, ConceptSet, Context, InputError, Pass, Rows, Steps, together
from conceptgauge.metrics.robustness.explanations import Explainer, Explanation
from conceptgauge.metrics.robustness.formulas import match_concepts
from conceptgauge.metrics.robustness.perturbation import Perturbation
from conceptgauge.utilities.arrays import Array

_FOLDS = 5


@dataclass(frozen=True, eq=False)
class Rival:
    """A change that consists of another explainer.

    `matches` has, by concept set, each concept's partner and sign as folds x concepts. `folds` has each sample's fold.
    """

    explainer: Explainer
    is_retrained: bool
    matches: dict[int, tuple[Array, Array]] = field(default_factory=dict)
    folds: Array | None = None

    def __call__(self, batch: Batch, clean: list[Explanation]) -> list[Explanation]:
        explanations = self.explain(batch, self.explainer.targets_of(clean[0].outputs))
        for place, (partners, signs) in self.matches.items():
            assert self.folds is not None
            folds = self.folds[batch.samples]
            values = explanations[place].values[np.arange(len(folds))[:, None], partners[folds]]
            if self.explainer.kind != "importance":  # there a score and its slope change sign together
                factors = torch.as_tensor(signs[folds]).to(values.dtype).to(values.device)
                values = values * factors.reshape(*factors.shape, *[1] * (values.ndim - 2))
            explanations[place] = replace(explanations[place], values=values)
        return explanations

    def explain(self, batch: Batch, targets: torch.Tensor | None) -> list[Explanation]:
        if self.is_retrained:
            return self.explainer.of_inputs(batch.inputs, targets, cached=True)
        return self.explainer.of_trace(batch)


def retrained_contexts(context: Context, perturbation: Perturbation) -> list[Context]:
    return [
        context.work.remembered(("checkpoint", checkpoint), partial(context.with_model, checkpoint))
        for checkpoint in perturbation.checkpoints
    ]


def find_rivals(
    perturbation: Perturbation, explainer: Explainer, sets: Sequence[ConceptSet], needs_matching: Sequence[bool]
) -> Steps[list[Rival]]:
    rivals = []
    if perturbation.kind == "refit":
        fits = [together([concept_set.fitted(draw + 1) for concept_set in sets]) for draw in range(perturbation._draws)]
        for encoders in (yield from together(fits)):
            rivals.append(Rival(replace(explainer, encoders=encoders), is_retrained=False))
    for other in retrained_contexts(explainer.context, perturbation):
        encoders = other.work.finish(together([concept_set.within(other).fitted() for concept_set in sets]))
        rivals.append(Rival(Explainer(explainer.kind, other, encoders), is_retrained=True))
    if any(needs_matching):
        places = [place for place, needed in enumerate(needs_matching) if needed]
        rivals = yield from _matched(explainer, rivals, places)
    return rivals


def _matched(explainer: Explainer, rivals: list[Rival], places: list[int]) -> Steps[list[Rival]]:
    """Pair up the concepts of the sets at these places, by the correlation of their scores.

    The pairs for each fold of the data are chosen on the other folds, since the best of many pairings always looks
    alike on the samples that chose it.
    """
    everyone = [Rival(explainer, is_retrained=False), *rivals]
    scorers = [replace(rival, explainer=replace(rival.explainer, kind="scores")) for rival in everyone]

    def update(batch: Batch) -> dict[str, Rows]:
        scores = {}
        for number, scorer in enumerate(scorers):
            explanations = scorer.explain(batch, None)
            for place in places:
                scores[f"{number} {place}"] = Rows(explanations[place].values)
        return scores

    state = yield Pass(explainer.context.data, update, explainer.needs(), inputs=rivals[0].is_retrained, keep=True)
    folds = explainer.context.bootstrap.folds(_FOLDS)
    choosers = [folds != fold for fold in range(folds.max() + 1)] if folds.any() else [folds == 0]
    for place in places:
        encoder = explainer.encoders[place]
        original = state[f"0 {place}"]
        for number, rival in enumerate(rivals):
            scores = state[f"{number + 1} {place}"]
            if scores.shape != original.shape:
                raise InputError(f"Checkpoint {number} has another number of concepts at {encoder.layer}.")
            by_fold = [
                match_concepts(original[rows], scores[rows], signless=encoder.coder.is_signless) for rows in choosers
            ]
            partners, signs = zip(*by_fold, strict=True)
            rival.matches[place] = np.stack(partners), np.stack(signs)
    return [replace(rival, folds=folds) for rival in rivals]
