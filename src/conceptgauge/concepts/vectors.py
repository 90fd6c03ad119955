"""Concept vectors that are given directly, in a file, or held by the model."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from conceptgauge.core import Context, InputError, Layer
from conceptgauge.data.checkpoints import read_checkpoint
from conceptgauge.errors import listing
from conceptgauge.protocol.given_tensors import model_attribute, to_tensor


def concept_vectors(context: Context, layer: Layer, vectors: Any, path: Path | str | None) -> Tensor:
    """concepts x channels, from an array, from the model's attribute of that name, or from `vectors` in a file."""
    if (vectors is None) == (path is None):
        raise InputError("give either `vectors` or `path`.")
    if path is not None:
        stored = read_checkpoint(path)
        if "vectors" not in stored and len(stored) != 1:
            raise InputError(f"{path} needs one array, or one named 'vectors'; it has {listing(stored) or 'none'}.")
        vectors = stored.get("vectors", next(iter(stored.values())))
    elif isinstance(vectors, str):
        vectors = model_attribute(context, vectors)
    origin = str(path or "vectors")
    tensor = torch.atleast_2d(to_tensor(vectors, origin))
    if tensor.shape[2:] == (1, 1):  # the kernels of a 1 x 1 convolution
        tensor = tensor.flatten(1)
    if tensor.ndim != 2 or tensor.shape[1] != layer.channels or not len(tensor):
        raise InputError(
            f"expected {origin} as concepts x {layer.channels}, the layer's channels; got {tuple(tensor.shape)}."
        )
    vectors_as_floats: Tensor = tensor.to(layer.dtype)
    return vectors_as_floats
