"""`MetricResults`: one metric's outcomes on all concept sets, as a report holds them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import pandas as pd

from conceptgauge.errors import InputError, suggestion
from conceptgauge.scores.charts import Chart, Curves, Dots
from conceptgauge.scores.outcome import Mark, Outcome
from conceptgauge.scores.result import Result


@dataclass(frozen=True, kw_only=True)
class Description:
    """The part of an `Outcome` that says how to show it. A run folder stores it."""

    title: str = ""
    charts: tuple[Chart, ...] | None = None
    legend: Mapping[Mark, str] = field(default_factory=dict)
    rank_by: Mapping[str, str] = field(default_factory=dict)
    fold_exhibits: bool = True

    @classmethod
    def of(cls, outcome: Outcome) -> Self:
        """The description that an outcome gives."""
        return cls(
            title=outcome.title,
            charts=None if outcome.charts is None else tuple(outcome.charts),
            legend=dict(outcome.legend),
            rank_by=dict(outcome.rank_by),
            fold_exhibits=bool(outcome.fold_exhibits),
        )


def chart_fault(chart: Chart, tables: Mapping[str, pd.DataFrame]) -> str | None:
    """Why a chart cannot be drawn from one concept set's tables, if it cannot. The main table's name is empty."""
    if chart.table not in tables:
        return f"there is no extra table {chart.table!r}"
    table = tables[chart.table]
    headings = [str(heading) for heading in table.columns]
    for column in chart.columns:
        if column not in headings:
            return f"its table has no column {column!r}"
    for column in _number_columns(chart):
        cells = table.iloc[:, headings.index(column)]
        if cells.dtype.kind != "f" and cells.notna().any() and pd.to_numeric(cells, errors="coerce").isna().all():
            return f"its column {column!r} holds no numbers"
    if isinstance(chart, Dots) and chart.rows and max(chart.rows) >= len(table):
        return f"its table has no row {max(chart.rows)}"
    return None


def _number_columns(chart: Chart) -> list[str]:
    if isinstance(chart, Dots):
        return [chart.value]
    if isinstance(chart, Curves):
        return [column for column in (chart.x, chart.y) if column]
    return [chart.count]


def chart_faults(outcome: Outcome) -> list[str]:
    """A sentence for each chart that cannot be drawn from the outcome's tables."""
    tables = {"": outcome.table, **outcome.extra_tables}
    faults = []
    for chart in outcome.charts or ():
        if fault := chart_fault(chart, tables):
            faults.append(f"A chart is not drawn, because {fault}.")
    return faults


@dataclass(frozen=True, eq=False)
class MetricResults:
    """The results of one metric over all concept sets. Index it by `score`, or by `set, score`.

    Args:
        results: The results of all concept sets.
        table: The main tables of all concept sets, one under the other, with the set's name in the column `set`.
        extra_tables: The extra tables by name, joined in the same way.
        descriptions: How to show the results, for each concept set.
    """

    results: tuple[Result, ...]
    table: pd.DataFrame
    extra_tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    descriptions: Mapping[str, Description] = field(default_factory=dict)

    @classmethod
    def gather(cls, outcomes: Mapping[str, Outcome], *, id: str, metric: str, dimension: int) -> Self:
        """Join the outcomes of each concept set, and label their results and rows."""
        results = []
        extra_tables: dict[str, dict[str, pd.DataFrame]] = {}
        for name, outcome in outcomes.items():
            shared_warnings = [*outcome.warnings, *chart_faults(outcome)]
            for result in outcome.results:
                labelled = replace(result, id=id, metric=metric, dimension=dimension, set=name)
                warnings = tuple(dict.fromkeys([*shared_warnings, *result.warnings]))
                conventions = {**outcome.conventions, **result.conventions}
                results.append(_storable(replace(labelled, warnings=warnings, conventions=conventions)))
            for title, table in outcome.extra_tables.items():
                extra_tables.setdefault(title, {})[name] = table
        return cls(
            tuple(results),
            _stack({name: outcome.table for name, outcome in outcomes.items()}),
            {title: _stack(tables) for title, tables in extra_tables.items()},
            {name: Description.of(outcome) for name, outcome in outcomes.items()},
        )

    def __iter__(self) -> Iterator[Result]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    def __getitem__(self, key: str | tuple[str, str]) -> Result:
        name, score = key if isinstance(key, tuple) else (None, key)
        sets = list(dict.fromkeys(result.set for result in self))
        if name is not None and name not in sets:
            raise InputError(f"There is no concept set {name!r}. {suggestion(name, sets)}")
        candidates = [result for result in self if name in (None, result.set)]
        found = [result for result in candidates if result.score == score]
        if not found:
            scores = dict.fromkeys(result.score for result in candidates)
            raise InputError(f"There is no score {score!r}. {suggestion(score, scores)}")
        if len(found) > 1:
            raise InputError(f"Several concept sets have {score!r}; name one, as in [{found[0].set!r}, {score!r}].")
        return found[0]


def _storable(result: Result) -> Result:
    """With a plain type, since `concept` is often a cell of a table."""
    return replace(result, concept=None if pd.isna(result.concept) else str(result.concept))


def _stack(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    labelled = []
    for name, table in tables.items():
        labelled.append(table.drop(columns="set") if "set" in table else table.copy(deep=False))
        labelled[-1].insert(0, "set", name)
    return pd.concat(labelled, ignore_index=True)
