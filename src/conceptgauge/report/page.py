"""report.html: one file that opens offline."""

import html
import json
import math
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from conceptgauge.report.conclusion import MOST_SHOWN
from conceptgauge.report.descriptions import is_simulated
from conceptgauge.report.dimensions import DIMENSIONS
from conceptgauge.report.document import Document
from conceptgauge.report.plots import colour
from conceptgauge.report.privacy import stated_config
from conceptgauge.report.summary import RIVALS, chance_text, number, p_text
from conceptgauge.report.tables import interval_text
from conceptgauge.utilities.options import plain


def render_page(document: Document) -> str:
    """The page's HTML, with its figures and pictures inside."""
    page = _templates().get_template("page.html")
    return page.render(document=document, dimensions=DIMENSIONS, most_conclusions=MOST_SHOWN)


def write_page(document: Document, folder: Path) -> None:
    """Write `report.html` into the folder."""
    # A file name that is not valid Unicode must not cost a finished run its report.
    (folder / "report.html").write_text(render_page(document), encoding="utf-8", errors="backslashreplace")


def notebook_frame(page: str) -> str:
    """The page in a frame, so that its styles and a notebook's leave each other alone."""
    style = "width:100%;height:800px;border:0"
    return f'<iframe title="conceptgauge report" srcdoc="{html.escape(page)}" style="{style}"></iframe>'


@cache
def _templates() -> jinja2.Environment:
    """The page's templates and filters."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("conceptgauge.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "number": number,
        "interval": interval_text,
        "colour": colour,
        "chance": chance_text,
        "p": p_text,
        "setting": _setting,
        "stated": stated_config,
        "rival": RIVALS.get,
        "end": lambda value: f"{value:z,.0f}" if value % 1 == 0 else number(value),
    }
    templates.tests |= {"finite": math.isfinite, "simulated": is_simulated}
    return templates


def _setting(value: Any, indent: int | None = None) -> str:
    return value if isinstance(value, str) else json.dumps(plain(value), ensure_ascii=False, indent=indent)
