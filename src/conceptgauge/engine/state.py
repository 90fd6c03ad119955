"""What a metric takes from a batch. Each kind merges in a way that ignores batch size and process count."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from conceptgauge.engine import processes
from conceptgauge.engine.codes import SparseCodes
from conceptgauge.engine.spool import Spool
from conceptgauge.engine.top_samples import NOBODY, TopSamples
from conceptgauge.errors import InputError
from conceptgauge.models.layout import Features
from conceptgauge.utilities.arrays import Array, as_array
from conceptgauge.utilities.tensors import CPU, exact_dtype, on_device


class Collector(ABC):
    """Merges the contributions under one name."""

    @abstractmethod
    def add(self, contribution: Any, samples: Array) -> None:
        """Take in what one batch gave."""

    @abstractmethod
    def merged(self) -> Any:
        """The state over all ranks. Every rank calls this, in the same order."""


@dataclass(frozen=True, eq=False)
class Sum:
    """Values that are added up over the batches, in int64 or float64.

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
    """`values` with one row for each sample of the batch. They are joined in the order of the data.

    The rows of `SparseCodes` stay sparse, and are merged as such.

    Examples:
        >>> def update(self, batch):
        ...     return {"strongest": cg.Rows(batch.scores.argmax(1))}
    """

    values: Any


@dataclass(frozen=True, eq=False)
class Largest:
    """The `count` largest of each row of `values`. The merged state is rows x count, in falling order."""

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
    """Each sample's `features` without padding, kept for later. The merged state is a `Spool`, by sample.

    `keep` marks the batch's samples to store. Default: all.
    """

    features: Features
    keep: Array | None = None


Contribution: TypeAlias = Sum | Rows | Largest | Best | Spooled
"""What a pass's `update` may give under each name."""


class State(Mapping[str, Any]):
    """What a pass's updates gave, merged over batches and processes: by name, as NumPy arrays.

    Examples:
        >>> def mean_scores(context, encoder):
        ...     def update(batch):
        ...         return {"total": cg.Sum(encoder.scores(batch).sum(0))}
        ...     state = yield cg.core.Pass(context.data, update, encoder.needs)
        ...     return state.tensors["total"] / len(context.data)
    """

    def __init__(self, merged: Mapping[str, Any], device: torch.device) -> None:
        self._merged = merged
        self._device = device

    def __getitem__(self, name: str) -> Any:
        return _converted(self._merged[name], as_array)

    def __contains__(self, name: object) -> bool:
        return name in self._merged

    def __iter__(self) -> Iterator[str]:
        return iter(self._merged)

    def __len__(self) -> int:
        return len(self._merged)

    @cached_property
    def tensors(self) -> dict[str, Any]:
        """The same as tensors on the run's device, where a formula should stay."""
        return {name: self._on_device(merged) for name, merged in self._merged.items()}

    def _on_device(self, merged: Any) -> Any:
        if isinstance(merged, SparseCodes):
            return merged.to(self._device)
        return _converted(merged, lambda part: on_device(part, self._device))


def _converted(merged: Any, convert: Callable[[Any], Any]) -> Any:
    if isinstance(merged, tuple):
        return tuple(map(convert, merged))
    return convert(merged) if isinstance(merged, Tensor | np.ndarray) else merged


def _for_other_ranks(values: Any) -> Any:
    """On the CPU if other processes will read it."""
    return values.to(CPU) if isinstance(values, Tensor | SparseCodes) and processes.world_size() > 1 else values


class _SumCollector(Collector):
    total: Tensor | None = None

    def add(self, contribution: Sum, samples: Array) -> None:
        values = contribution.values
        if not isinstance(values, Tensor) or (
            values.is_floating_point() and exact_dtype(values.device) != torch.float64
        ):
            values = on_device(values, CPU)
        values = values.detach().double() if values.is_floating_point() else values.long()
        if self.total is None:
            self.total = values.new_zeros(contribution.shape or values.shape)
        values = values.to(self.total.device)
        if contribution.at is None:
            self.total += values
        else:
            places = tuple(on_device(index, values.device) for index in contribution.at)
            self.total.index_put_(places, values, accumulate=True)

    def merged(self) -> Tensor:
        forms = processes.gather(None if self.total is None else (self.total.shape, self.total.dtype))
        shape, dtype = next(form for form in forms if form)
        total = torch.zeros(shape, dtype=dtype) if self.total is None else _for_other_ranks(self.total)
        processes.add_up(total)
        return total


class _RowsCollector(Collector):
    def __init__(self) -> None:
        self.parts: list[tuple[Array, Any]] = []

    def add(self, contribution: Rows, samples: Array) -> None:
        rows = contribution.values
        if not isinstance(rows, Tensor | SparseCodes):
            rows = as_array(rows)
        if rows.shape[:1] != samples.shape:
            raise InputError(
                f"Rows needs one row for each of the batch's {len(samples)} samples; got shape {tuple(rows.shape)}."
            )
        # They are copied, since a view would keep its whole batch alive.
        if isinstance(rows, SparseCodes):
            rows = rows.with_values(rows.values.detach().clone())
        else:
            rows = rows.detach().clone() if isinstance(rows, Tensor) else rows.copy()
        self.parts.append((samples, rows))

    def merged(self) -> Any:
        ranks = processes.gather([(samples, _for_other_ranks(rows)) for samples, rows in self.parts])
        parts = sorted((part for parts in ranks for part in parts), key=lambda part: part[0][0])
        self.parts = []
        samples = np.concatenate([samples for samples, _ in parts])
        blocks = [rows for _, rows in parts]
        joined: Any
        if all(isinstance(rows, Tensor) for rows in blocks):
            joined = torch.cat(blocks)
        elif isinstance(blocks[0], SparseCodes):
            joined = SparseCodes.concatenate(blocks)
        else:
            joined = np.concatenate([as_array(rows) for rows in blocks])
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

    def merged(self) -> Tensor:
        ranks = processes.gather(([_for_other_ranks(part) for part in self.parts], self.count))
        values = torch.cat([part for parts, _ in ranks for part in parts], dim=1)
        return values.topk(min(max(count for _, count in ranks), values.shape[1])).values


class _BestCollector(Collector):
    top: TopSamples | None = None

    def add(self, contribution: Best, samples: Array) -> None:
        payload = contribution.payload
        scores = contribution.scores.detach()

        def payloads_of(rows: Tensor, columns: Tensor) -> Tensor:
            return payload(rows, columns) if callable(payload) else payload[rows, columns]

        if self.top is None:
            first = scores.new_zeros(1, dtype=torch.int64)
            self.top = TopSamples.empty(contribution.count, scores, payloads_of(first, first))
        groups = samples if contribution.groups is None else contribution.groups
        samples_there, groups_there = (on_device(own[:, None], scores.device) for own in (samples, groups))
        self.top.admit(samples_there, groups_there, scores, payloads_of)

    def merged(self) -> tuple[Tensor, ...]:
        own = self.top and TopSamples(*map(_for_other_ranks, vars(self.top).values()))
        top, *others = (part for part in processes.gather(own) if part is not None)
        for other in others:
            top.join(other)
        places = int((top.samples != NOBODY).any(1).sum())
        return top.samples[:places], top.scores[:places], top.payloads[:places]


class _SpoolCollector(Collector):
    def __init__(self, spool: Spool) -> None:
        self.spool = spool

    def add(self, contribution: Spooled, samples: Array) -> None:
        values, mask = contribution.features.values, contribution.features.mask
        if contribution.keep is not None and not contribution.keep.all():
            rows = on_device(np.flatnonzero(contribution.keep), values.device)
            samples, values, mask = samples[contribution.keep], values[rows], mask if mask is None else mask[rows]
        lengths = [values.shape[1]] * len(samples) if mask is None else mask.sum(1).tolist()
        if len(samples):
            self.spool.put_joined(samples.tolist(), Features(values, mask).valid(), lengths)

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
        """Take in what the function gave for one batch."""
        for name, contribution in contributions.items():
            if not isinstance(contribution, Contribution):
                raise InputError(f"update must give Sum or Rows; {name!r} is {type(contribution).__name__}.")
            self._collector(name, type(contribution).__name__).add(contribution, samples)

    def merged(self, device: torch.device) -> State:
        """The state over all ranks. Every rank calls this."""
        kinds = {name: kind for kinds in processes.gather(self._kinds) for name, kind in kinds.items()}
        return State({name: self._collector(name, kind).merged() for name, kind in sorted(kinds.items())}, device)

    def _collector(self, name: str, kind: str) -> Collector:
        if name not in self._collectors:
            self._kinds[name], self._collectors[name] = kind, self._makers[kind]()
        return self._collectors[name]
