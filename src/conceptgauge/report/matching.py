"""Which results can be set side by side: the scores of runs, and those of the concepts in their tables."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from conceptgauge.errors import InputError, listing
from conceptgauge.report.descriptions import charts_of, family_of, tables_by_set
from conceptgauge.report.differences import mean_result
from conceptgauge.report.metric_plots import numbers_in
from conceptgauge.report.provenance import Provenance
from conceptgauge.report.record import Report
from conceptgauge.scores.charts import LABEL_COLUMN, Dots
from conceptgauge.scores.metric_results import MetricResults
from conceptgauge.scores.result import Result
from conceptgauge.scores.verdicts import Better
from conceptgauge.utilities.options import plain

_SHARES: dict[str, Better] = dict.fromkeys(("sensitivity", "specificity", "precision", "roc_auc"), "higher")
"""The columns of a table of concepts that may have no score to sum them up."""
_SHARES["brier"] = "lower"


@dataclass(frozen=True, eq=False)
class Run:
    """One metric's results on one concept set of one run."""

    provenance: Provenance
    metric: MetricResults
    set: str

    @cached_property
    def results(self) -> list[Result]:
        """All on its concept set."""
        return [result for result in self.metric if result.set == self.set]

    @property
    def headline(self) -> Result:
        """The first of them."""
        return self.results[0]

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Those of its concept set, by name."""
        return tables_by_set(self.metric)[self.set]

    @cached_property
    def labels_scored(self) -> dict[str, int]:
        """How many labels of each concept had a prediction, if its table is one of the data's own concepts."""
        table = self.metric.table
        if not {"concept", "type", "n"} <= set(table):
            return {}
        rows = table[table["set"] == self.set]
        return dict(zip(rows["concept"].map(str), rows["n"], strict=True))

    @property
    def settings(self) -> dict[str, Any]:
        """Its conventions, and its parameters: some, such as a perturbation's strength, are no convention."""
        listed = [entry for entry in self.provenance.config.get("metrics", ()) if isinstance(entry, Mapping)]
        given = next((entry for entry in listed if entry.get("id") == self.headline.id), {})
        settings = plain({**_flat(given), **self.headline.conventions})
        return {key: value for key, value in settings.items() if key not in ("concepts", "note", "held_out")}


@dataclass(frozen=True, eq=False)
class Side:
    """One metric's results on one concept set, in one run or in several that differ in their seeds."""

    name: str
    runs: Sequence[Run]

    @property
    def set(self) -> str:
        """The name of its concept set."""
        return self.runs[0].set

    @property
    def headline(self) -> Result:
        """That of its first run."""
        return self.runs[0].headline

    @cached_property
    def scores(self) -> dict[str, list[Result]]:
        """Each run's result, by score. Concept 3 of one set is not that of another, so unnamed ones are left out."""
        shared = _by_score(run.results for run in self.runs)
        return {score: results for score, results in shared.items() if not is_unnamed(results[0].concept, self.set)}

    @cached_property
    def drawn_scores(self) -> dict[str, list[Result]]:
        """The same for the concepts that its charts draw from its tables."""
        return _by_score(_table_results(run, every_column=False) for run in self.runs)

    @cached_property
    def table_scores(self) -> dict[str, list[Result]]:
        """Those, or every column of a table of the data's own concepts."""
        return _by_score(_table_results(run, every_column=True) for run in self.runs)

    @cached_property
    def results(self) -> dict[str, Result]:
        """The mean over the runs, by score."""
        return {score: mean_result(results) for score, results in self.scores.items()}

    def shares_data_with(self, other: "Side") -> bool:
        """Whether all runs of both sides are known to be on the same data."""
        first, *others = (run.provenance for run in (*self.runs, *other.runs))
        data = first.fingerprints.get("data")
        return all(run is first or bool(data and data == run.fingerprints.get("data")) for run in others)


@dataclass(frozen=True, eq=False)
class Match:
    """The sides that ran one metric."""

    sides: Sequence[Side]

    @property
    def set(self) -> str:
        """The concept set's name, if all sides have the same."""
        return self.sides[0].set if len({side.set for side in self.sides}) == 1 else ""

    @property
    def comparable(self) -> bool:
        """Whether any two sides have a score in common."""
        return any(a.results.keys() & b.results.keys() for a, b in combinations(self.sides, 2))

    @property
    def label(self) -> str:
        """What a warning calls it."""
        return self.sides[0].headline.id + (f" [{self.set}]" if self.set else "")


def matches(reports: Mapping[str, Sequence[Report]]) -> list[Match]:
    """Sides against each other, or a lone side's concept sets. A match may have only one side."""
    by_metric: dict[tuple[str, str], list[Side]] = {}
    for name, runs in reports.items():
        for id, metric, own in _measured_by_all(name, runs):
            own_runs = [Run(report.provenance, report[id], own) for report in runs]
            by_metric.setdefault((id, metric), []).append(Side(name if len(reports) > 1 else own, own_runs))
    found = []
    for sides in by_metric.values():
        if len({side.name for side in sides}) == len(sides):  # one set each, so their names need not agree
            found.append(Match(sides))
        else:
            found += [Match([s for s in sides if s.set == own]) for own in dict.fromkeys(s.set for s in sides)]
    return sorted(found, key=lambda match: match.sides[0].headline.dimension)


def _measured_by_all(name: str, runs: Sequence[Report]) -> list[tuple[str, str, str]]:
    """The id, metric and concept set of all that a side's runs measured, which must be the same in each."""
    measured = [dict.fromkeys((result.id, result.metric, result.set) for result in run.results) for run in runs]
    for place, own in enumerate(measured[1:], 2):
        if unshared := sorted(own.keys() ^ measured[0].keys()):
            labels = [f"{id} [{concept_set}]" if concept_set else id for id, _, concept_set in unshared]
            raise InputError(
                f"The runs of {name!r} must have the same metrics and concept sets, but only one of its runs 1 and "
                f"{place} has {listing(labels)}."
            )
    return list(measured[0])


def is_unnamed(concept: str | None, concept_set: str) -> bool:
    """A set's unnamed concepts go by their numbers. Without a set, a concept is the data's, and the same for all."""
    return bool(concept_set) and concept is not None and concept.isdigit()


def _by_score(runs: Iterable[Iterable[Result]]) -> dict[str, list[Result]]:
    """Each run's result, for the scores that all runs have."""
    each_run = [{result.score: result for result in results} for results in runs]
    shared = [score for score in each_run[0] if all(score in run for run in each_run)]
    return {score: [run[score] for run in each_run] for score in shared}


def _table_results(run: Run, *, every_column: bool) -> Iterator[Result]:
    """The value of each named concept that the metric's dot charts draw with an interval.

    With `every_column`, all the scores of a table of the data's own concepts count, and undefined ones too.
    """
    charts = charts_of(run.metric, run.set, run.tables)
    is_labelled = every_column and bool(run.labels_scored)
    if is_labelled:  # the squared error would only repeat its root
        headings = run.tables[""].select_dtypes("float").columns
        names = [own for own in headings if not own.endswith(("_low", "_high", "_baseline")) and own != "mse"]
        charts = [Dots(label="concept", value=own, low=f"{own}_low", high=f"{own}_high", axis=own) for own in names]
    for chart in charts:
        if not isinstance(chart, Dots):
            continue
        table = run.tables[chart.table]
        like = _result_like(run, chart.value, keeps_bounds=every_column)
        numbers = np.column_stack([numbers_in(table, column) for column in (chart.value, chart.low, chart.high)])
        counts = numbers_in(table, "n").fillna(like.n).astype(int).tolist()
        for key, (value, low, high), n in zip(_row_keys(chart, table), numbers.tolist(), counts, strict=False):
            interval = (low, high) if np.isfinite([value, low, high]).all() else None
            if (interval or is_labelled) and not is_unnamed(key[0], run.set):
                result = replace(like, score="/".join([chart.value, *key]), concept=key[0], interval=interval, n=n)
                yield replace(result, value=value if np.isfinite(value) else None, reason=None)


def _result_like(run: Run, column: str, *, keeps_bounds: bool) -> Result:
    """What a column's values share with the score that sums it up, such as `mean_f1` for `f1`: the better way."""
    named = [result for result in run.results if f"_{family_of(result)}".endswith(f"_{column}")]
    like, *others = named or run.results
    if any(other.better != like.better for other in others):
        like = replace(like, better="neither")
    if not keeps_bounds or like.better == "neither":  # a column may be signed where its score is a size
        like = replace(like, bounds=(None, None))
    if column in _SHARES and run.labels_scored:
        like = replace(like, better=_SHARES[column], bounds=(0, 1))
    return replace(like, baseline=None, baseline_interval=None, replicates=(), p_value=None, finding="untested")


def _row_keys(chart: Dots, table: pd.DataFrame) -> list[list[str]]:
    """The fewest leading cells of the labels that tell the rows apart; none if nothing does.

    What follows, such as the landmark nearest to a concept, is a finding, and may differ between the sides.
    """
    columns = [chart.label] if chart.label in table else LABEL_COLUMN.findall(chart.label)
    cells = table.reindex(columns=list(dict.fromkeys(columns))).astype(object).fillna("").map(str)
    for count in range(1, cells.shape[1] + 1):
        if not cells.iloc[:, :count].duplicated().any():
            return list(cells.iloc[:, :count].to_numpy().tolist())
    return []


def _flat(settings: Mapping[str, Any]) -> dict[str, Any]:
    nested = {key: value for key, value in settings.items() if isinstance(value, Mapping)}
    inner = {f"{key}.{part}": item for key, value in nested.items() for part, item in value.items()}
    return {key: value for key, value in settings.items() if key not in nested} | inner
