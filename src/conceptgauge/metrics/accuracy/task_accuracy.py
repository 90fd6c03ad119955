"""The model's own performance at its task."""

from collections.abc import Sequence
from typing import ClassVar

import pandas as pd
from torch import Tensor

from conceptgauge.core import (
    Chance,
    ConceptSet,
    Context,
    Metric,
    Needs,
    Outcome,
    Pass,
    Resamples,
    Rows,
    Score,
    Steps,
    shuffles,
    table_of,
)
from conceptgauge.engine.randomness import Randomness
from conceptgauge.models.performance import Performance
from conceptgauge.models.tasks import Task
from conceptgauge.utilities.arrays import as_array
from conceptgauge.utilities.tensors import on_device

_SHUFFLES = 20
_FLAT = "The labels do not vary."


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
    depends_on: ClassVar = {}

    @property
    def needs_concepts(self) -> bool:
        return False

    def check_run(self, context: Context, sets: Sequence[ConceptSet]) -> None:
        context.require.labels(self.name)

    def measure_run(self, context: Context, sets: Sequence[ConceptSet]) -> Steps[dict[str, Outcome]]:
        predict = context.task.predict
        state = yield Pass(context.data, lambda batch: {"all": Rows(predict(batch.outputs))}, Needs(outputs=True))
        labels = on_device(context.labels, context.device)
        return {"": task_outcome(context.task, state.tensors["all"], labels, context.resamples, context.random)}


def task_outcome(task: Task, predictions: Tensor, labels: Tensor, resamples: Resamples, random: Randomness) -> Outcome:
    """From what `task.predict` gives for all samples."""
    performance = task.performance(labels)

    def score(name: str, measure: Performance, chance: Chance | float | None) -> Score:
        meaning = f"The model's own {measure.name} on the labelled samples."
        return measure.score(name, resamples, predictions, chance=chance, meaning=meaning, undefined=_FLAT)

    def shuffled(measure: Performance) -> Chance | None:
        if not resamples.bootstrap.has_resamples:
            return None
        generators, groups = random.each(_SHUFFLES, "shuffled predictions"), resamples.bootstrap.groups
        donors = shuffles(generators, len(labels), resamples.device, groups=groups, known=as_array(measure.known))
        return Chance.from_shuffles(measure.of_each(predictions[donors]), level=measure.chance)

    if task.has_one_class:
        classes = labels[performance.known]
        commonest = int(classes.bincount().max()) / len(classes)
        balanced = Performance.accuracy(labels, balanced=True)
        scores = [score("accuracy", performance, commonest), score("balanced_accuracy", balanced, shuffled(balanced))]
    elif task.has_probabilities:
        scores = [score("balanced_accuracy", performance, shuffled(performance))]
    else:
        scores = [score("r_squared", performance, 0)]
    rows = [table_of({"score": own.name, "value": own, "n": own.sampling.n}) for own in scores]
    return Outcome(
        title="Task accuracy",
        scores=scores,
        formulas=[performance.formula(scores[0], predictions)],
        table=pd.concat(rows, ignore_index=True),
        charts=[],
        conventions={"performance": performance.name, "baseline": "the best answer that ignores the input"},
    )
