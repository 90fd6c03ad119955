"""Chance for a dictionary: stand-ins that are as large and as sparse, and whose directions are turned at random.

A stand-in knows the layer's mean and nothing else. It codes the real activations, and so does the dictionary itself.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Any, TypeAlias

import numpy as np
import torch
from pydantic import Field
from scipy import special
from torch import Tensor

from conceptgauge.engine.codes import Codes
from conceptgauge.engine.context import Context
from conceptgauge.engine.passes import Steps
from conceptgauge.engine.scheduler import together
from conceptgauge.models.layout import Layer
from conceptgauge.protocol.coders import Coder
from conceptgauge.protocol.encoder import Encoder
from conceptgauge.protocol.positions import Positions
from conceptgauge.scores.chance import Chance
from conceptgauge.scores.score import Score
from conceptgauge.scores.verdicts import judge
from conceptgauge.utilities.arrays import as_floats
from conceptgauge.utilities.tensors import on_device

Rotations: TypeAlias = Annotated[int, Field(ge=3, le=1000)] | None
STAND_INS = "as many random directions, as often active"
_FEW_CONCEPTS = 64


@dataclass(frozen=True, eq=False)
class StandIn(Coder):
    """Projections of the centred activation. Each is active where its cosine exceeds a threshold.

    Args:
        mean: The layer's mean.
        axes: Random rows, as many as there are concepts or channels, whichever are fewer. Orthonormal for decoding.
        frame: If the concepts are more: concepts x axes, with orthonormal columns.
        thresholds: One for each concept. None if all are always active.
        is_two_sided: Whether a large negative cosine is active too.
        has_sparse_codes: Whether its codes are kept sparse.
    """

    mean: Tensor
    axes: Tensor
    frame: Tensor | None
    thresholds: Tensor | None
    is_two_sided: bool
    has_sparse_codes: bool

    @property
    def is_sparse(self) -> bool:
        return self.has_sparse_codes

    def encode(self, activations: Tensor) -> Tensor:
        centred = activations - self.mean
        projections = centred @ self.axes.T
        if self.frame is not None:
            projections = projections @ self.frame.T
        if self.thresholds is None:
            return projections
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


def stand_ins(positions: Positions, encoder: Encoder, draws: int | None, *, rebuild: bool) -> Steps[list[StandIn]]:
    """Each of their concepts is active as often as one of the encoder's. To `rebuild`, all share its mean rate.

    Few concepts have a skewed chance level, which takes more `draws` to see. They are also cheap to encode.
    """
    if not encoder.needs_chance:
        return []
    context, layer, count = positions.context, positions.layer, encoder.count
    if draws is None:
        draws = 30 if count <= _FEW_CONCEPTS else 5
    parts: list[Steps[Any]] = [positions.mean(), positions.activity(encoder)]
    mean, activity = yield from together(parts)
    frame = _orthonormal(context, layer, count, "frame") if count > layer.channels else None
    thresholds = None
    is_two_sided = rebuild and bool(activity.is_signed.any())
    # Where a layer's own channels are 0 depends on its origin, which means nothing.
    if not encoder.coder.is_identity and activity.rates.min() < 1:
        rates = activity.rates.mean() if rebuild else activity.rates
        thresholds = _cosines_exceeded(rates / 2 if is_two_sided else rates, layer)
        if frame is not None:
            thresholds = thresholds * frame.norm(dim=1)
    all_axes = [_orthonormal(context, layer, min(count, layer.channels), draw) for draw in range(draws)]
    if encoder.coder.is_identity and not rebuild:  # nor does their scale, so they are mixed at a variance of 1
        rounding = 16 * torch.finfo(activity.means.dtype).eps * activity.mean_squares
        variances = (activity.mean_squares - activity.means.square()).maximum(rounding)
        scales = variances.rsqrt().nan_to_num(posinf=0).to(layer.dtype)
        all_axes = [axes * scales for axes in all_axes]
    return [StandIn(mean, axes, frame, thresholds, is_two_sided, encoder.coder.is_sparse) for axes in all_axes]


def against_stand_ins(score: Score) -> Score:
    """The score with a test that it passes if it lies outside chance's band, and chance outside its interval.

    The stand-ins were scored on the same samples, so adding the two widths would count the sampling error twice.
    """
    chance, value = score.baseline, score.value
    by_band = judge(value, value, value, chance, "neither").p_values
    by_interval = judge(value, *score.limits, Chance(level=chance.level), "neither").p_values
    p_values = np.maximum(by_band, by_interval).reshape(np.shape(value))
    return replace(score, chance=chance.tested_by(value - chance.level, p_values))


def _cosines_exceeded(shares: Tensor, layer: Layer) -> Tensor:
    """The cosines that such shares of random directions exceed. (1 - cosine) / 2 has a Beta distribution."""
    shape = max(layer.channels - 1, 1) / 2
    return on_device(1 - 2 * special.betaincinv(shape, shape, as_floats(shares)), layer.device, layer.dtype)


def _orthonormal(context: Context, layer: Layer, count: int, label: object) -> Tensor:
    """`count` x channels, uniform over the matrices whose rows, or else whose columns, are orthonormal."""

    def make() -> Tensor:
        matrix = torch.empty(count, layer.channels, dtype=layer.dtype)
        return torch.nn.init.orthogonal_(matrix, generator=context.random.torch("rotation", label)).to(layer.device)

    return context.work.remembered(("rotation", count, layer.channels, layer.dtype, label), make)
