"""Arrays that wait on disk, so that memory does not grow with the data."""

import math
import tempfile
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from conceptgauge.arrays import Array
from conceptgauge.engine import processes
from conceptgauge.errors import InputError

BLOCK_BYTES = 32 * 2**20


class Spool:
    """Arrays by key, in a nameless temporary file that vanishes even if the process is killed.

    Examples:
        >>> spool = cg.core.Spool()
        >>> spool.put(7, np.ones(2))
        >>> spool.get(7)
        array([1., 1.])
        >>> spool.close()
    """

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._places: dict[Hashable, tuple[int, tuple[int, ...], np.dtype[Any]]] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._places

    def keys(self) -> list[Any]:
        return list(self._places)

    def put(self, key: Hashable, array: Array) -> None:
        try:
            offset = self._file.seek(0, 2)
            self._file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"Could not keep activations in {tempfile.gettempdir()}: {error.strerror}. "
                "Free some space there, or set TMPDIR to a larger disk."
            ) from error
        self._places[key] = offset, array.shape, array.dtype

    def get(self, key: Hashable) -> Array:
        _, shape, dtype = self._places[key]
        return self._read_into(np.empty(shape, dtype), key)

    def blocks(self, keys: Iterable[int], block_bytes: int = BLOCK_BYTES) -> Iterator[tuple[slice, Array]]:
        """Equally shaped entries, flattened and stacked a block at a time, each with its place among `keys`."""
        order = list(keys)
        if not order:
            return
        _, shape, dtype = self._places[order[0]]
        step = max(block_bytes // (math.prod(shape) * dtype.itemsize), 1)
        buffer = np.empty((min(step, len(order)), math.prod(shape)), dtype)
        for start in range(0, len(order), step):
            chosen = order[start : start + step]
            for row, key in zip(buffer, chosen, strict=False):
                self._read_into(row, key)
            yield slice(start, start + len(chosen)), buffer[: len(chosen)]

    def share(self) -> None:
        """Give every rank all ranks' entries, a few at a time."""
        if processes.world_size() == 1:
            return
        own, step = self.keys(), 32
        for start in range(0, max(processes.gather(len(own))), step):
            for entries in processes.gather({key: self.get(key) for key in own[start : start + step]}):
                for key, array in entries.items():
                    if key not in self:
                        self.put(key, array)

    def close(self) -> None:
        try:
            self._file.close()
        except OSError:
            return  # a full disk, which `put` has already reported

    def _read_into(self, array: Array, key: Hashable) -> Array:
        offset, shape, _ = self._places[key]
        if array.size != math.prod(shape):
            raise InputError("The layer's size differs between inputs. For images set `size`; for texts give a mask.")
        self._file.seek(offset)
        self._file.readinto(array.reshape(-1).view(np.uint8).data)
        return array
