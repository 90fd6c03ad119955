"""The formulas of dimension 4, on arrays."""

import numpy as np
from numpy.typing import ArrayLike

from conceptgauge.core import InputError, as_floats
from conceptgauge.models.performance import Performance
from conceptgauge.utilities.arrays import Array, ratio


def tcav_score(gradients: ArrayLike, vectors: ArrayLike) -> Array:
    """For each vector, the share of inputs with a strictly positive derivative along it (Kim et al. 2018).

    The score is NaN if every derivative is 0.

    Args:
        gradients: inputs x anything, which is flattened.
        vectors: concepts x the same.

    Examples:
        >>> cg.functional.tcav_score([[1, 2], [1, -2]], [[1, 0], [0, 1]])
        array([1. , 0.5])
    """
    slopes = as_floats(gradients)
    slopes = slopes.reshape(len(slopes), -1)
    directions = as_floats(vectors)
    directions = directions.reshape(len(directions), -1)
    if slopes.shape[1] != directions.shape[1] or not (np.isfinite(slopes).all() and np.isfinite(directions).all()):
        raise InputError(
            f"Expected finite gradients and vectors of one length; got {slopes.shape} and {directions.shape}."
        )
    once = np.ones((1, len(slopes)))
    return np.array([positive_share(derivatives[None], once)[0] for derivatives in directions @ slopes.T])


def positive_share(derivatives: Array, weights: Array) -> Array:
    """The TCAV score under each row of weights, from one row of derivatives or from one for each.

    It is NaN throughout if the first row is all 0.
    """
    if not derivatives[0].any():
        return np.full(len(weights), np.nan)
    return ratio(((derivatives > 0) * weights).sum(1), weights.sum(1))


def cace(before: ArrayLike, after: ArrayLike) -> Array:
    """The mean change of each class probability, or of each other output (Goyal et al. 2019).

    Args:
        before: pairs x classes.
        after: The same; or values x pairs x classes, for the N - 1 other values of an N-way concept. Those are
            averaged: the paper prints a division by N.

    Examples:
        >>> cg.functional.cace([[0.5, 0.5], [1.0, 0.0]], [[0.25, 0.75], [0.25, 0.75]])
        array([-0.5,  0.5])
    """
    first = as_floats(before)
    second = as_floats(after)
    if first.ndim != 2 or second.shape[-2:] != first.shape or not len(first):
        raise InputError(f"Expected pairs x classes before and after; got {first.shape} and {second.shape}.")
    changes = (second - first).reshape(-1, first.shape[1])
    return as_floats(mean_change(changes, np.ones((1, len(changes))))[0])


def mean_change(changes: Array, weights: Array) -> Array:
    """The causal effect on each output under each row of weights, from pairs x outputs of changes."""
    return ratio(weights @ changes, weights.sum(1, keepdims=True))


def completeness(concept_accuracy: ArrayLike, model_accuracy: ArrayLike, *, chance: float) -> Array:
    """(`concept_accuracy` - `chance`) / (`model_accuracy` - `chance`), not clipped (Yeh et al. 2020).

    It is NaN if the model is no better than chance. Another task's performance can stand for accuracy.

    Examples:
        >>> float(cg.functional.completeness(0.75, 1.0, chance=0.5))
        0.5
    """
    margin = as_floats(model_accuracy) - chance
    return ratio(as_floats(concept_accuracy) - chance, np.where(margin > 1e-12, margin, 0))


def fidelity(outputs: ArrayLike, surrogate: ArrayLike, *, labels: ArrayLike | None = None) -> dict[str, float]:
    """How well a surrogate's class outputs match the model's.

    `agreement` is the share of equal top classes. `relative_error` is sum |difference| / sum |output|, of the output
    for each sample's top class. Zhang et al. give that class by class; here the classes are pooled, with absolute
    values taken before summing.

    Args:
        outputs: samples x classes: the model's.
        surrogate: The same, through the concepts.
        labels: Each sample's class. With them, `accuracy_ratio` is the surrogate's accuracy over the model's.

    Examples:
        >>> cg.functional.fidelity([[2, 0], [0, 2]], [[1, 0], [3, 2]])
        {'agreement': 0.5, 'relative_error': 0.25}
    """
    model = as_floats(outputs)
    copy = as_floats(surrogate)
    if model.shape != copy.shape or model.ndim != 2 or not model.size or not np.isfinite(model + copy).all():
        raise InputError(f"Expected two finite arrays of samples x classes; got {model.shape} and {copy.shape}.")
    model_classes = model.argmax(1)
    copy_classes = copy.argmax(1)
    agreement = Performance.accuracy(model_classes)
    errors, sizes = output_errors(model, copy, model_classes)
    scores = {
        "agreement": float(agreement.value(agreement.credit(copy_classes))) if model.shape[1] > 1 else np.nan,
        "relative_error": float(ratio(errors.sum(), sizes.sum())),
    }
    if labels is not None:
        truth = as_floats(labels)
        if truth.shape != (len(model),):
            raise InputError(f"Expected one label for each of {len(model)} samples; got shape {truth.shape}.")
        accuracy = Performance.accuracy(truth)
        copy_accuracy = accuracy.value(accuracy.credit(copy_classes))
        scores["accuracy_ratio"] = float(ratio(copy_accuracy, accuracy.value(accuracy.credit(model_classes))))
    return scores


def output_errors(outputs: Array, surrogate: Array, classes: Array | None) -> tuple[Array, Array]:
    """For each sample, |difference| and |output|: of its one of `classes`, or else summed over all outputs."""
    if classes is not None:
        outputs = np.take_along_axis(outputs, classes[:, None], axis=1)
        surrogate = np.take_along_axis(surrogate, classes[:, None], axis=1)
    return np.abs(outputs - surrogate).sum(1), np.abs(outputs).sum(1)


def sobol_total(at_a: Array, at_mixed: Array) -> Array:
    """Jansen's total index, sum (y(A) - y(C))^2 / (2 n var y(A)), over the last axis. NaN for a constant output.

    y(A) and y(C) have one variance. Where they show very different ones, it rests on a few points, as that of a
    saturated probability does. It is then taken from both, and the index is held to 1.
    """
    variance, mixed_variance = at_a.var(-1, ddof=1), at_mixed.var(-1, ddof=1)
    is_steady = np.sqrt(variance) <= 1e-6 * np.abs(at_a).max(-1)  # no more than rounding
    is_erratic = np.maximum(variance, mixed_variance) > 2 * np.minimum(variance, mixed_variance)
    variance = np.where(is_erratic, (variance + mixed_variance) / 2, variance)
    index = ratio(((at_a - at_mixed) ** 2).mean(-1) / 2, np.where(is_steady, 0, variance))
    return np.where(is_erratic, np.minimum(index, 1), index)
