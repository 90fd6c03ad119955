"""Giving each concept its nearest landmark: as observed, on resampled images, and after shuffling."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from pydantic import PositiveFloat, PositiveInt, model_validator

from conceptgauge.core import Chance, ConceptSet, Context, Encoder, Steps, together
from conceptgauge.errors import count_of
from conceptgauge.metrics.localisation.formulas import (
    assign_landmarks,
    cell_points,
    images_behind,
    part_distance,
    weighted_assignment,
)
from conceptgauge.metrics.localisation.peaks import (
    SHUFFLES,
    Group,
    Landmarks,
    PartMetric,
    class_groups,
    grid_of,
    read_landmarks,
    read_peaks,
)
from conceptgauge.metrics.shared.linear_predictor import Usage
from conceptgauge.scores.bootstrap import Estimate
from conceptgauge.utilities.arrays import Array, defined_mean

_VALUES_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False)
class Nearest:
    """draws x concepts: each concept's nearest landmark, or -1, and its mean distance."""

    landmark: Array
    distance: Array

    @classmethod
    def unknown(cls, draws: int, concepts: int) -> "Nearest":
        return cls(np.full((draws, concepts), -1), np.full((draws, concepts), np.nan))


@dataclass(frozen=True, eq=False)
class Assignment:
    """`resampled` has a draw for each bootstrap row, and `shuffled` one for each shuffle of the points."""

    groups: list[Group]
    usage: Usage
    resampled: Nearest
    shuffled: Nearest
    images: Array
    """How many images each concept's distance rests on."""
    points: Array
    landmarks: Landmarks
    conventions: dict[str, Any]
    warnings: list[str]

    @property
    def counted_groups(self) -> list[Group]:
        """The groups with their used concepts only."""
        is_used = self.usage.is_used
        return [replace(group, concepts=group.concepts[is_used[group.concepts]]) for group in self.groups]

    @property
    def is_scored(self) -> Array:
        """Which samples any used concept is scored on."""
        is_scored = np.zeros(len(self.points), bool)
        for group in self.counted_groups:
            is_scored[group.samples] |= len(group.concepts) > 0
        return is_scored

    def estimate(self, context: Context) -> tuple[Estimate, Chance]:
        """The mean distance and its baseline."""
        draws = self._mean_distance(self.resampled)
        estimate = context.bootstrap.estimate(draws, bounds=(0, np.inf), among=self.is_scored)
        return estimate, Chance.from_draws(self._mean_distance(self.shuffled), bounds=(0, np.inf))

    def _mean_distance(self, draws: Nearest) -> Array:
        """Over the concepts of a class, then over classes."""
        by_class = [defined_mean(draws.distance[:, group.concepts], axis=1) for group in self.counted_groups]
        return defined_mean(by_class, axis=0)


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
    min_images: PositiveInt = 5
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
        def assign() -> Steps[Assignment]:
            parts: list[Steps[Any]] = [read_landmarks(context), read_peaks(context, encoder)]
            landmarks, (cells, _) = yield from together(parts)
            return self._assign(context, encoder, landmarks, cells)

        key = ("assignment", encoder, self.geometry, self.jump, self.centre, self.diagonal, self.min_images)
        return context.work.once(key, assign)

    def _cell_geometry(self, context: Context, encoder: Encoder, size: tuple[int, int]) -> tuple[str, Array, Array]:
        """Its name, and jump and centre as (x, y)."""
        if self.jump is not None:
            return "given", np.full(2, self.jump), np.full(2, self.centre)
        if self.geometry == "receptive_field" and context.has_model:
            derived = context.model.cell_geometry(encoder.layer)
            if derived is not None:
                return self.geometry, *derived
        jump = np.divide(size, grid_of(encoder))
        return "cells", jump, jump / 2

    def _units(self, context: Context, landmarks: Landmarks) -> tuple[Array, Array]:
        """For each sample: the input pixels in a unit of distance, and the size that gives the diagonal."""
        count = len(context.data)
        if self.diagonal == "input":
            return np.ones((count, 1, 2)), np.tile(landmarks.size, (count, 1))
        if self.diagonal == "box":
            return landmarks.scale[:, None], np.array([context.data.box_at(sample)[2:] for sample in range(count)])
        return landmarks.scale[:, None], np.tile(landmarks.original.mean(0), (count, 1))

    def _assign(self, context: Context, encoder: Encoder, landmarks: Landmarks, cells: Array) -> Assignment:
        geometry, jump, centre = self._cell_geometry(context, encoder, landmarks.size)
        points = cell_points(cells, grid_of(encoder)[0], jump, centre)
        scale, sizes = self._units(context, landmarks)
        groups = class_groups(encoder, context.data)
        resampled = Nearest.unknown(len(context.bootstrap.weights), encoder.count)
        shuffled = Nearest.unknown(SHUFFLES, encoder.count)
        images = np.zeros(encoder.count, np.int64)
        usage = Usage.of(context, encoder)
        flat_maps = 0
        for group in groups:
            rows = group.samples
            if not len(rows):
                continue
            flat_maps += int((cells[np.ix_(rows, group.concepts)] < 0).sum(0) @ usage.is_used[group.concepts])
            weights = context.bootstrap.weights[:, rows]
            truth = landmarks.points[rows] / scale[rows]
            concepts_at_once = max(_VALUES_AT_ONCE // (max(weights.shape) * truth.shape[1]), 1)
            for start in range(0, len(group.concepts), concepts_at_once):
                concepts = group.concepts[start : start + concepts_at_once]
                peaks = points[np.ix_(rows, concepts)]
                distances = part_distance(peaks / scale[rows], truth, size=sizes[rows])
                landmark, resampled.distance[:, concepts] = weighted_assignment(distances, weights, self.min_images)
                resampled.landmark[:, concepts] = landmark
                images[concepts] = images_behind(distances, landmark[0])
                for draw, order in enumerate(group.shuffles(context)):
                    distances = part_distance(peaks[order] / scale[rows], truth, size=sizes[rows])
                    assigned = assign_landmarks(distances, min_images=self.min_images)
                    shuffled.landmark[draw, concepts], shuffled.distance[draw, concepts] = assigned

        warnings = [*landmarks.warnings, *usage.warnings]
        if geometry == "cells" and self.geometry != "cells":
            warnings.append(
                f"Jump and centre could not be derived for {encoder.layer}, so the centres of an even grid are used."
            )
        if flat_maps:
            warnings.append(f"Left out {count_of(flat_maps, 'flat map')}: a flat map has no location.")
        if unassigned := int((resampled.landmark[0, usage.is_used] < 0).sum()):
            warnings.append(
                f"Left out {count_of(unassigned, 'concept')} "
                f"with no landmark visible in {self.min_images} of their images."
            )
        conventions = {
            "geometry": geometry,
            "jump": jump.tolist(),
            "centre": centre.tolist(),
            "diagonal": self.diagonal,
            "assignment": "smallest mean distance",
            "min_images": self.min_images,
            "baseline": "points shuffled among images",
        }
        return Assignment(groups, usage, resampled, shuffled, images, points, landmarks, conventions, warnings)
