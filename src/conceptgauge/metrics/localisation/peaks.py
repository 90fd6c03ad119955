"""Where a concept's map peaks, and on which samples that counts: what all the part metrics start from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from conceptgauge.core import Batch, Best, ConceptSet, Context, Encoder, InputError, Metric, Pass, Rows, Steps, exact
from conceptgauge.metrics.shared.linear_predictor import Usage, linear_weights
from conceptgauge.metrics.shared.upsampling import enlarge
from conceptgauge.utilities.tensors import blocks, on_device


def peak_cells(maps: Tensor) -> Tensor:
    """The row-major index of each map's first maximum; -1 for a flat map."""
    values = maps.flatten(-2)
    highest, cells = values.max(-1)
    return cells.int().where(highest > values.amin(-1), -1)


def cell_points(cells: Tensor, columns: int, jump: Any = 1, centre: Any = 0) -> Tensor:
    """... x 2: (x, y) = (column, row) * jump + centre of row-major cell indices; NaN for -1."""
    places = exact(torch.stack([cells % columns, cells // columns], dim=-1))
    points = places * exact(jump, cells.device) + exact(centre, cells.device)
    return points.where(cells[..., None] >= 0, torch.nan)


def enlarged_peaks(encoder: Encoder, batch: Batch, maps: Tensor) -> Tensor:
    """samples x concepts: the peak pixel of each bicubically enlarged map; -1 if flat or of another class."""
    width, height = batch.data.frame(0).size
    is_scored = peak_cells(maps) >= 0
    if encoder.classes is not None:
        is_own = (encoder.classes < 0) | batch.data.in_classes(encoder.classes.clip(0), batch.samples)
        is_scored &= on_device(is_own, maps.device)
    peaks = torch.full_like(is_scored, -1, dtype=torch.int32)
    samples, concepts = is_scored.nonzero().T
    for some in blocks(len(samples), 4 * height * width, maps.device):  # small enough to be read from a cache
        enlarged = enlarge(maps[samples[some], concepts[some]], (height, width), "bicubic")
        row = enlarged.amax(2).argmax(1)  # far faster than one argmax over all pixels
        column = enlarged[torch.arange(len(row), device=row.device), row].argmax(1)
        peaks[samples[some], concepts[some]] = (row * width + column).int()
    return peaks


def read_peaks(context: Context, encoder: Encoder, *, enlarged: bool = False) -> Steps[Tensor]:
    """samples x concepts: each map's peak cell, or its `enlarged` peak, in a pass that the metrics share."""

    def update(batch: Batch) -> dict[str, Rows]:
        maps = encoder.maps(batch)
        return {"peaks": Rows(enlarged_peaks(encoder, batch, maps) if enlarged else peak_cells(maps))}

    def read() -> Steps[Any]:
        state = yield Pass(context.data, update, encoder.needs)
        return state.tensors["peaks"]

    return context.work.once(("peaks", encoder, enlarged), read)


def strongest_images(
    context: Context, encoder: Encoder, count: int, scored: Callable[[Batch], tuple[Tensor, Tensor]]
) -> Steps[Any]:
    """The merged `Best` of each batch's scores and payloads. A group gives only its strongest image."""
    groups = context.data.groups
    if groups is not None:  # they may be texts, and a device takes only numbers
        groups = np.unique(groups, return_inverse=True)[1]

    def update(batch: Batch) -> dict[str, Best]:
        return {"best": Best(*scored(batch), count, groups=None if groups is None else groups[batch.samples])}

    state = yield Pass(context.data, update, encoder.needs)
    return state.tensors["best"]


@dataclass(frozen=True, eq=False)
class ConceptClass:
    """The indices of one class's concepts, and of the samples that they are scored on."""

    name: str
    concepts: Tensor
    samples: Tensor

    def used(self, usage: Usage) -> Tensor:
        """The indices of its concepts that are in use."""
        return self.concepts[usage.is_used[self.concepts]]


def concept_classes(context: Context, encoder: Encoder) -> list[ConceptClass]:
    """A class's concepts are scored on the samples that have that label, and those of no class on all."""
    data = context.data
    owners = np.full(encoder.count, -1) if encoder.classes is None else np.maximum(encoder.classes, -1)
    classes = []
    for owner in np.unique(owners).tolist():
        name, is_member = "all", np.ones(len(data), bool)
        if owner >= 0:
            name, is_member = data.class_name(owner), data.in_classes([owner])
        masks = (owners == owner, is_member)
        classes.append(ConceptClass(name, *(on_device(np.flatnonzero(mask), context.device) for mask in masks)))
    return classes


class PartMetric(Metric):
    """A metric that compares the peaks of maps with landmarks."""

    annotations: ClassVar[tuple[str, ...]] = ("landmarks",)
    depends_on: ClassVar = {"concept_sign": "A concept is located where its map is highest."}

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        concept_set.require_maps(self.name)
        encoder = concept_set.known
        if encoder is None:
            return
        weights = linear_weights(context, encoder)
        if weights is not None and not weights.any():
            raise InputError(f"{self.name} counts the concepts in use, and the predictor of {concept_set} uses none.")
        if encoder.classes is None:
            return
        data = context.data
        context.require.annotation(self.name, "labels")
        first_labels = data.labels_at(np.zeros(1, np.int64))
        if context.task.name == "regression":
            raise InputError(f"{self.name}: {concept_set} has `classes`, and the task 'regression' has none.")
        classes = first_labels.shape[1] if first_labels.ndim == 2 else len(data.class_names or ())
        highest = encoder.classes.max()
        if classes and highest >= classes:
            raise InputError(f"{concept_set} has the class {highest}, but the data's are 0 to {classes - 1}.")
        if not data.is_dataset and not any(len(own.samples) for own in concept_classes(context, encoder)):
            raise InputError(
                f"No sample belongs to a class of {concept_set}. Its `classes` must count from 0, as labels do."
            )
