"""What scores tell about a target beyond the true concept labels, by cross-validated ridge regression."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from conceptgauge.utilities.arrays import Array, defined_mean

_PENALTY = 1.0
_INTERCEPT_PENALTY = 1e-9  # free, but still solvable where a fold has nothing to learn from


def one_hot(codes: Array) -> Array:
    """samples x the values that occur. A missing code, NaN, gives a row of zeros."""
    return np.asarray(codes[:, None] == np.unique(codes[~np.isnan(codes)]), float)


def rank_features(scores: Array, labels: Array) -> Array:
    """For each channel of `scores` and each value in the one-hot `labels`: the standardised rank among its samples.

    Ranks within a value hold nothing of the label itself, and are the same for logits and probabilities.
    """
    from scipy.stats import rankdata  # slow to import

    features = np.zeros((len(scores), labels.shape[1], scores.shape[1]))
    for value, has_value in enumerate(labels.T == 1):
        ranks = rankdata(scores[has_value], axis=0)
        deviations = ranks.std(0)
        features[has_value, value] = (ranks - ranks.mean(0)) / np.where(deviations > 0, deviations, 1)
    return features.reshape(len(scores), -1)


@dataclass(frozen=True, eq=False)
class Targets:
    """What is predicted: `values` is samples x columns, and NaN where missing."""

    values: Array

    @cached_property
    def is_known(self) -> Array:
        return np.asarray(~np.isnan(self.values))

    @cached_property
    def filled(self) -> Array:
        return np.where(self.is_known, self.values, 0)

    @cached_property
    def variances(self) -> Array:
        """Each column's variance; 0 if it has no values."""
        return np.asarray(np.nan_to_num(defined_mean((self.values - defined_mean(self.values, axis=0)) ** 2, axis=0)))

    @cached_property
    def patterns(self) -> tuple[Array, list[Array]]:
        """The distinct columns of `is_known`, as rows, and the columns that have each. Those share one fit."""
        columns_of: dict[bytes, list[int]] = {}
        for column, is_known in enumerate(self.is_known.T):
            columns_of.setdefault(is_known.tobytes(), []).append(column)
        members = [np.array(columns) for columns in columns_of.values()]
        return self.is_known.T[[columns[0] for columns in members]], members


def held_out_predictions(labels: Array, features: Array, targets: Targets, folds: Array) -> tuple[Array, Array]:
    """samples x columns, predicted from the other folds: from the `labels` alone, and from labels and `features`."""
    design = np.column_stack([np.ones(len(labels)), labels, features[:, features.any(0)]])
    penalty = np.diag([_INTERCEPT_PENALTY] + [_PENALTY] * (design.shape[1] - 1))
    patterns, members = targets.patterns

    def normal_equations(rows: Array | slice) -> tuple[Array, Array]:
        grams = (patterns[:, None, rows] * design[rows].T) @ design[rows]
        return grams, design[rows].T @ targets.filled[rows]

    all_grams, all_moments = normal_equations(slice(None))
    from_labels, from_both = np.empty((2, *targets.values.shape))
    for fold in np.unique(folds):
        held_out = np.flatnonzero(folds == fold)
        own_grams, own_moments = normal_equations(held_out)
        grams = all_grams - own_grams + penalty
        moments = all_moments - own_moments
        for predictions, width in ((from_labels, 1 + labels.shape[1]), (from_both, design.shape[1])):
            coefficients = np.empty((width, moments.shape[1]))
            for gram, columns in zip(grams, members, strict=True):
                coefficients[:, columns] = np.linalg.solve(gram[:width, :width], moments[:width, columns])
            predictions[held_out] = design[held_out, :width] @ coefficients
    return from_labels, from_both


def gains(targets: Targets, from_labels: Array, from_both: Array) -> Array:
    """samples x columns of (y - a)(b - a), scaled so that a column's mean over all samples is that over its known ones.

    Its mean estimates the fall in squared error. The plain difference of two errors would also count the cost of
    fitting more features, and read below 0 where nothing leaks.
    """
    scale = targets.is_known / np.maximum(targets.is_known.mean(0), 1e-300)
    return np.asarray((targets.filled - from_labels) * (from_both - from_labels) * scale)
