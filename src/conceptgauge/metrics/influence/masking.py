"""A class's output when each concept's score is scaled: what Sobol indices, deletion and insertion share."""

from collections.abc import Callable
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
from conceptgauge.metrics.influence.active import ActiveLatents
from conceptgauge.metrics.influence.decoding import bound_head
from conceptgauge.metrics.influence.least_squares import LeastSquares, check_least_squares
from conceptgauge.models.heads import Head

Masked: TypeAlias = Callable[[Tensor], Tensor]
"""From masks (versions x samples x concepts) to the explained target's output (versions x samples).

For sparse codes the last axis has each sample's own `ActiveLatents`. Those beyond its length stay as they are.
"""

_VALUES_AT_ONCE = 2**22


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
    """What is followed. For a regression, `logit` is the output itself."""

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
        if context.task.name == "next_token":
            return f"next token's {self.output}"
        if context.task.has_probabilities:
            return f"class's {self.output}"
        return "output"

    def _conventions(self, encoder: Encoder) -> dict[str, Any]:
        return {
            "decoder": "own" if self.decoder != "linear" and encoder.coder.reconstructs else "linear",
            "output": self.output,
            "target": "predicted class" if self.target is None else self.target,
        }

    def _masked_pass(
        self, context: Context, encoder: Encoder, update: Callable[[Batch, Tensor, Masked], dict[str, Contribution]]
    ) -> Steps[State]:
        """`update` also receives each sample's explained target, and the function of masks."""
        task = context.task
        head = context.model.head(encoder.layer)
        decoder = encoder.coder.decoder
        is_fitted = self.decoder == "linear" or not encoder.coder.reconstructs
        if is_fitted:
            decoder = (yield from LeastSquares.fit(context, encoder)).decoder()
        folded = _folded(decoder, head)

        def with_sparse_masks(batch: Batch) -> dict[str, Contribution]:
            targets = self._targets(context, batch)
            features = batch.features(encoder.layer)
            activations = features.valid()
            active = ActiveLatents.of(batch, encoder)
            means = torch.as_tensor(active.totals).to(activations) / features.is_valid.sum(1, keepdim=True).clamp(min=1)

            def outputs_under(mask: Tensor) -> Tensor:
                if folded:
                    return torch.einsum("sl,slt->st", mask * means, folded.basis[active.latents]) + folded.offset
                codes = active.scaled(mask)
                if isinstance(decoder, LinearDecoder):
                    rows = decoder(codes)
                else:
                    rows = encoder.coder.decode_rows(codes, activations)
                return bound_head(head, encoder, batch)(features.values.index_put((features.is_valid,), rows))

            def masked(masks: Tensor) -> Tensor:
                masks = pad(masks.to(means.dtype).to(means.device), (0, means.shape[1] - masks.shape[2]), value=1)
                if folded and self.output == "logit":  # the other targets are not needed
                    effects = means * folded.basis[torch.as_tensor(active.latents), targets[:, None]]
                    return (masks * effects).sum(2) + torch.as_tensor(folded.offset)[targets]
                followed = [
                    task.followed(outputs_under(mask), self.output).gather(1, targets[:, None]) for mask in masks
                ]
                return torch.stack(followed)[..., 0]

            return update(batch, targets, masked)

        def with_masks(batch: Batch) -> dict[str, Contribution]:
            codes = encoder.codes(batch)
            means = codes.mean()
            targets = self._targets(context, batch)
            assert decoder is not None
            versions_at_once = max(_VALUES_AT_ONCE // batch.features(encoder.layer).values.numel(), 1)

            def masked(masks: Tensor) -> Tensor:
                masks = masks.to(means.dtype).to(means.device)
                if folded and self.output == "logit":  # the other targets are not needed
                    return (masks * (means * folded.basis.T[targets])).sum(2) + torch.as_tensor(folded.offset)[targets]
                if folded:
                    outputs = folded(masks * means)
                else:
                    rest = bound_head(head, encoder, batch)
                    pieces = masks[:, :, None].split(versions_at_once)
                    outputs = torch.cat([rest(decoder(piece * codes.values)) for piece in pieces])
                return task.followed(outputs, self.output)[:, torch.arange(len(targets)), targets]

            return update(batch, targets, masked)

        needs = encoder.needs | Needs(outputs=True)
        of_batch = with_sparse_masks if encoder.coder.is_sparse else with_masks
        state: State = yield Pass(context.data, of_batch, needs, inputs=head.needs_inputs)
        return state

    def _targets(self, context: Context, batch: Batch) -> Tensor:
        targets = context.task.explained(batch.outputs)
        if self.target is None:
            return targets
        return torch.full_like(targets, context.task.index(self.target))


def _folded(decoder: Callable[[Tensor], Tensor] | None, head: Head) -> LinearDecoder | None:
    """From mean codes straight to the outputs, if both the decoder and the head are linear."""
    if not isinstance(decoder, LinearDecoder) or head.affine is None:
        return None
    offset = decoder(torch.zeros_like(decoder.basis[:, 0]))
    return LinearDecoder(decoder.basis @ head.affine.weight, offset @ head.affine.weight + head.affine.bias)
