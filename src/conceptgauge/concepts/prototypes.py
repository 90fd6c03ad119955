"""Prototypes: given vectors, or a prototype network's own maps."""

from typing import Any, ClassVar, Literal

import numpy as np
import torch

from conceptgauge.concepts.coders import Distances, Identity, Similar, Similarity
from conceptgauge.concepts.vectors import concept_vectors
from conceptgauge.core import Coder, Concepts, Context, Encoder, InputError, Layer, Needs
from conceptgauge.data.checkpoints import read_checkpoint
from conceptgauge.protocol.given_tensors import model_attribute, to_tensor
from conceptgauge.utilities.arrays import Array
from conceptgauge.utilities.options import ExistingPath


class Prototypes(Concepts):
    """Each concept is a prototype, which may belong to a class. Its score is the maximum of its similarity map.

    Examples:
        >>> concepts = cg.Prototypes("add_on_layers", vectors="prototype_vectors", similarity="protopnet")
    """

    kind: ClassVar[str] = "prototypes"

    vectors: Any = None
    """prototypes x channels (x 1 x 1), or the name of the model's attribute, such as `prototype_vectors`."""
    path: ExistingPath | None = None
    """Instead of `vectors`: a file with one array, or with arrays named `vectors` and perhaps `classes`."""
    maps: Literal["similarity", "distance"] | None = None
    """Instead of vectors: the layer itself gives one map for each prototype, of similarities or of squared
    distances."""
    similarity: Similarity = "cosine"
    """For vectors: `cosine`, `dot`, `l2` (minus the squared distance d) or `protopnet`, log((d + 1) / (d + 1e-4))."""
    classes: Any = None
    """Each prototype's class from 0; or a prototypes x classes table, or its transpose; or the attribute with one;
    or the name of the last layer, so that a prototype belongs to the class that weights it most."""

    def prepare_concepts(self, context: Context, layer: Layer) -> Encoder:
        has_vectors = self.vectors is not None or self.path is not None
        if self.maps is None and not has_vectors:
            raise InputError(
                "give `vectors` or `path`, or set maps='similarity' or 'distance' for the layer's own maps."
            )
        if self.maps is not None and has_vectors:
            raise InputError("`maps` uses the layer's own maps, so it takes no `vectors` or `path`.")
        if has_vectors:
            vectors = concept_vectors(context, layer, self.vectors, self.path)
            coder: Coder = Similar(vectors, self.similarity)
            count = len(vectors)
        else:
            coder = self._coder_of_maps(context, layer)
            count = layer.channels
        return Encoder(layer=layer, coder=coder, count=count, pooling="max", classes=self._classes(context, count))

    def _coder_of_maps(self, context: Context, layer: Layer) -> Coder:
        if self.maps == "similarity":
            return Identity(torch.ones(layer.channels))
        if context.trial(Needs([layer])).features(layer).valid().min() < -1e-3:
            raise InputError(f"{layer} has negative values, so they are not distances. Try maps='similarity'.")
        return Distances()

    def _classes(self, context: Context, count: int) -> Array | None:
        given = self.classes
        if given is None and self.path is not None:
            given = read_checkpoint(self.path).get("classes")
        if given is None:
            return None
        if isinstance(given, str):
            given = model_attribute(context, given)
        if isinstance(given, torch.nn.Module):
            given = _weights_of(given).T
        table: Array = to_tensor(given, "classes").double().numpy()
        if table.ndim == 2 and len(table) != count:
            table = table.T
        if table.shape == (count,) and not (table % 1).any():
            return table.astype(np.int64)
        if table.ndim == 2 and len(table) == count:
            return np.where(table.max(1) > 0, table.argmax(1), -1)
        raise InputError(
            f"expected a whole class index, or a row of weights, for each of {count} prototypes; got {table.shape}."
        )


def _weights_of(layer: torch.nn.Module) -> torch.Tensor:
    """classes x prototypes. The layer need not be a `Linear`: PIP-Net's is not."""
    weight = getattr(layer, "weight", None)
    if not isinstance(weight, torch.Tensor) or weight.ndim != 2:
        raise InputError(f"`classes` names a {type(layer).__name__}, which has no `weight` of classes x prototypes.")
    return weight
