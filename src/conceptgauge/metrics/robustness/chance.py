"""Chance for robustness: one sample's explanation before the change, against another's after it."""

from dataclasses import replace

import numpy as np
from scipy import special

from conceptgauge.core import Batch, Chance, Contribution, State, Sum
from conceptgauge.metrics.robustness.formulas import mean_over_pairs, pairing_deviation, row_similarities
from conceptgauge.utilities.arrays import Array, defined_mean

_WITNESSES = 12
"""The vectors of this many samples, spread over the data, are kept to see how widely chance varies."""


def keep_for_chance(name: str, batch: Batch, draw: int, before: Array, after: Array) -> dict[str, Contribution]:
    """`name` tells apart concept sets and strengths."""
    is_defined = ~np.isnan(before[:, 0] + after[:, 0])
    before = before[is_defined]
    after = after[is_defined]
    kept: dict[str, Contribution] = {
        f"totals {name} {draw}": Sum(np.stack([before.sum(0), after.sum(0)])),
        f"own {name} {draw}": Sum(np.array([row_similarities(before, after).sum(), len(before)])),
    }
    if draw == 0:
        witnesses = np.unique(np.linspace(0, len(batch.data) - 1, _WITNESSES).astype(int))
        samples = batch.samples[is_defined]
        rows = np.isin(samples, witnesses)
        kept[f"witnesses {name}"] = Sum(
            np.stack([before[rows], after[rows]], axis=1),
            at=(np.searchsorted(witnesses, samples[rows]),),
            shape=(len(witnesses), 2, before.shape[1]),
        )
    return kept


def chance_of(name: str, state: State, draws: int, bounds: tuple[float, float]) -> Chance:
    levels = []
    for draw in range(draws):
        own_total, count = state[f"own {name} {draw}"]
        before_total, after_total = state[f"totals {name} {draw}"]
        levels.append(mean_over_pairs(before_total, after_total, own_total, int(count)))
    chance = Chance(level=float(defined_mean(levels)), bounds=bounds)
    witnesses = state[f"witnesses {name}"]
    witnesses = witnesses[witnesses.any((1, 2))]
    if len(witnesses) < 4 or count < 2:
        return chance
    # Under a random pairing of all the samples, the mean varies by this much (Hoeffding's variance).
    deviation = pairing_deviation(witnesses[:, 0], witnesses[:, 1]) / np.sqrt(count - 1)
    freedom = len(witnesses) - 1
    reach = float(special.stdtrit(freedom, 0.975) * deviation)
    return replace(chance, low=chance.level - reach, high=chance.level + reach, freedom=freedom)
