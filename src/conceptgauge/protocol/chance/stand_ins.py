"""Chance for a dictionary: stand-ins that are as large and as sparse, and whose directions are turned at random.

A stand-in knows the layer's mean, and follows its covariance in as many directions as the dictionary does. It codes the
real activations, and so does the dictionary itself.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, TypeAlias

import numpy as np
import torch
from pydantic import Field
from scipy import special
from torch import Tensor
from torch.nn.functional import normalize

from conceptgauge.engine.codes import Codes
from conceptgauge.engine.context import Context
from conceptgauge.engine.passes import Steps
from conceptgauge.engine.scheduler import together
from conceptgauge.models.layout import Layer
from conceptgauge.protocol.chance.directions import own_chance
from conceptgauge.protocol.chance.spread import layer_spread, sample_spread
from conceptgauge.protocol.coders import Coder
from conceptgauge.protocol.encoder import Encoder
from conceptgauge.protocol.positions import Activity, Positions
from conceptgauge.scores.chance import Chance
from conceptgauge.scores.score import Score
from conceptgauge.scores.verdicts import judge
from conceptgauge.utilities.arrays import as_floats
from conceptgauge.utilities.tensors import exact, on_device

Rotations: TypeAlias = Annotated[int, Field(ge=3, le=1000)] | None
STAND_INS = "as many random directions, as often active and leaning alike"
_FEW_CONCEPTS = 64
_FEW_ACTIVE = 8


@dataclass(frozen=True, eq=False)
class StandIn(Coder):
    """Projections of the centred activation. Each is active where its cosine exceeds a threshold.

    Args:
        mean: The layer's mean.
        axes: Random rows, as many as there are concepts or channels, whichever are fewer.
        frame: If the concepts are more: concepts x axes, with orthonormal columns.
        thresholds: One for each concept. None if all are always active.
        is_two_sided: Whether a large negative cosine is active too.
        has_sparse_codes: Whether its codes are kept sparse.
        largest: If not 0, just so many are active in each row, in place of the thresholds.
    """

    mean: Tensor
    axes: Tensor
    frame: Tensor | None
    thresholds: Tensor | None
    is_two_sided: bool
    has_sparse_codes: bool
    largest: int = 0

    @property
    def is_sparse(self) -> bool:
        return self.has_sparse_codes

    @cached_property
    def _lengths(self) -> Tensor:
        directions = self.axes if self.frame is None else self.frame @ self.axes
        lengths: Tensor = directions.norm(dim=1)
        return lengths

    def encode(self, activations: Tensor) -> Tensor:
        centred = activations - self.mean
        projections = centred @ self.axes.T
        if self.frame is not None:  # a row of the frame is uniform among the axes, however those lean
            centred, projections = projections, projections @ self.frame.T
        if self.thresholds is None:
            return projections
        if self.largest:
            strength = (projections.abs() if self.is_two_sided else projections) / self._lengths
            return projections.masked_fill_(strength < strength.topk(self.largest).values[..., -1:], 0)
        limits = self.thresholds * centred.norm(dim=-1, keepdim=True)
        if self.is_two_sided:
            return projections.masked_fill_(projections.abs() <= limits, 0)
        return projections.where(projections > limits, limits.clamp_(max=0))

    def decode_rows(self, codes: Codes, activations: Tensor) -> Tensor:
        """Each row gets the best length, so that no dictionary beats chance by being well scaled."""
        if self.frame is not None:
            codes = codes @ self.frame
        rows = codes @ self.axes
        lengths = torch.linalg.vecdot(rows, activations - self.mean) / rows.square().sum(1)
        return torch.addcmul(self.mean, rows, lengths.nan_to_num(0, 0, 0)[:, None])

    def squared_errors(self, codes: Codes, activations: Tensor, y: Tensor) -> Tensor:
        if y is not activations or not isinstance(codes, Tensor) or 2 * codes.shape[1] >= y.shape[1]:
            return super().squared_errors(codes, activations, y)
        # At its best length, a row takes away its own share of the square. So few concepts need no row of channels.
        centred = y - self.mean
        along = torch.linalg.vecdot(codes, centred @ self.axes.T)
        squares = torch.linalg.vecdot(codes, codes @ (self.axes @ self.axes.T))
        errors: Tensor = centred.norm(dim=1).square() - (along.square() / squares).nan_to_num(0, 0, 0)
        return errors.clamp(min=0)


def stand_ins(
    positions: Positions, encoder: Encoder, draws: int | None, *, rebuild: bool, of_samples: bool = False
) -> Steps[list[Coder]]:
    """Each of their concepts is active as often as one of the encoder's. To `rebuild`, all share its mean rate.

    For a score `of_samples`, they follow the covariance of the samples' means, and not that of single positions.
    Few concepts have a skewed chance level, which takes more `draws` to see. They are also cheap to encode.
    """
    if not encoder.needs_chance:
        return []
    context, layer, count = positions.context, positions.layer, encoder.count
    if draws is None:
        draws = 30 if count <= _FEW_CONCEPTS else 5
    if encoder.meaningless is not None and not rebuild:
        return [own_chance(context, encoder, count, draw) for draw in range(draws)]
    parts: list[Steps[Any]] = [positions.mean(), positions.activity(encoder)]
    if encoder.coder.is_identity:
        mean, activity = yield from together(parts)
        return [_mixed_units(positions, mean, activity, draw, rebuild=rebuild) for draw in range(draws)]
    parts += [layer_spread(positions), (sample_spread if of_samples else layer_spread)(positions)]
    mean, activity, of_positions, spread = yield from together(parts)
    frame = _orthonormal(context, layer, count, "frame") if count > layer.channels else None
    is_two_sided = rebuild and bool(activity.is_signed.any())
    rates = activity.rates.mean().expand(count) / (2 if is_two_sided else 1) if rebuild else activity.rates
    # Thresholds leave some rows bare, which would favour a dictionary that always has the same few active.
    active = round(float(activity.rates.sum()), 1)
    largest = int(active) if rebuild and active.is_integer() and active <= _FEW_ACTIVE else 0
    is_mostly_active = active > count / 4
    uniform_thresholds = None
    if activity.rates.min() < 1:
        uniform_thresholds = _cosines_exceeded(rates, layer.channels).to(mean)
        if frame is not None:
            uniform_thresholds *= frame.norm(dim=1)
    leaning = round(spread.leaning_share(context, encoder) * min(count, layer.channels))

    def stand_in(draw: int) -> StandIn:
        axes, thresholds = _orthonormal(context, layer, min(count, layer.channels), draw), uniform_thresholds
        if leaning:
            axes = torch.cat([axes[:leaning] @ spread.root.to(axes), axes[leaning:]])
            # Orthonormal axes decode by projection. With few active, either kind may do better, so they take turns.
            if rebuild and (is_mostly_active or (frame is None and draw % 2)):
                axes = torch.linalg.qr(axes.T).Q.T
        if leaning and frame is None:
            axes = normalize(axes)
            if thresholds is not None:  # with a share s of the variance, cosines are as large as in 1 / s dimensions
                thresholds = _cosines_exceeded(rates, 1 / of_positions.share_along(axes).clamp(min=1e-6)).to(axes)
        return StandIn(mean, axes, frame, thresholds, is_two_sided, encoder.coder.is_sparse, largest)

    return [stand_in(draw) for draw in range(draws)]


def _mixed_units(positions: Positions, mean: Tensor, activity: Activity, draw: int, *, rebuild: bool) -> StandIn:
    """A layer's own channels, turned. Their origin and their scale mean nothing, so all are always active."""
    layer = positions.layer
    axes = _orthonormal(positions.context, layer, layer.channels, draw)
    if not rebuild:
        rounding = 16 * torch.finfo(activity.means.dtype).eps * activity.mean_squares
        variances = (activity.mean_squares - activity.means.square()).maximum(rounding)
        axes = axes * variances.rsqrt().nan_to_num(posinf=0).to(axes)
    return StandIn(mean, axes, None, None, is_two_sided=False, has_sparse_codes=False)


def against_stand_ins(score: Score) -> Score:
    """The score with a test that it passes if it lies outside chance's band, and chance outside its interval.

    The stand-ins were scored on the same samples, so adding the two widths would count the sampling error twice.
    """
    chance, value = score.baseline, score.value
    by_band = judge(value, value, value, chance, "neither").p_values
    by_interval = judge(value, *score.limits, Chance(level=chance.level), "neither").p_values
    p_values = np.maximum(by_band, by_interval).reshape(np.shape(value))
    return replace(score, chance=chance.tested_by(value - chance.level, p_values))


def _cosines_exceeded(shares: Tensor, dimensions: Tensor | int) -> Tensor:
    """The cosines that such shares of random directions exceed. (1 - cosine) / 2 has a Beta distribution."""
    shapes = np.maximum(as_floats(dimensions) - 1, 1) / 2
    return exact(1 - 2 * special.betaincinv(shapes, shapes, as_floats(shares)), shares.device)


def _orthonormal(context: Context, layer: Layer, count: int, label: object) -> Tensor:
    """`count` x channels, uniform over the matrices whose rows, or else whose columns, are orthonormal."""

    def make() -> Tensor:
        drawn = torch.randn(count, layer.channels, dtype=layer.dtype, generator=context.random.torch("rotation", label))
        drawn = on_device(drawn, layer.device)
        columns, triangle = torch.linalg.qr(drawn.T if count < layer.channels else drawn)
        columns *= triangle.diagonal().sign()
        return torch.as_tensor(columns.T if count < layer.channels else columns).contiguous()

    return context.work.remembered(("rotation", count, layer.channels, layer.dtype, label), make)
