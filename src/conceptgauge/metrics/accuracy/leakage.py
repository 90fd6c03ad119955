"""Leakage: what concept scores carry beyond the concepts that they are named after."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from conceptgauge.core import (
    Batch,
    Chance,
    ConceptSet,
    Context,
    Dots,
    Encoder,
    InputError,
    Metric,
    Outcome,
    Pass,
    Resamples,
    Rows,
    Score,
    Steps,
    Widening,
    exact,
    ratio,
)
from conceptgauge.data.labels import ConceptLabels
from conceptgauge.errors import count_of, listing
from conceptgauge.metrics.accuracy.held_out_ridge import HeldOutRidge
from conceptgauge.metrics.accuracy.matching import Matching, match_labels
from conceptgauge.metrics.accuracy.ranked_labels import OneHot, RankedLabels
from conceptgauge.protocol.chance.samples import dealer_within
from conceptgauge.utilities.arrays import Array, as_array
from conceptgauge.utilities.options import Count
from conceptgauge.utilities.tensors import blocks, on_device, sums_by

_FOLDS = 5
_SHUFFLES = 10
_NO_LEAKAGE = Chance(level=0, only_above=True)
_NEARLY_ALL = 0.95
_WRONG_LABELS = "Wrong concept labels also read as leakage, because the scores then know more than the labels do."
_LABELS_FIX_THE_TASK = (
    "The concept labels all but fix the task's labels, so task_leakage says little here. Read concept_leakage."
)
_CHART = Dots(
    label="{target} in {concept}",
    value="leakage",
    axis="gain in R squared",
    baseline=0.0,
    baseline_name="no leakage",
    keep="highest",
    drop_undefined=True,
    caption="The pairs in which one concept's score tells most about another's label. Single pairs are not tested.",
)


class Leakage(Metric):
    """How much better the concept scores predict the class, or another concept, than the true concept labels do.

    It is the held-out gain in R squared of a ridge regression, when the ranks of the scores join the labels.
    `task_leakage` predicts the task's labels from all concepts, and `concept_leakage` each concept from each other
    one. Scores that only repeat their labels give 0, which is chance. Continuous concepts are left out. The headline
    is `task_leakage`, unless the concept labels all but fix the task's.

    Examples:
        >>> report = cg.testing.toy_case(concepts=cg.Units("bottleneck")).evaluate(cg.Leakage())
        >>> [result.score for result in report["leakage"]]
        ['concept_leakage', 'task_leakage']
    """

    name: ClassVar[str] = "leakage"
    dimension: ClassVar[int] = 1
    annotations: ClassVar[tuple[str, ...]] = ("labels", "concepts")
    depends_on: ClassVar = {"repeated_samples": "The ridge penalty is 1, so more samples shrink the fit less."}

    channels: Count = 1
    """For concept embeddings: how many consecutive channels each has, or the last axis of a `channels_last` layer of
    samples x concepts x channels. They are matched to the labels by position."""

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        matching = self._matching(concept_set, context.data.concepts)
        if (matching.truth.score_types == "continuous").all():
            raise InputError(f"{self.name} needs a binary or categorical concept, and {concept_set} has none.")

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        has_axis = self._has_axis_of_concepts(encoder, context.data.concepts)

        def update(batch: Batch) -> dict[str, Rows]:
            return {"scores": Rows(encoder.responses(batch).values if has_axis else encoder.scores(batch))}

        state = yield Pass(context.data, update, encoder.needs)
        matching = self._matching(encoder, context.data.concepts)
        scores = exact(state.tensors["scores"]).reshape(len(context.data), -1, self.channels)
        targets = task_targets(context.data.labels, context.device, are_amounts=not context.task.has_probabilities)
        return leakage_outcome(scores, matching, targets, context.resamples, context.random("shuffles"))

    def _has_axis_of_concepts(self, concepts: ConceptSet | Encoder, labels: ConceptLabels) -> bool:
        """Whether the layer is samples x concepts x channels."""
        layer = concepts.layer
        return not layer.is_padded and (layer.positions, concepts.count) == (len(labels.score_names), self.channels)

    def _matching(self, concepts: ConceptSet | Encoder, labels: ConceptLabels) -> Matching:
        needed = len(labels.score_names)
        if self.channels == 1 and (concepts.given_names is not None or concepts.count == needed):
            return match_labels(concepts, labels)
        if concepts.given_names is not None:
            raise InputError(f"{self.name} matches embeddings to the labels by position, so leave `names` out.")
        if concepts.count == needed * self.channels or self._has_axis_of_concepts(concepts, labels):
            return Matching(labels, np.arange(needed), "position", [])
        remedy = "Give the concept set `names`, or use a probe."
        if concepts.count % needed == 0:
            remedy = f"If each concept has {concepts.count // needed} of them, set channels={concepts.count // needed}."
        raise InputError(
            f"{self.name}: {concepts.layer} has {count_of(concepts.count, 'unnamed channel')}, but the data's labels "
            f"need {needed * self.channels}. {remedy}"
        )


def leakage_outcome(
    scores: Tensor, matching: Matching, targets: Tensor, resamples: Resamples, random: np.random.Generator
) -> Outcome:
    """From exact `scores` of samples x scores x channels, and the `task_targets`. `random` shuffles the scores."""
    concepts = RankedLabels(matching, scores)
    folds = resamples.bootstrap.folds(_FOLDS)
    targets = targets.where(concepts.is_known.any(1, keepdim=True), torch.nan)
    of_task = _task_leakage(concepts, HeldOutRidge(targets, folds), resamples, random)
    of_concepts, pairs = _concept_leakage(concepts, folds, resamples)
    sources, others = np.nonzero(~np.eye(len(pairs), dtype=bool))
    names = pd.Index(concepts.names)
    warnings = list(matching.warnings)
    if continuous := [concept.name for concept in matching.truth.concepts if concept.type == "continuous"]:
        warnings.append(f"Continuous concepts are left out: {listing(continuous)}.")
    says_little = _LABELS_FIX_THE_TASK in of_task.warnings and not np.isnan(of_concepts.value)
    channels = scores.shape[2]
    return Outcome(
        title="Leakage",
        scores=[of_concepts, of_task] if says_little else [of_task, of_concepts],
        columns={"concept": names[sources], "target": names[others], "leakage": as_array(pairs)[sources, others]},
        charts=[_CHART],
        warnings=warnings,
        conventions={
            "estimator": f"ridge regression on ranks, over {_FOLDS} folds",
            "channels": channels,
            "matched_by": matching.by,
            "baseline": "scores that add nothing to their labels",
        },
        concept_count=scores.shape[1] if channels > 1 else None,
    )


def task_targets(labels: Array, device: torch.device, *, are_amounts: bool = False) -> Tensor:
    """samples x columns to predict, with NaN where missing."""
    if labels.ndim == 1 and labels.dtype.kind == "i":
        return OneHot(np.where(labels < 0, np.nan, labels)[:, None], device).targets()[0]
    targets = exact(labels, device).reshape(len(labels), -1)
    if not are_amounts:
        return targets
    # A regression's outputs may have different units.
    varies = targets.nan_to_num(-torch.inf).amax(0) > targets.nan_to_num(torch.inf).amin(0)
    centred = targets - targets.nanmean(0)
    return ratio(centred, centred.square().nanmean(0).sqrt() * varies)


def _task_leakage(
    concepts: RankedLabels, ridge: HeldOutRidge, resamples: Resamples, random: np.random.Generator
) -> Score:
    labels = concepts.filled()[None]
    features = concepts.features[None] / concepts.channels.sum() ** 0.5
    variance = ridge.variances.sum()
    [errors], [gains] = ridge.errors_and_gains(labels, features)
    for_gaps = _factor_for_gaps(concepts, errors.where(ridge.is_known, 0), ridge.is_known.any(1))
    noise = Chance(level=np.nan)
    if resamples.bootstrap.has_resamples:
        # With few samples for each concept the labels are overfitted, and even noise gains by damping that. Scores
        # that are dealt anew among the samples with one label hold nothing beyond it.
        dealers = [dealer_within(codes, resamples.bootstrap.groups) for codes in concepts.codes.T]
        owners = on_device(concepts.feature_owners, resamples.device)
        shuffled = []
        for _ in range(_SHUFFLES):
            donors = on_device(np.concatenate([deal(random, 1) for deal in dealers]), resamples.device)
            shuffled.append(ridge.mean_gains(labels, features.mT.gather(2, donors[None, owners]).mT).sum())
        noise = Chance.from_draws(for_gaps * ratio(torch.stack(shuffled), variance))
    score = _score(
        resamples,
        "task_leakage",
        for_gaps * ratio(gains.sum(1), variance),
        ridge,
        replace(_NO_LEAKAGE, low=min(noise.low, 0), high=max(noise.high, 0), freedom=_SHUFFLES - 1),
        meaning="The share of the task's variance that the scores explain and the true concept labels do not.",
        undefined="The task's labels do not vary among the samples with a concept label.",
    )
    error = errors.square().where(ridge.is_known, torch.nan).nanmean(0).nansum()
    if variance > 0 and (1 - error / variance > _NEARLY_ALL or _labels_fix(concepts, ridge)):
        return replace(score, warnings=(*score.warnings, _LABELS_FIX_THE_TASK))
    return score


def _factor_for_gaps(concepts: RankedLabels, errors: Tensor, counts: Tensor) -> Tensor | float:
    """How much more the features would explain of the `errors` without missing labels, on the samples that count.

    A feature is 0 where its label is missing. Each product of two features is therefore taken over the samples that
    have both. One leaking concept with half of its labels gives 2, and many that leak the same give about 1.
    """
    if concepts.is_known[counts].all():
        return 1.0
    is_known = concepts.is_known[counts][:, on_device(concepts.feature_owners, counts.device)]
    features = concepts.features[counts]
    shares = exact(is_known.T) @ exact(is_known) / len(is_known)
    gram = features.T @ features
    penalty = torch.diag(torch.ones_like(gram[0])) * concepts.channels.sum()
    weights, _ = torch.linalg.solve_ex(gram + penalty, features.T @ errors[counts])
    explained = (weights * (gram @ weights)).sum(1)
    covariance = ratio(explained, shares.diagonal()).nansum()
    variance = (weights * (ratio(gram, shares).nan_to_num() @ weights)).sum()
    factor = ratio(covariance.square(), variance * explained.sum()).nan_to_num(1)
    return factor.clamp(min=1).minimum(ratio(1, shares.diagonal()).nan_to_num(1).max())


def _labels_fix(concepts: RankedLabels, ridge: HeldOutRidge) -> bool:
    """Whether rows of labels recur and each has one target, as with attributes that are given for each class.

    With more classes than concepts, a linear fit does not show that.
    """
    is_known = as_array(ridge.is_known.any(1))
    rows = [row.tobytes() for row in np.nan_to_num(concepts.codes[is_known], nan=-1)]
    with_targets = set(zip(rows, [row.tobytes() for row in as_array(ridge.targets)[is_known]], strict=True))
    return len(with_targets) == len(set(rows)) <= len(rows) / 2


def _concept_leakage(concepts: RankedLabels, folds: Array, resamples: Resamples) -> tuple[Score, Tensor]:
    """The score, and concepts x concepts of how much the row's score tells of the column's label."""
    device, count = resamples.device, len(concepts.names)
    targets, owners = concepts.targets()
    ridge = HeldOutRidge(targets, folds)
    variances = sums_by(owners, ridge.variances, count)
    # A score adds nothing where its own label is missing, so a pair is measured on the samples that have both labels.
    is_known = exact(concepts.is_known.T)
    pair_weights = ratio(is_known.sum(1), is_known @ is_known.T * variances).fill_diagonal_(torch.nan)

    pairs = variances.new_empty(count, count)
    totals = variances.new_zeros(len(folds))
    by_sample = resamples.bootstrap.has_resamples
    for (values, channels), places in concepts.alike().items():
        for block in blocks(len(places), ridge.values_each(values * (1 + channels), by_sample=by_sample), device):
            labels, features = concepts.stacked(places[block])
            features /= channels**0.5
            sources = on_device(places[block], device)
            if by_sample:
                _, gains = ridge.errors_and_gains(labels, features)
                totals += (gains @ pair_weights[sources].nan_to_num()[:, owners, None]).sum((0, 2))
            means = gains.mean(1) if by_sample else ridge.mean_gains(labels, features)
            pairs[sources] = sums_by(owners, means.T, count).T * pair_weights[sources]
    if not by_sample:  # without resamples only the mean matters, so the samples with a label share it evenly
        totals = ratio(pairs.nansum() * is_known.any(0), exact(is_known.any(0)).mean())
    score = _score(
        resamples,
        "concept_leakage",
        ratio(totals, pair_weights.isfinite().sum()),
        ridge,
        _NO_LEAKAGE,
        meaning="The share of a concept's variance that another concept's score explains and its true label does not.",
        undefined="It takes two binary or categorical concepts, of which one varies.",
    )
    return score, pairs


def _score(
    resamples: Resamples,
    name: str,
    by_sample: Tensor,
    ridge: HeldOutRidge,
    chance: Chance,
    *,
    meaning: str,
    undefined: str,
) -> Score:
    """`by_sample` has the score as its mean over all samples."""
    has_target = ridge.is_known.any(1)
    draws = resamples.means((by_sample * exact(has_target).mean()).where(has_target, torch.nan))
    score = Score(
        name,
        draws[0] + 2 * (draws - draws[0]),  # each sample both fits and tests, and the resamples only show the second
        resamples.among(has_target),
        better="lower",
        meaning=meaning,
        chance=chance,
        widening=Widening(at_least=0),
        undefined=undefined,
    )
    if resamples.bootstrap.has_resamples and score.result.finding == "above":
        return replace(score, warnings=(_WRONG_LABELS,))
    return score
