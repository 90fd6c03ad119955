"""Given vectors in a layer's channel space."""

from typing import Any, ClassVar

from conceptgauge.concepts.vectors import concept_vectors
from conceptgauge.core import Concepts, Context, Encoder, Layer, LinearCoder
from conceptgauge.utilities.options import ExistingPath


class Directions(Concepts):
    """Each concept is a vector. Its score at a position is its dot product with the activation there.

    Examples:
        >>> concepts = cg.Directions("layer4", vectors=torch.randn(10, 512))
    """

    kind: ClassVar[str] = "directions"

    vectors: Any = None
    """concepts x channels, or the name of the model's attribute that holds them."""
    path: ExistingPath | None = None
    """Instead of `vectors`: a safetensors, npz, npy or torch file with one array, or with one named `vectors`."""

    def prepare_concepts(self, context: Context, layer: Layer) -> Encoder:
        vectors = concept_vectors(context, layer, self.vectors, self.path)
        return Encoder(layer=layer, coder=LinearCoder(vectors), count=len(vectors))
