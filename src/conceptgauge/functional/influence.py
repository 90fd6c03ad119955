"""Dimension 4: how much a prediction depends on a concept."""

import numpy as np
from numpy.typing import ArrayLike

from conceptgauge.arrays import Array, as_floats, ratio
from conceptgauge.errors import InputError


def tcav_score(gradients: ArrayLike, vectors: ArrayLike) -> Array:
    """For each vector, the share of inputs with a strictly positive derivative along it (Kim et al. 2018).

    `gradients` is inputs x ... and `vectors` concepts x ...; both are flattened. The score is NaN if every
    derivative is 0.
    """
    slopes, ways = (values.reshape(len(values), -1) for values in (as_floats(gradients), as_floats(vectors)))
    if slopes.shape[1] != ways.shape[1] or not (np.isfinite(slopes).all() and np.isfinite(ways).all()):
        raise InputError(f"Expected finite gradients and vectors of one length; got {slopes.shape} and {ways.shape}.")
    derivatives = slopes @ ways.T
    return np.where(derivatives.any(0), (derivatives > 0).mean(0), np.nan)


def cace(before: ArrayLike, after: ArrayLike) -> Array:
    """The mean change of each class probability (Goyal et al. 2019).

    `before` is pairs x classes. `after` is the same, or values x pairs x classes for the N - 1 other values of an
    N-way concept, which are averaged: the paper prints a division by N.
    """
    first, second = as_floats(before), as_floats(after)
    if first.ndim != 2 or second.shape[-2:] != first.shape or not len(first):
        raise InputError(f"Expected pairs x classes before and after; got {first.shape} and {second.shape}.")
    return as_floats((second - first).reshape(-1, first.shape[1]).mean(0))


def completeness(concept_accuracy: ArrayLike, model_accuracy: ArrayLike, *, chance: float) -> Array:
    """(accuracy through the concepts - chance) / (the model's accuracy - chance), not clipped (Yeh et al. 2020).

    NaN if the model is no better than chance.
    """
    margin = as_floats(model_accuracy) - chance
    return ratio(as_floats(concept_accuracy) - chance, np.where(margin > 1e-12, margin, 0))


def fidelity(outputs: ArrayLike, surrogate: ArrayLike, *, labels: ArrayLike | None = None) -> dict[str, float]:
    """How well a surrogate's outputs (samples x classes) match the model's.

    Gives `agreement` of the top classes; `relative_error` = sum |difference| / sum |output|, of the output for each
    sample's top class; and, with labels, `accuracy_ratio`. Zhang et al. give the error class by class; here the classes
    are pooled, with absolute values taken before summing.
    """
    model, copy = as_floats(outputs), as_floats(surrogate)
    if model.shape != copy.shape or model.ndim != 2 or not model.size or not np.isfinite(model + copy).all():
        raise InputError(f"Expected two finite arrays of samples x classes; got {model.shape} and {copy.shape}.")
    top = np.arange(len(model)), model.argmax(1)
    scores = {
        "agreement": float((model.argmax(1) == copy.argmax(1)).mean()) if model.shape[1] > 1 else np.nan,
        "relative_error": float(ratio(np.abs(model - copy)[top].sum(), np.abs(model)[top].sum())),
    }
    if labels is not None:
        truth = as_floats(labels)
        if truth.shape != (len(model),):
            raise InputError(f"Expected one label for each of {len(model)} samples; got shape {truth.shape}.")
        scores["accuracy_ratio"] = float(ratio((copy.argmax(1) == truth).sum(), (model.argmax(1) == truth).sum()))
    return scores


def sobol_total(at_a: Array, at_mixed: Array) -> Array:
    """Jansen's total index, sum (y(A) - y(C))^2 / (2 n var y(A)), over the last axis. NaN for a constant output."""
    variance = at_a.var(-1, ddof=1)
    steady = np.sqrt(variance) <= 1e-6 * np.abs(at_a).max(-1)  # no more than rounding
    return ratio(((at_a - at_mixed) ** 2).mean(-1) / 2, np.where(steady, 0, variance))


def curve_area(curve: ArrayLike, positions: ArrayLike | None = None) -> Array:
    """The mean height of a curve along its last axis, by trapezoids."""
    heights = as_floats(curve)
    places = np.arange(heights.shape[-1]) if positions is None else as_floats(positions)
    return ratio(np.trapezoid(heights, places, axis=-1), places[-1] - places[0])
