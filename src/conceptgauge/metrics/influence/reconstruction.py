"""How much of a layer's variance its concepts give back, and with how many of them."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from conceptgauge.core import (
    Batch,
    Chance,
    ConceptSet,
    Context,
    Contribution,
    Encoder,
    Outcome,
    Result,
    Rows,
    State,
    Steps,
    Sum,
    as_floats,
)
from conceptgauge.engine.codes import Codes
from conceptgauge.metrics.shared.formulas import explained_variance
from conceptgauge.protocol.chance import Rotation
from conceptgauge.protocol.positions import ROTATED, CountingMetric, Positions, Rotations
from conceptgauge.scores.bootstrap import Estimate
from conceptgauge.utilities.arrays import Array, ratio

_OUTLIER_NORM = 5
_NORM_STEPS = 64
"""Norms are counted in this many bins for each doubling, so the median is known to about 1%."""
_NORM_BINS = 128 * _NORM_STEPS


class Reconstruction(CountingMetric):
    """The share of a layer's variance that is left after encoding and decoding it.

    explained_variance = 1 - sum |x - y|^2 / sum |x - mean x|^2, over the counted positions. `l0` is the mean number of
    concepts that are not zero at a position, and `dead_share` the share that never are. Chance is the same concepts
    on activations that are randomly rotated about their mean.

    Examples:
        >>> case = cg.testing.toy_case(concepts=cg.Discovered("early", method="pca", count=3))
        >>> case.evaluate(cg.Reconstruction())["reconstruction"]["l0"].value
        3.0
    """

    name: ClassVar[str] = "reconstruction"
    dimension: ClassVar[int] = 4

    rotations: Rotations = None
    """How many rotations give the chance level, each at the cost of an encoding. Default: 30 up to 64 concepts,
    else 5."""

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        self._require_decoder(concept_set)

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        positions = self._positions(context, encoder.layer)
        rotations = yield from positions.rotations(self.rotations, encoder)
        state = yield positions.visit(context.data, lambda batch: _sums(batch, encoder, positions, rotations))
        results = _results(context, state)
        headline = results[0]
        low, high = headline.interval or (None, None)
        row = {result.score: result.value for result in results}
        row |= {"positions": int(state["positions"].sum()), "low": low, "high": high, "baseline": headline.baseline}
        return Outcome(
            title="Reconstruction",
            results=results,
            table=pd.DataFrame([row]).astype(dict.fromkeys(row.keys() - {"positions"}, float)),
            charts=[],
            warnings=_outlier_warnings(state),
            conventions=positions.conventions | {"variance": "about each channel's mean", "baseline": ROTATED},
        )


def _sums(batch: Batch, encoder: Encoder, positions: Positions, rotations: list[Rotation]) -> dict[str, Contribution]:
    """`errors`, `active` and `is_used` have a column for the concepts as they are, and then one for each rotation."""
    activations = positions.activations(batch)
    errors = []
    active = []
    is_used = []
    for rotation in (None, *rotations):
        codes = positions.codes(batch, encoder, rotation)
        # Turning the reconstruction back would not change its distance from the activation.
        encoded = activations if rotation is None else rotation(activations)
        errors.append((encoded - encoder.coder.decode_rows(codes, encoded)).square().sum(1))
        in_rows, in_columns = _non_zero_counts(codes)
        active.append(in_rows)
        is_used.append(in_columns > 0)
    # About a fixed point near the mean, the sums of squares lose nothing to cancellation.
    deviations = as_floats(activations) - as_floats(rotations[0].mean)
    squares = (deviations**2).sum(1)
    log_norms = as_floats(activations.norm(dim=1).log2().nan_to_num(neginf=-64))
    norm_bins = np.clip(log_norms * _NORM_STEPS + _NORM_BINS / 2, 0, _NORM_BINS - 1).astype(np.int64)
    return {
        "positions": Rows(positions.mask(batch).sum(1)),
        "totals": Rows(positions.sums(batch, deviations)),
        "squares": Rows(positions.sums(batch, squares)),
        "errors": Rows(positions.sums(batch, torch.stack(errors, dim=1))),
        "active": Rows(positions.sums(batch, torch.stack(active, dim=1))),
        "is_used": Sum(torch.stack(is_used, dim=1)),
        "by norm": Sum(np.column_stack([np.ones(len(squares)), squares]), at=(norm_bins,), shape=(_NORM_BINS, 2)),
    }


def _non_zero_counts(codes: Codes) -> tuple[Tensor, Tensor]:
    """In each row, and in each column."""
    if isinstance(codes, Tensor):
        return codes.count_nonzero(1), codes.count_nonzero(0)
    rows, columns = codes.rows, codes.concepts
    return rows.bincount(minlength=codes.shape[0]), columns.bincount(minlength=codes.shape[1])


def _results(context: Context, state: State) -> list[Result]:
    bootstrap = context.bootstrap
    errors, squares, totals, positions, active = (
        bootstrap.weights @ state[name] for name in ("errors", "squares", "totals", "positions", "active")
    )
    explained = explained_variance(errors.T, squares, totals, positions).T
    l0 = ratio(active, positions[:, None])
    has_positions = state["positions"] > 0
    dead_share: Array = (state["is_used"] == 0).mean(0) if positions[0] else l0[0]
    no_positions = "No position counts."
    rotated = Chance.from_draws(explained[0, 1:], bounds=(-np.inf, 1))
    # Turning about an estimated mean also shifts the data a little, which costs the rotations this much.
    rotated = replace(rotated, high=rotated.high + 2 / len(context.fit_data or context.data))
    return [
        Result.of(
            "explained_variance",
            bootstrap.estimate(explained[:, 0], bounds=(-np.inf, 1), among=has_positions),
            baseline=rotated,
            better="higher",
            meaning="The share of the layer's variance that is left after encoding and decoding it.",
            undefined="The activations do not vary over the counted positions.",
        ),
        Result.of(
            "l0",
            bootstrap.estimate(l0[:, 0], bounds=(0, len(state["is_used"])), among=has_positions),
            baseline=replace(Chance.from_draws(l0[0, 1:], bounds=(0, np.inf)), is_tested=False),
            better="lower",
            meaning="How many concepts are active at a position, on average.",
            undefined=no_positions,
        ),
        Result.of(
            "dead_share",
            Estimate(float(dead_share[0]), n=int(has_positions.sum())),
            baseline=Chance(level=float(dead_share[1:].mean()), is_tested=False),
            better="lower",
            meaning=f"The share of concepts that are active at none of the {int(positions[0]):,} positions.",
            undefined=no_positions,
            no_interval="It has no interval: more data can only lower it.",
        ),
    ]


def _outlier_warnings(state: State) -> list[str]:
    counts, squares = state["by norm"].T
    median_bin = np.searchsorted(counts.cumsum(), counts.sum() / 2)
    first_outlier_bin = median_bin + round(np.log2(_OUTLIER_NORM) * _NORM_STEPS)
    share = float(ratio(squares[first_outlier_bin:].sum(), squares.sum()))
    if not share > 0.5:
        return []
    return [
        f"{counts[first_outlier_bin:].sum():,.0f} of {counts.sum():,.0f} positions have over {_OUTLIER_NORM} times the "
        f"median norm, and hold {share:.0%} of the variance. The explained variance is mostly about those, which "
        "flatters it."
    ]
