"""Telling whether two runs saw the same data, and whether two processes have the same job."""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from torch import Tensor, nn

from conceptgauge.data.columns import DatasetColumn
from conceptgauge.data.dataset import Data
from conceptgauge.data.inputs import tensor_bytes
from conceptgauge.utilities.arrays import spread_over

_ITEMS_OF_A_DATASET = 16
_DEEPEST = 8


def data_fingerprint(data: Data, digests: Mapping[int, bytes]) -> str:
    """A hash of the inputs that were read, as the model saw them, and of their annotations; masks only by name."""
    samples = sorted(digests)
    digest = hashlib.sha256(b"".join(digests[sample] for sample in samples))
    if samples:
        digest.update(data.labels_at(np.array(samples)).tobytes())
    if data.has("concepts") and not data.is_dataset:
        digest.update(f"{data.concepts.concepts}".encode() + data.concepts.values.tobytes())
    if data.has("landmarks") and not data.is_dataset:
        for sample in samples:
            digest.update(data.landmarks_at(sample).tobytes())
    digest.update(f"{data.mask_source and list(data.mask_source.names)}".encode())
    return digest.hexdigest()


def content_digest(value: Any) -> str:
    """A hash that is the same in two processes only if they hold the same thing.

    Files count by their paths, functions by their names, and a Dataset by its length and some items spread over it.
    """
    digest = hashlib.sha256()
    for part in _contents(value, _DEEPEST):
        digest.update(part)
    return digest.hexdigest()


def _contents(value: Any, depth: int) -> Iterator[bytes | memoryview]:
    yield getattr(value, "__qualname__", type(value).__qualname__).encode()
    if isinstance(value, str | bytes | int | float | np.generic | Path):
        yield ascii(value).encode()
    elif isinstance(value, Tensor):
        yield tensor_bytes(value.to_dense())
    elif isinstance(value, Image.Image) or (isinstance(value, np.ndarray) and value.dtype != object):
        yield np.ascontiguousarray(value).data
    elif depth:
        for part in _parts(value):
            yield from _contents(part, depth - 1)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, nn.Module):
        return [*value.parameters(), *value.buffers()]
    if isinstance(value, DatasetColumn):
        rows = spread_over(len(value), _ITEMS_OF_A_DATASET)
        return [len(value), *(value[row] for row in rows.tolist())]
    if isinstance(value, Mapping):
        return [part for item in value.items() for part in item]
    if isinstance(value, list | tuple | range):
        return list(value)
    if isinstance(value, np.ndarray | pd.DataFrame | pd.Series):
        return list(np.ravel(value))
    if isinstance(value, type):
        return []
    return list(getattr(value, "__dict__", {}).values())
