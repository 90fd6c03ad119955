"""Chance from meaningless directions in a layer."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from conceptgauge.engine.context import Context
from conceptgauge.engine.passes import Steps
from conceptgauge.models.layout import Features, Layer
from conceptgauge.models.trace import Trace
from conceptgauge.protocol.chance.spread import sample_deviations, sample_spread
from conceptgauge.protocol.coders import LinearCoder
from conceptgauge.protocol.encoder import Encoder
from conceptgauge.protocol.positions import Positions
from conceptgauge.utilities.tensors import exact, on_device


def shuffled_label_directions(positions: Positions, count: int, *labels: object) -> Steps[Tensor]:
    """`count` x channels, at length 1: meaningless directions that vary as the reference data's samples do."""
    deviations = yield from sample_deviations(positions)
    weights = positions.context.random("mixtures", *labels).standard_normal((count, len(deviations)))
    return normalize(exact(weights, deviations.device) @ deviations)


def random_directions(context: Context, layer: Layer, count: int, *labels: object) -> Tensor:
    """`count` x channels: meaningless directions in a layer, at length 1."""

    def draw() -> Tensor:
        coder = LinearCoder.random(count, layer.channels, context.random("directions", *labels))
        return on_device(coder.vectors, layer.device, layer.dtype)

    return context.work.remembered(("random directions", layer, count, labels), draw)


def own_chance(context: Context, encoder: Encoder, count: int, *labels: object) -> LinearCoder:
    """`count` different concepts from the encoder's `meaningless` pool, or all of a smaller one.

    Where an encoder has that pool, a metric draws from it here, and not from the other directions of this file.
    """
    pool = encoder.meaningless
    assert pool is not None
    rows = on_device(context.random("own chance", *labels).permutation(len(pool.vectors))[:count], pool.vectors.device)
    return LinearCoder(pool.vectors[rows], None if pool.bias is None else pool.bias[rows])


def chance_name(encoder: Encoder, usual: str) -> str:
    """For a metric's conventions: what its chance was, if that is `usual` without a `meaningless` pool."""
    return usual if encoder.meaningless is None else "as many of the kind's own meaningless concepts"


def random_set(positions: Positions, like: Encoder, draw: int) -> Steps[Encoder]:
    """Concepts that are `like` a set in their number, in how many are active and in how many lean, but are meaningless.

    One that leans is drawn from the covariance of the samples, as shuffled labels would give it. The rest are uniform.
    """
    context, layer = positions.context, like.layer

    def make() -> Steps[Encoder]:
        if like.meaningless is not None:
            coder = own_chance(context, like, like.count, draw)
            return Encoder(layer=layer, coder=coder, count=like.count, pooling=like.pooling)
        spread = yield from sample_spread(positions)
        leaning = like.count if like.examples is not None else round(spread.leaning_share(context, like) * like.count)
        vectors = random_directions(context, layer, like.count, "baseline", draw)
        if leaning:
            vectors = torch.cat([normalize(vectors[:leaning] @ spread.root.to(vectors)), vectors[leaning:]])
            if draw % 2 and like.count <= layer.channels:  # sparse codes may do better if their directions are apart
                vectors = torch.linalg.qr(vectors.T).Q.T
        bias = None
        if not isinstance(like.coder, LinearCoder) or like.examples is not None:
            bias = -vectors @ spread.mean.to(vectors)  # or a large mean would make the same few codes active everywhere
        return _AsSparse(layer=layer, coder=LinearCoder(vectors, bias), count=like.count, like=like)

    return context.work.once(("random set", like, draw), make)


@dataclass(frozen=True, eq=False, kw_only=True)
class _AsSparse(Encoder):
    """At each position, only as many codes are kept as the set `like` has active there."""

    like: Encoder

    def codes(self, trace: Trace) -> Features:
        return trace.remembered((self, "codes"), lambda: self._sparse_codes(trace))

    def _sparse_codes(self, trace: Trace) -> Features:
        codes = trace.features(self.layer).mapped(self.coder.encode)
        active, is_signed, fewest, most = trace.remembered((self.like, "active codes"), lambda: self._activity(trace))
        if fewest == self.count:
            return codes
        strength = torch.where(is_signed, codes.values.abs(), codes.values)
        weakest_kept = strength.topk(max(most, 1)).values.gather(-1, (active - 1).clamp(min=0))
        return codes.with_values(codes.values * ((strength >= weakest_kept) & (active > 0)))

    def _activity(self, trace: Trace) -> tuple[Tensor, Tensor, int, int]:
        """At each position, how many of `like` are active and whether one is negative; and the range of the count."""
        theirs = self.like.codes(trace).values
        active = theirs.count_nonzero(-1)[..., None]
        fewest, most = torch.stack(active.aminmax()).tolist()
        return active, theirs.amin(-1, keepdim=True) < 0, fewest, most
