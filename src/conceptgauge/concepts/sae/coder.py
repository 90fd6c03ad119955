"""The arithmetic of a sparse autoencoder and of a transcoder."""

from dataclasses import dataclass
from typing import ClassVar, Literal, TypeAlias

import torch
from torch import Tensor

from conceptgauge.core import Coder, LinearDecoder
from conceptgauge.engine.codes import Codes, SparseCodes
from conceptgauge.protocol.coders import rows_at_once

Architecture: TypeAlias = Literal["standard", "topk", "abstopk", "groupmax", "jumprelu", "gated"]
Normalization: TypeAlias = Literal["none", "constant_norm_rescale", "layer_norm"]


@dataclass(frozen=True, eq=False, kw_only=True)
class SparseCoder(Coder):
    """z = activation((x - b_dec) W_enc + b_enc) and y = z W_dec + b_dec. A gated one has `b_gate` as its `b_enc`."""

    is_sparse: ClassVar[bool] = True
    reconstructs: ClassVar[bool] = True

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
    def directions(self) -> Tensor:
        return self.W_dec

    @property
    def decoder(self) -> LinearDecoder | None:
        """None if the codes alone are not enough, because each position was shifted or scaled in its own way."""
        if self.center or self.normalization != "none":
            return None
        return LinearDecoder(self.W_dec, self.b_dec)

    def encode(self, activations: Tensor) -> Tensor:
        if self._keeps_largest:
            values, latents = self._largest(activations.flatten(0, -2))
            codes = values.new_zeros(len(values), len(self.W_dec)).scatter_(1, latents, values)
            return codes.view(*activations.shape[:-1], len(self.W_dec))
        if self.architecture == "gated":
            assert self.r_mag is not None and self.b_mag is not None
            products = self._inputs(activations) @ self.W_enc
            return (products * self.r_mag.exp() + self.b_mag).relu() * (products + self.b_enc > 0)
        if self.architecture == "abstopk":
            signed = self._pre_activations(activations)
            latents = signed.abs().topk(self.k).indices
            return torch.zeros_like(signed).scatter(-1, latents, signed.gather(-1, latents))
        positive = self._pre_activations(activations).relu_()
        if self.architecture == "jumprelu":
            assert self.threshold is not None
            return positive * (positive > self.threshold)
        if self.architecture == "groupmax":
            groups = positive.unflatten(-1, (self.k, -1))
            values, places = groups.max(-1, keepdim=True)
            return torch.zeros_like(groups).scatter_(-1, places, values).flatten(-2)
        return positive

    def encode_rows(self, activations: Tensor, count: int) -> Codes:
        if not self._keeps_largest:
            return super().encode_rows(activations, count)
        values, latents = self._largest(activations)
        return SparseCodes.from_slots(latents, values, count)

    def decode_rows(self, codes: Codes, activations: Tensor) -> Tensor:
        shift, _, factor = self._standardisation(activations)
        return (codes @ self.W_dec + self.b_dec) * factor + shift

    @property
    def _keeps_largest(self) -> bool:
        return self.architecture == "topk" and self.k < len(self.W_dec)

    def _largest(self, activations: Tensor) -> tuple[Tensor, Tensor]:
        """rows x k: each row's largest codes, and their latents. Ties go to the lowest latent."""
        k = self.k
        step = rows_at_once(len(self.W_dec), activations.device)
        blocks = [self._pre_activations(rows).topk(k + 1) for rows in activations.split(step)]
        values = torch.cat([block.values for block in blocks])
        latents = torch.cat([block.indices for block in blocks])
        # topk may take any of the equal values. Such rows are looked for once, since that waits for the device.
        tied = ((values[:, k] == values[:, k - 1]) & (values[:, k] > 0)).nonzero()[:, 0]
        for start in range(0, len(tied), step):
            rows = tied[start : start + step]
            ranked = self._pre_activations(activations[rows]).sort(descending=True, stable=True)
            values[rows] = ranked.values[:, : k + 1]
            latents[rows] = ranked.indices[:, : k + 1]
        return values[:, :k].relu(), latents[:, :k]

    def _pre_activations(self, activations: Tensor) -> Tensor:
        return torch.nn.functional.linear(self._inputs(activations), self.W_enc.T, self.b_enc)

    def _inputs(self, activations: Tensor) -> Tensor:
        shift, divisor, _ = self._standardisation(activations)
        inputs = (activations - shift) / divisor
        return inputs - self.b_dec if self.subtracts_b_dec else inputs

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


@dataclass(frozen=True, eq=False, kw_only=True)
class Transcoder(SparseCoder):
    """It predicts another layer, as y = z W_dec + b_dec + x W_skip^T. Any scaling of x is not undone."""

    W_skip: Tensor | None = None

    @property
    def directions(self) -> Tensor:
        return self.W_enc.T

    @property
    def decoder(self) -> None:
        return None

    def decode_rows(self, codes: Codes, activations: Tensor) -> Tensor:
        predicted = codes @ self.W_dec + self.b_dec
        return predicted if self.W_skip is None else predicted + activations @ self.W_skip.T
