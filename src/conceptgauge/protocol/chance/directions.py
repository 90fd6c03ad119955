"""Chance from meaningless directions in a layer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.functional import normalize

from conceptgauge.data.dataset import Data
from conceptgauge.engine.context import Context
from conceptgauge.engine.passes import Batch, Pass, Steps
from conceptgauge.engine.scheduler import together
from conceptgauge.engine.state import Contribution, Rows, Sum
from conceptgauge.errors import InputError
from conceptgauge.models.layout import Features, Layer
from conceptgauge.models.trace import Trace
from conceptgauge.protocol.coders import LinearCoder
from conceptgauge.protocol.encoder import Encoder
from conceptgauge.utilities.tensors import exact, on_device

_DIRECTIONS_FOR_LEANING = 100


class _Positions(Protocol):
    """What is needed here of `Positions`, which builds on this package."""

    @property
    def context(self) -> Context: ...
    @property
    def layer(self) -> Layer: ...
    @property
    def class_token(self) -> bool: ...
    def visit(
        self, data: Data, update: Callable[[Batch], Mapping[str, Contribution]], *, keep: bool = False
    ) -> Pass: ...
    def mask(self, batch: Batch) -> Tensor: ...
    def owners(self, batch: Batch) -> Tensor: ...
    def activations(self, batch: Batch) -> Tensor: ...
    def sums(self, batch: Batch, values: Tensor) -> Tensor: ...


@dataclass(frozen=True, eq=False)
class Spread:
    """A layer's `mean` and `covariance` over the counted positions of the reference data, in exact floats."""

    mean: Tensor
    covariance: Tensor

    @cached_property
    def root(self) -> Tensor:
        """The covariance's symmetric square root."""
        variances, axes = torch.linalg.eigh(self.covariance)
        root: Tensor = axes * variances.clamp(min=0).sqrt() @ axes.T
        return root

    def directions(self, context: Context, count: int, *labels: object) -> Tensor:
        """`count` x channels, at length 1: meaningless directions that vary as single positions do."""
        return _mixtures(context, self.root, count, labels)


def layer_spread(positions: _Positions) -> Steps[Spread]:
    """The spread on fit_data, or else on the data. Run it `together` with a pass of your own to share that."""

    def update(batch: Batch) -> dict[str, Sum]:
        # About each sample's own mean, float32 loses nothing to a large offset.
        within = positions.activations(batch) - _means(positions, batch)[positions.owners(batch)]
        return {"within": Sum(within.T @ within)}

    def scatter_within_samples() -> Steps[Tensor]:
        state = yield positions.visit(_reference(positions.context), update)
        return exact(state.tensors["within"])

    def measure() -> Steps[Spread]:
        parts: list[Steps[Any]] = [_sample_means(positions), scatter_within_samples()]
        (means, sizes), within = yield from together(parts)
        mean = sizes @ exact(means) / sizes.sum()
        between = (exact(means) - mean) * sizes.sqrt()[:, None]
        return Spread(mean, (within + between.T @ between) / sizes.sum())

    return positions.context.work.once(("spread", positions.layer, positions.class_token), measure)


def sample_deviations(positions: _Positions) -> Steps[Tensor]:
    """samples x channels, in exact floats: the reference data's means over positions, centred."""
    means, _ = yield from _sample_means(positions)
    return exact(means) - exact(means).mean(0)


def shuffled_label_directions(positions: _Positions, count: int, *labels: object) -> Steps[Tensor]:
    """`count` x channels, at length 1: meaningless directions that vary as the reference data's samples do."""
    deviations = yield from sample_deviations(positions)
    return _mixtures(positions.context, deviations, count, labels)


def _reference(context: Context) -> Data:
    return context.data if context.fit_data is None else context.fit_data


def _means(positions: _Positions, batch: Batch) -> Tensor:
    """samples x channels, and 0 for a sample without a counted position."""

    def average() -> Tensor:
        activations = positions.activations(batch)
        sizes = positions.mask(batch).sum(1, keepdim=True).clamp(min=1)
        return (positions.sums(batch, activations) / sizes).to(activations.dtype)

    return batch.remembered(("sample means", positions.layer, positions.class_token), average)


def _sample_means(positions: _Positions, *, keep: bool = False) -> Steps[tuple[Tensor, Tensor]]:
    """The mean activation of each reference sample that has counted positions, and how many those are."""

    def update(batch: Batch) -> dict[str, Rows]:
        return {"means": Rows(_means(positions, batch)), "sizes": Rows(positions.mask(batch).sum(1))}

    def measure() -> Steps[tuple[Tensor, Tensor]]:
        state = yield positions.visit(_reference(positions.context), update, keep=keep)
        means, sizes = state.tensors["means"], state.tensors["sizes"]
        if not sizes.any():
            raise InputError(f"No position of {positions.layer} counts: the texts have only first or special tokens.")
        return means[sizes > 0], exact(sizes[sizes > 0])

    return positions.context.work.once(("sample means", positions.layer, positions.class_token), measure)


def _mixtures(context: Context, rows: Tensor, count: int, labels: tuple[object, ...]) -> Tensor:
    """`count` sums of the rows with standard normal weights, at length 1."""
    weights = context.random("mixtures", *labels).standard_normal((count, len(rows)))
    return normalize(exact(weights, rows.device) @ rows)


def random_directions(context: Context, layer: Layer, count: int, *labels: object) -> Tensor:
    """`count` x channels: meaningless directions in a layer, at length 1."""

    def draw() -> Tensor:
        coder = LinearCoder.random(count, layer.channels, context.random("directions", *labels))
        return on_device(coder.vectors, layer.device, layer.dtype)

    return context.work.remembered(("random directions", layer, count, labels), draw)


def random_set(positions: _Positions, like: Encoder, draw: int) -> Steps[Encoder]:
    """Concepts that are `like` a set in their number and in how many are active, but have meaningless directions.

    For vectors from examples, and for given ones that lean as the layer does, those are what shuffled labels give. For
    any other set they are uniform, since finding the layer's strong directions is part of what it achieves.
    """
    context, layer = positions.context, like.layer

    def make() -> Steps[Encoder]:
        vectors = random_directions(context, layer, like.count, "baseline", draw)
        bias = None
        is_given = type(like.coder) is LinearCoder and like.concept_set.known is not None
        if like.examples is not None or is_given or not isinstance(like.coder, LinearCoder):
            means, _ = yield from _sample_means(positions, keep=True)  # the set's decoder is fitted in a later pass
            if like.examples is not None:
                vectors = _mixtures(context, exact(means - means.mean(0)), like.count, (draw,)).to(layer.dtype)
            elif is_given:
                vectors = _leaning_like(positions, like, vectors, means, draw)
            if not is_given:  # or else a large mean would make the same few codes active everywhere
                bias = -vectors @ means.mean(0)
        return _AsSparse(layer=layer, coder=LinearCoder(vectors, bias), count=like.count, like=like)

    return context.work.once(("random set", like, draw), make)


def _leaning_like(positions: _Positions, like: Encoder, uniform: Tensor, means: Tensor, draw: int) -> Tensor:
    """The `uniform` directions, with one that leans in place of one of them for each concept of `like` that leans."""
    context, deviations = positions.context, exact(means - means.mean(0))
    count = _count_leaning(context, like, deviations)
    if not count:
        return uniform
    # Drawn from the covariance and not from the rows, so that repeating the samples changes no draw.
    spread = context.work.remembered(
        ("spread of samples", like.layer, positions.class_token),
        lambda: Spread(exact(means.mean(0)), deviations.T @ deviations / len(deviations)),
    )
    return torch.cat([spread.directions(context, count, draw).to(uniform.dtype), uniform[count:]])


def _count_leaning(context: Context, concepts: Encoder, deviations: Tensor) -> int:
    """A concept leans if the variance along it is nearer, as a ratio, to shuffled labels' than to uniform ones'."""

    def variance_along(directions: Any) -> Tensor:
        return (deviations @ normalize(exact(directions)).T).square().mean(0)

    def decide() -> int:
        of_uniform = deviations.square().mean()
        of_shuffled = variance_along(_mixtures(context, deviations, _DIRECTIONS_FOR_LEANING, ("leaning",))).mean()
        return int((variance_along(concepts.coder.directions) > (of_uniform * of_shuffled).sqrt()).sum())

    return context.work.remembered(("leans", concepts), decide)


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
