"""One form for every layer's output: samples x positions x channels."""

from dataclasses import dataclass, replace
from typing import Literal, Self, TypeAlias

import torch
from torch import Tensor

from conceptgauge.models.sites import AxisOrder

Pooling: TypeAlias = Literal["mean", "max"]


@dataclass(frozen=True, eq=False)
class Features:
    """`values` is samples x positions x channels. A plain vector has one position.

    `mask` (samples x positions) is False at padding. The first `prefix` positions are class or register tokens;
    the rest form the row-major `grid`, if there is one.
    """

    values: Tensor
    mask: Tensor | None = None
    grid: tuple[int, int] | None = None
    prefix: int = 0

    def with_values(self, values: Tensor) -> Self:
        return replace(self, values=values)

    def valid(self) -> Tensor:
        """All positions that are not padding, as rows x channels."""
        return self.values.flatten(0, 1) if self.mask is None else self.values[self.mask]

    def total(self) -> Tensor:
        """samples x channels: the sum over all positions that are not padding."""
        return (self.values if self.mask is None else self.values.masked_fill(~self.mask[..., None], 0)).sum(1)

    def mean(self) -> Tensor:
        return self.total() / (
            self.values.shape[1] if self.mask is None else self.mask.sum(1, keepdim=True).clamp(min=1)
        )

    def pooled(self, pooling: Pooling) -> Tensor:
        """samples x channels, over the positions of the map or the tokens of the text."""
        body = self.with_values(self.values[:, self.prefix :])
        if pooling == "mean":
            return body.mean()
        return (body.values if self.mask is None else body.values.masked_fill(~self.mask[..., None], -torch.inf)).amax(
            1
        )

    def maps(self) -> Tensor:
        """samples x channels x rows x columns. Without a grid, the positions form one row."""
        maps: Tensor = self.values[:, self.prefix :].transpose(1, 2).unflatten(2, self.grid or (1, -1))
        return maps


@dataclass(frozen=True)
class Layout:
    """How a layer's output is arranged. `extent` is the shape of its position axes, as seen in the trial batch."""

    order: AxisOrder
    channels: int
    extent: tuple[int, ...]
    dtype: torch.dtype
    grid: tuple[int, int] | None = None
    prefix: int = 0
    padded: bool = False
    """Whether the positions are the tokens of a padded text."""

    @property
    def grid_xy(self) -> tuple[int, int]:
        """The grid's columns and rows."""
        assert self.grid is not None
        return self.grid[1], self.grid[0]

    def features(self, raw: Tensor, mask: Tensor | None = None) -> Features:
        values = channels_last(raw, self.order).reshape(raw.shape[self.order == "sequence_first"], -1, self.channels)
        values = values if values.dtype == torch.float64 else values.float()
        return Features(values, mask if self.padded else None, self.grid, self.prefix)

    def extent_of(self, raw: Tensor) -> tuple[int, ...]:
        return tuple(channels_last(raw, self.order).shape[1:-1])

    def raw(self, values: Tensor) -> Tensor:
        """The inverse of `features`: what the layer itself would give."""
        extent = (-1,) if len(self.extent) == 1 else self.extent
        tensor = values.reshape(len(values), *extent, self.channels).to(self.dtype)
        if self.order == "channels_last":
            return tensor
        return (tensor.transpose(0, 1) if self.order == "sequence_first" else tensor.movedim(-1, 1)).contiguous()


def channels_last(raw: Tensor, order: AxisOrder) -> Tensor:
    if raw.ndim == 1:
        return raw[:, None]
    if order == "channels_last":
        return raw
    return raw.transpose(0, 1) if order == "sequence_first" else raw.movedim(1, -1)
