"""Concept scores that are cosines, z-scores or on an unclear scale: they rank the samples, but have no threshold."""

import math
from dataclasses import replace

from conceptgauge.core import Context, Encoder, Outcome
from conceptgauge.metrics.accuracy.predictions import CLINICAL

_REMEDY = "Set the scale to 'probability' to count from 0.5 or to 'logit' to count from 0, or fit a probe on them."
_REASONS = {
    "cosine": f"The scores are cosines, which have no threshold for a concept's presence. {_REMEDY}",
    "unclear": (
        "The scores are not probabilities, since some are outside 0 to 1, and hardly logits, since few or none are "
        "negative. Correct them, or set the scale to 'logit' to count from 0."
    ),
    "standardised": (
        "The scores are standardised, so 0 is their mean and no threshold for a concept's presence. "
        "Set the scale to 'logit' to count from 0 all the same, or fit a probe on them."
    ),
}
_NEED_A_THRESHOLD = ("error", "mean_f1", "pooled_f1", "balanced_accuracy", "pooled_balanced_accuracy")


def are_cosines(context: Context, encoder: Encoder) -> bool:
    """Whether the concepts' scores are known to be cosine similarities."""
    if encoder.coder.is_identity:
        return context.has_model and context.model.gives_cosines(encoder.layer)
    return getattr(encoder.coder, "similarity", None) == "cosine"


def without_threshold(outcome: Outcome, scale: str) -> Outcome:
    """Concept accuracy on such a `scale`: the scores that rank stay, and those that need a threshold are undefined."""
    if outcome.conventions.get("present", "undefined") == "undefined":  # no binary concepts, or done already
        return outcome
    scores = []
    for score in outcome.scores:
        if score.name in _NEED_A_THRESHOLD:
            score = replace(score, draws=math.nan, chance=None, undefined=_REASONS[scale], warnings=())
        scores.append(score)
    table = outcome.table.copy()
    columns = [name for name in table if name.startswith(("error", "f1", "balanced_accuracy", *CLINICAL))]
    is_binary = table["type"] == "binary"
    table.loc[is_binary, columns] = math.nan
    binary = table["concept"][is_binary].tolist()
    return replace(
        outcome,
        scores=sorted(scores, key=lambda score: math.isnan(score.value)),
        formulas=[formula for formula in outcome.formulas if formula.score.for_each != binary],
        results=(),
        table=table,
        extra_tables={},
        charts=[],
        warnings=[*outcome.warnings, _REASONS[scale]],
        conventions={**outcome.conventions, "scale": scale, "present": "undefined"},
    )
