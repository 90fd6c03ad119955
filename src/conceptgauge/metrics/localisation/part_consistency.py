"""Consistency: whether a prototype keeps to one landmark (Huang et al. 2023)."""

from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd
from pydantic import Field, PositiveInt

from conceptgauge.core import Chance, Context, Dots, Encoder, Outcome, Result, Steps, together
from conceptgauge.metrics.localisation.formulas import best_rates, images_behind
from conceptgauge.metrics.localisation.hits import (
    HitMetric,
    few_concepts_at_a_time,
    left_out_warnings,
    read_enlarged_peaks,
    thin_evidence_warnings,
)
from conceptgauge.metrics.localisation.peaks import SHUFFLES, named, read_landmarks
from conceptgauge.metrics.shared.linear_predictor import Usage
from conceptgauge.metrics.shared.listing import chance_columns
from conceptgauge.utilities.arrays import Array, defined_mean

_CHART = Dots(
    label="{concept}: {landmark}",
    value="rate",
    axis="share of images in which the landmark is hit",
    baseline_name="shuffled peaks",
)


class PartConsistency(HitMetric):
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
    min_images: PositiveInt = 1
    """A landmark must be visible in this many images. The published 1 lets a single lucky hit count."""

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        parts: list[Steps[Any]] = [read_landmarks(context), read_enlarged_peaks(context, encoder)]
        landmarks, peaks = yield from together(parts)
        weights = context.bootstrap.weights
        rates = np.full((len(weights), encoder.count), np.nan)
        shuffled_rates = np.full((SHUFFLES, encoder.count), np.nan)
        best_landmark = np.full(encoder.count, -1)
        images = np.zeros(encoder.count, np.int64)
        for concepts, samples, shuffles in few_concepts_at_a_time(context, encoder):
            hits = self._hits(peaks[np.ix_(samples, concepts)], samples, landmarks)
            best, rates[:, concepts] = best_rates(hits, weights[:, samples], self.min_images)
            best_landmark[concepts] = best[0]
            images[concepts] = images_behind(hits, best[0])
            for draw, donors in enumerate(shuffles):
                hits = self._hits(peaks[np.ix_(donors, concepts)], samples, landmarks)
                shuffled_rates[draw, concepts] = best_rates(hits, weights[:1, samples], self.min_images)[1][0]

        usage = Usage.of(context, encoder)
        used = usage.is_used
        consistent = self._consistent(rates)
        shuffled = self._consistent(shuffled_rates[:, used])
        is_scored = (peaks[:, used] >= 0).any(1)
        result = Result.of(
            "consistency",
            context.bootstrap.estimate(defined_mean(consistent[:, used], axis=1), bounds=(0, 1), among=is_scored),
            baseline=Chance.from_draws(defined_mean(shuffled, axis=1), bounds=(0, 1)),
            better="higher",
            meaning=f"The share of concepts that stay near one landmark "
            f"in at least {self.threshold:.0%} of their images.",
            undefined="No concept has a peak in an image with a visible landmark.",
        )
        columns = {
            "concept": encoder.names,
            "landmark": named(best_landmark, context.data.landmark_names),
            "rate": rates[0],
            "consistent": consistent[0],
            **chance_columns(shuffled_rates, (0, 1)),
            "n": images,
            **usage.column,
        }
        table = pd.DataFrame(columns)
        return Outcome(
            title="Part consistency",
            results=[result],
            table=table,
            charts=[usage.chart(_CHART, table)],
            warnings=[
                *landmarks.warnings,
                *usage.warnings,
                *thin_evidence_warnings(images[used & (consistent[0] == 1)]),
                *left_out_warnings(rates[0, used]),
            ],
            conventions=self._conventions(landmarks) | {"threshold": self.threshold, "min_images": self.min_images},
        )

    def _consistent(self, rates: Array) -> Array:
        return np.where(np.isnan(rates), np.nan, rates >= self.threshold - 1e-12)
