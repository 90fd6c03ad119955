"""Shapley values as weighted sums over subsets, so that they can be taken sample by sample."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy import special
from torch import Tensor

from conceptgauge.utilities.arrays import Array
from conceptgauge.utilities.tensors import exact, on_device

MOST_PERMUTATIONS = 100_000
MOST_EXACT_PLAYERS = 16


@dataclass(frozen=True, eq=False)
class Design:
    """The values are `worth of each subset @ coefficients`. Both are subsets x players, and the first subset is empty.

    In a sampled design, `before` and `after` are orders x players: the subsets that a player joins and so makes.
    """

    subsets: Tensor
    coefficients: Tensor
    before: Tensor | None = None
    after: Tensor | None = None

    @classmethod
    def of(cls, players: int, permutations: int | None, random: np.random.Generator, device: torch.device) -> Self:
        """With this many random orders, or else exact."""
        parts = _exact(players) if permutations is None else _sampled(players, permutations, random)
        return cls(*(on_device(part, device) for part in parts))

    def standard_errors(self, worth: Tensor) -> Tensor:
        """Of each value, from sampling the orders; 0 for an exact design."""
        if self.before is None or self.after is None:
            return torch.zeros_like(self.coefficients[0])
        gains = worth[self.after] - worth[self.before]
        pairs = (gains[::2] + gains[1::2]) / 2
        return (pairs.var(0) / len(pairs)).sqrt()


def with_order_noise(draws: Tensor, errors: Tensor, seed: int) -> Tensor:
    """Resampled values that also vary by their standard `errors`, so that intervals cover both sources of error."""
    noise = exact(np.random.default_rng(seed).normal(size=draws[1:].shape), draws.device)
    return torch.cat([draws[:1], draws[1:] + noise * errors])


def _exact(players: int) -> tuple[Array, ...]:
    subsets = (np.arange(2**players)[:, None] >> np.arange(players) & 1).astype(bool)
    others = subsets.sum(1, keepdims=True) - subsets
    return subsets, np.where(subsets, 1, -1) / (players * special.comb(players - 1, others))


def _sampled(players: int, permutations: int, random: np.random.Generator) -> tuple[Array, ...]:
    """Each order is followed by its reverse, which cancels much of the noise."""
    everyone = np.arange(players)
    forward = random.permuted(np.tile(everyone, (-(-permutations // 2), 1)), axis=1)
    turns = np.stack([forward, forward[:, ::-1]], axis=1).reshape(-1, players).argsort(1)
    members = turns[:, None, :] < np.arange(players + 1)[:, None]
    packed, found = np.unique(np.packbits(members.reshape(-1, players), axis=1), axis=0, return_inverse=True)
    chains = found.reshape(len(turns), players + 1)
    before, after = np.take_along_axis(chains, turns, 1), np.take_along_axis(chains, turns + 1, 1)
    coefficients = np.zeros((len(packed), players))
    np.add.at(coefficients, (after, everyone), 1 / len(turns))
    np.add.at(coefficients, (before, everyone), -1 / len(turns))
    return np.unpackbits(packed, axis=1, count=players).astype(bool), coefficients, before, after
