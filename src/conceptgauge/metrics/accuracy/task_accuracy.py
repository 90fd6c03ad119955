"""The model's own performance at its task."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import pandas as pd

from conceptgauge.core import Batch, Chance, ConceptSet, Context, Metric, Needs, Outcome, Pass, Result, Rows, Steps
from conceptgauge.models.performance import Performance
from conceptgauge.utilities.arrays import Array

_SHUFFLES = 20


class TaskAccuracy(Metric):
    """How well the model itself predicts the labels: what an explanation's scores should be read beside.

    Where each sample has one class, it gives `accuracy` and the `balanced_accuracy` over the classes present. Under
    `multilabel` it gives `balanced_accuracy`, and under `regression` `r_squared`. It needs no concept set.

    Examples:
        >>> model = torch.nn.Identity()
        >>> data = cg.Data(torch.tensor([[1.0, 0.0]] * 4), labels=[0, 0, 0, 1])
        >>> [result.value for result in cg.evaluate(model, data, metrics=[cg.TaskAccuracy()]).results]
        [0.75, 0.5]
    """

    name: ClassVar[str] = "task_accuracy"
    dimension: ClassVar[int] = 1
    annotations: ClassVar[tuple[str, ...]] = ("labels",)

    @property
    def needs_concepts(self) -> bool:
        return False

    def check_run(self, context: Context, sets: Sequence[ConceptSet]) -> None:
        context.require.labels(self.name)

    def measure_run(self, context: Context, sets: Sequence[ConceptSet]) -> Steps[dict[str, Outcome]]:
        task = context.task

        def update(batch: Batch) -> dict[str, Rows]:
            return {"predictions": Rows(task.predict(batch.outputs))}

        state = yield Pass(context.data, update, Needs(outputs=True))
        predictions = state["predictions"]
        performance = task.performance(context.labels)
        if task.has_one_class:
            classes = context.labels[performance.known]
            commonest = Chance(level=np.bincount(classes).max() / len(classes), bounds=(0, 1))
            balanced = Performance.class_balanced_accuracy(context.labels)
            results = [
                _result(context, "accuracy", performance, predictions, commonest),
                _result(context, "balanced_accuracy", balanced, predictions, _shuffled(context, balanced, predictions)),
            ]
        elif task.has_probabilities:
            chance = _shuffled(context, performance, predictions)
            results = [_result(context, "balanced_accuracy", performance, predictions, chance)]
        else:
            results = [_result(context, "r_squared", performance, predictions, Chance(level=0))]
        outcome = Outcome(
            title="Task accuracy",
            results=results,
            table=pd.DataFrame([_row(result) for result in results]),
            charts=[],
            conventions={"performance": performance.name, "baseline": "the best answer that ignores the input"},
        )
        return {"": outcome}


def _shuffled(context: Context, performance: Performance, predictions: Array) -> Chance:
    draws = []
    for shuffle in range(_SHUFFLES):
        shuffled = context.random("shuffled predictions", shuffle).permutation(predictions)
        draws.append(performance.value(performance.credit(shuffled)))
    return Chance.from_draws(draws, bounds=performance.bounds, level=performance.chance)


def _result(context: Context, score: str, performance: Performance, predictions: Array, chance: Chance) -> Result:
    return Result.of(
        score,
        performance.estimate(context.bootstrap, performance.credit(predictions)),
        baseline=chance,
        better="higher",
        meaning=f"The model's own {performance.name} on the labelled samples.",
        undefined="The labels do not vary.",
    )


def _row(result: Result) -> dict[str, object]:
    low, high = result.interval or (None, None)
    return {
        "score": result.score,
        "value": result.value,
        "low": low,
        "high": high,
        "baseline": result.baseline,
        "n": result.n,
    }
