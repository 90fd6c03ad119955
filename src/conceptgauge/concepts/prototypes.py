"""Prototypes: given vectors, or a prototype network's own maps."""

from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import torch

from conceptgauge.arrays import Array
from conceptgauge.concepts.base import Concepts, trial_features
from conceptgauge.concepts.coders import Coder, Distances, Identity, Similar, Similarity
from conceptgauge.concepts.encoder import Encoder
from conceptgauge.concepts.sources import concept_vectors, model_attribute, to_tensor
from conceptgauge.engine.run import Run
from conceptgauge.errors import InputError
from conceptgauge.models.checkpoints import read_checkpoint
from conceptgauge.options import ExistingPath


class Prototypes(Concepts):
    """Each concept is a prototype, which may belong to a class. Its score is the maximum of its similarity map."""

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
    """Each prototype's class from 0; or a prototypes x classes table, or its transpose; or the attribute with one."""

    def _build(self, run: Run) -> Encoder:
        channels = run.network.layout(self._site).channels
        coder: Coder
        if self.maps is None and self.vectors is None and self.path is None:
            raise InputError(
                "give `vectors` or `path`, or set maps='similarity' or 'distance' for the layer's own maps."
            )
        if self.maps is None:
            vectors = concept_vectors(self.vectors, self.path, run.network.module, channels)
            coder, count = Similar(vectors, self.similarity), len(vectors)
        elif self.vectors is not None or self.path is not None:
            raise InputError("`maps` uses the layer's own maps, so it takes no `vectors` or `path`.")
        elif self.maps == "distance" and trial_features(run, self._site).values.min() < -1e-3:
            raise InputError(f"{self._site} has negative values, so they are not distances. Try maps='similarity'.")
        else:
            coder, count = Distances() if self.maps == "distance" else Identity(torch.ones(channels)), channels
        return self._encoder(coder, count, pooling="max", classes=self._classes(run, count))

    def _classes(self, run: Run, count: int) -> Array | None:
        given = self.classes
        if given is None and self.path is not None:
            given = read_checkpoint(Path(self.path)).get("classes")
        if given is None:
            return None
        given = model_attribute(run.network.module, given) if isinstance(given, str) else given
        table = to_tensor(given.weight if isinstance(given, torch.nn.Linear) else given, "classes").double().numpy()
        if isinstance(given, torch.nn.Linear) or (table.ndim == 2 and len(table) != count):
            table = table.T
        if table.ndim not in (1, 2) or len(table) != count or (table.ndim == 1 and (table % 1).any()):
            raise InputError(
                f"expected a whole class index, or a row of weights, for each of {count} prototypes; got {table.shape}."
            )
        return table.astype(np.int64) if table.ndim == 1 else np.where(table.max(1) > 0, table.argmax(1), -1)
