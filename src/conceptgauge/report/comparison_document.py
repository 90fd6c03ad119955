"""A comparison as a document."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from conceptgauge.errors import listing
from conceptgauge.report.descriptions import charts_of, family_of, score_name, title_of
from conceptgauge.report.differences import Difference
from conceptgauge.report.document import Document, Entry, Row, Section, Verdict, gather_warnings, verdict_of
from conceptgauge.report.fairness import facts_of_side
from conceptgauge.report.matching import Match
from conceptgauge.report.metric_plots import curve_plot, file_stem, subtitled
from conceptgauge.report.plots import CurvePlot, Dot, DotPlot, Plot
from conceptgauge.report.provenance import Provenance
from conceptgauge.report.tables import table_of
from conceptgauge.report.tradeoffs import Tradeoff
from conceptgauge.scores.charts import Curves
from conceptgauge.scores.metric_results import chart_fault
from conceptgauge.scores.result import Result

_MORE_CONCEPTS = 2


def comparison_document(
    runs: Mapping[str, Sequence[Provenance]],
    tables: Mapping[Match, pd.DataFrame],
    sides: pd.DataFrame,
    warnings: Sequence[str],
    tradeoffs: Sequence[Tradeoff],
) -> Document:
    """A section for each match. `tables` has each one's differences."""
    names = runs if len(runs) > 1 else dict.fromkeys(side.name for match in tables for side in match.sides)
    series = {name: place for place, name in enumerate(names)}
    sections = [_section(match, table, series) for match, table in tables.items()]
    own = dict.fromkeys(f"{name}: {text}" for name, side in runs.items() for run in side for text in run.warnings)
    each_run = {}
    for name, side in runs.items():
        for place, run in enumerate(side, 1):
            each_run[f"{name}, run {place}" if len(side) > 1 else name] = run
    return Document(
        title=f"{len(each_run)} runs compared" if len(runs) > 1 else f"Concept sets of {next(iter(runs))} compared",
        compares=True,
        series=series,
        warnings=[*warnings, *own],
        sections=sections,
        runs=each_run,
        tradeoffs=[tradeoff.plot(series) for tradeoff in tradeoffs],
        sides=table_of("sides", sides),
    )


def _section(match: Match, table: pd.DataFrame, series: Mapping[str, int]) -> Section:
    lead = match.sides[0].headline
    title = subtitled(title_of(match.sides[0].runs[0].metric, lead), match.set)
    stem = file_stem(lead.id, match.set)
    against_first = _against_first(table)
    rows = []
    plots: list[Plot] = [*_curve_plots(match, stem, title, series)]
    for place, score in enumerate(_leading_scores(match, against_first), 1):
        name = stem if place == 1 else f"{stem}_{place}"
        of_score = table[table["score"] == score]
        row = _row(match, of_score, series)
        rows.append(row)
        plots.append(DotPlot(name=name, title=title, axis=score_name(score), dots=[entry.dot for entry in row.entries]))
        plots.append(_difference_plot(f"{name}_differences", title, _against_first(of_score), series))
    unused = ["dimension", "id", "set", "better", "concept", *([] if table["reason"].any() else ["reason"])]
    return Section(
        name=stem,
        title=title,
        lead=lead,
        headlines={side.name: side.headline for side in match.sides},
        results=list(match.sides[0].results.values()),
        rows=rows,
        warnings=gather_warnings({side.name: side.results.values() for side in match.sides}),
        scores=table_of(f"{stem}_differences", table.drop(columns=unused)),
        plots=plots,
        differences=against_first,
        moved=_moved(against_first),
    )


def _against_first(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["versus"] == table["versus"].iloc[0]]


def _curve_plots(match: Match, stem: str, title: str, series: Mapping[str, int]) -> list[CurvePlot]:
    """The metric's curves with a line for each side, in the words of the first side that asks for them."""
    charts: dict[tuple[str, str | None, str], Curves] = {}
    for side in match.sides:
        for chart in charts_of(side.runs[0].metric, side.set, side.runs[0].tables):
            if isinstance(chart, Curves) and not chart.lines:
                charts.setdefault((chart.table, chart.x, chart.y), chart)
    plots = []
    for chart in charts.values():
        lines = {}
        for side in match.sides:
            if all(chart_fault(chart, run.tables) is None and len(run.tables[chart.table]) > 1 for run in side.runs):
                lines[side.name] = [run.tables[chart.table] for run in side.runs]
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
    clear = family[family["verdict"].isin(["higher", "lower"])]
    largest = clear.sort_values("difference", key=abs, ascending=False, kind="stable")["score"].unique()
    return list(dict.fromkeys([headline, *largest[:_MORE_CONCEPTS]]))


def _moved(table: pd.DataFrame) -> list[str]:
    """For each side, the concepts that differ from the first side's."""
    clear = table[(table["concept"] != "") & ~table["verdict"].isin(["", "unclear"])]
    sentences = []
    for (name, versus), rows in clear.groupby(["name", "versus"], sort=False):
        ways = [f"{verdict} in {listing(own['score'])}" for verdict, own in rows.groupby("verdict")]
        sentences.append(f"Against {versus}, {name} is {'; '.join(ways)}.")
    return sentences


def _row(match: Match, table: pd.DataFrame, series: Mapping[str, int]) -> Row:
    """`table` has the differences in one score."""
    score = table["score"].iloc[0]
    sides = [side for side in match.sides if score in side.results]
    gaps = {row["name"]: _gap(row) for row in table[table["versus"] == sides[0].name].to_dict("records")}
    entries = []
    for side in sides:
        verdict = _verdict_of_runs(side.scores[score])
        concepts = facts_of_side(side).concepts
        entries.append(Entry(side.name, side.results[score], verdict, series[side.name], gaps.get(side.name), concepts))
    return Row(entries)


def _gap(row: Mapping[Any, Any]) -> Difference:
    value = None if pd.isna(row["difference"]) else row["difference"]
    interval = None if pd.isna(row["low"]) else (row["low"], row["high"])
    return Difference(value, interval, row["paired"], row["verdict"])


def _verdict_of_runs(results: Sequence[Result]) -> Verdict | None:
    """Each run was tested against chance on its own, so a side has a count of verdicts."""
    if len(results) == 1:
        return verdict_of(results[0])
    counts = Counter(verdict for result in results if (verdict := verdict_of(result)))
    if not counts:
        return None
    commonest, count = counts.most_common(1)[0]
    text = ", ".join(f"{verdict.text} in {times}" for verdict, times in counts.most_common())
    return Verdict(commonest.tone if count == len(results) else "unclear", f"{text} of {len(results)} runs")


def _difference_plot(name: str, title: str, table: pd.DataFrame, series: Mapping[str, int]) -> DotPlot:
    dots = []
    for row in table.to_dict("records"):
        label, hollow = f"{row['name']} \u2212 {row['versus']}", row["verdict"] == "unclear"
        numbers = row["difference"], row["low"], row["high"]
        dots.append(Dot(label, *numbers, baseline=0, hollow=hollow, series=series[row["name"]]))
    axis = f"difference in {score_name(table['score'].iloc[0])}"
    return DotPlot(name=name, title=title, axis=axis, dots=dots, baseline="no difference", hollow="unclear")
