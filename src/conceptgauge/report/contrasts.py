"""All differences between two sides: of their scores, and of the concepts in their tables."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from conceptgauge.report.descriptions import charts_of, description_of, family_of, tables_by_set
from conceptgauge.report.differences import Difference, difference_of_runs, mean_result
from conceptgauge.report.fairness import labels_scored, obstacle
from conceptgauge.report.matching import Run, Side, is_unnamed
from conceptgauge.report.metric_plots import numbers_in
from conceptgauge.scores.charts import LABEL_COLUMN, Dots
from conceptgauge.scores.result import Result
from conceptgauge.scores.verdicts import Better

_SHARES: dict[str, Better] = dict.fromkeys(("sensitivity", "specificity", "precision", "roc_auc"), "higher")
"""The columns of a table of concepts that may have no score to sum them up."""
_SHARES["brier"] = "lower"


@dataclass(frozen=True, eq=False)
class Contrast:
    """One score on two sides. `result` and `versus` are the means over their runs."""

    result: Result
    versus: Result
    gap: Difference

    @property
    def is_clear(self) -> bool:
        """Whether the difference has an interval that excludes zero."""
        return self.gap.verdict not in ("", "unclear")


def concept_scores(side: Side, *, every_column: bool = False) -> dict[str, list[Result]]:
    """Each run's value of each named concept that the metric's dot charts draw with an interval, by score.

    With `every_column`, all the scores of a table of the data's own concepts count, and undefined ones too.
    """
    first, *others = [{result.score: result for result in _table_results(run, every_column)} for run in side.runs]
    shared = [score for score in first if all(score in run for run in others)]
    return {score: [run[score] for run in (first, *others)] for score in shared}


def contrasts(side: Side, versus: Side, from_tables: dict[Side, dict[str, list[Result]]]) -> list[Contrast]:
    """The scores that both sides have, and then the further concepts of their tables that moved."""
    scores = [(runs, versus.scores[score]) for score, runs in side.scores.items() if score in versus.scores]
    listed = [runs[0].concept for runs, _ in scores if runs[0].concept is not None]
    concepts = []
    for score, runs in from_tables[side].items():
        if score in from_tables[versus] and runs[0].concept not in listed and score not in side.results:
            concepts.append((runs, from_tables[versus][score]))
    same_data = side.shares_data_with(versus)

    def contrast(runs: list[Result], other: list[Result]) -> Contrast:
        among = 1 if runs[0].concept is None else len(listed) + len(concepts)
        gap = difference_of_runs(runs, other, same_data=same_data, among=among)
        if reason := obstacle(side, versus, runs[0].concept):
            gap = Difference(gap.value, reason=reason)
        return Contrast(mean_result(runs), mean_result(other), gap)

    moved = [found for pair in concepts if (found := contrast(*pair)).is_clear]
    moved.sort(key=lambda found: -abs(found.gap.value or 0))
    return [*(contrast(*pair) for pair in scores), *moved]


def _table_results(run: Run, every_column: bool) -> Iterator[Result]:
    tables = tables_by_set(run.metric)[run.set]
    charts = charts_of(description_of(run.metric, run.set), tables)
    is_labelled = every_column and bool(labels_scored(run))
    if is_labelled:  # the squared error would only repeat its root
        headings = tables[""].select_dtypes("float").columns
        names = [own for own in headings if not own.endswith(("_low", "_high", "_baseline")) and own != "mse"]
        charts = [Dots(label="concept", value=own, low=f"{own}_low", high=f"{own}_high", axis=own) for own in names]
    for chart in charts:
        if not isinstance(chart, Dots):
            continue
        table = tables[chart.table]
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
    results = [result for result in run.metric if result.set == run.set]
    named = [result for result in results if f"_{family_of(result)}".endswith(f"_{column}")]
    like, *others = named or results
    if any(other.better != like.better for other in others):
        like = replace(like, better="neither")
    if not keeps_bounds or like.better == "neither":  # a column may be signed where its score is a size
        like = replace(like, bounds=(None, None))
    if column in _SHARES and labels_scored(run):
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
