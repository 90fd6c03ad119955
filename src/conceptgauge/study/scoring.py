"""Utility from people's answers, with intervals over participants, ANOVA and Tukey's test."""

import hashlib
from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from conceptgauge.errors import InputError, count_of, listing, suggestion
from conceptgauge.report.provenance import Provenance
from conceptgauge.report.record import Report
from conceptgauge.scores.bootstrap import Bootstrap
from conceptgauge.scores.metric_results import MetricResults
from conceptgauge.scores.outcome import Outcome
from conceptgauge.study.curves import BASELINE, Accuracies, LearningCurves, utility_charts
from conceptgauge.study.responses import read_responses
from conceptgauge.utilities.arrays import Array

_MOST_CONDITIONS = 40
_SMALL_GROUP = 10
_MEANING = "How well people who saw this explanation predicted the model, as a multiple of people who saw none."
_CONVENTIONS = {
    "utility": "mean of Utility-K over the blocks",
    "accuracy": "mean over participants",
    "resampled": "participants, in the baseline group too; the items are fixed",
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
    if not 2 <= len(conditions) <= _MOST_CONDITIONS:
        raise InputError(
            f"{path} has {count_of(len(conditions), 'condition')} ({listing(conditions)}). "
            f"Utility needs the baseline and at least one more, and at most {_MOST_CONDITIONS} in all."
        )
    conditions.sort(key=lambda name: name != baseline)
    kept = answers[answers["excluded"] == ""]
    ks = sorted((kept if len(kept) else answers)["k"].unique().tolist())
    fingerprint = hashlib.sha256(path.read_bytes()).hexdigest()
    curves = resample(kept, conditions, ks, seed, pairing=f"{fingerprint[:16]}-{seed}")
    tables = {"curve": curves.curve(), **_tests(kept, conditions, ks), "exclusions": _exclusions(answers)}
    if len(kept) < len(answers):
        everyone = resample(answers, conditions, ks, seed)
        again = {"": everyone.table(), "curve": everyone.curve(), **_tests(answers, conditions, ks)}
        tables |= {f"{name}_without_exclusions".lstrip("_"): table for name, table in again.items()}
        warnings.append(
            f"Excluded {len(tables['exclusions'])} of {count_of(answers['participant'].nunique(), 'participant')}. "
            "The tables named without_exclusions keep them."
        )
    outcome = Outcome(
        scores=[curves.utilities(meaning=_MEANING, unit="participants")],
        table=curves.table(),
        extra_tables=tables,
        warnings=[*warnings, *_cautions(kept, curves)],
        conventions=_CONVENTIONS | {"baseline_condition": baseline},
        title="Utility",
        charts=utility_charts("utility"),
    )
    provenance = Provenance(
        title=f"Human study: {path.name}",
        config={"responses": path.as_posix(), "baseline": baseline},
        seed=seed,
        fingerprints={"model": None, "data": fingerprint},
    )
    metric = MetricResults.gather({"": outcome}, id="utility", metric="utility", dimension=7)
    return Report({"utility": metric}, provenance)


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
    return LearningCurves(groups, conditions[0], ks, pairing)


def _tests(answers: pd.DataFrame, conditions: Sequence[str], ks: Sequence[int]) -> dict[str, pd.DataFrame]:
    """Only people with answers in every block count, since accuracy rises from block to block."""
    means = {name: people.mean(axis=1) for name, people in _accuracies(answers, conditions, ks).items()}
    return compare_groups({name: values[~np.isnan(values)] for name, values in means.items()})


def compare_groups(accuracies: Mapping[str, Array]) -> dict[str, pd.DataFrame]:
    """One-way ANOVA and Tukey-Kramer's test. Both tables are empty unless two groups have two people who differ."""
    names = [name for name, values in accuracies.items() if len(values) >= 2]
    groups = [accuracies[name] for name in names]
    anova, tukey = [], []
    if len(groups) >= 2 and max(np.ptp(group) for group in groups) > 1e-12:
        between, within = len(groups) - 1, sum(map(len, groups)) - len(groups)
        f, p_value = stats.f_oneway(*groups)
        anova.append((f, between, within, p_value, f * between / (f * between + within)))
        test = stats.tukey_hsd(*groups)
        interval = test.confidence_interval(0.95)
        for first, second in combinations(range(len(groups)), 2):
            pair = (second, first)
            limits = (interval.low[pair], interval.high[pair])
            p_value = test.pvalue[pair]
            tukey.append((names[second], names[first], test.statistic[pair], *limits, p_value, p_value < 0.05))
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
            "and are left out of the ANOVA and Tukey's test."
        )
    items = {name: set(zip(rows["k"], rows["item"], strict=True)) for name, rows in answers.groupby("condition")}
    if other := [name for name, seen in items.items() if seen != items.get(curves.baseline, seen)]:
        cautions.append(
            f"The items of {listing(other)} differ from the baseline's, so utility also reflects their difficulty."
        )
    return cautions
