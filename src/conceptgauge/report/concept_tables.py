"""Which rows of the metrics' tables are about which concept."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from conceptgauge.report.descriptions import description_of, ranking_column, readable, tables_by_set, title_of
from conceptgauge.report.summary import verdict_text
from conceptgauge.scores.charts import Dots
from conceptgauge.scores.metric_results import MetricResults


@dataclass(frozen=True, eq=False)
class ConceptTable:
    """One set's rows of a table, indexed by the names of their concepts. `rank_by` is its leading score, if any."""

    title: str
    rows: pd.DataFrame
    rank_by: str | None
    axis: str = ""
    """What the metric's chart calls that score."""

    def heading(self, column: str) -> str:
        """What a reader calls a column."""
        if column == self.rank_by and self.axis:
            return self.axis
        return re.sub(r"\b(low|high)$", r"95% \1", readable(column).replace("baseline", "chance"))

    def labels(self) -> pd.Series:
        """Each concept's first text in its best row, such as the label that it matches best."""
        texts = [column for column, cells in self.rows.items() if cells.dtype.kind == "O"]
        if not texts or self.rank_by is None:
            return pd.Series(dtype=object)
        best = self.rows.sort_values(self.rank_by, ascending=False, kind="stable")[texts[0]]
        return best[~best.index.duplicated()].dropna().map(str)


def name_in(cell: Any) -> str | None:
    """The name in a cell. An unnamed concept's number may have become a float, beside an empty cell."""
    if pd.isna(cell) is True:  # of a list, isna gives an array
        return None
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return str(cell)


def concept_column(table: pd.DataFrame, names: Collection[str] | None) -> str | None:
    """The column that holds a set's concepts: `unit`, or one that ends in `_unit`, or else `concept`.

    Beside a column of units, `concept` holds labels. If the set's `names` are known, the column must hold only those.
    """
    units = [column for column in table.columns if column == "unit" or str(column).endswith("_unit")]
    for column in [*units, "concept"]:
        if column in table:
            found = set(map(name_in, table[column].astype(object))) - {None}
            if found and (names is None or found.issubset(names)):
                return str(column)
    return None


def concept_tables(
    metrics: Mapping[str, MetricResults], names: Mapping[str, Collection[str]], class_names: Sequence[str] = ()
) -> dict[str, list[ConceptTable]]:
    """By concept set. `names` has the concepts of the sets for which they are known."""
    named = {str(place): f"{name} ({place})" for place, name in enumerate(class_names)}
    found: dict[str, list[ConceptTable]] = {}
    main_titles = {title_of(metric, metric.results[0]) for metric in metrics.values()}
    for metric in metrics.values():
        for concept_set, title, table, rank_by in _tables(metric):
            if column := concept_column(table, names.get(concept_set)):
                index = [name_in(cell) for cell in table[column].astype(object)]
                rows = table.drop(columns=[column, "set"], errors="ignore").set_axis(index)
                rows = rows[rows.index.notna()].dropna(axis="columns", how="all")
                for classes in {"class", "target"}.intersection(rows) if named else ():
                    rows[classes] = [named.get(name_in(cell) or "", cell) for cell in rows[classes]]
                charts = description_of(metric, concept_set).charts or ()
                axes = [chart.axis for chart in charts if isinstance(chart, Dots) and chart.value == rank_by]
                axis = axes[0] if axes and (rank_by == "value" or title in main_titles) else ""
                own = ConceptTable(title, rows, rank_by if rank_by in rows else None, axis)
                found.setdefault(concept_set, []).append(own)
    for tables in found.values():  # a concept's first table introduces it, so main tables go first
        tables.sort(key=lambda table: table.title not in main_titles)
    return found


def _tables(metric: MetricResults) -> Iterator[tuple[str, str, pd.DataFrame, str | None]]:
    """Each table's set, title, rows and leading score. The verdicts on single concepts form a table too."""
    for concept_set, tables in tables_by_set(metric).items():
        title = title_of(metric, metric.results[0])
        for name, table in tables.items():
            if {"sample", "contribution"} <= set(table.columns):  # the page shows these rows by sample
                continue
            heading = f"{title}: {readable(name)}" if name else title
            yield concept_set, heading, table, ranking_column(metric, name, table)
        tested = [result for result in metric if result.set == concept_set and result.concept and result.verdict]
        if tested:
            rows = [(result.concept, result.score, verdict_text(result)) for result in tested]
            yield concept_set, f"{title}: verdicts", pd.DataFrame(rows, columns=["concept", "score", "verdict"]), None
