"""The examples' dot products with other vectors: with the inputs' gradients, or with each other."""

from dataclasses import dataclass

import torch
from torch import Tensor

from conceptgauge.utilities.tensors import blocks


@dataclass(frozen=True, eq=False)
class Products:
    """examples x others. It is `rows @ others.T`, which is never formed; or without `others`, `rows` itself."""

    rows: Tensor
    others: Tensor | None = None

    @property
    def dtype(self) -> torch.dtype:
        """The floats that they are held in."""
        return self.rows.dtype

    def row_means(self) -> Tensor:
        """Each example's mean product."""
        return self.rows.mean(1) if self.others is None else self.rows @ self.others.to(self.dtype).mean(0)

    def mixed(self, mixes: Tensor, members: Tensor) -> Tensor:
        """draws x others: the products of the vectors that `mixes` makes of the examples in `members`."""
        columns = blocks(self.rows.shape[1], len(members), self.rows.device)
        parts = [mixes @ self.rows[:, block].index_select(0, members).to(mixes.dtype) for block in columns]
        return self._with_others(torch.cat(parts, dim=1))

    def mixed_for_each(self, mixes: Tensor, members: Tensor) -> Tensor:
        """The same where each row of `mixes` has its own row of `members`."""
        spread = self.rows.new_zeros(len(members), len(self.rows)).scatter_add_(1, members, mixes.to(self.dtype))
        return self._with_others(spread @ self.rows)

    def _with_others(self, vectors: Tensor) -> Tensor:
        return vectors if self.others is None else vectors @ self.others.to(vectors.dtype).T
