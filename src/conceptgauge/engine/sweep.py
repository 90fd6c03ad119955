"""One sweep over a data set, serving every pass that waits for it."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from conceptgauge.arrays import Array
from conceptgauge.data.dataset import Data
from conceptgauge.data.inputs import Inputs, digests
from conceptgauge.engine import processes
from conceptgauge.engine.passes import Batch, Pass
from conceptgauge.engine.progress import Progress
from conceptgauge.engine.sources import LiveSource, Source
from conceptgauge.engine.spool import Spool
from conceptgauge.engine.state import Merger, State
from conceptgauge.errors import InputError
from conceptgauge.models.trace import MASK, Needs, Trace

T = TypeVar("T")
_NUMPY_CARRIERS = {torch.bfloat16: torch.int16}  # NumPy has no bfloat16


@dataclass(frozen=True, eq=False)
class _Loaded:
    """A batch as read from the data. It has no inputs if all that is needed was kept by an earlier sweep."""

    samples: Array
    inputs: Inputs | None
    digests: list[bytes]
    extras: list[Any]


class _KeptTensors:
    """The tensors that passes asked to keep, on disk, by data set and batch."""

    def __init__(self, spool: Spool, device: torch.device) -> None:
        self._spool = spool
        self._device = device
        self._forms: dict[tuple[Data, bytes], dict[str, tuple[torch.dtype, bool]]] = {}

    def keys_of(self, data: Data, samples: Array) -> set[str]:
        return set(self._forms.get((data, samples.tobytes()), ()))

    def put(self, data: Data, samples: Array, key: str, tensor: Tensor) -> None:
        place = (data, samples.tobytes())
        is_channels_last = tensor.ndim == 4 and tensor.movedim(1, -1).is_contiguous()
        self._forms.setdefault(place, {})[key] = tensor.dtype, is_channels_last
        if is_channels_last:
            tensor = tensor.movedim(1, -1)
        self._spool.put((place, key), tensor.cpu().view(_NUMPY_CARRIERS.get(tensor.dtype, tensor.dtype)).numpy())

    def get(self, data: Data, samples: Array, key: str) -> Tensor:
        place = (data, samples.tobytes())
        dtype, is_channels_last = self._forms[place][key]
        tensor = torch.from_numpy(self._spool.get((place, key))).view(dtype).to(self._device)
        if is_channels_last:
            return tensor.movedim(-1, 1)
        return tensor


class Sweeper:
    """Reads batches, has them traced once, and hands them to each pass."""

    def __init__(self, source: Source, batch_size: int, progress: Progress, resources: ExitStack) -> None:
        self._source = source
        self._batch_size = batch_size
        self._progress = progress
        self._resources = resources
        self._kept = _KeptTensors(self._new_spool(), source.device)
        self.digests: dict[Data, dict[int, bytes]] = {}
        """The digest of every input that was read, by data set and sample."""

    def sweep(self, passes: Sequence[Pass], title: str) -> list[State]:
        """The merged state of each pass. They are all over the same data."""
        data = passes[0].data
        needs = Needs.union(request.needs for request in passes)
        keys_to_keep = Needs.union(request.needs for request in passes if request.keep).keys
        reads_inputs = any(request.inputs for request in passes)
        if reads_inputs and not isinstance(self._source, LiveSource):
            raise InputError("A metric asked for the inputs, and this run has only saved activations. Give the model.")

        def load(samples: Array) -> _Loaded:
            extras = [request.load(samples) if request.load else None for request in passes]
            if not reads_inputs and needs.keys <= self._kept.keys_of(data, samples):
                return _Loaded(samples, None, [], extras)
            inputs = self._source.load(data, samples)
            return _Loaded(samples, inputs, digests(inputs), extras)

        batches = self._own_batches(passes)
        mergers = [Merger(self._new_spool) for _ in passes]
        new_digests: dict[int, bytes] = {}
        with self._progress.bar(title, sum(map(len, batches))) as advance:
            for loaded in _read_ahead(load, batches, self._reading_threads(data)):
                trace = self._trace(data, loaded, needs)
                self._keep(data, loaded.samples, trace, keys_to_keep)
                for request, merger, extra in zip(passes, mergers, loaded.extras, strict=True):
                    merger.add(request.update(Batch(trace, data, loaded.samples, loaded.inputs, extra)), loaded.samples)
                new_digests.update(zip(loaded.samples.tolist(), loaded.digests, strict=False))
                advance(len(loaded.samples))
        for of_one_process in processes.gather(new_digests):
            self.digests.setdefault(data, {}).update(of_one_process)
        return [merger.merged() for merger in mergers]

    def _own_batches(self, passes: Sequence[Pass]) -> list[Array]:
        """This process's share: whole batches, none padded or repeated."""
        is_wanted = np.zeros(len(passes[0].data), bool)
        for request in passes:
            is_wanted[slice(None) if request.only is None else request.only] = True
        samples = np.flatnonzero(is_wanted)
        if isinstance(self._source, LiveSource) and self._source.task.name == "next_token":
            samples = _by_length(passes[0].data, samples)
        starts = range(0, len(samples), self._batch_size)
        batches = [np.sort(samples[start : start + self._batch_size]) for start in starts]
        return batches[processes.rank() :: processes.world_size()]

    def _reading_threads(self, data: Data) -> int:
        """Threads that decode ahead of the model. On a CPU they get only the cores that the model leaves free."""
        if data.is_dataset:
            return 0
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        cores //= int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        if self._source.device.type == "cpu":
            return int(np.clip(cores - torch.get_num_threads(), 0, 2))
        return int(np.clip(cores, 1, 8))

    def _trace(self, data: Data, loaded: _Loaded, needs: Needs) -> Trace:
        samples = loaded.samples
        kept_keys = (needs.keys | {MASK}) & self._kept.keys_of(data, samples)
        trace = Trace({key: self._kept.get(data, samples, key) for key in kept_keys})
        missing = needs.without(kept_keys)
        if missing.keys:
            assert loaded.inputs is not None
            given = None
            if any(gradient.target == "given" for gradient in missing.gradients):
                given = self._own_classes(data, samples)
            trace.tensors |= self._source.trace(loaded.inputs, missing, given, loaded.digests).tensors
            Batch(trace, data, samples).check_finite(trace, missing)
        return trace

    def _own_classes(self, data: Data, samples: Array) -> Tensor:
        task = self._source.task
        if not task.has_one_class:
            raise InputError(f"The gradient's target 'given' is a sample's one class, and the task is {task.name!r}.")
        return torch.as_tensor(data.labels_at(samples))

    def _keep(self, data: Data, samples: Array, trace: Trace, keys: set[str]) -> None:
        if keys:
            for key in ((keys | {MASK}) & trace.tensors.keys()) - self._kept.keys_of(data, samples):
                self._kept.put(data, samples, key, trace.tensors[key])

    def _new_spool(self) -> Spool:
        return self._resources.enter_context(closing(Spool()))


def _by_length(data: Data, samples: Array) -> Array:
    """Texts from the longest down, so that a batch has little padding and a lack of memory shows at once."""
    if data.is_dataset or not isinstance(data.item(0), str):
        return samples
    lengths = np.array([len(str(data.item(sample))) for sample in samples.tolist()])
    return samples[np.argsort(-lengths, kind="stable")]


def _read_ahead(load: Callable[[Array], T], batches: Sequence[Array], threads: int) -> Iterator[T]:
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
