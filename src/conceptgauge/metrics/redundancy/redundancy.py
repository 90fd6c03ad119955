"""Redundancy: how many of a class's prototypes repeat another one's landmark."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import pad

from conceptgauge.core import Context, Dots, Encoder, Grid, Outcome, Sampling, Score, Steps, as_floats, ratio
from conceptgauge.metrics.localisation.assignment import AssigningMetric, Assignment
from conceptgauge.metrics.localisation.draws import SHUFFLES, split_off_chance
from conceptgauge.metrics.localisation.landmarks import parts_of
from conceptgauge.metrics.localisation.peaks import ConceptClass
from conceptgauge.metrics.shared.linear_predictor import Usage
from conceptgauge.utilities.tensors import on_device

_MEANING = "The share of a class's concepts that repeat another one's landmark."
_ARBITRARY = "The part distance is no better than its baseline, so the landmarks behind this score may be arbitrary."
_UNMOVED = "Shuffling the peaks changes nothing here, and they do not follow the landmarks from image to image."
_BASELINE = "a random landmark for a concept that follows its own, else points shuffled among images"
_CAPTION = "How many of a class's concepts sit on each landmark. A count above 1 is redundant."
_CHARTS = (
    Dots(label="class", value="redundancy", axis="redundancy", baseline_name="landmarks by chance"),
    Grid(table="landmarks", row="class", column="landmark", count="count", members="concepts", caption=_CAPTION),
)


def redundancy(landmarks: Tensor) -> Tensor:
    """1 - distinct landmarks / prototypes, from ... x prototypes of one class. One without a landmark has -1."""
    prototypes = (landmarks >= 0).sum(-1)
    rising = pad(landmarks, (1, 0), value=-1).sort().values
    distinct = rising.diff().count_nonzero(-1)  # each step up from -1 is another landmark
    return 1 - ratio(distinct, prototypes)


class Redundancy(AssigningMetric):
    """The share of a class's prototypes that repeat another's landmark: 1 - distinct landmarks / prototypes.

    It is averaged over the classes. Concepts without classes form one. Each prototype has the landmark that
    `part_distance` assigns to it. By chance, a prototype that follows its landmark follows a random one, and any
    other has its peaks shuffled among the images.

    Examples:
        >>> report = cg.testing.toy_case().evaluate(cg.Redundancy())
        >>> list(report["redundancy"].extra_tables)
        ['landmarks']
    """

    name: ClassVar[str] = "redundancy"
    dimension: ClassVar[int] = 3

    merge_sides: bool = False
    """Count a left and a right part as one landmark."""

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        assignment = yield from self._assignment(context, encoder)
        usage = assignment.usage
        classes = [own for own in assignment.classes if len(own.used(usage))] or assignment.classes
        part_of, part_names = parts_of(context.data.landmark_names, merge_sides=self.merge_sides)
        # draws x concepts. The added last entry keeps -1, no landmark, as it is.
        parts = torch.tensor([*part_of, -1], device=context.device)[self._landmarks(context, assignment)]
        by_draw = torch.stack([redundancy(parts[:, own.used(usage)]) for own in classes], 1)
        draws, chance = split_off_chance(by_draw)
        names = [own.name for own in classes]
        images = [len(own.samples) for own in classes]
        by_class = Score(
            "redundancy",
            draws,
            Sampling(images, images),
            for_each=names,
            chance=chance,
            bounds=(0, 1),
            better="lower",
            meaning=_MEANING,
            undefined=assignment.distance.undefined,
        )

        # A class with more prototypes than there are landmarks must repeat some.
        prototypes = torch.stack([(parts[0, own.used(usage)] >= 0).sum() for own in classes])
        floors = (1 - ratio(len(part_names), prototypes)).clamp(min=0)
        floor = float(floors.nanmean()) if prototypes.any() else None
        meaning = f"{_MEANING} It cannot fall below {float(floors.nanmean()):.2f} here."
        mean = by_class.mean("redundancy", meaning, assignment.distance.sampling)
        columns = {"class": names, **by_class.columns("redundancy"), "floor": floors, "prototypes": prototypes}
        columns["low"] = columns["low"].clip(min=as_floats(floors))

        warnings = list(assignment.warnings)
        distance = assignment.distance.result
        if context.intervals and distance.value is not None and not distance.beats_baseline:
            warnings.append(_ARBITRARY)
            if np.allclose(mean.baseline.band or np.nan, mean.value):
                mean = replace(mean, chance=replace(mean.baseline, obstacle=_UNMOVED))
        conventions = {"merge_sides": self.merge_sides, "floor": floor, "baseline": _BASELINE}
        return Outcome(
            title="Redundancy",
            scores=[replace(mean, bounds=(floor or 0, 1))],
            columns=columns,
            extra_tables={"landmarks": _sharing_table(encoder, classes, usage, parts[0].tolist(), part_names)},
            charts=_CHARTS,
            warnings=warnings,
            conventions=assignment.conventions | conventions,
        )

    def _landmarks(self, context: Context, assignment: Assignment) -> Tensor:
        """draws x concepts: each one's landmark under the resamples, and then by chance.

        Where objects have one pose, a shuffled peak stays nearest to its own landmark, so shuffling alone would give
        any set of good prototypes its own redundancy as chance.
        """
        nearest = assignment.nearest
        if not assignment.distance.result.beats_baseline:
            return nearest.landmark
        follows = (nearest.mean[0] < nearest.mean[-SHUFFLES:]).all(0)
        is_visible = assignment.landmarks.points[..., 0].isfinite()
        landmarks = nearest.landmark.clone()
        for own in assignment.classes:
            followers = own.concepts[follows[own.concepts]]
            candidates = (is_visible[:, own.samples].sum(1) >= self.min_images).nonzero()[:, 0]
            if len(followers):
                picks = context.random("landmarks", own.name).integers(len(candidates), size=(SHUFFLES, len(followers)))
                landmarks[-SHUFFLES:, followers] = candidates[on_device(picks, context.device)]
        return landmarks


def _sharing_table(
    encoder: Encoder, classes: list[ConceptClass], usage: Usage, parts: list[int], names: list[str]
) -> pd.DataFrame:
    """Which of a class's concepts sit on each landmark."""
    rows = []
    for own in classes:
        members: dict[int, list[str]] = {}
        for concept in own.used(usage).tolist():
            members.setdefault(parts[concept], []).append(encoder.names[concept])
        for part in sorted(members.keys() - {-1}):
            rows.append((own.name, names[part], len(members[part]), "; ".join(members[part])))
    return pd.DataFrame(rows, columns=["class", "landmark", "count", "concepts"])
