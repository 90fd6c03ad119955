"""How alike two explanations are, and two samples' by chance. Every measure is a dot product of unit vectors."""

from typing import Literal, TypeAlias

import torch
from torch import Tensor

from conceptgauge.core import Chance, InputError, exact, ratio
from conceptgauge.utilities.tensors import blocks, exact_dtype

Measure: TypeAlias = Literal["cosine", "spearman", "top_k"]


def check_measure(measure: Measure, k: int, entries: int) -> None:
    """Refuse a measure that says nothing about explanations of so many `entries`."""
    if measure not in ("cosine", "spearman", "top_k"):
        raise InputError(f"The measure must be cosine, spearman or top_k; got {measure!r}.")
    if measure == "top_k" and not 0 < k < entries:
        raise InputError(f"The top {k} of {entries} entries would always agree. Choose a k below {entries}.")


def unit_vectors(explanations: Tensor, measure: Measure, k: int, is_entry: Tensor | None = None) -> Tensor:
    """Rows whose dot products are the similarities, and NaN where undefined. `is_entry` is False at padding."""
    rows = explanations.reshape(len(explanations), -1)
    if is_entry is None:
        check_measure(measure, k, rows.shape[1])
    vectors = rows.new_empty(rows.shape, dtype=exact_dtype(rows.device))
    for some in blocks(len(rows), rows.shape[1], rows.device):
        vectors[some] = _unit_vectors(exact(rows[some]), measure, k, None if is_entry is None else is_entry[some])
    return vectors


def _unit_vectors(rows: Tensor, measure: Measure, k: int, is_entry: Tensor | None) -> Tensor:
    if is_entry is None:
        is_entry = rows.new_ones((), dtype=torch.bool).expand_as(rows)
    elif measure == "cosine":
        rows = rows.where(is_entry, 0)
    if measure == "spearman":
        rows = (_ranks(rows.where(is_entry, torch.inf)) - (is_entry.sum(1, keepdim=True) + 1) / 2) * is_entry
    elif measure == "top_k":
        falling, places = rows.where(is_entry, -torch.inf).sort(descending=True, stable=True)
        varies = (is_entry & (rows < falling[:, :1])).any(1) & (is_entry.sum(1) > k)
        rows = torch.zeros_like(rows).scatter_(1, places[:, :k], 1) * varies[:, None]
    largest = torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True))
    rows = rows / largest  # first, so that squares neither overflow nor vanish
    return rows.div_(rows.norm(dim=1, keepdim=True))


def _ranks(rows: Tensor) -> Tensor:
    """From 1 in each row. Ties share their mean rank."""
    rising, places = rows.sort()
    ties = (rising != rising.roll(1, dims=1)).cumsum(1)  # equal values get the same number
    sizes = rows.new_zeros(len(rows), rows.shape[1] + 1).scatter_add_(1, ties, torch.ones_like(rows))
    ranks = (sizes.cumsum(1) - (sizes - 1) / 2).gather(1, ties)
    return torch.empty_like(ranks).scatter_(1, places, ranks)


def similarities(before: Tensor, after: Tensor) -> Tensor:
    """One for each sample, from its `unit_vectors`."""
    return (before[:, None] @ after[..., None])[:, 0, 0].clamp(-1, 1)


def chance_of_pairs(own: Tensor, totals: Tensor, witnesses: Tensor, units: int, bounds: tuple[float, float]) -> Chance:
    """The mean similarity of one sample's explanation before the change and another's after it, over all such pairs.

    Args:
        own: draws x samples: each sample's `similarities` with itself.
        totals: draws x 2 x entries: the sums of the unit vectors before and after, where `own` is defined.
        witnesses: A few samples x 2 x entries: such vectors, or zeros. They show how widely chance varies.
        units: How many independent samples or groups there are.
        bounds: Those of the measure.
    """
    counts = own.isfinite().sum(1)
    over_all_pairs = (totals[:, 0] * totals[:, 1]).sum(1)
    level = float(ratio(over_all_pairs - own.nansum(1), counts * (counts - 1)).nanmean())
    before, after = witnesses[witnesses.flatten(1).any(1)].unbind(1)
    shown = len(before)
    if shown < 4 or units < 2:
        return Chance(level=level, bounds=bounds)
    # What is left is how much a similarity depends on which two samples are paired, beyond each one's own level.
    crossed = (before @ after.T).fill_diagonal_(torch.nan)
    for axis in (0, 1, 0, 1):
        crossed -= crossed.nanmean(axis, keepdim=True)
    # Under a random pairing of all the units, the mean has this variance (Hoeffding's).
    variance = crossed.square().nansum() / (shown**2 - 3 * shown + 1) / (units - 1)
    return Chance.around(level, variance.sqrt(), shown - 1, bounds=bounds)
