"""`Work`: sharing computations between metrics and between processes."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any, TypeVar

import torch
from torch import nn

from conceptgauge.engine import processes
from conceptgauge.engine.passes import Steps
from conceptgauge.engine.progress import Progress
from conceptgauge.engine.scheduler import Scheduler
from conceptgauge.models.borrowed_state import borrowed

T = TypeVar("T")


class Work:
    """How a run shares its work, as `context.work`.

    A key must hold everything that the result depends on, since any metric that asks under it gets that result.
    """

    def __init__(self, scheduler: Scheduler, progress: Progress, resources: ExitStack, device: torch.device) -> None:
        self._scheduler = scheduler
        self._progress = progress
        self._resources = resources
        self._device = device
        self._memory: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], Steps[T]]) -> Steps[T]:
        """The result of the steps that `make` gives. They run once, however many ask under this key."""
        return self._scheduler.once(key, make)

    def remembered(self, key: Hashable, make: Callable[[], T]) -> T:
        """The same for a value that needs no pass."""
        if key not in self._memory:
            self._memory[key] = make()
        value: T = self._memory[key]
        return value

    def finish(self, steps: Steps[T], *, keeps_going: bool = False) -> T:
        """Run steps to their end now. Within a metric, `yield from` is better: it shares passes with the others.

        With `keeps_going`, an error in or after a pass stops only the steps that depend on the failed ones.
        """
        return self._scheduler.finish(steps, keeps_going=keeps_going)

    def progress(self, title: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
        """A block with a progress bar. It gives a function that advances the bar."""
        return self._progress.bar(title, total)

    def split(self, title: str, jobs: Sequence[T], *, totals: Sequence[Any]) -> Iterator[T]:
        """This process's share of the jobs. After the last, each of `totals` becomes its sum over the processes."""
        own_jobs = jobs[processes.rank() :: processes.world_size()]
        with self.progress(title, len(own_jobs)) as advance:
            for job in own_jobs:
                yield job
                advance(1)
        for total in totals:
            processes.add_up(torch.as_tensor(total))

    def borrow(self, module: nn.Module) -> None:
        """Hold a user's module frozen, in evaluation mode and on the run's device, until the run ends."""
        self._resources.enter_context(borrowed(module, self._device))
