"""The arithmetic of a sparse autoencoder."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import torch
from torch import Tensor

from conceptgauge.core import Coder, LinearDecoder

Architecture: TypeAlias = Literal["standard", "topk", "groupmax", "jumprelu", "gated"]
Normalization: TypeAlias = Literal["none", "constant_norm_rescale", "layer_norm"]


@dataclass(frozen=True, eq=False, kw_only=True)
class SparseCoder(Coder):
    """z = activation((x - b_dec) W_enc + b_enc) and y = z W_dec + b_dec. A gated one has `b_gate` as its `b_enc`."""

    architecture: Architecture
    W_enc: Tensor
    b_enc: Tensor
    W_dec: Tensor
    b_dec: Tensor
    subtracts_b_dec: bool = True
    k: int = 0
    threshold: Tensor | None = None
    r_mag: Tensor | None = None
    b_mag: Tensor | None = None
    center: bool = False
    normalization: Normalization = "none"

    @property
    def is_sparse(self) -> bool:
        return True

    @property
    def reconstructs(self) -> bool:
        return True

    @property
    def directions(self) -> Tensor:
        return self.W_dec

    @property
    def decoder(self) -> LinearDecoder | None:
        """None if the codes alone are not enough, because each position was shifted or scaled in its own way."""
        if self.center or self.normalization != "none":
            return None
        return LinearDecoder(self.W_dec, self.b_dec)

    def encode(self, activations: Tensor) -> Tensor:
        shift, divisor, _ = self._standardisation(activations)
        inputs = (activations - shift) / divisor
        if self.subtracts_b_dec:
            inputs = inputs - self.b_dec
        if self.architecture == "gated":
            assert self.r_mag is not None and self.b_mag is not None
            products = inputs @ self.W_enc
            return (products * self.r_mag.exp() + self.b_mag).relu() * (products + self.b_enc > 0)
        positive = torch.nn.functional.linear(inputs, self.W_enc.T, self.b_enc).relu_()
        if self.architecture == "jumprelu":
            assert self.threshold is not None
            return positive * (positive > self.threshold)
        if self.architecture == "topk":
            return _largest(positive, self.k)
        if self.architecture == "groupmax":
            groups = positive.unflatten(-1, (self.k, -1))
            values, places = groups.max(-1, keepdim=True)
            return torch.zeros_like(groups).scatter_(-1, places, values).flatten(-2)
        return positive

    def decode_rows(self, codes: Tensor, activations: Tensor) -> Tensor:
        shift, _, factor = self._standardisation(activations)
        return (codes @ self.W_dec + self.b_dec) * factor + shift

    def _standardisation(self, activations: Tensor) -> tuple[Tensor | float, Tensor | float, Tensor | float]:
        """What each position is shifted by, what it is then divided by, and the factor that undoes the division."""
        shift: Tensor | float = 0.0
        if self.center or self.normalization == "layer_norm":
            shift = activations.mean(-1, keepdim=True)
        if self.normalization == "layer_norm":
            deviation = activations.std(-1, keepdim=True)
            return shift, deviation + 1e-5, deviation
        if self.normalization == "constant_norm_rescale":
            size = (activations - shift).norm(dim=-1, keepdim=True) / activations.shape[-1] ** 0.5
            size = torch.where(size > 0, size, 1)
            return shift, size, size
        return shift, 1.0, 1.0


def _largest(positive: Tensor, k: int) -> Tensor:
    """The `k` largest of each position, and 0 elsewhere. Ties go to the lowest index."""
    if k >= positive.shape[-1]:
        return positive
    values, places = positive.topk(k + 1)
    is_tied = (values[..., k] == values[..., k - 1]) & (values[..., k] > 0)
    if is_tied.any():  # topk may take any of the equal values
        places = places.clone()
        places[is_tied] = positive[is_tied].argsort(dim=-1, descending=True, stable=True)[:, : k + 1]
    return torch.zeros_like(positive).scatter_(-1, places[..., :k], positive.gather(-1, places[..., :k]))
