"""Explanation size: how many concepts a reader must take in to follow a prediction."""

from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor

from conceptgauge.core import (
    Batch,
    Chance,
    ConceptSet,
    Context,
    Contribution,
    Encoder,
    InputError,
    Metric,
    Needs,
    Outcome,
    Pass,
    Rows,
    Sampling,
    Score,
    Steps,
    Sum,
    exact,
    ratio,
)
from conceptgauge.metrics.shared.linear_predictor import (
    LEAST_CONTRIBUTION,
    can_contribute,
    largest_scores,
    linear_weights,
)
from conceptgauge.utilities.tensors import blocks

_SHARE = 0.95
_NEGLIGIBLE = 1e-5
_RANDOM_PREDICTORS = 10
_RANDOM_CLASSES = 10  # random rows are all alike, so a few of each predictor show their ncc
_NO_INTERVAL = "It is a count of the predictor's weights, so it does not vary with the data."
_MEANINGS = {
    "ncc": "How many concepts it takes to make up 95% of all that contributes to an output.",
    "ncc_predicted": "How many concepts it takes to make up 95% of all that contributes to the top class.",
    "nec": "How many concepts have a weight in an output.",
    "global_size": "How many concepts the predictor uses at all.",
    "local_size": "How many concepts contribute to any output of a sample.",
    "local_size_predicted": "How many concepts contribute to a sample's top class.",
}


class ExplanationSize(Metric):
    """How many concepts a linear `predictor` draws on. A concept's contribution is |score x weight|.

    `ncc` is the fewest contributions that reach 95% of a class's total, and `nec` the number of a class's weights.
    `global_size` counts the concepts with any weight, and `local_size` those that contribute to a sample.
    Chance is a dense random predictor of the same scale. A regression has no top class, so no `_predicted` scores.

    Examples:
        >>> concepts = cg.Units("bottleneck", predictor=[[9, 0.1, 0], [0, 0, 2]])
        >>> report = cg.testing.toy_case(concepts=concepts).evaluate(cg.ExplanationSize())
        >>> report["explanation_size"]["nec"].value
        1.5
    """

    name: ClassVar[str] = "explanation_size"
    dimension: ClassVar[int] = 3
    needs_outputs: ClassVar[bool] = True
    depends_on: ClassVar = {
        "logit_shift": "Each output's own weights are counted, also those that all outputs share.",
        "layer_shift": "A contribution is measured from a score of 0.",
    }

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        if concept_set.known is not None:
            self._weights(context, concept_set.known, str(concept_set))

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        weights = self._weights(context, encoder, f"the concept set at {encoder.layer}")
        needs = encoder.needs | Needs(outputs=True)
        largest = yield from largest_scores(context, encoder, keep=needs)
        is_gap = ~can_contribute(weights, largest, _NEGLIGIBLE * (weights.abs() * largest).max())
        random_weights = _random_predictors(context, weights.masked_fill(is_gap, 0), largest)
        # A count above a fixed threshold follows the weights' exact sizes, so there chance only fills the gaps.
        predictors = torch.cat([weights[None], random_weights.where(is_gap, weights)])
        largest_weights = predictors.abs().amax(1)

        def update(batch: Batch) -> dict[str, Contribution]:
            """Each size is samples x predictors: first the set's own, and then the random ones."""
            scores = exact(encoder.scores(batch))
            top_classes = scores.new_zeros(len(scores), dtype=torch.int64)
            if len(weights) > 1:
                top_classes = context.task.explained(batch.outputs)
            to_top_class = (predictors[:, top_classes] * scores).abs_()
            random_classes = (scores @ random_weights.mT).argmax(2, keepdim=True)
            to_random_class = (random_weights.take_along_dim(random_classes, dim=1) * scores).abs_()
            contributes = scores.abs()[:, None] * largest_weights > LEAST_CONTRIBUTION
            ncc = [_ncc(scores, weights[None]), _ncc(scores, random_weights[:, :_RANDOM_CLASSES])]
            return {
                "ncc": Rows(torch.cat(ncc, dim=1)),
                "ncc_predicted": Rows(_fewest_to_reach(torch.cat([to_top_class[:1], to_random_class])).T),
                "local_size": Rows(contributes.count_nonzero(2)),
                "local_size_predicted": Rows((to_top_class > LEAST_CONTRIBUTION).count_nonzero(2).T),
                "contributes": Sum(contributes[:, 0].sum(0)),
            }

        state = yield Pass(context.data, update, needs)
        outputs = torch.stack([can_contribute(own, largest, _NEGLIGIBLE).sum(0) for own in predictors])
        is_used = can_contribute(largest_weights, largest, LEAST_CONTRIBUTION)
        counts = {"nec": ratio(outputs.sum(1), len(weights)), "global_size": is_used.sum(1)}
        bounds = (0, encoder.count)
        scores = []
        for name, meaning in _MEANINGS.items():
            if name.endswith("_predicted") and not context.task.has_probabilities:
                continue
            if name in counts:
                draws, sampling = counts[name][0], Sampling(units=0, n=len(weights))
                chance = Chance.from_draws(counts[name][1:])
            else:
                sizes = exact(state.tensors[name])
                draws, sampling = context.resamples.means(sizes[:, 0]), context.resamples.among()
                chance = Chance.from_draws(sizes[:, 1:].mean(0))
            if name.startswith("local_"):
                # One weight near 0 takes a whole concept off the count, which is too rare for the draws to show.
                chance = replace(chance, low=min(chance.low, chance.level - 1))
            score = Score(name, draws, sampling, chance=chance, bounds=bounds, better="lower", meaning=meaning)
            scores.append(replace(score, no_interval=_NO_INTERVAL) if name in counts else score)
        return Outcome(
            title="Explanation size",
            scores=scores,
            columns={
                "concept": encoder.names,
                "used": is_used[0],
                "largest_weight": largest_weights[0],
                "outputs": outputs[0],
                "share_of_samples": ratio(state.tensors["contributes"], len(context.data)),
            },
            charts=[],
            rank_by={"": "largest_weight"},
            conventions={
                "contribution": "|score x weight|, without the bias",
                "baseline": f"{_RANDOM_PREDICTORS} dense random predictors of the same scale",
            },
        )

    def _weights(self, context: Context, encoder: Encoder, title: str) -> Tensor:
        if encoder.predictor is None:
            raise InputError(
                f"{self.name} counts the weights of a linear `predictor`, and {title} has none. "
                "Give it the name of the model's last layer, or a matrix of classes x concepts."
            )
        weights = linear_weights(context, encoder)
        if weights is None:
            raise InputError(
                f"{self.name}: the `predictor` of {title} is not linear in the scores, so it has no weights to count. "
                "Take the concepts from the layer that the last linear layer reads."
            )
        return weights


def _random_predictors(context: Context, weights: Tensor, largest: Tensor) -> Tensor:
    """predictors x classes x concepts: each concept's weights keep their length, and point in a random direction.

    Real concepts differ much in scale, which makes even an untrained predictor lean on a few. A concept without
    weights gets those that make its `largest` score count as much as a typical concept's.
    """
    lengths = weights.norm(dim=0)
    reaches = lengths * largest
    typical = reaches.where(reaches > 0, torch.nan).nanmedian().nan_to_num(1)
    lengths = lengths.where(lengths > 0, ratio(typical, largest).nan_to_num(1))
    drawn = exact(context.random("random predictors").normal(size=(_RANDOM_PREDICTORS, *weights.shape)), context.device)
    return drawn.mul_(lengths / drawn.norm(dim=1, keepdim=True))


def _ncc(scores: Tensor, weights: Tensor) -> Tensor:
    """samples x predictors: the mean over classes, from samples x concepts and predictors x classes x concepts."""
    by_block = []
    for some in blocks(len(scores), weights.numel(), scores.device):
        contributions = (scores[some, None, None] * weights).abs_()
        by_block.append(exact(_fewest_to_reach(contributions)).mean(2))
    return torch.cat(by_block)


def _fewest_to_reach(contributions: Tensor) -> Tensor:
    """How many of the last axis's largest values make up 95% of its total; 0 if that is 0."""
    running_totals = _sorted(contributions).cumsum_(-1)
    rounding = max(1e-12, 8 * torch.finfo(contributions.dtype).eps)
    spare = running_totals[..., -1:] * (1 - _SHARE * (1 - rounding))
    dispensable = torch.searchsorted(running_totals, spare.contiguous(), right=True)
    return contributions.shape[-1] - dispensable[..., 0]


def _sorted(values: Tensor) -> Tensor:
    if not values.is_cpu:
        return values.contiguous().sort().values
    ordered = values.clone(memory_format=torch.contiguous_format)
    ordered.numpy().sort()  # torch's sort takes over ten times as long on a CPU
    return ordered
