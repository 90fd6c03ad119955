"""Time and peak memory with 10 times the images; then the concepts, classes, groups, examples or rows. Linux only.

    python benchmarks/scaling.py DATA [--images 32] [--metrics tcav ...]

DATA is as for speed.py. Every measurement runs in a process of its own, forked after the model is loaded.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.stats  # noqa: F401 (imported before the clock starts)
import timm
import torch
from PIL import ImageOps

import conceptgauge as cg
from conceptgauge import evaluation  # noqa: F401
from conceptgauge.planning.catalogue import METRICS

Work = Callable[[], object]
FRAMING: dict[str, Any] = {"size": 224, "resize": "stretch"}
ON_IMAGES = [
    *("concept_accuracy", "intervention", "part_distance", "part_consistency", "part_purity", "redundancy", "tcav"),
    *("cace", "completeness", "fidelity", "concept_shap", "sobol", "deletion", "insertion", "unit_iou", "net2vec"),
    *("robustness", "part_stability"),
]
ON_FEATURES = [
    *((name, "concepts") for name in ("tcav", "concept_accuracy", "leakage", "fidelity", "unit_agreement")),
    *((name, "classes") for name in ("tcav", "cace", "leakage", "completeness", "task_accuracy")),
    ("cace", "group size"),
    ("tcav", "examples"),
]


def request(name: str, folder: Path, count: int) -> dict[str, Any]:
    """`count` evaluated images, and as many to fit on or as examples. Images repeat if there are too few."""

    def spread(data: cg.Data, count: int = count) -> cg.Data:
        return data.select(np.random.default_rng(0).permutation(len(data))[np.arange(count) % len(data)])

    vectors, options = torch.rand(100, 512, generator=torch.Generator().manual_seed(0)), dict[str, Any]()
    if name == "tcav":
        zebra = folder / "zebra"
        examples = {
            path.name: spread(cg.data.folder(path), count // 4) for path in sorted((zebra / "concepts").iterdir())
        }
        cavs = cg.CAVs("layer3", examples=examples, random=spread(cg.data.folder(zebra / "random")))
        return {
            "data": spread(cg.data.folder(zebra / "inputs", **FRAMING)),
            "concepts": cavs,
            "metrics": cg.TCAV(target=0),
        }
    if METRICS[name].dimension == 5:
        data, fit_data = (
            cg.data.coco(folder / f"coco_panoptic/annotations/panoptic_{s}2017.json", **FRAMING)
            for s in ("val", "train")
        )
        concepts: Any = cg.Units("layer4")
        options = {"targets": ["person", "sky-other-merged", "wall-other-merged"]} if name == "net2vec" else {}
    else:
        data, fit_data = (
            cg.data.cub(folder / "cub/CUB_200_2011", split=s, crop="box", **FRAMING) for s in ("test", "train")
        )
        concepts = cg.Directions("layer4", vectors=vectors[:8])
        if "landmarks" in METRICS[name].annotations:
            concepts = cg.Prototypes("layer4", vectors=vectors, classes=np.repeat(np.unique(data.labels), 10))
        elif METRICS[name].dimension == 1:
            concepts = cg.Probe("layer4") if name == "concept_accuracy" else cg.Units("fc.0")
        elif name == "cace":
            options = {
                "edit": lambda image, _, value: ImageOps.invert(image) if value else image,
                "values": {"inverted": [0, 1]},
            }
    return {
        "data": spread(data),
        "fit_data": spread(fit_data),
        "concepts": concepts,
        "metrics": METRICS[name](**options),
    }


def on_features(name: str, grown: str, factor: int) -> Work:
    """2,000 rows of features, with 30 concepts, 30 classes and groups of 100, of which one grows by the factor.

    With `examples`, the rows grow: both those that the CAVs are made from by their labels, and the evaluated ones.
    """
    sizes = {"concepts": 30, "classes": 30, "group size": 100, "examples": 2000}
    sizes[grown] *= factor
    concepts, classes, rows = sizes["concepts"], sizes["classes"], sizes["examples"]
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Identity(), torch.nn.Tanh(), torch.nn.Linear(concepts, classes))

    def data() -> cg.Data:
        features = torch.randn(rows, concepts)
        annotations = {"labels": np.arange(rows) % classes, "concepts": features > 0}
        if name == "cace":
            annotations |= {"concepts": features[:, :1] > 0, "groups": np.arange(rows) // sizes["group size"]}
        return cg.Data(features, **annotations)

    job = {"data": data(), "fit_data": data(), "concepts": cg.Units("0"), "metrics": METRICS[name]()}
    if grown == "examples":
        job |= {"concepts": cg.CAVs("0"), "metrics": cg.TCAV(target=0)}
    return evaluating(model, job)


def evaluating(model: torch.nn.Module, job: dict[str, Any]) -> Work:
    return partial(cg.evaluate, model, device="cpu", progress=False, **job)


def on_tables(rows: int, folder: Path) -> Work:
    """Two CSV files of ten binary concepts, with scores in full precision."""
    files = [folder / f"{name} {rows}.csv" for name in ("predicted", "truth")]
    random = np.random.default_rng(0)
    for start in range(0, rows, 10_000):
        ids = pd.Index([f"image {row}" for row in range(start, start + 10_000)], name="id")
        truth = pd.DataFrame(random.integers(2, size=(len(ids), 10)), ids).add_prefix("concept ")
        for table, file in zip((0.3 * truth + 0.7 * random.random(truth.shape), truth), files, strict=True):
            table.to_csv(file, mode="a", header=start == 0)
    return partial(cg.evaluate_tables, *files)


def measure(work: Work, results: Any) -> None:
    start = time.perf_counter()
    work()
    results.put((time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024))


def print_growth(name: str, grown: str, jobs: list[Work]) -> None:
    forking = multiprocessing.get_context("fork")
    results = forking.SimpleQueue()
    for work in jobs:
        process = forking.Process(target=measure, args=(work, results))
        process.start()
        process.join()
        if process.exitcode:
            raise SystemExit(f"{name} failed")
    (time1, memory1), (time10, memory10) = results.get(), results.get()
    times = f"{time1:.1f}, {time10:.1f} | {time10 / time1:.1f}"
    print(f"| `{name}` | {grown} | {times} | {memory1:.0f}, {memory10:.0f} | {memory10 / memory1:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--images", type=int, default=32)
    parser.add_argument("--metrics", nargs="*", choices=ON_IMAGES, default=ON_IMAGES)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    model = timm.create_model("resnet18.a1_in1k", pretrained=True)
    model.fc = torch.nn.Sequential(torch.nn.Linear(512, 112), torch.nn.Linear(112, 200))  # a bottleneck for CUB
    print("| metric | grown | seconds | x the time | peak MB | x the memory |\n|---|---|---|---|---|---|")
    for name in arguments.metrics:
        counts = (arguments.images, 10 * arguments.images)
        print_growth(name, "images", [evaluating(model, request(name, arguments.data, count)) for count in counts])
    for name, grown in ON_FEATURES:
        print_growth(name, grown, [on_features(name, grown, factor) for factor in (1, 10)])
    with tempfile.TemporaryDirectory() as folder:
        print_growth("evaluate_tables", "rows", [on_tables(rows, Path(folder)) for rows in (100_000, 1_000_000)])


if __name__ == "__main__":
    main()
