"""Progress bars on stderr, for a terminal or a notebook; and anywhere, how long a long run will take."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import rich.progress
from rich.console import Console

from conceptgauge.engine import processes

_SECONDS_TO_JUDGE = 3
_LONG_SECONDS = 30


class Progress:
    """The bars and notices of one run. Only the first process shows them."""

    def __init__(self, enabled: bool) -> None:
        self._console = Console(stderr=True)
        self._speaks = enabled and processes.rank() == 0
        self._draws = self._speaks and (self._console.is_terminal or self._console.is_jupyter)

    @contextmanager
    def bar(self, title: str, total: int, later: int = 0) -> Iterator[Callable[[int], None]]:
        """Yields a function that advances the bar. `later` counts the steps of this kind that are known to follow."""
        forecast = _Forecast(total, later)
        columns = (
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(),
            rich.progress.MofNCompleteColumn(),
            rich.progress.TimeRemainingColumn(),
        )

        def announce(steps: int) -> None:
            if self._speaks and (text := forecast.after(steps)):
                self._console.print(f"{title}: {text}", markup=False, highlight=False, soft_wrap=True)

        if not self._draws:
            yield announce
            return
        with rich.progress.Progress(*columns, console=self._console, transient=True, refresh_per_second=4) as display:
            task = display.add_task(title, total=total)

            def advance(steps: int) -> None:
                display.advance(task, steps)
                announce(steps)

            yield advance


class _Forecast:
    """Goes by the steps of the first seconds. The very first is left out, since it warms caches up."""

    def __init__(self, total: int, later: int) -> None:
        self._left = total
        self._later = later
        self._start: float | None = None
        self._timed = 0
        self._is_made = False

    def after(self, steps: int) -> str | None:
        """A sentence, once, if there is long to go."""
        self._left -= steps
        if self._start is None:
            self._start = time.perf_counter()
            return None
        self._timed += steps
        seconds = time.perf_counter() - self._start
        if self._is_made or seconds < _SECONDS_TO_JUDGE:
            return None
        self._is_made = True
        own, whole = (seconds / self._timed * left for left in (self._left, self._left + self._later))
        if whole < _LONG_SECONDS:
            return None
        if not self._later:
            return f"about {_roughly(own)} to go."
        return f"about {_roughly(own)} to go. The whole run takes {_roughly(whole)} or more."


def _roughly(seconds: float) -> str:
    if seconds < 100:
        return f"{max(round(seconds, -1), 10):.0f} seconds"
    if seconds < 100 * 60:
        return f"{seconds / 60:.0f} minutes"
    return f"{seconds / 3600:.1f} hours"
