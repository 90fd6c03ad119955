"""Timing contenders in turn, so that each ratio comes from one stretch of the machine's time."""

import statistics
import time
from collections.abc import Callable

Contenders = dict[str, Callable[[], object]]
HEADING = "| job | contender | seconds | x the first | range |\n|---|---|---|---|---|"


def print_ratios(
    job: str, contenders: Contenders, repeats: int, clock: Callable[[], float] = time.perf_counter
) -> None:
    """A row for each contender, with its median time and its median ratio to the first."""
    times: dict[str, list[float]] = {title: [] for title in contenders}
    for _ in range(repeats):
        for title, run in contenders.items():
            start = clock()
            run()
            times[title].append(clock() - start)
    of_first = next(iter(times.values()))
    for title, own in times.items():
        ratios = [seconds / first for seconds, first in zip(own, of_first, strict=True)]
        figures = f"{statistics.median(own):.2f} | {statistics.median(ratios):.2f}"
        print(f"| {job} | {title} | {figures} | {min(ratios):.2f} to {max(ratios):.2f} |", flush=True)
