"""The samples on which each concept is strongest, with their full maps, for a metric's exhibits."""

from dataclasses import dataclass

from conceptgauge.core import Batch, Best, Encoder, Exhibit
from conceptgauge.protocol.strongest_samples import SAMPLES_SHOWN as SAMPLES_SHOWN
from conceptgauge.utilities.arrays import Array

CONCEPTS_SHOWN = 12


@dataclass(frozen=True, eq=False)
class TopExamples:
    """`samples`, `scores` and `maps` each start rank x concepts."""

    samples: Array
    scores: Array
    maps: Array

    def exhibits(self, concept: int, *, threshold: float | None = None, mask: int | None = None) -> list[Exhibit]:
        exhibits = []
        for rank, sample in enumerate(self.samples[:, concept].tolist()):
            heat = self.maps[rank, concept]
            caption = f"{self.scores[rank, concept]:.3g}"
            exhibits.append(Exhibit(sample=sample, caption=caption, heat=heat, threshold=threshold, mask=mask))
        return exhibits


def highest_peaks(batch: Batch, encoder: Encoder) -> Best:
    """The samples in which each concept's map peaks highest."""
    responses = encoder.responses(batch)
    return Best(responses.pooled("max"), responses.maps(), SAMPLES_SHOWN)
