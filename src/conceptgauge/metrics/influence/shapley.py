"""Shapley values as weighted sums over subsets, so that they can be taken sample by sample."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from conceptgauge.core import InputError, as_floats
from conceptgauge.utilities.arrays import Array

MOST_EXACT_PLAYERS = 16


@dataclass(frozen=True, eq=False)
class Design:
    """The values are `worth of each subset @ coefficients`. `subsets` and `coefficients` are subsets x players.

    A sampled design has `orders` (orders x players) and `chains`, the subset reached after each step of an order.
    """

    subsets: Array
    coefficients: Array
    orders: Array | None = None
    chains: Array | None = None

    @classmethod
    def exact(cls, players: int) -> "Design":
        if players > MOST_EXACT_PLAYERS:
            raise InputError(
                f"Exact Shapley values for {players} concepts need 2^{players} subsets; the limit is "
                f"{MOST_EXACT_PLAYERS} concepts. Sample them instead, by setting `permutations`."
            )
        subsets = (np.arange(2**players)[:, None] >> np.arange(players) & 1).astype(bool)
        others = subsets.sum(1, keepdims=True) - subsets
        return cls(subsets, np.where(subsets, 1, -1) / (players * special.comb(players - 1, others)))

    @classmethod
    def sampled(cls, players: int, permutations: int, random: np.random.Generator) -> "Design":
        """Random orders, each followed by its reverse, which cancels much of the noise."""
        forward = random.permuted(np.tile(np.arange(players), (-(-permutations // 2), 1)), axis=1)
        orders = np.stack([forward, forward[:, ::-1]], axis=1).reshape(-1, players)
        members = orders.argsort(1)[:, None, :] < np.arange(players + 1)[:, None]
        packed, found = np.unique(np.packbits(members.reshape(-1, players), axis=1), axis=0, return_inverse=True)
        chains = found.reshape(len(orders), players + 1)
        coefficients = np.zeros((len(packed), players))
        np.add.at(coefficients, (chains[:, 1:], orders), 1 / len(orders))
        np.add.at(coefficients, (chains[:, :-1], orders), -1 / len(orders))
        return cls(np.unpackbits(packed, axis=1, count=players).astype(bool), coefficients, orders, chains)

    def standard_errors(self, worth: Array) -> Array:
        """Of each value, from sampling the orders; 0 for an exact design."""
        if self.orders is None or self.chains is None:
            return np.zeros(self.subsets.shape[1])
        gains = np.take_along_axis(np.diff(worth[self.chains], axis=1), self.orders.argsort(1), axis=1)
        pairs = (gains[::2] + gains[1::2]) / 2
        return as_floats(pairs.std(0, ddof=1) / np.sqrt(len(pairs)))


def shapley_values(
    worth: Callable[[Array], Array], players: int, *, permutations: int | None = None, seed: int = 0
) -> tuple[Array, Array]:
    """Each player's Shapley value and its standard error. They add up to worth(all) - worth(none).

    Args:
        worth: From a boolean array of subsets x players to one number for each subset.
        players: How many there are.
        permutations: Sample this many orders, at least 4. Default: exact values, for up to 16 players.
        seed: For the orders.

    Examples:
        >>> cg.functional.shapley_values(lambda subsets: subsets.all(1), 2)[0]
        array([0.5, 0.5])
    """
    if players < 1 or (permutations is not None and permutations < 4):
        raise InputError(f"Expected at least 1 player and 4 permutations; got {players} and {permutations}.")
    random = np.random.default_rng(seed)
    design = Design.exact(players) if permutations is None else Design.sampled(players, permutations, random)
    values = as_floats(worth(design.subsets))
    if values.shape != (len(design.subsets),):
        raise InputError(
            f"worth must give one number for each of {len(design.subsets)} subsets; got shape {values.shape}."
        )
    return values @ design.coefficients, design.standard_errors(values)
