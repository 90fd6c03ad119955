"""Purity: whether a prototype's strongest patches all show one part (Nauta et al. 2023)."""

from typing import Any, ClassVar

import numpy as np
import pandas as pd
from pydantic import PositiveFloat, PositiveInt

from conceptgauge.core import Chance, Context, Dots, Encoder, Outcome, Result, Steps, together
from conceptgauge.metrics.localisation.formulas import best_rates, box_hits, cell_points, images_behind
from conceptgauge.metrics.localisation.hits import left_out_warnings, thin_evidence_warnings
from conceptgauge.metrics.localisation.peaks import (
    SHUFFLES,
    PartMetric,
    grid_of,
    named,
    parts_of,
    read_landmarks,
    read_peaks,
)
from conceptgauge.metrics.shared.linear_predictor import Usage
from conceptgauge.metrics.shared.listing import chance_columns
from conceptgauge.utilities.arrays import Array, defined_mean

_CHART = Dots(label="{concept}: {landmark}", value="purity", axis="purity", baseline_name="shuffled patches")


class PartPurity(PartMetric):
    """How often the patch at a prototype's peak holds one and the same part, in its top images of any class.

    Patches are spaced evenly from border to border, by a rounded step. PIP-Net's special case for a 26 x 26 grid
    is not reproduced.

    Examples:
        >>> report = cg.testing.toy_case().evaluate(cg.PartPurity(top=5))
        >>> int(report["part_purity"].table["n"].max())
        5
    """

    name: ClassVar[str] = "part_purity"
    dimension: ClassVar[int] = 2

    top: PositiveInt = 10
    """How many of each prototype's strongest images to look at."""
    patch: PositiveFloat | None = None
    """The patch's side in input pixels. Default: 32 for each 224 of the input."""
    merge_sides: bool = True
    """Count a left and a right part as one."""
    min_images: PositiveInt = 1
    """A part must be visible in this many of the top images. The published 1 lets a single lucky hit count."""

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        reading: list[Steps[Any]] = [read_landmarks(context), read_peaks(context, encoder)]
        landmarks, (cells, heights) = yield from together(reading)
        part_of, part_names = parts_of(context.data.landmark_names, merge_sides=self.merge_sides)
        membership = part_of[:, None] == np.arange(len(part_names))
        size = np.array(landmarks.size)
        grid = grid_of(encoder)
        side = np.full(2, self.patch) if self.patch else size * 32 / 224
        step = np.rint((size - side) / np.maximum(grid - 1, 1))

        def hits_of(peaks: Array, samples: Array) -> Array:
            """samples x 1 x parts: whether the patch at the peak holds the part; NaN if that is not visible."""
            centres = np.minimum(cell_points(peaks, grid[0], step, 0), size - side) + side / 2
            hits = box_hits(centres[:, None], landmarks.points[samples], side / 2)
            return np.where(~np.isnan(hits) @ membership, (hits == 1) @ membership, np.nan)

        weights = context.bootstrap.weights
        purity = np.full((len(weights), encoder.count), np.nan)
        shuffled = np.full((SHUFFLES, encoder.count), np.nan)
        best_part = np.full(encoder.count, -1)
        images = np.zeros(encoder.count, np.int64)
        usage = Usage.of(context, encoder)
        used = usage.is_used
        is_scored = np.zeros(len(cells), bool)
        for concept in range(encoder.count):
            located = np.flatnonzero(cells[:, concept] >= 0)
            if not len(located):
                continue
            # Some more than `top`, since a resample that drops a strong image takes the next one.
            ranked = located[np.argsort(-heights[located, concept], kind="stable")][: 3 * self.top + 10]
            is_scored[ranked] |= used[concept]
            times_taken = np.diff(np.minimum(weights[:, ranked].cumsum(1), self.top), axis=1, prepend=0)
            hits = hits_of(cells[ranked, concept], ranked)
            is_seen_enough = (~np.isnan(hits[: self.top])).sum(0) >= self.min_images
            best, rates = best_rates(np.where(is_seen_enough, hits, np.nan), times_taken, 1)
            best_part[concept] = best[0, 0]
            purity[:, concept] = rates[:, 0]
            images[concept] = images_behind(hits[: self.top], best[0])[0]
            strongest = ranked[: self.top]
            once = np.ones((1, len(strongest)))
            for draw in range(SHUFFLES):
                moved = context.random("shuffle patches", concept, draw).permutation(cells[strongest, concept])
                shuffled[draw, concept] = best_rates(hits_of(moved, strongest), once, self.min_images)[1][0, 0]

        result = Result.of(
            "purity",
            context.bootstrap.estimate(defined_mean(purity[:, used], axis=1), bounds=(0, 1), among=is_scored),
            baseline=Chance.from_draws(defined_mean(shuffled[:, used], axis=1), bounds=(0, 1)),
            better="higher",
            meaning=f"How often the patch at a concept's peak holds one and the same part, "
            f"in its top {self.top} images.",
            undefined="No concept has a peak in an image with a visible landmark.",
        )
        columns = {
            "concept": encoder.names,
            "landmark": named(best_part, part_names),
            "purity": purity[0],
            **chance_columns(shuffled, (0, 1)),
            "n": images,
            **usage.column,
        }
        table = pd.DataFrame(columns)
        return Outcome(
            title="Part purity",
            results=[result],
            table=table,
            charts=[usage.chart(_CHART, table)],
            warnings=[
                *landmarks.warnings,
                *usage.warnings,
                *thin_evidence_warnings(images[used & (purity[0] > 0.5)]),
                *left_out_warnings(purity[0, used]),
            ],
            conventions={
                "top": self.top,
                "patch": side.tolist(),
                "merge_sides": self.merge_sides,
                "min_images": self.min_images,
                "baseline": "patches shuffled among the top images",
            },
        )
