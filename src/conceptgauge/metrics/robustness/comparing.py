"""Comparing one batch's explanation before and after a change."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import Tensor

from conceptgauge.core import Batch, Context, InputError, as_floats
from conceptgauge.errors import listing
from conceptgauge.metrics.robustness import input_changes
from conceptgauge.metrics.robustness.explanations import Explanation
from conceptgauge.metrics.robustness.formulas import Measure, unit_vectors
from conceptgauge.utilities.arrays import Array, as_array


@dataclass(frozen=True, eq=False)
class CleanExplanation:
    """An explanation of a batch as it is, ready to be compared with changed ones."""

    context: Context
    batch: Batch
    explanation: Explanation
    measure: Measure
    k: int

    @cached_property
    def vectors(self) -> Array:
        return self._unit_vectors(self.explanation.values)

    @cached_property
    def predictions(self) -> Array | None:
        return self._predictions(self.explanation)

    def vectors_of(self, changed: Explanation, kind: str, strength: float | None) -> tuple[Array, Array]:
        """Unit vectors before and after. After a geometric change, maps are moved back, where in view."""
        before = self.explanation.values
        if changed.values.shape != before.shape:
            raise InputError(
                f"The explanation's shape changed from {tuple(before.shape)} to {tuple(changed.values.shape)}."
            )
        if not self.explanation.spatial or kind not in input_changes.GEOMETRIC or strength == 0:
            return self.vectors, self._unit_vectors(changed.values)
        image_size = self.context.model.image_size or before.shape[2:]
        after, is_seen = input_changes.warp_back(changed.values, kind, strength or 0, image_size)
        if not is_seen.any():
            raise InputError(f"After a {kind} of {strength}, no cell of the map stays in view. Use a smaller strength.")
        return self._unit_vectors(before[:, :, is_seen]), self._unit_vectors(after[:, :, is_seen])

    def prediction_changed(self, changed: Explanation) -> Array:
        """For each sample 1 or 0; NaN where the model predicts no classes."""
        after = self._predictions(changed)
        if self.predictions is None or after is None:
            return np.full(len(self.batch.samples), np.nan)
        return np.asarray((self.predictions != after).any(1))

    def _predictions(self, explanation: Explanation) -> Array | None:
        """A row for each sample: its class, or its yes or no for each label."""
        task = self.context.task
        if explanation.outputs is None or not task.has_probabilities:
            return None
        return as_array(task.predict(explanation.outputs)).reshape(len(explanation.outputs), -1)

    def _unit_vectors(self, values: Tensor) -> Array:
        array = as_floats(values)
        is_broken = ~np.isfinite(array).reshape(len(array), -1).all(1)
        if is_broken.any():
            names = listing(map(self.batch.data.id, self.batch.samples[is_broken].tolist()))
            raise InputError(f"The explanation has NaN or infinity for {names}.")
        if self.explanation.tokens is None:
            return unit_vectors(array, self.measure, self.k)
        # Texts differ in length, so each one's own tokens go into a row of one fixed length.
        longest = self.context.model.max_length if self.context.has_model else 0
        rows = np.zeros((len(array), array.shape[1] * max(longest, array.shape[2])))
        for row, of_text, is_token in zip(rows, array, as_array(self.explanation.tokens), strict=True):
            entries = of_text[:, is_token].T.reshape(1, -1)
            if self.measure == "top_k" and entries.size <= self.k:
                row[: entries.size] = np.nan
            else:
                row[: entries.size] = unit_vectors(entries, self.measure, self.k)[0]
        return rows
