"""TCAV's findings as results and a table, with verdicts that are corrected over all concept sets."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import groupby
from operator import itemgetter

import numpy as np
import pandas as pd

from conceptgauge.core import (
    Array,
    Context,
    Dots,
    Encoder,
    Outcome,
    Result,
    Widening,
    defined_mean,
    holm,
    interval,
    listing,
)
from conceptgauge.metrics.influence.tcav_scores import Finding
from conceptgauge.metrics.listing import MOST_NAMED_RESULTS

_WIDENING = Widening(share=True, saturates=True)
_CALIBRATED = ["calibrated_statistic", "calibrated_p"]
"""Columns that the table holds only until the verdicts are made."""
_CLASS_CHECK = ["confounded", "p_within_class", "statistic_within_class"]
_NO_SHARED_CLASS = "No class has two examples and two of the pool, so the concept cannot be told from the class."


def tcav_outcome(
    context: Context,
    encoder: Encoder,
    samples_of: Mapping[int, Array],
    findings: Iterable[tuple[int, int, Finding]],
    quantity: str,
) -> Outcome:
    """`findings` has each concept in turn, for each target in turn. Few are kept, since each holds its resamples."""
    tables = []
    rises = {}
    leaders: list[tuple[int, int, Finding]] = []
    for target, group in groupby(findings, key=itemgetter(0)):
        of_target = list(group)
        tables.append(_table(context, encoder, target, samples_of[target], [finding for *_, finding in of_target]))
        rises[target] = np.stack([finding.rises for *_, finding in of_target], axis=1).astype(np.float32)
        rises[target][:, tables[-1]["score"].isna()] = np.nan
        leaders += of_target
        scores, statistics = np.array([(finding.draws[0], finding.statistic) for *_, finding in leaders]).T
        leaders = [leaders[place] for place in _highest(scores, statistics)]
    table = pd.concat(tables, ignore_index=True)

    results = []
    for target, concept, finding in leaders:
        name = encoder.names[concept]
        target_name = context.task.names[target]
        among = np.isin(np.arange(len(context.data)), samples_of[target])
        followed = f"the {quantity} of class {target_name}"
        if not context.task.has_probabilities:
            followed = f"output {target_name}"
        result = Result.of(
            f"tcav/{name}" if len(samples_of) == 1 else f"tcav/{name}/{target_name}",
            context.bootstrap.estimate(finding.draws, bounds=(0, 1), among=among, widening=_WIDENING),
            baseline=finding.chance,
            better="neither",
            meaning=f"The share of inputs for which more of {name!r} would raise {followed}.",
            undefined="The derivative is zero for every input: the gradient or the concept's vector is zero.",
            concept=name,
        )
        results.append(result)

    def importance_on(is_used: Array) -> dict[int | None, Array]:
        importance: dict[int | None, Array] = {}
        for target, samples in samples_of.items():
            if is_used[samples].any():
                importance[target] = defined_mean(rises[target][is_used[samples]], axis=0)
        return importance | {None: defined_mean(np.reshape(list(importance.values()), (-1, encoder.count)), axis=0)}

    importance = importance_on(np.ones(len(context.data), bool))
    return Outcome(title="TCAV", results=results, table=table, importance=importance, importance_on=importance_on)


def with_verdicts(outcomes: Mapping[str, Outcome], alpha: float) -> dict[str, Outcome]:
    """Holm's correction is over all concepts, targets and concept sets."""
    ends = np.cumsum([len(outcome.table) for outcome in outcomes.values()])[:-1]
    chosen, calibrated, within_class = (
        np.split(holm(np.concatenate([outcome.table[column] for outcome in outcomes.values()])), ends)
        for column in ("p_value", "calibrated_p", "p_within_class")
    )
    return {
        name: _with_verdicts(outcome, chosen[place], calibrated[place], within_class[place], alpha)
        for place, (name, outcome) in enumerate(outcomes.items())
    }


def _with_verdicts(
    outcome: Outcome, p_holm: Array, calibrated_p: Array, within_class_p: Array, alpha: float
) -> Outcome:
    table = outcome.table
    gap = (table["score"] - table["baseline"]).to_numpy()
    is_confounded = table["confounded"].fillna(False).to_numpy(bool)
    is_significant = (p_holm < alpha) & (~is_confounded | (within_class_p < alpha))
    # A confounded concept must also show its effect within classes, and in the same direction.
    within_class_p = np.where(gap * table["statistic_within_class"].to_numpy() < 0, 1, within_class_p)
    verdict_p = np.where(is_confounded, np.maximum(calibrated_p, within_class_p), calibrated_p)
    is_beyond = (verdict_p < alpha) & (gap * table["calibrated_statistic"].to_numpy() > 0)
    results = []
    listed_rows = _highest(table["score"].to_numpy(), table["statistic"].to_numpy())
    for result, row in zip(outcome.results, listed_rows, strict=True):
        if result.p_value is not None and is_confounded[row] and np.isnan(within_class_p[row]):
            result = replace(result, p_value=None, finding="undecidable", warnings=(_NO_SHARED_CLASS,))
        elif result.p_value is not None:
            result = replace(result, p_value=max(result.p_value, float(verdict_p[row])), finding="within")
            if is_beyond[row]:
                result = replace(result, finding="above" if gap[row] > 0 else "below")
        results.append(result)

    warnings = list(outcome.warnings)
    if is_confounded.any():
        warnings.append(
            f"The examples of {listing(table['concept'][is_confounded].unique())} differ from the pool in class, so "
            "the vector also carries the class. The verdict needs the effect within classes too. "
            "To see what the concept alone does, use cace."
        )
    if table["confounded"].isna().all():
        table = table.drop(columns=_CLASS_CHECK)
    table = table.drop(columns=_CALIBRATED).assign(
        p_holm=p_holm,
        significant=pd.Series(is_significant, dtype="boolean").mask(np.isnan(p_holm)),
        beyond_chance=pd.Series(is_beyond, dtype="boolean").mask(np.isnan(calibrated_p)),
    )
    is_tested = not np.isnan(calibrated_p).all()
    caption = "There is no test."
    if is_tested:
        caption = (
            "Verdicts are corrected by Holm's method. The test is of the mean derivative, "
            "which tells more than the score where chance alone often gives 0 or 1."
        )
    chart = Dots(
        label="{concept}, class {target}" if table["target"].nunique() > 1 else "concept",
        value="score",
        axis="TCAV score",
        significant="beyond_chance" if is_tested else "",
        caption=caption,
    )
    return replace(outcome, results=results, table=table, charts=[chart], warnings=warnings)


def _table(context: Context, encoder: Encoder, target: int, samples: Array, by_row: list[Finding]) -> pd.DataFrame:
    draws = np.stack([finding.draws for finding in by_row], axis=1)
    low, high = interval(draws, context.bootstrap.units_in(samples), bounds=(0, 1), widening=_WIDENING)
    table = pd.DataFrame(
        {"concept": encoder.names, "target": context.task.names[target], "score": draws[0], "low": low, "high": high}
    )
    table["baseline"] = [finding.chance.level for finding in by_row]
    for column in ("statistic", "p_value", "effect_size", "accuracy"):
        table[column] = [getattr(finding, column) for finding in by_row]
    table["n"] = len(samples)
    table["baseline_low"] = np.clip([finding.chance.low for finding in by_row], 0, 1)
    table["baseline_high"] = np.clip([finding.chance.high for finding in by_row], 0, 1)
    table[_CALIBRATED] = [finding.chance.test or (np.nan, np.nan) for finding in by_row]
    checks = [finding.within_class for finding in by_row]
    table["confounded"] = pd.array([check.is_confounded for check in checks], dtype="boolean")
    table["p_within_class"] = [check.p_value for check in checks]
    table["statistic_within_class"] = [check.statistic for check in checks]
    return table


def _highest(scores: Array, statistics: Array) -> list[int]:
    """The rows that are also results: the highest scores, and among equal ones the highest statistics."""
    return list(np.lexsort((-np.nan_to_num(statistics), -scores))[:MOST_NAMED_RESULTS].tolist())
