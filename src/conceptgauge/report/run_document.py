"""One run as a document."""

from collections.abc import Mapping, Sequence

import numpy as np

from conceptgauge.report.browser import Browser
from conceptgauge.report.descriptions import description_of, score_name, title_of
from conceptgauge.report.document import Document, Entry, Row, Section, Verdict, gather_warnings, verdict_of
from conceptgauge.report.gallery import Gallery
from conceptgauge.report.metric_plots import plots_of
from conceptgauge.report.overview import Overview
from conceptgauge.report.plots import DotPlot
from conceptgauge.report.provenance import Provenance, facts_of
from conceptgauge.report.tables import results_table, tables_of
from conceptgauge.scores.metric_results import MetricResults
from conceptgauge.scores.result import Result
from conceptgauge.utilities.arrays import as_floats

_MANY_SECTIONS = 3
_MANY_VALUES = 20
"""With fewer different resamples, as near a perfect score, two scores may agree by accident."""


def run_document(
    metrics: Mapping[str, MetricResults],
    provenance: Provenance,
    galleries: Sequence[Gallery],
    browser: Browser,
    overview: Overview | None = None,
) -> Document:
    """A section for each metric, in the order of the dimensions."""
    results = [result for metric in metrics.values() for result in metric]
    results.sort(key=lambda result: result.dimension)
    concept_sets = dict.fromkeys(result.set for result in results if result.set)
    series = {name: place for place, name in enumerate(concept_sets)}
    colours = dict(series)
    if len(series) > 1:
        colours[""] = -1  # a metric with no set must not pass for the first
    sections: list[Section] = []
    for id in dict.fromkeys(result.id for result in results):
        exhibits = [gallery for gallery in galleries if gallery.id == id]
        sections.append(_section(id, metrics[id], provenance, colours, exhibits, browser, earlier=sections))
    shared_warnings = _hoist_shared_warnings(sections)
    return Document(
        title=provenance.title,
        compares=False,
        series=series,
        warnings=(*provenance.warnings, *shared_warnings),
        sections=sections,
        browser=browser if browser.shelves else None,
        overview=overview,
        runs={"": provenance},
        examples=[gallery for gallery in galleries if not gallery.id],
    )


def _verdict(headline: Result, earlier: Sequence[Section]) -> Verdict | None:
    """A headline that equals an earlier one in every resample is no new finding."""
    own = as_floats(headline.replicates)
    if headline.verdict and len(np.unique(own)) >= _MANY_VALUES:
        for section in earlier:
            other = section.headlines.get(headline.set)
            if other is None or (other.verdict, len(other.replicates)) != (headline.verdict, len(own)):
                continue
            if np.allclose(as_floats(other.replicates), own, rtol=1e-4, atol=0):
                return Verdict("unclear", f"same finding as {section.title}")
    return verdict_of(headline)


def _hoist_shared_warnings(sections: Sequence[Section]) -> list[str]:
    """Take the warnings that every section gives alike out of them, to be shown once."""
    if len(sections) < _MANY_SECTIONS:
        return []
    shared = []
    for text, names in list(sections[0].warnings.items()):
        if all(section.warnings.get(text) == names for section in sections):
            shared.append(f"{', '.join(names)}: {text}".removeprefix(": "))
            for section in sections:
                del section.warnings[text]
    return shared


def _section(
    id: str,
    metric: MetricResults,
    provenance: Provenance,
    series: Mapping[str, int],
    galleries: Sequence[Gallery],
    browser: Browser,
    earlier: Sequence[Section],
) -> Section:
    results_of_set: dict[str, list[Result]] = {}
    for result in metric:
        results_of_set.setdefault(result.set, []).append(result)
    concept_sets = sorted(results_of_set, key=lambda name: series.get(name, 0))
    headlines = {name: results_of_set[name][0] for name in concept_sets}
    entries = []
    for name, result in headlines.items():
        concepts = facts_of(provenance, name).concepts
        entries.append(Entry(name, result, _verdict(result, earlier), series.get(name, 0), concepts=concepts))
    lead = metric.results[0]
    title, row = title_of(metric, lead), Row(entries)
    plots = plots_of(metric, series)
    if not plots and row.shared("score") and len(entries) > 1:  # a single dot would only repeat the scorecard
        axis = score_name(lead.score, lead.concept)
        plots = [DotPlot(name=id, title=title, axis=axis, dots=[entry.dot for entry in entries])]
    descriptions = [description_of(metric, gallery.set) for gallery in galleries]
    legend = {mark: text for description in reversed(descriptions) for mark, text in description.legend.items()}
    return Section(
        name=id,
        title=title,
        lead=lead,
        headlines=headlines,
        results=metric.results,
        rows=[row],
        warnings=gather_warnings(results_of_set),
        scores=results_table(f"{id}_scores", metric.results, browser),
        plots=plots,
        galleries=galleries,
        legend=legend,
        fold_galleries=all(description.fold_exhibits for description in descriptions),
        tables=list(tables_of(id, metric, browser)),
    )
