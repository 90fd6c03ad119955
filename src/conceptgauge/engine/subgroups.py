"""Scores on each subgroup of the samples, and whether a subgroup differs from the others (Westfall and Young 1993)."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from conceptgauge.engine.resamples import Resamples
from conceptgauge.scores.outcome import Formula, Outcome
from conceptgauge.utilities.arrays import Array, as_array, as_floats, defined_mean, ratio
from conceptgauge.utilities.seeds import generator
from conceptgauge.utilities.tensors import on_device, weighted_sums

NO_SUBGROUPS = (
    "There are no scores for subgroups. That takes samples with a subgroup, and a metric that is computed from single "
    "samples, such as concept_accuracy, task_accuracy, fidelity, robustness or part_distance."
)
_SHUFFLES = 499
_ALPHA = 0.04  # 5%, less the error that a p-value has from so few shuffles
_FEWEST_SAMPLES = 10
_WEIGHTS_AT_ONCE = 4_000_000
_ROUNDING = 1e-9


def subgroup_table(
    outcomes: Mapping[str, Mapping[str, Outcome]], subgroups: pd.DataFrame, resamples: Resamples, seed: int
) -> pd.DataFrame:
    """A row for each subgroup and each score with a formula. `outcomes` go by their metric's id and their set."""
    places, formulas = [], []
    for id, by_set in outcomes.items():
        for concept_set, outcome in by_set.items():
            for formula in outcome.formulas:
                score = formula.score
                if score.for_each is not None or score.name == outcome.results[0].score:
                    formulas.append(formula)
                    names = [f"{score.name}/{row}" for row in score.for_each or ()] or [score.name]
                    places += [(id, concept_set, name, score.better) for name in names]
    scores = pd.DataFrame(places, columns=["id", "set", "score", "better"])
    tables = []
    for by, column in subgroups.items():
        codes, values = pd.factorize(column, sort=True)
        if formulas and len(values):
            cells = _cells(formulas, codes, resamples, generator(seed, "subgroups", by))
            table = scores.assign(by=by).merge(pd.Series(values, name="subgroup"), how="cross")
            tables.append(table.assign(**{heading: own.T.ravel() for heading, own in cells.items()}))
    if not tables:
        return pd.DataFrame()
    table = pd.concat(tables, ignore_index=True)
    findings, better = table.pop("finding"), table.pop("better")
    verdicts = [findings.isna(), findings == 0, (findings > 0) == (better == "higher")]
    return table.assign(verdict=np.select(verdicts, ["", "unclear", "better"], "worse"))


def _cells(
    formulas: Sequence[Formula], codes: Array, resamples: Resamples, random: np.random.Generator
) -> dict[str, Array]:
    """Each column as subgroups x scores. A `finding` is the difference's sign, 0 if unclear, and NaN without a test."""
    shuffles = _SHUFFLES if resamples.bootstrap.has_resamples else 0
    subgroups = range(codes.max() + 1)
    parts = []
    for dealt in _dealt(codes, resamples.bootstrap.groups, random, shuffles):
        block = on_device(dealt, resamples.device)
        parts.append(torch.stack([_both_sides(formulas, block == own, block >= 0) for own in subgroups], dim=3))
    (values, others), (counts, other_counts) = as_floats(torch.cat(parts, dim=2))
    differences = values - others
    is_tested = (np.minimum(counts[0], other_counts[0]) >= _FEWEST_SAMPLES) & ~np.isnan(differences[0]) & (shuffles > 0)
    # Where labels are missing or groups differ in size, a shuffle has other counts than the data.
    evened = differences * np.sqrt(ratio(counts * other_counts, counts + other_counts))
    resampled = _resampled(formulas, on_device(codes == np.array(subgroups)[:, None], resamples.device), resamples)
    low, high = np.stack([_limits(formulas, resampled[own], codes == own, resamples) for own in subgroups], axis=1)
    return {
        "n": counts[0].astype(np.int64),
        "value": values[0],
        "low": low,
        "high": high,
        "difference": differences[0],
        "finding": np.where(is_tested, _findings(np.where(is_tested, evened, 0)), np.nan),
    }


def _values(formulas: Sequence[Formula], weights: Tensor) -> Tensor:
    return torch.column_stack([formula.under(weights) for formula in formulas])


def _both_sides(formulas: Sequence[Formula], is_inside: Tensor, has_subgroup: Tensor) -> Tensor:
    """(value, count) x (inside, outside) x draws x scores."""
    weights = torch.cat([is_inside, has_subgroup & ~is_inside]).to(torch.uint8)
    counts = weighted_sums(weights, torch.column_stack([formula.known for formula in formulas]))
    return torch.stack([_values(formulas, weights), counts]).reshape(2, 2, len(is_inside), -1)


def _resampled(formulas: Sequence[Formula], masks: Tensor, resamples: Resamples) -> Array:
    """subgroups x draws x scores, under the run's own resamples with the other samples left out."""
    parts = [torch.stack([_values(formulas, own * mask) for mask in masks]) for own in resamples.counts_in_blocks()]
    return as_floats(torch.cat(parts, dim=1))


def _limits(formulas: Sequence[Formula], draws: Array, is_inside: Array, resamples: Resamples) -> Array:
    """(low, high) x scores, from one subgroup's draws x scores."""
    ends = np.cumsum([np.size(formula.score.value) for formula in formulas])
    limits = []
    for formula, own in zip(formulas, np.split(draws, ends[:-1], axis=1), strict=True):
        score, widening = formula.score, formula.score.widening
        sampling = resamples.among((as_array(formula.known).T & is_inside).T)
        if widening is not None and widening.trials is not None:
            widening = replace(widening, trials=as_floats(widening.trials) * ratio(sampling.n, score.sampling.n))
        limits.append(np.stack(sampling.limits(own, score.bounds, widening)))
    return np.hstack(limits)


def _findings(differences: Array) -> Array:
    """From (1 + shuffles) x anything: the sign of each observed difference that few shuffles' largest one reaches."""
    centred = differences - defined_mean(differences, axis=0)
    spread = np.sqrt(defined_mean(centred**2, axis=0))
    standardised = np.nan_to_num(ratio(centred, spread * (spread > _ROUNDING)))
    largest = np.abs(standardised).reshape(len(differences), -1).max(1)
    p_values = (largest >= np.abs(standardised[0])[..., None] - _ROUNDING).mean(-1)
    # A best-of-many score flatters a small subgroup in every shuffle, so the two signs can differ.
    return np.where((p_values <= _ALPHA) & (standardised[0] * differences[0] > 0), np.sign(differences[0]), 0)


def _dealt(codes: Array, groups: Array, random: np.random.Generator, shuffles: int) -> Iterator[Array]:
    """Blocks of draws x samples of subgroups: first as observed, and then shuffled. A sample without one stays so.

    The groups that lie in one subgroup each trade theirs. Any other group's are shuffled within it.
    """
    members = np.flatnonzero(codes >= 0)
    members = members[groups[members].argsort(kind="stable")]
    _, starts, group_of = np.unique(groups[members], return_index=True, return_inverse=True)
    of_group = codes[members[starts]]
    is_whole = np.bincount(group_of, codes[members] != of_group[group_of]) == 0
    is_mixed = ~is_whole[group_of]
    mixed = members[is_mixed]
    step = max(_WEIGHTS_AT_ONCE // len(codes), 1)
    for start in range(0, 1 + shuffles, step):
        block = np.tile(codes.astype(np.int8), (min(step, 1 + shuffles - start), 1))
        for row in block[int(start == 0) :]:
            of_group[is_whole] = random.permutation(of_group[is_whole])
            row[members] = of_group[group_of]
            row[mixed] = codes[mixed[np.lexsort([random.random(len(mixed)), group_of[is_mixed]])]]
        yield block
