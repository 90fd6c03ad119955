"""`Comparison`: what is kept of a batch's explanation before and after a change."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from conceptgauge.core import Batch, Context, Contribution, InputError, Rows, Sum
from conceptgauge.errors import listing
from conceptgauge.metrics.robustness import input_changes
from conceptgauge.metrics.robustness.explanations import Explanation
from conceptgauge.metrics.robustness.similarity import Measure, similarities, unit_vectors
from conceptgauge.utilities.tensors import on_device

_WITNESSES = 12
"""The vectors of this many samples, spread over the data, are kept to see how widely chance varies."""


@dataclass(frozen=True, eq=False)
class Comparison:
    """A batch's `clean` explanation by the concept set at some `place`, ready to be compared with changed ones."""

    context: Context
    batch: Batch
    place: int
    clean: Explanation
    measure: Measure
    k: int

    def kept(self, changed: Explanation, kind: str, strength: float | None, draw: int) -> dict[str, Contribution]:
        """The similarities, what `chance_of_pairs` needs, and for a classifier whether each prediction changed."""
        before, after = self._vectors(changed, kind, strength)
        is_empty = torch.stack([before[:, 0], after[:, 0]], dim=1).isnan()
        # An explanation that vanishes or appears has changed wholly. Leaving it out would flatter the mean.
        own = similarities(before, after).nan_to_num().masked_fill(is_empty.all(1), torch.nan)
        totals = torch.stack([before.nansum(0), after.nansum(0)])
        label = f"{self.place} {strength}"
        kept: dict[str, Contribution] = {f"own {label} {draw}": Rows(own), f"totals {label} {draw}": Sum(totals)}
        if draw == 0:
            witnesses = np.unique(np.arange(_WITNESSES) * (len(self.batch.data) - 1) // (_WITNESSES - 1))
            places, rows = (witnesses[:, None] == self.batch.samples).nonzero()
            chosen = on_device(rows, own.device)
            pairs = torch.stack([before[chosen], after[chosen]], dim=1).nan_to_num()
            kept[f"witnesses {label}"] = Sum(pairs, at=(places,), shape=(len(witnesses), *totals.shape))
        task = self.context.task
        if task.has_probabilities and self.clean.outputs is not None and changed.outputs is not None:
            predictions = task.predict(self.clean.outputs).reshape(len(own), -1)
            differs = predictions != task.predict(changed.outputs).reshape(len(own), -1)
            kept |= {"predictions": Rows(predictions), f"changed {label} {draw}": Rows(differs.any(1))}
        return kept

    def _vectors(self, changed: Explanation, kind: str, strength: float | None) -> tuple[Tensor, Tensor]:
        """Unit vectors before and after. After a geometric change, maps are moved back, where in view."""
        before = self.clean.values
        if changed.values.shape != before.shape:
            raise InputError(
                f"The explanation's shape changed from {tuple(before.shape)} to {tuple(changed.values.shape)}."
            )
        if not self.clean.spatial or kind not in input_changes.GEOMETRIC or strength == 0:
            return self._clean_vectors, self._unit_vectors(changed.values)
        image_size = self.context.model.image_size or before.shape[2:]
        after, is_seen = input_changes.warp_back(changed.values, kind, strength or 0, image_size)
        if not is_seen.any():
            raise InputError(f"After a {kind} of {strength}, no cell of the map stays in view. Use a smaller strength.")
        return self._unit_vectors(before[:, :, is_seen]), self._unit_vectors(after[:, :, is_seen])

    @cached_property
    def _clean_vectors(self) -> Tensor:
        return self._unit_vectors(self.clean.values)

    def _unit_vectors(self, values: Tensor) -> Tensor:
        ends = torch.stack(values.reshape(len(values), -1).aminmax(dim=1))  # faster than testing each value
        is_broken = (~ends.isfinite().all(0)).tolist()
        if any(is_broken):
            names = listing(map(self.batch.data.id, self.batch.samples[is_broken].tolist()))
            raise InputError(f"The explanation has NaN or infinity for {names}.")
        if self.clean.tokens is None:
            return unit_vectors(values, self.measure, self.k)
        # Texts differ in length, so each one's own tokens go to the start of a row of one fixed length.
        is_token, order = self.clean.tokens.byte().sort(descending=True, stable=True)
        by_token = values.mT.take_along_dim(order[..., None], dim=1)
        is_entry = is_token.bool().repeat_interleave(values.shape[1], dim=1)
        longest = self.context.model.max_length if self.context.has_model else 0
        missing = values.shape[1] * max(longest - values.shape[2], 0)
        return pad(unit_vectors(by_token, self.measure, self.k, is_entry), (0, missing))
