"""Tensors that wait for later: on an accelerator while it has room, and else on disk, so that memory stays flat."""

import math
import tempfile
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from conceptgauge.engine import processes
from conceptgauge.errors import InputError
from conceptgauge.utilities.tensors import CPU, on_device

BLOCK_BYTES = 32 * 2**20
_ROOM_IF_UNKNOWN = 2**30


@dataclass(eq=False)
class Room:
    """How many more bytes a run's spools may hold on its device."""

    device: torch.device
    free_bytes: int = 0

    @classmethod
    def on(cls, device: torch.device) -> Self:
        """A third of a GPU's free memory, which leaves the rest to the model. A CPU gives none."""
        if device.type == "cuda":
            return cls(device, torch.cuda.mem_get_info(device)[0] // 3)
        return cls(device, 0 if device == CPU else _ROOM_IF_UNKNOWN)


class Spool:
    """Tensors by key. Those on disk are in a nameless temporary file that vanishes even if the process is killed."""

    def __init__(self, room: Room) -> None:
        self._room = room
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._forms: dict[Hashable, tuple[torch.Size, torch.dtype]] = {}
        self._held: dict[Hashable, Tensor] = {}
        self._offsets: dict[Hashable, int] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._forms

    def keys(self) -> list[Any]:
        """In the order in which they were put."""
        return list(self._forms)

    def put(self, key: Hashable, tensor: Tensor) -> None:
        """Keep a copy."""
        self._forms[key] = tensor.shape, tensor.dtype
        size = tensor.numel() * tensor.element_size()
        if size <= self._room.free_bytes:
            self._room.free_bytes -= size
            self._held[key] = on_device(tensor.detach(), self._room.device).clone()
            return
        try:
            self._offsets[key] = self._file.seek(0, 2)
            self._file.write(_bytes_of(tensor.detach().cpu().contiguous()))
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"Could not keep activations in {tempfile.gettempdir()}: {error.strerror}. "
                "Free some space there, or set TMPDIR to a larger disk."
            ) from error

    def get(self, key: Hashable) -> Tensor:
        """On the run's device. It may be shared, so do not change it."""
        if key in self._held:
            return self._held[key]
        shape, dtype = self._forms[key]
        return on_device(self._read_into(torch.empty(shape, dtype=dtype), key), self._room.device)

    def blocks(self, keys: Iterable[int], block_bytes: int = BLOCK_BYTES) -> Iterator[tuple[slice, Tensor]]:
        """Equally shaped entries, flattened and stacked a block at a time, each with its place among `keys`.

        A block is free to change, and is overwritten by the next.
        """
        order = list(keys)
        if not order:
            return
        if len({math.prod(self._forms[key][0]) for key in order}) > 1:
            raise InputError("The layer's size differs between inputs. For images set `size`; for texts give a mask.")
        first = self.get(order[0]).flatten()
        step = max(block_bytes // (first.numel() * first.element_size()), 1)
        buffer = first.new_empty(min(step, len(order)), len(first))
        for start in range(0, len(order), step):
            chosen = order[start : start + step]
            if buffer.device == CPU:  # straight into the buffer, which saves a copy
                for row, key in zip(buffer, chosen, strict=False):
                    self._read_into(row, key)
            else:
                buffer = torch.stack([self.get(key).flatten() for key in chosen])
            yield slice(start, start + len(chosen)), buffer[: len(chosen)]

    def share(self) -> None:
        """Give every rank all ranks' entries, a few at a time."""
        if processes.world_size() == 1:
            return
        own, step = self.keys(), 32
        for start in range(0, max(processes.gather(len(own))), step):
            for entries in processes.gather({key: self.get(key).cpu() for key in own[start : start + step]}):
                for key, tensor in entries.items():
                    if key not in self:
                        self.put(key, tensor)

    def close(self) -> None:
        """Free the device's memory and the disk."""
        self._held.clear()
        try:
            self._file.close()
        except OSError:
            return  # a full disk, which `put` has already reported

    def _read_into(self, tensor: Tensor, key: Hashable) -> Tensor:
        if tensor.numel():
            self._file.seek(self._offsets[key])
            self._file.readinto(_bytes_of(tensor))
        return tensor


def _bytes_of(tensor: Tensor) -> memoryview:
    return tensor.as_strided([tensor.numel()], [1]).view(torch.uint8).numpy().data
