"""A trial pass that records every layer's calls, and what it shows about a layer's layout."""

import math
from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import batchnorm, conv, pooling
from torch.utils._pytree import tree_leaves, tree_map_only

from conceptgauge.errors import InputError, count_of
from conceptgauge.models.layout import Layout, channels_last
from conceptgauge.models.sites import INPUT, AxisOrder, Site

TRIAL_SAMPLES = 2

_CHANNELS_FIRST = (
    conv._ConvNd,
    batchnorm._BatchNorm,
    nn.GroupNorm,
    pooling._MaxPoolNd,
    pooling._AvgPoolNd,
    pooling._AdaptiveAvgPoolNd,
    pooling._AdaptiveMaxPoolNd,
)
_MOST_PREFIX_TOKENS = 16


@dataclass(frozen=True, eq=False)
class Call:
    """One call of one module in the trial pass."""

    name: str
    module: nn.Module
    output: Any
    inputs: tuple[Any, ...] = ()

    def seen_at(self, site: Site) -> Any:
        """What a hook at the site would get."""
        if site.output == INPUT:
            return dict(zip([INPUT], self.inputs, strict=False))
        return self.output


@dataclass(frozen=True, eq=False)
class Trial:
    """Every module's calls in the order in which they ended. The model's own is the last."""

    calls: list[Call]
    samples: int
    image_size: tuple[int, int] | None
    tokens: int | None
    inputs: Any = None
    """What the model was called with, before it could change that in place."""

    @classmethod
    def record(cls, model: nn.Module, forward: Callable[[Any], Any], prepared: Any, samples: int) -> "Trial":
        """Run the model once, and keep every module's calls."""
        calls: list[Call] = []
        untouched = tree_map_only(Tensor, torch.clone, prepared)
        with ExitStack() as stack:
            for name, module in model.named_modules():

                def note(module: nn.Module, inputs: Any, output: Any, name: str = name) -> None:
                    calls.append(Call(name, module, output, inputs))

                if not isinstance(module, torch.jit.ScriptModule):  # these take no hooks
                    stack.enter_context(module.register_forward_hook(note))
            output = forward(prepared)
        if not calls or calls[-1].module is not model:
            calls.append(Call("", model, output))
        entries = prepared if isinstance(prepared, dict) else {"pixel_values": prepared}
        image, mask = entries.get("pixel_values"), entries.get("attention_mask")
        image_size = (image.shape[2], image.shape[3]) if image is not None and image.ndim == 4 else None
        return cls(calls, samples, image_size, None if mask is None else mask.shape[1], untouched)

    @property
    def images(self) -> Tensor:
        """The inputs' images, if there is an `image_size`."""
        images: Tensor = self.inputs["pixel_values"] if isinstance(self.inputs, dict) else self.inputs
        return images

    @property
    def tensors(self) -> dict[Hashable, Tensor]:
        """Each float tensor that a module took or gave, under a key that it has in any trial of the model."""
        found: dict[Hashable, Tensor] = {}
        times_called: Counter[nn.Module] = Counter()
        for call in self.calls:
            times_called[call.module] += 1
            for place, leaf in enumerate(tree_leaves((call.inputs[:1], call.output))):
                is_plain = isinstance(leaf, Tensor) and leaf.layout == torch.strided and not leaf.is_nested
                if is_plain and leaf.is_floating_point() and leaf.numel():
                    found[call.module, times_called[call.module], place] = leaf
        return found

    @cached_property
    def distinct_tensors(self) -> dict[Hashable, Tensor]:
        """The same, with each tensor only where it first appears."""
        first_seen: dict[int, tuple[Hashable, Tensor]] = {}
        for key, tensor in self.tensors.items():
            first_seen.setdefault(id(tensor), (key, tensor))
        return dict(first_seen.values())

    @property
    def ranks(self) -> list[int]:
        """The number of axes of every tensor that a module gave."""
        outputs = tree_leaves([call.output for call in self.calls])
        return [output.ndim for output in outputs if isinstance(output, Tensor)]

    def position(self, module: nn.Module, site: Site) -> int:
        """Where the site's call is among `calls`."""
        found = [place for place, call in enumerate(self.calls) if call.module is module]
        if not found:
            scripted = isinstance(module, torch.jit.ScriptModule)
            cause = (
                "is TorchScript, which cannot be read" if scripted else "is never called in the model's forward pass"
            )
            raise InputError(f"{site} {cause}. `conceptgauge layers` lists the layers that can be used.")
        if (site.call is None and len(found) > 1) or (site.call or 0) >= len(found):
            raise InputError(
                f"{site} is called {count_of(len(found), 'time')} in one pass. "
                f"Choose a call with call=0{f' to call={len(found) - 1}' if len(found) > 1 else ''}, "
                f"or join all calls as {site.layer + '[*]'!r}."
            )
        return found[site.call or 0]

    def tensor_at(self, module: nn.Module, site: Site) -> Tensor:
        """What the site gave."""
        return site.tensor_in(self.calls[self.position(module, site)].seen_at(site))

    def layout(self, module: nn.Module, site: Site, larger: Callable[[], "Trial"]) -> Layout:
        """`larger` gives a trial with one more sample, for when the batch axis is in doubt."""
        place = self.position(module, site)
        raw = self.tensor_at(module, site)
        if site.packed_in(self.calls[place].output) is not None and raw.ndim == 3:
            return Layout("channels_last", raw.shape[2], (raw.shape[1],), raw.dtype, padded=True)
        batch_axes = [axis for axis in range(min(raw.ndim, 2)) if raw.shape[axis] == self.samples]
        if len(batch_axes) == 2 or (batch_axes and raw.ndim == 3 and raw.shape[0] != self.samples):
            other = larger()
            shape = other.tensor_at(module, site).shape
            batch_axes = [axis for axis in batch_axes if shape[axis] == other.samples]
        if batch_axes != [0] and (batch_axes != [1] or raw.ndim != 3):
            raise InputError(
                f"{site} gives shape {tuple(raw.shape)} for {self.samples} samples, so it does not have one row for "
                "each sample. Choose another layer."
            )
        order: AxisOrder | None = "sequence_first" if batch_axes == [1] else site.layout
        if site.layout and (site.layout == "sequence_first") != (batch_axes == [1]):
            raise InputError(
                f"{site} has its samples on axis {batch_axes[0]}, which contradicts layout={site.layout!r}."
            )
        order = "channels_last" if raw.ndim <= 2 else order or self._by_shape(raw) or self._by_makers(raw, place)
        if order is None:
            raise InputError(
                f"The layout of {site} is ambiguous: its output has shape {tuple(raw.shape)}, and either axis 1 or the "
                "last axis could hold the channels. Set layout='channels_first' or layout='channels_last'."
            )
        *extent, channels = channels_last(raw, order).shape[1:]
        grid, prefix = self._grid(tuple(extent), site, place)
        return Layout(order, channels, tuple(extent), raw.dtype, grid, prefix, padded=extent == [self.tokens])

    def _by_shape(self, raw: Tensor) -> AxisOrder | None:
        if raw.ndim == 4 and self.image_size in (raw.shape[2:], raw.shape[1:3]):
            first, last = raw.shape[2:] == self.image_size, raw.shape[1:3] == self.image_size
        elif raw.ndim == 4 and self.image_size:
            first, last = self._fits_image(*raw.shape[2:]), self._fits_image(*raw.shape[1:3])
        else:
            first, last = raw.shape[2:] == (self.tokens,), raw.shape[1:-1] == (self.tokens,)
        return None if first == last else "channels_first" if first else "channels_last"

    def _fits_image(self, rows: int, columns: int) -> bool:
        """Whether a grid has the input's proportions, give or take the cells lost to rounding."""
        assert self.image_size is not None
        height, width = self.image_size
        if height == width:
            return rows == columns
        return rows == columns == 1 or abs(rows * width - columns * height) <= height + width

    def _by_makers(self, raw: Tensor, place: int) -> AxisOrder | None:
        """Find the channel axis from the latest layers whose own channel axis is known."""
        orders: tuple[AxisOrder, AxisOrder] = ("channels_first", "channels_last")
        for call in reversed(self.calls[: place + 1]):
            first = isinstance(call.module, _CHANNELS_FIRST)
            last = isinstance(call.module, nn.Linear | nn.Embedding) or type(call.module) is nn.LayerNorm
            if not (first or last) or not isinstance(call.output, Tensor) or call.output.ndim < 3:
                continue
            made = channels_last(call.output, orders[last])
            matching = [order for order in orders if channels_last(raw, order).shape[-1] == made.shape[-1]]
            if len(matching) == 1:
                return matching[0]
            if matching and made.numel() == raw.numel():  # equal axes: see which reading has the maker's values
                likeness = [_correlation(channels_last(raw, order), made) for order in orders]
                if max(likeness) > 0.3 and min(likeness) < max(likeness) / 2:
                    return orders[likeness[1] > likeness[0]]
        return None

    def _grid(self, extent: tuple[int, ...], site: Site, place: int) -> tuple[tuple[int, int] | None, int]:
        """The map's rows and columns, and how many tokens come before it."""
        if site.grid:
            if len(extent) != 1 or math.prod(site.grid) > extent[0]:
                raise InputError(f"grid={site.grid} needs a layer with at least that many tokens; {site} has {extent}.")
            return site.grid, extent[0] - math.prod(site.grid)
        if len(extent) == 2 and extent != (1, 1):
            return (extent[0], extent[1]), 0
        return self.token_grid(extent[0], place) if len(extent) == 1 else (None, 0)

    def token_grid(self, tokens: int, place: int | None = None) -> tuple[tuple[int, int] | None, int]:
        """The same for a number of tokens that exist by the time of call `place`."""
        if self.image_size is None:
            return None, 0
        earlier = self.calls if place is None else self.calls[: place + 1]
        # Tokens come from a convolution's grid or from equal patches; pooling stages halve either.
        height, width = self.image_size
        made = [call.output.shape[2:] for call in reversed(earlier) if isinstance(call.module, nn.Conv2d)]
        patches = [
            (height // side, width // side) for side in range(1, height + 1) if height % side == width % side == 0
        ]
        for rows, columns in made or patches:
            for step in (1, 2, 4, 8) if made else (1,):
                grid = (-(-rows // step), -(-columns // step))
                if 0 <= (prefix := tokens - math.prod(grid)) <= min(_MOST_PREFIX_TOKENS, math.prod(grid) - 2):
                    return grid, prefix
        return None, 0

    def patch_grid(self, tokens: int) -> tuple[int, int] | None:
        """The first convolution's grid, if these tokens could be its cells and a larger number of others."""
        first = next((call.output for call in self.calls if isinstance(call.module, nn.Conv2d)), None)
        if first is None or math.prod(first.shape[2:]) >= tokens:
            return None
        return first.shape[2], first.shape[3]


def _correlation(first: Tensor, second: Tensor) -> float:
    a, b = first.flatten().float(), second.flatten().float()
    return abs(float(torch.cosine_similarity(a - a.mean(), b - b.mean(), dim=0)))
