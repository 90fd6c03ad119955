"""`SparseCodes`: the codes of a large dictionary, of which only those other than 0 are kept."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import torch
from torch import Tensor, nn

from conceptgauge.utilities.tensors import exact, on_device, sums_by


@dataclass(frozen=True, eq=False)
class SparseCodes:
    """A matrix of rows x concepts, as a list of entries. They are plain tensors, which every device has.

    `len`, `codes[rows]`, `codes @ basis`, `weights @ codes`, `count_nonzero`, `square` and `to_dense` work as they do
    for a dense tensor.

    Args:
        rows: Each entry's row, in rising order.
        concepts: Each entry's concept. A row has each concept at most once, in any order.
        values: Each entry's value.
        shape: The numbers of rows and of concepts.
    """

    rows: Tensor
    concepts: Tensor
    values: Tensor
    shape: tuple[int, int]

    @classmethod
    def from_dense(cls, codes: Tensor) -> Self:
        """The entries of rows x concepts that are not 0."""
        rows, concepts = codes.nonzero().T.contiguous()
        return cls(rows, concepts, codes[rows, concepts], (codes.shape[0], codes.shape[1]))

    @classmethod
    def from_slots(cls, concepts: Tensor, values: Tensor, count: int) -> Self:
        """From each row's own list of concepts, out of `count`, and their values. Both are rows x slots."""
        listed = cls.from_dense(values)
        return cls(listed.rows, concepts[listed.rows, listed.concepts], listed.values, (len(values), count))

    @classmethod
    def concatenate(cls, parts: Sequence["SparseCodes"]) -> Self:
        """The rows of each part, after those of the part before."""
        rows = []
        count = 0
        for part in parts:
            rows.append(part.rows + count)
            count += len(part)
        concepts = torch.cat([part.concepts for part in parts])
        values = torch.cat([part.values for part in parts])
        return cls(torch.cat(rows), concepts, values, (count, parts[0].shape[1]))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Tensor | slice) -> Self:
        """The rows that a mask, a slice or indices choose. Indices may repeat."""
        starts = self._starts()
        firsts, ends = starts[:-1][rows], starts[1:][rows]
        sizes = ends - firsts
        new_rows = torch.repeat_interleave(sizes)
        entries = torch.arange(len(new_rows), device=new_rows.device) + (ends - sizes.cumsum(0))[new_rows]
        return type(self)(new_rows, self.concepts[entries], self.values[entries], (len(sizes), self.shape[1]))

    def __matmul__(self, basis: Tensor) -> Tensor:
        """rows x anything, from concepts x anything."""
        weights = self.values.to(basis.dtype)
        return nn.functional.embedding_bag(
            self.concepts, basis.contiguous(), self._starts()[:-1], mode="sum", per_sample_weights=weights
        )

    def __rmatmul__(self, weights: Tensor) -> Tensor:
        """anything x concepts, from anything x rows."""
        concepts, order = self.concepts.sort(stable=True)
        transposed = SparseCodes(concepts, self.rows[order], self.values[order], (self.shape[1], len(self)))
        return (transposed @ weights.T).T

    def count_nonzero(self, dim: int) -> Tensor:
        """How many values other than 0 each concept has, along axis 0; or each row, along axis 1."""
        places = self.rows if dim == 1 else self.concepts
        return sums_by(places, (self.values != 0).long(), self.shape[1 - dim])

    def square(self) -> Self:
        """The square of each value."""
        return self.with_values(self.values.square())

    def to(self, device: torch.device) -> Self:
        """The same codes on a device."""
        return type(self)(self.rows.to(device), self.concepts.to(device), on_device(self.values, device), self.shape)

    def to_dense(self) -> Tensor:
        """rows x concepts."""
        return self.values.new_zeros(self.shape).index_put_((self.rows, self.concepts), self.values)

    def with_values(self, values: Tensor) -> Self:
        """Other values at the same places."""
        return replace(self, values=values)

    def sums_by(self, groups: Tensor, count: int) -> Self:
        """`count` x concepts: the sum of each group's rows. `groups` has each row's group."""
        width = self.shape[1]
        places, place_of_entry = (groups[self.rows] * width + self.concepts).unique(return_inverse=True)
        sums = sums_by(place_of_entry, self.values, len(places))
        return type(self)(places // width, places % width, sums, (count, width))

    def dense_sums_by(self, groups: Tensor, count: int) -> Tensor:
        """The same sums as a dense tensor. It is faster where the groups are few."""
        width = self.shape[1]
        return sums_by(groups[self.rows] * width + self.concepts, self.values, count * width).view(count, width)

    def _starts(self) -> Tensor:
        """Where each row's entries start, and where the last row's end."""
        return torch.searchsorted(self.rows, torch.arange(len(self) + 1, device=self.rows.device))


Codes: TypeAlias = Tensor | SparseCodes
"""rows x concepts, which are sparse if their coder is."""


def exact_codes(codes: Codes) -> Codes:
    """The same codes in the most exact floats of their device."""
    if isinstance(codes, Tensor):
        return exact(codes)
    return codes.with_values(exact(codes.values))


def columns_of(codes: Codes, concepts: Tensor) -> Tensor:
    """`codes[:, concepts]` as a dense tensor. The concepts may have any shape, and may repeat."""
    if isinstance(codes, Tensor):
        return codes[:, concepts]
    unwanted = concepts.numel()  # one spare column takes the entries of all other concepts
    column_of = concepts.new_full((codes.shape[1],), unwanted)
    column_of[concepts.flatten()] = torch.arange(unwanted, device=concepts.device)
    narrow = replace(codes, concepts=column_of[codes.concepts], shape=(len(codes), unwanted + 1))
    return narrow.to_dense()[:, column_of[concepts]]
