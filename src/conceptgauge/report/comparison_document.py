"""A comparison as a document."""

from collections.abc import Mapping, Sequence

import pandas as pd

from conceptgauge.charts import Curves
from conceptgauge.report.described import charts_of, description_of, family_of, tables_by_set, title_of
from conceptgauge.report.differences import difference
from conceptgauge.report.document import (
    Document,
    Entry,
    Row,
    Section,
    gather_conventions,
    gather_meanings,
    gather_warnings,
    verdict_of,
)
from conceptgauge.report.matching import Match
from conceptgauge.report.metric_plots import curve_plot, file_stem, subtitled
from conceptgauge.report.plots import CurvePlot, Dot, DotPlot, Plot
from conceptgauge.report.provenance import Provenance
from conceptgauge.report.summary import number
from conceptgauge.report.tables import UNDEFINED, Table, interval_text, table_of
from conceptgauge.results import chart_fault

_MORE_CONCEPTS = 2


def comparison_document(
    runs: Mapping[str, Provenance], tables: Mapping[Match, pd.DataFrame], whole: pd.DataFrame, warnings: Sequence[str]
) -> Document:
    """A section for each match. `tables` has each one's differences, and `whole` has them all."""
    names = runs if len(runs) > 1 else dict.fromkeys(side.name for match in tables for side in match.sides)
    series = {name: place for place, name in enumerate(names)}
    sections = [_section(match, table, series) for match, table in tables.items()]
    own = [f"{name}: {text}" for name, provenance in runs.items() for text in provenance.warnings]
    return Document(
        title=f"{len(runs)} runs compared" if len(runs) > 1 else f"Concept sets of {next(iter(runs))} compared",
        compares=True,
        series=series,
        warnings=[*warnings, *own],
        sections=sections,
        summary=[_side_by_side(sections, list(names)), _differences("differences", whole)],
        runs=runs,
    )


def _section(match: Match, table: pd.DataFrame, series: Mapping[str, int]) -> Section:
    lead = match.sides[0].headline
    title = subtitled(title_of(match.sides[0].metric, lead), match.set)
    stem = file_stem(lead.id, match.set)
    scores = _leading_scores(match, table)
    rows = [_row(match, title, score, series) for score in scores]
    plots: list[Plot] = [*_curve_plots(match, stem, title, series)]
    for place, (score, row) in enumerate(zip(scores, rows, strict=True), 1):
        name = stem if place == 1 else f"{stem}_{place}"
        plots.append(DotPlot(name=name, title=title, axis=score, dots=[entry.dot for entry in row.entries]))
        plots.append(_difference_plot(f"{name}_differences", title, table[table["score"] == score], series))
    return Section(
        lead=lead,
        title=title,
        rows=rows,
        warnings=gather_warnings({side.name: side.results.values() for side in match.sides}),
        scores=_differences(f"{stem}_differences", table.drop(columns=["id", "set"])),
        plots=plots,
        meanings=gather_meanings(match.sides[0].results.values()),
        conventions=gather_conventions({side.name: side.headline for side in match.sides}),
    )


def _curve_plots(match: Match, stem: str, title: str, series: Mapping[str, int]) -> list[CurvePlot]:
    """The metric's curves with a line for each side, in the words of the first side that asks for them."""
    tables = {side.name: tables_by_set(side.metric)[side.set] for side in match.sides}
    charts: dict[tuple[str, str | None, str], Curves] = {}
    for side in match.sides:
        for chart in charts_of(description_of(side.metric, side.set), tables[side.name]):
            if isinstance(chart, Curves) and not chart.lines:
                charts.setdefault((chart.table, chart.x, chart.y), chart)
    plots = []
    for chart in charts.values():
        lines = {}
        for name, side_tables in tables.items():
            if chart_fault(chart, side_tables) is None and len(side_tables[chart.table]) > 1:
                lines[name] = side_tables[chart.table]
        if lines:
            plots.append(curve_plot(chart, lines, stem, title, series))
    return plots


def _leading_scores(match: Match, table: pd.DataFrame) -> list[str]:
    """The headline; and if it is one concept's, the concepts that differ most, since a fault may lie in any."""
    families = {score: family_of(result) for side in match.sides for score, result in side.results.items()}
    headline = table["score"].iloc[0]
    # Of `value` and `value/red`, only the second is a concept's.
    relatives = [score for score, family in families.items() if family == families[headline] and family != score]
    family = table[table["score"].isin(relatives) & (table["better"] == "neither")]
    clear = family[family["verdict"].isin(["higher", "lower"]) & (family["versus"] == table["versus"].iloc[0])]
    largest = clear.sort_values("difference", key=abs, ascending=False, kind="stable")["score"].unique()
    return list(dict.fromkeys([headline, *largest[:_MORE_CONCEPTS]]))


def _row(match: Match, title: str, score: str, series: Mapping[str, int]) -> Row:
    first, *_ = sides = [side for side in match.sides if score in side.results]
    entries = []
    for side in sides:
        result = side.results[score]
        gap = difference(result, first.results[score], same_data=side.shares_data_with(first))
        verdict = verdict_of(result)
        entries.append(Entry(side.name, result, verdict, series[side.name], None if side is first else gap))
    return Row(title, entries)


def _difference_plot(name: str, title: str, table: pd.DataFrame, series: Mapping[str, int]) -> DotPlot:
    dots = [
        Dot(
            f"{row['name']} \u2212 {row['versus']}",
            row["difference"],
            row["low"],
            row["high"],
            baseline=0,
            hollow=row["verdict"] == "unclear",
            series=series[row["name"]],
        )
        for row in table[table["versus"] == table["versus"].iloc[0]].to_dict("records")
    ]
    axis = f"difference in {table['score'].iloc[0]}"
    return DotPlot(name=name, title=title, axis=axis, dots=dots, baseline="no difference", hollow="unclear")


def _differences(name: str, table: pd.DataFrame) -> Table:
    unused = ["dimension", "better", *([] if table["reason"].any() else ["reason"])]
    return table_of(name, table.drop(columns=unused))


def _side_by_side(sections: Sequence[Section], names: Sequence[str]) -> Table:
    """A line for each row of the scorecard, and a column for each side."""
    lines = []
    for row in (row for section in sections for row in section.rows):
        results, lead = {entry.label: entry.result for entry in row.entries}, row.entries[0].result
        texts = {
            name: number(result.value) + (f" ({interval_text(result.interval)})" if result.interval else "")
            for name, result in results.items()
        }
        lines.append([row.title, lead.score, lead.better, *(texts.get(name, UNDEFINED) for name in names)])
    # A side may have any name, even that of another column, so the headings are set afterwards.
    table = table_of("scorecard", pd.DataFrame(lines), limit=len(lines))
    return Table(table.name, ["metric", "score", "better", *names], table.numeric, table.rows)
