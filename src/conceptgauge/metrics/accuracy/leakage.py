"""Leakage: what concept scores carry beyond the concepts that they are named after."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd
from pydantic import PositiveInt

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
    Result,
    Rows,
    Steps,
    as_floats,
)
from conceptgauge.data.labels import ConceptLabels
from conceptgauge.errors import count_of, listing
from conceptgauge.metrics.accuracy.leakage_formulas import Targets, gains, held_out_predictions, one_hot, rank_features
from conceptgauge.metrics.accuracy.matching import Matching, match_labels
from conceptgauge.scores.chance import chance_band
from conceptgauge.utilities.arrays import Array, defined_mean, ratio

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


@dataclass(frozen=True, eq=False)
class _Concept:
    """A discrete concept's one-hot `labels`, and the rank `features` of its `channels`."""

    name: str
    labels: Array
    features: Array
    channels: int

    def shuffled_features(self, random: np.random.Generator) -> Array:
        """Dealt anew among the samples that share a label, so that they hold nothing beyond it."""
        shuffled = self.features.copy()
        for has_value in self.labels.T == 1:
            shuffled[has_value] = random.permutation(self.features[has_value])
        return shuffled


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

    channels: PositiveInt = 1
    """For concept embeddings: how many consecutive channels each has. They are matched to the labels by position."""

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        matching = self._matching(concept_set, context.data.concepts)
        if (matching.truth.score_types == "continuous").all():
            raise InputError(f"{self.name} needs a binary or categorical concept, and {concept_set} has none.")

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        state = yield Pass(context.data, lambda batch: {"scores": Rows(encoder.scores(batch))}, encoder.needs)
        matching = self._matching(encoder, context.data.concepts)
        concepts = _discrete_concepts(matching, state["scores"].reshape(len(context.data), -1, self.channels))
        folds = context.bootstrap.folds(_FOLDS)
        of_concepts, table = _concept_leakage(context, concepts, folds)
        warnings = list(matching.warnings)
        if continuous := [concept.name for concept in matching.truth.concepts if concept.type == "continuous"]:
            warnings.append(f"Continuous concepts are left out: {listing(continuous)}.")
        return Outcome(
            title="Leakage",
            results=[_task_leakage(context, concepts, folds), of_concepts],
            table=table,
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


def _discrete_concepts(matching: Matching, scores: Array) -> list[_Concept]:
    """`scores` is samples x scores x channels."""
    ends = np.cumsum([len(concept.score_names) for concept in matching.truth.concepts])
    columns_of = np.split(matching.columns, ends[:-1])
    concepts = []
    for concept, codes, columns in zip(matching.truth.concepts, matching.truth.values.T, columns_of, strict=True):
        if concept.type != "continuous":
            channels = scores[:, columns[columns >= 0]].reshape(len(scores), -1)
            labels = one_hot(codes)
            concepts.append(_Concept(concept.name, labels, rank_features(channels, labels), channels.shape[1]))
    return concepts


def _as_target(one_hot_labels: Array) -> Array:
    """With NaN where the label is missing. Of two columns one is enough, since the other mirrors it."""
    target = np.where(one_hot_labels.any(1, keepdims=True), one_hot_labels, np.nan)
    if target.shape[1] == 2:
        return target[:, 1:]
    if target.shape[1] == 0:
        return np.full((len(target), 1), np.nan)
    return target


def _task_targets(context: Context) -> Targets:
    labels = context.data.labels
    if labels.ndim == 1 and labels.dtype.kind == "i":
        return Targets(_as_target(one_hot(np.where(labels < 0, np.nan, labels))))
    targets = Targets(as_floats(labels).reshape(len(labels), -1))
    if context.task.has_probabilities:
        return targets
    # A regression's outputs may have different units.
    varies = np.fmax.reduce(targets.values) > np.fmin.reduce(targets.values)
    return Targets(ratio(targets.values - defined_mean(targets.values, axis=0), np.sqrt(targets.variances) * varies))


def _task_leakage(context: Context, concepts: list[_Concept], folds: Array) -> Result:
    targets = _task_targets(context)
    labels = np.hstack([concept.labels for concept in concepts])
    scale = np.sqrt(sum(concept.channels for concept in concepts))
    variance = targets.variances.sum()

    def fit(features: list[Array]) -> tuple[Array, Array]:
        """The predictions from the labels alone, and each sample's gain."""
        from_labels, from_both = held_out_predictions(labels, np.hstack(features) / scale, targets, folds)
        return from_labels, ratio(gains(targets, from_labels, from_both).sum(1), variance)

    from_labels, by_sample = fit([concept.features for concept in concepts])
    # With few samples for each concept the labels are overfitted, and even noise gains by damping that.
    random = context.random("shuffles")
    shuffled = [fit([concept.shuffled_features(random) for concept in concepts])[1].mean() for _ in range(_SHUFFLES)]
    _, low, high = chance_band(shuffled)
    result = _result(
        context,
        "task_leakage",
        by_sample,
        targets.is_known.sum(1) > 0,
        replace(_NO_LEAKAGE, low=min(float(low), 0), high=max(float(high), 0), freedom=_SHUFFLES - 1),
        meaning="The share of the task's variance that the scores explain and the true concept labels do not.",
        undefined="The task's labels do not vary.",
    )
    error = np.nansum(defined_mean((targets.values - from_labels) ** 2, axis=0))
    if variance > 0 and (1 - error / variance > _NEARLY_ALL or _labels_fix(labels, targets)):
        return replace(result, warnings=(*result.warnings, _LABELS_FIX_THE_TASK))
    return result


def _labels_fix(labels: Array, targets: Targets) -> bool:
    """Whether rows of labels recur and each has one target, as with attributes that are given for each class.

    With more classes than concepts, a linear fit does not show that.
    """
    is_known = targets.is_known.any(1)
    rows = [row.tobytes() for row in labels[is_known]]
    with_targets = set(zip(rows, [row.tobytes() for row in targets.filled[is_known]], strict=True))
    return len(with_targets) == len(set(rows)) <= len(rows) / 2


def _concept_leakage(context: Context, concepts: list[_Concept], folds: Array) -> tuple[Result, pd.DataFrame]:
    blocks = [_as_target(concept.labels) for concept in concepts]
    targets = Targets(np.hstack(blocks))
    owner = np.repeat(np.arange(len(concepts)), [block.shape[1] for block in blocks])
    variances = np.bincount(owner, targets.variances)
    column_weights = np.nan_to_num(ratio(1, variances))[owner]

    pairs = np.empty((len(concepts), len(concepts)))
    totals = np.zeros(len(folds))
    for source, concept in enumerate(concepts):
        features = concept.features / np.sqrt(concept.channels)
        gained = gains(targets, *held_out_predictions(concept.labels, features, targets, folds))
        pairs[source] = ratio(np.bincount(owner, gained.mean(0)), variances)
        totals += gained @ (column_weights * (owner != source))

    sources, predicted = np.nonzero(~np.eye(len(concepts), dtype=bool))
    names = np.array([concept.name for concept in concepts], object)
    table = pd.DataFrame({"concept": names[sources], "target": names[predicted], "leakage": pairs[sources, predicted]})
    result = _result(
        context,
        "concept_leakage",
        ratio(totals, table["leakage"].count()),
        targets.is_known.sum(1) > 0,
        _NO_LEAKAGE,
        meaning="The share of a concept's variance that another concept's score explains and its true label does not.",
        undefined="It takes two binary or categorical concepts, of which one varies.",
    )
    return result, table


def _result(
    context: Context, score: str, by_sample: Array, among: Array, chance: Chance, *, meaning: str, undefined: str
) -> Result:
    """`by_sample` has the score as its mean over all samples."""
    draws = context.bootstrap.means(np.where(among, by_sample * among.mean(), np.nan))
    # Each sample both fits and tests, and the resamples only show the second.
    draws = draws[0] + 2 * (draws - draws[0])
    estimate = context.bootstrap.estimate(draws, among=among)
    # True leakage is never negative.
    estimate = replace(estimate, high=float(np.maximum(estimate.high, 0)))
    result = Result.of(score, estimate, baseline=chance, better="lower", meaning=meaning, undefined=undefined)
    if result.finding == "above":
        return replace(result, warnings=(_WRONG_LABELS,))
    return result
