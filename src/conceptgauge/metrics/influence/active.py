"""The latents of a sparse dictionary that are active in each sample. The others have no influence, and cost nothing."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from conceptgauge.core import Batch, Context, Encoder, InputError, Outcome, Pass, Steps, Sum, as_floats
from conceptgauge.engine.codes import SparseCodes
from conceptgauge.utilities.arrays import Array, as_array, ratio


@dataclass(frozen=True, eq=False)
class ActiveLatents:
    """Each sample has its own list of latents, the strongest first. A place in such a list is a slot."""

    codes: SparseCodes
    """The batch's sparse codes."""
    latents: Array
    """samples x slots. Beyond a sample's `counts` they mean nothing."""
    counts: Array
    totals: Array
    """samples x slots: the sum of a latent's codes over the positions."""
    sample_of_code: Tensor
    slot_of_code: Tensor

    @classmethod
    def of(cls, batch: Batch, encoder: Encoder) -> Self:
        return batch.remembered((encoder, "active latents"), lambda: cls._find(batch, encoder))

    @classmethod
    def _find(cls, batch: Batch, encoder: Encoder) -> Self:
        codes = encoder.sparse_codes(batch)
        rows, concepts = as_array(codes.rows), as_array(codes.concepts)
        values = as_floats(codes.values)
        samples = as_array(batch.features(encoder.layer).is_valid).nonzero()[0][rows]
        pairs, pair_of_code = np.unique(samples * encoder.count + concepts, return_inverse=True)
        pair_samples, pair_latents = np.divmod(pairs, encoder.count)
        strengths = np.bincount(pair_of_code, np.abs(values), len(pairs)) * _lengths(encoder, pair_latents)

        counts = np.bincount(pair_samples, minlength=len(batch.samples))
        place_in_batch = np.lexsort((-strengths, pair_samples)).argsort()
        slots = place_in_batch - (counts.cumsum() - counts)[pair_samples]
        latents = np.zeros((len(counts), max(counts.max(), 1)), np.int64)
        latents[pair_samples, slots] = pair_latents
        totals = np.zeros(latents.shape)
        totals[pair_samples, slots] = np.bincount(pair_of_code, values, len(pairs))
        on_device = [torch.as_tensor(indices, device=codes.values.device) for indices in (samples, slots[pair_of_code])]
        return cls(codes, latents, counts, totals, *on_device)

    def scaled(self, mask: Tensor) -> SparseCodes:
        """The sparse codes, each times its entry in samples x slots."""
        return self.codes.with_values(self.codes.values * mask[self.sample_of_code, self.slot_of_code])

    def by_latent(self, values: Array) -> Any:
        """A SciPy sparse array of samples x all latents, from samples x the first slots."""
        samples, slots = np.nonzero(np.arange(values.shape[1]) < self.counts[:, None])
        entries = (values[samples, slots], (samples, self.latents[samples, slots]))
        return sparse.csr_array(entries, shape=(len(values), self.codes.shape[1]))


def _lengths(encoder: Encoder, latents: Array) -> Array:
    """Of the latents' directions, since a code means little without that."""
    if encoder.coder.directions is None:
        return np.ones(len(latents))
    distinct, places = np.unique(latents, return_inverse=True)
    return np.asarray(as_floats(encoder.coder.directions[distinct].norm(dim=1))[places])


@dataclass(frozen=True, eq=False)
class MeansByTarget(Mapping[int | None, Array]):
    """The mean of sparse samples x concepts among each target's samples, and under None among all.

    Each is worked out when it is asked for: targets x latents can take gigabytes.
    """

    by_sample: Any
    targets: Array
    is_used: Array
    is_defined: Array
    """Where it is False, a sample's row is all 0 and does not count."""

    def __iter__(self) -> Iterator[int | None]:
        return iter([*np.unique(self.targets[self.is_used]).tolist(), None])

    def __len__(self) -> int:
        return len(np.unique(self.targets[self.is_used])) + 1

    def __getitem__(self, target: int | None) -> Array:
        if target is None:
            return self._overall
        is_of_target = self.is_used & (self.targets == target)
        if not is_of_target.any():
            raise KeyError(target)
        return self._mean(is_of_target)

    @cached_property
    def _overall(self) -> Array:
        return self._mean(self.is_used)

    def _mean(self, is_chosen: Array) -> Array:
        return ratio(self.by_sample[is_chosen].sum(0), (is_chosen & self.is_defined).sum())


def strongest_latents(context: Context, encoder: Encoder, samples: Array | None, most: int) -> Steps[tuple[Array, int]]:
    """Up to `most` of the latents that are active in these samples, in their own order; and how many are active."""

    def update(batch: Batch) -> dict[str, Sum]:
        active = ActiveLatents.of(batch, encoder)
        is_used = np.ones(len(batch.samples)) if samples is None else np.isin(batch.samples, samples)
        return {"totals": Sum(is_used.astype(float) @ active.by_latent(np.abs(active.totals)))}

    state = yield Pass(context.data, update, encoder.needs, only=samples)
    latents = np.flatnonzero(state["totals"])
    if len(latents) == 0:
        raise InputError(f"tcav scores the latents that are active, and none at {encoder.layer} is, in any input.")
    strengths = state["totals"][latents] * _lengths(encoder, latents)
    return np.sort(latents[np.argsort(-strengths, kind="stable")[:most]]), len(latents)


def among_all(outcome: Outcome, latents: Array, count: int) -> Outcome:
    """An outcome on some latents, with an importance for all `count`. Those that were left out have none."""

    def widened(importance: Mapping[int | None, Array]) -> dict[int | None, Array]:
        wide = {target: np.full(count, np.nan, np.float32) for target in importance}
        for target, values in importance.items():
            wide[target][latents] = values
        return wide

    narrow_on = outcome.importance_on
    assert narrow_on is not None
    return replace(
        outcome, importance=widened(outcome.importance), importance_on=lambda is_used: widened(narrow_on(is_used))
    )
