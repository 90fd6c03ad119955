"""Enlarging small maps. It is linear and separable, so two matrix products do it, far faster than `interpolate`."""

from functools import lru_cache
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from conceptgauge.core import exact


def enlarge(maps: Tensor, size: tuple[int, int], mode: Literal["bilinear", "bicubic"]) -> Tensor:
    """maps x rows x columns at `size` (height, width), with half-pixel centres."""
    down, across = (
        _weights(cells, pixels, mode, maps.dtype, maps.device)
        for cells, pixels in zip(maps.shape[1:], size, strict=True)
    )
    return torch.bmm(down.expand(len(maps), -1, -1), maps @ across.T)


@lru_cache(maxsize=16)
def _weights(cells: int, pixels: int, mode: str, dtype: torch.dtype, device: torch.device) -> Tensor:
    identity = exact(torch.eye(cells))[None, None]
    return interpolate(identity, (pixels, cells), mode=mode)[0, 0].to(dtype).to(device)
