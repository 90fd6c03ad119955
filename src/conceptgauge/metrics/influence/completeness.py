"""Completeness: how much of the model's performance the concepts are enough for (Yeh et al. 2020)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from conceptgauge.core import ConceptSet, Context, Encoder, Outcome, Score, Steps, Widening
from conceptgauge.metrics.influence.decoding import DecodingMetric
from conceptgauge.models.performance import Performance, rounding_of
from conceptgauge.utilities.tensors import exact, on_device


def completeness(of_concepts: Tensor, of_model: Tensor, chance: float) -> Tensor:
    """The paper's eta, whose a_r is `chance`. It is NaN if the model is no better than that."""
    gain = of_model - chance
    return (of_concepts - chance) / gain.where(gain > rounding_of(gain), torch.nan)


def performance_for(context: Context, chance: float | None) -> Performance:
    """The task's measure. Without a given `chance` all classes weigh the same, so that any guess scores 1 / classes."""
    labels = on_device(context.labels, context.device)
    if chance is None and context.task.has_one_class:
        return Performance.accuracy(labels, balanced=True)
    return context.task.performance(labels)


class ModelGain:
    """The model's performance above chance, which completeness is a share of."""

    def __init__(self, context: Context, predictions: Tensor, chance: float | None) -> None:
        self.performance = performance_for(context, chance)
        self.chance = self.performance.chance if chance is None else chance
        self.model = self.performance.score("model", context.resamples, predictions, meaning="")
        self.conventions = {"performance": self.performance.name, "chance": self.chance}
        self._of_model = exact(self.model.draws, context.device)
        self.slope = float(self.completeness(self._of_model[0] + 1)) - 1
        """How much the completeness rises for each unit of performance."""

    @property
    def warnings(self) -> list[str]:
        """A sentence if the gain may be nothing. A share of it could then be anything, so it has no interval."""
        if not self.model.limits[0] <= self.chance:
            return []
        return [
            f"The model's {self.performance.name}, {self.model.value:.3f}, is not clearly above chance, "
            f"{self.chance:.3f}, so the ratio is unsteady, and has no interval."
        ]

    def completeness(self, reached: Tensor) -> Tensor:
        """Of performances on the data as observed."""
        return completeness(reached, self._of_model[0], self.chance)

    def resampled(self, draws: Tensor) -> Tensor:
        """The completeness of performances as resamples x anything."""
        return completeness(draws, self._of_model.reshape(-1, *[1] * (draws.ndim - 1)), self.chance)

    def score(self, name: str, draws: Tensor, *, events: float = 1, **details: Any) -> Score:
        """A score in units of the gain. `events` is how much of one changed prediction falls to it."""
        undefined = f"The model's own {self.performance.name} is no better than chance."
        if not self.model.sampling.n:
            undefined = f"The {self.performance.name} is undefined, because the labels do not vary."
        step = self.performance.step
        trials: Any = self.performance.widening.trials
        if trials:  # fewer than the samples, where some weigh more
            step = 1 / trials
        widening = Widening(step=events * step * self.slope)
        score = Score(name, draws, self.model.sampling, widening=widening, undefined=undefined, **details)
        if not self.warnings:
            return score
        return replace(score, sampling=replace(score.sampling, units=0), no_interval=self.warnings[0])


class GainMetric(DecodingMetric):
    """A metric in units of the model's performance above chance."""

    annotations: ClassVar[tuple[str, ...]] = ("labels",)

    chance: Annotated[float, Field(ge=0, lt=1)] | None = None
    """The performance of guessing. Default: 1 / the number of classes in the data, with balanced accuracy; 0.5 for
    `multilabel`; 0 for `regression`. Giving it for a classifier brings the paper's plain accuracy."""

    def check_run(self, context: Context, sets: Sequence[ConceptSet]) -> None:
        if self.decoder != "own":
            context.require.model(self.name)
        context.require.labels(self.name)


class Completeness(GainMetric):
    """(performance through the concepts - chance) / (the model's performance - chance), held out and not clipped.

    The performance is the task's: balanced accuracy, mean balanced accuracy or R squared.

    Examples:
        >>> report = cg.testing.toy_case().evaluate(cg.Completeness(decoder="own"))
        >>> report["completeness"]["completeness"].value
        1.0
    """

    name: ClassVar[str] = "completeness"

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        predictions = yield from self._predictions(context, encoder)
        gain = ModelGain(context, predictions.of_model, self.chance)
        performance = gain.performance
        reached = performance.draws(context.resamples, performance.credit(predictions.of_concepts))
        draws = gain.resampled(reached)
        score = gain.score(
            "completeness",
            draws,
            chance=predictions.chance(draws[0], gain.completeness(performance.of_each(predictions.by_chance)), best=1),
            better="higher",
            meaning=f"How much of the model's {performance.name} above chance remains "
            "when it sees only the concept scores.",
        )
        columns = {"completeness": score, "accuracy": reached[0], "model_accuracy": gain.model.value}
        return Outcome(
            title="Completeness",
            scores=[score],
            columns=columns | {"chance": gain.chance, "n": score.sampling.n},
            warnings=gain.warnings,
            conventions=self._conventions(context, encoder) | gain.conventions,
        )
