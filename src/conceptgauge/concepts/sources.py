"""Tensors that describe concepts: given directly, in a file, or held by the model."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from conceptgauge.errors import InputError, suggestion


def to_tensor(values: Any, name: str) -> Tensor:
    try:
        tensor = values.detach().cpu().clone() if isinstance(values, Tensor) else torch.tensor(np.array(values))
    except (TypeError, ValueError) as error:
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


def read_tensors(path: Path) -> dict[str, Tensor]:
    """The arrays in a safetensors, npz or torch file. A lone array is named `vectors`."""
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        numpy = path.suffix.lower() in (".npy", ".npz")
        content = (
            np.load(path, allow_pickle=False) if numpy else torch.load(path, map_location="cpu", weights_only=True)
        )
        named = {"vectors": content} if isinstance(content, Tensor | np.ndarray) else dict(content)
        return {name: torch.as_tensor(value) for name, value in named.items()}
    except Exception as error:
        raise InputError(f"Cannot read arrays from {path}: {str(error)[:300]}") from error


def concept_vectors(vectors: Any, path: Path | str | None, module: nn.Module, channels: int) -> Tensor:
    """concepts x channels, from an array, from the model's attribute of that name, or from `vectors` in a file."""
    if (vectors is None) == (path is None):
        raise InputError("give either `vectors` or `path`.")
    if path is not None:
        stored = read_tensors(Path(path))
        if "vectors" not in stored:
            raise InputError(f"{path} has no array named 'vectors'; it has {list(stored)}.")
        vectors = stored["vectors"]
    origin = str(path or "vectors")
    tensor = to_tensor(model_attribute(module, vectors) if isinstance(vectors, str) else vectors, origin)
    tensor = tensor.flatten(1) if tensor.shape[2:] == (1, 1) else torch.atleast_2d(tensor)
    if tensor.ndim != 2 or tensor.shape[1] != channels or not len(tensor):
        raise InputError(
            f"expected {origin} as concepts x {channels}, the layer's channels; got {tuple(tensor.shape)}."
        )
    return tensor
