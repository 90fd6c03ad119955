"""Chance from meaningless directions in a layer."""

from dataclasses import dataclass

import torch
from torch import Tensor

from conceptgauge.engine.context import Context
from conceptgauge.models.layout import Features, Layer
from conceptgauge.models.trace import Trace
from conceptgauge.protocol.coders import LinearCoder
from conceptgauge.protocol.encoder import Encoder
from conceptgauge.utilities.tensors import on_device


def random_directions(context: Context, layer: Layer, count: int, *labels: object) -> Tensor:
    """`count` x channels: meaningless directions in a layer, at length 1."""

    def draw() -> Tensor:
        coder = LinearCoder.random(count, layer.channels, context.random("directions", *labels))
        return on_device(coder.vectors, layer.device, layer.dtype)

    return context.work.remembered(("random directions", layer, count, labels), draw)


def random_set(context: Context, like: Encoder, draw: int) -> Encoder:
    """Concepts that are `like` a set in their number and in how many are active, but have meaningless directions."""
    coder = LinearCoder(random_directions(context, like.layer, like.count, "baseline", draw))
    return context.work.remembered(
        ("random set", like, draw), lambda: _AsSparse(layer=like.layer, coder=coder, count=like.count, like=like)
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class _AsSparse(Encoder):
    """At each position, only as many codes are kept as the set `like` has active there."""

    like: Encoder

    def codes(self, trace: Trace) -> Features:
        return trace.remembered((self, "codes"), lambda: self._sparse_codes(trace))

    def _sparse_codes(self, trace: Trace) -> Features:
        codes = trace.features(self.layer).mapped(self.coder.encode)
        theirs = self.like.codes(trace).values
        active = trace.remembered((self.like, "active codes"), lambda: theirs.count_nonzero(-1)[..., None])
        if bool((active == self.count).all()):
            return codes
        is_signed = theirs.amin(-1, keepdim=True) < 0
        strength = torch.where(is_signed, codes.values.abs(), codes.values)
        weakest_kept = strength.topk(max(int(active.max()), 1)).values.gather(-1, (active - 1).clamp(min=0))
        return codes.with_values(codes.values * ((strength >= weakest_kept) & (active > 0)))
