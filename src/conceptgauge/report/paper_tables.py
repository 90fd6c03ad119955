"""The tables that a paper would print: few columns, in words, with rows grouped under headings."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from conceptgauge.report.document import Document, Entry, Row, Section
from conceptgauge.report.overview import Overview
from conceptgauge.report.plots import CurvePlot, Dot, DotPlot
from conceptgauge.report.summary import number, p_text, score_text, verdict_text
from conceptgauge.report.tables import UNDEFINED, Table, interval_text
from conceptgauge.scores.result import Result

_INTERVAL = "95% interval"
_VERDICT = "Verdict"
_NUMBERS = ("Value", _INTERVAL, "Chance")
_HEADINGS = {"low": "95% from", "high": "95% to", "baseline": "Chance", "p_value": "p", "n": "n"}
_POINTS_OF_A_CURVE = 12
_MOST_ROWS = 200
_SMALL_TABLE = (30, 8)
"""The rows and columns up to which a table that no chart draws is printed as it is."""


@dataclass(frozen=True)
class Group:
    """Rows under one heading, which may be empty."""

    heading: str
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True, kw_only=True)
class PaperTable:
    """`name` is the stem of its files, and `note` is printed under it. The `numeric` columns are set flush right."""

    name: str
    columns: Sequence[str]
    numeric: Sequence[bool]
    groups: Sequence[Group]
    note: str = ""


def paper_tables(document: Document) -> list[PaperTable]:
    """Those that cover all metrics, and then each metric's."""
    if document.compares:
        tables = [_side_by_side(document), _differences("differences", document.sections)]
        tables += [_differences(f"{section.name}_differences", [section]) for section in document.sections]
    else:
        tables = [_scorecard(document), _scores("results", document.sections)]
        for section in document.sections:
            tables += [_scores(f"{section.name}_scores", [section]), _drawn_rows(section)]
            tables += [_as_it_is(table) for table in section.tables[1:] if _is_small(table)]
    tables += [_curve(plot) for plot in document.plots if isinstance(plot, CurvePlot)]
    if document.sides:
        tables.append(_as_it_is(document.sides))
    if document.overview:
        tables.append(_overview(document.overview))
    return [table for table in tables if table.groups]


def _table(
    name: str, groups: Sequence[Group], labels: Sequence[str], findings: Sequence[str], note: str = ""
) -> PaperTable:
    """`labels` and `findings` are the columns' headings. A column in which every cell is empty is left out."""
    columns = [*labels, *findings]
    groups, cut = _first_rows([group for group in groups if group.rows])
    rows = [row for group in groups for row in group.rows]
    kept = [place for place in range(len(columns)) if any(row[place] for row in rows)]
    return PaperTable(
        name=name,
        columns=[columns[place] for place in kept],
        numeric=[place >= len(labels) and columns[place] != _VERDICT for place in kept],
        groups=[Group(group.heading, [[row[place] for place in kept] for row in group.rows]) for group in groups],
        note=" ".join(filter(None, (note, cut))),
    )


def _first_rows(groups: Sequence[Group]) -> tuple[list[Group], str]:
    """Each group keeps an equal share of a long table, and a note says so."""
    total = sum(len(group.rows) for group in groups)
    if total <= _MOST_ROWS:
        return list(groups), ""
    kept = [Group(group.heading, group.rows[: max(_MOST_ROWS // len(groups), 1)]) for group in groups]
    shown = sum(len(group.rows) for group in kept)
    return kept, f"Shows {shown:,} of {total:,} rows: the first under each heading. The CSV file has them all."


def _number(value: float | None) -> str:
    return UNDEFINED if value is None or math.isnan(value) else number(value)


def _interval(low: float, high: float) -> str:
    return UNDEFINED if math.isnan(low + high) else interval_text((low, high))


def _numbers(dot: Dot) -> list[str]:
    return [_number(dot.value), _interval(dot.low, dot.high), _number(dot.baseline)]


def _result_numbers(result: Result) -> list[str]:
    return _numbers(Dot.of(result, ""))


def _heading(row: Row) -> str:
    if not row.shared("score"):
        return row.title
    return f"{row.title}: {score_text(row.entries[0].result)}"


def _label(entry: Entry, row: Row) -> str:
    """With the score, if the row's heading cannot name one for all."""
    if row.shared("score"):
        return entry.label
    return f"{entry.label}: {entry.result.score}".removeprefix(": ")


def _scorecard(document: Document) -> PaperTable:
    groups = []
    for row in (row for section in document.sections for row in section.rows):
        lines = []
        for entry in row.entries:
            lines.append(
                [_label(entry, row), entry.concepts, *_result_numbers(entry.result), verdict_text(entry.result)]
            )
        groups.append(Group(_heading(row), lines))
    return _table("scorecard", groups, ["Concept set"], ["Concepts", *_NUMBERS, _VERDICT])


def _scores(name: str, sections: Sequence[Section]) -> PaperTable:
    groups = []
    for section in sections:
        for entry in section.rows[0].entries:
            heading = section.title
            if entry.label:
                heading += f", {entry.label}"
            if entry.concepts:
                heading += f" ({entry.concepts} concepts)"
            lines = []
            for result in section.results:
                if result.set == entry.result.set:
                    lines.append([result.score, *_result_numbers(result), p_text(result.p_value), verdict_text(result)])
            groups.append(Group(heading, lines))
    return _table(name, groups, ["Score"], [*_NUMBERS, "p", _VERDICT])


def _drawn_rows(section: Section) -> PaperTable:
    """The rows of the section's dot charts."""
    plots = [plot for plot in section.plots if isinstance(plot, DotPlot)]
    groups = []
    for plot in plots:
        heading = f"{plot.title}: {plot.axis}. {plot.caption}".strip().removesuffix(".")
        groups.append(Group(heading, [[dot.label, *_numbers(dot)] for dot in plot.dots]))
    return _table(section.name, groups, ["Name"], _NUMBERS)


def _curve(plot: CurvePlot) -> PaperTable:
    groups = []
    note = ""
    for line in plot.lines:
        points = line.points[["x", "y", "low", "high", "baseline"]].to_numpy()
        if len(points) > _POINTS_OF_A_CURVE:
            points = points[np.linspace(0, len(points) - 1, _POINTS_OF_A_CURVE).round().astype(int)]
            note = f"Shows {_POINTS_OF_A_CURVE} points of each longer curve. The run's CSV files have them all."
        rows = [[f"{x:g}", *_numbers(Dot("", *numbers))] for x, *numbers in points.tolist()]
        groups.append(Group(", ".join(filter(None, (plot.title, line.label))), rows))
    numbers = [_capitalized(plot.x_axis), _capitalized(plot.y_axis), _INTERVAL, _capitalized(plot.baseline)]
    return _table(plot.name, groups, [], numbers, note)


def _side_by_side(document: Document) -> PaperTable:
    groups = []
    for row in (row for section in document.sections for row in section.rows):
        lines = []
        for entry in row.entries:
            gap = entry.difference
            cells = ["", "reference"]
            if gap:
                cells = [_with_interval(gap.value, gap.interval), gap.verdict or UNDEFINED]
            lines.append([entry.label, entry.concepts, *_result_numbers(entry.result), *cells])
        groups.append(Group(_heading(row), lines))
    note = "The difference, with its 95% interval, and the verdict are against the reference."
    return _table("scorecard", groups, ["Side"], ["Concepts", *_NUMBERS, "Difference", _VERDICT], note)


def _with_interval(value: float | None, interval: tuple[float, float] | None) -> str:
    if value is None or interval is None:
        return _number(value)
    return f"{number(value)} ({interval_text(interval)})"


def _differences(name: str, sections: Sequence[Section]) -> PaperTable:
    """Each side against the first."""
    groups = []
    for section in sections:
        assert section.differences is not None
        table = section.differences
        against_first = table[table["versus"] == table["versus"].iloc[0]]
        for (side, versus), rows in against_first.groupby(["name", "versus"], sort=False):
            lines = []
            for row in rows.to_dict("records"):
                numbers = [_number(row[column]) for column in ("value", "versus_value", "difference")]
                lines.append([row["score"], *numbers, _interval(row["low"], row["high"]), row["verdict"] or UNDEFINED])
            groups.append(Group(f"{section.title}: {side} against {versus}", lines))
    return _table(name, groups, ["Score"], ["Value", "Reference", "Difference", _INTERVAL, _VERDICT])


def _is_small(table: Table) -> bool:
    most_rows, most_columns = _SMALL_TABLE
    return 0 < len(table.rows) <= most_rows and len(table.columns) <= most_columns


def _as_it_is(table: Table) -> PaperTable:
    return PaperTable(
        name=table.name,
        columns=[_HEADINGS.get(column, _capitalized(column.replace("_", " "))) for column in table.columns],
        numeric=table.numeric,
        groups=[Group("", [[cell.text for cell in row] for row in table.rows])],
    )


def _capitalized(text: str) -> str:
    return text[:1].upper() + text[1:]


def _overview(overview: Overview) -> PaperTable:
    groups = [Group(score.title, list(_overview_rows(overview, place))) for place, score in enumerate(overview.scores)]
    return _table("overview", groups, ["Model"], [*_NUMBERS, "Difference", _VERDICT])


def _overview_rows(overview: Overview, place: int) -> Iterator[list[str]]:
    for column, reading in zip(overview.columns, overview.scores[place].readings, strict=True):
        yield [column.title, *_result_numbers(reading.result), reading.difference, reading.verdict]
