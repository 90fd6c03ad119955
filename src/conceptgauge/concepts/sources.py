"""Tensors that describe concepts: given directly, in a file, or held by the model."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from conceptgauge.errors import InputError, listing, suggestion
from conceptgauge.models.checkpoints import read_checkpoint


def to_tensor(values: Any, name: str) -> Tensor:
    try:
        if isinstance(values, Tensor):
            tensor = values.detach().cpu().clone()
        else:
            array = np.array(values)
            tensor = torch.tensor(array.astype(array.dtype.newbyteorder("=")))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} must be an array of numbers; got {type(values).__name__}.") from error
    if not tensor.isfinite().all():
        raise InputError(f"{name} holds NaN or infinity.")
    return tensor


def model_attribute(module: nn.Module, dotted: str) -> Any:
    found: Any = module
    for name in dotted.split("."):
        if not hasattr(found, name):
            known = [key for key in dir(found) if not key.startswith("_") and not hasattr(nn.Module, key)]
            raise InputError(f"The model has no attribute {dotted!r}. {suggestion(name, known)}")
        found = getattr(found, name)
    return found


def concept_vectors(vectors: Any, path: Path | str | None, module: nn.Module, channels: int) -> Tensor:
    """concepts x channels, from an array, from the model's attribute of that name, or from `vectors` in a file."""
    if (vectors is None) == (path is None):
        raise InputError("give either `vectors` or `path`.")
    if path is not None:
        stored = read_checkpoint(Path(path))
        if "vectors" not in stored and len(stored) != 1:
            raise InputError(f"{path} needs one array, or one named 'vectors'; it has {listing(stored) or 'none'}.")
        vectors = stored.get("vectors", next(iter(stored.values())))
    elif isinstance(vectors, str):
        vectors = model_attribute(module, vectors)
    origin = str(path or "vectors")
    tensor = to_tensor(vectors, origin)
    tensor = tensor.flatten(1) if tensor.shape[2:] == (1, 1) else torch.atleast_2d(tensor)
    if tensor.ndim != 2 or tensor.shape[1] != channels or not len(tensor):
        raise InputError(
            f"expected {origin} as concepts x {channels}, the layer's channels; got {tuple(tensor.shape)}."
        )
    return tensor
