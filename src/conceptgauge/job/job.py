"""`Job`: a run from its request to its report."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import pandas as pd

from conceptgauge.concepts.discovered import Discovered
from conceptgauge.concepts.saved import concept_file
from conceptgauge.data.dataset import as_data
from conceptgauge.data.holding_out import held_out
from conceptgauge.engine.context import Context, Setup
from conceptgauge.engine.passes import Steps
from conceptgauge.engine.run_setup import Settings, open_run
from conceptgauge.engine.scheduler import attempts, together
from conceptgauge.engine.subgroups import NO_SUBGROUPS, subgroup_table
from conceptgauge.errors import InputError, listing, suggestion
from conceptgauge.files.text import noting_encodings
from conceptgauge.job.controls import Controls
from conceptgauge.job.fitted_sets import FittedSet, examples_of, fitted_set, predicted_classes
from conceptgauge.job.model_settings import model_for, training_texts_of
from conceptgauge.job.provenance import provenance_of
from conceptgauge.job.rivalry import outcomes_with_rivals
from conceptgauge.job.untrained import check_untrained, with_untrained
from conceptgauge.models.model import Model
from conceptgauge.protocol.concept_set import ConceptSet
from conceptgauge.protocol.concepts import Concepts
from conceptgauge.protocol.metric import Metric
from conceptgauge.report.gallery import Gallery
from conceptgauge.report.pictures import Thumbnails, draw_gallery
from conceptgauge.report.provenance import Choices, Provenance
from conceptgauge.report.record import Report
from conceptgauge.scores.metric_results import MetricResults
from conceptgauge.scores.outcome import Exhibit, Outcome
from conceptgauge.utilities.options import plain

_FIT_SHARE = 0.4
_MOST_FIT_SAMPLES = 2000


@dataclass(frozen=True, eq=False)
class Job:
    """Everything that `evaluate` or a config asks for. `sources` has a config's own tables for its data.

    Without `metrics` they are chosen, and without `concepts` too those are discovered. `discovery` has options of
    `Discovered`, for a set that is then discovered in any case. Chosen metrics get the `metric_options` they know.
    """

    model: Model
    data: Any
    fit_data: Any
    concepts: Mapping[str, Concepts]
    metrics: Sequence[Metric] | None
    settings: Settings
    sources: Mapping[str, Any] | None = None
    controls: Controls = field(default_factory=Controls)
    discovery: Mapping[str, Any] = field(default_factory=dict)
    metric_options: Mapping[str, Any] = field(default_factory=dict)

    @contextmanager
    def open(self) -> Iterator[tuple[Setup, Context, dict[str, ConceptSet]]]:
        """The run, and its checked concept sets."""
        settings = self.settings
        request = [self.concepts, self.metrics, self.discovery, self.controls, settings.precision, settings.intervals]
        data, fit_data = self.data, self.fit_data
        if isinstance(fit_data, Real):
            data, fit_data = held_out(as_data(data), float(fit_data), self.settings.seed)
        texts = training_texts_of(self.model, self.concepts)
        with open_run(self._model, data, fit_data, self.settings, request, texts) as setup:
            context = Context(setup, {metric.result_id: metric for metric in self._listed})
            yield setup, context, {name: ConceptSet(name, kind, context) for name, kind in self._sets.items()}

    def run(self) -> Report:
        """Check the request, choose what was left out, and measure."""
        self._check_request()
        wants_rivals = self.metrics is None if self.controls.rivals is None else self.controls.rivals
        rivals = wants_rivals and self.settings.intervals
        if rivals != self.controls.rivals:
            return replace(self, controls=self.controls.model_copy(update={"rivals": rivals})).run()
        if self.metrics is None and self.fit_data is None:
            data = as_data(self.data)
            share = min(_FIT_SHARE, float(f"{_MOST_FIT_SAMPLES / max(len(data), 1):.2g}"))
            return replace(self, data=data, fit_data=share).run()
        with noting_encodings() as encoding_notes, self.open() as (setup, context, sets):
            if self.metrics is not None:
                return self._measured(setup, context, sets, encoding_notes, None)
            from conceptgauge.planning.plan import plan  # it imports every metric

            share_set_apart = float(self.fit_data) if isinstance(self.fit_data, Real) else None
            chosen = plan(setup, context, sets, self.discovery, share_set_apart, self.metric_options)
            context.metrics = {metric.result_id: metric for metric in chosen.metrics}
            concepts = {name: concept_set.concepts for name, concept_set in chosen.sets.items()}
            planned = replace(self, concepts=concepts, metrics=chosen.metrics)
            return planned._measured(setup, context, chosen.sets, encoding_notes, chosen.choices)

    @property
    def _model(self) -> Model:
        return model_for(self.model, training_texts_of(self.model, self.concepts))

    @property
    def _sets(self) -> dict[str, Concepts]:
        """The concept sets, with one for each combination of a sweep."""
        return {own: kind for name in self.concepts for own, kind in self._members(name).items()}

    def _members(self, name: str) -> Mapping[str, Concepts]:
        kind = self.concepts[name]
        return kind.combinations(name) if isinstance(kind, Discovered) else {name: kind}

    @property
    def _listed(self) -> Sequence[Metric]:
        return self.metrics or ()

    def _measured(
        self,
        setup: Setup,
        context: Context,
        sets: Mapping[str, ConceptSet],
        encoding_notes: list[str],
        choices: Choices | None,
    ) -> Report:
        requests = [(metric, [sets[name] for name in self._sets_of(metric)]) for metric in self._listed]
        used_sets = list(dict.fromkeys(concept_set for _, own_sets in requests for concept_set in own_sets))
        if self.controls.rivals:
            context.require.fit_data("rivals")
        if self.controls.untrained:
            check_untrained(context, used_sets)
        measurements = []
        for metric, own_sets in requests:
            metric.check_needs(context, own_sets)
            if self.controls.rivals:
                measurements.append(outcomes_with_rivals(metric, context, own_sets))
            else:
                measurements.append(metric.outcomes_of(context, own_sets))
        fits = [fitted_set(concept_set, context) for concept_set in used_sets]
        parts: list[Steps[Any]] = [attempts(measurements), attempts(fits), attempts([predicted_classes(context)])]
        outcomes, fitted_sets, (classes,) = context.work.finish(together(parts), keeps_going=len(measurements) > 1)
        failures = {}
        finished = {}
        for metric, outcome in zip(self._listed, outcomes, strict=True):
            if isinstance(outcome, Exception):
                failures[metric.result_id] = outcome
            else:
                finished[metric.result_id] = outcome
        if not finished:
            raise next(iter(failures.values()))
        fitted_sets = [fitted for fitted in fitted_sets if isinstance(fitted, FittedSet)]
        warnings = [f"{id} failed with a {type(error).__name__}, and has no results." for id, error in failures.items()]
        if self.controls.untrained:
            measured = [(metric, own_sets) for metric, own_sets in requests if metric.result_id in finished]
            finished, left_out = with_untrained(context, measured, finished)
            warnings += left_out
        sources = dict(self.sources or {})
        if isinstance(self.fit_data, Real):
            sources["fit_data"] = {"share": self.fit_data}
        provenance = provenance_of(setup, context, self._model, self._sets, self.settings, sources, encoding_notes)
        provenance = replace(
            provenance,
            config={**plain(self.controls), **provenance.config},
            choices=choices,
            warnings=(*warnings, *provenance.warnings),
            predicted_classes=classes if isinstance(classes, int) else None,
        )
        subgroups = None
        if (columns := setup.data.subgroups) is not None:
            subgroups = subgroup_table(finished, columns, context.resamples, setup.seed)
            if subgroups.empty:
                provenance = replace(provenance, warnings=(*provenance.warnings, NO_SUBGROUPS))
        report = self._report(setup, finished, fitted_sets, provenance, subgroups)
        if failures:
            raise _with_report(failures, report)
        return report

    def _sets_of(self, metric: Metric) -> list[str]:
        if not metric.needs_concepts:
            return []
        names = metric.concepts or self.concepts
        members = [self._members(name) if name in self.concepts else [name] for name in names]
        return list(dict.fromkeys(name for own in members for name in own))

    def _check_request(self) -> None:
        if not isinstance(self.concepts, Mapping) or not all(
            isinstance(name, str) and name and isinstance(kind, Concepts) for name, kind in self.concepts.items()
        ):
            raise InputError("concepts must map names to concept sets, as in {'units': cg.Units('layer4')}.")
        if sum(len(self._members(name)) for name in self.concepts) > len(self._sets):
            raise InputError("A concept set has the same name as one of a sweep's. Rename it.")
        if self.metrics is not None and not self.metrics:
            raise InputError("There is nothing to measure: give at least one metric, or leave `metrics` out.")
        ids: set[str] = set()
        for metric in self._listed:
            self._check_metric(metric)
            if metric.result_id.casefold() in ids:
                raise InputError(f"Two metrics are called {metric.result_id!r}. Give each its own `id`.")
            ids.add(metric.result_id.casefold())

    def _check_metric(self, metric: Metric) -> None:
        if not isinstance(metric, Metric):
            raise InputError(f"Expected metrics such as cg.TCAV(), with the parentheses; got {metric!r}.")
        if not hasattr(metric, "name") or getattr(metric, "dimension", None) not in range(1, 8):
            raise InputError(f"{type(metric).__name__} needs a `name`, and a `dimension` from 1 to 7.")
        if metric.needs_concepts and not self.concepts:
            raise InputError(
                f"{metric.name} needs a concept set: give `concepts` (a [concepts.NAME] table in a config)."
            )
        for name in self._sets_of(metric):
            if name not in self._sets:
                raise InputError(
                    f"{metric.result_id} lists the unknown concept set {name!r}. {suggestion(name, self._sets)}"
                )

    def _report(
        self,
        setup: Setup,
        outcomes: Mapping[str, dict[str, Outcome]],
        fitted_sets: Sequence[FittedSet],
        provenance: Provenance,
        subgroups: pd.DataFrame | None,
    ) -> Report:
        exhibits: dict[tuple[str, str], Mapping[str, Sequence[Exhibit]]] = {}
        concept_files = {}
        for fitted in fitted_sets:
            name = fitted.concept_set.name
            if fitted.concept_set.known is None and (content := concept_file(fitted.encoder)):
                concept_files[name] = content
        results = {}
        for metric in (metric for metric in self._listed if metric.result_id in outcomes):
            by_set = outcomes[metric.result_id]
            results[metric.result_id] = MetricResults.gather(
                by_set, id=metric.result_id, metric=metric.name, dimension=metric.dimension
            )
            for name, outcome in by_set.items():
                exhibits[metric.result_id, name] = outcome.exhibits
        thumbnails = Thumbnails(setup.data)

        def draw_galleries() -> list[Gallery]:
            galleries = [draw_gallery(*place, rows, thumbnails) for place, rows in exhibits.items()]
            return [gallery for gallery in galleries if gallery.rows]

        counts = {fitted.concept_set.name: fitted.encoder.count for fitted in fitted_sets}
        for by_set in outcomes.values():
            counts |= {name: outcome.concept_count for name, outcome in by_set.items() if outcome.concept_count}
        layers = {fitted.concept_set.name: fitted.encoder.layer.site.layer for fitted in fitted_sets}
        channels = {fitted.concept_set.name: fitted.encoder.layer.channels for fitted in fitted_sets}
        provenance = replace(provenance, concept_counts=counts, layers=layers, channels=channels)
        examples = examples_of(fitted_sets, outcomes, setup.source, thumbnails)
        return Report(
            results,
            provenance,
            galleries=draw_galleries,
            examples=examples,
            concept_files=concept_files,
            subgroups=subgroups,
        )


def _with_report(failures: Mapping[str, Exception], report: Report) -> Exception:
    """The first metric's error, which carries the finished results and names the other errors."""
    (first_id, first), *others = failures.items()
    first.add_note(f"{first_id} failed. The results of {listing(report)} are finished.")
    for id, error in others:
        first.add_note(f"{id} failed too: {type(error).__name__}: {error}")
    vars(first)["report"] = report
    return first
