"""One run as a document."""

from collections.abc import Mapping, Sequence

from conceptgauge.report.charts import Dots
from conceptgauge.report.dimensions import title_of
from conceptgauge.report.document import (
    Document,
    Entry,
    Row,
    Section,
    gather_conventions,
    gather_meanings,
    gather_warnings,
    verdict_of,
)
from conceptgauge.report.gallery import Gallery
from conceptgauge.report.metric_charts import charts_of
from conceptgauge.report.provenance import Provenance
from conceptgauge.report.tables import results_table, tables_of
from conceptgauge.results import MetricResults, Result


def run_document(
    metrics: Mapping[str, MetricResults], provenance: Provenance, galleries: Sequence[Gallery]
) -> Document:
    results = sorted((result for metric in metrics.values() for result in metric), key=lambda r: r.dimension)
    series = {name: place for place, name in enumerate(dict.fromkeys(r.set for r in results if r.set))}
    colours = {"": -1} | series if len(series) > 1 else series  # a metric with no set must not pass for the first
    sections = [
        _section(id, metrics[id], colours, [gallery for gallery in galleries if gallery.id == id])
        for id in dict.fromkeys(result.id for result in results)
    ]
    headlines = [entry.result for section in sections for entry in section.rows[0].entries]
    return Document(
        title=provenance.title,
        compares=False,
        series=series,
        warnings=provenance.warnings,
        sections=sections,
        summary=[results_table("scorecard", headlines), results_table("results", results)],
        runs={"": provenance},
        examples=[gallery for gallery in galleries if not gallery.id],
    )


def _section(id: str, metric: MetricResults, series: Mapping[str, int], galleries: Sequence[Gallery]) -> Section:
    of_set: dict[str, list[Result]] = {}
    for result in metric:
        of_set.setdefault(result.set, []).append(result)
    headlines = {name: of_set[name][0] for name in sorted(of_set, key=lambda name: series.get(name, 0))}
    entries = [Entry(name, r, verdict_of(r, metric.table), series.get(name, 0)) for name, r in headlines.items()]
    lead = metric.results[0]
    row = Row(title_of(lead), entries)
    charts = charts_of(metric, series)
    if not charts and row.shared("score"):
        charts = [Dots(name=id, title=row.title, axis=lead.score, dots=[entry.dot for entry in entries])]
    return Section(
        lead=lead,
        title=row.title,
        rows=[row],
        warnings=gather_warnings(of_set),
        scores=results_table(f"{id}_scores", metric.results),
        charts=charts,
        meanings=gather_meanings(metric),
        conventions=gather_conventions(headlines),
        galleries=galleries,
        tables=list(tables_of(id, metric)),
    )
