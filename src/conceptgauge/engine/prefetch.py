"""Reading batches ahead of the model: in threads, or in worker processes."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from conceptgauge.data.batches import load_inputs
from conceptgauge.data.dataset import Data
from conceptgauge.data.inputs import Inputs, digests
from conceptgauge.errors import InputError
from conceptgauge.utilities.arrays import Array

T = TypeVar("T")
R = TypeVar("R")


def free_threads(data: Data, device: torch.device) -> int:
    """Threads that may decode ahead of the model. On a CPU they get only the cores that the model leaves free."""
    if data.is_dataset:
        return 0
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cores //= int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if device.type == "cpu":
        return int(np.clip(cores - torch.get_num_threads(), 0, 2))
    return int(np.clip(cores, 1, 8))


def in_threads(load: Callable[[T], R], batches: Sequence[T], threads: int) -> Iterator[R]:
    """Each batch loaded, in order, while threads work ahead. With 0 threads it is loaded when asked for."""
    if threads == 0:
        yield from map(load, batches)
        return
    with ThreadPoolExecutor(threads) as pool:
        waiting = deque(pool.submit(load, batch) for batch in batches[:threads])
        for batch in batches[threads:]:
            waiting.append(pool.submit(load, batch))
            yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


@dataclass(frozen=True, eq=False)
class _Read:
    """A batch from a worker, with what the worker's copy of the data learnt in reading it."""

    inputs: Inputs
    digests: list[bytes]
    learnt: Any


@dataclass(frozen=True, eq=False)
class _Batches(Dataset[_Read | InputError]):
    data: Data

    def __getitem__(self, samples: Array) -> _Read | InputError:
        try:
            inputs = load_inputs(self.data, samples)
        except InputError as error:  # the loader would bury its message in a traceback
            return InputError(str(error))
        return _Read(inputs, digests(inputs), self.data._learnt(samples))


def in_workers(data: Data, batches: Sequence[Array], workers: int) -> Iterator[tuple[Inputs, list[bytes]]]:
    """Each batch's inputs and their digests."""
    loader = DataLoader(
        _Batches(data),
        batch_size=None,
        sampler=batches,
        num_workers=min(workers, len(batches)),
        generator=torch.Generator().manual_seed(torch.initial_seed()),
    )
    for read in loader:
        if isinstance(read, InputError):
            raise read
        data._learn(read.learnt)
        yield read.inputs, read.digests
