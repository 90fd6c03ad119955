"""Advances all metrics together, so that requests for the same data share one sweep."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from conceptgauge.data.dataset import Data
from conceptgauge.engine.passes import Pass, Steps
from conceptgauge.engine.state import State
from conceptgauge.errors import InputError

T = TypeVar("T")


@dataclass(eq=False)
class _Task:
    steps: Steps[Any]
    waits_for: "Pass | list[_Task] | None" = None
    reply: Any = None
    done: bool = False
    result: Any = None


class Scheduler:
    """`lateness` orders data sets. The evaluated data is the latest, so that all metrics are ready for it at once."""

    def __init__(self, sweep: Callable[[Sequence[Pass]], Sequence[State]], lateness: Callable[[Data], int]) -> None:
        self._sweep, self._lateness = sweep, lateness
        self._open: list[_Task] = []
        self._shared: dict[Hashable, _Task] = {}

    def together(self, parts: Iterable[Steps[T]]) -> Steps[list[T]]:
        """Run several computations side by side."""
        tasks = [self._start(steps) for steps in parts]
        yield tasks
        return [task.result for task in tasks]

    def once(self, key: Hashable, make: Callable[[], Steps[T]]) -> Steps[T]:
        """A computation that runs once, however many ask for it under this key."""
        if key not in self._shared:
            self._shared[key] = self._start(make())
        task = self._shared[key]
        yield [task]
        result: T = task.result
        return result

    def execute(self, steps: Steps[T]) -> T:
        root = self._start(steps)
        while True:
            self._advance_all()
            if root.done:
                result: T = root.result
                return result
            requests = {task: task.waits_for for task in self._open if isinstance(task.waits_for, Pass)}
            if not requests:
                raise InputError("Some metrics wait for each other's results. Check their `ranking` options.")
            data = min((request.data for request in requests.values()), key=self._lateness)
            served = {task: request for task, request in requests.items() if request.data is data}
            for task, state in zip(served, self._sweep(list(served.values())), strict=True):
                task.waits_for, task.reply = None, state

    def _start(self, steps: Steps[Any]) -> _Task:
        self._open.append(_Task(steps))
        return self._open[-1]

    def _advance_all(self) -> None:
        while ready := [task for task in self._open if _is_ready(task)]:
            for task in ready:
                reply, task.reply = task.reply, None
                try:
                    task.waits_for = task.steps.send(reply)
                except StopIteration as end:
                    task.done, task.result = True, end.value
                    self._open.remove(task)
                else:
                    if not isinstance(task.waits_for, Pass | list):
                        raise InputError(f"A metric must yield a Pass; it yielded {type(task.waits_for).__name__}.")


def _is_ready(task: _Task) -> bool:
    return task.waits_for is None or (isinstance(task.waits_for, list) and all(other.done for other in task.waits_for))


def at_once(result: T) -> Steps[T]:
    """Steps that need no pass."""
    yield from ()
    return result
