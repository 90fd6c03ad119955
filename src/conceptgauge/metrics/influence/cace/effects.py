"""CaCE = E[f | do(C = b)] - E[f | do(C = a)] (Goyal et al. 2019), with the observational difference beside it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import pandas as pd
import torch
from torch import Tensor

from conceptgauge.core import Chance, Context, Dots, Outcome, Score, exact, ratio, table_of
from conceptgauge.metrics.influence.cace.counterfactuals import Contrast
from conceptgauge.models.tasks import Task
from conceptgauge.protocol.chance.samples import sign_flips
from conceptgauge.scores.score import MOST_LISTED
from conceptgauge.utilities.arrays import Array

USUAL_DOTS = 12
_OTHERS = "(others)"
_CHANGE = ["concept", "from", "to"]


def mean_change(changes: Tensor, weights: Tensor) -> Tensor:
    """draws x outputs: the effect, from pairs x outputs of changes. A negative weight turns its pair round."""
    return ratio(weights @ changes, weights.abs().sum(1, keepdim=True))


@dataclass(frozen=True, eq=False)
class _Effect:
    """`draws` is resamples x outputs, and `flipped` the same with each group's direction drawn at random."""

    draws: Tensor
    flipped: Tensor
    observational: Tensor
    pairs: int
    among: Tensor

    @classmethod
    def mean_of(cls, effects: Sequence[Self]) -> Self:
        return cls(
            draws=torch.stack([effect.draws for effect in effects]).mean(0),
            flipped=torch.stack([effect.flipped for effect in effects]).mean(0),
            observational=torch.stack([effect.observational for effect in effects]).mean(0),
            pairs=sum(effect.pairs for effect in effects),
            among=torch.stack([effect.among for effect in effects]).any(0),
        )

    def reversed(self) -> Self:
        return replace(self, draws=-self.draws, flipped=-self.flipped, observational=-self.observational)

    def size(self) -> Self:
        return replace(self, draws=self.draws.abs().mean(1), flipped=self.flipped.abs().mean(1))


def effects_outcome(
    context: Context, contrasts: Iterable[Contrast], outputs: Tensor, labelled_values: Mapping[str, Array]
) -> Outcome:
    """`labelled_values` has, for the concepts that the data labels, each sample's value by name."""
    signs = sign_flips(context)
    effects: dict[str, dict[tuple[str, str], _Effect]] = {}
    for contrast in contrasts:
        observational = torch.full_like(outputs[0], torch.nan)
        if (values := labelled_values.get(contrast.concept)) is not None:
            has_value = exact([values == contrast.before, values == contrast.after], context.device)
            observational = mean_change(outputs, has_value).diff(dim=0)[0]
        samples = torch.tensor(contrast.samples)
        pairs = exact(contrast.pairs, context.device)
        effects.setdefault(contrast.concept, {})[contrast.before, contrast.after] = _Effect(
            draws=mean_change(contrast.changes, context.resamples.weights[:, samples] * pairs),
            flipped=mean_change(contrast.changes, signs[:, samples] * pairs),
            observational=observational,
            pairs=int(contrast.pairs.sum()),
            among=samples.bincount(minlength=len(outputs)) > 0,
        )

    sizes = {}
    tables = []
    for concept, by_change in effects.items():
        sizes[concept] = _Effect.mean_of([effect.size() for effect in by_change.values()])
        for change, effect in _all_ways(by_change).items():
            columns = effect_columns(context, (concept, *change), effect.draws, effect.among)
            tables.append(table_of(columns | {"observational": effect.observational, "n": effect.pairs}))
    table = pd.concat(tables, ignore_index=True)
    chart = _chart(context.task, table)
    return Outcome(title="Causal concept effect", scores=[_size_score(context, sizes)], table=table, charts=[chart])


def _all_ways(effects: dict[tuple[str, str], _Effect]) -> dict[tuple[str, str], _Effect]:
    """Both directions; and with more than two values, each against the mean of the N - 1 others."""
    ways = dict(effects)
    if set(effects) == {("0", "1")}:
        return ways
    for (before, after), effect in effects.items():
        ways[after, before] = effect.reversed()
    values = list(dict.fromkeys(value for change in effects for value in change))
    if len(values) > 2:
        for value in values:
            arriving = [ways[other, value] for other in values if (other, value) in ways]
            if len(arriving) == len(values) - 1:
                ways[_OTHERS, value] = _Effect.mean_of(arriving)
    return ways


def change_bounds(task: Task) -> tuple[float, float]:
    """How far an output can move, down and up."""
    return (-1, 1) if task.has_probabilities else (-torch.inf, torch.inf)


def effect_columns(context: Context, change: tuple[str, str, str], draws: Tensor, among: Any) -> dict[str, Any]:
    """The columns for one `change` (a concept, from and to), with a row for each output."""
    effect = Score(
        "effect",
        draws,
        context.resamples.among(among),
        for_each=context.task.names,
        chance=0,
        bounds=change_bounds(context.task),
        better="neither",
        meaning="The mean change of an output.",
    )
    return dict(zip(_CHANGE, change, strict=True)) | {"class": context.task.names, "effect": effect}


def _size_score(context: Context, sizes: Mapping[str, _Effect]) -> Score:
    """The largest effects are listed, and after them the diagnostic concepts, whose names are in brackets."""
    concepts = list(sizes)
    draws = torch.stack([size.draws for size in sizes.values()], dim=1)
    flipped = torch.stack([size.flipped for size in sizes.values()], dim=1)
    sampling = context.resamples.among(torch.stack([size.among for size in sizes.values()], dim=1))
    observed = pd.Series(draws[0].tolist(), concepts)
    is_diagnostic = observed.index.str.startswith("(")
    is_listed = is_diagnostic | observed.index.isin(observed[~is_diagnostic].nlargest(MOST_LISTED).index)
    moved = "a class's probability: the mean size over classes"
    if not context.task.has_probabilities:
        moved = "the output, in its own unit: the mean size over outputs"
    return Score(
        "effect",
        draws,
        replace(sampling, n=[size.pairs for size in sizes.values()]),
        for_each=concepts,
        rank=[is_listed, ~is_diagnostic, observed],
        listed=is_listed.sum(),
        chance=replace(Chance.from_draws(flipped), only_above=True),
        bounds=(0, change_bounds(context.task)[1]),
        better="neither",
        meaning=lambda row: f"How far changing {concepts[row]} alone moves {moved} and pairs of values.",
    )


def _chart(task: Task, table: pd.DataFrame) -> Dots:
    rows = _strongest_rows(table)
    target = "class" if task.has_probabilities else "output"
    return Dots(
        label="{concept}: {from} \u2192 {to}, " + target + " {class}",
        value="effect",
        axis="change in probability" if task.has_probabilities else "change in the output",
        baseline_name="no effect",
        other="observational",
        other_name="observational",
        rows=rows,
        caption=f"{len(rows)} of {len(table):,} rows: for each change, the {target} with the largest differences.",
    )


def _strongest_rows(table: pd.DataFrame) -> list[int]:
    """A row for each of the largest changes, with those of one concept together."""
    changes = table[table["from"] != _OTHERS]
    # A change and its reverse say the same; the one that is listed first stays.
    both_ways = changes["concept"].astype(str) + changes[["from", "to"]].map(str).apply(sorted, axis=1).map(repr)
    changes = changes[changes["from"] == changes["from"].groupby(both_ways).transform("first")]
    # The observational difference counts too: where it is large and the effect is not, the data is confounded.
    size = changes["effect"].abs() + changes["observational"].abs().fillna(0)
    # Two classes tie but for rounding. The second, usually the positive one, then stands for both.
    size += 1e-5 * (changes.groupby(_CHANGE).cumcount() > 0)
    strongest = changes.loc[size.sort_values(ascending=False).index].drop_duplicates(_CHANGE)
    rows_for_each_concept = max(USUAL_DOTS // changes["concept"].nunique(), 1)
    shown = strongest.groupby("concept").head(rows_for_each_concept).head(2 * USUAL_DOTS)
    concept_places = shown.groupby("concept", sort=False).ngroup()
    return list(concept_places.sort_values(kind="stable").index)
