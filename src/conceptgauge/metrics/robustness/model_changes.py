"""Changes of the model, or of how it is run, that last for one block."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from conceptgauge.models.borrowing import kept_attributes, swap_tensors
from conceptgauge.models.network import Network, Precision


@contextmanager
def noisy_weights(module: nn.Module, strength: float, generator: torch.Generator) -> Iterator[None]:
    """Gaussian noise on each parameter, `strength` times that parameter's own standard deviation."""

    def add_noise(weight: Tensor) -> Tensor:
        if not weight.is_floating_point() or weight.numel() < 2:
            return weight
        return weight + torch.randn(weight.shape, generator=generator).to(weight) * (strength * weight.std())

    with kept_attributes(module):
        swap_tensors(module, add_noise)
        yield


@contextmanager
def dropout_on(module: nn.Module, rate: float | None) -> Iterator[None]:
    """Training mode for all but the normalisation layers. `rate` replaces every dropout layer's own."""
    with kept_attributes(module):
        for part in module.modules():
            part.training = not isinstance(part, nn.modules.batchnorm._NormBase)
            dropping = isinstance(part, nn.modules.dropout._DropoutNd) or type(part).__name__ == "StochasticDepth"
            if rate is not None and (dropping or hasattr(part, "drop_prob")):
                setattr(part, "p" if dropping else "drop_prob", rate)
        yield


@contextmanager
def lower_precision(network: Network, precision: Precision) -> Iterator[None]:
    before, network.precision = network.precision, precision
    try:
        yield
    finally:
        network.precision = before
