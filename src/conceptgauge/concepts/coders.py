"""The arithmetic between activations (... x channels) and concept scores (... x concepts)."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, Self, TypeAlias

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from conceptgauge.errors import InputError

Decoder: TypeAlias = Callable[[Tensor], Tensor]
Similarity: TypeAlias = Literal["cosine", "dot", "l2", "protopnet"]


@dataclass(frozen=True, eq=False)
class LinearDecoder:
    basis: Tensor
    offset: Tensor | float = 0.0

    def __call__(self, scores: Tensor) -> Tensor:
        return scores @ self.basis + self.offset


@dataclass(frozen=True, eq=False)
class Coder(ABC):
    @abstractmethod
    def encode(self, activations: Tensor) -> Tensor: ...

    def response(self, activations: Tensor) -> Tensor:
        """What maps and pooled scores are made of."""
        return self.encode(activations)

    @property
    def decoder(self) -> Decoder | None:
        """The explanation's own way back to activations."""
        return None

    @property
    def directions(self) -> Tensor | None:
        """concepts x channels: the way in which each concept grows."""
        return getattr(self, "vectors", None)

    def to(self, device: torch.device, dtype: torch.dtype) -> Self:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(
            self, **{name: value.to(device, dtype) for name, value in values.items() if isinstance(value, Tensor)}
        )


@dataclass(frozen=True, eq=False)
class Identity(Coder):
    """Each channel is a concept."""

    ones: Tensor

    def encode(self, activations: Tensor) -> Tensor:
        return activations

    @property
    def directions(self) -> Tensor:
        return self.ones.diag()

    @property
    def decoder(self) -> Decoder:
        return LinearDecoder(self.directions)


@dataclass(frozen=True, eq=False)
class Distances(Coder):
    """Each channel is the squared distance to a prototype."""

    def encode(self, activations: Tensor) -> Tensor:
        return protopnet_similarity(activations)


@dataclass(frozen=True, eq=False)
class Linear(Coder):
    vectors: Tensor
    bias: Tensor | None = None

    def encode(self, activations: Tensor) -> Tensor:
        return torch.nn.functional.linear(activations, self.vectors, self.bias)


@dataclass(frozen=True, eq=False)
class Principal(Coder):
    vectors: Tensor
    mean: Tensor

    def encode(self, activations: Tensor) -> Tensor:
        return (activations - self.mean) @ self.vectors.T

    @property
    def decoder(self) -> Decoder:
        return LinearDecoder(self.vectors, self.mean)


@dataclass(frozen=True, eq=False)
class NonNegative(Coder):
    """Non-negative least squares on a fixed bank, by accelerated projected gradient.

    The number of steps depends on the bank alone, so a sample's scores do not depend on its batch.
    """

    vectors: Tensor

    def encode(self, activations: Tensor) -> Tensor:
        gram = self.vectors @ self.vectors.T
        eigenvalues = torch.linalg.eigvalsh(gram.cpu().double())
        largest = max(float(eigenvalues[-1]), 1e-30)
        root_condition = math.sqrt(largest / max(float(eigenvalues[0]), largest / 1e4))
        momentum = (root_condition - 1) / (root_condition + 1)
        step = torch.eye(len(gram), dtype=gram.dtype, device=gram.device) - gram / largest
        pull = activations @ self.vectors.T / largest
        scores = ahead = torch.zeros_like(pull)
        for _ in range(math.ceil(18 * root_condition)):
            previous, scores = scores, (ahead @ step + pull).clamp(min=0)
            ahead = scores + momentum * (scores - previous)
        return scores

    @property
    def decoder(self) -> Decoder:
        return LinearDecoder(self.vectors)


@dataclass(frozen=True, eq=False)
class Nearest(Coder):
    """k-means: a position is coded by its nearest centre alone. Maps show closeness, which has no ties."""

    vectors: Tensor
    spread: float

    def encode(self, activations: Tensor) -> Tensor:
        return one_hot(squared_distances(activations, self.vectors).argmin(-1), len(self.vectors)).to(activations)

    def response(self, activations: Tensor) -> Tensor:
        return (-squared_distances(activations, self.vectors) / self.spread).softmax(-1)

    @property
    def decoder(self) -> Decoder:
        return LinearDecoder(self.vectors)


@dataclass(frozen=True, eq=False)
class Similar(Coder):
    vectors: Tensor
    similarity: Similarity

    def encode(self, activations: Tensor) -> Tensor:
        if self.similarity == "cosine":
            return normalize(activations, dim=-1, eps=1e-30) @ normalize(self.vectors, dim=-1).T
        if self.similarity == "dot":
            return activations @ self.vectors.T
        distances = squared_distances(activations, self.vectors)
        return -distances if self.similarity == "l2" else protopnet_similarity(distances)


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
    def decoder(self) -> Decoder:
        return lambda scores: (scaled_by_sum(scores) @ self.hidden).relu() @ self.output


@dataclass(frozen=True, eq=False)
class External(Coder):
    """A user's object with `encode` and perhaps `decode`, on rows x channels."""

    source: Any

    def encode(self, activations: Tensor) -> Tensor:
        return self._apply("encode", activations)

    @property
    def decoder(self) -> Decoder | None:
        return (lambda scores: self._apply("decode", scores)) if hasattr(self.source, "decode") else None

    def _apply(self, method: str, values: Tensor) -> Tensor:
        rows = values.flatten(0, -2)
        like = next(self.source.parameters(), rows) if isinstance(self.source, torch.nn.Module) else rows
        result = getattr(self.source, method)(rows.to(like, copy=True))
        result = torch.as_tensor(result[0] if isinstance(result, tuple) else result)
        if result.ndim != 2 or len(result) != len(rows):
            raise InputError(
                f"{method} must give one row for each of its {len(rows)} rows; got shape {tuple(result.shape)}."
            )
        if not result.isfinite().all():
            raise InputError(f"{type(self.source).__name__}.{method} gave NaN or infinity.")
        unflattened: Tensor = result.to(values).unflatten(0, values.shape[:-1])
        return unflattened


def squared_distances(activations: Tensor, vectors: Tensor) -> Tensor:
    lengths = activations.square().sum(-1, keepdim=True) + vectors.square().sum(-1)
    return (lengths - 2 * activations @ vectors.T).clamp(min=0)


def protopnet_similarity(squared: Tensor) -> Tensor:
    """log((d + 1) / (d + 1e-4)) of a squared distance d."""
    distances = squared.clamp(min=0)
    return torch.log1p((1 - 1e-4) / (distances + 1e-4))


def gated_scores(activations: Tensor, vectors: Tensor, threshold: float) -> Tensor:
    """The dot product with each unit vector where the cosine is above `threshold`, else 0."""
    products = activations @ normalize(vectors, dim=-1).T
    gated: Tensor = products * (products > threshold * activations.norm(dim=-1, keepdim=True))
    return gated


def scaled_by_sum(scores: Tensor) -> Tensor:
    return scores / (scores.sum(-1, keepdim=True) + 0.001)
