"""Scores that are not on the scale of their labels: logits beside soft labels, and cosines."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from conceptgauge.core import Array, ConceptLabels, Context, Encoder, InputError, Outcome, Result, listing
from conceptgauge.metrics.accuracy.scale import Scale

COSINES = (
    "The scores are cosines, which have no threshold for a concept's presence. "
    "Set the scale to 'probability' to count from 0.5 or to 'logit' to count from 0, or fit a probe on them."
)
_NEED_A_THRESHOLD = ("error", "mean_f1", "pooled_f1", "balanced_accuracy", "pooled_balanced_accuracy")


def are_cosines(context: Context, encoder: Encoder) -> bool:
    """Whether the concepts' scores are known to be cosine similarities."""
    if encoder.coder.is_identity:
        return context.has_model and context.model.gives_cosines(encoder.layer)
    return getattr(encoder.coder, "similarity", None) == "cosine"


def without_threshold(outcome: Outcome) -> Outcome:
    """Concept accuracy of cosines: the scores that rank stay, and those that need a threshold are undefined."""
    if "present" not in outcome.conventions:  # no binary concepts
        return outcome
    results = []
    for result in outcome.results:
        if result.score in _NEED_A_THRESHOLD:
            kept = {"score": result.score, "n": result.n, "better": result.better, "meaning": result.meaning}
            result = Result(value=None, interval=None, baseline=None, reason=COSINES, **kept)  # type: ignore[arg-type]
        results.append(result)
    table = outcome.table.copy()
    columns = [name for name in table if name.startswith(("error", "f1", "balanced_accuracy"))]
    table.loc[table["type"] == "binary", columns] = np.nan
    return replace(
        outcome,
        results=sorted(results, key=lambda result: result.value is None),
        table=table,
        extra_tables={},
        charts=[],
        warnings=[*outcome.warnings, COSINES],
        conventions={**outcome.conventions, "scale": "cosine", "present": "undefined"},
    )


def soft_logits(scores: Array, truth: ConceptLabels, scale: Scale) -> tuple[Array, list[str]]:
    """Which scores are logits of soft labels, which are continuous and within 0 to 1; and a warning if any are."""
    types = np.array([concept.type for concept in truth.concepts for _ in concept.score_names])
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
