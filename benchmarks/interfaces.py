"""Times each way into conceptgauge on a small input and on one a hundred times as large, without import time.

    python benchmarks/interfaces.py [--rows 300]

The model is a tiny bottleneck of 20 concepts, so nearly all the time is conceptgauge's own.
"""

import argparse
import shlex
import tempfile
from collections.abc import Callable
from contextlib import chdir, redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from timing import HEADING, print_ratios

import conceptgauge as cg
from conceptgauge.cli import app

CONCEPTS = [f"c{number}" for number in range(20)]
MODEL = """
from torch import nn
def build(): return nn.Sequential(nn.Linear(20, 20), nn.Sigmoid(), nn.Linear(20, 10))
"""
CONFIG = """
cache = false
model = { source = "model.py:build" }
data = { format = "table", path = "rows.csv", features = "x*", label = "label", concepts = "c*" }
concepts.units = { kind = "units", layer = "1", predictor = "2" }
metrics = [{ name = "concept_accuracy" }, { name = "leakage" }, { name = "intervention" }, { name = "task_accuracy" }]
"""
COMMANDS = {
    "a config": "run config.toml --out run",
    "accuracy": "accuracy --predicted predicted.csv --truth truth.csv --label label --subgroup site --out tables",
    "report": "report run --out paper",
    "check": "check run --against run",
    "study score": "study score responses.csv --out scores",
}


def write_inputs(folder: Path, rows: int) -> None:
    random = np.random.default_rng(0)
    features = pd.DataFrame(random.normal(size=(rows, len(CONCEPTS))), columns=CONCEPTS).rename_axis("id")
    truth = (features + random.normal(size=features.shape) > 0).astype(int).assign(label=random.integers(10, size=rows))
    truth.join(features.add_prefix("x")).to_csv(folder / "rows.csv")
    truth.assign(site=random.choice(list("abcd"), rows)).to_csv(folder / "truth.csv")
    (1 / (1 + np.exp(-features))).assign(label=truth["label"]).to_csv(folder / "predicted.csv")
    people, items = np.divmod(np.arange(rows // 5 * 21), 21)
    answers = {"participant": people, "condition": np.array(["baseline", "control", "concepts"])[people % 3]}
    answers |= {"k": 5 + items // 7 * 5, "item": items, "model_prediction": items % 2}
    pd.DataFrame(answers).assign(answer=random.integers(2, size=len(items))).to_csv(
        folder / "responses.csv", index=False
    )
    (folder / "model.py").write_text(MODEL)
    (folder / "config.toml").write_text(CONFIG)


def in_python() -> None:
    data = cg.data.table("rows.csv", features="x*", label="label", concepts="c*")
    metrics = [cg.ConceptAccuracy(), cg.Leakage(), cg.Intervention(), cg.TaskAccuracy()]
    cg.evaluate("model.py:build", data, concepts=cg.Units("1", predictor="2"), metrics=metrics, progress=False)


def within(folder: Path, work: Callable[[], object]) -> None:
    with chdir(folder), redirect_stdout(None), redirect_stderr(None):
        work()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=300)
    rows = parser.parse_args().rows
    jobs = {"Python": in_python} | {
        title: partial(app, shlex.split(line), standalone_mode=False) for title, line in COMMANDS.items()
    }
    with tempfile.TemporaryDirectory() as scratch:
        folders = {count: Path(scratch, str(count)) for count in (rows + 1, rows, 100 * rows)}
        for count, folder in folders.items():
            folder.mkdir()
            write_inputs(folder, count)
        warm_up = folders.pop(rows + 1)
        print(HEADING)
        for title, work in jobs.items():
            within(warm_up, work)
            print_ratios(title, {f"{count:,} rows": partial(within, own, work) for count, own in folders.items()}, 1)


if __name__ == "__main__":
    main()
