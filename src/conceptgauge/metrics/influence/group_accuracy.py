"""Worst-group accuracy (Sagawa et al. 2020): whether a class fails where a concept goes against it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import pad

from conceptgauge.core import (
    Chance,
    ConceptSet,
    Context,
    Dots,
    InputError,
    Metric,
    Needs,
    Outcome,
    Pass,
    Rows,
    Sampling,
    Score,
    Steps,
    Widening,
    exact,
    ratio,
    table_of,
)
from conceptgauge.protocol.chance.samples import shuffles_within
from conceptgauge.utilities.tensors import on_device, sums_by

_SHUFFLES = 100
_SMALLEST_GROUP = 5
_MOST_DOTS = 16
_ONE_VALUE = "The concept has one value in each class, so its groups are the classes and say nothing about it."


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
        predict = context.task.predict
        state = yield Pass(context.data, lambda batch: {"all": Rows(predict(batch.outputs))}, Needs(outputs=True))
        predictions = state.tensors["all"]
        labels = on_device(context.labels, context.device)
        is_right = exact(predictions == labels)
        # Dealing the answers anew is the same as shuffling a concept, and serves all concepts at once.
        donors = shuffles_within(context.random("shuffled groups"), context.labels, _SHUFFLES, context.device)
        weights = context.resamples.weights.T
        terms = torch.cat([weights * is_right[:, None], weights, is_right[donors].T], dim=1)

        truth = context.data.concepts
        scores = []
        tables = []
        for concept, codes in zip(truth.concepts, exact(truth.values, context.device).T, strict=True):
            if concept.values:
                score, table = _worst_group(context, concept.name, concept.values, codes, labels, terms)
                scores.append(score)
                tables.append(table)
        table = pd.concat(tables, ignore_index=True)
        baseline = f"the concept shuffled within classes, {_SHUFFLES} times"
        conventions = {"smallest_group": _SMALLEST_GROUP, "correction": "holm", "baseline": baseline}
        charts = _charts(table)
        return {"": Outcome(title="Group accuracy", scores=scores, table=table, charts=charts, conventions=conventions)}


def _worst_group(
    context: Context, name: str, values: Sequence[str], codes: Tensor, labels: Tensor, terms: Tensor
) -> tuple[Score, pd.DataFrame]:
    """One concept's score, and the table of its groups.

    `terms` has what a sample adds to its group: its right answers and its weight in each resample, and then its
    right answer in each shuffle.
    """
    resamples = context.resamples
    is_known = (labels >= 0) & ~codes.isnan()
    keys = (codes.nan_to_num().long() * context.task.count + labels).where(is_known, -1)
    keys, group_of, sizes = keys.unique(return_inverse=True, return_counts=True)
    is_group = keys >= 0
    sums = sums_by(group_of, terms, len(keys))[is_group].T
    units = _units_in(context, group_of)[is_group].tolist()
    keys, sizes = keys[is_group], sizes[is_group]
    right, drawn, right_by_chance = sums.split([len(resamples.weights), len(resamples.weights), _SHUFFLES])
    draws = ratio(right, drawn)

    group_values = [values[key // context.task.count] for key in keys.tolist()]
    classes = [context.task.names[key % context.task.count] for key in keys.tolist()]
    share = Widening(share=True)
    score = partial(Score, better="higher", bounds=(0, 1))
    accuracy = score("accuracy", draws, Sampling(units, sizes.tolist()), for_each=classes, meaning="", widening=share)
    table = table_of({"concept": name, "value": group_values, "class": classes, "accuracy": accuracy, "n": sizes})

    competes = sizes >= _SMALLEST_GROUP
    meaning = f"The lowest accuracy in a group of one class and one value of {name}"
    if competes.any():
        worst = int(draws[0].where(competes, torch.inf).argmin())
        meaning += f": class {classes[worst]} with the value {group_values[worst]}"
        share = replace(share, trials=units[worst])
    chance = Chance.from_draws(_lowest(right_by_chance / sizes, competes))
    if len(set(classes)) == len(classes):
        chance = replace(chance, obstacle=_ONE_VALUE)
    lowest = _lowest(draws, competes)
    worst_group = score(
        "worst_group",
        lowest,
        resamples.among(is_known),
        for_each=[name],
        rank=[chance.level - float(lowest[0])],
        chance=chance,
        widening=share,
        meaning=f"{meaning}.",
        undefined=f"No group has {_SMALLEST_GROUP} labelled samples.",
    )
    return worst_group, table


def _units_in(context: Context, group_of: Tensor) -> Tensor:
    """How many independent units each group has."""
    bootstrap = context.resamples.bootstrap
    pairs = group_of * bootstrap.units + on_device(bootstrap.groups, context.device)
    return torch.bincount(pairs.unique() // bootstrap.units)


def _lowest(accuracies: Tensor, competes: Tensor) -> Tensor:
    """draws x 1: the lowest defined accuracy of the groups that compete; NaN if there is none."""
    candidates = accuracies.where(competes & ~accuracies.isnan(), torch.inf)
    lowest = pad(candidates, (0, 1), value=torch.inf).amin(1, keepdim=True)  # there may be no group at all
    return lowest.where(lowest.isfinite(), torch.nan)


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
