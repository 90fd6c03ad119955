"""Rivals: cheap explanations at a concept set's layer, which a good one should beat."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot, pad

from conceptgauge.concepts.coders import Distances, Identity, Principal, Similar
from conceptgauge.concepts.fit_activations import MOST_POSITIONS, drawn_positions
from conceptgauge.concepts.pca import principal_components
from conceptgauge.core import Batch, Coder, Context, Encoder, Features, LinearCoder, LinearDecoder, Steps, together
from conceptgauge.models.trace import Trace
from conceptgauge.protocol.positions import Positions
from conceptgauge.utilities.arrays import Array
from conceptgauge.utilities.tensors import exact, on_device

_TOO_FEW = "fit_data has too few different positions for the rival `sampled`, so that is left out."


@dataclass(frozen=True, eq=False)
class Contender:
    """One rival, with an encoder for each of its draws. Unless it `is_judged`, it is only shown."""

    name: str
    draws: list[Encoder]
    is_judged: bool = True


@dataclass(frozen=True, eq=False)
class Sampled(Coder):
    """Dot products with the centred activation. Unless all are `active`, only so many of the largest positive stay."""

    vectors: Tensor
    mean: Tensor
    active: int
    has_sparse_codes: bool
    basis: Tensor
    offset: Tensor

    @property
    def is_sparse(self) -> bool:
        return self.has_sparse_codes

    def encode(self, activations: Tensor) -> Tensor:
        codes = (activations - self.mean) @ self.vectors.T
        if self.active == len(self.vectors):
            return codes
        largest, places = codes.topk(self.active, sorted=False)
        return codes.zero_().scatter_(-1, places, largest.relu())

    @property
    def decoder(self) -> LinearDecoder:
        return LinearDecoder(self.basis, self.offset)


@dataclass(frozen=True, eq=False, kw_only=True)
class _OnObject(Encoder):
    """Each map peaks, at a random height, in the cell of a random point between two of the visible landmarks."""

    random: Callable[[int], np.random.Generator]

    def responses(self, trace: Trace) -> Features:
        assert isinstance(trace, Batch)
        return trace.remembered((self, "responses"), lambda: self._peaks(trace))

    def _peaks(self, batch: Batch) -> Features:
        features = batch.features(self.layer)
        assert features.grid is not None
        rows, columns = features.grid
        cells = np.zeros((len(batch.samples), self.count), np.int64)
        heights = np.zeros(cells.shape)
        for place, points in enumerate(batch.remembered("visible landmarks", lambda: _visible_landmarks(batch))):
            if len(points):
                random = self.random(int(batch.samples[place]))
                start, end = points[random.integers(len(points), size=(2, self.count))]
                across, down = (start + random.random((self.count, 1)) * (end - start)).clip(0, 1 - 1e-9).T
                cells[place] = (down * rows).astype(int) * columns + (across * columns).astype(int)
                heights[place] = 1 - random.random(self.count)
        device = self.layer.device
        values = features.values.new_zeros(len(cells), features.values.shape[1], self.count)
        positions = on_device(cells[:, None] + features.prefix, device)
        return features.with_values(values.scatter_(1, positions, on_device(heights[:, None], device, values.dtype)))


def _visible_landmarks(batch: Batch) -> list[Array]:
    """Each sample's landmarks within the input, as shares of its width and height."""
    visible = []
    for sample in batch.samples.tolist():
        frame = batch.data.frame(sample)
        points = frame.points(batch.data.landmarks_at(sample)) / frame.size
        visible.append(points[~np.isnan(points).any(1)])
    return visible


def on_object(context: Context, like: Encoder, draws: int) -> Contender:
    """The rival `object`, with as many maps as a set has, in the same classes."""
    coder = Identity(torch.ones(like.count))
    shared = {"layer": like.layer, "count": like.count, "pooling": like.pooling, **_roles_of(like)}
    generators = [partial(context.random, "rival on the object", draw) for draw in range(draws)]
    return Contender("object", [_OnObject(coder=coder, random=own, needs_chance=False, **shared) for own in generators])


def is_the_layer_itself(encoder: Encoder) -> bool:
    """Whether the concepts are the layer's own channels or maps, which no direction in it can stand in for."""
    return encoder.coder.is_identity or isinstance(encoder.coder, Distances)


def from_activations(
    positions: Positions, like: Encoder, draws: int, *, for_keeping: bool
) -> Steps[tuple[list[Contender], list[str]]]:
    """The rivals `sampled`, `pca` and `units` that a set faces on keeping, or else on meaning; and any warning."""
    context, count, channels = positions.context, like.count, like.layer.channels
    most = max(MOST_POSITIONS, 2 * count)
    reading: list[Steps[Any]] = [
        context.work.once(("rivals' rows", positions, most), lambda: _Maker.read(positions, most)),
        positions.activity(like),
    ]
    maker, activity = yield from together(reading)
    active = min(max(round(float(activity.rates.sum())), 1), count)
    if isinstance(like.coder, Similar):
        sampled = [maker.patches(like, draw) for draw in range(draws)]
    else:
        sampled = [maker.sampled(like, active, draw) for draw in range(draws)]
    has_sampled = None not in sampled
    contenders = [Contender("sampled", sampled)] if has_sampled else []
    if like.classes is None and maker.varies:
        is_wide = count > channels
        components = active if for_keeping and is_wide else min(count, channels)
        is_trivial = for_keeping and is_wide and active >= channels
        if not isinstance(like.coder, Principal) and not is_trivial:
            # As many principal components keep the most by construction, so losing to them is no fault.
            contenders.append(Contender("pca", [maker.pca(like, components)], is_wide or not for_keeping))
        if not for_keeping:
            contenders.append(Contender("units", [maker.units(like, components)]))
    return contenders, [] if has_sampled else [_TOO_FEW]


def _roles_of(like: Encoder) -> dict[str, Any]:
    """With a set's predictor, the part metrics leave out the concepts that it does not use."""
    return {"classes": like.classes, "predictor": like.predictor}


class _Maker:
    """Makes rivals from positions of the fit data. Sets that need the same rival get one object, and share its work."""

    def __init__(self, positions: Positions, rows: Tensor, samples: Array) -> None:
        self._context = positions.context
        self._layer = positions.layer
        self._rows = rows
        self._samples = samples
        self._mean = rows.mean(0)
        self.varies = len(rows) > 1 and not torch.equal(rows.amin(0), rows.amax(0))

    @classmethod
    def read(cls, positions: Positions, most: int) -> Steps["_Maker"]:
        return cls(positions, *(yield from drawn_positions(positions.context, positions.layer, most, positions)))

    def sampled(self, like: Encoder, active: int, draw: int) -> Encoder | None:
        count = like.count
        if len(self._rows) < count or not self.varies:
            return None
        is_sparse = like.coder.is_sparse and active < count
        make = partial(self._sampled, count, active, is_sparse, draw)
        return self._shared(("sampled", count, active, is_sparse, draw), like, make)

    def patches(self, like: Encoder, draw: int) -> Encoder | None:
        """Prototypes that are positions as they are, each from a sample of its class."""
        random = self._context.random("rival patches", draw)
        classes = np.full(like.count, -1) if like.classes is None else like.classes
        chosen = np.zeros(like.count, np.int64)
        for own in np.unique(classes).tolist():
            candidates, needed = self._rows_of_class(own), int((classes == own).sum())
            if len(candidates) < needed:
                return None
            chosen[classes == own] = random.choice(candidates, needed, replace=False)
        assert isinstance(like.coder, Similar)
        coder = replace(like.coder, vectors=self._rows[on_device(chosen, self._layer.device)])
        return self._shared(("patches", like, draw), like, lambda: coder, **_roles_of(like))

    def pca(self, like: Encoder, count: int) -> Encoder:
        def make() -> Coder:
            seed = int(self._context.random("start").integers(2**31))  # as `Discovered` has it, so that the two agree
            coder = principal_components(self._rows, count, seed)
            is_turned = coder.encode(self._rows).pow(3).sum(0) < 0
            return replace(coder, vectors=coder.vectors.where(~is_turned[:, None], -coder.vectors))

        return self._shared(("pca", count), like, make)

    def units(self, like: Encoder, count: int) -> Encoder:
        def make() -> Coder:
            channels = self._rows.var(0).argsort(descending=True, stable=True)[:count]
            return LinearCoder(one_hot(channels, self._layer.channels).to(self._rows))

        return self._shared(("units", count), like, make)

    def _shared(self, key: Hashable, like: Encoder, make: Callable[[], Coder], **roles: Any) -> Encoder:
        def encoder() -> Encoder:
            coder = make()
            assert coder.directions is not None
            count = len(coder.directions)
            return Encoder(
                layer=self._layer, coder=coder, count=count, pooling=like.pooling, needs_chance=False, **roles
            )

        return self._context.work.remembered((self, key, like.pooling), encoder)

    def _sampled(self, count: int, active: int, is_sparse: bool, draw: int) -> Coder:
        rows, mean = self._rows, self._mean
        chosen = self._context.random("rival positions", draw).choice(len(rows), count, replace=False)
        vectors = normalize(rows[on_device(chosen, rows.device)] - mean)
        coder = Sampled(vectors, mean, active, is_sparse, vectors, mean)
        codes = coder.encode_rows(rows, count)
        centred = self._context.work.remembered((self, "centred"), lambda: exact(rows - mean))
        if count > self._layer.channels:  # too many for a regression, so only their common length is fitted
            rebuilt = exact(codes @ vectors)
            factor = ((rebuilt * centred).sum() / rebuilt.square().sum()).nan_to_num()
            return replace(coder, basis=vectors * factor.to(vectors.dtype))
        design = pad(exact(codes.to_dense()), (0, 1), value=1)
        scales = design.norm(dim=0).reciprocal().nan_to_num(posinf=0)[:, None]
        design *= scales.T
        slopes = scales * torch.linalg.pinv(design.T @ design, hermitian=True) @ (design.T @ centred)
        return replace(coder, basis=slopes[:-1].to(rows.dtype), offset=mean + slopes[-1].to(rows.dtype))

    def _rows_of_class(self, own: int) -> Array:
        """All rows for no class, and for a class that the evaluated data lacks."""
        data, fit_data = self._context.data, self._context.require.fit_data("rivals")

        def find() -> Array:
            if own < 0 or not data.has("labels") or not fit_data.has("labels") or not data.in_classes([own]).any():
                return np.arange(len(self._rows))
            return np.flatnonzero(fit_data.in_classes([own])[self._samples, 0])

        return self._context.work.remembered((self, "class", own), find)
