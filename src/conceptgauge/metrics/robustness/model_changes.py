"""Changes of the model, or of how it is run, that last for one block."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import count

import torch
from torch import Tensor, nn

from conceptgauge.core import Context
from conceptgauge.engine.live_model import LiveModel

_NOISE_BYTES_KEPT = 2**30


def noisy_weights(context: Context, strength: float, draw: int) -> AbstractContextManager[None]:
    """Gaussian noise on each parameter, `strength` times that parameter's own standard deviation.

    Every batch gets the same noise. On a CPU, drawing it costs as much as a batch does, so it is kept if it is small.
    """
    model = context.model
    generator = context.random.torch("weight noise", draw, on_device=True)
    size = sum(weight.nbytes for weight in model.module.parameters())
    kept: dict[int, Tensor] = {}
    is_kept = model.device.type == "cpu" and (draw + 1) * size <= _NOISE_BYTES_KEPT
    if is_kept:
        kept = context.work.remembered(("weight noise", model, draw), dict)
    places = count()

    def add_noise(weight: Tensor) -> Tensor:
        if not weight.is_floating_point() or weight.numel() < 2:
            return weight
        place = next(places)
        noise = kept.get(place)
        if noise is None:
            noise = torch.randn(weight.shape, generator=generator, device=model.device).to(weight) * weight.std()
        if is_kept:
            kept[place] = noise
        return weight.add(noise, alpha=strength)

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
