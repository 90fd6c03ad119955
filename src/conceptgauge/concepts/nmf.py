"""Codes of at least 0 and vectors whose product is nearest the activations, by coordinate descent on any device."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from conceptgauge.concepts.coders import squared_distances
from conceptgauge.concepts.pca import leading_directions
from conceptgauge.core import exact
from conceptgauge.utilities.tensors import on_device

_MOST_STEPS = 400
_GRADIENT_LEFT = 1e-3
_ERROR_GAINED = 1e-4
_CLUSTERING_STEPS = 20


def nmf(activations: Tensor, count: int, seed: int) -> tuple[Tensor, bool]:
    """`count` x channels vectors of at least 0, and whether they settled. The start and the stop are scikit-learn's."""
    codes, vectors = _non_negative_start(activations, count, seed)
    first_gradient = None
    for _ in range(_MOST_STEPS):
        gradient = _descend(codes, vectors @ vectors.T, vectors @ activations.T)
        gradient += _descend(vectors, codes @ codes.T, codes @ activations)
        first_gradient = gradient if first_gradient is None else first_gradient
        if gradient <= _GRADIENT_LEFT * first_gradient:
            return vectors, True
    return vectors, False


def semi_nmf(activations: Tensor, count: int, seed: int) -> tuple[Tensor, bool]:
    """The same with vectors of either sign (Ding, Li and Jordan 2010). As in the paper, it starts from k-means."""
    rows = exact(activations)
    codes = exact(_clusters(activations, count, seed).T).contiguous() + 0.2
    total = rows.square().sum()
    error = torch.full_like(total, torch.inf)
    for _ in range(_MOST_STEPS):
        vectors = torch.linalg.pinv(codes @ codes.T, hermitian=True) @ (codes @ rows)
        gram, products = vectors @ vectors.T, vectors @ rows.T
        _descend(codes, gram, products)
        previous_error = error
        error = total - 2 * (codes * products).sum() + (codes @ codes.T * gram).sum()
        if previous_error - error <= _ERROR_GAINED * error.maximum(_ERROR_GAINED * total):
            return vectors.to(activations.dtype), True
    return vectors.to(activations.dtype), False


def _descend(factor: Tensor, gram: Tensor, products: Tensor) -> Tensor:
    """Give each row of `factor` in turn its best values of at least 0, and return the size of the gradient.

    `gram` is the other factor's, and `products` are that factor's with the activations.
    """
    curvatures = gram.diagonal()[:, None]
    is_dead = curvatures == 0
    alone = torch.where(is_dead, factor, products / curvatures)
    overlaps = (gram / curvatures).masked_fill_(is_dead, 0).fill_diagonal_(0)
    before, columns = factor.clone(), factor.T
    for row, best_alone, overlap in zip(factor, alone, overlaps, strict=True):
        torch.clamp(torch.addmv(best_alone, columns, overlap, alpha=-1), min=0, out=row)
    return (before.sub_(factor).abs_() * curvatures).sum()


def _non_negative_start(activations: Tensor, count: int, seed: int) -> tuple[Tensor, Tensor]:
    """The larger signed half of each singular pair, with the mean in its gaps (Boutsidis and Gallopoulos 2008)."""
    right = leading_directions(activations, count, seed).to(activations.dtype)
    left = right @ activations.T
    halves = [torch.stack([side.relu(), (-side).relu()]) for side in (left, right)]
    sizes = halves[0].norm(dim=2, keepdim=True) * halves[1].norm(dim=2, keepdim=True)
    starts = []
    for half in halves:
        larger = torch.where(sizes[0] > sizes[1], half[0], half[1])
        start = larger * (sizes.amax(0).sqrt() / larger.norm(dim=1, keepdim=True))
        starts.append(start.where(start > 1e-6, activations.mean()).contiguous())
    return starts[0], starts[1]


def _clusters(activations: Tensor, count: int, seed: int) -> Tensor:
    """positions x `count`, one-hot: Lloyd's steps from centres that are drawn far apart, as in k-means++."""
    rows = activations - activations.mean(0)
    shares = on_device(np.random.default_rng(seed).random(count), rows.device)
    distances, centres = torch.ones_like(rows[:, 0]), rows[:0]
    for share in shares:
        running = exact(distances).cumsum(0)
        drawn = torch.searchsorted(running, share * running[-1:]).clamp(max=len(rows) - 1)
        to_drawn = squared_distances(rows, rows[drawn])[:, 0]
        distances = distances.minimum(to_drawn) if len(centres) else to_drawn
        centres = torch.cat([centres, rows[drawn]])
    for _ in range(_CLUSTERING_STEPS):
        members = one_hot((centres.square().sum(1) / 2 - rows @ centres.T).argmin(1), count).to(rows)
        sizes = members.sum(0)[:, None]
        centres = torch.where(sizes > 0, members.T @ rows / sizes, centres)
    return members
