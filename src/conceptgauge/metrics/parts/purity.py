"""Purity: whether a prototype's strongest patches all show one part (Nauta et al. 2023)."""

from typing import Any, ClassVar

import numpy as np
import pandas as pd
from pydantic import PositiveFloat, PositiveInt

from conceptgauge.arrays import Array, defined_mean
from conceptgauge.concepts.encoder import Encoder
from conceptgauge.engine.passes import Steps
from conceptgauge.engine.run import Run
from conceptgauge.functional.parts import box_hits, cell_points
from conceptgauge.metrics.parts.hits import best_rates, left_out, thin_evidence
from conceptgauge.metrics.parts.peaks import SHUFFLES, PartMetric, merged_sides, read_landmarks, read_peaks
from conceptgauge.results import Outcome, Result
from conceptgauge.stats import UNIT


class PartPurity(PartMetric):
    """How often the patch at a prototype's peak holds one and the same part, in its top images of any class.

    Patches are spaced evenly from border to border, by a rounded step. PIP-Net's special case for a 26 x 26 grid
    is not reproduced.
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

    def _measure(self, run: Run, encoder: Encoder) -> Steps[Outcome]:
        parts: list[Steps[Any]] = [read_landmarks(run), read_peaks(run, encoder)]
        landmarks, (cells, heights) = yield from run.together(parts)
        names = run.data.landmark_names
        part_of, names = merged_sides(names) if self.merge_sides else (np.arange(len(names)), names)
        membership = part_of[:, None] == np.arange(len(names))
        size, grid = np.array(landmarks.size), np.array(run.network.layout(encoder.site).grid_xy)
        side = np.full(2, self.patch) if self.patch else size * 32 / 224
        step = np.rint((size - side) / np.maximum(grid - 1, 1))

        def hits_of(peaks: Array, samples: Array) -> Array:
            centres = np.minimum(cell_points(peaks, grid[0], step, 0), size - side) + side / 2
            hits = box_hits(centres[:, None], landmarks.points[samples], side / 2)
            return np.where(~np.isnan(hits) @ membership, (hits == 1) @ membership, np.nan)

        weights = run.bootstrap.weights
        purity, shuffled = np.full((len(weights), encoder.count), np.nan), np.full((SHUFFLES, encoder.count), np.nan)
        part, images, used = np.full(encoder.count, -1), np.zeros(encoder.count, np.int64), np.zeros(len(cells), bool)
        for concept in range(encoder.count):
            located = np.flatnonzero(cells[:, concept] >= 0)
            # Some more than `top`, since a resample that drops a strong image takes the next one.
            ranked = located[np.argsort(-heights[located, concept], kind="stable")][: 3 * self.top + 10]
            if not len(ranked):
                continue
            taken = np.diff(np.minimum(weights[:, ranked].cumsum(1), self.top), axis=1, prepend=0)
            hits, strongest = hits_of(cells[ranked, concept], ranked), ranked[: self.top]
            enough = (~np.isnan(hits[: self.top])).sum(0) >= self.min_images
            best, rates = best_rates(np.where(enough, hits, np.nan), taken, 1)
            part[concept], purity[:, concept], used[ranked] = best[0, 0], rates[:, 0], True
            images[concept] = (~np.isnan(hits[: self.top, 0, part[concept]])).sum() * (part[concept] >= 0)
            for shuffle in range(SHUFFLES):
                moved = hits_of(
                    run.random("shuffle patches", concept, shuffle).permutation(cells[strongest, concept]), strongest
                )
                shuffled[shuffle, concept] = best_rates(moved, np.ones((1, len(strongest))), self.min_images)[1][0, 0]

        result = Result.of(
            "purity",
            run.bootstrap.estimate(defined_mean(purity, axis=1), bounds=UNIT, among=used),
            baseline=float(defined_mean(shuffled)),
            better="higher",
            meaning=(
                f"How often the patch at a concept's peak holds one and the same part, in its top {self.top} images."
            ),
            undefined="No concept has a peak in an image with a visible landmark.",
        )
        columns = {"purity": purity[0], "baseline": defined_mean(shuffled, axis=0), "n": images}
        conventions = {
            "top": self.top,
            "patch": side.tolist(),
            "merge_sides": self.merge_sides,
            "min_images": self.min_images,
        }
        return Outcome(
            results=[result],
            table=pd.DataFrame(
                {"concept": encoder.names, "landmark": [names[i] if i >= 0 else None for i in part], **columns}
            ),
            warnings=[*landmarks.warnings, *thin_evidence(images[purity[0] > 0.5]), *left_out(purity[0])],
            conventions=conventions | {"baseline": "patches shuffled among the top images"},
        )
