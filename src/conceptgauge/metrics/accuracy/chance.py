"""What concept accuracy is where the predictions say nothing about the labels."""

from collections.abc import Callable

import numpy as np

from conceptgauge.core import Chance
from conceptgauge.metrics.accuracy.formulas import Comparison, Score, mean_score
from conceptgauge.scores.chance import chance_band
from conceptgauge.utilities.arrays import Array

_SHUFFLES = 20
_ERRORS = ("error", "mse", "rmse")
_HALF_BY_CHANCE = ("balanced_accuracy", "roc_auc")


class ChanceScores:
    """An error is held against the best constant answer, which no guess beats. Any other score is held against the
    predictions shuffled among the samples, which keeps their rate of positives."""

    def __init__(self, comparison: Comparison, random: np.random.Generator) -> None:
        once = np.ones((1, len(comparison.known)))
        uninformed = comparison.uninformed()
        self._constant = uninformed.scores(once)
        self._pooled_constant = uninformed.pooled(once)
        self._shuffled = []
        self._pooled_shuffled = []
        for _ in range(_SHUFFLES):
            shuffled = comparison.shuffled(random)
            self._shuffled.append(shuffled.scores(once))
            self._pooled_shuffled.append(shuffled.pooled(once))

    def of_pooled(self, name: str) -> Chance:
        if name in _ERRORS:
            return _exact(self._pooled_constant[name])
        return Chance.from_draws(_stacked(self._pooled_shuffled, name, lambda score: score)[:, 0], bounds=(0, 1))

    def of_mean(self, name: str, among: Array) -> Chance:
        if name in _ERRORS:
            return _exact(mean_score(self._constant[name], among))
        draws = _stacked(self._shuffled, name, lambda score: mean_score(score, among))[:, 0]
        level = 0.5 if name in _HALF_BY_CHANCE and not np.isnan(draws).all() else None
        return Chance.from_draws(draws, bounds=(0, 1), level=level)

    def columns(self, name: str) -> dict[str, Array]:
        """For the table of concepts."""
        if name in _ERRORS:
            return {f"{name}_baseline": self._constant[name].draws[0]}
        draws = _stacked(self._shuffled, name, lambda score: score)
        known_level = np.where(np.isnan(draws[0]), np.nan, 0.5) if name in _HALF_BY_CHANCE else None
        level, low, high = chance_band(draws, bounds=(0, 1), level=known_level)
        return {f"{name}_baseline": level, f"{name}_baseline_low": low, f"{name}_baseline_high": high}


def _exact(score: Score) -> Chance:
    return Chance(level=score.draws.item(), best=0)


def _stacked(shuffles: list[dict[str, Score]], name: str, summary: Callable[[Score], Score]) -> Array:
    return np.concatenate([summary(scores[name]).draws for scores in shuffles])
