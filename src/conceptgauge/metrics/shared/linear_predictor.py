"""The weights of a concept set's linear `predictor`, and the concepts that it uses."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch.nn.functional import one_hot

from conceptgauge.core import Context, Dots, Encoder, as_floats
from conceptgauge.errors import count_of
from conceptgauge.metrics.shared.curves import curve_points
from conceptgauge.utilities.arrays import Array

USED_WEIGHT = 1e-3
_STEP = 1024  # a large step keeps the bias's rounding out of the difference
_CONCEPTS_AT_ONCE = 256
_MOST_DOTS = 24


def linear_weights(context: Context, encoder: Encoder) -> Array | None:
    """targets x concepts; None unless the predictor is linear. A binary model has one row.

    They are read from what the predictor does, since a layer may transform its `weight`, as PIP-Net's does.
    """
    return context.work.remembered(("linear weights", encoder), lambda: _probed_weights(context, encoder))


def _probed_weights(context: Context, encoder: Encoder) -> Array | None:
    predictor = encoder.predictor
    if predictor is None:
        return None

    def predict(scores: torch.Tensor) -> Array:
        return as_floats(predictor(scores.to(encoder.layer.device, encoder.layer.dtype)))

    bias = predict(torch.zeros(2, encoder.count))[0]
    responses = []
    for concepts in torch.arange(encoder.count).split(_CONCEPTS_AT_ONCE):
        responses.append(predict(one_hot(concepts, encoder.count) * _STEP) - bias)
    weights: Array = np.concatenate(responses).T / _STEP

    scores = torch.randn(8, encoder.count, generator=torch.Generator().manual_seed(0))
    outputs = predict(scores)
    error = np.abs(as_floats(scores) @ weights.T + bias - outputs).max()
    if not error <= 0.02 * np.abs(outputs - bias).max() + 1e-5 * np.abs(bias).max():  # room for half precision
        return None
    if context.task.name == "binary":
        return np.diff(weights, axis=0)
    return weights


@dataclass(frozen=True, eq=False)
class Usage:
    """Which concepts count: those with a weight in a linear predictor, or all if there is none."""

    is_used: Array
    is_known: bool

    @classmethod
    def of(cls, context: Context, encoder: Encoder) -> Self:
        weights = linear_weights(context, encoder)
        if weights is None:
            return cls(np.ones(encoder.count, bool), is_known=False)
        return cls(np.asarray((np.abs(weights) > USED_WEIGHT).any(0)), is_known=True)

    @property
    def column(self) -> dict[str, Array]:
        """For a table with a row for each concept."""
        if not self.is_known:
            return {}
        return {"used": self.is_used}

    @property
    def warnings(self) -> list[str]:
        unused = int((~self.is_used).sum())
        if not unused:
            return []
        return [f"Left out {count_of(unused, 'concept')} of {len(self.is_used):,} that the predictor does not use."]

    def chart(self, chart: Dots, table: pd.DataFrame) -> Dots:
        """The chart of a table with a row for each concept, with an even spread of the used ones only."""
        ranked = table.loc[self.is_used, chart.value].dropna().sort_values(ascending=False).index.to_numpy()
        if self.is_used.all() or not len(ranked):
            return chart
        rows = tuple(ranked[curve_points(len(ranked) - 1, _MOST_DOTS - 1)].tolist())
        caption = f"{len(rows)} of the {count_of(int(self.is_used.sum()), 'used concept')}."
        return chart.model_copy(update={"rows": rows, "caption": caption})
