"""Advances all metrics together, so that requests for the same data share one sweep."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

from conceptgauge.data.dataset import Data
from conceptgauge.engine import processes
from conceptgauge.engine.passes import Pass, Steps, as_steps
from conceptgauge.engine.state import State
from conceptgauge.errors import InputError

T = TypeVar("T")
Sweep: TypeAlias = Callable[[Sequence[Pass], bool], Sequence[State | Exception]]


@dataclass(eq=False)
class _Job:
    """A computation under way. It waits for a pass, or for other jobs, or is ready to go on."""

    steps: Steps[Any]
    request: Pass | None = None
    awaited: list["_Job"] = field(default_factory=list)
    reply: State | Exception | None = None
    is_started: bool = False
    is_done: bool = False
    result: Any = None
    error: Exception | None = None

    def outcome(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.result

    @property
    def is_ready(self) -> bool:
        return self.request is None and all(other.is_done for other in self.awaited)


def together(parts: Iterable[Steps[T]]) -> Steps[list[T]]:
    """Run several computations side by side, so that their passes share the model's work. Gives their results.

    Args:
        parts: Generators that yield passes.

    Examples:
        >>> def both(context, first_set, second_set):
        ...     first, second = yield from cg.core.together([first_set.fitted(), second_set.fitted()])
    """
    jobs = [_Job(steps) for steps in parts]
    yield jobs
    return [job.outcome() for job in jobs]


def attempts(parts: Iterable[Steps[T]]) -> Steps[list[T | Exception]]:
    """As `together`, but where the scheduler keeps going, a part that failed gives its error."""
    jobs = [_Job(steps) for steps in parts]
    yield jobs
    return [job.error or job.result for job in jobs]


class Scheduler:
    """`lateness` orders data sets. The evaluated data is the latest, so that all metrics are ready for it at once."""

    def __init__(self, sweep: Sweep, lateness: Callable[[Data], int]) -> None:
        self._sweep = sweep
        self._lateness = lateness
        self._keeps_going = False
        self._open: list[_Job] = []
        self._shared: dict[Hashable, tuple[_Job, object]] = {}

    def once(self, key: Hashable, make: Callable[[], Steps[T]]) -> Steps[T]:
        """The result of some steps, which run once for all who ask under this key."""
        if key not in self._shared:
            # Holding `make` keeps alive the objects whose ids are in the key.
            self._shared[key] = _Job(as_steps(make())), make
        job = self._shared[key][0]
        yield [job]
        result: T = job.outcome()
        return result

    def finish(self, steps: Steps[T], *, keeps_going: bool = False) -> T:
        """Serve passes until the steps have ended, and give their result.

        An error ends everything at once. With `keeps_going`, one that comes after the first pass has begun is raised
        only in the steps that wait for the failed ones, and those may catch it.
        """
        self._keeps_going = False
        root = _Job(steps)
        self._start(root)
        self._advance_ready_jobs()
        self._keeps_going = keeps_going
        while not root.is_done:
            self._serve_earliest_data()
            self._advance_ready_jobs()
        result: T = root.outcome()
        return result

    def _start(self, job: _Job) -> None:
        if not job.is_started:
            job.is_started = True
            self._open.append(job)

    def _serve_earliest_data(self) -> None:
        requests = {job: job.request for job in self._open if job.request is not None}
        if not requests:
            raise InputError("Some metrics wait for each other's results. Check their `ranking` options.")
        data = min((request.data for request in requests.values()), key=self._lateness)
        served = {job: request for job, request in requests.items() if request.data is data}
        for job, state in zip(served, self._sweep(list(served.values()), self._keeps_going), strict=True):
            job.request = None
            job.reply = state

    def _advance_ready_jobs(self) -> None:
        while ready := [job for job in self._open if job.is_ready]:
            for job in ready:
                self._advance(job)

    def _advance(self, job: _Job) -> None:
        reply, job.reply = job.reply, None
        wanted = None
        try:
            wanted = _checked(job.steps.throw(reply) if isinstance(reply, Exception) else job.steps.send(reply))
        except StopIteration as end:
            job.result = end.value
        except Exception as error:
            if not self._keeps_going:
                raise
            job.error = error
        if self._keeps_going:
            job.error = processes.agreed(job.error)
        if wanted is None or job.error is not None:
            job.is_done = True
            self._open.remove(job)
        elif isinstance(wanted, Pass):
            job.request = wanted
        else:
            job.awaited = wanted
            for other in wanted:
                self._start(other)


def _checked(wanted: Any) -> Pass | list[_Job]:
    if isinstance(wanted, Pass) or (isinstance(wanted, list) and all(isinstance(other, _Job) for other in wanted)):
        return wanted
    raise InputError(
        f"A metric must yield a Pass; it yielded {type(wanted).__name__}. Use `yield from` for other steps."
    )
