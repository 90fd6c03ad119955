"""What `reconstruction` and `loss_recovered` share: which positions are scored, and a transcoder's chance."""

from collections.abc import Callable
from typing import Annotated, Any, TypeAlias

from pydantic import Field
from torch import Tensor

from conceptgauge.core import Batch, ConceptSet, Context, Encoder, InputError, Steps, together
from conceptgauge.protocol.chance.stand_ins import STAND_INS
from conceptgauge.protocol.positions import CountingMetric, Positions

Rebuild: TypeAlias = Callable[[Batch], Tensor]
"""From a batch to rows x channels, which replace its scored positions."""


class RebuildingMetric(CountingMetric):
    """A metric of what the concepts give back: their own layer, or the one that a transcoder predicts."""

    max_norm_ratio: Annotated[float, Field(gt=1)] | None = None
    """Positions whose norm is above this many times the fit data's median, such as 10, are neither counted nor
    replaced."""

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        if not concept_set.reconstructs:
            raise InputError(
                f"{self.name} needs concepts that decode back to their layer, and {concept_set} does not. "
                "List the sets that do in its `concepts`."
            )

    def _scored_positions(self, context: Context, encoder: Encoder) -> Steps[Positions]:
        return self._positions(context, encoder.written.layer).without_outliers(self.max_norm_ratio)

    def _conventions(self, positions: Positions, encoder: Encoder) -> dict[str, Any]:
        conventions = positions.conventions | {"baseline": STAND_INS}
        if encoder.target is not None:
            conventions |= {"baseline": "the transcoder without latents", "predicted": encoder.target.layer.site.layer}
        if self.max_norm_ratio is not None:
            conventions["max_norm_ratio"] = self.max_norm_ratio
        return conventions


def rebuilt(positions: Positions, batch: Batch, encoder: Encoder) -> Tensor:
    """rows x channels: what the concepts make of the scored `positions`."""
    read = positions.at(encoder.layer)
    return encoder.coder.decode_rows(read.codes(batch, encoder), read.activations(batch))


def lucky_share(encoder: Encoder, outputs: int) -> float:
    """The most that a transcoder's random latents may gain, of what is left without them.

    With m random weights that matter, their cosine with what is left has the variance 1 / m. They gain at most its
    square, which stays below 4 / m in 95% of draws. At a real transcoder's size, that is next to nothing.
    """
    return 4 / (encoder.count * min(encoder.written.layer.channels, max(outputs, 1)))


def without_latents(positions: Positions, encoder: Encoder) -> Steps[Rebuild]:
    """A transcoder's chance, mean y + (x - mean x) W_skip^T, so that its skip connection earns nothing."""
    assert encoder.target is not None
    skip, read = encoder.target.skip, positions.at(encoder.layer)
    mean_x, mean_y = yield from together([read.mean(), positions.mean()])
    if skip is None:
        return lambda _: mean_y
    return lambda batch: mean_y + (read.activations(batch) - mean_x) @ skip.T
