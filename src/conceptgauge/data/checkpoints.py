"""Files of tensors, read without running any code in them."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from conceptgauge.errors import InputError


def read_checkpoint(path: Path | str, *, lazily: bool = False) -> dict[str, Any]:
    """The entries of a safetensors, npy, npz or torch file, by name. No code in the file is run.

    Args:
        path: The file. Content without a name gets the empty name.
        lazily: Leave an npy file on disk, and read its rows as they are used.

    Example:
        >>> np.savez("concepts.npz", vectors=np.eye(3))
        >>> list(cg.core.read_checkpoint("concepts.npz"))
        ['vectors']
    """
    path = Path(path)
    suffix = path.suffix.lower()
    try:
        if suffix == ".safetensors":
            return load_file(path)
        if suffix in (".npy", ".npz"):
            content = np.load(path, allow_pickle=False, mmap_mode="r" if lazily else None)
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
