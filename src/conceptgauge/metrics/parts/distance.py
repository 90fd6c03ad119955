"""Dimension 2: part localisation distance."""

from typing import ClassVar

import numpy as np
import pandas as pd

from conceptgauge.arrays import defined_mean
from conceptgauge.concepts.encoder import Encoder
from conceptgauge.engine.passes import Steps
from conceptgauge.engine.run import Run
from conceptgauge.metrics.parts.assignment import AssigningMetric, Assignment
from conceptgauge.metrics.top_examples import CONCEPTS_SHOWN, SAMPLES_SHOWN
from conceptgauge.results import Exhibit, Outcome, Result
from conceptgauge.stats import NON_NEGATIVE, bootstrap_interval


class PartDistance(AssigningMetric):
    """How far each concept's peak is from its nearest landmark, as a share of the diagonal."""

    name: ClassVar[str] = "part_distance"
    dimension: ClassVar[int] = 2

    def _measure(self, run: Run, encoder: Encoder) -> Steps[Outcome]:
        found = yield from self._assignment(run, encoder)
        estimate, baseline = found.estimate(run)
        low, high = bootstrap_interval(found.distance, found.images, NON_NEGATIVE)
        owner = {concept: group.name for group in found.groups for concept in group.concepts.tolist()}
        table = pd.DataFrame(
            {
                "concept": encoder.names,
                "class": [owner[concept] for concept in range(encoder.count)],
                "landmark": [run.data.landmark_names[index] if index >= 0 else None for index in found.landmark[0]],
                "distance": found.distance[0],
                "low": low,
                "high": high,
                "baseline": defined_mean(found.shuffled_distance, axis=0),
                "n": found.images,
            }
        )
        result = Result.of(
            "distance",
            estimate,
            baseline=baseline,
            better="lower",
            meaning="How far a concept's strongest response lies from its landmark, as a share of the diagonal.",
            undefined=f"No concept has a peak and a visible landmark in {self.min_images} of its images.",
        )
        return Outcome(
            results=[result],
            table=table,
            warnings=found.warnings,
            conventions=found.conventions,
            exhibits=_exhibits(found, encoder, run.data.landmark_names),
        )


def _exhibits(found: Assignment, encoder: Encoder, landmark_names: list[str]) -> dict[str, list[Exhibit]]:
    """Concepts from the nearest to the farthest, each on its first few images: a fair sample, not the best."""
    ranked = np.argsort(found.distance[0])[: (found.landmark[0] >= 0).sum()]
    places = np.unique(np.linspace(0, len(ranked) - 1, min(CONCEPTS_SHOWN // 2, len(ranked))).round().astype(int))
    rows = {}
    for concept in ranked[places].tolist():
        part = found.landmark[0, concept]
        samples = next(group.samples for group in found.groups if concept in group.concepts)
        pairs = np.concatenate([found.points[samples, concept], found.landmarks.points[samples, part]], axis=1)
        rows[f"{encoder.names[concept]}: {landmark_names[part]}, distance {found.distance[0, concept]:.3f}"] = [
            Exhibit(
                sample=int(samples[row]), point=(pairs[row, 0], pairs[row, 1]), landmark=(pairs[row, 2], pairs[row, 3])
            )
            for row in np.flatnonzero(~np.isnan(pairs).any(1))[:SAMPLES_SHOWN]
        ]
    return rows
