"""Files of tensors, read without running any code in them."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from conceptgauge.errors import InputError


def read_checkpoint(path: Path) -> dict[str, Any]:
    """The entries of a safetensors, npy, npz or torch file. Content without a name gets the name ''."""
    suffix = path.suffix.lower()
    try:
        if suffix == ".safetensors":
            return load_file(path)
        if suffix in (".npy", ".npz"):
            content = np.load(path, allow_pickle=False)
        else:
            content = torch.load(path, map_location="cpu", weights_only=True)
        return dict(content) if isinstance(content, Mapping) else {"": content}
    except pickle.UnpicklingError as error:  # torch's own message advises running the file
        raise InputError(
            f"Cannot read {path}: it is not a safetensors, npy or npz file, nor a torch file of plain tensors. "
            "If it holds a whole model or other objects, save the tensors alone, such as the model's state_dict()."
        ) from error
    except Exception as error:
        raise InputError(f"Cannot read tensors from {path}: {str(error)[:300]}") from error
