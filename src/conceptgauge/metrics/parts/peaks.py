"""Where each concept's map peaks and where the landmarks are: what all the part metrics start from."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from conceptgauge.arrays import Array
from conceptgauge.concepts.base import ConceptSet
from conceptgauge.concepts.encoder import Encoder
from conceptgauge.data.dataset import Data
from conceptgauge.engine.passes import Batch, Pass, Steps
from conceptgauge.engine.run import Run
from conceptgauge.engine.state import Rows
from conceptgauge.errors import InputError, count_of
from conceptgauge.metrics.base import Metric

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
        text = (
            f"Left out {count_of(self.cropped_out, 'visible landmark')} that fell outside the network's input. "
            'If a centre crop cut them off, set resize = "stretch".'
        )
        return [text] if self.cropped_out else []


@dataclass(frozen=True, eq=False)
class Group:
    """The concepts of one class, and the samples that they are scored on."""

    name: str
    concepts: Array
    samples: Array


class PartMetric(Metric):
    annotations: ClassVar[tuple[str, ...]] = ("landmarks",)

    def _check_set(self, run: Run, concept_set: ConceptSet) -> None:
        concept_set.require_maps(self.name)
        encoder = concept_set.known(run)
        if encoder is None or encoder.classes is None:
            return
        self._require(run, "labels")
        names = run.data.class_names
        if names and encoder.classes.max() >= len(names):
            raise InputError(
                f"{concept_set} has the class {encoder.classes.max()}, but the data's are 0 to {len(names) - 1}."
            )
        if not run.data.is_dataset and not any(len(group.samples) for group in class_groups(encoder, run.data)):
            raise InputError(
                f"No sample belongs to a class of {concept_set}. Its `classes` must count from 0, as labels do."
            )


def class_groups(encoder: Encoder, data: Data) -> Iterator[Group]:
    classes = np.full(encoder.count, -1) if encoder.classes is None else np.maximum(encoder.classes, -1)
    labels = data.labels
    for label in np.unique(classes).tolist():
        samples = np.arange(len(data)) if label < 0 else np.flatnonzero(labels == label)
        yield Group("all" if label < 0 else data.class_name(label), np.flatnonzero(classes == label), samples)


def read_landmarks(run: Run) -> Steps[Landmarks]:
    data = run.data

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

    return run.once("landmarks", read)


def peak_cells(maps: Tensor) -> Tensor:
    """The row-major index of each map's first maximum; -1 for a flat map."""
    flat = maps.flatten(-2)
    highest, lowest = flat.amax(-1, keepdim=True), flat.amin(-1)
    places = torch.arange(flat.shape[-1], device=flat.device, dtype=torch.int32)
    first = torch.where(flat == highest, places, flat.shape[-1]).amin(-1)
    return torch.where(highest[..., 0] > lowest, first, -1)


def read_peaks(run: Run, encoder: Encoder) -> Steps[tuple[Array, Array]]:
    """samples x concepts: each map's peak cell, and its value there."""

    def update(batch: Batch) -> dict[str, Rows]:
        maps = encoder.maps(batch.trace)
        return {"cells": Rows(peak_cells(maps)), "heights": Rows(maps.amax((2, 3)))}

    def read() -> Steps[tuple[Array, Array]]:
        state = yield Pass(run.data, update, encoder.needs)
        return state["cells"], state["heights"]

    return run.once(("peaks", encoder), read)


def merged_sides(names: list[str]) -> tuple[Array, list[str]]:
    """For each landmark, the index of its name without 'left' or 'right'; and those names."""
    plain = [
        " ".join(
            word for word in name.replace("_", " ").replace("-", " ").split() if word.lower() not in ("left", "right")
        )
        or name
        for name in names
    ]
    distinct = list(dict.fromkeys(plain))
    return np.array([distinct.index(name) for name in plain]), distinct
