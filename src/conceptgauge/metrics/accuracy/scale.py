"""Deciding whether the scores of binary concepts, and of soft labels, are probabilities or logits."""

import math
from itertools import compress
from typing import Literal, TypeAlias, get_args

from torch import Tensor

from conceptgauge.core import InputError, exact
from conceptgauge.data.labels import ConceptLabels
from conceptgauge.errors import listing, suggestion
from conceptgauge.utilities.arrays import Array

Scale: TypeAlias = Literal["auto", "probability", "logit"]
_ROUNDING = 1e-6


def decide_scale(scores: Tensor | Array, scale: Scale) -> tuple[Literal["probability", "logit"], str | None]:
    """The scale of all the binary concepts' scores together, and a sentence if `auto` leaves it in doubt."""
    if scale not in get_args(Scale):
        raise InputError(f"{scale!r} is not a scale. {suggestion(str(scale), get_args(Scale))}")
    if scale == "logit":
        return "logit", None
    scores = exact(scores)
    is_missing = scores.isnan()
    if ((scores == 0) | (scores == 1) | is_missing).all():
        return "probability", None
    lowest = float(scores.masked_fill(is_missing, math.inf).min())
    highest = float(scores.masked_fill(is_missing, -math.inf).max())
    outside = int(((scores < -_ROUNDING) | (scores > 1 + _ROUNDING)).count_nonzero())
    if not outside:
        if scale == "auto" and (highest < 0.5 or lowest > 0.5):
            return "probability", f"The scores stay between {lowest:g} and {highest:g}, as cosines might."
        return "probability", None
    extent = f"The scores run from {lowest:g} to {highest:g}"
    if scale == "probability":
        raise InputError(f"{extent}, so they are not probabilities. Correct them, or set the scale to logit.")
    if lowest >= 0:
        return "logit", f"{extent}: not probabilities, but as logits every one of them means present."
    if outside / int((~is_missing).count_nonzero()) < 0.1:
        return "logit", f"{extent}, as logits do, but all except {outside:,} are between 0 and 1."
    return "logit", None


def soft_logits(scores: Tensor | Array, truth: ConceptLabels, scale: Scale) -> tuple[Array, list[str]]:
    """Which scores are logits of soft labels, which are continuous and within 0 to 1; and a warning if any are."""
    types = truth.score_types
    is_soft = types == "continuous"
    none: Array = is_soft & False
    if not is_soft.any() or scale == "probability" or scores.shape != (len(truth), len(types)):
        return none, []
    targets = truth.values[:, [concept.type == "continuous" for concept in truth.concepts]]
    is_within = ~((targets < 0) | (targets > 1)).any(0)
    is_soft[is_soft.copy()] = is_within
    given = exact(scores)[:, is_soft].flatten()
    wanted = exact(targets[:, is_within], given.device).flatten()
    is_known = ~wanted.isnan() & given.isfinite()
    given, wanted = given[is_known], wanted[is_known]
    if not len(given):
        return none, []

    is_far_outside = exact((given - 0.5).abs() > 0.75).mean() > 0.1  # more than a regression overshoots
    error_as_logits = (given.sigmoid() - wanted).square().mean()
    fits_as_logits = error_as_logits < wanted.var(correction=0).minimum((given - wanted).square().mean()) / 2
    is_stated = scale == "logit" and (is_far_outside or "binary" not in types)
    names = listing(compress(truth.score_names, is_soft), 4)
    if is_stated or fits_as_logits:
        return is_soft, [f"The labels of {names} are soft labels, from 0 to 1, and their scores were read as logits."]
    if is_far_outside:
        raise InputError(
            f"The labels of {names} are from 0 to 1, but their scores run from {given.min():g} to {given.max():g}. "
            "Set the scale to 'logit' if these are logits of soft labels, or to 'probability' to use them as they are."
        )
    return none, []
