"""Where each concept's map peaks and where the landmarks are: what all the part metrics start from."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from conceptgauge.core import Batch, ConceptSet, Context, Data, Encoder, InputError, Metric, Pass, Rows, Steps
from conceptgauge.errors import count_of
from conceptgauge.metrics.localisation.formulas import peak_cells
from conceptgauge.metrics.shared.linear_predictor import Usage
from conceptgauge.utilities.arrays import Array, as_array

SHUFFLES = 20


@dataclass(frozen=True, eq=False)
class Landmarks:
    """`points` is samples x landmarks x 2 in input pixels, NaN if hidden or outside the input.

    `size` is the input's (width, height), `scale` each sample's input pixels for an original pixel, and
    `original` each sample's own (width, height).
    """

    points: Array
    size: tuple[int, int]
    scale: Array
    original: Array
    cropped_out: int

    @property
    def warnings(self) -> list[str]:
        if not self.cropped_out:
            return []
        return [
            f"Left out {count_of(self.cropped_out, 'visible landmark')} that fell outside the network's input. "
            'If a centre crop cut them off, set resize = "stretch".'
        ]


@dataclass(frozen=True, eq=False)
class Group:
    """The concepts of one class, and the samples that they are scored on."""

    name: str
    concepts: Array
    samples: Array

    def shuffles(self, context: Context) -> Iterator[Array]:
        """Permutations of the places of its samples, for the baseline."""
        for shuffle in range(SHUFFLES):
            yield context.random("shuffle points", self.name, shuffle).permutation(len(self.samples))


class PartMetric(Metric):
    """A metric that compares the peaks of maps with landmarks."""

    annotations: ClassVar[tuple[str, ...]] = ("landmarks",)

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        concept_set.require_maps(self.name)
        encoder = concept_set.known
        if encoder is not None and not Usage.of(context, encoder).is_used.any():
            raise InputError(f"{self.name} counts the concepts in use, and the predictor of {concept_set} uses none.")
        if encoder is None or encoder.classes is None:
            return
        data = context.data
        context.require.annotation(self.name, "labels")
        first_labels = data.labels_at(np.zeros(1, np.int64))
        if context.task.name == "regression":
            raise InputError(f"{self.name}: {concept_set} has `classes`, and the task 'regression' has none.")
        classes = first_labels.shape[1] if first_labels.ndim == 2 else len(data.class_names or ())
        if classes and encoder.classes.max() >= classes:
            raise InputError(
                f"{concept_set} has the class {encoder.classes.max()}, but the data's are 0 to {classes - 1}."
            )
        if not data.is_dataset and not class_groups(encoder, data, nonempty=True):
            raise InputError(
                f"No sample belongs to a class of {concept_set}. Its `classes` must count from 0, as labels do."
            )


def class_groups(encoder: Encoder, data: Data, *, nonempty: bool = False) -> list[Group]:
    """A class's concepts are scored on the samples that have that label, and those of no class on all."""
    classes = np.full(encoder.count, -1) if encoder.classes is None else np.maximum(encoder.classes, -1)
    groups = []
    if (classes < 0).any():
        groups.append(Group("all", np.flatnonzero(classes < 0), np.arange(len(data))))
    owners = np.unique(classes[classes >= 0])
    if len(owners):
        for owner, is_member in zip(owners.tolist(), data.in_classes(owners).T, strict=True):
            if is_member.any() or not nonempty:
                groups.append(
                    Group(data.class_name(owner), np.flatnonzero(classes == owner), np.flatnonzero(is_member))
                )
    return groups


def grid_of(encoder: Encoder) -> Array:
    """The columns and rows of the maps, in the order (x, y)."""
    assert encoder.layer.grid is not None
    return np.array(encoder.layer.grid[::-1])


def read_landmarks(context: Context) -> Steps[Landmarks]:
    data = context.data

    def update(batch: Batch) -> dict[str, Rows]:
        frames = [data.frame(sample) for sample in batch.samples.tolist()]
        given = np.stack([data.landmarks_at(sample) for sample in batch.samples.tolist()])
        moved = np.stack([frame.points(points) for frame, points in zip(frames, given, strict=True)])
        lost = (np.isnan(moved).any(2) & ~np.isnan(given).any(2)).sum(1)
        sizes = np.array([(frame.size, frame.scale, frame.original) for frame in frames])
        return {"points": Rows(moved), "lost": Rows(lost), "sizes": Rows(sizes)}

    def read() -> Steps[Landmarks]:
        state = yield Pass(data, update)
        size, scale, original = state["sizes"].transpose(1, 0, 2)
        if np.ptp(size, axis=0).any():
            raise InputError("The part metrics need inputs of one size. Set the data's `size`.")
        return Landmarks(state["points"], (int(size[0, 0]), int(size[0, 1])), scale, original, int(state["lost"].sum()))

    return context.work.once("landmarks", read)


def read_peaks(context: Context, encoder: Encoder) -> Steps[tuple[Array, Array]]:
    """samples x concepts: each map's peak cell, and its value there."""

    def update(batch: Batch) -> dict[str, Rows]:
        maps = encoder.maps(batch)
        return {"cells": Rows(peak_cells(as_array(maps))), "heights": Rows(maps.amax((2, 3)))}

    def read() -> Steps[tuple[Array, Array]]:
        state = yield Pass(context.data, update, encoder.needs)
        return state["cells"], state["heights"]

    return context.work.once(("peaks", encoder), read)


def parts_of(landmark_names: list[str], *, merge_sides: bool) -> tuple[Array, list[str]]:
    """Each landmark's part, and the parts' names. With `merge_sides`, 'left' and 'right' are dropped from them."""
    if not merge_sides:
        return np.arange(len(landmark_names)), landmark_names
    names = []
    for name in landmark_names:
        words = name.replace("_", " ").replace("-", " ").split()
        names.append(" ".join(word for word in words if word.lower() not in ("left", "right")) or name)
    distinct = list(dict.fromkeys(names))
    return np.array([distinct.index(name) for name in names]), distinct


def named(indices: Array, names: list[str]) -> list[str | None]:
    """For a table: the name at each index, and None for a negative one."""
    return [names[index] if index >= 0 else None for index in indices]
