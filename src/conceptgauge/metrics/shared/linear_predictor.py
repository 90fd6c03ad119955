"""The weights of a concept set's linear `predictor`, and the concepts that it uses."""

from dataclasses import dataclass
from typing import Self

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from conceptgauge.core import Batch, Context, Dots, Encoder, Needs, Pass, Steps, exact
from conceptgauge.engine.state import Largest
from conceptgauge.errors import count_of
from conceptgauge.metrics.shared.curves import curve_points

LEAST_CONTRIBUTION = 1e-3
_STEP = 1024  # a large step keeps the bias's rounding out of the difference
_CONCEPTS_AT_ONCE = 256
_MOST_DOTS = 24


def linear_weights(context: Context, encoder: Encoder) -> Tensor | None:
    """targets x concepts; None unless the predictor is linear. A binary model has one row.

    They are read from what the predictor does, since a layer may transform its `weight`, as PIP-Net's does.
    """
    return context.work.remembered(("linear weights", encoder), lambda: _probed_weights(context, encoder))


def _probed_weights(context: Context, encoder: Encoder) -> Tensor | None:
    predictor = encoder.predictor
    if predictor is None:
        return None

    def predict(scores: Tensor) -> Tensor:
        return exact(predictor(scores.to(encoder.layer.device, encoder.layer.dtype)).detach(), context.device)

    bias = predict(torch.zeros(2, encoder.count))[0]
    responses = []
    for concepts in torch.arange(encoder.count).split(_CONCEPTS_AT_ONCE):
        responses.append(predict(one_hot(concepts, encoder.count) * _STEP) - bias)
    weights = torch.cat(responses).T.contiguous() / _STEP

    scores = torch.randn(8, encoder.count, generator=torch.Generator().manual_seed(0))
    outputs = predict(scores)
    error = (exact(scores, context.device) @ weights.T + bias - outputs).abs().max()
    if not error <= 0.02 * (outputs - bias).abs().max() + 1e-5 * bias.abs().max():  # room for half precision
        return None
    return weights.diff(dim=0) if context.task.name == "binary" else weights


def largest_scores(context: Context, encoder: Encoder, *, keep: Needs | None = None) -> Steps[Tensor]:
    """The size of each concept's largest score in the data. What a later pass needs can be stored with `keep`."""

    def update(batch: Batch) -> dict[str, Largest]:
        return {"largest": Largest(encoder.scores(batch).abs().T, 1)}

    state = yield Pass(context.data, update, keep or encoder.needs, keep=keep is not None)
    return exact(state.tensors["largest"][:, 0])


def can_contribute(weights: Tensor, largest: Tensor, least: Tensor | float) -> Tensor:
    """Which weights, times their concept's `largest` score, exceed `least`. A concept's own scale does not matter.

    A concept that is never active has no scale to go by, so any weight of its counts.
    """
    return torch.where(largest > 0, weights.abs() * largest > least, weights != 0)


@dataclass(frozen=True, eq=False)
class Usage:
    """Which concepts count: those that can contribute to an output of a linear predictor, or all if there is none."""

    is_used: Tensor
    column: dict[str, Tensor]  # for a table with a row for each concept
    warnings: list[str]

    @classmethod
    def read(cls, context: Context, encoder: Encoder) -> Steps[Self]:
        """From the set's predictor and, if it has one, a pass that the metrics share."""
        weights = linear_weights(context, encoder)
        if weights is None:
            return cls(torch.ones(encoder.count, dtype=torch.bool, device=context.device), {}, [])
        largest = yield from context.work.once(("largest scores", encoder), lambda: largest_scores(context, encoder))
        is_used = can_contribute(weights, largest, LEAST_CONTRIBUTION).any(0)
        unused = int((~is_used).sum())
        warning = f"Left out {count_of(unused, 'concept')} of {encoder.count:,} that the predictor does not use."
        return cls(is_used, {"used": is_used}, [warning] if unused else [])

    def spread(self, values: pd.Series, count: int, *, ascending: bool) -> list[int]:
        """Up to `count` used concepts, evenly spread over the order of their `values`."""
        ranked = values[self.is_used.tolist()].dropna().sort_values(ascending=ascending).index.tolist()
        if not ranked:
            return []
        return [ranked[place] for place in curve_points(len(ranked) - 1, count - 1).tolist()]

    def chart(self, chart: Dots, table: pd.DataFrame) -> Dots:
        """The chart of a table with a row for each concept, with an even spread of the used ones only."""
        rows = tuple(self.spread(table[chart.value], _MOST_DOTS, ascending=False))
        if self.is_used.all() or not rows:
            return chart
        caption = f"{len(rows)} of the {count_of(int(self.is_used.sum()), 'used concept')}."
        return chart.model_copy(update={"rows": rows, "caption": caption})
