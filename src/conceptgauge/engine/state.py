"""What a metric takes from a batch. Each kind merges in a way that ignores batch size and process count."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from conceptgauge.arrays import Array, as_array
from conceptgauge.engine import processes
from conceptgauge.engine.leaders import NOBODY, Leaders
from conceptgauge.engine.spool import Spool
from conceptgauge.errors import InputError
from conceptgauge.models.layout import Features

_VALUES_ON_DEVICE = 2**22


class Collector(ABC):
    """Merges the contributions under one name."""

    @abstractmethod
    def add(self, contribution: Any, samples: Array) -> None: ...

    @abstractmethod
    def merged(self) -> Any:
        """The state over all ranks. Every rank calls this, in the same order."""


@dataclass(frozen=True, eq=False)
class Sum:
    """Values that are added up over the batches, in int64 or float64. The merged state is an array.

    Args:
        values: A number, or an array of the same shape in every batch.
        at: Index arrays, one for each axis: add the values only at those places.
        shape: With `at`, the shape of the whole array.

    Examples:
        >>> def update(self, batch):
        ...     return {"positives": cg.Sum((batch.scores > 0).sum(0))}
    """

    values: Tensor | Array | float
    at: tuple[Tensor | Array, ...] | None = None
    shape: tuple[int, ...] | None = None


@dataclass(frozen=True, eq=False)
class Rows:
    """`values` with one row for each sample of the batch. The merged state is an array in the order of the data.

    The rows of a SciPy sparse array stay sparse.

    Examples:
        >>> def update(self, batch):
        ...     return {"strongest": cg.Rows(batch.scores.argmax(1))}
    """

    values: Any


@dataclass(frozen=True, eq=False)
class Largest:
    """The `count` largest of each row of `values`. The merged state is rows x count, in falling order.

    Examples:
        >>> def update(batch):
        ...     return {"tail": cg.core.Largest(encoder.scores(batch).T, 10)}
    """

    values: Tensor
    count: int


@dataclass(frozen=True, eq=False)
class Best:
    """For each column of `scores` (samples x columns), the `count` top samples, with their `payload` rows.

    `payload` is samples x columns x anything; or a function from the rows and the columns of the winners to theirs,
    which saves making the others. With `groups`, one for each sample, only a group's top sample takes a place.

    The merged state is (samples, scores, payloads), each starting count x columns. Ties go to the earlier sample.
    A score of minus infinity takes no place, and a place that stays empty has the sample -1.

    Examples:
        >>> def update(batch):
        ...     return {"top": cg.core.Best(encoder.scores(batch), encoder.maps(batch), 5)}
    """

    scores: Tensor
    payload: Tensor | Callable[[Tensor, Tensor], Tensor]
    count: int
    groups: Array | None = field(default=None, kw_only=True)


@dataclass(frozen=True, eq=False)
class Spooled:
    """Each sample's `features` without padding, kept on disk. The merged state is a `Spool`, by sample.

    `keep` marks the batch's samples to store. Default: all.

    Examples:
        >>> def update(batch):
        ...     return {"codes": cg.core.Spooled(encoder.codes(batch))}
    """

    features: Features
    keep: Array | None = None


Contribution: TypeAlias = Sum | Rows | Largest | Best | Spooled
State: TypeAlias = Mapping[str, Any]


class _SumCollector(Collector):
    total: Tensor | None = None

    def add(self, contribution: Sum, samples: Array) -> None:
        values = contribution.values
        if not isinstance(values, Tensor) or values.device.type == "mps":  # which has no float64
            values = torch.as_tensor(as_array(values))
        values = values.detach().double() if values.is_floating_point() else values.long()
        if self.total is None:
            self.total = values.new_zeros(contribution.shape or values.shape)
        values = values.to(self.total.device)
        if contribution.at is None:
            self.total += values
        else:
            places = tuple(torch.as_tensor(index, device=values.device) for index in contribution.at)
            self.total.index_put_(places, values, accumulate=True)

    def merged(self) -> Array:
        forms = processes.gather(None if self.total is None else (self.total.shape, self.total.dtype))
        shape, dtype = next(form for form in forms if form)
        total = torch.zeros(shape, dtype=dtype) if self.total is None else self.total.cpu()
        processes.add_up(total)
        return total.numpy()


class _RowsCollector(Collector):
    def __init__(self) -> None:
        self.parts: list[tuple[Array, Any]] = []
        self._on_device: list[tuple[Array, Tensor]] = []

    def add(self, contribution: Rows, samples: Array) -> None:
        rows = contribution.values
        is_on_device = isinstance(rows, Tensor) and rows.device.type != "cpu"
        if not is_on_device and not sparse.issparse(rows):
            rows = as_array(rows)
        if rows.shape[:1] != samples.shape:
            raise InputError(
                f"Rows needs one row for each of the batch's {len(samples)} samples; got shape {tuple(rows.shape)}."
            )
        # They are copied, since a view would keep its whole batch alive.
        if not is_on_device:
            self.parts.append((samples, rows.copy()))
            return
        self._on_device.append((samples, rows.detach().clone()))
        if len(self._on_device) * rows.numel() > _VALUES_ON_DEVICE:
            self._fetch()

    def _fetch(self) -> None:
        """Many batches at once, since each fetch waits for the device."""
        self.parts += [(samples, as_array(rows)) for samples, rows in self._on_device]
        self._on_device = []

    def merged(self) -> Any:
        self._fetch()
        parts = sorted((part for parts in processes.gather(self.parts) for part in parts), key=lambda part: part[0][0])
        samples = np.concatenate([samples for samples, _ in parts])
        blocks = [rows for _, rows in parts]
        joined = sparse.vstack(blocks, format="csr") if sparse.issparse(blocks[0]) else np.concatenate(blocks)
        if (np.diff(samples) < 0).any():  # texts were batched by length
            return joined[np.argsort(samples)]
        return joined


class _LargestCollector(Collector):
    def __init__(self) -> None:
        self.parts: list[Tensor] = []
        self.count = 0

    def add(self, contribution: Largest, samples: Array) -> None:
        self.count = contribution.count
        width = contribution.values.shape[1]
        self.parts.append(contribution.values.topk(min(self.count, width), sorted=False).values)
        if sum(part.shape[1] for part in self.parts) > 2 * self.count:
            self.parts = [torch.cat(self.parts, dim=1).topk(self.count, sorted=False).values]

    def merged(self) -> Array:
        ranks = processes.gather(([part.cpu() for part in self.parts], self.count))
        values = torch.cat([part for parts, _ in ranks for part in parts], dim=1)
        return values.topk(min(max(count for _, count in ranks), values.shape[1])).values.numpy()


class _BestCollector(Collector):
    leaders: Leaders | None = None

    def add(self, contribution: Best, samples: Array) -> None:
        payload = contribution.payload

        def payloads_of(rows: Array, columns: Array) -> Array:
            places = [torch.as_tensor(index, device=contribution.scores.device) for index in (rows, columns)]
            return as_array(payload(*places) if callable(payload) else payload[*places])

        scores = as_array(contribution.scores)
        if self.leaders is None:
            first = np.zeros(1, np.int64)
            self.leaders = Leaders.empty(contribution.count, scores, payloads_of(first, first))
        groups = samples if contribution.groups is None else contribution.groups
        self.leaders.admit(samples[:, None], groups[:, None], scores, payloads_of)

    def merged(self) -> tuple[Array, ...]:
        leaders, *others = (part for part in processes.gather(self.leaders) if part is not None)
        for other in others:
            leaders.join(other)
        places = int((leaders.samples != NOBODY).any(axis=1).sum())
        return leaders.samples[:places], leaders.scores[:places], leaders.payloads[:places]


class _SpoolCollector(Collector):
    def __init__(self, spool: Spool) -> None:
        self.spool = spool

    def add(self, contribution: Spooled, samples: Array) -> None:
        values, mask = contribution.features.values.cpu(), contribution.features.mask
        for row, sample in enumerate(samples.tolist()):
            if contribution.keep is None or contribution.keep[row]:
                self.spool.put(sample, (values[row] if mask is None else values[row][mask[row].cpu()]).numpy())

    def merged(self) -> Spool:
        self.spool.share()
        return self.spool


class Merger:
    """Merges what one `update` function returns, batch by batch."""

    def __init__(self, new_spool: Callable[[], Spool]) -> None:
        self._makers: dict[str, Callable[[], Collector]] = {
            "Sum": _SumCollector,
            "Rows": _RowsCollector,
            "Largest": _LargestCollector,
            "Best": _BestCollector,
            "Spooled": lambda: _SpoolCollector(new_spool()),
        }
        self._kinds: dict[str, str] = {}
        self._collectors: dict[str, Collector] = {}

    def add(self, contributions: Mapping[str, Contribution], samples: Array) -> None:
        for name, contribution in contributions.items():
            if not isinstance(contribution, Contribution):
                raise InputError(f"update must give Sum or Rows; {name!r} is {type(contribution).__name__}.")
            self._collector(name, type(contribution).__name__).add(contribution, samples)

    def merged(self) -> State:
        kinds = {name: kind for kinds in processes.gather(self._kinds) for name, kind in kinds.items()}
        return {name: self._collector(name, kind).merged() for name, kind in sorted(kinds.items())}

    def _collector(self, name: str, kind: str) -> Collector:
        if name not in self._collectors:
            self._kinds[name], self._collectors[name] = kind, self._makers[kind]()
        return self._collectors[name]
