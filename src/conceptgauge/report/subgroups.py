"""The subgroups of a run, on its page and in its conclusion."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from conceptgauge.report.descriptions import score_name
from conceptgauge.report.document import Section
from conceptgauge.report.metric_plots import file_stem, subtitled
from conceptgauge.report.plots import Dot, DotPlot
from conceptgauge.report.tables import table_of

COLUMNS = ("id", "set", "score", "by", "subgroup", "n", "value", "low", "high", "difference", "verdict")
_FINDINGS = ("better", "worse")
_MOST_CONCEPTS_DRAWN = 4


def with_subgroups(section: Section, subgroups: pd.DataFrame) -> Section:
    """With its own rows as a table, and charts of its headlines and of the concepts that differ most."""
    rows = subgroups[subgroups["id"] == section.name]
    if rows.empty:
        return section
    findings_first = rows.sort_values("verdict", key=lambda verdicts: ~verdicts.isin(_FINDINGS), kind="stable")
    table = table_of(f"{section.name}_subgroups", findings_first.drop(columns="id"))
    plots = [*section.plots, *_plots(section, rows)]
    return replace(section, plots=plots, tables=[*section.tables, table], subgroups=rows)


def _plots(section: Section, rows: pd.DataFrame) -> Iterator[DotPlot]:
    for entry in section.rows[0].entries:
        for by, own in rows[rows["set"] == entry.label].groupby("by", sort=False):
            found = own[own["verdict"].isin(_FINDINGS) & (own["score"] != entry.result.score)]
            concepts = found.sort_values("difference", key=abs, ascending=False)["score"].unique()
            for score in [entry.result.score, *concepts[:_MOST_CONCEPTS_DRAWN]]:
                if dots := [_dot(row, entry.series) for _, row in own[own["score"] == score].iterrows()]:
                    yield DotPlot(
                        name=file_stem(section.name, entry.label, score, "by", str(by)),
                        title=subtitled(f"{section.title} by {by}", entry.label),
                        axis=score_name(score),
                        dots=dots,
                        baseline="the other subgroups",
                        hollow="no clear difference",
                    )


def _dot(row: pd.Series, series: int) -> Dot:
    is_finding = row["verdict"] in _FINDINGS
    label = f"{row['subgroup']} ({row['n']:,})"
    if row["verdict"] != "unclear":
        label += f": {row['verdict'] or 'untested'}"
    others = row["value"] - row["difference"]
    return Dot(label, row["value"], row["low"], row["high"], others, hollow=not is_finding, series=series)
