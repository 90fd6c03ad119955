"""Tensors that wait for later: on the run's device while it has room, and else on disk, so that memory stays flat."""

import math
import tempfile
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Self

import torch
from torch import Tensor

from conceptgauge.engine import processes
from conceptgauge.errors import InputError
from conceptgauge.utilities.tensors import CPU, on_device

BLOCK_BYTES = 32 * 2**20
_ROOM_ON_CPU = 48 * 2**20
_ROOM_IF_UNKNOWN = 2**30


@dataclass(eq=False)
class Room:
    """How many more bytes a run's spools may hold on its device."""

    device: torch.device
    free_bytes: int = 0

    @classmethod
    def on(cls, device: torch.device) -> Self:
        """A third of a GPU's free memory, which leaves the rest to the model. A CPU gives little."""
        if device.type == "cuda":
            return cls(device, torch.cuda.mem_get_info(device)[0] // 3)
        return cls(device, _ROOM_ON_CPU if device == CPU else _ROOM_IF_UNKNOWN)


class Spool:
    """Tensors by key. Those on disk are in a nameless temporary file that vanishes even if the process is killed."""

    def __init__(self, room: Room) -> None:
        self._room = room
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._forms: dict[Hashable, tuple[tuple[int, ...], torch.dtype]] = {}
        self._held: dict[Hashable, Tensor] = {}
        self._offsets: dict[Hashable, int] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._forms

    def keys(self) -> list[Any]:
        """In the order in which they were put."""
        return list(self._forms)

    def put(self, key: Hashable, tensor: Tensor) -> None:
        """Keep a copy."""
        self.put_joined([key], tensor, [len(tensor)])

    def put_joined(self, keys: Sequence[Hashable], joined: Tensor, lengths: Sequence[int]) -> None:
        """Keep copies of several entries, which follow each other along the first axis."""
        joined = joined.detach()
        rest, dtype = joined.shape[1:], joined.dtype
        self._forms.update((key, ((length, *rest), dtype)) for key, length in zip(keys, lengths, strict=True))
        size = joined.numel() * dtype.itemsize
        if size <= self._room.free_bytes:
            self._room.free_bytes -= size
            copy = on_device(joined, self._room.device).clone(memory_format=torch.contiguous_format)
            self._held.update(zip(keys, copy.split(list(lengths)), strict=True))
            return
        try:
            offsets = accumulate(map(self._size_of, keys), initial=self._file.seek(0, 2))
            self._offsets.update(zip(keys, offsets, strict=False))
            self._file.write(_bytes_of(joined.cpu().contiguous()))
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"Could not keep activations in {tempfile.gettempdir()}: {error.strerror}. "
                "Free some space there, or set TMPDIR to a larger disk."
            ) from error

    def get(self, key: Hashable) -> Tensor:
        """On the run's device. It may be shared, so do not change it."""
        return self._held[key] if key in self._held else self.joined([key])

    def joined(self, keys: Sequence[Hashable]) -> Tensor:
        """Some entries, one after the other along their first axis, in a new tensor on the run's device."""
        if any(key in self._held for key in keys):
            return torch.cat(list(map(self.get, keys)))
        shape, dtype = self._forms[keys[0]]
        joined = torch.empty(sum(map(self.length_of, keys)), *shape[1:], dtype=dtype)
        return on_device(self._read_into(joined, keys), self._room.device)

    def length_of(self, key: Hashable) -> int:
        """The length of an entry's first axis."""
        return self._forms[key][0][0]

    def blocks(self, keys: Iterable[int], block_bytes: int = 0) -> Iterator[tuple[slice, Tensor]]:
        """Equally shaped entries, flattened and stacked a block at a time, each with its place among `keys`.

        A block is free to change, and is overwritten by the next.
        """
        order = list(keys)
        if not order:
            return
        if len({math.prod(self._forms[key][0]) for key in order}) > 1:
            raise InputError("The layer's size differs between inputs. For images set `size`; for texts give a mask.")
        first = self.get(order[0]).flatten()
        block_bytes = block_bytes or BLOCK_BYTES * (1 if first.device == CPU else 16)
        step = max(block_bytes // (first.numel() * first.element_size()), 1)
        buffer = first.new_empty(min(step, len(order)), len(first))
        for start in range(0, len(order), step):
            chosen = order[start : start + step]
            if buffer.device == CPU and self._held.keys().isdisjoint(chosen):  # reading into the buffer saves a copy
                self._read_into(buffer, chosen)
            else:
                buffer = self.joined(chosen).view(len(chosen), -1)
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

    def _size_of(self, key: Hashable) -> int:
        shape, dtype = self._forms[key]
        return math.prod(shape) * dtype.itemsize

    def _read_into(self, tensor: Tensor, keys: Sequence[Hashable]) -> Tensor:
        unread = _bytes_of(tensor)
        for key in keys:
            if size := self._size_of(key):
                self._file.seek(self._offsets[key])
                self._file.readinto(unread[:size])
                unread = unread[size:]
        return tensor


def _bytes_of(tensor: Tensor) -> memoryview:
    return tensor.as_strided([tensor.numel()], [1]).view(torch.uint8).numpy().data
