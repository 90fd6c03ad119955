"""Tables as they are shown: cut to a readable length, with every cell as text."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from conceptgauge.report.browser import Browser
from conceptgauge.report.concept_tables import concept_column, name_in
from conceptgauge.report.descriptions import by_set, ranking_column, with_text_headings
from conceptgauge.report.summary import number, verdict_text
from conceptgauge.report.text_lines import shortened
from conceptgauge.scores.metric_results import MetricResults
from conceptgauge.scores.result import Result

UNDEFINED = "\u2013"
MAIN_ROWS, EXTRA_ROWS = 600, 200
_MOST_COLUMNS, _LONGEST_CELL = 60, 300


class Cell(NamedTuple):
    """`key` is what a column of numbers is sorted by. `concept` is the set and name that it opens in the browser."""

    text: str
    key: float | None = None
    concept: tuple[str, str] | None = None


@dataclass(frozen=True)
class ShownTable:
    """`name` is the stem of its exported files. `note` says what was cut."""

    name: str
    columns: Sequence[str]
    numeric: Sequence[bool]
    rows: Sequence[Sequence[Cell]]
    note: str = ""


def table_of(
    name: str,
    frame: pd.DataFrame,
    *,
    limit: int = MAIN_ROWS,
    rank_by: str | None = None,
    browser: Browser | None = None,
) -> ShownTable:
    """A long table keeps an equal number of rows from each concept set: the highest in `rank_by`, or the first."""
    notes = []
    if len(frame) > limit:
        frame, note = _cut(frame, limit, rank_by)
        notes.append(note)
    links = _links(frame, browser) if browser else {}
    if "set" in frame and frame["set"].nunique() == 1:
        frame = frame.drop(columns="set")
    if frame.shape[1] > _MOST_COLUMNS:
        notes.append(f"Shows the first {_MOST_COLUMNS} of {frame.shape[1]:,} columns.")
    columns = [(str(heading), values) for heading, values in frame.iloc[:, :_MOST_COLUMNS].items()]
    cells = [[_cell(value, heading) for value in values.tolist()] for heading, values in columns]
    for (heading, _), column in zip(columns, cells, strict=True):
        for row, concept in enumerate(links.get(heading, ())):
            column[row] = column[row]._replace(concept=concept)
    return ShownTable(
        name,
        [heading for heading, _ in columns],
        [values.dtype.kind in "fiu" for _, values in columns],
        list(zip(*cells, strict=True)),
        " ".join([*notes, "The CSV file has them all."]) if notes else "",
    )


def _links(frame: pd.DataFrame, browser: Browser) -> dict[str, list[tuple[str, str] | None]]:
    """The column that names concepts, with the concept that each of its cells opens."""
    table = with_text_headings(frame)
    column = concept_column(table, None)
    if column is None or "set" not in table:
        return {}
    cells = zip(table["set"], table[column].astype(object), strict=True)
    return {column: [browser.link(concept_set, name_in(cell)) for concept_set, cell in cells]}


def _cut(frame: pd.DataFrame, limit: int, rank_by: str | None) -> tuple[pd.DataFrame, str]:
    parts = list(by_set(frame).values())
    which = "the first"
    if rank_by:
        parts = [part.sort_values(rank_by, ascending=False, kind="stable") for part in parts]
        which = f"the highest in {rank_by}"
    if len(parts) > 1:
        which += " of each set"
    kept = pd.concat(part.head(max(limit // len(parts), 1)) for part in parts)
    return kept, f"Shows {len(kept):,} of {len(frame):,} rows: {which}."


def tables_of(id: str, metric: MetricResults, browser: Browser) -> Iterator[ShownTable]:
    """The main table, then the extra ones."""
    yield table_of(id, metric.table, rank_by=ranking_column(metric, "", metric.table), browser=browser)
    for name, frame in metric.extra_tables.items():
        rank_by = ranking_column(metric, name, frame)
        yield table_of(f"{id}_{name}", frame, limit=EXTRA_ROWS, rank_by=rank_by, browser=browser)


def results_frame(results: Sequence[Result]) -> pd.DataFrame:
    """A row for each result, with its numbers in full."""
    rows = []
    for result in results:
        row = {name: getattr(result, name) for name in ("dimension", "id", "set", "score", "value")}
        row["low"], row["high"] = result.interval or (None, None)
        row |= {"baseline": result.baseline, "n": result.n}
        row["baseline_low"], row["baseline_high"] = result.baseline_interval or (None, None)
        row |= {"p_value": result.p_value, "verdict": verdict_text(result)}
        if rival := result.rival:
            row |= {"rival": rival.name, "rival_value": rival.value, "rival_difference": rival.difference}
            row |= {"rival_low": rival.interval[0], "rival_high": rival.interval[1], "rival_verdict": rival.verdict}
        if result.untrained is not None:
            row["untrained"] = result.untrained
        rows.append(row)
    numbers = ("value", "low", "high", "baseline", "baseline_low", "baseline_high", "p_value")
    return pd.DataFrame(rows).astype(dict.fromkeys(numbers, float))


def results_table(name: str, results: Sequence[Result], browser: Browser) -> ShownTable:
    """A row for each result of one metric, with a column of notes if any has a reason."""
    frame = pd.DataFrame([_result_row(result) for result in results])
    frame = frame.astype({"value": float, "chance": float, "p_value": float})
    if not frame["note"].any():
        frame = frame.drop(columns="note")
    table = table_of(name, frame, limit=len(frame))
    column = table.columns.index("score")
    rows = [list(row) for row in table.rows]
    for row, result in zip(rows, results, strict=True):
        row[column] = row[column]._replace(concept=browser.link(result.set, result.concept))
    return replace(table, rows=rows)


def _result_row(result: Result) -> dict[str, Any]:
    row: dict[str, Any] = {
        "set": result.set,
        "score": result.score,
        "value": result.value,
        "95% interval": interval_text(result.interval),
        "chance": result.baseline,
        "chance band": interval_text(result.baseline_interval),
        "p_value": result.p_value,
        "verdict": verdict_text(result) or UNDEFINED,
    }
    if rival := result.rival:
        row["strongest rival"] = f"{rival.name} {number(rival.value)}"
        row["against rivals"] = f"{rival.verdict} ({interval_text(rival.interval)})"
    if result.untrained is not None:
        row["untrained"] = result.untrained
    return row | {"better": result.better, "n": result.n, "note": result.reason or ""}


def interval_text(interval: tuple[float, float] | None) -> str:
    """The two limits, or a dash."""
    if interval is None or math.isnan(sum(interval)):
        return UNDEFINED
    return " to ".join(map(number, interval))


def _cell(value: Any, heading: str) -> Cell:
    if isinstance(value, bool | np.bool_):
        return Cell("yes" if value else "no")
    if value is None or value is pd.NA or (isinstance(value, Real) and math.isnan(value)):
        return Cell(UNDEFINED)
    if isinstance(value, int | np.integer):
        return Cell(str(value), float(value))
    if isinstance(value, Real):
        tiny_p = heading.startswith("p_") and 0 < float(value) < 0.001
        return Cell(f"{value:.1e}" if tiny_p else number(float(value)), float(value))
    return Cell(shortened(str(value), _LONGEST_CELL))
