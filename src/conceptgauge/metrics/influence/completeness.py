"""Completeness: how much of the model's performance the concepts are enough for (Yeh et al. 2020)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import pandas as pd
from pydantic import Field

from conceptgauge.core import ConceptSet, Context, Encoder, Outcome, Result, Steps, Widening
from conceptgauge.metrics.influence.decoding import DecodingMetric, Predictions
from conceptgauge.metrics.influence.formulas import completeness
from conceptgauge.models.performance import Performance
from conceptgauge.scores.bootstrap import Bootstrap, Estimate
from conceptgauge.utilities.arrays import Array


@dataclass(frozen=True, eq=False)
class ModelGain:
    """The model's performance above chance, which completeness is a share of."""

    bootstrap: Bootstrap
    performance: Performance
    model_credit: Array
    chance: float

    @property
    def size(self) -> float:
        """The gain itself; 0 if there is none."""
        gain = float(self.performance.value(self.model_credit)) - self.chance
        return gain if gain > 1e-12 else 0.0

    @property
    def undefined(self) -> str:
        """Why a share of it may be undefined."""
        if not self.performance.known.any():
            return f"The {self.performance.name} is undefined, because the labels do not vary."
        return f"The model's own {self.performance.name} is no better than chance."

    @property
    def warnings(self) -> list[str]:
        model = self.performance.estimate(self.bootstrap, self.model_credit)
        if not model.low <= self.chance:
            return []
        return [
            f"The model's {self.performance.name}, {model.value:.3f}, is not clearly above chance, {self.chance:.3f}, "
            "so the ratio is unsteady."
        ]

    @property
    def conventions(self) -> dict[str, Any]:
        return {"performance": self.performance.name, "chance": self.chance}

    def completeness_of(self, credit: Array) -> Array:
        """The completeness under each row of weights, from credits as samples x anything."""
        return self._completeness(self.performance.draws(self.bootstrap, credit))

    def share_of(self, added_credit: Array) -> Array:
        """The same for a difference of credits: the completeness that it adds."""
        return self._completeness(self.performance.draws(self.bootstrap, added_credit) + self.chance)

    def estimate(self, draws: Array, *, events: float = 1) -> Estimate:
        """`events` is how much of one changed prediction falls to this score."""
        widening = Widening(step=events * self.performance.step / max(self.size, 1e-12))
        return self.bootstrap.estimate(draws, among=self.performance.known, widening=widening)

    def completeness_by_chance(self, predictions: Sequence[Predictions]) -> Array:
        reached = [self.performance.value(self.performance.credit(one.of_concepts)) for one in predictions]
        return completeness(reached, self.performance.value(self.model_credit), chance=self.chance)

    def _completeness(self, draws: Array) -> Array:
        model = self.performance.draws(self.bootstrap, self.model_credit).reshape(-1, *[1] * (draws.ndim - 1))
        return completeness(draws, model, chance=self.chance)


class GainMetric(DecodingMetric):
    """A metric in units of the model's performance above chance."""

    annotations: ClassVar[tuple[str, ...]] = ("labels",)

    chance: Annotated[float, Field(ge=0, lt=1)] | None = None
    """The performance of guessing. Default: 1 / the number of classes in the data; 0.5 for `multilabel`; 0 for
    `regression`."""

    def check_run(self, context: Context, sets: Sequence[ConceptSet]) -> None:
        if self.decoder != "own":
            context.require.model(self.name)
        context.require.labels(self.name)

    def _model_gain(self, context: Context, predictions: Predictions) -> ModelGain:
        performance = context.task.performance(context.labels)
        chance = performance.chance if self.chance is None else self.chance
        return ModelGain(context.bootstrap, performance, performance.credit(predictions.of_model), chance)


class Completeness(GainMetric):
    """(performance through the concepts - chance) / (the model's performance - chance), held out and not clipped.

    The performance is the task's: accuracy, mean balanced accuracy or R squared.

    Examples:
        >>> report = cg.testing.toy_case().evaluate(cg.Completeness(decoder="own"))
        >>> report["completeness"]["completeness"].value
        1.0
    """

    name: ClassVar[str] = "completeness"

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        predictions, by_chance = yield from self._with_baselines(context, encoder)
        gain = self._model_gain(context, predictions)
        performance = gain.performance
        credit = performance.credit(predictions.of_concepts)
        estimate = gain.estimate(gain.completeness_of(credit))
        chance = self._chance(context, encoder, list(gain.completeness_by_chance(by_chance)), best=1)
        result = Result.of(
            "completeness",
            estimate,
            baseline=chance,
            better="higher",
            meaning=f"How much of the model's {performance.name} above chance remains "
            "when it sees only the concept scores.",
            undefined=gain.undefined,
        )

        row = {
            "completeness": estimate.value,
            "low": estimate.low,
            "high": estimate.high,
            "baseline": chance.level,
            "accuracy": float(performance.value(credit)),
            "model_accuracy": float(performance.value(gain.model_credit)),
            "chance": gain.chance,
            "n": estimate.n,
        }
        return Outcome(
            title="Completeness",
            results=[result],
            table=pd.DataFrame([row]),
            warnings=[*self._overlap_warnings(context), *gain.warnings],
            conventions=self._conventions(context) | gain.conventions,
        )
