"""The few highest samples of each column, kept up to date batch by batch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from conceptgauge.arrays import Array

NOBODY = -1
_LAST = np.iinfo(np.int64).max


@dataclass
class Leaders:
    """Each array starts places x columns, with the highest first. An empty place has the sample `NOBODY`."""

    samples: Array
    groups: Array
    scores: Array
    payloads: Array

    @classmethod
    def empty(cls, places: int, scores: Array, payloads: Array) -> Self:
        """Room for scores like these (... x columns), and payloads like these (pairs x anything)."""
        shape = (places, scores.shape[-1])
        lowest = np.full(shape, -np.inf, np.result_type(scores, np.float32))
        no_payloads = np.zeros((*shape, *payloads.shape[1:]), payloads.dtype)
        return cls(np.full(shape, NOBODY), np.full(shape, NOBODY), lowest, no_payloads)

    def admit(self, samples: Array, groups: Array, scores: Array, payloads_of: Callable[[Array, Array], Array]) -> None:
        """Let rivals compete for the places. Of each group only the highest stays, and ties go to the earlier sample.

        Args:
            samples: The rivals' indices, in a shape that broadcasts to that of `scores`.
            groups: Their groups, likewise.
            scores: rivals x columns. A score of minus infinity takes no place.
            payloads_of: From the rows and columns of the winners to their payloads. No others are ever made.
        """
        samples, groups = np.broadcast_to(samples, scores.shape), np.broadcast_to(groups, scores.shape)
        ties = (scores == self.scores[-1]) & (samples < self.samples[-1])
        columns = np.flatnonzero(((scores > self.scores[-1]) | ties).any(axis=0))
        if not len(columns):
            return
        pairs = (self.samples, samples), (self.groups, groups), (self.scores, scores)
        samples, groups, scores = (np.concatenate([held[:, columns], new[:, columns]]) for held, new in pairs)
        places = len(self.scores)
        rows, is_filled = _winners(samples, groups, scores, places)
        self.samples[:, columns] = np.where(is_filled, np.take_along_axis(samples, rows, 0), NOBODY)
        self.groups[:, columns] = np.take_along_axis(groups, rows, 0)
        self.scores[:, columns] = np.where(is_filled, np.take_along_axis(scores, rows, 0), -np.inf)

        payloads = self.payloads[np.minimum(rows, places - 1), columns]
        is_new = is_filled & (rows >= places)
        if is_new.any():
            payloads[is_new] = payloads_of(rows[is_new] - places, columns[is_new.nonzero()[1]])
        payloads[~is_filled] = 0
        self.payloads[:, columns] = payloads

    def join(self, other: Self) -> None:
        """Let the leaders of other samples compete."""
        self.admit(other.samples, other.groups, other.scores, lambda rows, columns: other.payloads[rows, columns])


def _winners(samples: Array, groups: Array, scores: Array, places: int) -> tuple[Array, Array]:
    """places x columns: the row of each winner, and whether there is one."""
    remaining = np.where(np.isnan(scores), -np.inf, scores)
    rows = np.empty((places, scores.shape[1]), np.int64)
    is_filled = np.empty(rows.shape, bool)
    for place in range(places):
        highest = remaining.max(axis=0)
        rows[place] = np.where(remaining == highest, samples, _LAST).argmin(axis=0)
        is_filled[place] = highest > -np.inf
        remaining[groups == np.take_along_axis(groups, rows[[place]], 0)] = -np.inf
    return rows, is_filled
