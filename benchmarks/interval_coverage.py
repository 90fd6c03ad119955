"""How often each interval covers the truth, and how often TCAV's usual t-tests find what is not there.

    python benchmarks/interval_coverage.py [--trials 2000] [--processes N]

Trial t uses seed t, and goes through `evaluate` on 60 synthetic samples. The truth is the value on 15,000.
"""

import argparse
import multiprocessing
import os
from collections import defaultdict
from typing import Any

import numpy as np
import torch
from torch import nn

import conceptgauge as cg

SAMPLES, POPULATION, SIDE, EXAMPLES = 60, 15_000, 8, 30
TRUTH_SEED, FIT_SEED = 10**6, 10**6 + 1
# These depend on the sample size by definition (the top 10 images; sets of 30 examples), so their truth is their mean.
SIZE_DEPENDENT = ("part_purity", "tcav_logistic")
TABLE_VALUES = {
    "part_distance": "distance",
    "unit_iou": "iou",
    "net2vec": "iou",
    "cace": "effect",
    "intervention": "accuracy",
    "deletion": "output",
}


def world(count: int, seed: int) -> cg.Data:
    """Five maps, each with a noisy bump near one of three landmarks."""
    random = np.random.default_rng(seed)
    landmarks, present = random.uniform(1, SIDE - 1, (count, 3, 2)), random.random((count, 3)) < 0.5
    cells = np.stack(np.meshgrid(*[np.arange(SIDE) + 0.5] * 2), axis=-1)
    part = [0, 1, 2, 0, 1]
    centres = landmarks[:, part] + random.normal(size=(count, 5, 2)) * np.array([0.5, 1, 1.5, 2.5, 4])[:, None]
    bumps = np.exp(-((cells - centres[:, :, None, None]) ** 2).sum(-1) / 4)
    heights = 1 + present[:, part] + random.normal(0, 0.4, (count, 5))
    maps = bumps * heights[..., None, None] + random.normal(0, 0.15, bumps.shape)
    masks = np.abs(cells - landmarks[:, :, None, None]).max(-1) < 1.5
    labels = np.where(random.random(count) < 0.1, random.integers(2, size=count), present.sum(1) >= 2)
    return cg.Data(
        maps.astype(np.float32),
        labels=labels,
        concepts=present * 1.0,
        landmarks=landmarks,
        masks=masks,
    )


def model() -> nn.Module:
    bottleneck, classifier = nn.Linear(5, 3), nn.Linear(3, 2)
    weights = torch.tensor([[4, 0, 0, 1, -0.5], [-0.5, 4, 0, 0, 1], [0, 0, 4, -0.5, 0]])
    bottleneck.load_state_dict({"weight": weights, "bias": torch.tensor([-6.7, -6.7, -5.2])})
    classifier.load_state_dict({"weight": torch.tensor([[-0.5] * 3, [0.5] * 3]), "bias": torch.zeros(2)})
    layers = {"maps": nn.Identity(), "pool": nn.AdaptiveMaxPool2d(1), "flat": nn.Flatten(), "bottleneck": bottleneck}
    network = nn.Sequential()
    for name, layer in (layers | {"bend": nn.Tanh(), "classifier": classifier}).items():
        network.add_module(name, layer)
    return network


def edit(maps: torch.Tensor, concept: str, value: int) -> torch.Tensor:
    maps[0] *= 1 + 0.3 * value
    return maps


def run(data: cg.Data, seed: int, concepts: Any, metrics: list[cg.Metric], network: Any = None) -> cg.Report:
    options: dict[str, Any] = {"seed": seed, "device": "cpu", "batch_size": 500, "progress": False}
    return cg.evaluate(
        network or model(), data, concepts=concepts, metrics=metrics, fit_data=world(100, FIT_SEED), **options
    )


def metric_report(count: int, seed: int) -> cg.Report:
    concepts = {
        "maps": cg.Prototypes("maps", maps="similarity", layout="channels_first"),
        "bottleneck": cg.Units("bottleneck"),
        "directions": cg.Directions("flat", vectors=torch.eye(5)[[0, 1, 3]]),
    }
    metrics: list[cg.Metric] = [
        cg.ConceptAccuracy(concepts="bottleneck"),
        cg.PartDistance(concepts="maps"),
        cg.PartConsistency(concepts="maps", reach=2),
        cg.PartPurity(concepts="maps", patch=3),
        cg.UnitIoU(concepts="maps", quantile=0.9, detector_iou=0.2),
        cg.Net2Vec(concepts="maps", quantile=0.9),
        cg.Intervention(concepts="bottleneck", orders=2),
        cg.Redundancy(concepts="maps"),
        cg.PartStability(concepts="maps", reach=2),
        cg.CaCE(edit=edit, values={"real": [0, 1]}),
        cg.Completeness(concepts="directions"),
        cg.Fidelity(concepts="directions"),
        cg.ConceptSHAP(concepts="directions"),
        cg.Sobol(concepts="directions", points=16),
        cg.Deletion(concepts="directions", ranking=[0, 1, 2]),
        cg.Insertion(concepts="directions", ranking=[0, 1, 2]),
        cg.Robustness(concepts="maps", perturbation=cg.Perturbation("gaussian_noise", strength=0.3)),
    ]
    return run(world(count, seed), seed, concepts, metrics)


def tcav_report(inputs: int, examples: int, seed: int, metrics: list[cg.Metric], shift: float) -> cg.Report:
    """A 16-dimensional layer under a fixed curved head. With `shift` 0, the concept is just more of the pool."""
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        network = nn.Sequential(nn.Identity(), nn.Linear(16, 12), nn.Tanh(), nn.Linear(12, 2))
    rows = np.random.default_rng(seed).normal(size=(inputs + 5 * examples, 16)).astype(np.float32)
    concept, pool = (
        rows[inputs : inputs + examples] + shift * np.eye(16, dtype=np.float32)[0],
        rows[inputs + examples :],
    )
    return run(
        cg.Data(rows[:inputs] * 3), seed, cg.CAVs("0", examples={"concept": concept}, random=pool), metrics, network
    )


def idle_cace(seed: int) -> cg.Report:
    """Pairs whose two members are drawn alike, so the concept that tells them apart has no effect."""
    maps = world(SAMPLES, seed)
    pairs = cg.Data(
        [maps.item(n) for n in range(SAMPLES)],
        concepts={"idle": np.arange(SAMPLES) % 2},
        groups=np.arange(SAMPLES) // 2,
    )
    return run(pairs, seed, None, [cg.CaCE(id="cace_paired")])


def intervals(reports: list[cg.Report]) -> dict[tuple[str, str, int], tuple[float, ...]]:
    """(id, score or table column, row) -> value, low, high."""
    found: dict[tuple[str, str, int], tuple[float, ...]] = {}
    for report in reports:
        for result in report.results:
            name, _, concept = result.score.partition("/")
            if result.value is not None and result.interval:
                found[result.id, name, int(concept) if concept.isdigit() else 0] = (result.value, *result.interval)
        for id in TABLE_VALUES.keys() & set(report):
            for row, values in enumerate(report[id].table[[TABLE_VALUES[id], "low", "high"]].to_numpy()):
                found[id, f"table: {TABLE_VALUES[id]}", row] = tuple(values)
    return found


def trial(seed: int) -> tuple[dict[tuple[str, str, int], tuple[float, ...]], dict[str, bool]]:
    torch.set_num_threads(1)
    vectors = [cg.TCAV(target=0), cg.TCAV(id="tcav_logistic", target=0, vector="logistic", runs=20)]
    tests = [cg.TCAV(id=test, target=0, test=test, runs=20) for test in ("one_sample", "two_sample")]
    null, idle = tcav_report(SAMPLES, EXAMPLES, seed, [cg.TCAV(id="welch", target=0), *tests], 0), idle_cace(seed)
    alarms = {f"`tcav`, test `{id}`": bool(null[id].table["p_value"].item() < 0.05) for id in null}
    return intervals(
        [metric_report(SAMPLES, seed), tcav_report(SAMPLES, EXAMPLES, seed, [*vectors], 1.5), idle]
    ), alarms


def truths() -> dict[tuple[str, str, int], float]:
    torch.set_num_threads(1)
    reports = [metric_report(POPULATION, TRUTH_SEED), tcav_report(4000, 4000, TRUTH_SEED, [cg.TCAV(target=0)], 1.5)]
    return {key: values[0] for key, values in intervals(reports).items()} | {("cace_paired", "effect", 0): 0.0}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    with multiprocessing.get_context("spawn").Pool(arguments.processes) as pool:
        population = pool.apply_async(truths)
        trials, truth = pool.map(trial, range(arguments.trials), chunksize=10), population.get()
    print_tables(trials, truth)


def print_tables(trials: list[Any], truth: dict[tuple[str, str, int], float]) -> None:
    covered = defaultdict(list)
    for key in dict.fromkeys(key for found, _ in trials for key in found):
        value, low, high = np.array([found[key] for found, _ in trials if key in found]).T
        target = value.mean() if key[0] in SIZE_DEPENDENT else truth[key]
        covered[key[:2]].append(np.mean((low - 1e-9 <= target) & (target <= high + 1e-9)))
    print("| metric | score | coverage (the lowest row's, if several) |\n|---|---|---|")
    for (id, score), shares in sorted(covered.items()):
        print(f"| `{id}` | {score} | {min(shares):.1%} |")
    print("\n| test | false positives |\n|---|---|")
    for name in trials[0][1]:
        print(f"| {name} | {np.mean([alarms[name] for _, alarms in trials]):.1%} |")


if __name__ == "__main__":
    main()
