"""A layer's own channels."""

from typing import ClassVar

import torch

from conceptgauge.concepts.base import Concepts
from conceptgauge.concepts.coders import Identity
from conceptgauge.concepts.encoder import Encoder
from conceptgauge.engine.run import Run


class Units(Concepts):
    """Each channel is a concept: a neuron, or a unit of a model's own concept bottleneck."""

    kind: ClassVar[str] = "units"

    def _build(self, run: Run) -> Encoder:
        channels = run.network.layout(self._site).channels
        return self._encoder(Identity(torch.ones(channels)), channels)
