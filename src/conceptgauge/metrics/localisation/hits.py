"""Which landmarks lie in a box around a prototype's peak: what consistency and stability share (Huang et al. 2023)."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from pydantic import PositiveFloat
from torch import Tensor

from conceptgauge.core import Batch, Context, Encoder, Pass, Rows, Steps
from conceptgauge.errors import count_of
from conceptgauge.metrics.localisation.formulas import box_hits, cell_points, peak_cells
from conceptgauge.metrics.localisation.peaks import Landmarks, PartMetric, class_groups
from conceptgauge.metrics.shared.upsampling import enlarge
from conceptgauge.utilities.arrays import Array, as_array

_CONCEPTS_AT_ONCE = 32
_MAPS_AT_ONCE = 16


class HitMetric(PartMetric):
    """A metric of the landmarks that are near the peak of an enlarged map."""

    reach: PositiveFloat | None = None
    """A landmark is hit within this many input pixels of the peak, on both axes. Default: 36 for each 224 of the
    input."""

    def _reach(self, landmarks: Landmarks) -> Array:
        if self.reach:
            return np.full(2, self.reach)
        return np.multiply(landmarks.size, 36) / 224

    def _hits(self, peaks: Array, samples: Array, landmarks: Landmarks) -> Array:
        points = cell_points(peaks, landmarks.size[0], 1, 0)
        return box_hits(points, np.floor(landmarks.points[samples]), self._reach(landmarks))

    def _conventions(self, landmarks: Landmarks) -> dict[str, Any]:
        return {
            "peak": "bicubic enlargement",
            "reach": self._reach(landmarks).tolist(),
            "baseline": "peaks shuffled among images",
        }


def enlarged_peaks(encoder: Encoder, batch: Batch, maps: Tensor) -> Array:
    """samples x concepts: the peak pixel of each bicubically enlarged map; -1 if flat or of another class."""
    width, height = batch.data.frame(0).size
    is_scored = peak_cells(as_array(maps)) >= 0
    if encoder.classes is not None:
        is_scored &= (encoder.classes < 0) | batch.data.in_classes(np.maximum(encoder.classes, 0), batch.samples)
    peaks = np.full(maps.shape[:2], -1, np.int32)
    if is_scored.any():
        pixels = []
        for some_maps in maps[torch.as_tensor(is_scored, device=maps.device)].split(_MAPS_AT_ONCE):
            pixels.append(as_array(enlarge(some_maps, (height, width), "bicubic").flatten(1)).argmax(1))
        peaks[is_scored] = np.concatenate(pixels)
    return peaks


def read_enlarged_peaks(context: Context, encoder: Encoder) -> Steps[Array]:
    def update(batch: Batch) -> dict[str, Rows]:
        return {"peaks": Rows(enlarged_peaks(encoder, batch, encoder.maps(batch)))}

    def read() -> Steps[Array]:
        state = yield Pass(context.data, update, encoder.needs)
        return np.asarray(state["peaks"])

    return context.work.once(("enlarged peaks", encoder), read)


def few_concepts_at_a_time(context: Context, encoder: Encoder) -> Iterator[tuple[Array, Array, list[Array]]]:
    """Some concepts of one class, with their samples and with shuffles of those."""
    for group in class_groups(encoder, context.data, nonempty=True):
        shuffles = [group.samples[order] for order in group.shuffles(context)]
        for start in range(0, len(group.concepts), _CONCEPTS_AT_ONCE):
            yield group.concepts[start : start + _CONCEPTS_AT_ONCE], group.samples, shuffles


def thin_evidence_warnings(images: Array) -> list[str]:
    thin = int((images < 5).sum())
    if not thin:
        return []
    return [f"For {count_of(thin, 'concept')}, the best landmark is visible in fewer than 5 images. See `min_images`."]


def left_out_warnings(values: Array) -> list[str]:
    lost = int(np.isnan(values).sum())
    if not lost:
        return []
    return [f"Left out {count_of(lost, 'concept')} with no peak beside a visible landmark."]
