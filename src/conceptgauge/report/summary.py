"""Results and differences as short tables for a terminal."""

import io
import math
from collections.abc import Iterable, Sequence
from itertools import groupby

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from conceptgauge.scores.outcome import NO_INTERVALS
from conceptgauge.scores.result import Result

RIVALS = {
    "sampled": "sampled activations",
    "pca": "principal components",
    "units": "the layer's own units",
    "object": "random points on the object",
}
"""What a reader calls each rival."""
_SCORES_SHOWN = 8


def number(value: float | None) -> str:
    """With about three digits, as every page, table and terminal shows it."""
    if value is None or math.isnan(value):
        return "undefined"
    if abs(value) >= 100 or (float(value).is_integer() and abs(value) > 1):
        return f"{value:,.0f}"
    if abs(value) >= 10:
        return f"{value:.1f}"
    if 1e-4 <= abs(value) < 0.001:
        return f"{value:.4f}"
    return f"{value:z.3f}" if abs(value) >= 0.001 or abs(value) < 1e-12 else f"{value:.1e}"


def p_text(p_value: float | None) -> str:
    """A p-value; empty if there is none. Far in the tail, only its order of size can be trusted."""
    if p_value is None:
        return ""
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def verdict_text(result: Result) -> str:
    """The verdict as every page, table and file shows it; empty for a score that is not tested."""
    if result.verdict is None:
        return ""
    return f"{result.verdict} (version 1)" if result.older_verdict else result.verdict


def _why_untested(result: Result) -> str:
    """In a few words, why a score has no verdict."""
    if result.value is None:
        return "undefined"
    if result.conventions.get("held_out") is False:
        return "not held out"
    if result.baseline is None and result.reason != NO_INTERVALS:
        return "no chance level"
    return "no interval" if result.interval is None else "only describes"


def chance_text(result: Result) -> str:
    """The chance level, with its band if it has one."""
    if result.baseline is None:
        return "none"
    if result.baseline_interval is None:
        return number(result.baseline)
    low, high = result.baseline_interval
    return f"{number(result.baseline)} ({number(low)} to {number(high)})"


def _lines(names: Sequence[str], numbers: Sequence[str], rows: Iterable[Iterable[object]]) -> list[str]:
    """A table with the columns `names` on the left, and `numbers` flush right."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for heading in names:
        table.add_column(heading, overflow="fold")
    for heading in numbers:
        table.add_column(heading, justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    buffer = io.StringIO()
    Console(file=buffer, width=220, force_jupyter=False, color_system=None).print(table)
    return [line.rstrip() for line in buffer.getvalue().splitlines()]


def summary_text(results: Sequence[Result]) -> str:
    """The first scores of each metric and concept set, and why any score is undefined."""
    headings = ["value", "95% interval", "chance (95% band)", "better", "p", "verdict"]
    has_rivals = any(result.rival for result in results)
    has_untrained = any(result.untrained is not None for result in results)
    headings += ["strongest rival", "against rivals"] * has_rivals + ["untrained"] * has_untrained
    rows = []
    for names, group in groupby(results, key=lambda result: (result.id, result.set)):
        scores = list(group)
        for result in scores[:_SCORES_SHOWN]:
            rows.append([*names, *_cells(result, has_rivals)])
            names = "", ""
        if len(scores) > _SCORES_SHOWN:
            rows.append(["", "", f"and {len(scores) - _SCORES_SHOWN} more"])
    reasons = [f"{r.id} {r.set} {r.score} is undefined: {r.reason}" for r in results if r.value is None]
    return "\n".join([*_lines(("metric", "set", "score"), headings, rows), *reasons])


def _cells(result: Result, has_rivals: bool) -> list[str]:
    interval = " to ".join(map(number, result.interval)) if result.interval else "none"
    better = "" if result.better == "neither" else result.better
    verdict = verdict_text(result) or f"none: {_why_untested(result)}"
    cells = [result.score, number(result.value), interval, chance_text(result), better, p_text(result.p_value), verdict]
    if has_rivals:
        rival = result.rival
        cells += [f"{rival.name} {number(rival.value)}", rival.verdict] if rival else ["", ""]
    if result.untrained is not None:
        cells.append(number(result.untrained))
    return cells


def differences_text(differences: pd.DataFrame) -> str:
    """For each pair in a comparison's table: each metric's first score, and the first others that moved."""
    keys = ["id", "set", "name", "versus"]
    has_moved = ~differences["verdict"].isin(["", "unclear"])
    place = has_moved.groupby([differences["concept"] != "", *(differences[key] for key in keys)]).cumsum()
    shown = differences[~differences.duplicated(keys) | (has_moved & (place <= _SCORES_SHOWN))]
    rows = []
    for row in shown.to_dict("records"):
        names = row["id"], row["set"], row["score"], f"{row['name']} - {row['versus']}"
        interval = "none" if pd.isna(row["low"]) else f"{number(row['low'])} to {number(row['high'])}"
        rows.append([*names, number(row["difference"]), interval, "yes" if row["paired"] else "no", row["verdict"]])
    lines = _lines(("metric", "set", "score", "pair"), ("difference", "95% interval", "paired", "verdict"), rows)
    if hidden := int((has_moved & (place > _SCORES_SHOWN)).sum()):
        lines.append(f"{hidden:,} more scores moved; the table of differences has them.")
    return "\n".join(lines)


def frame_text(frame: pd.DataFrame) -> str:
    """A small table of words."""
    return "\n".join(_lines(list(frame.columns), (), frame.itertuples(index=False)))
