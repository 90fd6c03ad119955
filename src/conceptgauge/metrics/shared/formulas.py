"""The formulas of the metrics for dictionaries, on arrays."""

import numpy as np
from scipy import special

from conceptgauge.utilities.arrays import Array, ratio

_CONSTANT = 1e-12
"""A variance below this share of the mean square is rounding."""
_LEAST_LOSS_GAP = 1e-6


def explained_variance(errors: Array, squares: Array, totals: Array, positions: Array) -> Array:
    """1 - sum |x - y|^2 / sum |x - mean x|^2, from the sums of |x - y|^2, of |x|^2, of x (... x channels) and of 1."""
    variation = squares - ratio((totals**2).sum(-1), positions)
    return 1 - ratio(errors, np.where(variation > _CONSTANT * squares, variation, 0))


def recovered(spliced: Array, ablated: Array, clean: Array | float) -> Array:
    """(ablated - spliced) / (ablated - clean), of mean losses. It is NaN unless the ablation does harm."""
    harm = ablated - clean
    return ratio(ablated - spliced, np.where(harm > _LEAST_LOSS_GAP, harm, 0))


def correlation(
    count: Array, first: Array, second: Array, first_squares: Array, second_squares: Array, products: Array
) -> Array:
    """Pearson's, from the sums of 1, of two variables, of their squares and of their product. NaN for a constant."""
    spread = np.sqrt(_variation(count, first, first_squares) * _variation(count, second, second_squares))
    return np.asarray(np.clip(ratio(products - ratio(first * second, count), spread), -1, 1))


def _variation(count: Array, total: Array, squares: Array) -> Array:
    variation = squares - ratio(total**2, count)
    return np.where(variation > _CONSTANT * squares, variation, 0)


def balanced_accuracy(counts: Array) -> Array:
    """From ... x 4: the positives that were found, all positives, the negatives that were found, and all negatives."""
    return np.asarray((ratio(counts[..., 0], counts[..., 1]) + ratio(counts[..., 2], counts[..., 3])) / 2)


def word_probabilities(cosines: Array) -> Array:
    """images x words: CLIP-Dissect's p(word | image)."""
    return np.asarray(special.softmax(10 * cosines, axis=1))


def soft_log_likelihood(probabilities: Array, top_images: Array) -> Array:
    """units x words: log E[p(word | a unit's top images)], the first term of soft-WPMI (Oikarinen and Weng 2023).

    `top_images` is ranks x units. An image belongs to its unit with a probability that falls with its rank.
    """
    total = np.zeros((top_images.shape[1], probabilities.shape[1]))
    for rank, images in enumerate(top_images):
        belongs = 0.998 - 0.028 * rank / len(top_images)
        total += np.log(1 + belongs * (probabilities[images] - 1) + 1e-7)
    return total
