"""Worst-group accuracy (Sagawa et al. 2020): whether a class fails where a concept goes against it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd

from conceptgauge.core import (
    Batch,
    Chance,
    ConceptSet,
    Context,
    Dots,
    InputError,
    Metric,
    Needs,
    Outcome,
    Pass,
    Result,
    Rows,
    Steps,
    Widening,
    interval,
)
from conceptgauge.metrics.shared.listing import MOST_NAMED_RESULTS
from conceptgauge.scores.result import corrected
from conceptgauge.utilities.arrays import Array, ratio

_SHUFFLES = 100
_SMALLEST_GROUP = 5
_MOST_DOTS = 16
_ONE_VALUE = "The concept has one value in each class, so its groups are the classes and say nothing about it."


@dataclass(frozen=True, eq=False)
class _Answers:
    """Each sample's class and whether it was predicted; `shuffled` has the latter dealt anew within the classes."""

    labels: Array
    is_right: Array
    shuffled: Array


class GroupAccuracy(Metric):
    """The model's accuracy in each group of one class and one value of a concept, and the lowest for each concept.

    Only groups of at least five samples compete for `worst_group/NAME`. Chance is the same with the concept shuffled
    within the classes, so a worst group below chance shows that the errors go with the concept. It needs no concept
    set, and a task in which each sample has one class.

    Examples:
        >>> data = cg.Data(torch.eye(2)[[0] * 6 + [1] * 4], labels=[0] * 10, concepts={"water": [0] * 5 + [1] * 5})
        >>> report = cg.evaluate(torch.nn.Identity(), data, metrics=[cg.GroupAccuracy()])
        >>> report["group_accuracy"]["worst_group/water"].value
        0.2
    """

    name: ClassVar[str] = "group_accuracy"
    dimension: ClassVar[int] = 4
    annotations: ClassVar[tuple[str, ...]] = ("labels", "concepts")
    needs_outputs: ClassVar[bool] = True
    supported_tasks: ClassVar[tuple[str, ...] | None] = ("classification", "binary")

    @property
    def needs_concepts(self) -> bool:
        return False

    def check_run(self, context: Context, sets: Sequence[ConceptSet]) -> None:
        context.require.labels(self.name)
        if not any(concept.values for concept in context.data.concepts.concepts):
            raise InputError(f"{self.name} needs a binary or categorical concept to group by, and the data has none.")

    def measure_run(self, context: Context, sets: Sequence[ConceptSet]) -> Steps[dict[str, Outcome]]:
        def update(batch: Batch) -> dict[str, Rows]:
            return {"predictions": Rows(context.task.predict(batch.outputs))}

        state = yield Pass(context.data, update, Needs(outputs=True))
        answers = _answers(context, state["predictions"])
        truth = context.data.concepts
        results = []
        tables = []
        for concept, codes in zip(truth.concepts, truth.values.T, strict=True):
            if concept.values:
                result, table = _of_concept(context, answers, concept.name, concept.values, codes)
                results.append(result)
                tables.append(table)
        table = pd.concat(tables, ignore_index=True)
        outcome = Outcome(
            title="Group accuracy",
            results=sorted(corrected(results), key=_gap_to_chance)[:MOST_NAMED_RESULTS],
            table=table,
            charts=_charts(table),
            conventions={
                "smallest_group": _SMALLEST_GROUP,
                "correction": "holm",
                "baseline": f"the concept shuffled within classes, {_SHUFFLES} times",
            },
        )
        return {"": outcome}


def _answers(context: Context, predictions: Array) -> _Answers:
    labels = context.labels
    is_right = (predictions == labels).astype(float)
    # Dealing the answers anew is the same as shuffling a concept, and serves all concepts at once.
    shuffled = np.tile(is_right, (_SHUFFLES, 1))
    random = context.random("shuffled groups")
    for label in np.unique(labels):
        members = labels == label
        shuffled[:, members] = random.permuted(shuffled[:, members], axis=1)
    return _Answers(labels, is_right, shuffled)


def _of_concept(
    context: Context, answers: _Answers, name: str, values: Sequence[str], codes: Array
) -> tuple[Result, pd.DataFrame]:
    from scipy import sparse  # slow to import

    is_known = (answers.labels >= 0) & ~np.isnan(codes)
    samples = np.flatnonzero(is_known)
    keys = codes[samples].astype(int) * context.task.count + answers.labels[samples]
    groups, group_of, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    value_of, class_of = np.divmod(groups, context.task.count)
    members = sparse.csr_array((np.ones(len(samples)), (samples, group_of)), shape=(len(codes), len(groups)))

    bootstrap = context.bootstrap
    draws = ratio((bootstrap.weights * answers.is_right) @ members, bootstrap.weights @ members)
    shuffled = answers.shuffled @ members / sizes
    distinct_units = np.unique(group_of * bootstrap.units + bootstrap.groups[samples])
    units = np.bincount(distinct_units // bootstrap.units, minlength=len(groups))
    low, high = interval(draws, units, bounds=(0, 1), widening=Widening(share=True))
    table = {
        "concept": name,
        "value": [values[value] for value in value_of],
        "class": [context.task.names[label] for label in class_of],
        "accuracy": draws[0],
        "low": low,
        "high": high,
        "n": sizes,
    }

    competes = sizes >= _SMALLEST_GROUP
    meaning = f"The lowest accuracy in a group of one class and one value of {name}"
    widening = None
    if competes.any():
        worst = np.where(competes, draws[0], np.inf).argmin()
        meaning += f": class {context.task.names[class_of[worst]]} with the value {values[value_of[worst]]}"
        widening = Widening(share=True, trials=units[worst])
    chance = Chance.from_draws(_lowest(shuffled[:, competes]), bounds=(0, 1))
    if len(set(class_of)) == len(groups):
        chance = replace(chance, obstacle=_ONE_VALUE)
    result = Result.of(
        f"worst_group/{name}",
        bootstrap.estimate(_lowest(draws[:, competes]), bounds=(0, 1), among=is_known, widening=widening),
        baseline=chance,
        better="higher",
        meaning=f"{meaning}.",
        undefined=f"No group has {_SMALLEST_GROUP} labelled samples.",
        concept=name,
    )
    return result, pd.DataFrame(table)


def _lowest(accuracies: Array) -> Array:
    """The lowest defined value in each row; NaN if there is none."""
    return np.asarray(np.fmin.reduce(accuracies, axis=1, initial=np.nan))


def _gap_to_chance(result: Result) -> float:
    if result.value is None or result.baseline is None:
        return np.inf
    return result.value - result.baseline


def _charts(table: pd.DataFrame) -> list[Dots]:
    lowest = table[table["n"] >= _SMALLEST_GROUP].nsmallest(_MOST_DOTS, "accuracy")
    if lowest.empty:
        return []
    chart = Dots(
        label="{concept} = {value}, class {class}",
        value="accuracy",
        axis="accuracy",
        rows=lowest.index.tolist(),
        caption=f"The least accurate groups of at least {_SMALLEST_GROUP} samples: {len(lowest)} of {len(table):,}.",
    )
    return [chart]
