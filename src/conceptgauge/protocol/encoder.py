"""`Encoder`: a concept set that is ready to score activations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from conceptgauge.engine.codes import SparseCodes
from conceptgauge.engine.context import Context
from conceptgauge.engine.spool import Spool
from conceptgauge.errors import InputError
from conceptgauge.models.layout import Features, Layer, Pooling
from conceptgauge.models.trace import Needs, Trace
from conceptgauge.protocol.coders import Coder, LinearCoder, UsersCoder
from conceptgauge.utilities.arrays import Array

_TRIAL_ROWS = 256
_DECODED_AT_ONCE = 256
_MOST_DENSE_CONCEPTS = 512


@dataclass(frozen=True, eq=False, kw_only=True)
class Examples:
    """The activations behind concept vectors. With them, TCAV can test a concept against its pool.

    Args:
        spool: Each example's activations, under the keys 0 to `count` - 1.
        count: How many examples there are.
        positives: For each concept, the keys of its examples.
        negatives: For each concept, the keys of its pool.
        flattened: Whether the spool holds whole layer outputs, and not their means over positions.
        classes: Each example's class, negative where unknown. With them, TCAV also tests within classes.
        groups: Each example's group, counted from 0. TCAV's test counts a group once.
    """

    spool: Spool
    count: int
    positives: Sequence[Array]
    negatives: Sequence[Array]
    flattened: bool
    classes: Array | None = None
    groups: Array | None = None


@dataclass(frozen=True, eq=False)
class Target:
    """The `layer` that a transcoder predicts, its concepts' `directions` there, and its `skip` connection's matrix."""

    layer: Layer
    directions: Tensor
    skip: Tensor | None


@dataclass(frozen=True, eq=False, kw_only=True)
class Encoder:
    """Concepts that are ready to be measured. Each batch is coded once, however many metrics ask.

    Args:
        layer: The layer that it reads.
        coder: The arithmetic from that layer's activations to codes.
        count: How many concepts there are.
        given_names: Their names. Without them, they count from 0.
        pooling: Whether a score is the `mean` or the `max` over positions.
        classes: Each concept's class; negative for none.
        predictor: The explanation's own way from scores to the model's outputs.
        scale: `logit` if the scores are logits of the concepts' presence, else `auto`.
        fitted_on_fit_data: If so, results warn where fit_data contains evaluated samples.
        probed: If its vectors are a probe's weights: the concept label that each one predicts.
        examples: The `Examples` that its vectors come from.
        meaningless: A pool of concepts that were made as these were, from input that means nothing, such as unrelated
            words. Metrics then draw their chance from it, in place of random directions. It needs `count` or more.
        warnings: What every result on these concepts should warn of.
        needs_chance: False for a rival, and in a run without intervals. A metric may then skip its draws of chance.
        target: For a transcoder: the other layer, which its coder's `decode_rows` gives.
        concept_set: The run's `ConceptSet` that it was made from. The run fills it in.

    Examples:
        >>> with cg.testing.toy_case().opened() as (context, encoder):
        ...     batch = context.trial(encoder.needs)
        >>> encoder.scores(batch).shape, encoder.maps(batch).shape
        (torch.Size([2, 5]), torch.Size([2, 5, 8, 8]))
    """

    layer: Layer
    coder: Coder
    count: int
    given_names: Sequence[str] | None = None
    pooling: Pooling = "mean"
    classes: Array | None = None
    predictor: Callable[[Tensor], Tensor] | None = None
    scale: Literal["auto", "logit"] = "auto"
    fitted_on_fit_data: bool = False
    probed: Sequence[str] | None = None
    examples: Examples | None = None
    meaningless: LinearCoder | None = None
    warnings: Sequence[str] = ()
    needs_chance: bool = True
    target: Target | None = None
    concept_set: Any = None

    @classmethod
    def wrapping(cls, source: Any, context: Context, layer: Layer) -> Self:
        """From an object with `encode` from rows x channels to rows x concepts, and perhaps `decode`."""
        activations = trial_rows(context, layer)
        channels = layer.channels
        try:
            coder, warnings = UsersCoder(source).with_codes_found(activations)
            codes = coder.encode(activations)
            if coder.decoder is not None:
                channels = coder.decoder(codes).shape[-1]
                coder = coder.with_memory_found(activations)
            coder.check_rows_are_independent(activations)
        except InputError:
            raise
        except (RuntimeError, ValueError, TypeError) as error:
            raise InputError(f"Coding the {layer.channels} channels of {layer} failed: {error}") from error
        if channels != layer.channels:
            raise InputError(f"decode gives {channels} channels, but {layer} has {layer.channels}.")
        is_mostly_zero = codes.count_nonzero() <= codes.numel() / 4
        coder = replace(coder, has_sparse_codes=bool(is_mostly_zero and codes.shape[-1] > _MOST_DENSE_CONCEPTS))
        return cls(layer=layer, coder=coder, count=codes.shape[-1], warnings=warnings)

    @cached_property
    def names(self) -> list[str]:
        """The concepts' names, or their numbers."""
        return list(self.given_names or map(str, range(self.count)))

    @property
    def written(self) -> "Encoder":
        """The concepts as directions in the layer that they give back. Only a transcoder is not that itself."""
        if self.target is None:
            return self
        return replace(self, layer=self.target.layer, coder=LinearCoder(self.target.directions), target=None)

    @property
    def needs(self) -> Needs:
        """What a pass must ask for to use it."""
        return Needs([self.layer])

    def codes(self, trace: Trace) -> Features:
        """samples x positions x concepts, with 0 at padding: what a decoder takes."""
        return trace.remembered((self, "codes"), lambda: trace.features(self.layer).mapped(self.coder.encode))

    def sparse_codes(self, trace: Trace) -> SparseCodes:
        """If the coder `is_sparse`: rows x concepts, for the rows of `features.valid()`."""
        activations = trace.features(self.layer)
        codes = trace.remembered((self, "sparse"), lambda: self.coder.encode_rows(activations.valid(), self.count))
        assert isinstance(codes, SparseCodes)
        return codes

    def responses(self, trace: Trace) -> Features:
        """samples x positions x concepts, with 0 at padding: what maps and scores are made of."""
        if type(self.coder).response is Coder.response:
            return self.codes(trace)
        return trace.remembered((self, "responses"), lambda: trace.features(self.layer).mapped(self.coder.response))

    def scores(self, trace: Trace) -> Tensor:
        """samples x concepts."""
        if self.coder.is_sparse and self.pooling == "mean" and not torch.is_grad_enabled():
            return trace.remembered((self, "scores"), lambda: self._sparse_means(trace))
        return trace.remembered((self, "scores"), lambda: self.responses(trace).pooled(self.pooling))

    def maps(self, trace: Trace) -> Tensor:
        """samples x concepts x rows x columns, with 0 at padding. A text's tokens form one row."""
        return self.responses(trace).maps()

    def decoded_rows(self, concepts: Tensor) -> Tensor | None:
        """What each of these concepts adds to the reconstruction. None without a decoder that is linear."""
        decoder = self.coder.decoder
        if decoder is None:
            return None
        nothing = torch.zeros(1, self.count, dtype=self.layer.dtype, device=self.layer.device)
        offset = decoder(nothing)
        blocks = concepts.split(_DECODED_AT_ONCE)
        rows = torch.cat([decoder(one_hot(block, self.count).to(nothing)) - offset for block in blocks])
        weights = torch.linspace(2, 3, len(concepts)).to(nothing)[None]
        expected = weights @ rows + offset
        error = decoder(nothing.index_copy(1, concepts, weights)) - expected
        return None if error.norm() > 1e-2 * (expected.norm() + offset.norm()) else rows

    def _sparse_means(self, trace: Trace) -> Tensor:
        features = trace.features(self.layer)
        samples, positions = features.is_valid.nonzero().T
        is_pooled = positions >= features.prefix
        sizes = features.is_valid[:, features.prefix :].sum(1, keepdim=True).clamp(min=1)
        codes = self.sparse_codes(trace)
        pooled = codes.with_values(codes.values * is_pooled[codes.rows])
        return pooled.dense_sums_by(samples, len(sizes)) / sizes


def trial_rows(context: Context, layer: Layer) -> Tensor:
    """A few positions to try a coder on. A language model's first texts may have none that count."""
    features = context.trial(Needs([layer])).features(layer)
    rows = features.valid()
    if len(rows) == 0:
        rows = features.values.flatten(0, 1)
    return rows[:: max(len(rows) // _TRIAL_ROWS, 1)]
