"""One sweep over a data set, serving every pass that waits for it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from conceptgauge.data.dataset import Data
from conceptgauge.data.inputs import Inputs, digests
from conceptgauge.engine import processes
from conceptgauge.engine.passes import Batch, Pass
from conceptgauge.engine.prefetch import free_threads, in_threads, read_ahead
from conceptgauge.engine.progress import Progress
from conceptgauge.engine.sources import LiveSource, Source
from conceptgauge.engine.spool import Room, Spool
from conceptgauge.engine.state import Merger, State
from conceptgauge.errors import InputError
from conceptgauge.models.trace import MASK, Needs, Trace
from conceptgauge.utilities.arrays import Array
from conceptgauge.utilities.tensors import CPU, is_out_of_memory, on_device

_SECONDS_WORTH_SAVING = 1.0
_SLOW_READING = (
    "Reading the Dataset took longer than the model. If it can be read in other processes, as by a DataLoader, set "
    "`workers` to a few."
)


@dataclass(frozen=True, eq=False)
class _Loaded:
    """A batch as read from the data. It has no inputs if all that is needed was kept by an earlier sweep."""

    samples: Array
    inputs: Inputs | None
    digests: list[bytes]
    extras: list[Any]


@dataclass(eq=False)
class _Served:
    """A pass under way. It has an `error` once its `update` has raised one."""

    request: Pass
    merger: Merger
    error: Exception | None = None


class _KeptTensors:
    """The tensors that passes asked to keep, by data set and batch. Their order in memory is kept too."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._is_channels_last: dict[tuple[Data, bytes], dict[str, bool]] = {}

    def keys_of(self, data: Data, samples: Array) -> set[str]:
        return set(self._is_channels_last.get((data, samples.tobytes()), ()))

    def put(self, data: Data, samples: Array, key: str, tensor: Tensor) -> None:
        place = (data, samples.tobytes())
        is_channels_last = tensor.ndim == 4 and tensor.movedim(1, -1).is_contiguous()
        self._is_channels_last.setdefault(place, {})[key] = is_channels_last
        self._spool.put((place, key), tensor.movedim(1, -1) if is_channels_last else tensor)

    def get(self, data: Data, samples: Array, key: str) -> Tensor:
        place = (data, samples.tobytes())
        tensor = self._spool.get((place, key))
        return tensor.movedim(-1, 1) if self._is_channels_last[place][key] else tensor


class Sweeper:
    """Reads batches, has them traced once, and hands them to each pass."""

    def __init__(
        self, source: Source, batch_size: int, workers: int, progress: Progress, resources: ExitStack, notes: list[str]
    ) -> None:
        self._workers = workers
        self._notes = notes
        self._source = source
        self._batch_size = batch_size
        self._most_samples = batch_size
        self._progress = progress
        self._resources = resources
        self._room = Room.on(source.device)
        self._kept = _KeptTensors(self._new_spool())
        self.digests: dict[Data, dict[int, bytes]] = {}
        """The digest of every input that was read, by data set and sample."""

    def sweep(
        self, passes: Sequence[Pass], title: str, later_samples: int, *, keeps_going: bool = False
    ) -> list[State | Exception]:
        """The merged state of each pass. They are all over the same data, and `later_samples` are known to follow.

        With `keeps_going`, a pass whose `update` raises gets that error for its state, and the others go on.
        """
        data = passes[0].data
        needs = Needs.union(request.needs for request in passes)
        batches = self._own_batches(passes)
        served = [_Served(request, Merger(self._new_spool)) for request in passes]
        new_digests: dict[int, bytes] = {}
        start = time.perf_counter()
        working = 0.0
        with self._progress.bar(title, sum(map(len, batches)), later_samples // processes.world_size()) as advance:
            for loaded in self._loaded(passes, batches, needs):
                arrival = time.perf_counter()
                self._serve(loaded, dict(zip(served, loaded.extras, strict=True)))
                for own in served:
                    if own.error and not keeps_going:
                        raise own.error
                new_digests.update(zip(loaded.samples.tolist(), loaded.digests, strict=False))
                advance(len(loaded.samples))
                working += time.perf_counter() - arrival
        total = time.perf_counter() - start
        self._suggest_workers(data, total - working, total)
        for own in served:
            own.error = processes.agreed(own.error)
        for of_one_process in processes.gather(new_digests):
            self.digests.setdefault(data, {}).update(of_one_process)
        return [own.error or own.merger.merged(self._source.device) for own in served]

    def _serve(self, loaded: _Loaded, extras: dict[_Served, Any]) -> None:
        """Hand a batch to each pass, with its extra. If memory runs out, those that still wait get it in halves."""
        waiting = {own: extra for own, extra in extras.items() if own.error is None}
        count = len(loaded.samples)
        if waiting and count <= self._most_samples:
            try:
                self._update_each(loaded, waiting)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                if count == 1:
                    error.add_note("Not even a batch_size of 1 fits in memory. Use smaller inputs or a larger device.")
                    raise
                self._most_samples = (count + 1) // 2
                self._notes.append(f"Memory ran out, so batches were split. Set batch_size below {self._batch_size}.")
        if not waiting:
            return
        data = next(iter(waiting)).request.data
        for half in np.array_split(loaded.samples, 2):
            inputs = self._source.load(data, half)
            extras = {own: own.request.load(half) if own.request.load else None for own in waiting}
            self._serve(_Loaded(half, inputs, digests(inputs), []), extras)

    def _update_each(self, loaded: _Loaded, waiting: dict[_Served, Any]) -> None:
        """Each pass leaves `waiting` once it has had the batch."""
        requests = [own.request for own in waiting]
        data = requests[0].data
        trace = self._trace(data, loaded, Needs.union(request.needs for request in requests))
        self._keep(data, loaded.samples, trace, Needs.union(own.needs for own in requests if own.keep))
        for own, extra in list(waiting.items()):
            is_merging = False
            try:
                contributions = own.request.update(Batch(trace, data, loaded.samples, loaded.inputs, extra))
                is_merging = True
                own.merger.add(contributions, loaded.samples)
            except Exception as error:
                if is_out_of_memory(error) and len(loaded.samples) > 1 and not is_merging:
                    raise
                own.error = error  # part of the batch may be merged, so it cannot be tried again
            del waiting[own]

    def _own_batches(self, passes: Sequence[Pass]) -> list[Array]:
        """This process's share: whole batches, none padded or repeated."""
        is_wanted = np.zeros(len(passes[0].data), bool)
        for request in passes:
            is_wanted[slice(None) if request.only is None else request.only] = True
        samples = np.flatnonzero(is_wanted)
        lengths = self._source.lengths(passes[0].data)
        if lengths is not None:  # from the longest down, so that a lack of memory shows at once
            samples = samples[np.argsort(-lengths[samples], kind="stable")]
        starts = range(0, len(samples), self._batch_size)
        batches = [np.sort(samples[start : start + self._batch_size]) for start in starts]
        return batches[processes.rank() :: processes.world_size()]

    def _loaded(self, passes: Sequence[Pass], batches: Sequence[Array], needs: Needs) -> Iterator[_Loaded]:
        data = passes[0].data
        reads_inputs = any(request.inputs for request in passes)
        if reads_inputs and not isinstance(self._source, LiveSource):
            raise InputError("A metric asked for the inputs, and this run has only saved activations. Give the model.")

        def is_kept(samples: Array) -> bool:
            return not reads_inputs and needs.keys <= self._kept.keys_of(data, samples)

        def extras_of(samples: Array) -> list[Any]:
            loads = {id(request.load): request.load for request in passes}  # passes may share one
            extras = {key: load(samples) if load else None for key, load in loads.items()}
            return [extras[id(request.load)] for request in passes]

        are_kept = list(map(is_kept, batches))
        unread = [samples for samples, kept in zip(batches, are_kept, strict=True) if not kept]
        read = read_ahead(self._source, data, unread, self._workers)
        has_extras = any(request.load for request in passes)
        extras = in_threads(extras_of, batches, free_threads(data, self._source.device) if has_extras else 0)
        for samples, kept in zip(batches, are_kept, strict=True):
            inputs, contents = (None, []) if kept else next(read)
            yield _Loaded(samples, inputs, contents, next(extras))

    def _suggest_workers(self, data: Data, waiting: float, total: float) -> None:
        if data.is_dataset and not self._workers and waiting > max(total / 2, _SECONDS_WORTH_SAVING):
            self._notes.append(_SLOW_READING)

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
        return on_device(data.labels_at(samples), CPU)

    def _keep(self, data: Data, samples: Array, trace: Trace, needs: Needs) -> None:
        keys = needs.keys
        if self._room.device == CPU:  # a copy would be no faster than the data's own arrays
            keys -= {layer.site.key for layer in needs.layers if self._source.has_at_hand(data, layer)}
        if keys:
            for key in ((keys | {MASK}) & trace.tensors.keys()) - self._kept.keys_of(data, samples):
                self._kept.put(data, samples, key, trace.tensors[key])

    def _new_spool(self) -> Spool:
        return self._resources.enter_context(closing(Spool(self._room)))
