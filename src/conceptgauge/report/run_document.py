"""One run as a document."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from conceptgauge.report.browser import Browser
from conceptgauge.report.descriptions import description_of, score_name, title_of
from conceptgauge.report.document import (
    Document,
    Entry,
    Row,
    Section,
    Verdict,
    gather_conventions,
    gather_meanings,
    gather_warnings,
    verdict_of,
)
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
        section = _section(id, metrics[id], provenance, colours, exhibits, browser)
        [row] = section.rows
        entries = [_counted_once(entry, sections) for entry in row.entries]
        sections.append(replace(section, rows=[Row(row.title, entries)]))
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


def _counted_once(entry: Entry, earlier: Sequence[Section]) -> Entry:
    """A headline that equals an earlier one in every resample is no new finding."""
    own = as_floats(entry.result.replicates)
    if entry.verdict is None or len(np.unique(own)) < _MANY_VALUES:
        return entry
    for section in earlier:
        for other in (other.result for other in section.rows[0].entries if other.label == entry.label):
            is_alike = (other.verdict, len(other.replicates)) == (entry.result.verdict, len(own))
            if is_alike and np.allclose(as_floats(other.replicates), own, rtol=1e-4, atol=0):
                return replace(entry, verdict=Verdict("unclear", f"same finding as {section.title}"))
    return entry


def _hoist_shared_warnings(sections: list[Section]) -> list[str]:
    """Take the warnings that every section gives alike out of them, to be shown once."""
    if len(sections) < _MANY_SECTIONS:
        return []
    shared = {
        text: names
        for text, names in sections[0].warnings.items()
        if all(section.warnings.get(text) == names for section in sections)
    }
    for place, section in enumerate(sections):
        own = {text: names for text, names in section.warnings.items() if text not in shared}
        sections[place] = replace(section, warnings=own)
    return [f"{', '.join(names)}: {text}".removeprefix(": ") for text, names in shared.items()]


def _section(
    id: str,
    metric: MetricResults,
    provenance: Provenance,
    series: Mapping[str, int],
    galleries: Sequence[Gallery],
    browser: Browser,
) -> Section:
    results_of_set: dict[str, list[Result]] = {}
    for result in metric:
        results_of_set.setdefault(result.set, []).append(result)
    concept_sets = sorted(results_of_set, key=lambda name: series.get(name, 0))
    headlines = {name: results_of_set[name][0] for name in concept_sets}
    entries = []
    for name, result in headlines.items():
        concepts = facts_of(provenance, name).concepts
        entries.append(Entry(name, result, verdict_of(result), series.get(name, 0), concepts=concepts))
    lead = metric.results[0]
    row = Row(title_of(metric, lead), entries)
    plots = plots_of(metric, series)
    if not plots and row.shared("score") and len(entries) > 1:  # a single dot would only repeat the scorecard
        axis = score_name(lead.score, lead.concept)
        plots = [DotPlot(name=id, title=row.title, axis=axis, dots=[entry.dot for entry in entries])]
    descriptions = [description_of(metric, gallery.set) for gallery in galleries]
    legend = {mark: text for description in reversed(descriptions) for mark, text in description.legend.items()}
    return Section(
        name=id,
        lead=lead,
        results=metric.results,
        title=row.title,
        rows=[row],
        warnings=gather_warnings(results_of_set),
        scores=results_table(f"{id}_scores", metric.results, browser),
        plots=plots,
        meanings=gather_meanings(metric),
        conventions=gather_conventions(headlines),
        galleries=galleries,
        legend=legend,
        fold_galleries=all(description.fold_exhibits for description in descriptions),
        tables=list(tables_of(id, metric, browser)),
    )
