"""Files of tensors, read without running any code in them."""

import pickle
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from conceptgauge.errors import InputError


class _Skipped:
    """Stands in for any object in a checkpoint that is not a tensor or plain data. It does nothing."""

    def __init__(self, *_arguments: Any) -> None:
        pass

    def __setstate__(self, _state: Any) -> None:
        pass


def _skipped_kind(name: str) -> type:
    """A class of its own for each name, since torch finds a name by its class."""
    if "dict" in name.lower():  # torch fills in the items only of its own kinds of dict
        return type("SkippedDict", (), {"__new__": lambda *_: OrderedDict()})
    return type("Skipped", (_Skipped,), {})


def read_training_checkpoint(path: Path) -> dict[str, Any]:
    """As `read_checkpoint`, passing over what training scripts save beside the weights, such as their arguments.

    The classes and functions that the file names are neither imported nor run.
    """
    names: list[str] = []
    with suppress(Exception):  # only torch's zip format lists them; `read_checkpoint` reports a damaged file
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    with torch.serialization.safe_globals([(_skipped_kind(name), name) for name in names]):
        content = read_checkpoint(path)
    if isinstance(content.get("", content.get("model")), _Skipped) and "state_dict" not in content:
        raise InputError(
            f"Cannot read {path}: it holds a whole model or another object, which could only be read by running its "
            "code. Save the tensors alone, such as the model's state_dict()."
        )
    return content


def read_checkpoint(path: Path | str, *, lazily: bool = False) -> dict[str, Any]:
    """The entries of a safetensors, npy, npz or torch file, by name. No code in the file is run.

    Args:
        path: The file. Content without a name gets the empty name.
        lazily: Leave an npy file on disk, and read its rows as they are used.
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
