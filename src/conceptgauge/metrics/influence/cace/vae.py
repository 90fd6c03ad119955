"""A small conditional variational autoencoder, and the protocol that any generator of counterfactuals follows."""

from collections.abc import Callable, Sequence
from typing import Annotated, Protocol, runtime_checkable

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot

from conceptgauge.utilities.options import Options

_MINIBATCH = 64
_ROW_ERROR = 0.1


@runtime_checkable
class Generator(Protocol):
    """Makes inputs with chosen concepts. Images are floats in [0, 1], before normalisation.

    `concepts` is samples x concepts, in the order of the data's labels: 0 or 1, or a category's code.
    `labels` has each sample's class, or -1 where it has not one class.
    Latent codes follow a standard normal distribution.
    """

    latent_size: int

    def encode(self, inputs: Tensor, concepts: Tensor, labels: Tensor) -> Tensor:
        """samples x `latent_size`: the codes of inputs that have these concepts and labels."""

    def decode(self, latent: Tensor, concepts: Tensor, labels: Tensor) -> Tensor:
        """Inputs with these codes, concepts and labels."""


class ConditionalVAE(Options):
    """A generator for small images (up to 64 x 64) or rows of a table, trained during the run.

    It is conditioned on the concepts and the class, and learns from fit_data if there is any, else from the data.

    Examples:
        >>> metric = cg.CaCE(generator=cg.ConditionalVAE(steps=4000, beta=0.3), method="encdec")
    """

    latent_size: Annotated[int, Field(ge=1, le=4_096)] = 8
    """Numbers in a latent code."""
    hidden_size: Annotated[int, Field(ge=1, le=16_384)] = 128
    """Units in each of the two hidden layers of the encoder and of the decoder."""
    steps: Annotated[int, Field(ge=1, le=1_000_000)] = 2000
    """Training steps, of 64 samples each."""
    beta: PositiveFloat = 5.0
    """The weight of the KL term. 5 suits stark shapes; soft pictures need about 0.3. Less lets concepts into codes."""


class _Images(nn.Module):
    """Shapes are kept apart from their colours, so that a code means the same place whatever the colour is.

    Without that, each combination of concepts gets codes of its own, and a counterfactual changes everything.
    """

    def __init__(self, inputs: Tensor, *, pixels: bool) -> None:
        super().__init__()
        self._shape, self._channels = inputs.shape[1:], inputs.shape[1]
        self._low = 0.0 if pixels else inputs.amin((0, 2, 3))[:, None, None]
        self._range = 1.0 if pixels else (inputs.amax((0, 2, 3))[:, None, None] - self._low).clamp(min=1e-12)
        self._splits = [self._shape.numel(), self._channels**2, self._channels]
        self.seen_width, self.width = self._shape.numel() + self._channels, sum(self._splits)
        # The encoder starts by seeing brightness alone, and learns what it needs of colour.
        self.mixing = nn.Parameter(torch.full((self._channels, self._channels), self._channels**-0.5))

    def scaled(self, inputs: Tensor) -> Tensor:
        return ((inputs - self._low) / self._range).flatten(2).float()

    def seen(self, scaled: Tensor) -> Tensor:
        # Centred, since a brightness that all pixels share would swamp the shapes and silence the hidden units.
        mixed = self.mixing @ scaled
        means = mixed.mean(2, keepdim=True)
        return torch.cat([mixed - means, means], dim=2).flatten(1)

    def loss(self, decoded: Tensor, scaled: Tensor) -> Tensor:
        return binary_cross_entropy_with_logits(self._logits(decoded), scaled, reduction="sum")

    def made(self, decoded: Tensor) -> Tensor:
        return self._logits(decoded).sigmoid().reshape(-1, *self._shape) * self._range + self._low

    def _logits(self, decoded: Tensor) -> Tensor:
        shapes, colours, ground = (
            part.reshape(len(decoded), self._channels, -1) for part in decoded.split(self._splits, dim=1)
        )
        return torch.baddbmm(ground, colours, shapes)


class _Rows(nn.Module):
    """Anything but images: standardised numbers with a Gaussian error."""

    def __init__(self, inputs: Tensor) -> None:
        super().__init__()
        self._mean, self._deviation = inputs.mean(0), inputs.std(0, correction=0)
        self.seen_width = self.width = self._mean.numel()

    def scaled(self, inputs: Tensor) -> Tensor:
        scaled = torch.where(self._deviation > 0, (inputs - self._mean) / self._deviation, 0)
        return scaled.reshape(len(inputs), -1).float()

    def seen(self, scaled: Tensor) -> Tensor:
        return scaled

    def loss(self, decoded: Tensor, scaled: Tensor) -> Tensor:
        return ((decoded - scaled) / _ROW_ERROR).square().sum() / 2

    def made(self, decoded: Tensor) -> Tensor:
        return decoded.reshape(-1, *self._mean.shape) * self._deviation + self._mean


class TrainedVAE(nn.Module):
    """`value_counts` has each concept's number of values, or 0 for a continuous one."""

    def __init__(
        self, options: ConditionalVAE, inputs: Tensor, value_counts: Sequence[int], classes: int, *, pixels: bool
    ) -> None:
        super().__init__()
        self.latent_size, self._options, self._value_counts = options.latent_size, options, [*value_counts, classes]
        self.form = _Images(inputs, pixels=pixels) if inputs.ndim == 4 and inputs.shape[1] <= 4 else _Rows(inputs)
        conditions, hidden = sum(max(count, 1) for count in self._value_counts), options.hidden_size

        def network(first: int, last: int) -> nn.Module:
            return nn.Sequential(
                nn.Linear(first, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU(), nn.Linear(hidden, last)
            )

        self.encoder = network(self.form.seen_width + conditions, 2 * self.latent_size)
        self.decoder = network(self.latent_size + conditions, self.form.width)

    def encode(self, inputs: Tensor, concepts: Tensor, labels: Tensor) -> Tensor:
        """The means of the inputs' latent codes."""
        return self._posterior(self.form.scaled(inputs), self._conditions(concepts, labels))[0]

    def decode(self, latent: Tensor, concepts: Tensor, labels: Tensor) -> Tensor:
        """Inputs in the data's own units."""
        return self.form.made(self.decoder(torch.cat([latent.float(), self._conditions(concepts, labels)], dim=1)))

    def fit(self, inputs: Tensor, concepts: Tensor, labels: Tensor, advance: Callable[[int], None]) -> None:
        """Draws from torch's global generator, which the caller seeds."""
        targets, conditions = self.form.scaled(inputs), self._conditions(concepts, labels)
        steps = self._options.steps
        optimizer = torch.optim.Adam(self.parameters(), lr=0.003, fused=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 100, 1 - step / steps))
        draws = torch.multinomial(self._balance(concepts, labels), steps * _MINIBATCH, replacement=True)
        for step, rows in enumerate(draws.split(_MINIBATCH)):
            # At full weight from the start, the KL term can merge codes before the decoder has told them apart.
            beta = self._options.beta * min(1, 4 * step / steps)
            with torch.enable_grad():
                mean, log_variance = self._posterior(targets[rows], conditions[rows])
                latent = mean + torch.randn_like(mean) * (log_variance / 2).exp()
                error = self.form.loss(self.decoder(torch.cat([latent, conditions[rows]], dim=1)), targets[rows])
                divergence = (mean**2 + log_variance.exp() - log_variance - 1).sum() / 2
                optimizer.zero_grad()
                ((error + beta * divergence) / _MINIBATCH).backward()
            nn.utils.clip_grad_norm_(self.parameters(), 1.0, foreach=True)  # or one bad step can ruin the run
            optimizer.step()
            schedule.step()
            advance(1)

    def _balance(self, concepts: Tensor, labels: Tensor) -> Tensor:
        """Weights under which all combinations of values are equally common: counterfactuals ask for the rare ones."""
        discrete = torch.column_stack([concepts, labels])[:, torch.tensor(self._value_counts) > 0].nan_to_num(-1)
        _, combination, counts = discrete.unique(dim=0, return_inverse=True, return_counts=True)
        weights: Tensor = 1 / counts[combination]
        return weights

    def _posterior(self, scaled: Tensor, conditions: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_variance = self.encoder(torch.cat([self.form.seen(scaled), conditions], dim=1)).chunk(2, dim=1)
        return mean, log_variance.clamp(-12, 4)

    def _conditions(self, concepts: Tensor, labels: Tensor) -> Tensor:
        """One-hot, with all zeros for a missing value."""
        columns = [
            one_hot(column.nan_to_num(-1).long() + 1, count + 1)[:, 1:] if count else column.nan_to_num(0)[:, None]
            for column, count in zip([*concepts.T, labels.float()], self._value_counts, strict=True)
        ]
        return torch.cat(columns, dim=1).float()
