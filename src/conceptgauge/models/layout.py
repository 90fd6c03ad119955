"""One form for every layer's output: samples x positions x channels."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, Self, TypeAlias

import torch
from torch import Tensor

from conceptgauge.models.sites import AxisOrder, Site

Pooling: TypeAlias = Literal["mean", "max"]


@dataclass(frozen=True, eq=False)
class Features:
    """Any layer's activations, gradients or concept codes for one batch, in one form.

    Args:
        values: samples x positions x channels. A plain vector has one position.
        mask: For texts: samples x positions, False at padding. Under `next_token`, also at the first position and at
            special tokens.
        grid: The rows and columns of the map, if the positions form one. They are in row-major order.
        prefix: How many class or register tokens come before the grid.

    Examples:
        >>> features = cg.core.Features(torch.tensor([[[2.0], [4.0], [9.0]]]), mask=torch.tensor([[True, True, False]]))
        >>> features.mean()
        tensor([[3.]])
    """

    values: Tensor
    mask: Tensor | None = None
    grid: tuple[int, int] | None = None
    prefix: int = 0

    @property
    def is_valid(self) -> Tensor:
        """samples x positions: the mask, or True throughout if there is none."""
        if self.mask is None:
            return torch.ones(self.values.shape[:2], dtype=torch.bool, device=self.values.device)
        return self.mask

    def with_values(self, values: Tensor) -> Self:
        """Other values at the same positions."""
        return replace(self, values=values)

    def mapped(self, function: Callable[[Tensor], Tensor]) -> Self:
        """The result of a function of ... x channels at each position. Padding is not given to it, and becomes 0."""
        if self.mask is None:
            return self.with_values(function(self.values))
        rows = function(self.values[self.mask])
        return self.with_values(rows.new_zeros(*self.mask.shape, rows.shape[1]).index_put((self.mask,), rows))

    def valid(self) -> Tensor:
        """All positions that are not padding, as rows x channels."""
        if self.mask is None:
            return self.values.flatten(0, 1)
        return self.values[self.mask]

    def total(self) -> Tensor:
        """samples x channels: the sum over all positions that are not padding."""
        return self._padded_with(0).sum(1)

    def mean(self) -> Tensor:
        """samples x channels: the mean over all positions that are not padding."""
        if self.mask is None:
            return self.total() / self.values.shape[1]
        return self.total() / self.mask.sum(1, keepdim=True).clamp(min=1)

    def pooled(self, pooling: Pooling) -> Tensor:
        """samples x channels: the `mean` or `max` over the positions of the map or the tokens of the text."""
        body = self.with_values(self.values[:, self.prefix :])
        if pooling == "mean":
            return body.mean()
        return body._padded_with(-torch.inf).amax(1)

    def maps(self) -> Tensor:
        """samples x channels x rows x columns, with 0 at padding. Without a grid, the positions form one row."""
        maps: Tensor = self._padded_with(0)[:, self.prefix :].transpose(1, 2).unflatten(2, self.grid or (1, -1))
        return maps

    def _padded_with(self, filler: float) -> Tensor:
        if self.mask is None:
            return self.values
        return self.values.masked_fill(~self.mask[..., None], filler)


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
    arrangement: tuple[int, ...] = field(default=(), hash=False, repr=False)
    """For each position of the features, the layer's own token. It is empty if the two orders are the same."""

    def features(self, raw: Tensor, mask: Tensor | None = None) -> Features:
        """A layer's own output in the common form."""
        values = channels_last(raw, self.order).reshape(raw.shape[self.order == "sequence_first"], -1, self.channels)
        if self.arrangement:
            values = values[:, list(self.arrangement)]
        values = values.contiguous()  # or every product with them would make its own copy
        return Features(at_least_float32(values), mask if self.padded else None, self.grid, self.prefix)

    def extent_of(self, raw: Tensor) -> tuple[int, ...]:
        """The shape of an output's position axes."""
        return tuple(channels_last(raw, self.order).shape[1:-1])

    def raw(self, values: Tensor) -> Tensor:
        """The inverse of `features`: what the layer itself would give."""
        if self.arrangement:
            values = values[:, torch.tensor(self.arrangement).argsort()]
        extent = (-1,) if len(self.extent) == 1 else self.extent
        tensor = values.reshape(len(values), *extent, self.channels).to(self.dtype)
        if self.order == "channels_last":
            return tensor
        return (tensor.transpose(0, 1) if self.order == "sequence_first" else tensor.movedim(-1, 1)).contiguous()


@dataclass(frozen=True)
class Layer:
    """One layer of the model, or of the saved activations, as `context.layer(name)` gives it.

    Attributes:
        device: Where its features are.

    Examples:
        >>> with cg.testing.toy_case().opened() as (context, encoder):
        ...     layer = context.layer("early")
        >>> layer.channels, layer.grid
        (5, (8, 8))
    """

    site: Site
    layout: Layout
    device: torch.device

    def __str__(self) -> str:
        return str(self.site)

    @property
    def address(self) -> dict[str, Any]:
        """The arguments with which `context.layer` finds it again."""
        return asdict(self.site)

    @property
    def channels(self) -> int:
        """The length of the vector at each position."""
        return self.layout.channels

    @property
    def positions(self) -> int:
        """How many positions it has in the trial batch. For texts, other batches differ."""
        return math.prod(self.layout.extent)

    @property
    def grid(self) -> tuple[int, int] | None:
        """The rows and columns of its maps, if it has any."""
        return self.layout.grid

    @property
    def is_padded(self) -> bool:
        """Whether its positions are the tokens of padded texts."""
        return self.layout.padded

    @property
    def dtype(self) -> torch.dtype:
        """That of its features: float64 if the layer is, else float32."""
        return torch.float64 if self.layout.dtype == torch.float64 else torch.float32


def at_least_float32(values: Tensor) -> Tensor:
    """In float32, unless they are in float64."""
    return values if values.dtype == torch.float64 else values.float()


def channels_last(raw: Tensor, order: AxisOrder) -> Tensor:
    """A view that starts with the samples and ends with the channels."""
    if raw.ndim == 1:
        return raw[:, None]
    if order == "channels_last":
        return raw
    return raw.transpose(0, 1) if order == "sequence_first" else raw.movedim(1, -1)
