"""One sweep over a data set, serving every pass that waits for it."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from conceptgauge.arrays import Array
from conceptgauge.data.dataset import Data
from conceptgauge.data.inputs import Inputs, collate, digests
from conceptgauge.engine import processes
from conceptgauge.engine.cache import CachedNetwork
from conceptgauge.engine.passes import Batch, Pass
from conceptgauge.engine.progress import Progress
from conceptgauge.engine.spool import Spool
from conceptgauge.engine.state import Merger, State
from conceptgauge.errors import InputError, listing
from conceptgauge.models.network import Network
from conceptgauge.models.trace import MASK, Needs, Trace

T = TypeVar("T")
_NUMPY_CARRIERS = {torch.bfloat16: torch.int16}  # NumPy has no bfloat16


def load_inputs(data: Data, samples: Array) -> Inputs:
    items = [data.item(sample) for sample in samples.tolist()]
    try:
        return collate(items)
    except InputError as error:
        raise InputError(f"{error} (Among {listing(map(data.id, samples.tolist()), 3)}.)") from error


@dataclass(frozen=True, eq=False)
class _Loaded:
    samples: Array
    inputs: Inputs | None
    contents: list[bytes] | None
    extras: list[Any]


class Sweeper:
    def __init__(
        self,
        network: Network,
        cached: CachedNetwork,
        batch_size: int,
        progress: Progress,
        new_spool: Callable[[], Spool],
    ) -> None:
        self._network, self._cached, self._batch_size = network, cached, batch_size
        self._progress, self._new_spool = progress, new_spool
        self._store = new_spool()
        self._stored: dict[tuple[Data, bytes], dict[str, tuple[int, torch.dtype, bool]]] = {}
        self._entries = 0
        self.contents: dict[Data, dict[int, bytes]] = {}
        """The digest of every input that was read, by data set and sample."""

    def sweep(self, passes: Sequence[Pass], title: str) -> list[State]:
        data = passes[0].data
        needs = Needs.union(request.needs for request in passes)
        kept = Needs.union(request.needs for request in passes if request.keep).keys
        wanted = [np.arange(len(data)) if request.only is None else request.only for request in passes]
        samples = np.unique(np.concatenate(wanted))
        batches = [samples[start : start + self._batch_size] for start in range(0, len(samples), self._batch_size)]
        own = batches[processes.rank() :: processes.world_size()]  # whole batches, none padded or repeated

        def load(batch: Array) -> _Loaded:
            stored = self._stored.get((data, batch.tobytes()), ())
            needed = any(request.inputs for request in passes) or needs.without(stored).keys
            inputs = load_inputs(data, batch) if needed else None
            extras = [request.load(batch) if request.load else None for request in passes]
            return _Loaded(batch, inputs, None if inputs is None else digests(inputs), extras)

        mergers, contents = [Merger(self._new_spool) for _ in passes], dict[int, bytes]()
        with self._progress.bar(title, sum(map(len, own))) as advance:
            for loaded in _read_ahead(load, own, 0 if data.is_dataset else self._readers()):
                trace = self._trace(data, loaded, needs, kept)
                for request, merger, extra in zip(passes, mergers, loaded.extras, strict=True):
                    merger.add(request.update(Batch(data, loaded.samples, trace, loaded.inputs, extra)), loaded.samples)
                contents.update(zip(loaded.samples.tolist(), loaded.contents or (), strict=False))
                advance(len(loaded.samples))
        for found in processes.gather(contents):
            self.contents.setdefault(data, {}).update(found)
        return [merger.merged() for merger in mergers]

    def _readers(self) -> int:
        """Threads that decode ahead of the model. On a CPU they get only the cores that the model leaves free."""
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        cores //= int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        return int(
            np.clip(cores - torch.get_num_threads(), 0, 2)
            if self._network.device.type == "cpu"
            else np.clip(cores, 1, 8)
        )

    def _trace(self, data: Data, loaded: _Loaded, needs: Needs, kept: set[str]) -> Trace:
        place = (data, loaded.samples.tobytes())
        stored = self._stored.get(place, {})
        tensors = {key: self._read(*stored[key]) for key in (needs.keys | {MASK}) & stored.keys()}
        missing = needs.without(tensors)
        if missing.keys:
            assert loaded.inputs is not None
            by_label = any(gradient.target == "given" for gradient in missing.gradients)
            given = torch.as_tensor(data.labels_at(loaded.samples)) if by_label else None
            fresh = self._cached.trace(loaded.inputs, missing, given, loaded.contents)
            check_finite(fresh, missing, data, loaded.samples)
            tensors |= fresh.tensors
        for key in ((kept | {MASK}) & tensors.keys()) - stored.keys() if kept else ():
            self._stored.setdefault(place, stored)[key] = self._write(tensors[key])
        return Trace(tensors, self._network.layout)

    def _write(self, tensor: Tensor) -> tuple[int, torch.dtype, bool]:
        moved = tensor.ndim == 4 and tensor.movedim(1, -1).is_contiguous()
        plain = (tensor.movedim(1, -1) if moved else tensor).cpu()
        self._entries += 1
        self._store.put(self._entries, plain.view(_NUMPY_CARRIERS.get(plain.dtype, plain.dtype)).numpy())
        return self._entries, tensor.dtype, moved

    def _read(self, entry: int, dtype: torch.dtype, moved: bool) -> Tensor:
        tensor = torch.from_numpy(self._store.get(entry)).view(dtype).to(self._network.device)
        return tensor.movedim(-1, 1) if moved else tensor


def check_finite(trace: Trace, needs: Needs, data: Data, samples: Array) -> None:
    """Stop at NaN or infinity, naming the samples: leaving them in would give a plausible wrong score."""
    parts = {str(site): trace.features(site).total() for site in needs.sites}
    parts |= {f"the gradient at {gradient.site}": trace.gradient(gradient).total() for gradient in needs.gradients}
    parts |= {"the model's output": trace.outputs} if needs.outputs else {}
    for name, values in parts.items():
        broken = ~values.isfinite().all(1).cpu().numpy()
        if broken.any():
            names = listing(map(data.id, samples[broken].tolist()))
            raise InputError(f"There is NaN or infinity in {name} for {names}. Mend those inputs or leave them out.")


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
