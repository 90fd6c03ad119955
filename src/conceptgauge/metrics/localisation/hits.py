"""Which landmarks lie in a box around a prototype's peak: what consistency, purity and stability share."""

from dataclasses import replace
from typing import Any

import torch
from pydantic import PositiveFloat
from torch import Tensor

from conceptgauge.core import Context, Score
from conceptgauge.errors import count_of
from conceptgauge.metrics.localisation.draws import split_off_chance
from conceptgauge.metrics.localisation.landmarks import Landmarks, offsets
from conceptgauge.metrics.localisation.peaks import PartMetric, cell_points
from conceptgauge.metrics.shared.linear_predictor import Usage


def box_hits(points: Tensor, landmarks: Tensor, reach: list[float]) -> Tensor:
    """... x landmarks x images: 1 if the landmark is within `reach` on both axes, edge included; NaN if hidden."""
    across, down = offsets(points, landmarks)
    beyond = torch.maximum(across.abs_().sub_(reach[0]), down.abs_().sub_(reach[1]))
    return 1 - beyond.clamp_(0, 1).ceil_()  # unlike a comparison, this keeps NaN


class HitMetric(PartMetric):
    """A metric of the landmarks that are near the peak of an enlarged map (Huang et al. 2023)."""

    reach: PositiveFloat | None = None
    """A landmark is hit within this many input pixels of the peak, on both axes. Default: 36 for each 224 of the
    input."""

    def _reach(self, landmarks: Landmarks) -> list[float]:
        return [self.reach or side * 36 / 224 for side in landmarks.size]

    def _hits(self, peaks: Tensor, samples: Tensor, landmarks: Landmarks) -> Tensor:
        points = cell_points(peaks, landmarks.size[0])
        return box_hits(points, landmarks.points[:, samples].floor(), self._reach(landmarks))

    def _conventions(self, landmarks: Landmarks) -> dict[str, Any]:
        reach = self._reach(landmarks)
        return {"peak": "bicubic enlargement", "reach": reach, "baseline": "peaks shuffled among images"}


def mean_share(context: Context, name: str, shares: Tensor, is_scored: Tensor, meaning: str) -> Score:
    """The mean over draws x concepts of `shares`, which rests on the samples that `is_scored` marks."""
    draws, chance = split_off_chance(shares.nanmean(1))
    sampling = context.resamples.among(is_scored)
    undefined = "No concept has a peak in an image with a visible landmark."
    return Score(
        name, draws, sampling, chance=chance, bounds=(0, 1), better="higher", meaning=meaning, undefined=undefined
    )


def shuffled_columns(shares: Tensor) -> dict[str, Any]:
    """Each concept's chance level and its band, from draws x concepts of shares that get no interval of their own."""
    chance = replace(split_off_chance(shares)[1], bounds=(0, 1))
    low, high = chance.band or (torch.nan, torch.nan)
    return {"baseline": chance.level, "baseline_low": low, "baseline_high": high}


def share_warnings(landmarks: Landmarks, usage: Usage, shares: Tensor, evidence: Tensor | None = None) -> list[str]:
    """From each concept's observed share. `evidence` is the number of images behind each used one that scores well."""
    warnings = [*landmarks.warnings, *usage.warnings]
    if evidence is not None and (thin := int((evidence < 5).sum())):
        warnings.append(
            f"For {count_of(thin, 'concept')}, the best landmark is visible in fewer than 5 images. See `min_images`."
        )
    if lost := int(shares[usage.is_used].isnan().sum()):
        warnings.append(f"Left out {count_of(lost, 'concept')} with no peak beside a visible landmark.")
    return warnings
