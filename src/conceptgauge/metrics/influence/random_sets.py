"""Random concepts that are like a given set in all but their directions, and when they cannot be told from it."""

from dataclasses import dataclass

import torch

from conceptgauge.core import Context, Encoder, Features, Layer, LinearCoder, Needs, Trace

_NEGLIGIBLE_SHARE = 0.05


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


def random_set(context: Context, like: Encoder, draw: int) -> Encoder:
    layer = like.layer
    coder = LinearCoder.random(like.count, layer.channels, context.random("directions", "baseline", draw))
    return _AsSparse(layer=layer, coder=coder.to(layer.device, layer.dtype), count=like.count, like=like)


def class_token_obstacle(context: Context, layer: Layer) -> str:
    """A sentence if the outputs follow the tokens before the grid alone, as after a ViT's last block."""
    batch = context.trial(Needs([layer], outputs=True))
    features = batch.features(layer)
    if not features.prefix:
        return ""
    rest = context.model.head(layer).bind(features, batch.inputs)
    is_prefix = torch.arange(features.values.shape[1], device=layer.device)[:, None] < features.prefix
    without_prefix, without_grid = (
        (rest(features.values * is_kept) - batch.outputs).norm() for is_kept in (~is_prefix, is_prefix)
    )
    if without_grid >= _NEGLIGIBLE_SHARE * without_prefix:
        return ""
    return (
        f"After {layer}, the prediction rests on the class token, which the concepts' scores and maps leave out, "
        "so this score cannot tell good concepts from bad ones. Choose an earlier layer."
    )
