"""Predicted concepts beside their true labels, and the formulas of how well they agree.

Each formula takes `weights` of draws x samples, which is how it is resampled. They may be bytes.
"""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from conceptgauge.core import InputError, as_floats, exact, ratio, shuffles
from conceptgauge.data.labels import ConceptLabels
from conceptgauge.metrics.accuracy.scale import Scale, decide_scale
from conceptgauge.protocol.chance.samples import known_patterns
from conceptgauge.utilities.arrays import Array
from conceptgauge.utilities.tensors import CPU, blocks, on_device, weighted_sums

_EULER_GAMMA = 0.5772156649015329
_NEARLY_STANDARD = 0.25  # the scores may have been standardised on other samples
_WRONG_SHARE = 0.1


class Measured(NamedTuple):
    """One formula's `draws`, as draws x concepts.

    A share also has `trials`: the number of independent yes-or-no observations that would make it as certain as it is.
    `optimism` is how far it is expected to overshoot in a sample of this size, which resampling does not show.
    """

    draws: Tensor
    trials: Tensor | None = None
    optimism: Tensor | float = 0.0

    def mean(self) -> "Measured":
        """The mean over the last axis, where it is defined."""
        if self.trials is None:
            return Measured(self.draws.nanmean(-1))
        is_defined = ~self.draws[0].isnan()
        count = is_defined.sum(-1)
        trials = ratio(count**2, (1 / self.trials).where(is_defined, 0).sum(-1))
        optimism = ratio((self.optimism * is_defined).nansum(-1), count)
        return Measured(self.draws.nanmean(-1), trials, optimism)


Measures: TypeAlias = dict[tuple[str, str], Measured]
"""By the concepts' type and the formula's name. The type "pooled" takes all labels as those of one concept."""


def joined(parts: Sequence[Measures]) -> Measures:
    """The draws of all parts, with the first one's trials."""
    return {
        key: first._replace(draws=torch.cat([part[key].draws for part in parts])) for key, first in parts[0].items()
    }


class Predictions:
    """`truth` and `answers` are concepts x samples: 0 or 1, a category's code, or a number; NaN if either is missing.

    Args:
        scores: samples x `labels.score_names`, in exact floats.
        labels: The true labels.
        scale: What the binary concepts' scores are.
    """

    def __init__(self, scores: Tensor, labels: ConceptLabels, scale: Scale) -> None:
        expected = (len(labels), len(labels.score_names))
        if scores.shape != expected:
            raise InputError(
                f"Expected scores of shape {expected}, as samples x concept scores; got {tuple(scores.shape)}."
            )
        self.concepts = labels.concepts
        self.types = pd.Series([concept.type for concept in self.concepts])
        self._rows = {kind: on_device(own.index, scores.device) for kind, own in self.types.groupby(self.types)}
        self._most_values = max(1, *(len(concept.values) for concept in self.concepts))
        self._is_continuous = on_device(self.types == "continuous", scores.device)

        by_concept = scores.split([len(concept.score_names) for concept in self.concepts], dim=1)
        answers = torch.stack(list(map(_answer, self.types, by_concept)))
        truth = exact(labels.values.T.copy(), scores.device)
        self.is_unanswered = answers.isnan() & ~truth.isnan()
        self.is_known = ~answers.isnan() & ~truth.isnan()
        self._counts = self.is_known.sum(1)
        is_binary = on_device(self.types == "binary", scores.device)
        strengths = answers[is_binary]
        self.scale, self.doubt = decide_scale(strengths, scale)
        self.truth = truth.masked_fill_(~self.is_known, torch.nan)
        self._are_standard = True
        self._ranks = torch.empty_like(strengths, dtype=torch.int32)  # how many samples score higher
        for block in blocks(len(strengths), len(labels), scores.device):
            self._are_standard &= _are_standard(strengths[block])
            lowness = -strengths[block].where(~strengths[block].isnan(), 0)
            self._ranks[block] = torch.searchsorted(lowness.sort().values, lowness)
        answers[is_binary] = strengths.ge_(0 if self.scale == "logit" else 0.5)
        self.answers = answers.masked_fill_(~self.is_known, torch.nan)

    def _blocks(self) -> Iterator[slice]:
        """A few concepts at a time, so that a long table is not copied whole."""
        return blocks(len(self.truth), self.truth.shape[1], self.truth.device)

    def of_types(self, types: Sequence[str]) -> tuple[list[str], Tensor]:
        """The names of the concepts of some types, and their rows of `is_known`."""
        names = [concept.name for concept in self.concepts if concept.type in types]
        return names, self.is_known[on_device(self.types.isin(types), self.truth.device)]

    def table(self, columns: Mapping[tuple[str, str], Any]) -> pd.DataFrame:
        """Each concept's name, type and number of labels, and then `columns` by the concepts' type and a heading."""
        names = [concept.name for concept in self.concepts]
        table = pd.DataFrame({"concept": names, "type": self.types, "n": self._counts.tolist()})
        for kind in sorted(self._rows):
            for (own_kind, heading), cells in columns.items():
                if own_kind == kind:
                    table.loc[self.types == kind, heading] = as_floats(cells)
        return table

    def constant(self) -> Self:
        """The same labels, always answered with the commonest value, or with the mean."""
        other = copy.copy(self)
        other.answers = torch.empty_like(self.truth[:, :1])
        for block in self._blocks():
            truth, is_continuous = self.truth[block], self._is_continuous[block]
            codes = truth.masked_fill(is_continuous[:, None], torch.nan)
            commonest = _totals(codes, self._most_values, torch.ones_like(codes[:1]))[0].argmax(1)
            other.answers[block, 0] = truth.nanmean(1).where(is_continuous, commonest)
        return other

    def shuffled(self, random: np.random.Generator, groups: Array, draws: int) -> Iterator[Self]:
        """In each draw, a concept's labels are dealt anew among the samples that have one, group by group.

        Each draw overwrites the one before.
        """
        patterns, pattern_of = known_patterns(self.is_known)
        other = copy.copy(self)
        other.truth = torch.empty_like(self.truth)
        for _ in range(draws):
            donors = torch.empty(len(patterns), len(groups), dtype=torch.int32)
            for row, known in zip(donors, patterns, strict=True):
                row[:] = shuffles([random], len(groups), CPU, groups=groups, known=known)[0]
            donors = on_device(donors, self.truth.device)
            for block in self._blocks():
                other.truth[block] = self.truth[block].gather(1, donors[pattern_of[block]].long())
            yield other

    def are_standardised(self) -> bool:
        """Whether the binary concepts' scores are z-scores, whose 0 is far from where the labels turn present."""
        if "binary" not in self._rows or not self._are_standard:
            return False
        surplus = ((self.answers.nansum(1) - self.truth.nansum(1)) / self._counts)[self._rows["binary"]]
        return bool(surplus.abs().nanmean() > _WRONG_SHARE)

    def errors(self, weights: Tensor) -> Measures:
        """The 0-1 error of binary and categorical concepts, and the squared error of continuous ones."""
        squares = (self.answers - self.truth).masked_fill_(~self.is_known, 0).square_()
        most = exact(torch.where(self._is_continuous, torch.inf, 1))  # any wrong code is one error
        losses = weighted_sums(weights, squares.clamp_(max=most[:, None]).T)
        counts = weighted_sums(weights, self.is_known.T)
        means = ratio(losses, counts)
        pools = exact(torch.stack([~self._is_continuous, self._is_continuous], dim=1))
        pooled_counts = counts @ pools
        pooled = ratio(losses @ pools, pooled_counts)
        measures = {
            ("pooled", "error"): Measured(pooled[:, :1], pooled_counts[0, :1]),
            ("pooled", "rmse"): Measured(pooled[:, 1:].sqrt()),
        }
        for kind, rows in self._rows.items():
            if kind == "continuous":
                measures[kind, "mse"] = Measured(means[:, rows])
                measures[kind, "rmse"] = Measured(means[:, rows].sqrt())
            else:
                measures[kind, "error"] = Measured(means[:, rows], counts[0, rows])
        return measures

    def agreements(self, weights: Tensor) -> Measures:
        """F1, balanced accuracy, ROC AUC and average precision of binary concepts, and macro F1 of categorical ones."""
        measures = {}
        if (rows := self._rows.get("binary")) is not None:
            cells = [((self.truth == true) & (self.answers == said))[rows] for true in (0, 1) for said in (0, 1)]
            counts = weighted_sums(weights, torch.stack(cells).permute(2, 0, 1)).transpose(0, 1)
            for kind, of_kind in (("binary", counts), ("pooled", counts.sum(2, keepdim=True))):
                rejections, false_alarms, misses, hits = of_kind
                measures[kind, "f1"] = _f1(hits, false_alarms + misses)
                measures[kind, "balanced_accuracy"] = _balanced_accuracy(hits, misses, rejections, false_alarms)
            parts = blocks(len(rows), 3 * weights.numel(), rows.device)
            areas = torch.cat([_areas(self._ranks[part].long(), self.truth[rows[part]], weights) for part in parts], 2)
            auc, precision = _ranking(areas, positives=counts[2:, 0].sum(0), negatives=counts[:2, 0].sum(0))
            measures |= {("binary", "roc_auc"): auc, ("binary", "average_precision"): precision}
        if (rows := self._rows.get("categorical")) is not None:
            parts = blocks(len(rows), weights.shape[1], rows.device)
            hits, true, said = torch.cat([self._value_counts(rows[part], weights) for part in parts], dim=2)
            measures["categorical", "f1"] = _f1(hits, true + said - 2 * hits).mean()
        return measures

    def _value_counts(self, rows: Tensor, weights: Tensor) -> Tensor:
        """3 x draws x `rows` x values: how often each value is rightly answered, is true, and is answered."""
        truth, answers = self.truth[rows], self.answers[rows]
        sides = (truth.where(truth == answers, torch.nan), truth, answers)
        return torch.stack([_totals(codes, self._most_values, weights) for codes in sides])

    def confusion(self) -> pd.DataFrame:
        """How often each true value of a binary or categorical concept is answered with each value, if ever."""
        rows = []
        for concept, truth, answers, is_known in zip(
            self.concepts, self.truth, self.answers, self.is_known, strict=True
        ):
            if size := len(concept.values):
                pairs, counts = (truth * size + answers)[is_known].long().unique(return_counts=True)
                for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True):
                    rows.append((concept.name, concept.values[pair // size], concept.values[pair % size], count))
        return pd.DataFrame(rows, columns=["concept", "truth", "predicted", "count"])


def _answer(kind: str, scores: Tensor) -> Tensor:
    """From one concept's samples x scores: its best value's code if it is categorical, and else its score."""
    if kind == "binary":
        return scores[:, 0]
    if kind == "continuous":
        return scores[:, 0].where(scores[:, 0].isfinite(), torch.nan)
    if scores.shape[1] == 0:
        return scores.new_full((len(scores),), torch.nan)
    return exact(scores.argmax(1)).where(~scores.isnan().any(1), torch.nan)


def _are_standard(strengths: Tensor) -> bool:
    means = strengths.nanmean(1)
    deviations = (strengths - means[:, None]).square().nanmean(1).sqrt()
    return bool(((means.abs() < _NEARLY_STANDARD) & ((deviations - 1).abs() < _NEARLY_STANDARD)).all())


def _totals(bins: Tensor, count: int, weights: Tensor) -> Tensor:
    """draws x concepts x `count`: the weight that falls in each bin. `bins` is concepts x samples; NaN is in none."""
    return torch.cat(list(_totals_in_blocks(bins, count, weights)))


def _totals_in_blocks(bins: Tensor, count: int, weights: Tensor) -> Iterator[Tensor]:
    """The same for a few draws at a time."""
    places = bins.nan_to_num(count).long()
    for draws in blocks(len(weights), bins.shape[1], bins.device):
        own = exact(weights[draws])
        shape = (len(own), *bins.shape)
        totals = own.new_zeros(len(own), len(bins), count + 1)
        yield totals.scatter_add_(2, places.expand(shape), own[:, None].expand(shape))[..., :count]


def _f1(hits: Tensor, mistakes: Tensor) -> Measured:
    # F1 = 2J / (1 + J), where J is the share of hits among hits and mistakes; the delta method gives the trials.
    cases = hits[0] + mistakes[0]
    return Measured(ratio(2 * hits, 2 * hits + mistakes), cases * (1 + ratio(hits[0], cases)) ** 2 / 2)


def _balanced_accuracy(hits: Tensor, misses: Tensor, rejections: Tensor, false_alarms: Tensor) -> Measured:
    positives = hits + misses
    negatives = rejections + false_alarms
    trials = ratio(4 * positives[0] * negatives[0], positives[0] + negatives[0])
    return Measured((ratio(hits, positives) + ratio(rejections, negatives)) / 2, trials)


def _ranking(areas: Tensor, positives: Tensor, negatives: Tensor) -> tuple[Measured, Measured]:
    """ROC AUC, in which ties count half, and average precision. Both are NaN unless both classes occur."""
    auc, precision = areas
    total = positives + negatives
    # A random ranking's expected average precision exceeds the share of positives by half of this. In simulations,
    # the excess of a ranking that is better than random is up to twice as large.
    harmonic = (total + 1).digamma() + _EULER_GAMMA
    optimism = ratio(2 * negatives * (harmonic - 1), total * (total - 1))
    return Measured(auc, ratio(2 * positives * negatives, total)), Measured(precision, positives, optimism)


def _areas(ranks: Tensor, truth: Tensor, weights: Tensor) -> Tensor:
    """Both curves step only at the positives' scores, so the weights are summed around those steps, highest first."""
    is_step = torch.zeros_like(truth).scatter_add_(1, ranks, truth.nan_to_num()) > 0
    steps_passed = is_step.cumsum(1).gather(1, ranks)
    is_tied = is_step.gather(1, ranks)
    count = int(steps_passed.max()) + 1
    # Each step has three bins: the negatives since the step before, the negatives that tie with it, and its positives.
    bins = 3 * steps_passed - 2 * is_tied + truth
    return torch.cat([_areas_of_totals(totals) for totals in _totals_in_blocks(bins, 3 * count, weights)], dim=1)


def _areas_of_totals(totals: Tensor) -> Tensor:
    higher, tied, positives = totals.unflatten(2, (-1, 3)).unbind(3)
    found = positives.cumsum(2)
    false = (higher + tied).cumsum(2)
    pairs = found[..., -1] * false[..., -1]
    auc = 1 - ratio((positives * (false - tied / 2)).sum(2), pairs)
    precision = ratio((positives * found / (found + false)).nansum(2), found[..., -1])
    return torch.stack([auc, precision.where(pairs > 0, torch.nan)])
