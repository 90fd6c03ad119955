"""Completeness: how much of the model's accuracy the concepts are enough for (Yeh et al. 2020)."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
import pandas as pd
from pydantic import Field

from conceptgauge.arrays import Array, defined_mean
from conceptgauge.concepts.base import ConceptSet
from conceptgauge.concepts.encoder import Encoder
from conceptgauge.engine.passes import Steps
from conceptgauge.engine.run import Run
from conceptgauge.errors import count_of
from conceptgauge.functional.influence import completeness
from conceptgauge.metrics.influence.decoding import DecodingMetric
from conceptgauge.results import Outcome, Result
from conceptgauge.stats import Estimate

AT_CHANCE = "The model's own accuracy is no better than chance."


def correct(predicted: Array, labels: Array) -> Array:
    """1 or 0 for each sample; NaN where it has no label."""
    return np.where(labels < 0, np.nan, predicted == labels)


@dataclass(frozen=True, eq=False)
class Yardstick:
    """The model's accuracy over chance, which completeness is a share of."""

    run: Run
    model: Array
    chance: float

    def draws(self, gains: Array) -> Array:
        """The mean of each sample's gains in accuracy, as a share of the yardstick, under each row of weights."""
        model = self.run.bootstrap.means(self.model).reshape(-1, *[1] * (gains.ndim - 1))
        return completeness(self.run.bootstrap.means(gains) + self.chance, model, chance=self.chance)

    def estimate(self, draws: Array, *, events: float = 1) -> Estimate:
        known = ~np.isnan(self.model)
        margin = max(float(defined_mean(self.model)) - self.chance, 1e-12)
        return self.run.bootstrap.counted(draws, step=events / (known.sum() * margin), among=known)

    @property
    def warnings(self) -> list[str]:
        accuracy = self.run.bootstrap.share(self.model)
        text = (
            f"The model's accuracy, {accuracy.value:.3f}, is not clearly above chance, {self.chance:.3f}, "
            "so the ratio is unsteady."
        )
        return [text] if accuracy.low <= self.chance else []


class AccuracyMetric(DecodingMetric):
    annotations: ClassVar[tuple[str, ...]] = ("labels",)

    chance: Annotated[float, Field(ge=0, lt=1)] | None = None
    """The accuracy of guessing. Default: 1 / the number of classes in the data."""

    def _check_set(self, run: Run, concept_set: ConceptSet) -> None:
        run.require_labels(self.name, run.data)
        super()._check_set(run, concept_set)

    def _yardstick(self, run: Run, predicted: Array) -> Yardstick:
        labels = run.data.labels
        run.check_labels(labels)
        chance = 1 / len(np.unique(labels[labels >= 0])) if self.chance is None else self.chance
        return Yardstick(run, correct(predicted, labels), chance)


class Completeness(AccuracyMetric):
    """(accuracy through the concepts - chance) / (the model's accuracy - chance), on held-out data, not clipped."""

    name: ClassVar[str] = "completeness"

    def _measure(self, run: Run, encoder: Encoder) -> Steps[Outcome]:
        own, randoms = yield from self._with_baselines(run, encoder)
        yardstick, labels = self._yardstick(run, own.model), run.data.labels
        right = correct(own.concepts, labels)
        by_chance = np.mean([correct(each.concepts, labels) for each in randoms], axis=0)
        estimate, baseline = (
            yardstick.estimate(yardstick.draws(right - yardstick.chance)),
            yardstick.draws(by_chance - yardstick.chance)[0],
        )
        rivals = sum(defined_mean(correct(each.concepts, labels)) >= defined_mean(right) for each in randoms)
        matched = f"{rivals} of {count_of(len(randoms), 'set')} of random directions did at least as well."
        meaning = "How much of the model's accuracy above chance remains when it sees only the concept scores."
        row = {"completeness": estimate.value, "low": estimate.low, "high": estimate.high, "baseline": baseline}
        row |= {
            "accuracy": float(defined_mean(right)),
            "model_accuracy": float(defined_mean(yardstick.model)),
            "chance": yardstick.chance,
        }
        return Outcome(
            results=[
                Result.of(
                    "completeness", estimate, baseline=baseline, better="higher", meaning=meaning, undefined=AT_CHANCE
                )
            ],
            table=pd.DataFrame([row | {"n": estimate.n}]),
            warnings=[*self._overlap(run), *yardstick.warnings, *([matched] if rivals and run.fit_data else [])],
            conventions=self._conventions(run) | {"chance": yardstick.chance},
        )
