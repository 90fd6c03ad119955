"""Reading batches ahead of the model: in threads, or in worker processes."""

import gc
import multiprocessing
import os
import shutil
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from conceptgauge.data.batches import load_inputs
from conceptgauge.data.dataset import Data
from conceptgauge.data.inputs import Inputs, Pixels, digests
from conceptgauge.engine.sources import LiveSource, Source
from conceptgauge.errors import InputError
from conceptgauge.utilities.arrays import Array

T = TypeVar("T")
R = TypeVar("R")
Read: TypeAlias = tuple[Inputs, list[bytes]]
"""A batch's inputs and their digests."""

_PIECE = 32  # photos are decoded in such pieces side by side, so that the first batch comes soon
_FILES_WORTH_PROCESSES = 2_000
_MOST_THREADS = 8
_MOST_WORKERS = 16
_SHARED_MEMORY = Path("/dev/shm")


def read_ahead(source: Source, data: Data, batches: Sequence[Array], workers: int) -> Iterator[Read]:
    """Each batch in order. Without `workers`, processes are started only where threads would hold up the model."""
    is_live = isinstance(source, LiveSource)
    threads = free_threads(data, source.device)
    if not batches or not (is_live and data.has_plain_photos and (threads or workers)):
        if batches and is_live and workers:
            return _in_workers(data, batches, workers)
        return _in_threads(source, data, batches, threads)
    pieces = [np.array_split(batch, -(-len(batch) // _PIECE)) for batch in batches]
    all_pieces = list(chain.from_iterable(pieces))
    if workers:
        read = _in_workers(data, all_pieces, workers)
    elif processes := _free_processes(data, sum(map(len, batches)), source.device):
        read = _in_workers(data, all_pieces, processes, "fork")
    else:
        read = _in_threads(source, data, all_pieces, threads)
    return in_threads(lambda own: _joined(list(islice(read, len(own))), source.device), pieces, 1)


def free_threads(data: Data, device: torch.device) -> int:
    """Threads that may decode ahead of the model. On a CPU they get only the cores that the model leaves free."""
    if data.is_dataset:
        return 0
    if device.type == "cpu":
        return int(np.clip(_own_cores() - torch.get_num_threads(), 0, 2))
    return int(np.clip(_own_cores(), 1, _MOST_THREADS))


def in_threads(load: Callable[[T], R], batches: Sequence[T], threads: int) -> Iterator[R]:
    """Each batch loaded, in order, while threads work ahead. With 0 threads it is loaded when asked for."""
    if threads == 0 or len(batches) == 1:
        yield from map(load, batches)
        return
    with ThreadPoolExecutor(threads) as pool:
        waiting = deque(pool.submit(load, batch) for batch in batches[:threads])
        for batch in batches[threads:]:
            waiting.append(pool.submit(load, batch))
            yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def _own_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def _free_processes(data: Data, photos: int, device: torch.device) -> int:
    """Threads share Python's lock with the loop that feeds an accelerator. A fork needs no guard in the script."""
    may_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon and _SHARED_MEMORY.is_dir()
    if device.type == "cpu" or photos < _FILES_WORTH_PROCESSES or not may_fork:
        return 0
    width, height = data.frame(0).size
    bytes_each = 8 * _PIECE * 3 * width * height  # containers often have little shared memory
    processes = min(_own_cores() - 2, _MOST_WORKERS, shutil.disk_usage(_SHARED_MEMORY).free // bytes_each)
    return processes if processes >= 4 else 0


def _joined(pieces: Sequence[Any], device: torch.device) -> Read:
    """For CUDA in pinned memory, from which a copy need not wait for the batch before."""
    pixels = [inputs.values.permute(0, 2, 3, 1) for inputs, _ in pieces]
    shape = (sum(map(len, pixels)), *pixels[0].shape[1:])
    with torch.cuda.device(device if device.type == "cuda" else -1):
        joined = torch.empty(shape, dtype=pixels[0].dtype, pin_memory=device.type == "cuda")
    np.concatenate([part.numpy() for part in pixels], out=joined.numpy())
    return Pixels(joined.permute(0, 3, 1, 2)), [digest for _, own in pieces for digest in own]


def _in_threads(source: Source, data: Data, batches: Sequence[Array], threads: int) -> Iterator[Read]:
    def read(samples: Array) -> Read:
        inputs = source.load(data, samples)
        return inputs, digests(inputs)

    return in_threads(read, batches, threads)


@dataclass(frozen=True, eq=False)
class _FromWorker:
    """A batch, with what the worker's copy of the data learnt in reading it."""

    inputs: Inputs
    digests: list[bytes]
    learnt: Any


@dataclass(frozen=True, eq=False)
class _Batches(Dataset[_FromWorker | InputError]):
    data: Data

    def __getitem__(self, samples: Array) -> _FromWorker | InputError:
        try:
            inputs = load_inputs(self.data, samples)
        except InputError as error:  # the loader would bury its message in a traceback
            return InputError(str(error))
        return _FromWorker(inputs, digests(inputs), self.data._learnt(samples))


def _spare_inherited_objects(worker: int) -> None:
    """A forked worker must not collect its parent's garbage, since it cannot free CUDA's memory."""
    gc.freeze()


def _in_workers(data: Data, batches: Sequence[Array], workers: int, start: str | None = None) -> Iterator[Read]:
    def taken(read: _FromWorker | InputError) -> Read:
        if isinstance(read, InputError):
            raise read
        data._learn(read.learnt)
        return read.inputs, read.digests

    loader = DataLoader(
        _Batches(data),
        batch_size=None,
        sampler=batches,
        num_workers=min(workers, len(batches)),
        generator=torch.Generator().manual_seed(torch.initial_seed()),
        multiprocessing_context=start,
        worker_init_fn=_spare_inherited_objects,
    )
    return map(taken, loader)  # the processes start now, from the calling thread
