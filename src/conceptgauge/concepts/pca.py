"""Principal components on any device, with scikit-learn's choice of solver and of signs."""

import numpy as np
import torch
from torch import Tensor

from conceptgauge.concepts.coders import Principal
from conceptgauge.core import exact
from conceptgauge.utilities.tensors import on_device

_SPARE_DIRECTIONS = 10


def principal_components(activations: Tensor, count: int, seed: int) -> Principal:
    """The `count` directions in which positions x channels vary most. Each one's largest entry is positive."""
    mean = activations.mean(0)
    vectors = leading_directions(activations - mean, count, seed)
    signs = vectors.gather(1, vectors.abs().argmax(1, keepdim=True)).sign()
    return Principal((vectors * signs).to(mean.dtype).contiguous(), mean)


def leading_directions(rows: Tensor, count: int, seed: int) -> Tensor:
    """The first `count` right singular vectors, in exact floats."""
    positions, channels = rows.shape
    if channels <= 1000 and positions >= 10 * channels:
        return torch.as_tensor(torch.linalg.eigh(exact(rows.T @ rows)).eigenvectors.T.flip(0)[:count])
    if max(rows.shape) > 500 and count < 0.8 * min(rows.shape):
        rows = _sketch(rows, count, seed)
    return torch.as_tensor(torch.linalg.svd(exact(rows), full_matrices=False).Vh[:count])


def _sketch(rows: Tensor, count: int, seed: int) -> Tensor:
    """A few rows with nearly the same leading components, by power iteration (Halko et al. 2011)."""
    is_wide = len(rows) < rows.shape[1]
    tall = rows.T if is_wide else rows
    start = np.random.RandomState(seed).normal(size=(tall.shape[1], count + _SPARE_DIRECTIONS))
    basis = _orthonormal(tall @ on_device(start, rows.device, rows.dtype))
    for _ in range(7 if count < 0.1 * tall.shape[1] else 4):
        basis = _orthonormal(tall @ _orthonormal(tall.T @ basis))
    if not is_wide:
        return basis.T @ rows
    coordinates = rows @ basis  # here the basis spans channels, and not positions
    return _orthonormal(coordinates).T @ coordinates @ basis.T


def _orthonormal(columns: Tensor) -> Tensor:
    return torch.as_tensor(torch.linalg.svd(columns, full_matrices=False).U)
