"""The coders of the built-in concept kinds."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal, TypeAlias

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from conceptgauge.core import Coder, LinearDecoder
from conceptgauge.protocol.training import TrainedDecoder, gated_scores
from conceptgauge.utilities.tensors import CPU, exact

Similarity: TypeAlias = Literal["cosine", "dot", "l2", "protopnet"]


@dataclass(frozen=True, eq=False)
class Identity(Coder):
    """Each channel is a concept."""

    is_identity: ClassVar[bool] = True

    ones: Tensor

    def encode(self, activations: Tensor) -> Tensor:
        return activations

    @property
    def directions(self) -> Tensor:
        return self.ones.diag()

    @property
    def decoder(self) -> LinearDecoder:
        return LinearDecoder(self.directions)


@dataclass(frozen=True, eq=False)
class Distances(Coder):
    """Each channel is the squared distance to a prototype."""

    def encode(self, activations: Tensor) -> Tensor:
        return protopnet_similarity(activations)


@dataclass(frozen=True, eq=False)
class Principal(Coder):
    """Coordinates along principal components."""

    is_signless: ClassVar[bool] = True

    vectors: Tensor
    mean: Tensor

    def encode(self, activations: Tensor) -> Tensor:
        return (activations - self.mean) @ self.vectors.T

    @property
    def decoder(self) -> LinearDecoder:
        return LinearDecoder(self.vectors, self.mean)


@dataclass(frozen=True, eq=False)
class Basis(Coder):
    """The codes weigh the `vectors`, whose sum is the reconstruction."""

    vectors: Tensor

    @property
    def decoder(self) -> LinearDecoder:
        return LinearDecoder(self.vectors)


@dataclass(frozen=True, eq=False)
class NonNegative(Basis):
    """Non-negative least squares on a fixed bank, by accelerated projected gradient.

    The number of steps depends on the bank alone, so a sample's scores do not depend on its batch.
    """

    def encode(self, activations: Tensor) -> Tensor:
        gram = self.vectors @ self.vectors.T
        largest, root_condition = self._spectrum
        momentum = (root_condition - 1) / (root_condition + 1)
        step = torch.eye(len(gram), dtype=gram.dtype, device=gram.device) - gram / largest
        pull = activations.reshape(-1, activations.shape[-1]) @ self.vectors.T / largest
        scores = ahead = torch.zeros_like(pull)
        for _ in range(math.ceil(18 * root_condition)):
            previous, scores = scores, torch.addmm(pull, ahead, step).relu_()
            ahead = previous.lerp(scores, 1 + momentum)
        return scores.reshape(*activations.shape[:-1], len(gram))

    @cached_property
    def _spectrum(self) -> tuple[float, float]:
        """The Gram matrix's largest eigenvalue and the root of its condition, kept so that no batch waits for them."""
        eigenvalues = torch.linalg.eigvalsh(exact(self.vectors @ self.vectors.T, CPU))
        largest = max(float(eigenvalues[-1]), 1e-30)
        return largest, math.sqrt(largest / max(float(eigenvalues[0]), largest / 1e4))


@dataclass(frozen=True, eq=False)
class Nearest(Basis):
    """k-means: a position is coded by its nearest centre alone. Maps show closeness, which has no ties."""

    spread: float

    def encode(self, activations: Tensor) -> Tensor:
        return one_hot(squared_distances(activations, self.vectors).argmin(-1), len(self.vectors)).to(activations)

    def response(self, activations: Tensor) -> Tensor:
        return (-squared_distances(activations, self.vectors) / self.spread).softmax(-1)


@dataclass(frozen=True, eq=False)
class Similar(Coder):
    """The similarity to each prototype."""

    vectors: Tensor
    similarity: Similarity

    def encode(self, activations: Tensor) -> Tensor:
        if self.similarity == "cosine":
            return normalize(activations, dim=-1, eps=1e-30) @ normalize(self.vectors, dim=-1).T
        if self.similarity == "dot":
            return activations @ self.vectors.T
        distances = squared_distances(activations, self.vectors)
        if self.similarity == "l2":
            return -distances
        return protopnet_similarity(distances)


@dataclass(frozen=True, eq=False)
class Gated(Coder):
    """The concepts and trained decoder of Yeh et al."""

    vectors: Tensor
    threshold: float
    hidden: Tensor
    output: Tensor

    def encode(self, activations: Tensor) -> Tensor:
        return gated_scores(activations, self.vectors, self.threshold)

    def response(self, activations: Tensor) -> Tensor:
        return activations @ self.vectors.T

    @property
    def decoder(self) -> TrainedDecoder:
        return TrainedDecoder(self.hidden, self.output)


def squared_distances(activations: Tensor, vectors: Tensor) -> Tensor:
    """... x vectors, from ... x channels."""
    lengths = activations.square().sum(-1, keepdim=True) + vectors.square().sum(-1)
    return (lengths - 2 * activations @ vectors.T).clamp(min=0)


def protopnet_similarity(squared: Tensor) -> Tensor:
    """log((d + 1) / (d + 1e-4)) of a squared distance d."""
    distances = squared.clamp(min=0)
    return torch.log1p((1 - 1e-4) / (distances + 1e-4))
