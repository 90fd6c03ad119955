"""A class's output when each concept's score is scaled: what Sobol indices, deletion and insertion share."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal, TypeAlias

import torch
from torch import Tensor
from torch.nn.functional import pad

from conceptgauge.core import (
    Batch,
    ConceptSet,
    Context,
    Contribution,
    Encoder,
    InputError,
    LinearDecoder,
    Metric,
    Needs,
    Pass,
    State,
    Steps,
)
from conceptgauge.metrics.influence.active import Slots
from conceptgauge.metrics.influence.decoding import bound_head
from conceptgauge.metrics.influence.least_squares import LeastSquares, check_least_squares
from conceptgauge.models.heads import Head
from conceptgauge.models.tasks import Task
from conceptgauge.utilities.tensors import blocks

Masked: TypeAlias = Callable[[Tensor], Tensor]
"""From masks (versions x samples x the first slots), or groups of such, to the explained target's output."""
MaskedUpdate: TypeAlias = Callable[[Batch, Tensor, Slots, Masked], dict[str, Contribution]]
"""A pass's update that also receives each sample's explained target, its slots, and the function of masks."""


class MaskingMetric(Metric):
    """A metric of one target's output while the concepts' codes are scaled."""

    dimension: ClassVar[int] = 4
    needs_model: ClassVar[bool] = True

    decoder: Literal["auto", "own", "linear"] = "auto"
    """The way back to the layer. `auto` is the concepts' own decoder if they have one, else least squares on
    fit_data."""
    target: int | str | None = None
    """The class whose output is followed. Default: each sample's highest output. A regression with several
    outputs needs one. Under `next_token` it is a token, whose output after the text's last is followed."""
    output: Literal["logit", "probability"] = "logit"
    """What is followed. Under a softmax, `logit` is measured from the mean of all logits, which no prediction depends
    on. For a regression, it is the output itself."""

    @property
    def depends_on(self) -> Mapping[str, str]:
        return {"layer_shift": "A concept is scaled towards 0, so it matters where its 0 lies."}

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        context.task.require(self.name, self.output)
        if self.target is None:
            context.task.require_explained(self.name, "Choose one with `target`.")
        else:
            context.task.index(self.target)
        if self.decoder == "own" and not concept_set.reconstructs:
            raise InputError(f"{self.name}: {concept_set} has no decoder of its own. Use decoder='linear'.")
        if self.decoder == "linear" or not concept_set.reconstructs:
            check_least_squares(self.name, concept_set, "Give it a decoder of its own, and use that.")
            context.require.fit_data(f"The decoder that {self.name} needs for {concept_set}")
        context.model.head(concept_set.layer)

    def _followed(self, context: Context) -> str:
        """What a sentence calls the quantity."""
        quantity: str = self.output
        if self.output == "logit" and _has_softmax(context.task):
            quantity = "centred logit"
        if context.task.name == "next_token":
            return f"next token's {quantity}"
        if context.task.has_probabilities:
            return f"class's {quantity}"
        return "output"

    def _conventions(self, encoder: Encoder) -> dict[str, Any]:
        return {
            "decoder": "own" if self.decoder != "linear" and encoder.coder.reconstructs else "linear",
            "output": self.output,
            "softmax_logits": "centred",
            "target": "predicted class" if self.target is None else self.target,
        }

    def _masked_pass(
        self, context: Context, encoder: Encoder, update: MaskedUpdate, *, keeps_residual: bool = False
    ) -> Steps[State]:
        """With `keeps_residual`, the part of the layer that the concepts do not give back stays in it."""
        task, head = context.task, context.model.head(encoder.layer)
        fitted = None
        if self.decoder == "linear" or not encoder.coder.reconstructs:
            fitted = (yield from LeastSquares.fit(context, encoder)).decoder()
        folded = _folded(fitted or encoder.coder.decoder, head, task)

        def with_masks(batch: Batch) -> dict[str, Contribution]:
            targets = context.task.explained(batch.outputs)
            if self.target is not None:
                targets = torch.full_like(targets, context.task.index(self.target))
            slots = Slots.of(context, batch, encoder)
            size = batch.outputs.numel() if folded else batch.features(encoder.layer).values.numel()

            residual: Tensor | float = 0.0
            if folded:
                offsets = _centred(task, batch.outputs) if keeps_residual else torch.as_tensor(folded.offset)
                offsets = offsets.expand_as(batch.outputs)
            elif keeps_residual:
                whole = _decoded(batch, encoder, fitted, slots, torch.ones_like(slots.means)[None])
                residual = batch.features(encoder.layer).values - whole

            def followed(masks: Tensor) -> Tensor:
                if folded is None:
                    layer = _decoded(batch, encoder, fitted, slots, masks) + residual
                    outputs = _centred(task, bound_head(head, encoder, batch)(layer))
                else:
                    basis = folded.basis[slots.concepts] if encoder.coder.is_sparse else folded.basis
                    outputs = ((masks * slots.means).transpose(0, 1) @ basis).transpose(0, 1) + offsets
                return task.followed(outputs, self.output).take_along_dim(targets[None, :, None], 2)[..., 0]

            def masked(masks: Tensor) -> Tensor:
                masks = masks.to(slots.means.dtype)
                if further := slots.means.shape[1] - masks.shape[-1]:
                    masks = pad(masks, (0, further), value=1)
                if folded and keeps_residual:  # the offsets hold every concept once already
                    masks = masks - 1
                if folded and self.output == "logit":  # the other targets are not needed
                    effects = slots.means * folded.basis[slots.concepts, targets[:, None]]
                    return (masks * effects).sum(-1) + offsets.gather(1, targets[:, None])[:, 0]
                # Every group runs in the same blocks, so that a mask that changes nothing changes no rounding either.
                parts = []
                for group in masks.reshape(-1, *masks.shape[-3:]):
                    parts += [followed(group[block]) for block in blocks(len(group), size, masks.device)]
                return torch.cat(parts).view(masks.shape[:-1])

            return update(batch, targets, slots, masked)

        needs = encoder.needs | Needs(outputs=True)
        state: State = yield Pass(context.data, with_masks, needs, inputs=head.needs_inputs)
        return state


def _has_softmax(task: Task) -> bool:
    return task.count > 1 and (task.has_one_class or task.name == "next_token")


def _centred(task: Task, outputs: Tensor) -> Tensor:
    """... x targets, without what a softmax ignores."""
    if _has_softmax(task):
        return outputs - outputs.mean(-1, keepdim=True)
    return outputs


def _decoded(batch: Batch, encoder: Encoder, fitted: LinearDecoder | None, slots: Slots, masks: Tensor) -> Tensor:
    """versions x samples x positions x channels: the layer as the scaled codes give it."""
    if not encoder.coder.is_sparse:
        decoder = fitted or encoder.coder.decoder
        assert decoder is not None
        return decoder(masks[:, :, None] * encoder.codes(batch).values)
    features, codes = batch.features(encoder.layer), encoder.sparse_codes(batch)
    positions, activations = features.is_valid.nonzero(as_tuple=True), features.valid()
    versions = features.values.repeat(len(masks), 1, 1, 1)
    for version, mask in zip(versions, masks, strict=True):
        scaled = codes.with_values(codes.values * mask[slots.of_codes])
        version[positions] = fitted(scaled) if fitted else encoder.coder.decode_rows(scaled, activations)
    return versions


def _folded(decoder: Callable[[Tensor], Tensor] | None, head: Head, task: Task) -> LinearDecoder | None:
    """From mean codes straight to the centred outputs, if both the decoder and the head are linear."""
    if not isinstance(decoder, LinearDecoder) or head.affine is None:
        return None
    weight, bias = _centred(task, head.affine.weight), _centred(task, head.affine.bias)
    offset = decoder(torch.zeros_like(decoder.basis[:, 0]))
    return LinearDecoder(decoder.basis @ weight, offset @ weight + bias)
