"""How often each verdict finds something where there is nothing, and how often it finds a planted effect.

    python benchmarks/calibration.py --worlds real_parts --trials 30 --details
    python benchmarks/calibration.py --trials 150 --first-seed 3000000 --save first.json
    python benchmarks/calibration.py --merge first.json second.json

The worlds are in worlds/. Seeds from 3,000,000 up are for the manual's table, so develop on lower ones.
"""

import argparse
import multiprocessing
import sys
import time
from pathlib import Path

import pandas as pd
import torch
from worlds import WORLDS

TRIALS_PER_PLANTED = 3
"""Power needs less precision than a rate near 5% does."""
ROW = ["world", "metric", "score", "variant"]
ALIKE = {"false": 0.03, "power": 0.15}
"""A metric's scores share a line of the table if their rates are this close."""


def run_trial(name: str, seed: int, planted: bool, samples: int | None) -> list[dict[str, object]]:
    """A record for each score and variant."""
    world = WORLDS[name]
    trial = world.trial(seed, planted, samples)
    about = {"world": name, "setting": world.setting(trial), "samples": trial.samples, "planted": planted, "seed": seed}
    records = []
    for (metric, score, variant), found in world.findings(trial).items():
        records.append(about | {"metric": metric, "score": score, "variant": variant, "found": found})
    return records


def run_world(name: str, seeds: range, samples: int | None, processes: int) -> pd.DataFrame:
    """The records of a trial for each seed, and of a planted trial for the first third of them."""
    jobs = [(name, seed, False, samples) for seed in seeds]
    jobs += [(name, seed, True, samples) for seed in seeds[: max(len(seeds) // TRIALS_PER_PLANTED, 1)]]
    started = time.process_time()
    if processes == 1:
        trials = [run_trial(*job) for job in jobs]
        print(f"{name}: {(time.process_time() - started) / len(jobs):.2f} CPU seconds a trial", file=sys.stderr)
    else:
        with multiprocessing.get_context("fork").Pool(processes) as pool:
            trials = pool.starmap(run_trial, jobs)
    return pd.DataFrame([record for records in trials for record in records])


def merged(files: list[Path]) -> pd.DataFrame:
    """The records of several runs. A trial that was run again counts once, as the last file has it."""
    records = pd.concat([pd.read_json(file, orient="split", dtype=False) for file in files], ignore_index=True)
    return records.drop_duplicates([*ROW, "samples", "planted", "seed"], keep="last")


def rates(records: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """The share of `false` findings with the number of `trials` behind it, and the `power`."""
    null, planted = records[~records["planted"]], records[records["planted"]]
    columns = {
        "false": null.groupby(by)["found"].mean(),
        "trials": null.groupby(by).size(),
        "power": planted.groupby(by)["found"].mean(),
    }
    return pd.DataFrame(columns).fillna({"trials": 0}).astype({"trials": int})


def percent(share: float) -> str:
    """Empty where there were no trials."""
    return "" if pd.isna(share) else f"{share:.0%}"


def span(values: pd.Series, form: str) -> str:
    """The lowest and the highest, or one of them if they read alike."""
    if values.isna().all():
        return ""
    low, high = format(values.min(), form), format(values.max(), form)
    return low if low == high else f"{low} to {high}"


def markdown(header: list[str], lines: list[list[str]]) -> str:
    """A table."""
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *lines])


def alike_scores(scores: pd.DataFrame) -> list[list[str]]:
    """The names of a metric's scores, in groups whose rates are all close."""
    groups: list[list[str]] = []
    for score in scores.index:
        for group in groups:
            together = scores.loc[[*group, score]]
            if not any(together[rate].max() - together[rate].min() > limit for rate, limit in ALIKE.items()):
                group.append(score)
                break
        else:
            groups.append([score])
    return groups


def summary(records: pd.DataFrame) -> str:
    """The manual's table: a line for each metric, or for each group of its scores where they differ."""
    lines = []
    for metric, of_metric in records.groupby("metric"):
        scores = rates(of_metric, ["score"])
        kinds = rates(of_metric, ["score", "variant"])
        groups = alike_scores(scores)
        for group in groups:
            name = f"`{metric}`"
            if len(groups) > 1:
                name += f": {', '.join(group)}"
            pooled = scores.loc[group]
            worst = kinds.loc[group].sort_values("false", ascending=False).reset_index().iloc[0]
            worst_kind = ""
            if worst["false"] > 0:
                worst_kind = f"{worst['variant']}: {percent(worst['false'])} of {worst['trials']}"
            false, power = span(pooled["false"], ".1%"), span(pooled["power"], ".0%")
            lines.append([name, false, str(pooled["trials"].min()), worst_kind, power])
    return markdown(["Metric", "False findings", "Trials", "Worst kind", "Power"], lines)


def details(records: pd.DataFrame) -> str:
    """A line for each score in each variant of each world."""
    by_setting = rates(records, [*ROW, "setting"])
    lines = []
    for row, pooled in rates(records, ROW).iterrows():
        settings = [f"{name}: {percent(false)}" for name, false in by_setting.loc[row]["false"].items() if false > 0]
        figures = [percent(pooled["false"]), f"{pooled['trials']:.0f}", percent(pooled["power"])]
        lines.append([*row, *figures, ", ".join(settings)])
    return markdown(["World", "Metric", "Score", "Variant", "False", "Trials", "Power", "False where"], lines)


def main() -> None:
    real_worlds = [name for name, world in WORLDS.items() if world.layers]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--worlds", nargs="+", choices=list(WORLDS), default=real_worlds, help="default: the real ones")
    parser.add_argument("--trials", type=int, default=150, help="with nothing to find; a third as many are planted")
    parser.add_argument("--first-seed", type=int, default=1_000_000)
    parser.add_argument("--samples", type=int, help="default: 150 if real; else 30, and 300 if planted")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--details", action="store_true", help="show every score, variant and layer")
    parser.add_argument("--save", type=Path, help="a JSON file for the findings, written after each world")
    parser.add_argument("--merge", type=Path, nargs="+", help="read saved findings, and run nothing")
    arguments = parser.parse_args()
    if arguments.trials < 1:
        parser.error("--trials must be at least 1.")
    torch.set_num_threads(1)
    if arguments.merge:
        parts = [merged(arguments.merge)]
    else:
        seeds = range(arguments.first_seed, arguments.first_seed + arguments.trials)
        parts = (run_world(name, seeds, arguments.samples, arguments.processes) for name in arguments.worlds)
    records = pd.DataFrame()
    for part in parts:
        records = pd.concat([records, part], ignore_index=True)
        if arguments.save:
            records.to_json(arguments.save, orient="split", index=False)
    print(details(records) if arguments.details else summary(records))


if __name__ == "__main__":
    main()
