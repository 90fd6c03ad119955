"""The same explanation from concepts that are fitted again, or from retrained models."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from conceptgauge.core import Batch, ConceptSet, Context, InputError, Pass, Rows, Steps, as_floats, exact, together
from conceptgauge.metrics.robustness.explanations import Explainer, Explanation
from conceptgauge.metrics.robustness.perturbation import Perturbation
from conceptgauge.metrics.robustness.similarity import unit_vectors
from conceptgauge.utilities.tensors import on_device

_FOLDS = 5


@dataclass(frozen=True, eq=False)
class Refit:
    """A change that consists of another explainer.

    `matches` has, by concept set, each sample's fold, and each concept's partner and sign as folds x concepts.
    """

    explainer: Explainer
    is_retrained: bool = False
    matches: dict[int, tuple[Tensor, Tensor, Tensor]] = field(default_factory=dict)

    def __call__(self, batch: Batch, clean: list[Explanation]) -> list[Explanation]:
        explanations = self.explain(batch, self.explainer.kind, self.explainer.targets_of(clean[0].outputs))
        for place, (folds, partners, signs) in self.matches.items():
            values = explanations[place].values
            folds = folds[batch.samples]
            shape = (len(values), -1, *[1] * (values.ndim - 2))
            values = values.take_along_dim(partners[folds].reshape(shape), dim=1)
            if self.explainer.kind != "importance":  # there a score and its slope change sign together
                values = values * signs[folds].reshape(shape)
            explanations[place] = replace(explanations[place], values=values)
        return explanations

    def explain(self, batch: Batch, kind: Any, targets: Tensor | None = None) -> list[Explanation]:
        """Its explanations of some `kind`, with the concepts in its own order."""
        explainer = replace(self.explainer, kind=kind)
        if self.is_retrained:
            return explainer.of_inputs(batch.inputs, targets, cached=True)
        return explainer.of_trace(batch)


def retrained_contexts(context: Context, perturbation: Perturbation) -> list[Context]:
    """A run for each of the checkpoints."""
    return [
        context.work.remembered(("checkpoint", checkpoint), partial(context.with_model, checkpoint))
        for checkpoint in perturbation.checkpoints
    ]


def find_refits(
    perturbation: Perturbation, explainer: Explainer, sets: Sequence[ConceptSet], matched: Sequence[int]
) -> Steps[list[Refit]]:
    """One for each draw or checkpoint. The concepts of the sets at the places `matched` are paired up."""
    refits = []
    if perturbation.kind == "refit":
        fits = [together([concept_set.fitted(draw + 1) for concept_set in sets]) for draw in range(perturbation._draws)]
        for encoders in (yield from together(fits)):
            refits.append(Refit(replace(explainer, encoders=encoders)))
    for other in retrained_contexts(explainer.context, perturbation):
        encoders = other.work.finish(together([concept_set.within(other).fitted() for concept_set in sets]))
        refits.append(Refit(Explainer(explainer.kind, other, encoders), is_retrained=True))
    if matched:
        yield from _match(explainer, refits, matched)
    return refits


def _match(explainer: Explainer, refits: list[Refit], places: Sequence[int]) -> Steps[None]:
    """Each fold's pairs are chosen on the others, since the best of many pairings flatters those that chose it."""
    context = explainer.context

    def update(batch: Batch) -> dict[str, Rows]:
        scores: dict[str, Rows] = {}
        for number, refit in enumerate([Refit(explainer), *refits]):
            explanations = refit.explain(batch, "scores")
            scores |= {f"{number} {place}": Rows(explanations[place].values) for place in places}
        return scores

    state = yield Pass(context.data, update, explainer.needs(), inputs=refits[0].is_retrained, keep=True)
    folds = on_device(context.bootstrap.folds(_FOLDS), context.device)
    choosers = [folds != fold for fold in range(int(folds.max()) + 1)] if folds.any() else [folds == 0]
    for place in places:
        encoder = explainer.encoders[place]
        original = state.tensors[f"0 {place}"]
        for number, refit in enumerate(refits):
            scores = state.tensors[f"{number + 1} {place}"]
            if scores.shape != original.shape:
                raise InputError(f"Checkpoint {number} has another number of concepts at {encoder.layer}.")
            by_fold = [_partners(original[rows], scores[rows], encoder.coder.is_signless) for rows in choosers]
            partners, signs = zip(*by_fold, strict=True)
            refit.matches[place] = folds, torch.stack(partners), torch.stack(signs)


def _partners(first: Tensor, second: Tensor, is_signless: bool) -> tuple[Tensor, Tensor]:
    """For each column of `first` (samples x concepts), its partner in `second` and the sign to give that partner.

    The Hungarian method maximises the summed correlation; or its absolute value, for concepts such as PCA's.
    """
    from scipy.optimize import linear_sum_assignment  # slow to import

    a, b = (unit_vectors((own - own.mean(0)).T, "cosine", 0).nan_to_num() for own in (exact(first), exact(second)))
    correlation = a @ b.T
    are_dead = ~a.any(1)[:, None] & ~b.any(1)  # these pair up with each other
    worth = (correlation.abs() if is_signless else correlation) + are_dead
    partners = on_device(linear_sum_assignment(as_floats(worth), maximize=True)[1], first.device)
    is_turned = (correlation.gather(1, partners[:, None])[:, 0] < 0) & is_signless
    return partners, torch.where(is_turned, -1, 1)
