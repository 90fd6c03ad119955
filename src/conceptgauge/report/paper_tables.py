"""The tables that a paper would print: few columns, in words, with rows grouped under headings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from conceptgauge.report.document import Document, Entry, Row, Section
from conceptgauge.report.overview import Overview
from conceptgauge.report.plots import CurvePlot, Dot, DotPlot
from conceptgauge.report.summary import number, p_text, score_text, verdict_text
from conceptgauge.report.tables import UNDEFINED, ShownTable, interval_text

_INTERVAL = "95% interval"
_VERDICT = "Verdict"
_NUMBERS = ("Value", _INTERVAL, "Chance")
_HEADINGS = {"low": "95% from", "high": "95% to", "baseline": "Chance", "p_value": "p", "n": "n"}
_POINTS_OF_A_CURVE = 12
_MOST_ROWS = 200
_SMALL_TABLE = (30, 8)
"""The rows and columns up to which a table that no chart draws is printed as it is."""


@dataclass(frozen=True)
class RowGroup:
    """Rows under one heading, which may be empty."""

    heading: str
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True, kw_only=True)
class PaperTable:
    """`name` is the stem of its files, and `note` is printed under it. The `numeric` columns are set flush right."""

    name: str
    columns: Sequence[str]
    numeric: Sequence[bool]
    groups: Sequence[RowGroup]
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
    name: str, groups: Sequence[RowGroup], labels: Sequence[str], findings: Sequence[str], note: str = ""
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
        groups=[RowGroup(group.heading, [[row[place] for place in kept] for row in group.rows]) for group in groups],
        note=" ".join(filter(None, (note, cut))),
    )


def _first_rows(groups: Sequence[RowGroup]) -> tuple[list[RowGroup], str]:
    """Each group keeps an equal share of a long table, and a note says so."""
    total = sum(len(group.rows) for group in groups)
    if total <= _MOST_ROWS:
        return list(groups), ""
    kept = [RowGroup(group.heading, group.rows[: max(_MOST_ROWS // len(groups), 1)]) for group in groups]
    shown = sum(len(group.rows) for group in kept)
    return kept, f"Shows {shown:,} of {total:,} rows: the first under each heading. The CSV file has them all."


def _number(value: float | None) -> str:
    return UNDEFINED if value is None or math.isnan(value) else number(value)


def _numbers(dot: Dot) -> list[str]:
    return [_number(dot.value), interval_text((dot.low, dot.high)), _number(dot.baseline)]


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
            lines.append([_label(entry, row), entry.concepts, *_numbers(entry.dot), verdict_text(entry.result)])
        groups.append(RowGroup(_heading(row), lines))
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
                    numbers = _numbers(Dot.of(result, ""))
                    lines.append([result.score, *numbers, p_text(result.p_value), verdict_text(result)])
            groups.append(RowGroup(heading, lines))
    return _table(name, groups, ["Score"], [*_NUMBERS, "p", _VERDICT])


def _drawn_rows(section: Section) -> PaperTable:
    """The rows of the section's dot charts."""
    plots = [plot for plot in section.plots if isinstance(plot, DotPlot)]
    groups = []
    for plot in plots:
        heading = f"{plot.title}: {plot.axis}. {plot.caption}".strip().removesuffix(".")
        groups.append(RowGroup(heading, [[dot.label, *_numbers(dot)] for dot in plot.dots]))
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
        groups.append(RowGroup(", ".join(filter(None, (plot.title, line.label))), rows))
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
            lines.append([entry.label, entry.concepts, *_numbers(entry.dot), *cells])
        groups.append(RowGroup(_heading(row), lines))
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
                interval = interval_text((row["low"], row["high"]))
                lines.append([row["score"], *numbers, interval, row["verdict"] or UNDEFINED])
            groups.append(RowGroup(f"{section.title}: {side} against {versus}", lines))
    return _table(name, groups, ["Score"], ["Value", "Reference", "Difference", _INTERVAL, _VERDICT])


def _is_small(table: ShownTable) -> bool:
    most_rows, most_columns = _SMALL_TABLE
    return 0 < len(table.rows) <= most_rows and len(table.columns) <= most_columns


def _as_it_is(table: ShownTable) -> PaperTable:
    return PaperTable(
        name=table.name,
        columns=[_HEADINGS.get(column, _capitalized(column.replace("_", " "))) for column in table.columns],
        numeric=table.numeric,
        groups=[RowGroup("", [[cell.text for cell in row] for row in table.rows])],
    )


def _capitalized(text: str) -> str:
    return text[:1].upper() + text[1:]


def _overview(overview: Overview) -> PaperTable:
    groups = []
    for score in overview.scores:
        lines = []
        for column, reading in zip(overview.columns, score.readings, strict=True):
            lines.append([column.title, *_numbers(reading.dot), reading.difference, reading.verdict])
        groups.append(RowGroup(score.title, lines))
    return _table("overview", groups, ["Model"], [*_NUMBERS, "Difference", _VERDICT])
