"""report.html: one file that opens offline."""

import html
from collections.abc import Mapping, Sequence

from conceptgauge.report.gallery import Gallery
from conceptgauge.report.provenance import Provenance
from conceptgauge.report.summary import summary_text
from conceptgauge.results import MetricResults


def render_page(metrics: Mapping[str, MetricResults], provenance: Provenance, galleries: Sequence[Gallery]) -> str:
    summary = summary_text([result for metric in metrics.values() for result in metric])
    title = html.escape(provenance.title)
    return (
        f'<!doctype html><meta charset="utf-8"><title>{title}</title><h1>{title}</h1><pre>{html.escape(summary)}</pre>'
    )


def notebook_frame(page: str) -> str:
    """The page in a frame, so that its styles and a notebook's leave each other alone."""
    return f'<iframe srcdoc="{html.escape(page)}" style="width:100%;height:800px;border:0"></iframe>'
