"""The ways to make chance: worlds like the real one, in which the explanation means nothing.

A metric runs its own formula on these, and gives the scores to `Chance.from_draws`. The numbers are drawn with NumPy
and then uploaded, so that they are the same on every device.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from conceptgauge.engine.context import Context
from conceptgauge.models.layout import Features, Layer
from conceptgauge.models.trace import Trace
from conceptgauge.protocol.coders import LinearCoder
from conceptgauge.protocol.encoder import Encoder
from conceptgauge.utilities.arrays import Array
from conceptgauge.utilities.tensors import exact, on_device

_SIGN_FLIPS = 100


def shuffles(generators: Iterable[np.random.Generator], count: int, device: torch.device) -> Tensor:
    """draws x `count` on a `device`: whose values each sample gets. Each of the `generators` makes one draw.

    Examples:
        >>> with cg.testing.toy_case().opened() as (context, encoder):
        ...     cg.core.shuffles(context.random.each(20, "labels"), 24, context.device).shape
        torch.Size([20, 24])
    """
    orders = [generator.permutation(count) for generator in generators]
    return on_device(np.array(orders, np.int64).reshape(len(orders), count), device)


def shuffles_within(random: np.random.Generator, strata: Array, draws: int, device: torch.device) -> Tensor:
    """The same among the samples that share a value in `strata`, such as a class. A sample with NaN keeps its own."""
    donors = np.tile(np.arange(len(strata)), (draws, 1))
    for stratum in np.unique(strata):
        members = strata == stratum
        donors[:, members] = random.permuted(donors[:, members], axis=1)
    return on_device(donors, device)


def partners(random: np.random.Generator, count: int) -> Array:
    """One shuffle in which no sample keeps its own values, for a formula that is too costly to run many times."""
    order = random.permutation(count)
    return np.roll(order, 1)[order.argsort()]


def sign_flips(context: Context) -> Tensor:
    """draws x samples of -1 and 1, alike within a group: without an effect, a paired difference has either sign."""
    bootstrap = context.bootstrap
    signs = context.random("sign flips").choice([-1.0, 1.0], (_SIGN_FLIPS, bootstrap.units))
    return exact(signs[:, bootstrap.groups], context.device)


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


@dataclass(frozen=True, eq=False)
class Rotation:
    """A turn about the mean activation. It keeps the data's spread, and undoes what the concepts know of it."""

    mean: Tensor
    matrix: Tensor

    def __call__(self, activations: Tensor) -> Tensor:
        return self.mean + (activations - self.mean) @ self.matrix


def random_rotation(context: Context, layer: Layer, draw: int) -> Tensor:
    """channels x channels, uniform over the orthogonal matrices."""

    def make() -> Tensor:
        matrix = torch.empty(layer.channels, layer.channels, dtype=layer.dtype)
        return torch.nn.init.orthogonal_(matrix, generator=context.random.torch("rotation", draw)).to(layer.device)

    return context.work.remembered(("rotation", layer.channels, layer.dtype, draw), make)
