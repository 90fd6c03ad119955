"""Dimension 3: how many concepts a reader must take in to follow a prediction."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
import pandas as pd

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
    Result,
    Rows,
    Steps,
    Sum,
    as_floats,
)
from conceptgauge.metrics.shared.linear_predictor import USED_WEIGHT, linear_weights
from conceptgauge.scores.bootstrap import Estimate
from conceptgauge.utilities.arrays import Array, as_array

_SHARE = 0.95
_NONZERO_WEIGHT = 1e-5
_LEAST_CONTRIBUTION = 1e-3
_RANDOM_PREDICTORS = 10
_RANDOM_CLASSES = 10  # random rows are all alike, so a few of each predictor show their ncc
_VALUES_AT_ONCE = 2**21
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
    Chance is a predictor with standard normal weights. A regression has no top class, so no `_predicted` scores.

    Examples:
        >>> concepts = cg.Units("bottleneck", predictor=[[9, 0.1, 0], [0, 0, 2]])
        >>> report = cg.testing.toy_case(concepts=concepts).evaluate(cg.ExplanationSize())
        >>> report["explanation_size"]["nec"].value
        1.5
    """

    name: ClassVar[str] = "explanation_size"
    dimension: ClassVar[int] = 3
    needs_outputs: ClassVar[bool] = True

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        if concept_set.known is not None:
            self._weights(context, concept_set.known, str(concept_set))

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        weights = self._weights(context, encoder, f"the concept set at {encoder.layer}")
        random_weights = context.random("random predictors").normal(size=(_RANDOM_PREDICTORS, *weights.shape))
        largest_weights = np.abs(weights).max(0)

        def update(batch: Batch) -> dict[str, Contribution]:
            scores = as_floats(encoder.scores(batch))
            top_class = np.zeros(len(scores), np.int64)
            if len(weights) > 1:
                top_class = as_array(context.task.explained(batch.outputs))
            sizes = [sample_sizes(scores, weights, top_class)]
            for drawn in random_weights:
                sizes.append(sample_sizes(scores, drawn, (scores @ drawn.T).argmax(1), _RANDOM_CLASSES))
            kept: dict[str, Contribution] = {}
            for score in sizes[0]:
                kept[score] = Rows(np.column_stack([of_predictor[score] for of_predictor in sizes]))
            kept["contributes"] = Sum((np.abs(scores) * largest_weights > _LEAST_CONTRIBUTION).sum(0))
            return kept

        state = yield Pass(context.data, update, encoder.needs | Needs(outputs=True))
        bounds = (0, encoder.count)
        results = []
        for score, meaning in _MEANINGS.items():
            if score.endswith("_predicted") and not context.task.has_probabilities:
                continue
            if score in state:
                estimate = context.bootstrap.mean(state[score][:, 0], bounds=bounds)
                chance = Chance.from_draws(state[score][:, 1:].mean(0), bounds=bounds)
                if score.startswith("local_"):
                    # One weight near 0 takes a whole concept off the count, which is too rare for the draws to show.
                    chance = replace(chance, low=min(chance.low, chance.level - 1))
                results.append(Result.of(score, estimate, baseline=chance, better="lower", meaning=meaning))
            else:
                results.append(_result_of_weights(score, weights, random_weights))
        table = {
            "concept": encoder.names,
            "used": largest_weights > USED_WEIGHT,
            "largest_weight": largest_weights,
            "outputs": (np.abs(weights) > _NONZERO_WEIGHT).sum(0),
            "share_of_samples": state["contributes"] / len(context.data),
        }
        return Outcome(
            title="Explanation size",
            results=results,
            table=pd.DataFrame(table),
            charts=[],
            rank_by={"": "largest_weight"},
            conventions={
                "contribution": "|score x weight|, without the bias",
                "baseline": f"{_RANDOM_PREDICTORS} predictors with standard normal weights",
            },
        )

    def _weights(self, context: Context, encoder: Encoder, title: str) -> Array:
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


def sample_sizes(scores: Array, weights: Array, top_class: Array, most_classes: int | None = None) -> dict[str, Array]:
    """Each sample's sizes, from samples x concepts and classes x concepts. `ncc` is over the first `most_classes`."""
    score_sizes = np.abs(scores)
    weight_sizes = np.abs(weights)
    averaged = weight_sizes[:most_classes]
    samples_at_once = max(_VALUES_AT_ONCE // averaged.size, 1)
    ncc = []
    for start in range(0, len(scores), samples_at_once):
        contributions = score_sizes[start : start + samples_at_once, None] * averaged
        ncc.append(_fewest_to_reach(contributions).mean(1))
    to_top_class = score_sizes * weight_sizes[top_class]
    return {
        "ncc": np.concatenate(ncc),
        "ncc_predicted": _fewest_to_reach(to_top_class),
        "local_size": (score_sizes * weight_sizes.max(0) > _LEAST_CONTRIBUTION).sum(1),
        "local_size_predicted": (to_top_class > _LEAST_CONTRIBUTION).sum(1),
    }


def _fewest_to_reach(contributions: Array) -> Array:
    """How many of the last axis's largest values make up 95% of its total; 0 if that is 0."""
    running_totals = np.sort(contributions)[..., ::-1].cumsum(-1)
    total = running_totals[..., -1:]
    falling_short = (running_totals < _SHARE * total * (1 - 1e-12)).sum(-1)
    return np.where(total[..., 0] > 0, falling_short + 1, 0)


def _result_of_weights(score: str, weights: Array, random_weights: Array) -> Result:
    def count(matrix: Array) -> float:
        if score == "nec":
            return float((np.abs(matrix) > _NONZERO_WEIGHT).sum(1).mean())
        return float((np.abs(matrix) > USED_WEIGHT).any(0).sum())

    chance = Chance.from_draws([count(drawn) for drawn in random_weights], bounds=(0, weights.shape[1]))
    return Result.of(
        score,
        Estimate(count(weights), n=len(weights)),
        baseline=chance,
        better="lower",
        meaning=_MEANINGS[score],
        no_interval="It is a count of the predictor's weights, so it does not vary with the data.",
    )
