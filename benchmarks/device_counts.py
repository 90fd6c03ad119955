"""Counts what would leave a GPU idle, in the jobs that papers run, on a pretend device. It needs no GPU and no data.

    python benchmarks/device_counts.py [--jobs tcav dissect ...] [--where]

Each job runs on 256 drawn images and on 512, in batches of 64. The difference gives the cost of a further batch, and
what is left of the smaller run is paid once. The model is tiny, so the operations are nearly all conceptgauge's.
"""

import argparse
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn

import conceptgauge as cg

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from engine.pretend import CARD, pretending
from small_tokenizers import bert_tokenizer

BATCH, FEWER = 64, 256
SIDE, CHANNELS, CLASSES, ATTRIBUTES, WORDS = 56, 64, 8, 12, 200
COUNTED = ("waits", "operations", "bytes up", "bytes down", "CPU values")
Request = dict[str, Any]


def network(outputs: int = CLASSES) -> nn.Sequential:
    """Its layer `1` has maps of 7 x 7."""
    convolution = nn.Conv2d(3, CHANNELS, 8, stride=8)
    return nn.Sequential(convolution, nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(CHANNELS, outputs))


def images(count: int, seed: int = 0) -> cg.Data:
    random = np.random.default_rng(seed)
    coarse = random.integers(256, size=(count, 7, 7, 3), dtype=np.uint8)
    return cg.Data(
        [Image.fromarray(pixels).resize((SIDE, SIDE)) for pixels in coarse],
        labels=np.arange(count) % CLASSES,
        concepts=random.random((count, ATTRIBUTES)) < 0.3,
        landmarks=random.uniform(0, SIDE, (count, 5, 2)),
        masks=np.kron(random.random((count, 4, 2, 2)) < 0.3, np.ones((SIDE // 2, SIDE // 2), bool)),
    )


def halves(count: int) -> Request:
    return {"data": images(count // 2), "fit_data": images(count // 2, seed=1)}


def accuracy(count: int) -> Request:
    return {"data": images(count), "metrics": cg.TaskAccuracy()}


def tcav(count: int, vector: Any = "mean") -> Request:
    examples = {str(seed): images(count // 8, seed) for seed in (1, 2)}
    concepts = cg.CAVs("1", examples=examples, random=images(count // 2, seed=3))
    return {"data": images(count // 4), "concepts": concepts, "metrics": cg.TCAV(vector=vector)}


def dissect(count: int) -> Request:
    return {"data": images(count), "concepts": cg.Units("1"), "metrics": cg.UnitIoU()}


def five(count: int) -> Request:
    prototypes = cg.Prototypes("1", vectors=torch.rand(2 * CLASSES, CHANNELS), classes=np.arange(CLASSES).repeat(2))
    concepts = {"probe": cg.Probe("1"), "parts": prototypes, "few": cg.Directions("1", vectors=torch.rand(6, CHANNELS))}
    metrics = [cg.ConceptAccuracy(concepts="probe"), cg.PartDistance(concepts="parts"), cg.Redundancy(concepts="parts")]
    metrics += [cg.Completeness(concepts="few"), cg.Fidelity(concepts="few")]
    return halves(count) | {"concepts": concepts, "metrics": metrics}


def shap(count: int) -> Request:
    concepts = cg.Directions("1", vectors=torch.rand(12, CHANNELS))
    return halves(count) | {"concepts": concepts, "metrics": cg.ConceptSHAP()}


def bottleneck(count: int) -> Request:
    model = nn.Sequential(network(ATTRIBUTES), nn.Sigmoid(), nn.Linear(ATTRIBUTES, CLASSES))
    metrics = [cg.TaskAccuracy(), cg.ConceptAccuracy(), cg.Leakage(), cg.Intervention(), cg.ExplanationSize()]
    return {"model": model, "data": images(count), "concepts": cg.Units("1", predictor="2"), "metrics": metrics}


def robustness(count: int) -> Request:
    metric = cg.Robustness(perturbation=cg.Perturbation("gaussian_noise", repeats=1))
    return {"data": images(count), "concepts": cg.Units("1"), "metrics": metric}


def first(count: int) -> Request:
    plain = images(count)
    return {"data": cg.Data([plain.item(sample) for sample in range(count)], labels=plain.labels), "cache": True}


def language(count: int, metrics: list[cg.Metric]) -> Request:
    from dictionaries import tiny
    from transformers import GPT2Config, GPT2LMHeadModel

    words = [f"w{number}" for number in range(WORDS)]
    tokenizer = bert_tokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])
    shape = {"vocab_size": len(tokenizer), "n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 64}
    module = GPT2LMHeadModel(GPT2Config(**shape, bos_token_id=2, eos_token_id=3))
    random = np.random.default_rng(0)
    data, fit_data = (
        cg.Data([" ".join(random.choice(words, 24)) for _ in range(size)], concepts=random.random((size, 4)) < 0.3)
        for size in [count // 2] * 2
    )
    folder = tiny.sae_lens_folder(Path(tempfile.mkdtemp()), tiny.weights(width=32, latents=256))
    concepts = cg.SAE(folder, layer="transformer.h.0")
    model = cg.Model(module, tokenizer=tokenizer)
    return {"model": model, "data": data, "fit_data": fit_data, "concepts": concepts, "metrics": metrics}


JOBS: dict[str, Callable[[int], Request]] = {
    "accuracy": accuracy,
    "tcav": tcav,
    "logistic": lambda count: tcav(count, "logistic"),
    "dissect": dissect,
    "five": five,
    "shap": shap,
    "bottleneck": bottleneck,
    "robustness": robustness,
    "first": first,
    "sae": lambda count: language(count, [cg.Reconstruction(), cg.LossRecovered()]),
    "sae_labels": lambda count: language(count, [cg.SparseProbing(), cg.UnitAgreement(), cg.Duplicates()]),
}


def counted(job: str, count: int) -> dict[str, Counter[str]]:
    torch.manual_seed(0)
    request = {"model": network()} | JOBS[job](count)
    with tempfile.TemporaryDirectory() as cold, pretending() as device:
        request["cache"] = request.get("cache", False) and cold
        cg.evaluate(**request, device=device, batch_size=BATCH, progress=False)
    return {what: CARD.counts[what].copy() for what in COUNTED}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--where", action="store_true", help="also name the functions that cost the most")
    arguments = parser.parse_args()
    batches = FEWER // BATCH
    print("Each cell has the count for a batch, and in brackets what is paid once.\n")
    print(f"| job | {' | '.join(COUNTED)} |\n|---|{'---:|' * len(COUNTED)}")
    for job in arguments.jobs:
        fewer, more = counted(job, FEWER), counted(job, 2 * FEWER)
        added = {what: more[what] - fewer[what] for what in COUNTED}
        once = {what: fewer[what] - added[what] for what in COUNTED}
        cells = (f"{added[what].total() / batches:,.0f} ({once[what].total():,})" for what in COUNTED)
        print(f"| {job} | {' | '.join(cells)} |", flush=True)
        for what in COUNTED if arguments.where else ():
            print(f"    {what}:", *(f"{name} {n / batches:,.0f};" for name, n in added[what].most_common(9)))
            print("        once:", *(f"{name} {n:,};" for name, n in once[what].most_common(4)))


if __name__ == "__main__":
    main()
