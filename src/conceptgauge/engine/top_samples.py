"""`TopSamples`: the few highest samples of each column, kept up to date batch by batch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

NOBODY = -1
_LAST = torch.iinfo(torch.int64).max


@dataclass
class TopSamples:
    """Each tensor starts places x columns, with the highest first. An empty place has the sample `NOBODY`."""

    samples: Tensor
    groups: Tensor
    scores: Tensor
    payloads: Tensor

    @classmethod
    def empty(cls, places: int, scores: Tensor, payloads: Tensor) -> Self:
        """Room for scores like these (... x columns), and payloads like these (pairs x anything)."""
        shape = (places, scores.shape[-1])
        nobody = scores.new_full(shape, NOBODY, dtype=torch.int64)
        lowest = scores.new_full(shape, -torch.inf, dtype=torch.promote_types(scores.dtype, torch.float32))
        return cls(nobody, nobody.clone(), lowest, payloads.new_zeros(*shape, *payloads.shape[1:]))

    def admit(self, samples: Tensor, groups: Tensor, scores: Tensor, payloads_of: Callable[..., Tensor]) -> None:
        """Let others compete for the places. Of each group only the highest stays, and ties go to the earlier sample.

        Args:
            samples: Their indices, in a shape that broadcasts to that of `scores`.
            groups: Their groups, likewise.
            scores: samples x columns. A score of minus infinity takes no place.
            payloads_of: From the rows and columns of the winners to their payloads. No others are ever made.
        """
        ties = (scores == self.scores[-1]) & (samples < self.samples[-1])
        columns = ((scores > self.scores[-1]) | ties).any(0).nonzero()[:, 0]
        if not len(columns):
            return
        pairs = (self.samples, samples), (self.groups, groups), (self.scores, scores)
        samples, groups, scores = (torch.cat([held, new.expand_as(scores)])[:, columns] for held, new in pairs)
        places = len(self.scores)
        rows, is_filled = _winners(samples, groups, scores, places)
        self.samples[:, columns] = samples.gather(0, rows).where(is_filled, NOBODY)
        self.groups[:, columns] = groups.gather(0, rows)
        self.scores[:, columns] = scores.gather(0, rows).where(is_filled, -torch.inf)

        payloads = self.payloads[rows.clamp(max=places - 1), columns]
        new = (is_filled & (rows >= places)).nonzero(as_tuple=True)
        if len(new[0]):
            payloads[new] = payloads_of(rows[new] - places, columns[new[1]])
        self.payloads[:, columns] = payloads.index_put_((~is_filled,), payloads.new_zeros(()))

    def join(self, other: Self) -> None:
        """Let the top of other samples compete."""
        self.admit(other.samples, other.groups, other.scores, lambda rows, columns: other.payloads[rows, columns])


def _winners(samples: Tensor, groups: Tensor, scores: Tensor, places: int) -> tuple[Tensor, Tensor]:
    """places x columns: the row of each winner, and whether there is one."""
    remaining = scores.masked_fill(scores.isnan(), -torch.inf)
    rows = []
    is_filled = []
    for _ in range(places):
        highest = remaining.amax(0)
        rows.append(samples.where(remaining == highest, _LAST).min(0).indices)
        is_filled.append(highest > -torch.inf)
        remaining.masked_fill_(groups == groups.gather(0, rows[-1][None]), -torch.inf)
    return torch.stack(rows), torch.stack(is_filled)
