"""Discrete concept labels as one-hot columns, beside the ranks of their scores within each label's samples."""

from itertools import product

import numpy as np
import torch
from torch import Tensor

from conceptgauge.core import exact, ratio
from conceptgauge.metrics.accuracy.matching import Matching
from conceptgauge.utilities.arrays import Array
from conceptgauge.utilities.tensors import blocks, on_device

_MOST_NEIGHBOURS = 1000
_NEIGHBOURHOOD = 0.1  # in standard deviations of the ranks


class OneHot:
    """From `codes` of samples x concepts, which are NaN where missing.

    Attributes:
        is_known: samples x concepts.
        labels: samples x the values that occur, concept after concept. A concept without any has a column of zeros.
        owners: The concept of each of those columns.
    """

    def __init__(self, codes: Array, device: torch.device) -> None:
        values = [np.unique(own) for own in codes.T]
        values = [own[:-1] if len(own) > 1 and np.isnan(own[-1]) else own for own in values]
        self.codes = codes
        self.is_known = on_device(~np.isnan(codes), device)
        self.owners = np.repeat(np.arange(len(values)), [len(own) for own in values])
        self.labels = exact(on_device(codes[:, self.owners] == np.concatenate(values), device))

    def targets(self) -> tuple[Tensor, Tensor]:
        """The labels with NaN where missing, and their owners. Of two columns one is enough: the other mirrors it."""
        is_first = np.diff(self.owners, prepend=-1) > 0
        columns = np.flatnonzero(~is_first | (np.bincount(self.owners)[self.owners] != 2))
        kept, owners = (on_device(own, self.labels.device) for own in (columns, self.owners[columns]))
        return self.labels[:, kept].where(self.is_known[:, owners], torch.nan), owners


class RankedLabels(OneHot):
    """The binary and categorical concepts of a matching, with their exact `scores` of samples x scores x channels.

    Attributes:
        channels: How many scores and channels each concept has.
        features: For each column of `labels` and each channel of its concept, the standardised rank among the samples
            with that value, and else 0. Such ranks hold nothing of the label itself, and are the same for logits and
            probabilities.
        feature_owners: The concept of each of those.
    """

    def __init__(self, matching: Matching, scores: Tensor) -> None:
        truth, device = matching.truth, scores.device
        discrete = [place for place, concept in enumerate(truth.concepts) if concept.type != "continuous"]
        super().__init__(truth.values[:, discrete], device)
        self.names = [truth.concepts[place].name for place in discrete]
        self._scores = scores.flatten(1)
        ends = np.cumsum([len(concept.score_names) for concept in truth.concepts])
        columns, width = np.split(matching.columns, ends[:-1]), scores.shape[2]
        self._columns = [
            [column * width + channel for column, channel in product(columns[place], range(width)) if column >= 0]
            for place in discrete
        ]
        self.channels = np.array([len(own) for own in self._columns])
        self.feature_owners = self.owners.repeat(self.channels[self.owners])
        of_labels = on_device(np.arange(len(self.owners)).repeat(self.channels[self.owners]), device)
        of_scores = on_device(np.concatenate([self._columns[owner] for owner in self.owners]), device)
        self.features = scores.new_empty(len(scores), len(of_scores))
        for block in blocks(len(of_scores), 4 * len(scores), device):
            has_value = self.labels.T[of_labels[block]] == 1
            self.features[:, block] = _standard_ranks(self._scores.T[of_scores[block]], has_value).T

    def filled(self) -> Tensor:
        """The labels, where a missing one is the mean label of the samples whose own scores rank alike.

        Other concepts' scores would else seem to leak what only the gap hides.
        """
        device = self.labels.device
        filled = self.labels.clone()
        is_missing = np.isnan(self.codes)
        for concept in np.flatnonzero(is_missing.any(0) & ~is_missing.all(0)):
            known = on_device(np.flatnonzero(~is_missing[:, concept]), device)
            missing = on_device(np.flatnonzero(is_missing[:, concept]), device)
            neighbours = known[:: 1 + len(known) // _MOST_NEIGHBOURS]
            scores = self._scores.T[on_device(self._columns[concept], device)]
            ranks = _standard_ranks(scores, torch.ones_like(scores[:1], dtype=torch.bool)).T / _NEIGHBOURHOOD
            labels = filled[:, slice(*np.searchsorted(self.owners, [concept, concept + 1]))]
            for block in blocks(len(missing), len(neighbours) * len(scores), device):
                distances = (ranks[missing[block], None] - ranks[neighbours]).square().mean(2)
                labels[missing[block]] = (-distances / 2).softmax(1) @ labels[neighbours]
        return filled

    def alike(self) -> dict[tuple[int, int], list[int]]:
        """By their numbers of values and of channels, the concepts that can be worked on together."""
        alike: dict[tuple[int, int], list[int]] = {}
        for concept, shape in enumerate(zip(np.bincount(self.owners).tolist(), self.channels.tolist(), strict=True)):
            alike.setdefault(shape, []).append(concept)
        return alike

    def stacked(self, concepts: list[int]) -> tuple[Tensor, Tensor]:
        """The labels and the features of concepts that are alike, each as concepts x samples x columns."""

        def stack(columns: Tensor, owners: Array) -> Tensor:
            chosen = on_device(np.flatnonzero(np.isin(owners, concepts)), columns.device)
            return columns.T[chosen].reshape(len(concepts), -1, len(columns)).mT

        return stack(self.labels, self.owners), stack(self.features, self.feature_owners)


def _standard_ranks(scores: Tensor, counts_in: Tensor) -> Tensor:
    """For rows x samples: the ranks among a row's samples that count, with mean 0 and variance 1. Others get 0."""
    counts = counts_in.sum(1, keepdim=True)
    within = scores.where(counts_in, torch.inf).contiguous()
    rising = within.sort().values
    below = torch.searchsorted(rising, within)
    above = counts - torch.searchsorted(rising, within, right=True)
    ranks = exact(below - above) * counts_in
    return ratio(ranks, (ranks.square().sum(1, keepdim=True) / counts).sqrt()).nan_to_num()
