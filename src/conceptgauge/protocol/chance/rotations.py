"""Chance from activations that are turned away from the concepts."""

from dataclasses import dataclass

import torch
from torch import Tensor

from conceptgauge.engine.context import Context
from conceptgauge.models.layout import Layer


@dataclass(frozen=True, eq=False)
class Rotation:
    """A turn about the mean activation. It keeps the data's spread, and undoes what the concepts know of it."""

    mean: Tensor
    matrix: Tensor

    def __call__(self, activations: Tensor) -> Tensor:
        return self.mean + (activations - self.mean) @ self.matrix


def random_rotation(context: Context, layer: Layer, draw: int) -> Tensor:
    """channels x channels, uniform over the orthogonal matrices."""

    def make() -> Tensor:
        matrix = torch.empty(layer.channels, layer.channels, dtype=layer.dtype)
        return torch.nn.init.orthogonal_(matrix, generator=context.random.torch("rotation", draw)).to(layer.device)

    return context.work.remembered(("rotation", layer.channels, layer.dtype, draw), make)
