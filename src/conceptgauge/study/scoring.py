"""Utility from people's answers, with intervals over participants, ANOVA and Tukey's test."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from conceptgauge.errors import InputError, count_of, listing, suggestion
from conceptgauge.metrics.usefulness.utility import MOST_CONDITIONS
from conceptgauge.report.provenance import Provenance
from conceptgauge.report.record import Report
from conceptgauge.scores.bootstrap import Bootstrap
from conceptgauge.scores.chance import ALPHA, Chance
from conceptgauge.scores.families import listed_results
from conceptgauge.scores.outcome import Outcome
from conceptgauge.scores.result import Result
from conceptgauge.study.curves import BASELINE, Accuracies, GroupSampling, LearningCurves, utility_report
from conceptgauge.study.responses import read_responses
from conceptgauge.utilities.arrays import Array

_SMALL_GROUP = 10
_MEANING = "How well people who saw this explanation predicted the model, as a multiple of people who saw none."
_CONVENTIONS = {
    "utility": "mean of Utility-K over the blocks",
    "accuracy": "mean over participants",
    "resampled": "participants, in the baseline group too; the items are fixed",
    "interval": "stretched percentiles",
    "test": "Tukey",
    "headline": "the highest utility; verdicts, but not intervals, are corrected for the number of conditions",
}


def score(responses: str | Path, *, baseline: str = BASELINE, seed: int = 0) -> Report:
    """Each condition's utility: how well its participants predict the model, relative to the baseline's.

    Args:
        responses: A table with the columns participant, condition, k (the examples seen so far), item, model_prediction
            and answer, as `export` writes it. An optional column `excluded` holds the reason to leave a participant
            out; the tables named `..._without_exclusions` keep everyone.
        baseline: The condition that saw no explanation.
        seed: For the intervals.

    Examples:
        >>> right_answers = {"baseline": 2, "concepts": 3}  # of 4
        >>> rows = [
        ...     (f"{condition}{person}", condition, 5, item, "wren", "wren" if item < right else "tern")
        ...     for condition, right in right_answers.items()
        ...     for person in range(3)
        ...     for item in range(4)
        ... ]
        >>> columns = ["participant", "condition", "k", "item", "model_prediction", "answer"]
        >>> pd.DataFrame(rows, columns=columns).to_csv("responses.csv", index=False)
        >>> cg.study.score("responses.csv").results[0].value
        1.5
    """
    path = Path(responses)
    answers, warnings = read_responses(path)
    conditions = list(answers["condition"].unique())
    if baseline not in conditions:
        raise InputError(f"{path} has no condition {baseline!r} to use as baseline. {suggestion(baseline, conditions)}")
    if not 2 <= len(conditions) <= MOST_CONDITIONS:
        raise InputError(
            f"{path} has {count_of(len(conditions), 'condition')} ({listing(conditions)}). "
            f"Utility needs the baseline and at least one more, and at most {MOST_CONDITIONS} in all."
        )
    conditions.sort(key=lambda name: name != baseline)
    kept = answers[answers["excluded"] == ""]
    ks = sorted((kept if len(kept) else answers)["k"].unique().tolist())
    fingerprint = hashlib.sha256(path.read_bytes()).hexdigest()
    curves = resample(kept, conditions, ks, seed, pairing=f"{fingerprint[:16]}-{seed}")
    accuracies = mean_accuracies(kept, conditions, ks)
    tables = {"curve": curves.curve(), **compare_groups(accuracies), "exclusions": _exclusions(answers)}
    if len(kept) < len(answers):
        everyone = resample(answers, conditions, ks, seed)
        tests = compare_groups(mean_accuracies(answers, conditions, ks))
        again = {"": everyone.table(), "curve": everyone.curve(), **tests}
        tables |= {f"{name}_without_exclusions".lstrip("_"): table for name, table in again.items()}
        warnings.append(
            f"Excluded {len(tables['exclusions'])} of {count_of(answers['participant'].nunique(), 'participant')}. "
            "The tables named without_exclusions keep them."
        )
    outcome = Outcome(
        results=judged(curves, accuracies),
        table=curves.table(),
        extra_tables=tables,
        warnings=[*warnings, *_cautions(kept, curves)],
        conventions=_CONVENTIONS | {"baseline_condition": baseline},
    )
    provenance = Provenance(
        title=f"Human study: {path.name}",
        config={"responses": path.as_posix(), "baseline": baseline},
        seed=seed,
        fingerprints={"model": None, "data": fingerprint},
    )
    return utility_report("utility", outcome, provenance)


def _accuracies(answers: pd.DataFrame, conditions: Sequence[str], ks: Sequence[int]) -> dict[str, Array]:
    """For each condition, participants x blocks; NaN where a person gave no answer in a block."""
    cells = answers.groupby(["condition", "participant", "k"])["correct"].mean().unstack("k").reindex(columns=ks)
    cells = cells.dropna(how="all")
    return {name: cells[cells.index.get_level_values("condition") == name].to_numpy(float) for name in conditions}


def resample(
    answers: pd.DataFrame, conditions: Sequence[str], ks: Sequence[int], seed: int, pairing: str = ""
) -> LearningCurves:
    """Each group is resampled on its own. The first condition is the baseline."""
    counts = answers.groupby(["condition", "k"])["correct"].count()
    groups = {}
    for name, people in _accuracies(answers, conditions, ks).items():
        rows = people if len(people) else np.full((1, len(ks)), np.nan)
        draws = Bootstrap(len(rows), seed, label=f"participants of {name}").means(rows)
        given = np.array([counts.get((name, k), 0) for k in ks])
        groups[name] = Accuracies(draws, (~np.isnan(rows)).sum(axis=0), given, len(people))
    return LearningCurves(groups, conditions[0], ks, pairing, GroupSampling)


def mean_accuracies(answers: pd.DataFrame, conditions: Sequence[str], ks: Sequence[int]) -> dict[str, Array]:
    """Each person's, for the tests. There are none unless two groups have two people, and one group's differ.

    Only people with answers in every block count, since accuracy rises from block to block.
    """
    means = {name: people.mean(axis=1) for name, people in _accuracies(answers, conditions, ks).items()}
    groups = {name: values[~np.isnan(values)] for name, values in means.items() if (~np.isnan(values)).sum() >= 2}
    return groups if len(groups) >= 2 and max(map(np.ptp, groups.values())) > 1e-12 else {}


def judged(curves: LearningCurves, accuracies: Mapping[str, Array]) -> list[Result]:
    """Each utility with the verdict of Tukey's test against the baseline, which already allows for all conditions."""
    utilities = curves.utilities(meaning=_MEANING, unit="participants")
    tests = [_tukey(accuracies, name, curves.baseline) for name in utilities.for_each or ()]
    differences, _, p_values = np.transpose(tests)
    utilities = replace(utilities, chance=Chance(level=1.0).tested_by(differences, p_values))
    return listed_results([utilities], {utilities: utilities.verdicts})


def _tukey(accuracies: Mapping[str, Array], name: str, versus: str) -> tuple[float, float, float]:
    """One pair's difference, its unit in the studentized range, and its p-value. SciPy's takes long over all pairs."""
    if name not in accuracies or versus not in accuracies:
        return np.nan, np.nan, np.nan
    freedom = sum(len(group) - 1 for group in accuracies.values())
    variance = sum(len(group) * group.var() for group in accuracies.values()) / freedom
    first, second = accuracies[name], accuracies[versus]
    difference = first.mean() - second.mean()
    unit = np.sqrt(variance / 2 * (1 / len(first) + 1 / len(second)))
    return difference, unit, stats.studentized_range.sf(abs(difference) / unit, len(accuracies), freedom)


def compare_groups(accuracies: Mapping[str, Array]) -> dict[str, pd.DataFrame]:
    """One-way ANOVA, and Tukey-Kramer's test of every pair."""
    anova, tukey = [], []
    if groups := list(accuracies.values()):
        between, within = len(groups) - 1, sum(map(len, groups)) - len(groups)
        f, p_value = stats.f_oneway(*groups)
        anova.append((f, between, within, p_value, f * between / (f * between + within)))
        reach = stats.studentized_range.ppf(1 - ALPHA, len(groups), within)
        for versus, name in combinations(accuracies, 2):
            difference, unit, p_value = _tukey(accuracies, name, versus)
            limits = (difference - reach * unit, difference + reach * unit)
            tukey.append((name, versus, difference, *limits, p_value, p_value < ALPHA))
    return {
        "anova": pd.DataFrame(anova, columns=["f", "df_between", "df_within", "p_value", "eta_squared"]),
        "tukey": pd.DataFrame(
            tukey, columns=["condition", "versus", "difference", "low", "high", "p_value", "significant"]
        ),
    }


def _exclusions(answers: pd.DataFrame) -> pd.DataFrame:
    people = answers[answers["excluded"] != ""].drop_duplicates("participant")
    return people[["participant", "condition", "excluded"]].rename(columns={"excluded": "reason"})


def _cautions(answers: pd.DataFrame, curves: LearningCurves) -> list[str]:
    cautions = []
    if small := [f"{name} ({group.n})" for name, group in curves.groups.items() if group.n < _SMALL_GROUP]:
        cautions.append(f"Groups of under {_SMALL_GROUP} people give rough intervals and weak tests: {listing(small)}.")
    if gaps := [name for name, group in curves.groups.items() if group.units.min() < group.n]:
        cautions.append(
            f"Some people in {listing(gaps)} have no answers in a block. They count in their other blocks, "
            "and are left out of the ANOVA and of Tukey's test, which gives the verdict."
        )
    items = {name: set(zip(rows["k"], rows["item"], strict=True)) for name, rows in answers.groupby("condition")}
    if other := [name for name, seen in items.items() if seen != items.get(curves.baseline, seen)]:
        cautions.append(
            f"The items of {listing(other)} differ from the baseline's, so utility also reflects their difficulty."
        )
    return cautions
