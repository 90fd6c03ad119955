"""Activations that were saved earlier, so that no model is needed."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from conceptgauge.data.checkpoints import read_checkpoint
from conceptgauge.errors import InputError
from conceptgauge.utilities.options import existing_path


def read_activations(source: Any, samples: int) -> dict[str, Any]:
    """Arrays by layer name, each with one row for each of `samples`."""
    if isinstance(source, str | Path):
        arrays = _read_path(existing_path(source))
    elif isinstance(source, Mapping):
        arrays = {str(name): _one_array(part) for name, part in source.items()}
    else:
        arrays = {"": source}
    origin = str(source) if isinstance(source, str | Path) else "the activations"
    if not arrays:
        raise InputError(f"There is no array in {origin}. Give one for each layer.")
    for name, array in arrays.items():
        is_numeric = isinstance(array, Tensor) or (isinstance(array, np.ndarray) and array.dtype.kind in "biuf")
        if not is_numeric:
            raise InputError(f"{name!r} in {origin} must be an array of numbers; it is {type(array).__name__}.")
        if tuple(array.shape[:1]) != (samples,):
            raise InputError(
                f"{name!r} in {origin} has shape {tuple(array.shape)}, but the data has {samples} samples. "
                "Save one row for each sample, in the data's order."
            )
    return arrays


def _one_array(given: Any) -> Any:
    if not isinstance(given, str | Path):
        return given
    arrays = _read_path(existing_path(given))
    if len(arrays) != 1:
        raise InputError(f"{given} stands for one layer, but holds {len(arrays)} arrays.")
    return next(iter(arrays.values()))


def _read_path(path: Path) -> dict[str, Any]:
    if path.is_dir():
        return {file.stem: _one_array(file.absolute()) for file in sorted(path.glob("[!.]*.npy"))}
    arrays = read_checkpoint(path, lazily=True)
    if list(arrays) == [""]:
        return {path.stem: arrays[""]}
    return arrays
