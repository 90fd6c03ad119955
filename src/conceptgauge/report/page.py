"""report.html: one file that opens offline."""

import html
import json
import math
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

import jinja2

from conceptgauge.options import plain
from conceptgauge.report.charts import Curves, Line, colour
from conceptgauge.report.dimensions import DIMENSIONS, is_simulated
from conceptgauge.report.document import Document
from conceptgauge.report.summary import number
from conceptgauge.report.tables import interval_text


def render_page(document: Document) -> str:
    return _templates().get_template("page.html").render(document=document, dimensions=DIMENSIONS)


def write_page(document: Document, folder: Path) -> None:
    # A file name that is not valid Unicode must not cost a finished run its report.
    (folder / "report.html").write_text(render_page(document), encoding="utf-8", errors="backslashreplace")


def notebook_frame(page: str) -> str:
    """The page in a frame, so that its styles and a notebook's leave each other alone."""
    style = "width:100%;height:800px;border:0"
    return f'<iframe title="conceptgauge report" srcdoc="{html.escape(page)}" style="{style}"></iframe>'


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("conceptgauge.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "number": lambda value: number(None if value is None or math.isnan(value) else value),
        "interval": interval_text,
        "tick": lambda value: f"{round(value, 12):zg}",
        "colour": colour,
        "setting": _setting,
        "path": _path,
    }
    templates.tests |= {"finite": math.isfinite, "simulated": is_simulated}
    return templates


def _setting(value: Any, indent: int | None = None) -> str:
    return value if isinstance(value, str) else json.dumps(plain(value), ensure_ascii=False, indent=indent)


def _path(line: Line, chart: Curves, column: str, back: str | None = None) -> str:
    """An SVG path along a column, broken where that is undefined. With `back`, the band between two columns."""
    pieces, rows = [], line.points[["x", column, back or column]].to_numpy().tolist()
    for defined, run in groupby(rows, key=lambda row: all(map(math.isfinite, row))):
        own = list(run) if defined else []
        points = [(x, y) for x, y, _ in own] + [(x, y) for x, _, y in reversed(own) if back]
        if points:
            pieces.append("M" + "L".join(f"{chart.x_scale.at(x)} {100 - chart.y_scale.at(y):.2f}" for x, y in points))
    return "".join(pieces)
