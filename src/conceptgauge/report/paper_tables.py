"""The tables that a paper would print: few columns, in words, and each result with its caveats."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from conceptgauge.report.descriptions import family_of, readable, score_name, split
from conceptgauge.report.document import Document, Entry, Section
from conceptgauge.report.methods import setting_text
from conceptgauge.report.overview import Overview
from conceptgauge.report.plots import CurvePlot, Dot, DotPlot
from conceptgauge.report.summary import RIVALS, number, p_text, verdict_text
from conceptgauge.report.tables import UNDEFINED, ShownTable, interval_text
from conceptgauge.report.text_lines import capitalized
from conceptgauge.scores.result import Result

Line: TypeAlias = list[str] | str
"""A row's cells, or a note that runs across the table."""

_VERDICT = "Verdict"
_VALUE, _CHANCE, _DIFFERENCE = "Value (95% interval)", "Chance (95% band)", "Difference (95% interval)"
_HEADINGS = {"low": "95% from", "high": "95% to", "baseline": "Chance", "p_value": "p", "n": "n"}
_ARROWS = {"higher": "\u00a0\u2191", "lower": "\u00a0\u2193", "neither": ""}
_KEY = "An arrow points to the better side. Chance is the same procedure where there is nothing to find."
_POINTS_OF_A_CURVE = 12
_MOST_ROWS = 200
_SMALL_TABLE = (30, 8)
"""The rows and columns up to which a table that no chart draws is printed as it is."""


@dataclass(frozen=True)
class RowGroup:
    """Lines under one heading, which may be empty."""

    heading: str
    lines: Sequence[Line]

    @property
    def rows(self) -> list[list[str]]:
        """Its lines, without the notes."""
        return [line for line in self.lines if not isinstance(line, str)]


@dataclass(frozen=True, kw_only=True)
class PaperTable:
    """`name` is the stem of its files, and `notes` are printed under it. The `numeric` columns are set flush right."""

    name: str
    caption: str
    columns: Sequence[str]
    numeric: Sequence[bool]
    groups: Sequence[RowGroup]
    notes: Sequence[str] = ()


def paper_tables(document: Document) -> list[PaperTable]:
    """Those that cover all metrics, and then each metric's. All carry the warnings that are about them."""
    sections = document.sections
    listed = _differences if document.compares else _scores
    tables = [_scorecard(document), listed("differences" if document.compares else "results", sections)]
    for section in sections:
        tables.append(listed(section.scores.name, [section]))
        own = [_curve(plot) for plot in section.plots if isinstance(plot, CurvePlot)]
        if not document.compares:
            own.append(_drawn_rows(section))
        for table in filter(_is_small, section.tables[1:]):
            own.append(_as_it_is(table, f"{section.title}: {readable(table.name[len(section.name) + 1 :])}."))
        tables += [replace(table, notes=[*table.notes, *section.caveats]) for table in own]
    if document.sides:
        tables.append(_as_it_is(document.sides, "What is compared."))
    if len(document.sweep_rows):
        tables.append(_sweep(document))
    if document.overview:
        tables.append(_overview(document.overview))
    tables = [replace(table, notes=[*table.notes, *document.in_brief()]) for table in tables]
    return [table for table in (*tables, _settings(sections)) if table.groups]


def _table(
    name: str, caption: str, groups: Sequence[RowGroup], labels: Sequence[str], findings: Sequence[str]
) -> PaperTable:
    """`labels` and `findings` are the columns' headings. A column in which no cell has a value is left out."""
    columns = [*labels, *findings]
    groups, notes = _first_rows([group for group in groups if group.rows])
    rows = [row for group in groups for row in group.rows]
    kept = [place for place in range(len(columns)) if any(row[place] not in ("", UNDEFINED) for row in rows)]

    def narrowed(line: Line) -> Line:
        return line if isinstance(line, str) else [line[place] for place in kept]

    for place, column in enumerate(columns):
        if not any("(" in row[place] for row in rows):
            columns[place] = column.removesuffix(" (95% interval)").removesuffix(" (95% band)")
    return PaperTable(
        name=name,
        caption=caption,
        columns=[columns[place] for place in kept],
        numeric=[place >= len(labels) and columns[place] != _VERDICT for place in kept],
        groups=[RowGroup(group.heading, list(map(narrowed, group.lines))) for group in groups if kept],
        notes=notes,
    )


def _first_rows(groups: Sequence[RowGroup]) -> tuple[list[RowGroup], list[str]]:
    """Each group keeps an equal share of a long table, and a note says so. A note stays with the row above it."""
    total = sum(len(group.rows) for group in groups)
    if total <= _MOST_ROWS:
        return list(groups), []
    kept = []
    for group in groups:
        ranks = np.cumsum([not isinstance(line, str) for line in group.lines])
        count = int(np.sum(ranks <= max(_MOST_ROWS // len(groups), 1)))
        kept.append(RowGroup(group.heading, group.lines[:count]))
    shown = sum(len(group.rows) for group in kept)
    return kept, [f"Shows {shown:,} of {total:,} rows: the first under each heading. The CSV file has them all."]


def _with_interval(value: float | None, interval: tuple[float, float] | None) -> str:
    if value is None or math.isnan(value):
        return UNDEFINED
    return f"{number(value)} ({interval_text(interval)})".removesuffix(f" ({UNDEFINED})")


def _numbers(dot: Dot) -> list[str]:
    band = (dot.baseline_low, dot.baseline_high)
    return [_with_interval(dot.value, (dot.low, dot.high)), _with_interval(dot.baseline, band)]


def _score(result: Result) -> str:
    return score_name(result.score, result.concept) + _ARROWS[result.better]


def _remarks(result: Result) -> list[str]:
    """What stands under a result's row."""
    sentences = []
    if rival := result.rival:
        gap = _with_interval(rival.difference, rival.interval)
        strongest = f"{RIVALS.get(rival.name, rival.name)}, {number(rival.value)}"
        sentences.append(f"Against the rivals: {rival.verdict}. Strongest: {strongest}; difference {gap}.")
    if result.untrained is not None:
        sentences.append(f"Untrained model: {number(result.untrained)}.")
    if sentences and result.best is not None:
        sentences.append(f"Best possible: {result.best:g}.")
    return list(filter(None, (" ".join(sentences), result.reason)))


def _set_text(entry: Entry) -> str:
    return f"{entry.label} ({entry.concepts} concepts)" if entry.label and entry.concepts else entry.label


def _scorecard(document: Document) -> PaperTable:
    """A row for each metric; or a group of rows, if there are several concept sets or sides."""
    groups = []
    names = {_set_text(entry) for entry in document.entries} - {""}
    for section in document.sections:
        for row in section.rows:
            heading = f"{section.title}: {_score(row.entries[0].result)}" if row.shared("score") else section.title
            lines: list[Line] = []
            for entry in row.entries:
                label = _set_text(entry) if row.shared("score") else f"{_set_text(entry)}: {_score(entry.result)}"
                if len(names) < 2 or not label:
                    label, heading = heading, ""
                gap = entry.difference
                verdict = entry.verdict.text if entry.verdict else ""
                difference = _with_interval(gap.value, gap.interval) if gap else ""
                if document.compares:
                    verdict = gap.verdict if gap else "reference"
                lines += [[label, *_numbers(entry.dot), difference, verdict], *_remarks(entry.result)]
            groups.append(RowGroup(heading, [*lines, *(section.caveats if row is section.rows[-1] else ())]))
    caption = f"Each metric's headline for {document.title}"
    if len(names) == 1:
        caption += f" and the concept set {min(names)}"
    if document.compares:
        caption = "Each metric's headline, side by side. Differences and verdicts are against the reference"
    return _table("scorecard", f"{caption}. {_KEY}", groups, ["Metric"], [_VALUE, _CHANCE, _DIFFERENCE, _VERDICT])


def _scores(name: str, sections: Sequence[Section]) -> PaperTable:
    groups = []
    for section in sections:
        for entry in section.rows[0].entries:
            results = [result for result in section.results if result.set == entry.result.set]
            lines: list[Line] = []
            for result in results:
                verdict = verdict_text(result)
                if result.p_value is not None:
                    verdict += f", p\u00a0=\u00a0{p_text(result.p_value)}".replace("=\u00a0<", "<\u00a0")
                lines.append([capitalized(_score(result)), *_numbers(Dot.of(result)), verdict])
                lines += [remark for remark in _remarks(result) if remark != result.reason or remark not in lines]
            groups.append(RowGroup(", ".join(filter(None, (section.title, _set_text(entry)))), lines))
        groups[-1] = RowGroup(groups[-1].heading, [*groups[-1].lines, *section.caveats])
    caption = f"{sections[0].title}: all scores" if len(sections) == 1 else "All scores"
    return _table(name, f"{caption}. {_KEY}", groups, ["Score"], [_VALUE, _CHANCE, _VERDICT])


def _drawn_rows(section: Section) -> PaperTable:
    """The rows of the section's dot charts."""
    groups = []
    for plot in (plot for plot in section.plots if isinstance(plot, DotPlot)):
        heading = f"{plot.title}: {plot.axis}. {plot.caption}".strip().removesuffix(".")
        groups.append(RowGroup(heading, [[dot.label, *_numbers(dot)] for dot in plot.dots]))
    return _table(section.name, f"{section.title} in detail.", groups, ["Name"], [_VALUE, _CHANCE])


def _curve(plot: CurvePlot) -> PaperTable:
    groups = []
    caption = f"{plot.title}: {plot.y_axis}. {plot.caption}".strip()
    if any(len(line.points) > _POINTS_OF_A_CURVE for line in plot.lines):
        caption += f" Shows {_POINTS_OF_A_CURVE} points of each longer curve. The run's CSV files have them all."
    for line in plot.lines:
        points = line.points.rename(columns={"y": "value"}).to_dict("records")
        places = np.unique(np.linspace(0, len(points) - 1, min(len(points), _POINTS_OF_A_CURVE)).round().astype(int))
        rows = [[f"{points[place].pop('x'):g}", *_numbers(Dot("", **points[place]))] for place in places]
        groups.append(RowGroup(line.label, rows))
    chance = f"{capitalized(plot.baseline)} (95% band)"
    return _table(plot.name, caption, groups, [capitalized(plot.x_axis)], [_VALUE, chance])


def _differences(name: str, sections: Sequence[Section]) -> PaperTable:
    """Each side against the first."""
    groups = []
    for section in sections:
        assert section.differences is not None
        for (side, versus), rows in section.differences.groupby(["name", "versus"], sort=False):
            lines: list[Line] = []
            for row in rows.to_dict("records"):
                score = capitalized(score_name(row["score"], row["concept"])) + _ARROWS[row["better"]]
                values = [_with_interval(row[column], None) for column in ("value", "versus_value")]
                gap = _with_interval(row["difference"], (row["low"], row["high"]))
                lines.append([score, *values, gap, row["verdict"]])
                if row["reason"] and row["reason"] not in lines:
                    lines.append(row["reason"])
            groups.append(RowGroup(f"{section.title}: {side} against {versus}", lines))
        groups[-1] = RowGroup(groups[-1].heading, [*groups[-1].lines, *section.caveats])
    caption = "Differences from the reference. An arrow points to the better side."
    return _table(name, caption, groups, ["Score"], ["Value", "Ref.", _DIFFERENCE, _VERDICT])


def _sweep(document: Document) -> PaperTable:
    """Seeds are averaged, so a row goes by its method and size."""
    groups = []
    of_metric = split(document.sweep_rows, "id")
    for section in (section for section in document.sections if section.name in of_metric):
        lines: list[Line] = []
        for row in of_metric[section.name].to_dict("records"):
            value = _with_interval(row["value"], (row["low"], row["high"]))
            name = f"{row['method']} at {row['layer']}, {row['count']} concepts"
            if row["method"] == "sae":  # published dictionaries of one width differ in how many are active
                name = f"{row['set']}, {row['count']} concepts, L0 {_with_interval(row['l0'], None)}"
            lines.append([name, value, _with_interval(row["spread"], None), "yes" * bool(row["enough"])])
        lead = section.lead
        score = f"highest {readable(family_of(lead))}" if lead.concept else _score(lead)
        groups.append(RowGroup(f"{section.title}: {score}", [*lines, *section.caveats]))
    caption = (
        "The concept sets, averaged over any seeds, whose standard deviation is the spread. "
        "The smallest set of a method and layer that keeps within 0.05 of its best is enough."
    )
    return _table("sweep", caption, groups, ["Concept set"], [_VALUE, "Spread", "Enough"])


def _settings(sections: Sequence[Section]) -> PaperTable:
    """Every convention, for an appendix. The methods text has those that a reader needs."""
    groups = []
    for section in sections:
        for name, conventions in section.conventions.items():
            rows = [[capitalized(readable(str(key))), setting_text(value)] for key, value in conventions.items()]
            groups.append(RowGroup(", ".join(filter(None, (section.title, name))), rows))
    return _table("settings", "The settings of each metric.", groups, ["Setting", "Value"], [])


def _is_small(table: ShownTable) -> bool:
    most_rows, most_columns = _SMALL_TABLE
    return 0 < len(table.rows) <= most_rows and len(table.columns) <= most_columns


def _as_it_is(table: ShownTable, caption: str) -> PaperTable:
    columns = [_HEADINGS.get(name, capitalized(readable(name).replace("baseline", "chance"))) for name in table.columns]
    rows = [[cell.text for cell in row] for row in table.rows]
    made = _table(table.name, caption, [RowGroup("", rows)], columns, [])
    return replace(made, numeric=[table.numeric[columns.index(column)] for column in made.columns])


def _overview(overview: Overview) -> PaperTable:
    groups = []
    for score in overview.scores:
        lines = []
        for column, reading in zip(overview.columns, score.readings, strict=True):
            lines.append([column.title, *_numbers(reading.dot), reading.difference, reading.verdict])
        groups.append(RowGroup(score.title, lines))
    return _table("overview", overview.title, groups, ["Model"], [_VALUE, _CHANCE, "Difference", _VERDICT])
