"""Time and peak memory of each metric with 10 times the images. Linux only.

    python benchmarks/scaling.py DATA [--images 32] [--metrics tcav ...]

DATA is as for speed.py. Every measurement runs in a process of its own, forked after the model is loaded.
"""

import argparse
import multiprocessing
import resource
import time
from pathlib import Path
from typing import Any

import numpy as np
import scipy.stats  # noqa: F401 (imported before the clock starts)
import timm
import torch
from PIL import ImageOps

import conceptgauge as cg
from conceptgauge import evaluation  # noqa: F401
from conceptgauge.catalogue import METRICS

FRAMING: dict[str, Any] = {"size": 224, "resize": "stretch"}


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


def measure(model: torch.nn.Module, job: dict[str, Any], results: Any) -> None:
    start = time.perf_counter()
    cg.evaluate(model, device="cpu", progress=False, **job)
    results.put((time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--images", type=int, default=32)
    parser.add_argument("--metrics", nargs="+", choices=list(METRICS), default=list(METRICS))
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    model, forking = timm.create_model("resnet18.a1_in1k", pretrained=True), multiprocessing.get_context("fork")
    model.fc = torch.nn.Sequential(torch.nn.Linear(512, 112), torch.nn.Linear(112, 200))  # a bottleneck for CUB
    print("| metric | seconds | x the time | peak MB | x the memory |\n|---|---|---|---|---|")
    for name in arguments.metrics:
        results = forking.SimpleQueue()
        for count in (arguments.images, 10 * arguments.images):
            process = forking.Process(target=measure, args=(model, request(name, arguments.data, count), results))
            process.start()
            process.join()
            if process.exitcode:
                raise SystemExit(f"{name} failed")
        (time1, memory1), (time10, memory10) = results.get(), results.get()
        print(
            f"| `{name}` | {time1:.1f}, {time10:.1f} | {time10 / time1:.1f} | {memory1:.0f}, "
            f"{memory10:.0f} | {memory10 / memory1:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
