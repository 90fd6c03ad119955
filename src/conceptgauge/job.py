"""`Job`: a run from its request to its report."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from conceptgauge.concepts.saved import concept_file
from conceptgauge.data.dataset import Data, as_data
from conceptgauge.data.holding_out import held_out
from conceptgauge.engine.context import Context, Setup
from conceptgauge.engine.fingerprints import data_fingerprint
from conceptgauge.engine.passes import Steps
from conceptgauge.engine.run_setup import Settings, open_run
from conceptgauge.engine.scheduler import together
from conceptgauge.engine.sources import LiveSource, Source
from conceptgauge.errors import InputError, suggestion
from conceptgauge.files.text import noting_encodings
from conceptgauge.models.model import Model
from conceptgauge.models.token_pieces import pieces_of
from conceptgauge.protocol.concept_set import ConceptSet
from conceptgauge.protocol.concepts import Concepts
from conceptgauge.protocol.encoder import Encoder
from conceptgauge.protocol.metric import Metric
from conceptgauge.protocol.strongest_samples import Strongest, strongest
from conceptgauge.report.examples import Examples, Sample, SetExamples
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
class _Fitted:
    """A concept set after the run. It has no `top` samples if no metric read the data."""

    concept_set: ConceptSet
    encoder: Encoder
    top: Strongest | None


@dataclass(frozen=True, eq=False)
class Job:
    """Everything that `evaluate` or a config asks for. `sources` has a config's own tables for its data.

    Without `metrics` they are chosen, and without `concepts` too those are discovered, at the `layer` if there is one.
    """

    model: Model
    data: Any
    fit_data: Any
    concepts: Mapping[str, Concepts]
    metrics: Sequence[Metric] | None
    settings: Settings
    sources: Mapping[str, Any] | None = None
    layer: str | None = None

    @contextmanager
    def open(self) -> Iterator[tuple[Setup, Context, dict[str, ConceptSet]]]:
        """The run, and its checked concept sets."""
        request = [self.concepts, self.metrics, self.layer, self.settings.precision]
        data, fit_data = self.data, self.fit_data
        if isinstance(fit_data, Real):
            data, fit_data = held_out(as_data(data), float(fit_data), self.settings.seed)
        with open_run(self._model_for_concepts(), data, fit_data, self.settings, request) as setup:
            context = Context(setup, {metric.result_id: metric for metric in self._listed})
            yield setup, context, {name: ConceptSet(name, kind, context) for name, kind in self.concepts.items()}

    def run(self) -> Report:
        """Check the request, choose what was left out, and measure."""
        self._check_request()
        if self.metrics is None and self.fit_data is None:
            data = as_data(self.data)
            share = min(_FIT_SHARE, float(f"{_MOST_FIT_SAMPLES / max(len(data), 1):.2g}"))
            return replace(self, data=data, fit_data=share).run()
        with noting_encodings() as encoding_notes, self.open() as (setup, context, sets):
            if self.metrics is not None:
                return self._measured(setup, context, sets, encoding_notes, None)
            from conceptgauge.planning.plan import plan  # it imports every metric

            chosen = plan(
                setup, context, sets, self.layer, float(self.fit_data) if isinstance(self.fit_data, Real) else None
            )
            context.metrics = {metric.result_id: metric for metric in chosen.metrics}
            concepts = {name: concept_set.concepts for name, concept_set in chosen.sets.items()}
            planned = replace(self, concepts=concepts, metrics=chosen.metrics)
            return planned._measured(setup, context, chosen.sets, encoding_notes, chosen.choices)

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
        measurements = []
        used_names: dict[str, None] = {}
        for metric in self._listed:
            names = self._sets_of(metric)
            used_names |= dict.fromkeys(names)
            own_sets = [sets[name] for name in names]
            metric.check_needs(context, own_sets)
            measurements.append(metric.outcomes_of(context, own_sets))
        fits = [_fit(sets[name], context) for name in used_names]
        parts: list[Steps[Any]] = [together(measurements), together(fits)]
        outcomes, fitted_sets = context.work.finish(together(parts))
        provenance = replace(self._provenance(setup, context, encoding_notes), choices=choices)
        return self._report(setup, outcomes, fitted_sets, provenance)

    def _model_for_concepts(self) -> Model:
        """The model, starting its texts as the concepts need unless the user says otherwise."""
        stated = {kind.prepend_bos for kind in self.concepts.values()} - {None}
        if self.model.prepend_bos is not None or not stated:
            return self.model
        if len(stated) > 1:
            raise InputError(
                "Some concept sets were made on texts with a BOS token and some without. "
                "Evaluate them in separate runs, or choose with the model's `prepend_bos`."
            )
        return self.model.model_copy(update={"prepend_bos": stated.pop()})

    def _sets_of(self, metric: Metric) -> list[str]:
        if not metric.needs_concepts:
            return []
        return list(dict.fromkeys(metric.concepts or self.concepts))

    def _check_request(self) -> None:
        if not isinstance(self.concepts, Mapping) or not all(
            isinstance(name, str) and name and isinstance(kind, Concepts) for name, kind in self.concepts.items()
        ):
            raise InputError("concepts must map names to concept sets, as in {'units': cg.Units('layer4')}.")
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
            if name not in self.concepts:
                raise InputError(
                    f"{metric.result_id} lists the unknown concept set {name!r}. {suggestion(name, self.concepts)}"
                )

    def _report(
        self,
        setup: Setup,
        outcomes: Sequence[dict[str, Outcome]],
        fitted_sets: Sequence[_Fitted],
        provenance: Provenance,
    ) -> Report:
        exhibits: dict[tuple[str, str], Mapping[str, Sequence[Exhibit]]] = {}
        concept_files = {}
        for fitted in fitted_sets:
            name = fitted.concept_set.name
            if fitted.concept_set.known is None and (content := concept_file(fitted.encoder)):
                concept_files[name] = content
        results = {}
        for metric, by_set in zip(self._listed, outcomes, strict=True):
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
        provenance = replace(provenance, concept_counts=counts)
        examples = _examples(fitted_sets, setup.source, thumbnails)
        return Report(results, provenance, galleries=draw_galleries, examples=examples, concept_files=concept_files)

    def _provenance(self, setup: Setup, context: Context, encoding_notes: list[str]) -> Provenance:
        source = setup.source
        normalization = None
        precision: str = self.settings.precision
        if isinstance(source, LiveSource):
            normalization = vars(source.network.feeder).get("normalization")  # only if images needed it
            if precision == "full":
                precision = source.network.half_weights or precision
        config = {
            **plain(self.settings),
            "device": str(source.device),
            "batch_size": setup.batch_size,
            "precision": precision,
            "model": plain(self._model_for_concepts()) | {"normalize": plain(normalization)},
        }
        fingerprints = {"model": source.fingerprint}
        notes = []
        for name, data in (("data", setup.data), ("fit_data", setup.fit_data)):
            if data is not None:
                config[name] = plain((self.sources or {}).get(name, {})) | _describe(data)
                fingerprints[name] = data_fingerprint(data, context.digests(data))
                notes += data.notes
        config["concepts"] = {name: {"kind": kind.kind, **plain(kind)} for name, kind in self.concepts.items()}
        config["metrics"] = [{"name": metric.name, **plain(metric), "id": metric.result_id} for metric in self._listed]
        return Provenance(
            title=plain(self.model.source),
            config=config,
            seed=setup.seed,
            fingerprints=fingerprints,
            warnings=tuple(
                dict.fromkeys([*notes, *context.copy_warnings, *encoding_notes, *source.notes, *setup.notes])
            ),
        )


def _fit(concept_set: ConceptSet, context: Context) -> Steps[_Fitted]:
    encoder = yield from concept_set.fitted()
    top = yield from strongest(context, encoder)
    return _Fitted(concept_set, encoder, top)


def _examples(fitted_sets: Sequence[_Fitted], source: Source, thumbnails: Thumbnails) -> Callable[[], Examples]:
    """Texts are cut into tokens at once, so that a report need not keep the model. Pictures are drawn when needed."""
    sets = {}
    for fitted in fitted_sets:
        if fitted.top is not None and fitted.top.samples.size:
            sets[fitted.concept_set.name] = SetExamples(names=fitted.encoder.names, **vars(fitted.top))
    shown = sorted({sample for own in sets.values() for sample in np.unique(own.samples).tolist()} - {-1})
    data = thumbnails.data
    if not shown or not isinstance(data.item(shown[0]), str):
        return lambda: Examples(sets, thumbnails.samples(shown))
    feeder = source.network.feeder if isinstance(source, LiveSource) else None
    pieces = pieces_of([str(data.item(sample)) for sample in shown], feeder)
    texts = {sample: Sample.of_text(data.id(sample), *own) for sample, own in zip(shown, pieces, strict=True)}
    return lambda: Examples(sets, texts)


def _describe(data: Data) -> dict[str, Any]:
    framing = data.framing
    if framing.size is None:
        return {"samples": len(data)}
    description = {
        "samples": len(data),
        "size": list(framing.size),
        "resize": framing.resize or "stretch",
        "crop_fraction": framing.crop_fraction,
        "filter": framing.filter.name.lower(),
    }
    if framing.scaling.fit != "cover":
        description["fit_before_crop"] = framing.scaling.fit
    return description
