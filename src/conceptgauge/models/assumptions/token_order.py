"""That tokens which are folded into a grid are in the image's order.

The model sees two images of noise, and mixtures that take some cells of the grid from one and the rest from the other.
With attention silenced, a token that looks only at cells from one image is the same as for that image. Each mixture
so rules out half of the cells for it, and a few mixtures leave only its own.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from conceptgauge.errors import InputError
from conceptgauge.models.layout import Layout, channels_last
from conceptgauge.models.lineage import name_of
from conceptgauge.models.network import Network
from conceptgauge.models.sites import AxisOrder, Site

_ATTENTION = ("softmax", "scaled_dot_product_attention", "multi_head_attention_forward")
_CERTAIN = 0.96  # a leaning this strong is the same as one image, but for rounding
_MOST_MISPLACED = 0.05  # a narrow layer's token can be the same by accident


class TokenOrder:
    """Finds which token of a layer belongs to which cell of its grid."""

    def __init__(self, network: Network) -> None:
        self._network, self._trial = network, network.trial
        self._leanings: dict[Hashable, dict[Hashable, Tensor]] = {}

    def checked(self, layout: Layout, site: Site, tensor: Tensor) -> Layout:
        """The layout of a tensor of the trial: as it is, with its tokens rearranged, or without a grid."""
        if self._trial.image_size is None or len(layout.extent) != 1 or layout.padded:
            return layout
        tokens = layout.extent[0]
        grid = layout.grid or self._trial.patch_grid(tokens)
        if grid is None or math.prod(grid) == 1:
            return layout
        if (grid, tokens, layout.order) not in self._leanings:
            self._leanings[grid, tokens, layout.order] = self._measure(grid, tokens, layout.order)
        leanings = self._leanings[grid, tokens, layout.order]
        without_grid = layout if site.grid else replace(layout, grid=None, prefix=0)

        # Tokens that were mixed, as by an MLP over tokens, stand where those of the nearest unmixed tensor do.
        for key in self._nearest_first(tensor):
            if key in leanings and _tells_places(leanings[key], grid):
                return _placed(layout, grid, leanings[key]) or without_grid
        if self._are_learnt_queries(leanings):
            return without_grid
        return layout

    def _nearest_first(self, tensor: Tensor) -> list[Hashable]:
        """The keys of the tensor itself, of those before it, and then of those after it."""
        tensors = self._trial.distinct_tensors
        keys = list(tensors)
        place = next((place for place, key in enumerate(keys) if tensors[key] is tensor), len(keys))
        return keys[place::-1] + keys[place + 1 :]

    def _are_learnt_queries(self, leanings: dict[Hashable, Tensor]) -> bool:
        """Whether the tokens start the same for any image, and learn of it only by attention, as a detector's do."""
        if not leanings or any(leaning.any() for leaning in leanings.values()):
            return False
        first = self._trial.distinct_tensors[next(iter(leanings))]
        return len(first) == 2 and torch.equal(*first) and not torch.equal(*self._trial.images)

    def _measure(self, grid: tuple[int, int], tokens: int, order: AxisOrder) -> dict[Hashable, Tensor]:
        """For each tensor with this many tokens, tokens x mixtures: from -1 if like the first image to 1 if not."""
        images = self._trial.images
        noise = torch.rand(images.shape, generator=torch.Generator().manual_seed(0)).to(images)
        if images.max() > images.min():
            noise = images.min() + noise * (images.max() - images.min())
        masks = _cell_codes(grid).T.reshape(-1, 1, *grid).float()
        masks = torch.nn.functional.interpolate(masks, images.shape[2:], mode="nearest-exact").to(images.device)
        mixtures = torch.where(masks > 0, noise[1], noise[0])

        pure = self._tokens_for(noise, tokens, order)
        found: dict[Hashable, list[Tensor]] = {key: [] for key in pure}
        for pair in mixtures.split(2):
            for key, mixed in self._tokens_for(pair, tokens, order).items():
                if key in pure and mixed.shape == pure[key].shape:
                    found[key] += _leaning(mixed, pure[key]).cpu()
        return {key: torch.stack(rows, dim=1) for key, rows in found.items() if len(rows) == len(mixtures)}

    def _tokens_for(self, images: Tensor, tokens: int, order: AxisOrder) -> dict[Hashable, Tensor]:
        """Each tensor that has this many tokens, as 2 images x tokens x channels."""
        inputs = tree_map_only(Tensor, torch.clone, self._trial.inputs)
        (inputs["pixel_values"] if isinstance(inputs, dict) else inputs).copy_(images)
        found = {}
        with suppress(InputError), _SilentAttention():  # a model that fails so shows nothing
            for key, tensor in self._network.trial_of(inputs).tensors.items():
                is_distinct = key in self._trial.distinct_tensors
                if is_distinct and tensor.ndim == 3 and channels_last(tensor, order).shape[:2] == (2, tokens):
                    found[key] = channels_last(tensor, order).float()
        return found


class _SilentAttention(TorchFunctionMode):
    """While active, attention gives zeros, so that it carries nothing from one token to another."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if name_of(func) in _ATTENTION:
            return tree_map_only(Tensor, torch.zeros_like, result)
        return result


def _leaning(mixed: Tensor, pure: Tensor) -> Tensor:
    """2 mixtures x tokens. It is 0 for what does not follow the images, such as the biases of two attention heads."""
    if torch.equal(mixed, pure):
        return mixed.new_zeros(mixed.shape[:2])
    from_first, from_second = ((mixed - image).norm(dim=2) for image in pure)
    leaning: Tensor = (from_first - from_second) / (from_first + from_second)
    return leaning.nan_to_num()


def _cell_codes(grid: tuple[int, int]) -> Tensor:
    """cells x an even number of mixtures: 1 where a cell is from the second image, else -1.

    They are the bits of the Gray codes of its row and column, in which neighbours differ by only one bit.
    """
    cells = torch.cartesian_prod(torch.arange(grid[0]), torch.arange(grid[1]))
    gray = cells ^ (cells >> 1)
    bits = torch.arange((max(grid) - 1).bit_length())
    return ((gray[:, :, None] >> bits) & 1).flatten(1) * 2 - 1


def _tells_places(leanings: Tensor, grid: tuple[int, int]) -> bool:
    """Whether there is a token for every cell that looks at only a small part of the image."""
    is_local = (leanings.abs() > _CERTAIN).float().mean(1) >= 0.5
    return bool(is_local.sum() >= (1 - _MOST_MISPLACED) * math.prod(grid))


def _placed(layout: Layout, grid: tuple[int, int], leanings: Tensor) -> Layout | None:
    """The layout that gives each cell a token that looks at it. None if there is no such layout."""
    codes = _cell_codes(grid).float()
    prefix = len(leanings) - len(codes)

    def fits(of_cells: Tensor) -> bool:
        is_misplaced = (of_cells * codes < -_CERTAIN).any(1) | (of_cells == 0).all(1)
        return bool(is_misplaced.float().mean() <= _MOST_MISPLACED)

    if fits(leanings[prefix:]):
        return replace(layout, grid=grid, prefix=prefix)
    # Where patches overlap, a token leans to its neighbours too. What is certain must outweigh any chain of those.
    weighted = torch.where(leanings.abs() > _CERTAIN, leanings.sign() * max(grid) * 10, leanings)
    _, token_of_cell = linear_sum_assignment((codes @ weighted.T).numpy(), maximize=True)
    if not fits(leanings[token_of_cell]):
        return None
    others = np.setdiff1d(np.arange(len(leanings)), token_of_cell)
    return replace(layout, grid=grid, prefix=prefix, arrangement=(*others.tolist(), *token_of_cell.tolist()))
