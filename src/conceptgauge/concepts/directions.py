"""Given vectors in a layer's channel space."""

from typing import Any, ClassVar

from conceptgauge.concepts.base import Concepts
from conceptgauge.concepts.coders import Linear
from conceptgauge.concepts.encoder import Encoder
from conceptgauge.concepts.sources import concept_vectors
from conceptgauge.engine.run import Run
from conceptgauge.options import ExistingPath


class Directions(Concepts):
    """Each concept is a vector. Its score at a position is its dot product with the activation there."""

    kind: ClassVar[str] = "directions"

    vectors: Any = None
    """concepts x channels, or the name of the model's attribute that holds them."""
    path: ExistingPath | None = None
    """Instead of `vectors`: a safetensors, npz, npy or torch file with one array, or with one named `vectors`."""

    def _build(self, run: Run) -> Encoder:
        vectors = concept_vectors(self.vectors, self.path, run.network.module, run.network.layout(self._site).channels)
        return self._encoder(Linear(vectors), len(vectors))
