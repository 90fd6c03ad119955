"""Deciding whether the scores of binary concepts, and of soft labels, are probabilities or logits."""

from typing import Literal, TypeAlias, get_args

import numpy as np
from scipy.special import expit

from conceptgauge.core import InputError
from conceptgauge.data.labels import ConceptLabels
from conceptgauge.errors import listing, suggestion
from conceptgauge.utilities.arrays import Array

Scale: TypeAlias = Literal["auto", "probability", "logit"]
_ROUNDING = 1e-6


def decide_scale(scores: Array, scale: Scale) -> tuple[Literal["probability", "logit"], str | None]:
    """The scale of all the binary concepts' scores together, and a sentence if `auto` leaves it in doubt."""
    if scale not in get_args(Scale):
        raise InputError(f"{scale!r} is not a scale. {suggestion(str(scale), get_args(Scale))}")
    known = scores[~np.isnan(scores)]
    outside = (known < -_ROUNDING) | (known > 1 + _ROUNDING)
    if scale == "logit":
        return "logit", None
    if not outside.any():
        is_yes_or_no = np.isin(known, (0, 1)).all()
        if scale == "auto" and not is_yes_or_no and (known.max() < 0.5 or known.min() > 0.5):
            return "probability", f"The scores stay between {known.min():g} and {known.max():g}, as cosines might."
        return "probability", None
    extent = f"The scores run from {known.min():g} to {known.max():g}"
    if scale == "probability":
        raise InputError(f"{extent}, so they are not probabilities. Correct them, or set the scale to logit.")
    if known.min() >= 0:
        return "logit", f"{extent}: not probabilities, but as logits every one of them means present."
    if outside.mean() < 0.1:
        return "logit", f"{extent}, as logits do, but all except {outside.sum():,} are between 0 and 1."
    return "logit", None


def soft_logits(scores: Array, truth: ConceptLabels, scale: Scale) -> tuple[Array, list[str]]:
    """Which scores are logits of soft labels, which are continuous and within 0 to 1; and a warning if any are."""
    types = truth.score_types
    is_soft = types == "continuous"
    if not is_soft.any() or scale == "probability" or scores.shape != (len(truth), len(types)):
        return np.zeros_like(is_soft), []
    labels = truth.targets()
    is_soft &= ~((labels < 0) | (labels > 1)).any(0)
    known = is_soft & ~np.isnan(labels) & np.isfinite(scores)
    given, wanted = scores[known], labels[known]
    if not known.any():
        return np.zeros_like(is_soft), []

    is_far_outside = np.mean(np.abs(given - 0.5) > 0.75) > 0.1  # more than a regression overshoots
    error_as_logits = np.mean((expit(given) - wanted) ** 2)
    fits_as_logits = error_as_logits < min(wanted.var(), np.mean((given - wanted) ** 2)) / 2
    is_stated = scale == "logit" and (is_far_outside or "binary" not in types)
    names = listing(np.array(truth.score_names)[is_soft], 4)
    if is_stated or fits_as_logits:
        return is_soft, [f"The labels of {names} are soft labels, from 0 to 1, and their scores were read as logits."]
    if is_far_outside:
        raise InputError(
            f"The labels of {names} are from 0 to 1, but their scores run from {given.min():g} to {given.max():g}. "
            "Set the scale to 'logit' if these are logits of soft labels, or to 'probability' to use them as they are."
        )
    return np.zeros_like(is_soft), []
