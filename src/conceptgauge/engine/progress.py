"""Progress bars on stderr, for a terminal or a notebook."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import rich.progress
from rich.console import Console

from conceptgauge.engine import processes


class Progress:
    def __init__(self, enabled: bool) -> None:
        self._console = Console(stderr=True)
        self._enabled = enabled and processes.rank() == 0 and (self._console.is_terminal or self._console.is_jupyter)

    @contextmanager
    def bar(self, title: str, total: int) -> Iterator[Callable[[int], None]]:
        """Yields a function that advances the bar."""
        if not self._enabled:
            yield lambda _: None
            return
        columns = (
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(),
            rich.progress.MofNCompleteColumn(),
            rich.progress.TimeRemainingColumn(),
        )
        with rich.progress.Progress(*columns, console=self._console, transient=True, refresh_per_second=4) as display:
            task = display.add_task(title, total=total)
            yield lambda steps: display.advance(task, steps)
