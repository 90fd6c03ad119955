"""`evaluate`: a model, data, concept sets and metrics in; a report out."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from conceptgauge.concepts.base import Concepts, ConceptSet
from conceptgauge.concepts.encoder import Encoder
from conceptgauge.concepts.saved import concept_file
from conceptgauge.data.dataset import Data
from conceptgauge.engine.opening import Settings, open_run
from conceptgauge.engine.passes import Steps
from conceptgauge.engine.run import Run
from conceptgauge.errors import InputError, suggestion
from conceptgauge.files.cache import DEFAULT_GIGABYTES
from conceptgauge.metrics.base import Metric
from conceptgauge.metrics.top_examples import TopExamples, top_examples
from conceptgauge.models.model import Model
from conceptgauge.models.network import Precision
from conceptgauge.options import plain
from conceptgauge.report.gallery import Gallery
from conceptgauge.report.pictures import draw_gallery
from conceptgauge.report.provenance import Provenance
from conceptgauge.report.record import Report
from conceptgauge.results import Exhibit, MetricResults, Outcome


def evaluate(
    model: Model | nn.Module | str,
    data: Any,
    *,
    metrics: Sequence[Metric] | Metric,
    concepts: Mapping[str, Concepts] | Concepts | None = None,
    fit_data: Any = None,
    seed: int = 0,
    device: str = "auto",
    batch_size: int | None = None,
    precision: Precision = "full",
    cache: bool | str | Path = False,
    cache_gb: float = DEFAULT_GIGABYTES,
    progress: bool = True,
) -> Report:
    """Measure concept-based explanations of a model. Each sample goes through the model once, for all metrics.

    Args:
        model: A module, a source such as `"timm:resnet18.a1_in1k"`, or a `Model`. It is left as it was found.
        data: A `Data`, or anything that `Data` takes as inputs.
        metrics: What to measure. Each runs on every concept set, unless it lists some.
        concepts: Concept sets by name. A lone one is named after its layer.
        fit_data: Separate samples, for concepts and decoders that are fitted.
        seed: All randomness comes from this and from each sample's index.
        device: `cpu`, `cuda`, `cuda:1` or `mps`. `auto` takes an accelerator if there is one.
        batch_size: Results do not depend on it. Default: 64 on an accelerator; on a CPU 16, or 8 for large layers.
        precision: `bfloat16` or `float16` run the model under autocast.
        cache: Keep the model's work on disk for later runs: True, or a folder.
        cache_gb: The cache's size cap.
        progress: Show progress bars in a terminal or notebook.

    Raises:
        InputError: For anything that cannot be measured as asked, wherever possible before the long pass.
    """
    if isinstance(concepts, Concepts):
        concepts = {concepts.layer or concepts.kind: concepts}
    settings = Settings(
        seed=seed,
        device=str(device),
        batch_size=batch_size,
        precision=precision,
        cache=cache,
        cache_gb=cache_gb,
        progress=progress,
    )
    chosen = [metrics] if isinstance(metrics, Metric | type | str) else list(metrics)
    return Job(
        model if isinstance(model, Model) else Model(model), data, fit_data, concepts or {}, chosen, settings
    ).run()


@dataclass(frozen=True, eq=False)
class Job:
    """Everything that `evaluate` or a config asks for. `sources` has a config's own tables for its data."""

    model: Model
    data: Any
    fit_data: Any
    concepts: Mapping[str, Concepts]
    metrics: Sequence[Metric]
    settings: Settings
    sources: Mapping[str, Any] | None = None

    @contextmanager
    def open(self) -> Iterator[tuple[Run, dict[str, ConceptSet]]]:
        """The run and its checked concept sets."""
        with open_run(self.model, self.data, self.fit_data, self.settings) as run:
            yield run, {name: ConceptSet(name, concepts, run) for name, concepts in self.concepts.items()}

    def run(self) -> Report:
        self._check_request()
        with self.open() as (run, sets):
            run.metrics.update({metric._id: metric for metric in self.metrics})
            chosen = [[sets[name] for name in self._sets_of(metric)] for metric in self.metrics]
            for metric, own in zip(self.metrics, chosen, strict=True):
                metric._check(run, own)
            used = list(dict.fromkeys(concept_set for own in chosen for concept_set in own))
            measuring = [metric._measure_all(run, own) for metric, own in zip(self.metrics, chosen, strict=True)]
            parts: list[Steps[Any]] = [run.together(measuring), run.together(_look_at(run, each) for each in used)]
            found, looks = run.execute(run.together(parts))
            return self._report(run, found, dict(zip(used, looks, strict=True)))

    def _sets_of(self, metric: Metric) -> list[str]:
        return list(dict.fromkeys(metric.concepts or self.concepts)) if metric._uses_concepts else []

    def _check_request(self) -> None:
        if not isinstance(self.concepts, Mapping) or not all(
            isinstance(name, str) and name and isinstance(concepts, Concepts)
            for name, concepts in self.concepts.items()
        ):
            raise InputError("concepts must map names to concept sets, as in {'units': cg.Units('layer4')}.")
        if not self.metrics:
            raise InputError("There is nothing to measure: give at least one metric.")
        ids: set[str] = set()
        for metric in self.metrics:
            if not isinstance(metric, Metric):
                raise InputError(f"Expected metrics such as cg.TCAV(), with the parentheses; got {metric!r}.")
            if not hasattr(metric, "name") or getattr(metric, "dimension", None) not in range(1, 8):
                raise InputError(f"{type(metric).__name__} needs a `name`, and a `dimension` from 1 to 7.")
            if metric._id.casefold() in ids:
                raise InputError(f"Two metrics are called {metric._id!r}. Give each its own `id`.")
            ids.add(metric._id.casefold())
            if metric._uses_concepts and not self.concepts:
                raise InputError(
                    f"{metric.name} needs a concept set: give `concepts` (a [concepts.NAME] table in a config)."
                )
            for name in self._sets_of(metric):
                if name not in self.concepts:
                    raise InputError(
                        f"{metric._id} lists the unknown concept set {name!r}. {suggestion(name, self.concepts)}"
                    )

    def _report(
        self,
        run: Run,
        found: Sequence[dict[str, Outcome]],
        looks: Mapping[ConceptSet, tuple[Encoder, TopExamples | None]],
    ) -> Report:
        results, data = {}, run.data
        shown: dict[tuple[str, str], Mapping[str, Sequence[Exhibit]]] = {}
        for concept_set, (encoder, top) in looks.items():
            rankings = (
                outcomes[concept_set.name].importance.get(None) for outcomes in found if concept_set.name in outcomes
            )
            ranking = next((np.argsort(-values, kind="stable") for values in rankings if values is not None), None)
            shown["", concept_set.name] = top.rows(encoder, ranking) if top else {}
        for metric, outcomes in zip(self.metrics, found, strict=True):
            results[metric._id] = MetricResults.gather(
                outcomes, id=metric._id, metric=metric.name, dimension=metric.dimension
            )
            shown |= {(metric._id, name): outcome.exhibits for name, outcome in outcomes.items()}

        def galleries() -> list[Gallery]:
            return [gallery for key, rows in shown.items() if (gallery := draw_gallery(*key, rows, data)).rows]

        files = {each.name: concept_file(encoder) for each, (encoder, _) in looks.items() if each.known(run) is None}
        return Report(results, self._provenance(run), galleries=galleries, concept_files=files)

    def _provenance(self, run: Run) -> Provenance:
        network = run.network
        data_sets = {"data": run.data} | ({} if run.fit_data is None else {"fit_data": run.fit_data})
        normalization = vars(network.feeder).get("normalization")  # only if images needed it
        config = {
            **plain(self.settings),
            "device": str(network.device),
            "batch_size": run.batch_size,
            "model": plain(self.model) | {"normalize": plain(normalization)},
            **{name: plain((self.sources or {}).get(name, {})) | _describe(data) for name, data in data_sets.items()},
            "concepts": {name: {"kind": concepts.kind, **plain(concepts)} for name, concepts in self.concepts.items()},
            "metrics": [{"name": metric.name, **plain(metric), "id": metric._id} for metric in self.metrics],
        }
        notes = [
            *(note for data in data_sets.values() for note in data.notes),
            *network.feeder.notes,
            *run.cache_problems,
        ]
        return Provenance(
            title=plain(self.model.source),
            config=config,
            seed=run.seed,
            fingerprints={"model": network.fingerprint}
            | {name: run.fingerprint(data) for name, data in data_sets.items()},
            warnings=tuple(dict.fromkeys(notes)),
        )


def _look_at(run: Run, concept_set: ConceptSet) -> Steps[tuple[Encoder, TopExamples | None]]:
    encoder = yield from concept_set.fitted(run)
    return encoder, (yield from top_examples(run, encoder))


def _describe(data: Data) -> dict[str, Any]:
    framing = data.framing
    if framing.size is None:
        return {"samples": len(data)}
    fitting = {"resize": framing.resize or "stretch", "crop_fraction": framing.crop_fraction}
    return {"samples": len(data), "size": list(framing.size), **fitting, "filter": framing.filter.name.lower()}
