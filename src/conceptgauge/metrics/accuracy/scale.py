"""Deciding whether the scores of binary concepts are probabilities or logits."""

from typing import Literal, TypeAlias, get_args

import numpy as np

from conceptgauge.core import Array, InputError, suggestion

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
        if scale == "auto" and known.size and (known.max() < 0.5 or known.min() > 0.5):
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
