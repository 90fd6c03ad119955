"""From contrasts to effects, with intervals and the observational difference beside them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from conceptgauge.arrays import Array, defined_mean, ratio
from conceptgauge.engine.run import Run
from conceptgauge.metrics.influence.cace.counterfactuals import Contrast
from conceptgauge.results import Result
from conceptgauge.stats import UNIT, bootstrap_interval

OTHERS = "(others)"
_SIGN_FLIPS = 100


@dataclass(frozen=True, eq=False)
class _Effect:
    """`draws` is bootstrap rows x classes, and `flipped` the same with each group's direction drawn at random."""

    draws: Array
    flipped: Array
    observed: Array
    pairs: int
    among: Array

    def reversed(self) -> "_Effect":
        return replace(self, draws=-self.draws, flipped=-self.flipped, observed=-self.observed)


def summarise(
    run: Run, contrasts: Sequence[Contrast], probabilities: Array, values: Mapping[str, Array]
) -> tuple[list[Result], pd.DataFrame]:
    """`values` has, for the concepts that the data labels, each sample's value by name."""
    count = len(run.data)
    groups = np.arange(count) if run.data.groups is None else np.unique(run.data.groups, return_inverse=True)[1]
    signs = run.random("sign flips").choice([-1.0, 1.0], (_SIGN_FLIPS, groups.max() + 1))[:, groups]
    effects: dict[str, dict[tuple[str, str], _Effect]] = {}
    for contrast in contrasts:
        weights, own = run.bootstrap.weights[:, contrast.samples], values.get(contrast.concept, np.full(count, None))
        means = [defined_mean(probabilities[own == value], axis=0) for value in (contrast.before, contrast.after)]
        effects.setdefault(contrast.concept, {})[contrast.before, contrast.after] = _Effect(
            ratio(weights @ contrast.changes, weights.sum(1, keepdims=True)),
            signs[:, contrast.samples] @ contrast.changes / len(contrast.samples),
            means[1] - means[0],
            len(contrast.samples),
            np.isin(np.arange(count), contrast.samples),
        )
    tables = [
        _rows(run, concept, *ends, effect)
        for concept, own in effects.items()
        for ends, effect in _all_ways(own).items()
    ]
    results = [_result(run, concept, list(own.values())) for concept, own in effects.items()]
    results.sort(key=lambda result: (result.score.startswith("effect/("), -(result.value or 0)))
    return results, pd.concat(tables, ignore_index=True)


def _all_ways(effects: dict[tuple[str, str], _Effect]) -> dict[tuple[str, str], _Effect]:
    """Both directions; and with more than two values, each against the mean of the N - 1 others."""
    ways = dict(effects)
    if set(effects) == {("0", "1")}:
        return ways
    ways |= {(after, before): effect.reversed() for (before, after), effect in effects.items()}
    values = list(dict.fromkeys(value for ends in effects for value in ends))
    for value in values if len(values) > 2 else ():
        arriving = [ways.get((other, value)) for other in values if other != value]
        if len(found := [effect for effect in arriving if effect]) == len(arriving):
            means: list[Any] = [
                np.mean([getattr(e, part) for e in found], axis=0) for part in ("draws", "flipped", "observed")
            ]
            ways[OTHERS, value] = _Effect(
                means[0],
                means[1],
                means[2],
                sum(e.pairs for e in found),
                np.logical_or.reduce([e.among for e in found]),
            )
    return ways


def _rows(run: Run, concept: str, before: str, after: str, effect: _Effect) -> pd.DataFrame:
    low, high = bootstrap_interval(effect.draws, run.bootstrap.units_in(effect.among), (-1, 1))
    classes = [run.class_name(index) for index in range(effect.draws.shape[1])]
    columns = {
        "effect": effect.draws[0],
        "low": low,
        "high": high,
        "baseline": 0.0,
        "observational": effect.observed,
        "n": effect.pairs,
    }
    return pd.DataFrame({"concept": concept, "from": before, "to": after, "class": classes, **columns})


def _result(run: Run, concept: str, effects: list[_Effect]) -> Result:
    size = np.mean([np.abs(effect.draws).mean(1) for effect in effects], axis=0)
    estimate = run.bootstrap.estimate(
        size, bounds=UNIT, among=np.logical_or.reduce([effect.among for effect in effects])
    )
    return Result.of(
        f"effect/{concept}",
        replace(estimate, n=sum(effect.pairs for effect in effects)),
        baseline=float(np.mean([np.abs(effect.flipped) for effect in effects])),
        better="neither",
        meaning=(
            f"How far changing {concept} alone moves a class's probability: "
            "the mean size over classes and pairs of values."
        ),
    )
