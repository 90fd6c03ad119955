"""Concept accuracy: how well predicted concepts agree with their true labels.

Every score is computed under many rows of sample weights at once, which is how it is resampled.
"""

import copy
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import sparse, special

from conceptgauge.core import InputError
from conceptgauge.data.labels import ConceptLabels
from conceptgauge.metrics.accuracy.scale import Scale, decide_scale
from conceptgauge.utilities.arrays import Array, defined_mean, ratio


@dataclass(frozen=True, eq=False)
class Score:
    """`draws` is weightings x concepts. A share also has `trials`: the number of independent yes-or-no
    observations that would make it as certain as it is, which gives it an interval even where resamples all agree.
    `optimism` is how far it is expected to overshoot in a sample of this size, which resampling does not show.
    """

    draws: Array
    trials: Array | None = None
    optimism: Array = field(default_factory=lambda: np.zeros(1))


class Comparison:
    """Predictions beside labels, each samples x concepts and NaN wherever either is missing.

    `strength` is the score as given; `answer` is 0 or 1, a category's code, or the number itself.
    """

    def __init__(self, scores: Array, truth: ConceptLabels, scale: Scale) -> None:
        expected = (len(truth), len(truth.score_names))
        if scores.shape != expected:
            raise InputError(f"Expected scores of shape {expected}, as samples x concept scores; got {scores.shape}.")
        self.concepts = truth.concepts
        self.types = np.array([concept.type for concept in truth.concepts])
        ends = np.cumsum([len(concept.score_names) for concept in truth.concepts])
        blocks = zip(self.types, np.split(scores.astype(np.float64), ends[:-1], axis=1), strict=True)
        strength = np.stack([_best(block) if kind == "categorical" else block[:, 0] for kind, block in blocks], axis=1)
        strength[np.isinf(strength) & (self.types == "continuous")] = np.nan
        self.unanswered = np.isnan(strength) & ~np.isnan(truth.values)
        binary = self.types == "binary"
        self.scale, self.doubt = decide_scale(strength[:, binary], scale)
        self.known = ~np.isnan(strength) & ~np.isnan(truth.values)
        self.truth = np.where(self.known, truth.values, np.nan)
        self.strength = np.where(self.known, strength, np.nan)
        self.answer = np.where(binary & self.known, strength >= (0 if self.scale == "logit" else 0.5), self.strength)

    def overview(self) -> pd.DataFrame:
        names = [concept.name for concept in self.concepts]
        return pd.DataFrame({"concept": names, "type": self.types, "n": self.known.sum(axis=0)})

    def uninformed(self) -> "Comparison":
        """The same labels, always answered with the commonest value (on a tie, the last), or with the mean."""
        constant = defined_mean(self.truth, axis=0)
        for column in np.flatnonzero(self.types != "continuous"):
            counts = np.bincount(self.truth[self.known[:, column], column].astype(np.int64), minlength=1)
            constant[column] = len(counts) - 1 - counts[::-1].argmax()
        other = copy.copy(self)
        other.answer = other.strength = np.where(self.known, constant, np.nan)
        return other

    def shuffled(self, random: np.random.Generator) -> "Comparison":
        """The same labels, answered with another sample's predictions. A sample's concepts move together."""
        order = random.permutation(len(self.known))
        donors = np.tile(order[:, None], len(self.types))
        for column in np.flatnonzero(~self.known.all(axis=0)):
            is_known = self.known[:, column]
            donors[:, column] = np.arange(len(order))
            donors[is_known, column] = order[is_known[order]]
        other = copy.copy(self)
        other.answer = np.take_along_axis(self.answer, donors, axis=0)
        other.strength = np.take_along_axis(self.strength, donors, axis=0)
        return other

    def scores(self, weights: Array) -> dict[str, Score]:
        """Each score that applies to any concept, NaN for the others. `weights` is weightings x samples."""
        formulas = {"binary": self._binary, "categorical": self._categorical, "continuous": self._squared}
        count = len(self.types)
        scores: dict[str, Score] = {}
        for kind, formula in formulas.items():
            columns = np.flatnonzero(self.types == kind)
            if not len(columns):
                continue
            for name, part in formula(weights, columns).items():
                if name not in scores:
                    trials = None if part.trials is None else np.full(count, np.nan)
                    scores[name] = Score(np.full((len(weights), count), np.nan), trials, np.zeros(count))
                whole = scores[name]
                whole.draws[:, columns] = part.draws
                whole.optimism[columns] = part.optimism
                if whole.trials is not None:
                    whole.trials[columns] = part.trials
        return scores

    def pooled(self, weights: Array) -> dict[str, Score]:
        """Scores of all labels as one concept. They are still weighted by sample, whose labels are not independent."""
        binary, continuous = self.types == "binary", self.types == "continuous"
        known = weights @ self.known[:, ~continuous].sum(axis=1, keepdims=True)
        wrong = (self.known & (self.answer != self.truth))[:, ~continuous].sum(axis=1, keepdims=True)
        counts = _count_scores(*(weights @ cell.sum(axis=1, keepdims=True) for cell in self._cells(binary)))
        squares = np.nansum((self.answer - self.truth)[:, continuous] ** 2, axis=1, keepdims=True)
        measured = weights @ self.known[:, continuous].sum(axis=1, keepdims=True)
        return counts | {
            "error": Score(ratio(weights @ wrong, known), known[0]),
            "rmse": Score(np.sqrt(ratio(weights @ squares, measured))),
        }

    def confusion(self, column: int, weights: Array) -> Array:
        """weightings x true value x predicted value, for one binary or categorical concept."""
        size, known = len(self.concepts[column].values), self.known[:, column]
        cells = np.where(known, self.truth[:, column] * size + self.answer[:, column], size**2).astype(np.int64)
        return _totals(cells, size**2, weights.T).T.reshape(len(weights), size, size)

    def _cells(self, columns: Array) -> list[Array]:
        """Where the true positives, false positives, false negatives and true negatives are."""
        truth, answer = self.truth[:, columns], self.answer[:, columns]
        return [(truth == true) & (answer == said) for true, said in ((1, 1), (0, 1), (1, 0), (0, 0))]

    def _binary(self, weights: Array, columns: Array) -> dict[str, Score]:
        hits, false_alarms, misses, rejections = (weights @ cell for cell in self._cells(columns))
        positives, negatives = hits[0] + misses[0], false_alarms[0] + rejections[0]
        by_sample = np.ascontiguousarray(weights.T)
        auc, precision = np.stack([_ranking(self.strength[:, c], self.truth[:, c], by_sample) for c in columns], axis=2)
        return _count_scores(hits, false_alarms, misses, rejections) | {
            "roc_auc": Score(auc, ratio(2 * positives * negatives, positives + negatives)),
            "average_precision": Score(precision, positives, _precision_optimism(positives, negatives)),
        }

    def _categorical(self, weights: Array, columns: Array) -> dict[str, Score]:
        by_sample = np.ascontiguousarray(weights.T)
        errors, macros = [], []
        for column in columns:
            size = len(self.concepts[column].values)
            truth, answer = np.nan_to_num([self.truth[:, column], self.answer[:, column]], nan=size).astype(np.int64)
            hits, true, said = (
                _totals(codes, size, by_sample).T for codes in (np.where(truth == answer, truth, size), truth, answer)
            )
            errors.append(1 - ratio(hits.sum(axis=1), true.sum(axis=1)))
            macros.append(mean_score(_f1(hits, true + said - 2 * hits)))
        return {
            "error": Score(np.stack(errors, axis=1), self.known[:, columns].sum(axis=0)),
            "f1": Score(np.hstack([macro.draws for macro in macros]), np.ravel([macro.trials for macro in macros])),
        }

    def _squared(self, weights: Array, columns: Array) -> dict[str, Score]:
        squares = np.where(self.known, (self.answer - self.truth) ** 2, 0)[:, columns]
        mse = ratio(weights @ squares, weights @ self.known[:, columns])
        return {"mse": Score(mse), "rmse": Score(np.sqrt(mse))}


def mean_score(score: Score, among: Array | slice = slice(None)) -> Score:
    """The mean over the concepts for which the score is defined, as a score of one concept."""
    draws = score.draws[:, among]
    mean = defined_mean(draws, axis=1)[:, None]
    if score.trials is None:
        return Score(mean)
    defined = ~np.isnan(draws[0])
    trials = score.trials[among][defined]
    optimism = np.broadcast_to(score.optimism, score.trials.shape)[among][defined]
    return Score(mean, ratio([len(trials) ** 2], (1 / trials).sum()), ratio([optimism.sum()], len(trials)))


def _best(block: Array) -> Array:
    if not block.shape[1]:
        return np.full(len(block), np.nan)
    return np.where(np.isnan(block).any(axis=1), np.nan, block.argmax(axis=1))


def _count_scores(hits: Array, false_alarms: Array, misses: Array, rejections: Array) -> dict[str, Score]:
    positives, negatives = hits + misses, false_alarms + rejections
    total = positives + negatives
    balanced = (ratio(hits, positives) + ratio(rejections, negatives)) / 2
    return {
        "error": Score(ratio(false_alarms + misses, total), total[0]),
        "f1": _f1(hits, false_alarms + misses),
        "balanced_accuracy": Score(balanced, ratio(4 * positives[0] * negatives[0], total[0])),
    }


def _f1(hits: Array, mistakes: Array) -> Score:
    # F1 = 2J / (1 + J), where J is the share of hits among hits and mistakes; the delta method gives the trials.
    cases = hits[0] + mistakes[0]
    return Score(ratio(2 * hits, 2 * hits + mistakes), cases * (1 + ratio(hits[0], cases)) ** 2 / 2)


def _precision_optimism(positives: Array, negatives: Array) -> Array:
    """A random ranking's expected average precision exceeds the share of positives by half of this.

    In simulations, the excess of a ranking that is better than random is up to twice as large.
    """
    total = positives + negatives
    harmonic = special.digamma(total + 1) + np.euler_gamma
    return ratio(2 * negatives * (harmonic - 1), total * (total - 1))


def _totals(bins: Array, count: int, by_sample: Array) -> Array:
    """count x weightings: the weight that falls in each bin. Bin `count` is for samples that are left out."""
    members = sparse.csc_array((np.ones(len(bins)), bins, np.arange(len(bins) + 1)), shape=(count + 1, len(bins)))
    return np.asarray(members @ by_sample)[:count]


def _ranking(strength: Array, truth: Array, by_sample: Array) -> Array:
    """ROC AUC (ties count half) and average precision under each weighting; NaN unless both classes occur.

    Both change only at the positives' scores, so the weights are summed into bins around those, highest first.
    """
    steps = np.unique(-strength[truth == 1])
    count = len(steps)
    if count == 0:
        return np.full((2, by_sample.shape[1]), np.nan)
    step = np.searchsorted(steps, -strength)
    tied = steps[np.minimum(step, count - 1)] == -strength
    bins = np.where(truth == 1, step, np.where(tied, count + step, 2 * count + step))
    totals = _totals(np.where(np.isnan(truth), 3 * count + 1, bins), 3 * count + 1, by_sample)
    positive, level, higher, lowest = totals[:count], totals[count : 2 * count], totals[2 * count : -1], totals[-1]
    found, false = positive.cumsum(axis=0), (level + higher).cumsum(axis=0)
    pairs = found[-1] * (false[-1] + lowest)
    auc = 1 - ratio((positive * (false - level / 2)).sum(axis=0), pairs)
    precision = ratio((positive * found / np.maximum(found + false, 1e-300)).sum(axis=0), found[-1])
    return np.stack([auc, np.where(pairs > 0, precision, np.nan)])
