"""Leakage: what concept scores carry beyond the concepts that they are named after."""

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from conceptgauge.core import (
    Chance,
    ConceptSet,
    Context,
    Dots,
    Encoder,
    InputError,
    Metric,
    Outcome,
    Pass,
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
from conceptgauge.protocol.chance.samples import shuffles_within
from conceptgauge.utilities.arrays import Array, as_array
from conceptgauge.utilities.options import Count
from conceptgauge.utilities.tensors import CPU, blocks, on_device, sums_by

_FOLDS = 5
_SHUFFLES = 10
_MOST_NEIGHBOURS = 1000
_NEIGHBOURHOOD = 0.1  # in standard deviations of the ranks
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


@dataclass(frozen=True, eq=False)
class _Concept:
    """A discrete concept's `codes`, the same as one-hot `labels`, and the rank `features` of its `channels`.

    `filled` is the labels, with a guess from the concept's own scores where they are missing.
    """

    name: str
    codes: Array
    labels: Tensor
    features: Tensor
    channels: int
    filled: Tensor


class Leakage(Metric):
    """How much better the concept scores predict the class, or another concept, than the true concept labels do.

    It is the held-out gain in R squared of a ridge regression, when the ranks of the scores join the labels.
    `task_leakage` predicts the task's labels from all concepts, and `concept_leakage` each concept from each other
    one. Scores that only repeat their labels give 0, which is chance. Continuous concepts are left out.

    Examples:
        >>> report = cg.testing.toy_case(concepts=cg.Units("bottleneck")).evaluate(cg.Leakage())
        >>> [result.score for result in report["leakage"]]
        ['task_leakage', 'concept_leakage']
    """

    name: ClassVar[str] = "leakage"
    dimension: ClassVar[int] = 1
    annotations: ClassVar[tuple[str, ...]] = ("labels", "concepts")
    depends_on: ClassVar = {"repeated_samples": "The ridge penalty is 1, so more samples shrink the fit less."}

    channels: Count = 1
    """For concept embeddings: how many consecutive channels each has. They are matched to the labels by position."""

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        matching = self._matching(concept_set, context.data.concepts)
        if (matching.truth.score_types == "continuous").all():
            raise InputError(f"{self.name} needs a binary or categorical concept, and {concept_set} has none.")

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        state = yield Pass(context.data, lambda batch: {"scores": Rows(encoder.scores(batch))}, encoder.needs)
        matching = self._matching(encoder, context.data.concepts)
        scores = exact(state.tensors["scores"]).reshape(len(context.data), -1, self.channels)
        concepts = _discrete_concepts(matching, scores)
        folds = context.bootstrap.folds(_FOLDS)
        of_concepts, pairs = _concept_leakage(context, concepts, folds)
        sources, targets = np.nonzero(~np.eye(len(concepts), dtype=bool))
        names = np.array([concept.name for concept in concepts], object)
        warnings = list(matching.warnings)
        if continuous := [concept.name for concept in matching.truth.concepts if concept.type == "continuous"]:
            warnings.append(f"Continuous concepts are left out: {listing(continuous)}.")
        return Outcome(
            title="Leakage",
            scores=[_task_leakage(context, concepts, folds), of_concepts],
            columns={"concept": names[sources], "target": names[targets], "leakage": pairs[sources, targets]},
            charts=[_CHART],
            warnings=warnings,
            conventions={
                "estimator": f"ridge regression on ranks, over {_FOLDS} folds",
                "channels": self.channels,
                "matched_by": matching.by,
                "baseline": "scores that add nothing to their labels",
            },
        )

    def _matching(self, concepts: ConceptSet | Encoder, labels: ConceptLabels) -> Matching:
        needed = len(labels.score_names)
        if self.channels == 1 and (concepts.given_names is not None or concepts.count == needed):
            return match_labels(concepts, labels)
        if concepts.given_names is not None:
            raise InputError(f"{self.name} matches embeddings to the labels by position, so leave `names` out.")
        if concepts.count == needed * self.channels:
            return Matching(labels, np.arange(needed), "position", [])
        remedy = "Give the concept set `names`, or use a probe."
        if concepts.count % needed == 0:
            remedy = f"If each concept has {concepts.count // needed} of them, set channels={concepts.count // needed}."
        raise InputError(
            f"{self.name}: {concepts.layer} has {count_of(concepts.count, 'unnamed channel')}, but the data's labels "
            f"need {needed * self.channels}. {remedy}"
        )


def _discrete_concepts(matching: Matching, scores: Tensor) -> list[_Concept]:
    """`scores` is samples x scores x channels."""
    ends = np.cumsum([len(concept.score_names) for concept in matching.truth.concepts])
    columns_of = np.split(matching.columns, ends[:-1])
    concepts = []
    for concept, codes, columns in zip(matching.truth.concepts, matching.truth.values.T, columns_of, strict=True):
        if concept.type != "continuous":
            channels = scores[:, columns[columns >= 0]].flatten(1)
            labels = _one_hot(codes, scores.device)
            features, filled = _rank_features(channels, labels), _filled(channels, labels)
            concepts.append(_Concept(concept.name, codes, labels, features, channels.shape[1], filled))
    return concepts


def _filled(scores: Tensor, labels: Tensor) -> Tensor:
    """The one-hot `labels`, where a missing one is the mean label of the samples whose `scores` rank alike.

    Other concepts' scores would else seem to leak what only the gap hides.
    """
    is_known = labels.any(1)
    known, missing = is_known.nonzero()[:, 0], (~is_known).nonzero()[:, 0]
    if not len(known) or not len(missing):
        return labels
    neighbours = known[:: 1 + len(known) // _MOST_NEIGHBOURS]
    ranks = _rank_features(scores, torch.ones_like(labels[:, :1])) / _NEIGHBOURHOOD
    filled = labels.clone()
    for block in blocks(len(missing), len(neighbours) * scores.shape[1], scores.device):
        distances = (ranks[missing[block], None] - ranks[neighbours]).square().mean(2)
        filled[missing[block]] = (-distances / 2).softmax(1) @ labels[neighbours]
    return filled


def _one_hot(codes: Array, device: torch.device) -> Tensor:
    """samples x the values that occur. A missing code, NaN, gives a row of zeros."""
    return exact(codes[:, None] == np.unique(codes[~np.isnan(codes)]), device)


def _rank_features(scores: Tensor, labels: Tensor) -> Tensor:
    """For each value in the one-hot `labels` and each channel of `scores`: the standardised rank among its samples.

    Ranks within a value hold nothing of the label itself, and are the same for logits and probabilities.
    """
    has_value = labels.T[:, None] == 1
    counts = has_value.sum(2, keepdim=True)
    within = scores.T.where(has_value, torch.inf).contiguous()
    rising = within.sort().values
    below = torch.searchsorted(rising, within)
    above = counts - torch.searchsorted(rising, within, right=True)
    ranks = exact(below - above) * has_value
    features = ratio(ranks, (ranks.square().sum(2, keepdim=True) / counts).sqrt())
    return features.nan_to_num().flatten(0, 1).T


def _as_target(labels: Tensor) -> Tensor:
    """One-hot labels with NaN where missing. Of two columns one is enough, since the other mirrors it."""
    if labels.shape[1] == 0:
        return labels.new_full((len(labels), 1), torch.nan)
    target = labels.where(labels.any(1, keepdim=True), torch.nan)
    return target[:, 1:] if labels.shape[1] == 2 else target


def _task_targets(context: Context) -> Tensor:
    labels = context.data.labels
    if labels.ndim == 1 and labels.dtype.kind == "i":
        return _as_target(_one_hot(np.where(labels < 0, np.nan, labels), context.device))
    targets = exact(labels, context.device).reshape(len(labels), -1)
    if context.task.has_probabilities:
        return targets
    # A regression's outputs may have different units.
    varies = targets.nan_to_num(-torch.inf).amax(0) > targets.nan_to_num(torch.inf).amin(0)
    centred = targets - targets.nanmean(0)
    return ratio(centred, centred.square().nanmean(0).sqrt() * varies)


def _task_leakage(context: Context, concepts: list[_Concept], folds: Array) -> Score:
    has_label = torch.hstack([concept.labels for concept in concepts]).any(1, keepdim=True)
    ridge = HeldOutRidge(_task_targets(context).where(has_label, torch.nan), folds)
    labels = torch.hstack([concept.filled for concept in concepts])[None]
    scale = sum(concept.channels for concept in concepts) ** 0.5
    variance = ridge.variances.sum()

    def fit(features: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The errors from the labels alone, and each sample's gain."""
        errors, gains = ridge.errors_and_gains(labels, torch.hstack(features)[None] / scale)
        return errors[0], ratio(gains[0].sum(1), variance)

    errors, by_sample = fit([concept.features for concept in concepts])
    for_gaps = _factor_for_gaps(concepts, errors.where(ridge.is_known, 0), ridge.is_known.any(1))
    # With few samples for each concept the labels are overfitted, and even noise gains by damping that. Scores that
    # are dealt anew among the samples with one label hold nothing beyond it.
    deal = partial(shuffles_within, context.random("shuffles"), draws=1, device=CPU, groups=context.bootstrap.groups)
    shuffled = []
    for _ in range(_SHUFFLES if context.intervals else 0):
        donors = torch.cat([deal(concept.codes) for concept in concepts]).to(context.device)
        shuffled.append(fit([concept.features[own] for concept, own in zip(concepts, donors, strict=True)])[1].mean())
    noise = Chance.from_draws(for_gaps * torch.stack(shuffled) if shuffled else [])
    score = _score(
        context,
        "task_leakage",
        for_gaps * by_sample,
        ridge,
        replace(_NO_LEAKAGE, low=min(noise.low, 0), high=max(noise.high, 0), freedom=_SHUFFLES - 1),
        meaning="The share of the task's variance that the scores explain and the true concept labels do not.",
        undefined="The task's labels do not vary among the samples with a concept label.",
    )
    error = errors.square().where(ridge.is_known, torch.nan).nanmean(0).nansum()
    if variance > 0 and (1 - error / variance > _NEARLY_ALL or _labels_fix(concepts, ridge)):
        return replace(score, warnings=(*score.warnings, _LABELS_FIX_THE_TASK))
    return score


def _factor_for_gaps(concepts: list[_Concept], errors: Tensor, counts: Tensor) -> Tensor | float:
    """How much more the features would explain of the `errors` without missing labels, on the samples that count.

    A feature is 0 where its label is missing. Each product of two features is therefore taken over the samples that
    have both. One leaking concept with half of its labels gives 2, and many that leak the same give about 1.
    """
    is_known = torch.hstack([own.labels.any(1, keepdim=True).expand_as(own.features) for own in concepts])[counts]
    if is_known.all():
        return 1.0
    features = torch.hstack([concept.features for concept in concepts])[counts]
    shares = exact(is_known.T) @ exact(is_known) / len(is_known)
    gram = features.T @ features
    penalty = torch.diag(torch.ones_like(gram[0])) * sum(concept.channels for concept in concepts)
    weights, _ = torch.linalg.solve_ex(gram + penalty, features.T @ errors[counts])
    explained = (weights * (gram @ weights)).sum(1)
    covariance = ratio(explained, shares.diagonal()).nansum()
    variance = (weights * (ratio(gram, shares).nan_to_num() @ weights)).sum()
    factor = ratio(covariance.square(), variance * explained.sum()).nan_to_num(1)
    return factor.clamp(min=1).minimum(ratio(1, shares.diagonal()).nan_to_num(1).max())


def _labels_fix(concepts: list[_Concept], ridge: HeldOutRidge) -> bool:
    """Whether rows of labels recur and each has one target, as with attributes that are given for each class.

    With more classes than concepts, a linear fit does not show that.
    """
    is_known = as_array(ridge.is_known.any(1))
    codes = np.nan_to_num(np.column_stack([concept.codes for concept in concepts]), nan=-1)
    rows = [row.tobytes() for row in codes[is_known]]
    with_targets = set(zip(rows, [row.tobytes() for row in as_array(ridge.targets)[is_known]], strict=True))
    return len(with_targets) == len(set(rows)) <= len(rows) / 2


def _concept_leakage(context: Context, concepts: list[_Concept], folds: Array) -> tuple[Score, Tensor]:
    """The score, and concepts x concepts of how much the row's score tells of the column's label."""
    targets = [_as_target(concept.labels) for concept in concepts]
    ridge = HeldOutRidge(torch.hstack(targets), folds)
    owners = on_device(np.repeat(np.arange(len(concepts)), [target.shape[1] for target in targets]), context.device)
    variances = sums_by(owners, ridge.variances, len(concepts))
    # A score adds nothing where its own label is missing, so a pair is measured on the samples that have both labels.
    is_known = exact(torch.stack([concept.labels.any(1) for concept in concepts]))
    pair_weights = ratio(is_known.sum(1), is_known @ is_known.T * variances).fill_diagonal_(torch.nan)

    alike: dict[tuple[int, int], list[int]] = {}  # concepts of one shape are fitted together
    for place, concept in enumerate(concepts):
        alike.setdefault((concept.labels.shape[1], concept.channels), []).append(place)
    pairs = variances.new_empty(len(concepts), len(concepts))
    totals = variances.new_zeros(len(folds))
    for (values, channels), places in alike.items():
        for block in blocks(len(places), ridge.values_each(values * (1 + channels)), context.device):
            labels = torch.stack([concepts[place].labels for place in places[block]])
            features = torch.stack([concepts[place].features for place in places[block]])
            _, gains = ridge.errors_and_gains(labels, features / channels**0.5)
            sources = on_device(places[block], context.device)
            pairs[sources] = sums_by(owners, gains.mean(1).T, len(concepts)).T * pair_weights[sources]
            totals += (gains @ pair_weights[sources].nan_to_num()[:, owners, None]).sum((0, 2))
    score = _score(
        context,
        "concept_leakage",
        ratio(totals, pair_weights.isfinite().sum()),
        ridge,
        _NO_LEAKAGE,
        meaning="The share of a concept's variance that another concept's score explains and its true label does not.",
        undefined="It takes two binary or categorical concepts, of which one varies.",
    )
    return score, pairs


def _score(
    context: Context, name: str, by_sample: Tensor, ridge: HeldOutRidge, chance: Chance, *, meaning: str, undefined: str
) -> Score:
    """`by_sample` has the score as its mean over all samples."""
    has_target = ridge.is_known.any(1)
    draws = context.resamples.means((by_sample * exact(has_target).mean()).where(has_target, torch.nan))
    score = Score(
        name,
        draws[0] + 2 * (draws - draws[0]),  # each sample both fits and tests, and the resamples only show the second
        context.resamples.among(has_target),
        better="lower",
        meaning=meaning,
        chance=chance,
        widening=Widening(at_least=0),
        undefined=undefined,
    )
    if score.result.finding == "above":
        return replace(score, warnings=(_WRONG_LABELS,))
    return score
