"""Worst-group accuracy (Sagawa et al. 2020): whether a class fails where a concept goes against it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import ClassVar, Self

import numpy as np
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
from conceptgauge.errors import count_of
from conceptgauge.protocol.chance.samples import known_patterns, shuffles_within
from conceptgauge.scores.chance import ALPHA
from conceptgauge.utilities.arrays import Array, as_floats
from conceptgauge.utilities.tensors import on_device, sums_by

_SHUFFLES = 100
_SMALLEST_GROUP = 5
_MOST_DOTS = 16
_ONE_VALUE = "The concept has one value in each class, so its groups are the classes and say nothing about it."


class GroupAccuracy(Metric):
    """The model's accuracy in each group of one class and one value of a concept, and the lowest for each concept.

    A group of under five samples competes for `worst_group/NAME` only if it has too many errors for luck.
    `accuracy_gap/NAME` is the accuracy with a value minus that without it, over all classes. Chance is the concept
    shuffled within the classes, so a finding shows that the errors go with the concept. It needs no concept set, and
    a task in which each sample has one class.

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
    depends_on: ClassVar = {}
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
        weights = context.resamples.weights.T
        resampled = torch.cat([weights * is_right[:, None], weights], dim=1)
        truth = context.data.concepts
        codes = exact(truth.values, context.device).T
        is_known = (labels >= 0) & ~codes.isnan()
        patterns, pattern_of = known_patterns(is_known)

        # Dealing the answers anew is the same as shuffling a concept, and serves all that have the same gaps.
        @lru_cache(1)
        def shuffled(pattern: int) -> Tensor:
            random, groups = context.random("shuffled groups"), context.bootstrap.groups
            strata = np.where(patterns[pattern], context.labels, np.nan)
            return is_right[shuffles_within(random, strata, _SHUFFLES, context.device, groups=groups)].T

        worst, gaps, tables = [], [], []
        for place, concept in enumerate(truth.concepts):
            if concept.values:
                keys = (codes[place].nan_to_num().long() * context.task.count + labels).where(is_known[place], -1)
                cells = _Cells.of(context, keys, resampled, shuffled(pattern_of[place]))
                score, table = _worst_group(context, concept.name, concept.values, cells)
                worst.append(score)
                tables.append(table)
                gaps += _accuracy_gaps(context, concept.name, concept.values, cells)
        scores = worst + gaps
        table = pd.concat(tables, ignore_index=True)
        baseline = f"the concept shuffled within classes, {_SHUFFLES} times"
        conventions = {"smallest_group": _SMALLEST_GROUP, "correction": "holm", "baseline": baseline}
        charts = _charts(table)
        return {"": Outcome(title="Group accuracy", scores=scores, table=table, charts=charts, conventions=conventions)}


@dataclass(frozen=True, eq=False)
class _Cells:
    """One concept's groups, each of one class and one value. The last axis of each tensor is over these groups.

    `right` and `drawn` count the right answers and the samples in each resample, and `by_chance` the right answers
    in each shuffle. `units` counts the independent ones.
    """

    values: Tensor
    classes: Tensor
    sizes: Tensor
    units: Tensor
    right: Tensor
    drawn: Tensor
    by_chance: Tensor
    sampling: Sampling

    @classmethod
    def of(cls, context: Context, keys: Tensor, resampled: Tensor, shuffled: Tensor) -> Self:
        """From each sample's key, which is -1 without a label, and what it adds to the counts."""
        found, cell_of, sizes = keys.unique(return_inverse=True, return_counts=True)
        is_cell = found >= 0
        right, drawn = sums_by(cell_of, resampled, len(found))[is_cell].T.chunk(2)
        by_chance = sums_by(cell_of, shuffled, len(found))[is_cell].T
        values, classes = found[is_cell] // context.task.count, found[is_cell] % context.task.count
        units = _units_in(context, cell_of)[is_cell]
        sampling = context.resamples.among(keys >= 0)
        return cls(values, classes, sizes[is_cell], units, right, drawn, by_chance, sampling)

    def of_class(self, counts: Tensor) -> Tensor:
        """For each group, the sum of the `counts` over all groups of its class."""
        found, class_of = self.classes.unique(return_inverse=True)
        return sums_by(class_of, counts.movedim(-1, 0), len(found))[class_of].movedim(0, -1)

    def p_values(self) -> Array:
        """Fisher's exact test of whether a group has too many of its class's errors, corrected for their number."""
        from scipy.stats import hypergeom  # slow to import

        sizes, class_sizes = exact(self.sizes), exact(self.of_class(self.sizes))
        errors = sizes - self.right[0]
        class_errors = self.of_class(errors)
        counts = torch.stack(
            [errors, sizes - errors, class_errors - errors, self.of_class(self.right[0]) - self.right[0]]
        )
        if self.sampling.units < self.sampling.n:
            # Errors that come in clumps count for fewer (Rao and Scott), by as much as the shuffles vary more.
            share = class_errors / class_sizes
            variance = ratio(sizes * share * (1 - share) * (class_sizes - sizes), class_sizes - 1)
            counts = counts / ratio(self.by_chance.var(0), variance).nan_to_num(1).clamp(min=1)
        wrong, right, others_wrong, others_right = as_floats(counts).round()
        total = np.maximum(wrong + right + others_wrong + others_right, 1)
        tests = max(int((sizes < class_sizes).sum()), 1)
        return np.asarray(np.minimum(tests * hypergeom.sf(wrong - 1, total, wrong + others_wrong, wrong + right), 1))


def _worst_group(context: Context, name: str, values: Sequence[str], cells: _Cells) -> tuple[Score, pd.DataFrame]:
    """One concept's score, and the table of its groups."""
    draws, sizes, units = ratio(cells.right, cells.drawn), cells.sizes, cells.units.tolist()
    group_values = [values[code] for code in cells.values.tolist()]
    classes = [context.task.names[code] for code in cells.classes.tolist()]
    share = Widening(share=True)
    score = partial(Score, better="higher", bounds=(0, 1))
    accuracy = score("accuracy", draws, Sampling(units, sizes.tolist()), for_each=classes, meaning="", widening=share)
    table = table_of({"concept": name, "value": group_values, "class": classes, "accuracy": accuracy, "n": sizes})

    p_values = cells.p_values()
    competes = (sizes >= _SMALLEST_GROUP) | on_device(p_values < ALPHA, context.device)
    meaning = f"The lowest accuracy in a group of one class and one value of {name}"
    if competes.any():
        worst = int(draws[0].where(competes, torch.inf).argmin())
        meaning += f": class {classes[worst]} with the value {group_values[worst]}"
        share = replace(share, trials=units[worst])
    chance = Chance.from_draws(_lowest(cells.by_chance / sizes, competes)).tested_by(-1, p_values.min(initial=1))
    if len(set(classes)) == len(classes):
        chance = replace(chance, obstacle=_ONE_VALUE)
    lowest = _lowest(draws, competes)
    warnings = []
    if lower := int((draws[0] < lowest[0]).sum()):
        left_out = f"{count_of(lower, 'group')} of under {_SMALLEST_GROUP} samples"
        warnings.append(f"worst_group/{name} leaves out {left_out} whose lower accuracy may be luck.")
    worst_group = score(
        "worst_group",
        lowest,
        cells.sampling,
        for_each=[name],
        rank=[[p_values.min(initial=1) < ALPHA], chance.level - float(lowest[0])],
        chance=chance,
        widening=share,
        meaning=f"{meaning}.",
        undefined=f"No group has {_SMALLEST_GROUP} labelled samples.",
        warnings=warnings,
    )
    return worst_group, table


def _accuracy_gaps(context: Context, name: str, values: Sequence[str], cells: _Cells) -> list[Score]:
    """A score for each value that shares a class with another. Of two values one is enough, since they mirror."""
    scores = []
    for code in range(len(values) == 2, len(values)):
        has_value = cells.values == code
        draws = _gap(cells, has_value, cells.right, cells.drawn)
        if draws[0].isnan():
            continue
        shuffled = _gap(cells, has_value, cells.by_chance, cells.drawn[:1])
        # A shuffle evens out what varies within one of the data's groups, and a resample does not.
        deviation = shuffled.std(0).maximum((draws - draws[0]).square().nanmean(0).sqrt())
        chance = replace(Chance.around(0, deviation, _SHUFFLES - 1), is_shuffled=True)
        gap = Score(
            "accuracy_gap",
            draws,
            cells.sampling,
            for_each=[name if len(values) == 2 else f"{name}::{values[code]}"],
            rank=[ratio(draws[0].abs(), deviation).nan_to_num()],
            chance=chance,
            bounds=(-1, 1),
            better="neither",
            meaning=f"The accuracy where {name} is {values[code]} minus that elsewhere, within each class.",
        )
        scores.append(gap)
    return scores


def _gap(cells: _Cells, has_value: Tensor, right: Tensor, drawn: Tensor) -> Tensor:
    """draws x 1: Mantel and Haenszel's mean over classes of the accuracy with a value minus that without."""
    class_sizes = cells.of_class(drawn)
    surplus = right - drawn * ratio(cells.of_class(right), class_sizes)
    weights = ratio(drawn * (class_sizes - drawn), class_sizes)
    return ratio(surplus[:, has_value].nansum(1, keepdim=True), weights[:, has_value].nansum(1, keepdim=True))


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
