"""The samples on which each concept is strongest, for the report."""

from collections.abc import Iterable

import numpy as np

from conceptgauge.arrays import Array
from conceptgauge.concepts.encoder import Encoder
from conceptgauge.engine.passes import Batch, Pass, Steps
from conceptgauge.engine.run import Run
from conceptgauge.engine.state import Best
from conceptgauge.models.layout import Pooling
from conceptgauge.results import Exhibit

SAMPLES_SHOWN, CONCEPTS_SHOWN = 5, 12


class TopExamples:
    """`samples`, `scores` and `maps` each start rank x concepts. Without a grid, the maps are empty."""

    def __init__(self, samples: Array, scores: Array, maps: Array) -> None:
        self.samples, self.scores, self.maps = samples, scores, maps

    def exhibits(self, concept: int, *, threshold: float | None = None, mask: int | None = None) -> list[Exhibit]:
        return [
            Exhibit(
                sample=int(sample),
                caption=f"{score:.3g}",
                heat=heat if heat.size else None,
                threshold=threshold,
                mask=mask,
            )
            for sample, score, heat in zip(
                self.samples[:, concept], self.scores[:, concept], self.maps[:, concept], strict=True
            )
        ]

    def rows(self, encoder: Encoder, preferred: Iterable[int] | None) -> dict[str, list[Exhibit]]:
        """The first few of the `preferred` concepts, or an even spread over all."""
        spread = np.unique(np.linspace(0, encoder.count - 1, CONCEPTS_SHOWN).round().astype(int))
        shown = list(spread if preferred is None else preferred)[:CONCEPTS_SHOWN]
        return {encoder.names[concept]: self.exhibits(concept) for concept in shown}


def best_of(batch: Batch, encoder: Encoder, pooling: Pooling) -> Best:
    responses = encoder.responses(batch.trace)
    maps = responses.maps() if responses.grid else responses.maps()[..., :0]
    return Best(responses.pooled(pooling), maps, SAMPLES_SHOWN)


def top_examples(run: Run, encoder: Encoder) -> Steps[TopExamples | None]:
    """Rides along with the metrics' pass over the data, and asks for no sample of its own."""
    nothing = np.empty(0, np.int64)
    state = yield Pass(
        run.data, lambda batch: {"best": best_of(batch, encoder, encoder.pooling)}, encoder.needs, only=nothing
    )
    return TopExamples(*state["best"]) if state else None
