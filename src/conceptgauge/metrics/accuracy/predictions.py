"""Predicted concepts beside their true labels, and the formulas of how well they agree.

Each formula takes `weights` of draws x samples, which is how it is resampled. They may be bytes.
"""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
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
CLINICAL = ("sensitivity", "specificity", "precision", "brier")
"""The columns that describe a binary concept, and are not held against chance."""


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
        self.types = np.array([concept.type for concept in self.concepts])
        device = scores.device
        self._rows = {
            kind: on_device(np.flatnonzero(self.types == kind), device)
            for kind in map(str, dict.fromkeys(sorted(self.types)))
        }
        self._most_values = max(1, *(len(concept.values) for concept in self.concepts))
        self._is_continuous = on_device(self.types == "continuous", device)

        answers, self._value_ranks, self._ranked_values = _answers(scores, labels)
        truth = exact(labels.values.T.copy(), device)
        self.is_unanswered = answers.isnan() & ~truth.isnan()
        self.is_known = ~answers.isnan() & ~truth.isnan()
        self._counts = self.is_known.sum(1)
        binary = on_device(np.flatnonzero(self.types == "binary"), device)
        strengths = answers[binary]
        self.scale, self.doubt = decide_scale(strengths, scale)
        self.truth = truth.masked_fill_(~self.is_known, torch.nan)
        self._ranks = _ranks(strengths)
        self._are_standard = True
        for block in blocks(len(binary), len(labels), device):
            self._are_standard &= _are_standard(strengths[block])
            answers[binary[block]] = exact(strengths[block] >= (0 if self.scale == "logit" else 0.5))
        self.answers = answers.masked_fill_(~self.is_known, torch.nan)
        self._scores = scores  # the caller holds them anyway
        self._binary_columns = on_device(np.flatnonzero(labels.score_types == "binary"), device)

    def _blocks(self) -> Iterator[slice]:
        """A few concepts at a time, so that a long table is not copied whole."""
        return blocks(len(self.truth), self.truth.shape[1], self.truth.device)

    def of_types(self, types: Sequence[str]) -> tuple[list[str], Tensor]:
        """The names of the concepts of some types, and their rows of `is_known`."""
        names = [concept.name for concept in self.concepts if concept.type in types]
        return names, self.is_known[on_device(np.flatnonzero(np.isin(self.types, types)), self.truth.device)]

    def table(self, columns: Mapping[tuple[str, str], Any]) -> pd.DataFrame:
        """Each concept's name, type and number of labels, and then `columns` by the concepts' type and a heading."""
        names = [concept.name for concept in self.concepts]
        table: dict[str, Any] = {"concept": names, "type": self.types.tolist(), "n": self._counts.tolist()}
        for kind in self._rows:
            for (own_kind, heading), cells in columns.items():
                if own_kind == kind:
                    table.setdefault(heading, np.full(len(names), np.nan))[self.types == kind] = as_floats(cells)
        return pd.DataFrame(table)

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
        own_pattern = on_device(pattern_of, self.truth.device)
        other = copy.copy(self)
        other.truth = torch.empty_like(self.truth)
        for _ in range(draws):
            donors = torch.empty(len(patterns), len(groups), dtype=torch.int32)
            for row, known in zip(donors, patterns, strict=True):
                row[:] = shuffles([random], len(groups), CPU, groups=groups, known=known)[0]
            donors = on_device(donors, self.truth.device)
            for block in self._blocks():
                other.truth[block] = self.truth[block].gather(1, donors[own_pattern[block]].long())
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

    def measures(self, weights: Tensor) -> Measures:
        """The errors, the agreements, and the binary concepts' Brier score, which has no chance level here."""
        measures = self.errors(weights) | self.agreements(weights)
        if (rows := self._rows.get("binary")) is not None:
            sums = []
            for block in blocks(len(rows), weights.shape[1], rows.device):
                given = self._scores[:, self._binary_columns[block]]
                errors = (given.sigmoid_() if self.scale == "logit" else given).sub_(self.truth[rows[block]].T)
                sums.append(weighted_sums(weights, errors.square_().nan_to_num_()))
            measures["binary", "brier"] = _share(torch.cat(sums, dim=1), weighted_sums(weights, self.is_known[rows].T))
        return measures

    def agreements(self, weights: Tensor) -> Measures:
        """The scores of binary concepts' hits and ranking, and the macro F1 and ROC AUC of categorical ones."""
        measures = {}
        if (rows := self._rows.get("binary")) is not None:
            cells = [((self.truth == true) & (self.answers == said))[rows] for true in (0, 1) for said in (0, 1)]
            counts = weighted_sums(weights, torch.stack(cells).permute(2, 0, 1)).transpose(0, 1)
            for kind, of_kind in (("binary", counts), ("pooled", counts.sum(2, keepdim=True))):
                rejections, false_alarms, misses, hits = of_kind
                measures[kind, "f1"] = _f1(hits, false_alarms + misses)
                measures[kind, "balanced_accuracy"] = _balanced_accuracy(hits, misses, rejections, false_alarms)
            auc, precision = _ranking(self._ranks, lambda part: self.truth[self._rows["binary"][part]], weights)
            measures |= {("binary", "roc_auc"): auc, ("binary", "average_precision"): precision}
            rejections, false_alarms, misses, hits = counts
            measures["binary", "sensitivity"] = _share(hits, hits + misses)
            measures["binary", "specificity"] = _share(rejections, rejections + false_alarms)
            measures["binary", "precision"] = _share(hits, hits + false_alarms)
        if (rows := self._rows.get("categorical")) is not None:
            parts = blocks(len(rows), weights.shape[1], rows.device)
            hits, true, said = torch.cat([self._value_counts(rows[part], weights) for part in parts], dim=2)
            measures["categorical", "f1"] = _f1(hits, true + said - 2 * hits).mean()
            if len(self._value_ranks):
                measures["categorical", "roc_auc"] = self._auc_against_the_rest(rows, weights)
        return measures

    def _auc_against_the_rest(self, rows: Tensor, weights: Tensor) -> Measured:
        """The mean over a concept's values that occur. NaN for a concept that is predicted without scores."""
        concepts, codes = self._ranked_values

        def has_value(part: slice) -> Tensor:
            truth = self.truth[concepts[part]]
            return exact(truth == codes[part, None]).where(~truth.isnan(), torch.nan)

        def by_concept(of_values: Any) -> Tensor:
            placed: Tensor = of_values.new_full((*of_values.shape[:-1], len(self.truth), self._most_values), torch.nan)
            placed[..., concepts, codes] = of_values
            return placed[..., rows, :]

        auc, _ = _ranking(self._value_ranks, has_value, weights)
        return Measured(by_concept(auc.draws), by_concept(auc.trials)).mean()

    def _value_counts(self, rows: Tensor, weights: Tensor) -> Tensor:
        """3 x draws x `rows` x values: how often each value is rightly answered, is true, and is answered."""
        truth, answers = self.truth[rows], self.answers[rows]
        sides = (truth.where(truth == answers, torch.nan), truth, answers)
        return torch.stack([_totals(codes, self._most_values, weights) for codes in sides])

    def confusion(self) -> pd.DataFrame:
        """How often each true value of a binary or categorical concept is answered with each value, if ever."""
        rows = []
        size = self._most_values
        is_counted = self.is_known & ~self._is_continuous[:, None]
        places = torch.arange(len(self.truth), device=self.truth.device)[:, None]
        for block in self._blocks():
            cells = (places[block] * size + self.truth[block].long()) * size + self.answers[block].long()
            for cell, count in torch.stack(cells[is_counted[block]].unique(return_counts=True), dim=1).tolist():
                concept = self.concepts[cell // size**2]
                rows.append((concept.name, concept.values[cell // size % size], concept.values[cell % size], count))
        return pd.DataFrame(rows, columns=["concept", "truth", "predicted", "count"])


def _answers(scores: Tensor, labels: ConceptLabels) -> tuple[Tensor, Tensor, Tensor]:
    """concepts x samples: a categorical concept's best value, and else the score.

    Then, for each categorical value that has scores: their ranks, and 2 x values of its concept and its code.
    """
    device = scores.device
    widths = [len(concept.score_names) for concept in labels.concepts]
    starts = np.cumsum([0, *widths[:-1]])
    answers = scores.new_full((len(widths), len(scores)), torch.nan)
    for kind in ("binary", "continuous"):
        rows = np.flatnonzero([concept.type == kind for concept in labels.concepts])
        own = scores.T[on_device(starts[rows], device)]
        answers[on_device(rows, device)] = own if kind == "binary" else own.where(own.isfinite(), torch.nan)
    ranks = [_ranks(answers[:0])]
    values: list[tuple[int, int]] = []
    for place, concept in enumerate(labels.concepts):
        if concept.type != "categorical" or not concept.values:
            continue
        own = scores[:, starts[place] : starts[place] + widths[place]]
        answers[place] = exact(own.argmax(1)).where(~own.isnan().any(1), torch.nan)
        given = own.nan_to_num(0, neginf=0)
        has_scores, are_logits = torch.stack([(given * (1 - given)).any(), ((given < 0) | (given > 1)).any()]).tolist()
        if has_scores:  # what all values' logits share says nothing of one value
            ranks.append(_ranks((own.log_softmax(1) if are_logits else own).T))
            values += [(place, code) for code in range(widths[place])]
    return answers, torch.cat(ranks), on_device(np.array(values, np.int64).reshape(-1, 2).T, device)


def _ranks(strengths: Tensor) -> Tensor:
    """For rows x samples: how many samples score higher."""
    ranks = torch.empty(strengths.shape, dtype=torch.int32, device=strengths.device)
    for block in blocks(len(strengths), strengths.shape[1], strengths.device):
        lowness = -strengths[block].where(~strengths[block].isnan(), 0).contiguous()
        ranks[block] = torch.searchsorted(lowness.sort().values, lowness)
    return ranks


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


def _share(part: Tensor, whole: Tensor) -> Measured:
    return Measured(ratio(part, whole), whole[0])


def _balanced_accuracy(hits: Tensor, misses: Tensor, rejections: Tensor, false_alarms: Tensor) -> Measured:
    positives = hits + misses
    negatives = rejections + false_alarms
    trials = ratio(4 * positives[0] * negatives[0], positives[0] + negatives[0])
    return Measured((ratio(hits, positives) + ratio(rejections, negatives)) / 2, trials)


def _ranking(ranks: Tensor, truth_of: Callable[[slice], Tensor], weights: Tensor) -> tuple[Measured, Measured]:
    """ROC AUC, in which ties count half, and average precision. Both are NaN unless both classes occur."""
    parts = blocks(len(ranks), 3 * weights.numel(), ranks.device)
    areas = torch.cat([_areas(ranks[part].long(), truth_of(part), weights) for part in parts], 2)
    auc, precision = areas[:2]
    positives, negatives = areas[2:, 0]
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
    """4 x draws x concepts: the two areas, and the weight of the positives and of the negatives."""
    higher, tied, positives = totals.unflatten(2, (-1, 3)).unbind(3)
    found = positives.cumsum(2)
    false = (higher + tied).cumsum(2)
    pairs = found[..., -1] * false[..., -1]
    auc = 1 - ratio((positives * (false - tied / 2)).sum(2), pairs)
    precision = ratio((positives * found / (found + false)).nansum(2), found[..., -1])
    return torch.stack([auc, precision.where(pairs > 0, torch.nan), found[..., -1], false[..., -1]])
