"""Which positions count, their codes, and the rotations that give the chance level."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

from pydantic import Field
from torch import Tensor

from conceptgauge.data.dataset import Data
from conceptgauge.engine.codes import Codes, exact_codes
from conceptgauge.engine.context import Context
from conceptgauge.engine.passes import Batch, Pass, Steps
from conceptgauge.engine.state import Contribution, Sum
from conceptgauge.errors import InputError
from conceptgauge.models.layout import Layer
from conceptgauge.models.trace import Needs
from conceptgauge.protocol.chance.rotations import Rotation, random_rotation
from conceptgauge.protocol.concept_set import ConceptSet
from conceptgauge.protocol.encoder import Encoder
from conceptgauge.protocol.metric import Metric
from conceptgauge.utilities.tensors import exact, on_device, sums_by

Rotations: TypeAlias = Annotated[int, Field(ge=3)] | None
ROTATED = "the same concepts on randomly rotated activations"
_FEW_CONCEPTS = 64


class CountingMetric(Metric):
    """A metric of the positions that count: a text's ordinary tokens after the first, and an image's patches."""

    class_token: bool = False
    """Also count the class token of a ViT, or the first token of a text classifier."""

    def _positions(self, context: Context, layer: Layer) -> "Positions":
        key = ("counted positions", layer, self.class_token)
        return context.work.remembered(key, lambda: Positions(context, layer, self.class_token))

    def _require_decoder(self, concept_set: ConceptSet) -> None:
        if not concept_set.reconstructs:
            raise InputError(
                f"{self.name} needs concepts that decode back to their layer, and {concept_set} does not. "
                "List the sets that do in its `concepts`."
            )


@dataclass(frozen=True, eq=False)
class Positions:
    """The counted positions of one layer. Rows are in the order of the batch, and then of the positions."""

    context: Context
    layer: Layer
    class_token: bool

    @property
    def _reads_tokens(self) -> bool:
        return self.layer.is_padded and self.context.has_model

    @property
    def conventions(self) -> dict[str, Any]:
        """Which positions count, for a metric's conventions."""
        if self.context.task.name == "next_token":
            return {"counted": "tokens, without the first and special ones"}
        return {"class_token": self.class_token}

    def visit(self, data: Data, update: Callable[[Batch], Mapping[str, Contribution]], *, keep: bool = False) -> Pass:
        """A pass whose `update` may use this object."""
        return Pass(data, update, Needs([self.layer]), inputs=self._reads_tokens, keep=keep)

    def mask(self, batch: Batch) -> Tensor:
        """samples x positions."""
        return batch.remembered((self, "mask"), lambda: self._mask(batch))

    def owners(self, batch: Batch) -> Tensor:
        """Each row's sample, as a row of the batch."""
        return batch.remembered((self, "owners"), lambda: self.mask(batch).nonzero()[:, 0])

    def activations(self, batch: Batch) -> Tensor:
        """rows x channels."""
        return batch.remembered((self, "activations"), lambda: batch.features(self.layer).values[self.mask(batch)])

    def sums(self, batch: Batch, values: Tensor) -> Tensor:
        """samples x anything, in exact floats, from rows x anything."""
        return sums_by(self.owners(batch), exact(values), len(batch.samples))

    def codes(self, batch: Batch, encoder: Encoder, rotation: Rotation | None = None) -> Codes:
        """rows x concepts, of the activations as they are or under a rotation."""
        if rotation is not None:
            return encoder.coder.encode_rows(rotation(self.activations(batch)), encoder.count)
        mask = self.mask(batch)
        if not encoder.coder.is_sparse:
            return encoder.codes(batch).values[mask]
        is_counted = mask[batch.features(self.layer).is_valid]
        return encoder.sparse_codes(batch)[is_counted]

    def mean_codes(self, batch: Batch, encoder: Encoder, rotation: Rotation | None = None) -> Codes:
        """samples x concepts, in exact floats. They are 0 for a sample without a counted position."""
        codes = exact_codes(self.codes(batch, encoder, rotation))
        sizes = self.mask(batch).sum(1).clamp(min=1)
        if isinstance(codes, Tensor):
            return self.sums(batch, codes) / sizes[:, None]
        totals = codes.sums_by(self.owners(batch), len(sizes))
        return totals.with_values(totals.values / sizes[totals.rows])

    def mean(self) -> Steps[Tensor]:
        """The mean activation of the fit data; without any, of the data."""
        context = self.context
        data = context.data if context.fit_data is None else context.fit_data

        def update(batch: Batch) -> dict[str, Sum]:
            activations = exact(self.activations(batch))
            return {"total": Sum(activations.sum(0)), "positions": Sum(len(activations))}

        def measure() -> Steps[Tensor]:
            state = yield self.visit(data, update, keep=data is context.data)
            if state["positions"] == 0:
                raise InputError(f"No position of {self.layer} counts: the texts have only first or special tokens.")
            return on_device(state.tensors["total"] / state.tensors["positions"], self.layer.device, self.layer.dtype)

        return context.work.once((self, "mean"), measure)

    def rotations(self, count: int | None, encoder: Encoder) -> Steps[list[Rotation]]:
        """Few concepts have a skewed chance level, which takes more draws to see. They are also cheap to encode."""
        if count is None:
            count = 30 if encoder.count <= _FEW_CONCEPTS else 5
        mean = yield from self.mean()
        return [Rotation(mean, random_rotation(self.context, self.layer, draw)) for draw in range(count)]

    def _mask(self, batch: Batch) -> Tensor:
        features = batch.features(self.layer)
        mask = features.is_valid.clone()
        if self.context.task.name == "next_token":
            return mask
        mask[:, int(self.class_token) : features.prefix] = False
        tokens = self.context.model.tokens(batch.inputs) if self._reads_tokens else None
        if tokens is not None:
            mask &= tokens.is_counted | (tokens.is_first & self.class_token)
        return mask
