"""Changes of the model, or of how it is run, that last for one block."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import torch
from torch import Tensor, nn

from conceptgauge.core import LiveModel


def noisy_weights(model: LiveModel, strength: float, generator: torch.Generator) -> AbstractContextManager[None]:
    """Gaussian noise on each parameter, `strength` times that parameter's own standard deviation."""

    def add_noise(weight: Tensor) -> Tensor:
        if not weight.is_floating_point() or weight.numel() < 2:
            return weight
        return weight + torch.randn(weight.shape, generator=generator).to(weight) * (strength * weight.std())

    return model.altered(weights=add_noise)


@contextmanager
def dropout_on(model: LiveModel, rate: float | None) -> Iterator[None]:
    """Training mode for all but the normalisation layers. `rate` replaces every dropout layer's own."""
    with model.altered():
        for part in model.module.modules():
            part.training = not isinstance(part, nn.modules.batchnorm._NormBase)
            is_dropout = isinstance(part, nn.modules.dropout._DropoutNd) or type(part).__name__ == "StochasticDepth"
            attribute = "p" if is_dropout else "drop_prob"
            if rate is not None and hasattr(part, attribute):
                setattr(part, attribute, rate)
        yield
