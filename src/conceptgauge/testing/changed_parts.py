"""Copies of a model, a concept kind and data, each with one thing changed. The originals stay as they are."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, fx, nn

from conceptgauge.core import Coder, Concepts, Context, Data, Encoder, Layer, LinearCoder, LinearDecoder, Steps
from conceptgauge.data.inputs import Item
from conceptgauge.data.labels import ConceptLabels
from conceptgauge.engine.codes import Codes
from conceptgauge.engine.passes import as_steps
from conceptgauge.models.sites import Site
from conceptgauge.protocol.concepts import Outline
from conceptgauge.utilities.arrays import Array


@dataclass(frozen=True, eq=False)
class Recoding:
    """Reorders the last axis, multiplies it and adds to it. Each tensor has one entry for each column."""

    order: Tensor
    factors: Tensor
    offsets: Tensor

    @classmethod
    def neutral(cls, count: int) -> Self:
        """One that changes nothing."""
        return cls(torch.arange(count), torch.ones(count), torch.zeros(count))

    def apply(self, values: Tensor) -> Tensor:
        """The new values, from the old."""
        return values[..., self.order] * self.factors.to(values) + self.offsets.to(values)

    def undo(self, values: Tensor) -> Tensor:
        """The old values, from the new."""
        return ((values - self.offsets.to(values)) / self.factors.to(values))[..., self.order.argsort()]

    def reordered(self, items: Any) -> Any:
        """A list in the new order. None stays None."""
        if items is None:
            return None
        return [items[place] for place in self.order.tolist()]


def shifted_logits(logits: Tensor) -> Tensor:
    """All logits gain one linear function of them, which reaches every layer's gradients and keeps a head affine."""
    return logits + 3 * logits[..., :1] + 2


def with_shifted_logits(original: nn.Module, output: int | str | None) -> nn.Module:
    """A copy that returns `shifted_logits`, with its layers under the same names."""
    site = Site("", output=output)
    kind = type(original)

    @wraps(kind.forward)
    def forward(self: nn.Module, *arguments: Any, **keywords: Any) -> Any:
        returned: Any = kind.forward(self, *arguments, **keywords)
        if isinstance(returned, fx.Proxy):
            return shifted_logits(returned)  # type: ignore[arg-type]
        return site.with_tensor(returned, shifted_logits(site.tensor_in(returned)))

    module = copy.deepcopy(original)
    module.__class__ = type(kind.__name__, (kind,), {"forward": forward, "__module__": kind.__module__})
    return module


class _OnChannels(nn.Module):
    def __init__(self, layer: Layer, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.site = layer.site
        self.axis = 1 if layer.layout.order == "channels_first" else -1
        self.function = function

    def forward(self, output: Any) -> Any:
        values = self.function(self.site.tensor_in(output).movedim(self.axis, -1))
        return self.site.with_tensor(output, values.movedim(-1, self.axis).contiguous())


class _RecodedLayer(nn.Module):
    def __init__(self, original: nn.Module, layer: Layer, recoding: Recoding) -> None:
        super().__init__()
        self.original = original
        self.changed = _OnChannels(layer, recoding.apply)
        self.restored = _OnChannels(layer, recoding.undo)

    def __getattr__(self, name: str) -> Any:
        if name in ("original", "changed", "restored") or name.startswith("__"):
            return super().__getattr__(name)
        return getattr(self.original, name)  # the model may read its layer's attributes

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        return self.restored(self.changed(self.original(*arguments, **keywords)))


def with_recoded_layer(original: nn.Module, layer: Layer, recoding: Recoding) -> nn.Module:
    """A copy with the same outputs. The layer's own values are at `LAYER.original`, the new at `LAYER.changed`."""
    module = copy.deepcopy(original)
    module.set_submodule(layer.site.layer, _RecodedLayer(layer.site.module_in(module), layer, recoding).eval())
    return module


@dataclass(frozen=True, eq=False)
class _RecodedCoder(Coder):
    original: Coder
    codes: Recoding
    shift: Tensor

    def encode(self, activations: Tensor) -> Tensor:
        return self.codes.apply(self.original.encode(activations - self.shift))

    def response(self, activations: Tensor) -> Tensor:
        return self.codes.apply(self.original.response(activations - self.shift))

    @property
    def decoder(self) -> Callable[[Tensor], Tensor] | None:
        decoder = self.original.decoder
        if decoder is None:
            return None
        if isinstance(decoder, LinearDecoder):
            return LinearDecoder(self._rows(decoder.basis), decoder.offset + self.shift)
        return lambda codes: decoder(self.codes.undo(codes)) + self.shift

    @property
    def directions(self) -> Tensor | None:
        directions = self.original.directions
        return None if directions is None else self._rows(directions)

    @property
    def is_signless(self) -> bool:  # type: ignore[override]
        return self.original.is_signless

    @property
    def is_sparse(self) -> bool:
        return self.original.is_sparse

    @property
    def reconstructs(self) -> bool:
        return self.original.reconstructs

    def decode_rows(self, codes: Codes, activations: Tensor) -> Tensor:
        return self.original.decode_rows(self.codes.undo(codes.to_dense()), activations - self.shift) + self.shift

    def to(self, device: torch.device, dtype: torch.dtype) -> Self:
        return replace(self, original=self.original.to(device, dtype), shift=self.shift.to(device, dtype))

    def _rows(self, rows: Tensor) -> Tensor:
        return rows[self.codes.order] / self.codes.factors.to(rows)[:, None]


def _recoded_coder(coder: Coder, codes: Recoding, shift: Tensor) -> Coder:
    if type(coder) is LinearCoder and not shift.any():  # metrics know more about this coder than about others
        bias = None if coder.bias is None else codes.apply(coder.bias)
        return LinearCoder(codes.apply(coder.vectors.T).T, bias)
    return _RecodedCoder(coder, codes, shift)


def recoded_concepts(
    original: Concepts,
    fitted: Encoder,
    codes: Recoding,
    *,
    in_model: bool = False,
    shift: Tensor | None = None,
    outputs: Callable[[Tensor], Tensor] = torch.clone,
) -> Concepts:
    """The same kind, whose concepts and every refit of them are recoded.

    Args:
        original: The kind.
        fitted: Its encoder in the unchanged case.
        codes: From its old scores to the new.
        in_model: Whether it reads a model `with_recoded_layer`, which gives the new scores by itself.
        shift: What that model adds to the layer, if the concepts must take it out again.
        outputs: What becomes of its predictor's outputs.
    """
    site = fitted.layer.site

    def layer_at(context: Context, part: str) -> Layer:
        name = f"{site.layer}.{part}" if in_model else site.layer
        return context.layer(name, call=site.call, output=site.output, layout=site.layout, grid=site.grid)

    def recoded(encoder: Encoder, layer: Layer) -> Encoder:
        changes: dict[str, Any] = {"layer": layer, "given_names": codes.reordered(encoder.given_names)}
        if shift is not None:
            changes["coder"] = _recoded_coder(encoder.coder, codes, shift)
            if pool := encoder.meaningless:
                changes["meaningless"] = replace(pool, bias=pool.encode(-shift.to(pool.vectors).flatten()))
        elif not in_model and not encoder.coder.is_identity:
            changes["coder"] = _recoded_coder(encoder.coder, codes, torch.zeros(()))
        if encoder.classes is not None:
            changes["classes"] = np.array(codes.reordered(encoder.classes))
        if examples := encoder.examples:
            sides = {side: codes.reordered(getattr(examples, side)) for side in ("positives", "negatives")}
            changes["examples"] = replace(examples, **sides)
        return replace(encoder, **changes)

    source = partial(layer_at, part="changed" if shift is None else "original")

    class Recoded(type(original)):  # type: ignore[misc]
        def find_layer(self, context: Context) -> Layer:
            original.find_layer(context)  # a kind may refuse a model here
            return layer_at(context, "changed")

        def prepare_concepts(self, context: Context, layer: Layer) -> Encoder | Outline:
            prepared = original.prepare_concepts(context, source(context))
            if isinstance(prepared, Outline):
                return replace(prepared, names=codes.reordered(prepared.names))
            return recoded(prepared, layer)

        def fit_concepts(self, context: Context, layer: Layer) -> Steps[Encoder]:
            encoder = yield from as_steps(original.fit_concepts(context, source(context)))
            return recoded(encoder, layer)

    options = {"names": codes.reordered(original.names)}
    if predictor := fitted.predictor:
        options["predictor"] = lambda scores: outputs(predictor(codes.undo(scores)))
    concepts = original.model_copy(update=options)
    object.__setattr__(concepts, "__class__", Recoded)
    return concepts


class ChangedData(Data):
    """Some samples of other data, perhaps repeated, with some of their labels hidden."""

    _copy_numbers: Array
    _is_hidden: Array

    @classmethod
    def of(cls, data: Data, copies: int = 1, is_hidden: Array | None = None) -> Self:
        """Each sample `copies` times in a row. A copy is in its original's group.

        `is_hidden` has a row for each copy, with a column for its label, and one for each concept or for all of them.
        """
        changed = cls.__new__(cls)
        vars(changed).update(vars(data.select(np.arange(len(data)).repeat(copies))))
        if copies > 1 and data.groups is None:
            changed._groups = np.arange(len(data._inputs))
        changed._copy_numbers = np.tile(np.arange(copies), len(data))
        changed._is_hidden = np.zeros((len(changed), 2), bool) if is_hidden is None else is_hidden
        return changed

    def select(self, samples: Any) -> Self:
        subset = super().select(samples)
        if not isinstance(samples, slice) and len(samples) == 0:
            samples = slice(0)
        subset._copy_numbers = self._copy_numbers[samples]
        subset._is_hidden = self._is_hidden[samples]
        return subset

    def item(self, sample: int) -> Item:
        item = super().item(sample)
        if isinstance(item, Tensor) and item.is_floating_point():
            # Like two photos of one thing, so that dropping identical inputs does not pass for heeding the groups.
            return item * (1 - 4 * torch.finfo(item.dtype).eps * int(self._copy_numbers[sample]))
        return item

    def labels_at(self, samples: Array) -> Array:
        labels = super().labels_at(samples).copy()
        labels[self._is_hidden[samples, 0]] = np.nan if labels.dtype.kind == "f" else -1
        return labels

    @property
    def concepts(self) -> ConceptLabels:
        labels = super().concepts
        return replace(labels, values=np.where(self._is_hidden[:, 1:], np.nan, labels.values))
