"""The formulas of dimension 4, on arrays."""

import numpy as np
from numpy.typing import ArrayLike

from conceptgauge.core import InputError, as_floats
from conceptgauge.models.performance import Performance
from conceptgauge.utilities.arrays import Array, ratio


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
