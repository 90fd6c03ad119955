"""A layer's own channels."""

from typing import ClassVar

import torch

from conceptgauge.concepts.coders import Identity
from conceptgauge.core import Concepts, Context, Encoder, Layer


class Units(Concepts):
    """Each channel is a concept: a neuron, or a unit of a model's own concept bottleneck.

    A bottleneck need not be one layer: `heads.*` joins a head for each concept, and `sigmoid[*]` every call of one
    module.

    Examples:
        >>> concepts = cg.Units("bottleneck", names=["striped", "dotted"])
    """

    kind: ClassVar[str] = "units"

    def prepare_concepts(self, context: Context, layer: Layer) -> Encoder:
        return Encoder(layer=layer, coder=Identity(torch.ones(layer.channels)), count=layer.channels)
