"""From contrasts to effects, with intervals and the observational difference beside them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from conceptgauge.core import Chance, Context, Result, interval
from conceptgauge.metrics.influence.cace.counterfactuals import Contrast
from conceptgauge.metrics.influence.cace.formulas import mean_change
from conceptgauge.scores.result import corrected
from conceptgauge.utilities.arrays import Array, defined_mean

OTHERS = "(others)"
_SIGN_FLIPS = 100


@dataclass(frozen=True, eq=False)
class _Effect:
    """`draws` is bootstrap rows x targets, and `flipped` the same with each group's direction drawn at random."""

    draws: Array
    flipped: Array
    observational: Array
    pairs: int
    among: Array

    @classmethod
    def mean_of(cls, effects: Sequence["_Effect"]) -> "_Effect":
        return cls(
            draws=np.mean([effect.draws for effect in effects], axis=0),
            flipped=np.mean([effect.flipped for effect in effects], axis=0),
            observational=np.mean([effect.observational for effect in effects], axis=0),
            pairs=sum(effect.pairs for effect in effects),
            among=np.logical_or.reduce([effect.among for effect in effects]),
        )

    def reversed(self) -> "_Effect":
        return replace(self, draws=-self.draws, flipped=-self.flipped, observational=-self.observational)

    def size(self) -> "_Effect":
        return replace(self, draws=np.abs(self.draws), flipped=np.abs(self.flipped))


def summarise(
    context: Context, contrasts: Sequence[Contrast], outputs: Array, labelled_values: Mapping[str, Array]
) -> tuple[list[Result], pd.DataFrame]:
    """`labelled_values` has, for the concepts that the data labels, each sample's value by name."""
    count = len(context.data)
    bootstrap = context.bootstrap
    signs = context.random("sign flips").choice([-1.0, 1.0], (_SIGN_FLIPS, bootstrap.units))[:, bootstrap.groups]

    effects: dict[str, dict[tuple[str, str], _Effect]] = {}
    for contrast in contrasts:
        values = labelled_values.get(contrast.concept, np.full(count, None))
        mean_before = defined_mean(outputs[values == contrast.before], axis=0)
        mean_after = defined_mean(outputs[values == contrast.after], axis=0)
        effects.setdefault(contrast.concept, {})[contrast.before, contrast.after] = _Effect(
            draws=mean_change(contrast.changes, bootstrap.weights[:, contrast.samples] * contrast.pairs),
            flipped=(signs[:, contrast.samples] * contrast.pairs) @ contrast.changes / contrast.pairs.sum(),
            observational=mean_after - mean_before,
            pairs=int(contrast.pairs.sum()),
            among=np.isin(np.arange(count), contrast.samples),
        )

    results = []
    tables = []
    for concept, by_change in effects.items():
        results.append(_result(context, concept, list(by_change.values())))
        for (before, after), effect in _all_ways(by_change).items():
            tables.append(_rows(context, concept, before, after, effect))
    results = corrected(results)
    results.sort(key=lambda result: (is_diagnostic(result), -(result.value or 0)))
    return results, pd.concat(tables, ignore_index=True)


def is_diagnostic(result: Result) -> bool:
    return result.score.startswith("effect/(")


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
                ways[OTHERS, value] = _Effect.mean_of(arriving)
    return ways


def largest_change(context: Context) -> float:
    return 1.0 if context.task.has_probabilities else np.inf


def _rows(context: Context, concept: str, before: str, after: str, effect: _Effect) -> pd.DataFrame:
    limit = largest_change(context)
    low, high = interval(effect.draws, context.bootstrap.units_in(effect.among), bounds=(-limit, limit))
    return pd.DataFrame(
        {
            "concept": concept,
            "from": before,
            "to": after,
            "class": context.task.names,
            "effect": effect.draws[0],
            "low": low,
            "high": high,
            "baseline": 0.0,
            "observational": effect.observational,
            "n": effect.pairs,
        }
    )


def _result(context: Context, concept: str, effects: list[_Effect]) -> Result:
    size = _Effect.mean_of([effect.size() for effect in effects])
    estimate = context.bootstrap.estimate(size.draws.mean(1), bounds=(0, largest_change(context)), among=size.among)
    chance = Chance.from_draws(size.flipped.mean(1), bounds=(0, largest_change(context)))
    moved = "a class's probability: the mean size over classes"
    if not context.task.has_probabilities:
        moved = "the output, in its own unit: the mean size over outputs"
    return Result.of(
        f"effect/{concept}",
        replace(estimate, n=size.pairs),
        baseline=replace(chance, only_above=True),
        better="neither",
        meaning=f"How far changing {concept} alone moves {moved} and pairs of values.",
        concept=concept,
    )
