"""How often each verdict finds something where there is nothing, and how often it finds a planted effect.

    python benchmarks/calibration.py [--trials 200 200 50] [--first-seed 1000000] [--worlds parts ...]

`--trials` is for 30, 300 and 5,000 samples. Each runs with one concept and with 20. A score with a verdict for each
concept has a false finding if any concept has one. The worlds are in the files *worlds.py.
"""

import argparse
import multiprocessing
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import audit_worlds  # noqa: F401 (adds its worlds)
import dictionary_worlds  # noqa: F401
import numpy as np
import torch
from worlds import WORLDS, Trial

SAMPLES = (30, 300, 5000)
CONCEPTS = (1, 20)
PLANTED_SAMPLES = 300

Row: TypeAlias = tuple[str, str, str]
"""A metric, a score and a variant of the world."""


def findings(world: str, trial: Trial) -> dict[Row, bool]:
    """Whether each score that gets a verdict was found to beat chance."""
    torch.set_num_threads(1)
    found: dict[Row, bool] = {}
    with torch.random.fork_rng([]):
        for variant, results in WORLDS[world](trial):
            for result in results:
                score, _, concept = result.score.partition("/")
                is_other_concept = trial.planted and concept not in ("", "0")
                if result.verdict is not None and not is_other_concept:
                    row = (result.metric, score, variant)
                    found[row] = found.get(row, False) or bool(result.beats_baseline)
    return found


def rates(trials: Iterable[dict[Row, bool]]) -> dict[Row, float]:
    trials = list(trials)
    rows = dict.fromkeys(row for trial in trials for row in trial)
    return {row: float(np.mean([trial.get(row, False) for trial in trials])) for row in rows}


def table_of(world: str, trials: Sequence[int], seeds: range, processes: int) -> list[str]:
    columns = [(samples, count, False) for samples, count in zip(SAMPLES, trials, strict=True)]
    columns.append((PLANTED_SAMPLES, max(trials[1] // 4, 1), True))
    cells: dict[Row, dict[tuple[int, bool], list[str]]] = defaultdict(lambda: defaultdict(list))
    with multiprocessing.get_context("fork").Pool(processes) as pool:
        for samples, count, planted in columns:
            for concepts in CONCEPTS:
                jobs = [(world, Trial(samples, concepts, planted, seed)) for seed in seeds[:count]]
                for row, rate in rates(pool.starmap(findings, jobs)).items():
                    cells[row][samples, planted].append(f"{100 * rate:.0f}")
    lines = []
    for (metric, score, variant), by_column in cells.items():
        figures = [" / ".join(by_column[samples, planted]) for samples, _, planted in columns]
        lines.append(f"| `{metric}` | {score} | {variant} | {' | '.join(figures)} |")
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, nargs=3, default=[200, 200, 50])
    parser.add_argument("--first-seed", type=int, default=1_000_000)
    parser.add_argument("--worlds", nargs="+", choices=list(WORLDS), default=list(WORLDS))
    parser.add_argument("--processes", type=int, default=multiprocessing.cpu_count())
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + max(arguments.trials))
    print("| Metric | Score | Variant | False, n = 30 | False, n = 300 | False, n = 5,000 | Found, n = 300 |")
    print("|---|---|---|---|---|---|---|")
    for world in arguments.worlds:
        print("\n".join(table_of(world, arguments.trials, seeds, arguments.processes)), flush=True)


if __name__ == "__main__":
    main()
