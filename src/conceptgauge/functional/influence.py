"""How much concepts matter to the outputs: TCAV, CaCE, completeness, fidelity and Shapley values, on arrays."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from conceptgauge.errors import InputError
from conceptgauge.metrics.influence.cace.effects import mean_change
from conceptgauge.metrics.influence.completeness import completeness as completeness_of
from conceptgauge.metrics.influence.fidelity import error_terms
from conceptgauge.metrics.influence.shapley import MOST_EXACT_PLAYERS, MOST_PERMUTATIONS, Design
from conceptgauge.metrics.influence.tcav.score import positive_share
from conceptgauge.models.performance import Performance
from conceptgauge.utilities.arrays import Array, as_array, as_floats
from conceptgauge.utilities.tensors import CPU, exact, ratio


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
    slopes, directions = (exact(rows.reshape(len(rows), -1)) for rows in map(as_floats, (gradients, vectors)))
    if slopes.shape[1] != directions.shape[1] or not (slopes.isfinite().all() and directions.isfinite().all()):
        shapes = f"{tuple(slopes.shape)} and {tuple(directions.shape)}"
        raise InputError(f"Expected finite gradients and vectors of one length; got {shapes}.")
    return as_floats(positive_share((directions @ slopes.T)[:, None], slopes.new_ones(1, len(slopes)))[0])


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
    changes = exact(second - first).reshape(-1, first.shape[1])
    return as_floats(mean_change(changes, changes.new_ones(1, len(changes)))[0])


def completeness(concept_accuracy: ArrayLike, model_accuracy: ArrayLike, *, chance: float) -> Array:
    """(`concept_accuracy` - `chance`) / (`model_accuracy` - `chance`), not clipped (Yeh et al. 2020).

    It is NaN if the model is no better than chance. Another task's performance can stand for accuracy.

    Examples:
        >>> float(cg.functional.completeness(0.75, 1.0, chance=0.5))
        0.5
    """
    return as_array(completeness_of(exact(as_floats(concept_accuracy)), exact(as_floats(model_accuracy)), chance))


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
    classes = exact(np.stack([copy, model])).argmax(-1)
    errors, sizes = error_terms(exact(model), exact(copy), top_only=True)
    scores = {
        "agreement": float(Performance.accuracy(classes[1]).of_each(classes)[0]) if model.shape[1] > 1 else np.nan,
        "relative_error": float(ratio(errors.sum(), sizes.sum())),
    }
    if labels is not None:
        truth = as_floats(labels)
        if truth.shape != (len(model),):
            raise InputError(f"Expected one label for each of {len(model)} samples; got shape {truth.shape}.")
        of_copy, of_model = Performance.accuracy(truth).of_each(classes)
        scores["accuracy_ratio"] = float(ratio(of_copy, of_model))
    return scores


def shapley_values(
    worth: Callable[[Array], Array], players: int, *, permutations: int | None = None, seed: int = 0
) -> tuple[Array, Array]:
    """Each player's Shapley value and its standard error. They add up to worth(all) - worth(none).

    Args:
        worth: From a boolean array of subsets x players to one number for each subset.
        players: How many there are.
        permutations: Sample this many orders, from 4 to 100,000. Default: exact values, for up to 16 players.
        seed: For the orders.

    Examples:
        >>> cg.functional.shapley_values(lambda subsets: subsets.all(1), 2)[0]
        array([0.5, 0.5])
    """
    if players < 1 or (permutations is not None and permutations < 4):
        raise InputError(f"Expected at least 1 player and 4 permutations; got {players} and {permutations}.")
    if permutations is not None and permutations > MOST_PERMUTATIONS:
        raise InputError(f"permutations can be at most {MOST_PERMUTATIONS:,}; got {permutations:,}.")
    if permutations is None and players > MOST_EXACT_PLAYERS:
        raise InputError(
            f"Exact Shapley values for {players} concepts need 2^{players} subsets; the limit is "
            f"{MOST_EXACT_PLAYERS} concepts. Sample them instead, by setting `permutations`."
        )
    design = Design.of(players, permutations, np.random.default_rng(seed), CPU)
    values = as_floats(worth(as_array(design.subsets)))
    if values.shape != (len(design.subsets),):
        raise InputError(
            f"worth must give one number for each of {len(design.subsets)} subsets; got shape {values.shape}."
        )
    return as_array(exact(values) @ design.coefficients), as_array(design.standard_errors(exact(values)))
