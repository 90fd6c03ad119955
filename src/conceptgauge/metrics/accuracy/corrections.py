"""What a correction writes into a bottleneck, and how: into its layer, or through the model's own interface."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from conceptgauge.core import Batch, Context, Encoder, InputError, Needs, exact
from conceptgauge.metrics.accuracy.matching import Matching
from conceptgauge.utilities.arrays import Array, as_array
from conceptgauge.utilities.tensors import on_device

_TAIL = 0.05
_TOLERANCE = 0.02  # of the largest output, which leaves room for a run in half precision


def discrete_labels(matching: Matching) -> Array:
    """Which labels are binary or categorical, and have a unit."""
    return as_array(matching.is_scored & (matching.truth.score_types != "continuous"))


class Corrections:
    """The labels and their groups, in the order of the bottleneck's units.

    Attributes:
        values: samples x units; NaN where there is nothing to write.
        group_of_unit: -1 for a unit that is never corrected.
        groups: How many there are.
    """

    def __init__(self, matching: Matching, targets: Tensor, group_of_label: list[int], units: int, scale: str) -> None:
        def by_unit(values: Any, missing: float) -> Tensor:
            given = on_device(values, targets.device)
            placed = given.new_full((*given.shape[:-1], units), missing)
            placed[..., matching.columns[matching.is_scored]] = given[..., matching.is_scored]
            return placed

        self.values = by_unit(targets, torch.nan)
        self.group_of_unit = by_unit(group_of_label, -1)
        self.groups = int(self.group_of_unit.max()) + 1
        self._is_discrete = by_unit(discrete_labels(matching), False)
        self._undecided = 0.0 if scale == "logit" else 0.5

    def turns_by_uncertainty(self, scores: Tensor) -> Tensor:
        """samples x groups. A group goes by its least sure member, and a tie goes to the first."""
        certainty = (exact(scores) - self._undecided).abs().where(self._is_discrete, torch.inf)
        of_groups = certainty.new_full((len(scores), 1 + self.groups), torch.inf)  # the first is for no group
        of_groups.scatter_reduce_(1, (1 + self.group_of_unit).expand_as(certainty), certainty, "amin")
        return of_groups[:, 1:].argsort(dim=1, stable=True).argsort(1)


def as_logits(targets: Tensor, matching: Matching, scores: Tensor) -> Tensor:
    """The labels, with false and true at the 5th and 95th percentiles of their units' `scores`.

    For a side that is rarer than 10%, in the labels or in the scores, the percentile is the middle of that side.
    A side that a binary concept's logit never takes mirrors the other.
    """
    ordered = scores[:, matching.columns].sort(0).values
    has_sides = on_device(matching.truth.score_types == "binary", targets.device)
    has_sides = has_sides & (scores.min() < 0) & (scores.max() > 0)
    labelled = torch.stack([1 - targets, targets]).nanmean(1).nan_to_num(1)
    predicted = exact(torch.stack([ordered < 0, ordered > 0])).mean(1).where(has_sides, 1)
    low_tail, high_tail = (labelled.minimum(predicted) / 2).clamp(0, _TAIL)
    places = torch.stack([low_tail, 1 - high_tail]) * (len(scores) - 1)  # by hand, since torch.quantile uses float64
    below, above = exact(ordered.gather(0, places.long())), exact(ordered.gather(0, places.ceil().long()))
    low, high = below.lerp(above, places.frac())
    false = torch.where(has_sides & (low > 0), -high, low)
    true = torch.where(has_sides & (high < 0), -low, high)
    is_discrete = on_device(discrete_labels(matching), targets.device)
    return torch.where(is_discrete, false + targets * (true - false), targets)


def through_layer(context: Context, encoder: Encoder, batch: Batch, values: Tensor, mask: Tensor) -> Tensor:
    """versions x samples x targets, if `values` replace the layer's units under each version of the `mask`."""
    features = batch.features(encoder.layer)
    corrected = torch.where(mask, values, features.values[:, 0]).flatten(0, -3)
    if encoder.predictor is not None and not context.has_model:
        outputs: Tensor = encoder.predictor(corrected.flatten(0, 1)).unflatten(0, corrected.shape[:2])
        return outputs
    head = context.model.head(encoder.layer)
    if not head.needs_inputs and head.affine is not None:
        return torch.nn.functional.linear(corrected, head.affine.weight.T, head.affine.bias)
    rest = batch.remembered(head, lambda: head.bind(features, batch.loaded_inputs))
    return rest(corrected[:, :, None])


@dataclass(frozen=True, eq=False)
class Interface:
    """A user's `function(model, inputs, values, mask)`, which runs the whole model."""

    context: Context
    encoder: Encoder
    function: Callable[..., Any]

    def outputs(self, batch: Batch, values: Tensor, mask: Tensor) -> Tensor:
        """The same as `through_layer`. All orders start alike and end alike, and such versions run once."""
        values, mask = values.expand_as(mask).flatten(0, -3), mask.flatten(0, -3)
        written = values.where(mask, torch.inf)
        is_repeat = (written[1:] == written[:-1]).flatten(1).all(1).tolist()
        outputs = [self._call(batch, values[0], mask[0])]
        for version, repeats in enumerate(is_repeat, start=1):
            outputs.append(outputs[-1] if repeats else self._call(batch, values[version], mask[version]))
        return torch.stack(outputs)

    def check(self) -> list[str]:
        """Refuse a function that changes the outputs when nothing is corrected; warn of one that never does."""
        batch = self.context.trial(self.encoder.needs | Needs(outputs=True))
        absent = torch.zeros_like(self.encoder.scores(batch))
        nowhere = absent.bool()
        for values in (absent, absent + 1):
            change = (self._call(batch, values, nowhere) - batch.outputs).abs().max()
            if change > _TOLERANCE * batch.outputs.abs().max():
                raise InputError(
                    "intervention: `intervene` changes the model's outputs although its mask is false everywhere. "
                    "It must correct only where the mask is true, and return the class outputs as the model gives them."
                )
        if torch.equal(self._call(batch, absent, ~nowhere), self._call(batch, absent + 1, ~nowhere)):
            return ["`intervene` gave the same outputs with every concept absent as with every concept present."]
        return []

    def _call(self, batch: Batch, values: Tensor, mask: Tensor) -> Tensor:
        model = self.context.model
        task = self.context.task
        try:
            returned = self.function(model.module, model.prepare(batch.inputs), values.clone(), mask.clone())
        except Exception as error:
            raise InputError(f"intervention: `intervene` failed: {type(error).__name__}: {error}") from error
        if not isinstance(returned, Tensor):
            raise InputError(
                f"intervention: `intervene` must return the class outputs as a tensor; got {type(returned).__name__}."
            )
        shape = (len(values), 1 if task.name == "binary" else task.count)
        if returned.squeeze().shape != torch.empty(shape).squeeze().shape:
            raise InputError(f"intervention: `intervene` must return shape {shape}; got {tuple(returned.shape)}.")
        outputs = task.read(returned.detach().reshape(shape).to(values))
        if not outputs.isfinite().all():
            raise InputError("intervention: `intervene` gave NaN or infinity.")
        return outputs
