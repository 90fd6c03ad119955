"""A class's output when each concept's score is scaled: what Sobol indices, deletion and insertion share."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal, TypeAlias

import torch
from torch import Tensor

from conceptgauge.core import (
    Batch,
    ConceptSet,
    Context,
    Contribution,
    Encoder,
    Head,
    InputError,
    LinearDecoder,
    Metric,
    Needs,
    Pass,
    State,
    Steps,
)
from conceptgauge.metrics.influence.decoding import bound_head
from conceptgauge.metrics.influence.least_squares import LeastSquares

Masked: TypeAlias = Callable[[Tensor], Tensor]
"""From masks (versions x samples x concepts) to the explained target's output (versions x samples)."""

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
    outputs needs one."""
    output: Literal["logit", "probability"] = "logit"
    """What is followed. For a regression, `logit` is the output itself."""

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        context.task.require(self.name, self.output)
        if self.target is None:
            context.task.require_explained(self.name, "Choose one with `target`.")
        else:
            context.task.index(self.target)
        if self.decoder == "own" and not concept_set.has_decoder:
            raise InputError(f"{self.name}: {concept_set} has no decoder of its own. Use decoder='linear'.")
        if self.decoder == "linear" or not concept_set.has_decoder:
            context.require.fit_data(f"The decoder that {self.name} needs for {concept_set}")
        context.model.head(concept_set.layer)

    def _followed(self, context: Context) -> str:
        """What a sentence calls the quantity."""
        if context.task.has_probabilities:
            return f"class's {self.output}"
        return "output"

    def _conventions(self, encoder: Encoder) -> dict[str, Any]:
        return {
            "decoder": "own" if self.decoder != "linear" and encoder.coder.decoder else "linear",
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
        if decoder is None or self.decoder == "linear":
            decoder = (yield from LeastSquares.fit(context, encoder)).decoder()
        folded = _folded(decoder, head)

        def with_masks(batch: Batch) -> dict[str, Contribution]:
            codes = encoder.codes(batch)
            means = codes.mean()
            targets = task.explained(batch.outputs)
            if self.target is not None:
                targets = torch.full_like(targets, task.index(self.target))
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
        state: State = yield Pass(context.data, with_masks, needs, inputs=head.needs_inputs)
        return state


def _folded(decoder: Callable[[Tensor], Tensor], head: Head) -> LinearDecoder | None:
    """From mean codes straight to the outputs, if both the decoder and the head are linear."""
    if not isinstance(decoder, LinearDecoder) or head.affine is None:
        return None
    offset = decoder(torch.zeros_like(decoder.basis[:, 0]))
    return LinearDecoder(decoder.basis @ head.affine.weight, offset @ head.affine.weight + head.affine.bias)
