"""Giving each concept its nearest landmark: as observed, on resampled images, and after shuffling."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pydantic import PositiveFloat, PositiveInt, model_validator

from conceptgauge.arrays import Array, defined_mean, ratio
from conceptgauge.concepts.base import ConceptSet
from conceptgauge.concepts.encoder import Encoder
from conceptgauge.engine.passes import Steps
from conceptgauge.engine.run import Run
from conceptgauge.errors import count_of
from conceptgauge.functional.parts import assign_landmarks, cell_points, nearest, part_distance
from conceptgauge.metrics.parts.peaks import (
    SHUFFLES,
    Group,
    Landmarks,
    PartMetric,
    class_groups,
    read_landmarks,
    read_peaks,
)
from conceptgauge.models.receptive_field import receptive_field
from conceptgauge.stats import NON_NEGATIVE, Estimate

_VALUES_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False)
class Assignment:
    """`landmark` and `distance` are bootstrap rows x concepts, and the `shuffled_` ones shuffles x concepts."""

    groups: list[Group]
    landmark: Array
    distance: Array
    shuffled_landmark: Array
    shuffled_distance: Array
    images: Array
    """How many images each concept's distance rests on."""
    points: Array
    landmarks: Landmarks
    used: Array
    conventions: dict[str, Any]
    warnings: list[str]

    def mean_distance(self, distances: Array) -> Array:
        """Over the concepts of a class, then over classes."""
        return defined_mean([defined_mean(distances[:, group.concepts], axis=1) for group in self.groups], axis=0)

    def estimate(self, run: Run) -> tuple[Estimate, float]:
        """The mean distance and its baseline."""
        estimate = run.bootstrap.estimate(self.mean_distance(self.distance), bounds=NON_NEGATIVE, among=self.used)
        return estimate, float(defined_mean(self.mean_distance(self.shuffled_distance)))


class AssigningMetric(PartMetric):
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

    def _check_set(self, run: Run, concept_set: ConceptSet) -> None:
        super()._check_set(run, concept_set)
        if self.diagonal == "box":
            self._require(run, "boxes")

    def _assignment(self, run: Run, encoder: Encoder) -> Steps[Assignment]:
        def assign() -> Steps[Assignment]:
            parts: list[Steps[Any]] = [read_landmarks(run), read_peaks(run, encoder)]
            landmarks, (cells, _) = yield from run.together(parts)
            return self._assign(run, encoder, landmarks, cells)

        return run.once(
            ("assignment", encoder, self.geometry, self.jump, self.centre, self.diagonal, self.min_images), assign
        )

    def _cell_geometry(self, run: Run, encoder: Encoder, size: tuple[int, int]) -> tuple[str, Array, Array]:
        """Its name, and jump and centre as (x, y)."""
        if self.jump is not None:
            return "given", np.full(2, self.jump), np.full(2, self.centre)
        if self.geometry == "receptive_field" and (axes := receptive_field(run.network, encoder.site)):
            return self.geometry, np.array([axes[1].jump, axes[0].jump]), np.array([axes[1].centre, axes[0].centre])
        jump = np.divide(size, run.network.layout(encoder.site).grid_xy)
        return "cells", jump, jump / 2

    def _assign(self, run: Run, encoder: Encoder, landmarks: Landmarks, cells: Array) -> Assignment:
        geometry, jump, centre = self._cell_geometry(run, encoder, landmarks.size)
        points = cell_points(cells, run.network.layout(encoder.site).grid_xy[0], jump, centre)
        count, weights = len(cells), run.bootstrap.weights
        scale = np.ones((count, 1, 2)) if self.diagonal == "input" else landmarks.scale[:, None]
        if self.diagonal == "box":
            sizes = np.array([run.data.box_at(sample)[2:] for sample in range(count)])
        else:
            sizes = np.tile(landmarks.size if self.diagonal == "input" else landmarks.original.mean(0), (count, 1))

        landmark, distance = np.full((len(weights), encoder.count), -1), np.full((len(weights), encoder.count), np.nan)
        shuffled_landmark, shuffled_distance = landmark[:SHUFFLES].copy(), distance[:SHUFFLES].copy()
        images, used = np.zeros(encoder.count, np.int64), np.zeros(count, bool)
        groups = list(class_groups(encoder, run.data))
        for group in (group for group in groups if len(group.samples)):
            rows, truth = group.samples, landmarks.points[group.samples] / scale[group.samples]
            used[rows] = True
            pieces = -(-len(group.concepts) * max(len(rows), len(weights)) * truth.shape[1] // _VALUES_AT_ONCE)
            for concepts in np.array_split(group.concepts, min(pieces, len(group.concepts))):
                own = points[np.ix_(rows, concepts)]
                distances = part_distance(own / scale[rows], truth, size=sizes[rows])
                defined = ~np.isnan(distances)
                means = ratio(
                    np.tensordot(weights[:, rows], np.nan_to_num(distances), 1),
                    np.tensordot(weights[:, rows], defined, 1),
                )
                landmark[:, concepts], distance[:, concepts] = nearest(
                    np.where(defined.sum(0) >= self.min_images, means, np.nan)
                )
                images[concepts] = defined.sum(0)[np.arange(len(concepts)), landmark[0, concepts]] * (
                    landmark[0, concepts] >= 0
                )
                for shuffle in range(SHUFFLES):
                    moved = own[run.random("shuffle points", group.name, shuffle).permutation(len(rows))]
                    found = assign_landmarks(
                        part_distance(moved / scale[rows], truth, size=sizes[rows]), min_images=self.min_images
                    )
                    shuffled_landmark[shuffle, concepts], shuffled_distance[shuffle, concepts] = found

        warnings = landmarks.warnings
        if geometry == "cells" and self.geometry != "cells":
            warnings.append(
                f"Jump and centre could not be derived for {encoder.site}, so the centres of an even grid are used."
            )
        if flat := sum(int((cells[np.ix_(group.samples, group.concepts)] < 0).sum()) for group in groups):
            warnings.append(f"Left out {count_of(flat, 'flat map')}: a flat map has no location.")
        if lost := int((landmark[0] < 0).sum()):
            warnings.append(
                f"Left out {count_of(lost, 'concept')} with no landmark visible in {self.min_images} of their images."
            )
        conventions = {
            "geometry": geometry,
            "jump": jump.tolist(),
            "centre": centre.tolist(),
            "diagonal": self.diagonal,
        }
        conventions |= {
            "assignment": "smallest mean distance",
            "min_images": self.min_images,
            "baseline": "points shuffled among images",
        }
        return Assignment(
            groups,
            landmark,
            distance,
            shuffled_landmark,
            shuffled_distance,
            images,
            points,
            landmarks,
            used,
            conventions,
            warnings,
        )
