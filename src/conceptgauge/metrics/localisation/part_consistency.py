"""Consistency: whether a prototype keeps to one landmark (Huang et al. 2023)."""

from typing import Annotated, ClassVar

import torch
from pydantic import Field

from conceptgauge.core import Context, Dots, Encoder, Outcome, Steps, exact, table_of
from conceptgauge.metrics.localisation import hits
from conceptgauge.metrics.localisation.draws import Choice, best_landmark, class_blocks, judged_by_spread
from conceptgauge.metrics.localisation.landmarks import with_landmarks
from conceptgauge.metrics.localisation.peaks import cell_points, read_peaks
from conceptgauge.utilities.options import Count

_AXIS = "share of images in which the landmark is hit"
_CHART = Dots(label="{concept}: {landmark}", value="rate", axis=_AXIS, baseline_name="shuffled peaks")


class PartConsistency(hits.HitMetric):
    """The share of prototypes whose peak is near one and the same landmark in most images.

    Examples:
        >>> report = cg.testing.toy_case().evaluate(cg.PartConsistency(threshold=0.9))
        >>> report["part_consistency"]["consistency"].conventions["threshold"]
        0.9
    """

    name: ClassVar[str] = "part_consistency"
    dimension: ClassVar[int] = 2

    threshold: Annotated[float, Field(gt=0, le=1)] = 0.8
    """A prototype is consistent if it hits some landmark in at least this share of the images where that is visible."""
    min_images: Count = 1
    """A landmark must be visible in this many images. The published 1 lets a single lucky hit count."""

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        enlarged = read_peaks(context, encoder, enlarged=True)
        landmarks, usage, peaks = yield from with_landmarks(context, encoder, enlarged)
        best = Choice.unknown(context, encoder)
        points, truth, reach = cell_points(peaks, landmarks.size[0]), landmarks.points.floor(), self._reach(landmarks)
        for block in class_blocks(context, encoder):
            is_hit = hits.box_hits(block.take(points), truth[:, block.samples], reach)
            best[block.draws, block.concepts] = best_landmark(is_hit, block.weights, self.min_images, highest=True)
        rates = best.mean
        rounding = max(1e-12, torch.finfo(rates.dtype).eps)
        consistent = exact(rates >= self.threshold - rounding).where(~rates.isnan(), torch.nan)

        used = usage.is_used
        meaning = f"The share of concepts that stay near one landmark in at least {self.threshold:.0%} of their images."
        is_scored = (peaks >= 0)[:, used].any(1)
        consistency = hits.mean_share(context, "consistency", consistent[:, used], is_scored, meaning)
        columns = {
            "concept": encoder.names,
            "landmark": best.named(context.data.landmark_names),
            "rate": rates[0],
            "consistent": consistent[0],
            **hits.shuffled_columns(rates),
            "n": best.images[0],
        }
        table = table_of(columns | usage.column)
        return Outcome(
            title="Part consistency",
            scores=[judged_by_spread(consistency)],
            table=table,
            charts=[usage.chart(_CHART, table)],
            warnings=hits.share_warnings(landmarks, usage, rates[0], best.images[0, used & (consistent[0] == 1)]),
            conventions=self._conventions(landmarks) | {"threshold": self.threshold, "min_images": self.min_images},
        )
