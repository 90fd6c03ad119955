"""Giving each concept its nearest landmark: what `part_distance` and `redundancy` share."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from pydantic import PositiveFloat, model_validator
from torch import Tensor

from conceptgauge.core import ConceptSet, Context, Encoder, Score, Steps, exact, ratio
from conceptgauge.errors import count_of
from conceptgauge.metrics.localisation.draws import (
    Choice,
    best_landmark,
    class_blocks,
    judged_by_spread,
    split_off_chance,
)
from conceptgauge.metrics.localisation.landmarks import Landmarks, offsets, with_landmarks
from conceptgauge.metrics.localisation.peaks import ConceptClass, PartMetric, cell_points, concept_classes, read_peaks
from conceptgauge.metrics.shared.linear_predictor import Usage
from conceptgauge.utilities.options import Count


def part_distance(points: Tensor, landmarks: Tensor, size: Tensor) -> Tensor:
    """|| landmark - point || / sqrt(w^2 + h^2), as ... x landmarks x images. Each argument ends in images x 2."""
    across, down = offsets(points, landmarks)
    lengths = across.square_().add_(down.square_()).sqrt_()
    return lengths.mul_(ratio(1, size.norm(dim=-1)))


@dataclass(frozen=True, eq=False)
class Assignment:
    """Each concept's nearest landmark under each draw, and what that rests on."""

    nearest: Choice
    distance: Score  # the mean over a class's concepts, and then over the classes
    classes: list[ConceptClass]
    points: Tensor  # samples x concepts x 2: the peaks
    landmarks: Landmarks
    usage: Usage
    conventions: dict[str, Any]
    warnings: list[str]


class AssigningMetric(PartMetric):
    """A metric that gives each concept the landmark with the smallest mean distance from its peak."""

    geometry: Literal["receptive_field", "cells"] = "receptive_field"
    """From cell to pixel: the centre of its receptive field, derived from the model, or of its cell in an even grid."""
    jump: PositiveFloat | None = None
    """Pixels between cells. With `centre`, it replaces `geometry`."""
    centre: float | None = None
    """The first cell's centre, where pixel i covers [i, i + 1)."""
    diagonal: Literal["input", "box", "mean_image"] = "input"
    """What distances are divided by: the network input's diagonal, or in original pixels the box's or the mean
    image's."""
    min_images: Count = 5
    """A landmark must be visible in this many of a concept's images."""

    @model_validator(mode="after")
    def _both_or_neither(self) -> Any:
        if (self.jump is None) != (self.centre is None):
            raise ValueError("give both jump and centre, or neither.")
        return self

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        super().check_set(context, concept_set)
        if self.diagonal == "box":
            context.require.annotation(self.name, "boxes")

    def _assignment(self, context: Context, encoder: Encoder) -> Steps[Assignment]:
        key = ("assignment", encoder, self.geometry, self.jump, self.centre, self.diagonal, self.min_images)
        return context.work.once(key, lambda: self._assign(context, encoder))

    def _assign(self, context: Context, encoder: Encoder) -> Steps[Assignment]:
        landmarks, usage, cells = yield from with_landmarks(context, encoder, read_peaks(context, encoder))
        assert encoder.layer.grid is not None
        geometry, jump, centre = self._cell_geometry(context, encoder, exact(landmarks.size))
        points = cell_points(cells, encoder.layer.grid[1], jump, centre)
        scale, size = self._units(context, landmarks)
        truth = landmarks.points / scale
        nearest = Choice.unknown(context, encoder)
        for block in class_blocks(context, encoder):
            samples = block.samples
            distances = part_distance(block.take(points) / scale[samples], truth[:, samples], size[samples])
            nearest[block.draws, block.concepts] = best_landmark(distances, block.weights, self.min_images)

        classes = concept_classes(context, encoder)
        by_class = torch.stack([nearest.mean[:, own.used(usage)].nanmean(1) for own in classes])
        is_scored = torch.zeros_like(cells, dtype=torch.bool)
        for own in classes:
            is_scored[own.samples[:, None], own.used(usage)] = True
        draws, chance = split_off_chance(by_class.nanmean(0))
        distance = Score(
            "distance",
            draws,
            context.resamples.among(is_scored.any(1)),
            chance=chance,
            bounds=(0, torch.inf),
            better="lower",
            meaning="How far a concept's strongest response lies from its landmark, as a share of the diagonal.",
            undefined=f"No concept has a peak and a visible landmark in {self.min_images} of its images.",
        )

        warnings = [*landmarks.warnings, *usage.warnings]
        if geometry == "cells" and self.geometry != "cells":
            warnings.append(
                f"Jump and centre could not be derived for {encoder.layer}, so the centres of an even grid are used."
            )
        if flat_maps := int((is_scored & (cells < 0)).count_nonzero()):
            warnings.append(f"Left out {count_of(flat_maps, 'flat map')}: a flat map has no location.")
        if unassigned := int((nearest.landmark[0, usage.is_used] < 0).sum()):
            left_out = count_of(unassigned, "concept")
            warnings.append(f"Left out {left_out} with no landmark visible in {self.min_images} of their images.")
        conventions = {
            "geometry": geometry,
            "jump": jump.tolist(),
            "centre": centre.tolist(),
            "diagonal": self.diagonal,
            "assignment": "smallest mean distance",
            "min_images": self.min_images,
            "baseline": "points shuffled among images",
        }
        return Assignment(nearest, judged_by_spread(distance), classes, points, landmarks, usage, conventions, warnings)

    def _cell_geometry(self, context: Context, encoder: Encoder, size: Tensor) -> tuple[str, Any, Any]:
        """Its name, and jump and centre as (x, y)."""
        if self.jump is not None:
            return "given", exact([self.jump] * 2), exact([self.centre] * 2)
        if self.geometry == "receptive_field" and context.has_model:
            layer = encoder.layer
            derived = context.work.remembered(("cell geometry", layer), lambda: context.model.cell_geometry(layer))
            if derived is not None:
                return self.geometry, *derived
        jump = size / exact(encoder.layer.grid).flip(0)
        return "cells", jump, jump / 2

    def _units(self, context: Context, landmarks: Landmarks) -> tuple[Tensor, Tensor]:
        """samples x 2: the input pixels in a unit of distance, and the size that gives the diagonal."""
        scale = landmarks.scale
        if self.diagonal == "input":
            return torch.ones_like(scale), exact(landmarks.size, context.device).expand_as(scale)
        if self.diagonal == "box":
            return scale, exact([context.data.box_at(sample)[2:] for sample in range(len(scale))], context.device)
        return scale, landmarks.original.mean(0).expand_as(scale)
