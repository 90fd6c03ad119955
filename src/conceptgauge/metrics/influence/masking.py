"""A class's output when each concept's score is scaled: what Sobol indices, deletion and insertion share."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor

from conceptgauge.concepts.base import ConceptSet
from conceptgauge.concepts.coders import LinearDecoder
from conceptgauge.concepts.encoder import Encoder
from conceptgauge.engine.passes import Batch, Pass, Steps
from conceptgauge.engine.run import Run
from conceptgauge.engine.state import Contribution, State
from conceptgauge.errors import InputError
from conceptgauge.metrics.base import Metric
from conceptgauge.metrics.influence.decoding import LeastSquares, score_like
from conceptgauge.models.trace import Needs

Masked = Callable[[Tensor], Tensor]
"""From masks (versions x samples x concepts) to the explained class's output (versions x samples)."""


class MaskingMetric(Metric):
    dimension: ClassVar[int] = 4

    decoder: Literal["auto", "own", "linear"] = "auto"
    """The way back to the layer. `auto` is the concepts' own decoder if they have one, else least squares on
    fit_data."""
    target: int | str | None = None
    """The class whose output is followed. Default: each sample's predicted class."""
    output: Literal["logit", "probability"] = "logit"
    """What is followed."""

    def _check_set(self, run: Run, concept_set: ConceptSet) -> None:
        run.network.require_classes(self.name, at_least=1 if self.output == "logit" else 2)
        if self.target is not None:
            run.class_index(self.target)
        own = concept_set.has_decoder(run)
        if self.decoder == "own" and not own:
            raise InputError(f"{self.name}: {concept_set} has no decoder of its own. Use decoder='linear'.")
        if self.decoder == "linear" or not own:
            run.require_fit_data(f"The decoder that {self.name} needs for {concept_set}")
        run.head(concept_set.site)

    def _conventions(self, encoder: Encoder) -> dict[str, Any]:
        decoder = "own" if self.decoder != "linear" and encoder.coder.decoder else "linear"
        return {
            "decoder": decoder,
            "output": self.output,
            "target": "predicted class" if self.target is None else self.target,
        }

    def _masked_pass(
        self, run: Run, encoder: Encoder, update: Callable[[Batch, Tensor, Masked], dict[str, Contribution]]
    ) -> Steps[State]:
        """`update` also receives each sample's explained class, and the function of masks."""
        decode, head = encoder.coder.decoder, run.head(encoder.site)
        if decode is None or self.decoder == "linear":
            everything = torch.ones(encoder.count, dtype=torch.bool).numpy()
            decode = (yield from LeastSquares.fit(run, encoder)).decoder(everything, score_like(run, encoder))
        folded = None
        if isinstance(decode, LinearDecoder) and head.affine:
            offset = decode(torch.zeros_like(decode.basis[:, 0]))
            folded = LinearDecoder(decode.basis @ head.affine.weight, offset @ head.affine.weight + head.affine.bias)

        def with_masks(batch: Batch) -> dict[str, Contribution]:
            features, rest = batch.trace.features(encoder.site), head.bind(batch.loaded_inputs)
            scores = features.with_values(encoder.coder.encode(features.values))
            classes, means = batch.outputs.argmax(1), scores.mean()
            classes = classes if self.target is None else torch.full_like(classes, run.class_index(self.target))
            at_once = max(2**22 // features.values.numel(), 1)

            def masked(masks: Tensor) -> Tensor:
                masks = masks.to(means.dtype).to(means.device)
                if folded and self.output == "logit":
                    return (masks * (means * folded.basis.T[classes])).sum(2) + torch.as_tensor(folded.offset)[classes]
                if folded:
                    logits = folded(masks * means)
                else:
                    logits = torch.cat(
                        [
                            head.on_versions(rest, decode(part[:, :, None] * scores.values))
                            for part in masks.split(at_once)
                        ]
                    )
                outputs = logits if self.output == "logit" else logits.softmax(2)
                return outputs[:, torch.arange(len(classes)), classes]

            return update(batch, classes, masked)

        state: State = yield Pass(run.data, with_masks, Needs((encoder.site,), outputs=True), inputs=head.needs_inputs)
        return state
