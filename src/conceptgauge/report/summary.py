"""The results as a short table for a terminal."""

import io
from collections.abc import Sequence
from itertools import groupby

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from conceptgauge.results import Result

_SCORES_SHOWN = 8


def number(value: float | None) -> str:
    if value is None:
        return "undefined"
    if abs(value) >= 100 or (value.is_integer() and abs(value) > 1):
        return f"{value:,.0f}"
    return f"{value:.3f}" if abs(value) >= 0.001 or abs(value) < 1e-12 else f"{value:.1e}"


def summary_table(results: Sequence[Result]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for heading in ("metric", "set", "score"):
        table.add_column(heading, overflow="fold")
    for heading in ("value", "95% interval", "chance", "better"):
        table.add_column(heading, justify="right", no_wrap=True)
    for (id, name), group in groupby(results, key=lambda result: (result.id, result.set)):
        scores = list(group)
        for row, result in enumerate(scores[:_SCORES_SHOWN]):
            table.add_row(
                *map(Text, (("", "") if row else (id, name))),
                Text(result.score),
                number(result.value),
                " to ".join(map(number, result.interval)) if result.interval else "none",
                "none" if result.baseline is None else number(result.baseline),
                "" if result.better == "neither" else result.better,
            )
        if len(scores) > _SCORES_SHOWN:
            table.add_row("", "", f"and {len(scores) - _SCORES_SHOWN} more")
    return table


def summary_text(results: Sequence[Result]) -> str:
    buffer = io.StringIO()
    Console(file=buffer, width=140, force_jupyter=False, color_system=None).print(summary_table(results))
    reasons = [f"{r.id} {r.set} {r.score} is undefined: {r.reason}" for r in results if r.value is None]
    return "\n".join([*(line.rstrip() for line in buffer.getvalue().splitlines()), *reasons])
