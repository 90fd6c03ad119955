"""The concepts that can matter in each sample. Of a sparse dictionary those are the active latents, which are few."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from conceptgauge.core import Batch, Context, Encoder, InputError, Pass, Steps, Sum, exact
from conceptgauge.engine.codes import Codes, SparseCodes
from conceptgauge.utilities.arrays import Array
from conceptgauge.utilities.tensors import on_device, sums_by


@dataclass(frozen=True, eq=False)
class Slots:
    """Each sample's own list of concepts: all of them, or of sparse codes the active ones, the strongest first.

    `concepts` and their `means` over the positions are samples x slots. Beyond a sample's `counts` they mean nothing.
    For sparse codes, `of_codes` has each entry's sample and slot.
    """

    concepts: Tensor
    counts: Tensor
    means: Tensor
    of_codes: tuple[Tensor, ...] = ()

    @classmethod
    def of(cls, context: Context, batch: Batch, encoder: Encoder) -> Self:
        """Those of a batch."""
        if encoder.coder.is_sparse:
            return batch.remembered((encoder, "slots"), lambda: cls._of_active(context, batch, encoder))
        means = encoder.codes(batch).mean()
        concepts = torch.arange(encoder.count, device=means.device).expand_as(means)
        return cls(concepts, concepts.new_full([len(means)], encoder.count), means)

    @classmethod
    def _of_active(cls, context: Context, batch: Batch, encoder: Encoder) -> Self:
        codes = encoder.sparse_codes(batch)
        is_valid = batch.features(encoder.layer).is_valid
        sample_of_code = is_valid.nonzero()[codes.rows, 0]
        pairs, pair_of_code = (sample_of_code * encoder.count + codes.concepts).unique(return_inverse=True)
        samples, latents = pairs // encoder.count, pairs % encoder.count
        strengths = sums_by(pair_of_code, exact(codes.values).abs(), len(pairs)) * _lengths(context, encoder)[latents]

        by_strength = strengths.argsort(descending=True, stable=True)
        by_sample = by_strength[samples[by_strength].argsort(stable=True)]
        counts = samples.bincount(minlength=len(is_valid))
        slots = by_sample.argsort() - (counts.cumsum(0) - counts)[samples]
        concepts = counts.new_zeros(len(counts), max(int(counts.max()), 1)).index_put_((samples, slots), latents)
        of_codes = (sample_of_code, slots[pair_of_code])
        totals = codes.values.new_zeros(concepts.shape).index_put_(of_codes, codes.values, accumulate=True)
        return cls(concepts, counts, totals / is_valid.sum(1, keepdim=True).clamp(min=1), of_codes)

    def by_concept(self, values: Tensor, count: int) -> Codes:
        """samples x all `count` concepts, from samples x the first slots. Of sparse codes, it is sparse too."""
        if not self.of_codes:
            return values
        samples, slots = (torch.arange(values.shape[1], device=values.device) < self.counts[:, None]).nonzero().T
        return SparseCodes(samples, self.concepts[samples, slots], values[samples, slots], (len(values), count))


def strongest_latents(context: Context, encoder: Encoder, samples: Array, most: int) -> Steps[tuple[list[int], int]]:
    """Up to `most` of the latents that are active in these samples, in their own order; and how many are active."""
    wanted = on_device(samples, context.device)

    def update(batch: Batch) -> dict[str, Sum]:
        sample_of_row = batch.features(encoder.layer).is_valid.nonzero()[:, 0]
        totals = encoder.sparse_codes(batch).sums_by(sample_of_row, len(batch.samples))
        is_wanted = torch.isin(on_device(batch.samples, context.device), wanted)
        sizes = totals.values.abs() * is_wanted[totals.rows]
        return {"sizes": Sum(sizes, at=(totals.concepts,), shape=(encoder.count,))}

    sizes = (yield Pass(context.data, update, encoder.needs, only=samples)).tensors["sizes"]
    latents = sizes.nonzero()[:, 0]
    if len(latents) == 0:
        raise InputError(f"tcav scores the latents that are active, and none at {encoder.layer} is, in any input.")
    by_strength = (sizes * _lengths(context, encoder))[latents].argsort(descending=True, stable=True)
    return sorted(latents[by_strength[:most]].tolist()), len(latents)


def _lengths(context: Context, encoder: Encoder) -> Tensor:
    """Of the latents' directions, since a code means little without that."""
    directions = encoder.coder.directions
    if directions is None:
        return torch.ones(encoder.count, device=context.device)
    lengths: Tensor = context.work.remembered(("lengths", encoder), lambda: directions.norm(dim=1))
    return lengths
