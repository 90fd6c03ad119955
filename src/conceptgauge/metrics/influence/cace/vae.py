"""A small conditional variational autoencoder, and the protocol that any generator of counterfactuals follows."""

from collections.abc import Callable, Sequence
from typing import Protocol, runtime_checkable

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import one_hot

from conceptgauge.options import Options

MOST_INPUT_VALUES = 3 * 64 * 64
_MINIBATCH = 128


@runtime_checkable
class Generator(Protocol):
    """Makes inputs with chosen concepts. Images are floats in [0, 1], before normalisation.

    `concepts` is samples x concepts, in the order of the data's labels: 0 or 1, or a category's code.
    `labels` has each sample's class, or -1. Latent codes follow a standard normal distribution.
    """

    latent_size: int

    def encode(self, inputs: Tensor, concepts: Tensor, labels: Tensor) -> Tensor: ...

    def decode(self, latent: Tensor, concepts: Tensor, labels: Tensor) -> Tensor: ...


class ConditionalVAE(Options):
    """A generator for small images (up to 64 x 64) or rows of a table, trained during the run.

    It is conditioned on the concepts and the class, and learns from fit_data if there is any, else from the data.
    """

    latent_size: PositiveInt = 8
    """Numbers in a latent code."""
    hidden_size: PositiveInt = 256
    """Units in each of the two hidden layers of the encoder and of the decoder."""
    steps: PositiveInt = 3000
    """Training steps, of 128 samples each."""
    noise: PositiveFloat = 0.3
    """The decoder's assumed error, as a share of the inputs' range. Less is sharper, but lets concepts leak into the code."""


class TrainedVAE(nn.Module):
    """`value_counts` has each concept's number of values, or 0 for a continuous one."""

    def __init__(
        self, options: ConditionalVAE, inputs: Tensor, value_counts: Sequence[int], classes: int, *, pixels: bool
    ) -> None:
        super().__init__()
        self.latent_size, self._options, self._value_counts = options.latent_size, options, [*value_counts, classes]
        self._shape, flat = inputs.shape[1:], inputs.flatten(1)
        self._low = 0.0 if pixels else flat.amin(0)
        self._range = 1.0 if pixels else (flat.amax(0) - flat.amin(0)).clamp(min=1e-12)
        conditions, hidden = sum(max(count, 1) for count in self._value_counts), options.hidden_size

        def network(first: int, last: int) -> nn.Module:
            return nn.Sequential(
                nn.Linear(first, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU(), nn.Linear(hidden, last)
            )

        self.encoder = network(flat.shape[1] + conditions, 2 * self.latent_size)
        self.decoder = network(self.latent_size + conditions, flat.shape[1])

    def encode(self, inputs: Tensor, concepts: Tensor, labels: Tensor) -> Tensor:
        return self._posterior(self._unit(inputs), self._conditions(concepts, labels))[0]

    def decode(self, latent: Tensor, concepts: Tensor, labels: Tensor) -> Tensor:
        unit: Tensor = self.decoder(torch.cat([latent.float(), self._conditions(concepts, labels)], dim=1)).clamp(0, 1)
        return (unit * self._range + self._low).reshape(-1, *self._shape)

    def fit(self, inputs: Tensor, concepts: Tensor, labels: Tensor, advance: Callable[[int], None]) -> None:
        """Draws from torch's global generator, which the caller seeds."""
        targets, conditions = self._unit(inputs), self._conditions(concepts, labels)
        optimizer = torch.optim.Adam(self.parameters(), lr=0.002, fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self._options.steps)
        for _ in range(self._options.steps):
            rows = torch.randint(len(targets), (_MINIBATCH,))
            with torch.enable_grad():
                mean, log_variance = self._posterior(targets[rows], conditions[rows])
                latent = mean + torch.randn_like(mean) * (log_variance / 2).exp()
                error = (
                    self.decoder(torch.cat([latent, conditions[rows]], dim=1)) - targets[rows]
                ) / self._options.noise
                divergence = mean**2 + log_variance.exp() - log_variance - 1
                optimizer.zero_grad()
                ((error.square().sum() + divergence.sum()) / (2 * _MINIBATCH)).backward()
            optimizer.step()
            schedule.step()
            advance(1)

    def _unit(self, inputs: Tensor) -> Tensor:
        return ((inputs.flatten(1) - self._low) / self._range).float()

    def _posterior(self, unit: Tensor, conditions: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_variance = self.encoder(torch.cat([unit, conditions], dim=1)).chunk(2, dim=1)
        return mean, log_variance.clamp(-12, 4)

    def _conditions(self, concepts: Tensor, labels: Tensor) -> Tensor:
        """One-hot, with all zeros for a missing value."""
        columns = [
            one_hot(column.nan_to_num(-1).long() + 1, count + 1)[:, 1:] if count else column.nan_to_num(0)[:, None]
            for column, count in zip([*concepts.T, labels.float()], self._value_counts, strict=True)
        ]
        return torch.cat(columns, dim=1).float()
