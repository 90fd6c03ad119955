"""Dimension 2: part localisation distance."""

from typing import ClassVar

import numpy as np
import pandas as pd

from conceptgauge.core import Context, Dots, Encoder, Exhibit, Outcome, Result, Steps, interval
from conceptgauge.metrics.localisation.assignment import AssigningMetric, Assignment
from conceptgauge.metrics.localisation.peaks import named
from conceptgauge.metrics.shared.curves import curve_points
from conceptgauge.metrics.shared.listing import chance_columns
from conceptgauge.metrics.shared.top_examples import CONCEPTS_SHOWN, SAMPLES_SHOWN

_CHART = Dots(
    label="{concept}: {landmark}",
    value="distance",
    axis="distance, as a share of the diagonal",
    baseline_name="shuffled points",
)


class PartDistance(AssigningMetric):
    """How far each concept's peak is from its nearest landmark, as a share of the diagonal.

    The distances are averaged over a concept's images, then over a class's concepts, then over classes. Chance is the
    same with the peaks shuffled among the images.

    Examples:
        >>> report = cg.testing.toy_case().evaluate(cg.PartDistance())
        >>> report["part_distance"]["distance"].better
        'lower'
    """

    name: ClassVar[str] = "part_distance"
    dimension: ClassVar[int] = 2

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        assignment = yield from self._assignment(context, encoder)
        estimate, baseline = assignment.estimate(context)
        result = Result.of(
            "distance",
            estimate,
            baseline=baseline,
            better="lower",
            meaning="How far a concept's strongest response lies from its landmark, as a share of the diagonal.",
            undefined=f"No concept has a peak and a visible landmark in {self.min_images} of its images.",
        )
        class_names = np.empty(encoder.count, object)
        for group in assignment.groups:
            class_names[group.concepts] = group.name
        low, high = interval(assignment.resampled.distance, assignment.images, bounds=(0, np.inf))
        columns = {
            "concept": encoder.names,
            "class": class_names.tolist(),
            "landmark": named(assignment.resampled.landmark[0], context.data.landmark_names),
            "distance": assignment.resampled.distance[0],
            "low": low,
            "high": high,
            **chance_columns(assignment.shuffled.distance, (0, np.inf)),
            "n": assignment.images,
            **assignment.usage.column,
        }
        table = pd.DataFrame(columns)
        return Outcome(
            title="Part distance",
            results=[result],
            table=table,
            charts=[assignment.usage.chart(_CHART, table)],
            warnings=assignment.warnings,
            conventions=assignment.conventions,
            exhibits=_exhibits(assignment, encoder, context.data.landmark_names),
            fold_exhibits=False,
            legend={
                "point": "predicted point",
                "landmark": "landmark",
                "note": "Concepts from the nearest to the farthest, each on its first images, not its best.",
            },
        )


def _exhibits(assignment: Assignment, encoder: Encoder, landmark_names: list[str]) -> dict[str, list[Exhibit]]:
    """Concepts from the nearest to the farthest, each on its first few images: a fair sample, not the best."""
    landmarks = assignment.resampled.landmark[0]
    distances = assignment.resampled.distance[0]
    shown = np.flatnonzero((landmarks >= 0) & assignment.usage.is_used)
    ranked = shown[np.argsort(distances[shown])]
    if not len(ranked):
        return {}
    rows = {}
    for concept in ranked[curve_points(len(ranked) - 1, CONCEPTS_SHOWN // 2 - 1)].tolist():
        samples = next(group.samples for group in assignment.groups if concept in group.concepts)
        points = assignment.points[:, concept]
        truth = assignment.landmarks.points[:, landmarks[concept]]
        is_complete = ~np.isnan(points + truth).any(1)
        title = f"{encoder.names[concept]}: {landmark_names[landmarks[concept]]}, distance {distances[concept]:.3f}"
        rows[title] = [
            Exhibit(sample=sample, point=tuple(points[sample]), landmark=tuple(truth[sample]))
            for sample in samples[is_complete[samples]][:SAMPLES_SHOWN].tolist()
        ]
    return rows
