"""The samples on which each concept is strongest, with their full maps, for a metric's exhibits."""

from dataclasses import dataclass
from typing import Literal

from conceptgauge.core import Array, Batch, Best, Encoder, Exhibit

SAMPLES_SHOWN = 5
CONCEPTS_SHOWN = 12
_MOST_SPARSE_MAPS = 4096
"""A larger dictionary's examples are shown without maps, which would be dense."""


@dataclass(frozen=True, eq=False)
class TopExamples:
    """`samples`, `scores` and `maps` each start rank x concepts. Without a grid, the maps are empty."""

    samples: Array
    scores: Array
    maps: Array

    def exhibits(self, concept: int, *, threshold: float | None = None, mask: int | None = None) -> list[Exhibit]:
        exhibits = []
        for rank, sample in enumerate(self.samples[:, concept].tolist()):
            heat = self.maps[rank, concept] if self.maps.size else None
            caption = f"{self.scores[rank, concept]:.3g}"
            exhibits.append(Exhibit(sample=sample, caption=caption, heat=heat, threshold=threshold, mask=mask))
        return exhibits


def best_of(batch: Batch, encoder: Encoder, pooling: Literal["mean", "max"]) -> Best:
    has_maps = encoder.layer.grid is not None and encoder.count <= _MOST_SPARSE_MAPS
    if encoder.coder.is_sparse and not has_maps and pooling == encoder.pooling:
        scores = encoder.scores(batch)
        return Best(scores, scores.new_empty(*scores.shape, 0), SAMPLES_SHOWN)
    responses = encoder.responses(batch)
    maps = responses.maps()
    if responses.grid is None:
        maps = maps[..., :0]
    scores = encoder.scores(batch) if pooling == encoder.pooling else responses.pooled(pooling)
    return Best(scores, maps, SAMPLES_SHOWN)
