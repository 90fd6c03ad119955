"""Consistency and stability: which landmarks lie in a box around a prototype's peak (Huang et al. 2023)."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from conceptgauge.arrays import Array, defined_mean, ratio
from conceptgauge.concepts.encoder import Encoder
from conceptgauge.engine.passes import Batch, Pass, Steps
from conceptgauge.engine.run import Run
from conceptgauge.engine.state import Rows
from conceptgauge.engine.sweep import check_finite
from conceptgauge.errors import InputError, count_of
from conceptgauge.functional.parts import box_hits, cell_points, nearest, same_hits
from conceptgauge.metrics.enlarging import enlarge
from conceptgauge.metrics.parts.peaks import SHUFFLES, Landmarks, PartMetric, class_groups, peak_cells, read_landmarks
from conceptgauge.results import Outcome, Result
from conceptgauge.stats import UNIT


def enlarged_peaks(run: Run, encoder: Encoder, maps: Tensor, labels: Array) -> Array:
    """samples x concepts: the peak pixel of each bicubically enlarged map; -1 if flat or of another class."""
    width, height = run.data.frame(0).size
    peaks = np.full(maps.shape[:2], -1, np.int32)
    located = (peak_cells(maps) >= 0).cpu().numpy()
    if encoder.classes is not None:
        located &= (encoder.classes < 0) | (encoder.classes == labels[:, None])
    chosen = maps[torch.as_tensor(located, device=maps.device)]
    if len(chosen):
        parts = (enlarge(part, (height, width), "bicubic").flatten(1).cpu().numpy() for part in chosen.split(16))
        peaks[located] = np.concatenate([part.argmax(1) for part in parts])
    return peaks


class HitMetric(PartMetric):
    reach: PositiveFloat | None = None
    """A landmark is hit within this many input pixels of the peak, on both axes. Default: 36 for each 224 of the
    input."""

    def _clean_peaks(self, run: Run, encoder: Encoder) -> Steps[Array]:
        def update(batch: Batch) -> dict[str, Rows]:
            return {"peaks": Rows(enlarged_peaks(run, encoder, encoder.maps(batch.trace), batch.labels))}

        def read() -> Steps[Array]:
            peaks: Array = (yield Pass(run.data, update, encoder.needs))["peaks"]
            return peaks

        return run.once(("enlarged peaks", encoder), read)

    def _reach(self, landmarks: Landmarks) -> Array:
        return np.full(2, self.reach) if self.reach else np.multiply(landmarks.size, 36) / 224

    def _hits(self, peaks: Array, samples: Array, landmarks: Landmarks) -> Array:
        return box_hits(
            cell_points(peaks, landmarks.size[0], 1, 0), np.floor(landmarks.points[samples]), self._reach(landmarks)
        )

    def _conventions(self, landmarks: Landmarks) -> dict[str, Any]:
        return {
            "peak": "bicubic enlargement",
            "reach": self._reach(landmarks).tolist(),
            "baseline": "peaks shuffled among images",
        }


def _pieces(run: Run, encoder: Encoder) -> Iterator[tuple[Array, Array, list[Array]]]:
    """A few concepts at a time, with their samples and shuffles of those."""
    for group in class_groups(encoder, run.data):
        if len(group.samples):
            shuffles = [run.random("shuffle points", group.name, n).permutation(group.samples) for n in range(SHUFFLES)]
            for start in range(0, len(group.concepts), 32):
                yield group.concepts[start : start + 32], group.samples, shuffles


class PartConsistency(HitMetric):
    """The share of prototypes whose peak is near one and the same landmark in most images."""

    name: ClassVar[str] = "part_consistency"
    dimension: ClassVar[int] = 2

    threshold: Annotated[float, Field(gt=0, le=1)] = 0.8
    """A prototype is consistent if it hits some landmark in at least this share of the images where that is visible."""
    min_images: PositiveInt = 1
    """A landmark must be visible in this many images. The published 1 lets a single lucky hit count."""

    def _measure(self, run: Run, encoder: Encoder) -> Steps[Outcome]:
        parts: list[Steps[Any]] = [read_landmarks(run), self._clean_peaks(run, encoder)]
        landmarks, peaks = yield from run.together(parts)
        weights = run.bootstrap.weights
        rate, shuffled = np.full((len(weights), encoder.count), np.nan), np.full((SHUFFLES, encoder.count), np.nan)
        part, images = np.full(encoder.count, -1), np.zeros(encoder.count, np.int64)
        for concepts, samples, shuffles in _pieces(run, encoder):
            hits = self._hits(peaks[np.ix_(samples, concepts)], samples, landmarks)
            best, rate[:, concepts] = best_rates(hits, weights[:, samples], self.min_images)
            part[concepts] = best[0]
            images[concepts] = (~np.isnan(hits)).sum(0)[np.arange(len(concepts)), best[0]] * (best[0] >= 0)
            for row, others in zip(shuffled, shuffles, strict=True):
                moved = self._hits(peaks[np.ix_(others, concepts)], samples, landmarks)
                row[concepts] = best_rates(moved, weights[:1, samples], self.min_images)[1][0]

        def consistent(rates: Array) -> Array:
            return np.where(np.isnan(rates), np.nan, rates >= self.threshold - 1e-12)

        used = (peaks >= 0).any(1)
        result = Result.of(
            "consistency",
            run.bootstrap.estimate(defined_mean(consistent(rate), axis=1), bounds=UNIT, among=used),
            baseline=float(defined_mean(consistent(shuffled))),
            better="higher",
            meaning=(
                f"The share of concepts that stay near one landmark in at least {self.threshold:.0%} of their images."
            ),
            undefined="No concept has a peak in an image with a visible landmark.",
        )
        names = [run.data.landmark_names[index] if index >= 0 else None for index in part]
        columns = {
            "rate": rate[0],
            "consistent": consistent(rate[0]),
            "baseline": defined_mean(shuffled, axis=0),
            "n": images,
        }
        return Outcome(
            results=[result],
            table=pd.DataFrame({"concept": encoder.names, "landmark": names, **columns}),
            warnings=[*landmarks.warnings, *thin_evidence(images[consistent(rate[0]) == 1]), *left_out(rate[0])],
            conventions=self._conventions(landmarks) | {"threshold": self.threshold, "min_images": self.min_images},
        )


class PartStability(HitMetric):
    """The share of images in which a prototype hits the same landmarks after noise is added."""

    name: ClassVar[str] = "part_stability"
    dimension: ClassVar[int] = 6

    noise: NonNegativeFloat = 0.2
    """The standard deviation of Gaussian noise, added after normalisation."""
    clip: PositiveFloat = 0.25
    """The noise is clipped to this size."""

    def _measure(self, run: Run, encoder: Encoder) -> Steps[Outcome]:
        def update(batch: Batch) -> dict[str, Rows]:
            prepared = run.network.feeder.prepare(batch.inputs)
            image = prepared.get("pixel_values") if isinstance(prepared, dict) else prepared
            if image is None or not image.is_floating_point():
                raise InputError(f"{self.name} adds noise, so it needs images as inputs.")
            noise = [
                torch.randn(image.shape[1:], generator=run.torch_random("part noise", s))
                for s in batch.samples.tolist()
            ]
            image += (torch.stack(noise) * self.noise).clamp(-self.clip, self.clip).to(image)
            trace = run.network.trace(prepared, encoder.needs)
            check_finite(trace, encoder.needs, run.data, batch.samples)
            return {"peaks": Rows(enlarged_peaks(run, encoder, encoder.maps(trace), batch.labels))}

        def read_noisy() -> Steps[Any]:
            return (yield Pass(run.data, update, inputs=True))["peaks"]

        landmarks, clean, noisy = yield from run.together(
            [read_landmarks(run), self._clean_peaks(run, encoder), read_noisy()]
        )
        weights = run.bootstrap.weights
        stable = np.full((len(weights), encoder.count), np.nan)
        shuffled, empty = np.full((2, encoder.count), np.nan)
        for concepts, samples, shuffles in _pieces(run, encoder):
            located = clean[np.ix_(samples, concepts)] >= 0
            before = self._hits(clean[np.ix_(samples, concepts)], samples, landmarks)
            same, *by_chance = (
                same_hits(before, self._hits(noisy[np.ix_(rows, concepts)], samples, landmarks)) * located
                for rows in (samples, *shuffles)
            )
            stable[:, concepts] = ratio(weights[:, samples] @ same, weights[:, samples] @ located)
            shuffled[concepts] = ratio(np.mean(by_chance, axis=0).sum(0), located.sum(0))
            empty[concepts] = ratio((~(before == 1).any(2) & located).sum(0), located.sum(0))
        scored = (clean >= 0).sum(0)
        result = Result.of(
            "stability",
            run.bootstrap.counted(
                defined_mean(stable, axis=1), step=1 / max(scored.sum(), 1), bounds=UNIT, among=(clean >= 0).any(1)
            ),
            baseline=float(defined_mean(shuffled)),
            better="higher",
            meaning="How often a concept's peak stays near the same landmarks when noise is added to the image.",
            undefined="No concept has a peak in an image of its class.",
        )
        warnings = [*landmarks.warnings, *left_out(stable[0])]
        if (background := float(defined_mean(empty))) > 0.25:
            warnings.append(
                f"{background:.0%} of the peaks hit no landmark, and staying away from all of them counts as stable."
            )
        return Outcome(
            results=[result],
            table=pd.DataFrame(
                {
                    "concept": encoder.names,
                    "stability": stable[0],
                    "baseline": shuffled,
                    "no_landmark": empty,
                    "n": scored,
                }
            ),
            warnings=warnings,
            conventions=self._conventions(landmarks) | {"noise": self.noise, "clip": self.clip},
        )


def best_rates(hits: Array, weights: Array, min_images: int) -> tuple[Array, Array]:
    """For each row of weights and each concept: the landmark with the highest hit rate, and that rate."""
    visible = ~np.isnan(hits)
    rates = ratio(np.tensordot(weights, np.nan_to_num(hits), 1), np.tensordot(weights, visible, 1))
    best, negated = nearest(np.where(visible.sum(0) >= min_images, -rates, np.nan))
    return best, np.abs(negated)


def thin_evidence(images: Array) -> list[str]:
    thin = int((images < 5).sum())
    return [
        f"For {count_of(thin, 'concept')}, the best landmark is visible in fewer than 5 images. See `min_images`."
    ] * bool(thin)


def left_out(values: Array) -> list[str]:
    lost = int(np.isnan(values).sum())
    return [f"Left out {count_of(lost, 'concept')} with no peak beside a visible landmark."] * bool(lost)
