"""The concept sets after a run, with the samples on which each concept is strongest."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from conceptgauge.engine.context import Context
from conceptgauge.engine.passes import Pass, Steps
from conceptgauge.engine.sources import LiveSource, Source
from conceptgauge.engine.state import Rows
from conceptgauge.models.token_pieces import pieces_of
from conceptgauge.models.trace import Needs
from conceptgauge.protocol.concept_set import ConceptSet
from conceptgauge.protocol.encoder import Encoder
from conceptgauge.protocol.strongest_samples import Strongest, strongest
from conceptgauge.report.examples import Examples, Sample, SetExamples
from conceptgauge.report.pictures import Thumbnails
from conceptgauge.scores.outcome import Outcome


@dataclass(frozen=True, eq=False)
class FittedSet:
    """A concept set after the run. It has no `top` samples if no metric read the data, or without intervals."""

    concept_set: ConceptSet
    encoder: Encoder
    top: Strongest | None


def fitted_set(concept_set: ConceptSet, context: Context) -> Steps[FittedSet]:
    """It rides along with the metrics' passes."""
    encoder = yield from concept_set.fitted()
    top = (yield from strongest(context, encoder)) if context.intervals else None
    return FittedSet(concept_set, encoder, top)


def predicted_classes(context: Context) -> Steps[int | None]:
    """How many classes the model predicts on the data, if a metric compares predictions and so runs it to its end."""
    names = {metric.name for metric in context.metrics.values()}
    if names.isdisjoint(("fidelity", "completeness")) or not context.task.has_one_class:
        return None
    needs = Needs(outputs=True)
    state = yield Pass(context.data, lambda batch: {"classes": Rows(context.task.predict(batch.outputs))}, needs)
    return len(state.tensors["classes"].unique())


def examples_of(
    fitted_sets: Sequence[FittedSet],
    outcomes: Mapping[str, Mapping[str, Outcome]],
    source: Source,
    thumbnails: Thumbnails,
) -> Callable[[], Examples]:
    """Texts are cut into tokens at once, so that a report need not keep the model. Pictures are drawn when needed."""
    sets = {}
    for fitted in fitted_sets:
        if fitted.top is not None and fitted.top.samples.size:
            sets[fitted.concept_set.name] = SetExamples(names=fitted.encoder.names, **vars(fitted.top))
    explained: dict[tuple[str, str], SetExamples] = {}
    for id, by_set in outcomes.items():
        explained |= {(id, name): SetExamples(**own.sample_maps) for name, own in by_set.items() if own.sample_maps}
    shown = sorted(
        {sample for own in (*sets.values(), *explained.values()) for sample in np.unique(own.samples).tolist()} - {-1}
    )
    data = thumbnails.data
    if not shown or not isinstance(thumbnails.item(shown[0]), str):
        return lambda: Examples(sets, thumbnails.samples(shown), explained)
    feeder = source.network.feeder if isinstance(source, LiveSource) else None
    pieces = pieces_of([cast(str, data.item(sample)) for sample in shown], feeder)
    texts = {sample: Sample.of_text(data.id(sample), *own) for sample, own in zip(shown, pieces, strict=True)}
    return lambda: Examples(sets, texts, explained)
