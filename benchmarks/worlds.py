"""Small synthetic worlds for every score that gets a verdict: each with nothing to find, and with a planted effect.

A world is a function of a `Trial`. Where one concept of many is planted, it is the first.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

import conceptgauge as cg
from conceptgauge.study.scoring import resample

SIDE = 6
CHANNELS = 64


@dataclass
class Trial:
    samples: int
    concepts: int
    planted: bool
    seed: int

    @cached_property
    def random(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.samples, self.concepts, self.planted])

    def normal(self, *shape: int) -> torch.Tensor:
        return torch.tensor(self.random.normal(size=shape), dtype=torch.float32)

    def evaluate(self, model: Any, data: Any, metrics: list[cg.Metric], **request: Any) -> list[cg.Result]:
        settings: dict[str, Any] = {"seed": self.seed, "device": "cpu", "batch_size": 1000, "progress": False}
        return list(cg.evaluate(model, data, metrics=metrics, **settings, **request).results)


Found = Iterator[tuple[str, list[cg.Result]]]
"""Results, under the name of the variant that they are from."""
WORLDS: dict[str, Callable[[Trial], Found]] = {}


def world(function: Callable[[Trial], Found]) -> Callable[[Trial], Found]:
    WORLDS[function.__name__] = function
    return function


def linear(weight: torch.Tensor, bias: float = 0.0) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], len(weight))
    layer.load_state_dict({"weight": weight, "bias": torch.full((len(weight),), bias)})
    return layer


def exposed(*layers: nn.Module) -> nn.Module:
    """A model whose layer "0" is its input."""
    return nn.Sequential(nn.Identity(), *layers)


def by_set(results: list[cg.Result]) -> Found:
    for name in dict.fromkeys(result.set for result in results):
        yield name, [result for result in results if result.set == name]


def faults(results: list[cg.Result]) -> list[cg.Result]:
    """An audit looks for a fault, so a verdict on either side of chance counts as a finding."""
    return [replace(result, better="neither") for result in results]


@world
def concept_labels(trial: Trial) -> Found:
    """Scores that are noise, or noise plus the truth. Binary concepts are present three times in ten."""
    shape = (trial.samples, trial.concepts)
    present = torch.tensor(trial.random.random(shape) < 0.3).float()
    category = torch.tensor(trial.random.integers(3, size=shape))
    amount = trial.normal(*shape)
    logits = trial.normal(*shape) - 0.5 + trial.planted * (2 * present - 1)
    per_value = trial.normal(*shape, 3) + trial.planted * nn.functional.one_hot(category, 3)
    for kind, scores, truth in (
        ("binary", logits, present),
        ("categorical", per_value.flatten(1), category),
        ("continuous", 0.2 * trial.normal(*shape) + 0.5 * trial.planted * amount, amount),
    ):
        data = cg.Data(scores, concepts=truth, concept_types=kind)
        yield kind, trial.evaluate(exposed(), data, [cg.ConceptAccuracy(scale="logit")], concepts=cg.Units("0"))
    originals = np.arange(5 * trial.samples) // 5
    pictures = cg.Data(logits[originals, :, None, None], concepts=present[originals], concept_types="binary")
    metrics: list[cg.Metric] = [cg.ConceptAccuracy(scale="logit")]
    units = cg.Units("0", layout="channels_first")
    yield "each picture five times", trial.evaluate(exposed(), pictures, metrics, concepts=units)


@world
def task_labels(trial: Trial) -> Found:
    """Outputs that are noise, or noise plus the truth. There is one output for each concept, or two classes."""
    classes = max(trial.concepts, 2)
    labels = torch.tensor(trial.random.integers(classes, size=trial.samples))
    numbers = trial.normal(trial.samples, trial.concepts)
    for task, outputs, truth in (
        ("classification", trial.normal(trial.samples, classes) + trial.planted * torch.eye(classes)[labels], labels),
        ("multilabel", trial.normal(*numbers.shape) + trial.planted * numbers, numbers > 0),
        ("regression", 0.2 * trial.normal(*numbers.shape) + 0.5 * trial.planted * numbers, numbers),
    ):
        model = cg.Model(exposed(), task=task, output_scale="logits")
        yield task, trial.evaluate(model, cg.Data(outputs, labels=truth), [cg.TaskAccuracy()])


@world
def bottleneck(trial: Trial) -> Found:
    """The class follows the true concepts. The labels that an intervention writes are those, or unrelated ones."""
    truth, unrelated = torch.tensor(trial.random.random((2, trial.samples, trial.concepts)) < 0.5).float()
    scores = (2 * truth - 1 + 1.5 * trial.normal(*truth.shape)).sigmoid()
    head = linear(torch.ones(1, trial.concepts), 0.01 - trial.concepts / 2)
    data = cg.Data(scores, labels=head(truth)[:, 0] > 0, concepts=truth if trial.planted else unrelated)
    model = cg.Model(exposed(head), task="binary")
    yield "", trial.evaluate(model, data, [cg.Intervention(orders=1)], concepts=cg.Units("0"))


def bumps(trial: Trial, count: int, followed: int = 20) -> tuple[torch.Tensor, np.ndarray, np.ndarray]:
    """Maps that each peak near one of the first `followed` landmarks, the landmarks, and masks around three."""
    landmarks, elsewhere = trial.random.uniform(0.5, SIDE - 0.5, (2, count, max(trial.concepts, 3), 2))
    cells = np.stack(np.meshgrid(*[np.arange(SIDE) + 0.5] * 2), axis=-1)
    centres = landmarks[:, np.arange(trial.concepts) % followed] + trial.random.normal(
        0, 0.3, (count, trial.concepts, 2)
    )
    maps = np.exp(-((cells - centres[:, :, None, None]) ** 2).sum(-1) / 2)
    maps += trial.random.normal(0, 0.05, maps.shape)
    annotated = landmarks if trial.planted else elsewhere
    masks = np.abs(cells - annotated[:, :3, None, None]).max(-1) < 1
    return torch.tensor(maps, dtype=torch.float32), annotated, masks


@world
def parts(trial: Trial) -> Found:
    """The landmarks are where the maps peak, or are another image's."""
    maps, landmarks, _ = bumps(trial, trial.samples)
    data = cg.Data(maps, landmarks=landmarks, labels=np.arange(trial.samples) % 2)
    concepts = {
        "units": cg.Units("0", layout="channels_first"),
        "class prototypes": cg.Prototypes(
            "0", maps="similarity", layout="channels_first", classes=np.arange(trial.concepts) % 2
        ),
    }
    noise = 0.05 if trial.planted else 1000
    metrics = [
        cg.PartDistance(),
        cg.Redundancy(),
        cg.PartConsistency(reach=1),
        cg.PartPurity(patch=2, concepts="units"),
        cg.PartStability(reach=1, noise=noise, clip=10 * noise),
    ]
    yield from by_set(trial.evaluate(exposed(), data, metrics, concepts=concepts))


@world
def regions(trial: Trial) -> Found:
    """The masks are where half of the maps peak, or are another image's."""
    drawn = (bumps(trial, count, followed=6) for count in (trial.samples, 30))
    data, fit_data = (cg.Data(maps, masks=masks) for maps, _, masks in drawn)
    # Without any effect the IoU is about 0.06, so in small samples chance alone makes some units detectors.
    metrics = [cg.UnitIoU(quantile=0.9, detector_iou=0.09), cg.Net2Vec(quantile=0.9)]
    units = cg.Units("0", layout="channels_first")
    yield "", trial.evaluate(exposed(), data, metrics, concepts=units, fit_data=fit_data)


@world
def gradients(trial: Trial) -> Found:
    """Random directions and examples from the pool; or a first concept that leans towards the mean gradient."""
    model = exposed(linear(trial.normal(32, 32) / 8), nn.Tanh(), linear(trial.normal(2, 32)))
    inputs = trial.normal(trial.samples, 32)
    lean = nn.functional.normalize(torch.func.grad(lambda rows: model(rows)[:, 0].sum())(inputs).sum(0), dim=0)
    vectors = trial.normal(trial.concepts, 32)
    examples = trial.normal(trial.concepts, 30, 32)
    vectors[0] += 8 * trial.planted * lean
    examples[0] += 1.2 * trial.planted * lean
    cavs = cg.CAVs("0", examples=dict(enumerate(examples)), random=trial.normal(120, 32))
    for name, concepts, metric in (
        ("directions", cg.Directions("0", vectors=vectors), cg.TCAV(target=0)),
        ("CAVs", cavs, cg.TCAV(target=0)),
        ("CAVs, logistic", cavs, cg.TCAV(target=0, vector="logistic", runs=3)),
    ):
        yield name, trial.evaluate(model, inputs, [metric], concepts=concepts)


@world
def counterfactuals(trial: Trial) -> Found:
    """As many pairs as samples, each for one concept. Its two members are drawn alike, or the first concept counts."""
    changed = np.arange(trial.samples) % trial.concepts
    truth = np.zeros((trial.samples, 2, trial.concepts))
    truth[np.arange(trial.samples), 1, changed] = 1
    inputs = (
        trial.normal(2 * trial.samples, 1) + 5 * trial.planted * torch.tensor(truth[:, :, 0]).reshape(-1, 1).float()
    )
    data = cg.Data(inputs, concepts=truth.reshape(len(inputs), -1), groups=np.arange(len(inputs)) // 2)
    model = cg.Model(linear(torch.ones(1, 1), -2), task="binary")
    yield "", trial.evaluate(model, data, [cg.CaCE()])


class Sparse:
    """The positive parts of a quarter of the projections, the largest."""

    def __init__(self, vectors: torch.Tensor) -> None:
        self.vectors = vectors

    def encode(self, activations: torch.Tensor) -> torch.Tensor:
        codes = (activations @ self.vectors.T).relu()
        return codes * (codes >= codes.topk(max(len(self.vectors) // 4, 1)).values[:, -1:])


def decodable(trial: Trial, task: str, *bend: nn.Module) -> tuple[cg.Model, cg.Data, cg.Data, torch.Tensor]:
    """A model that reads one direction, its own answers as labels, and vectors of which the first may lean that way."""
    direction = nn.functional.normalize(trial.normal(1, CHANNELS))
    network = exposed(linear(direction), *bend)
    vectors = nn.functional.normalize(trial.normal(trial.concepts, CHANNELS))
    vectors[0] += 3 * trial.planted * direction[0]

    def labelled(count: int) -> cg.Data:
        inputs = trial.normal(count, CHANNELS)
        outputs = network(inputs)[:, 0].detach()
        return cg.Data(inputs, labels=outputs if task == "regression" else outputs > 0)

    model = cg.Model(network, task=task, output_scale="logits")
    return model, labelled(trial.samples), labelled(300), vectors


@world
def decoding(trial: Trial) -> Found:
    """Random vectors against random vectors; or the first leans towards what the model reads."""
    metrics = [cg.Completeness(), cg.Fidelity(), cg.ConceptSHAP(permutations=4)]
    model, data, fit_data, vectors = decodable(trial, "binary")
    concepts = {"directions": cg.Directions("0", vectors=vectors), "sparse codes": cg.Autoencoder("0", Sparse(vectors))}
    yield from by_set(trial.evaluate(model, data, metrics, concepts=concepts, fit_data=fit_data))
    for name, task, bend in (("regression", "regression", []), ("curved head", "binary", [nn.Tanh()])):
        model, data, fit_data, vectors = decodable(trial, task, *bend)
        yield (
            name,
            trial.evaluate(model, data, metrics[:2], concepts=cg.Directions("0", vectors=vectors), fit_data=fit_data),
        )


@world
def own_predictor(trial: Trial) -> Found:
    """Without fit data. The concepts are of channels that the model ignores, or the first is of the one it reads."""
    inputs = trial.normal(trial.samples, CHANNELS)
    vectors = torch.eye(CHANNELS)[1 : 1 + trial.concepts] / trial.concepts**0.5
    vectors[0, 0] = trial.planted
    model = cg.Model(exposed(linear(torch.eye(CHANNELS)[:1])), task="binary")
    concepts = cg.Directions("0", vectors=vectors, predictor=torch.ones(1, trial.concepts))
    metrics = [cg.Completeness(decoder="own"), cg.Fidelity(decoder="own")]
    yield "own predictor", trial.evaluate(model, cg.Data(inputs, labels=inputs[:, 0] > 0), metrics, concepts=concepts)


@world
def rankings(trial: Trial) -> Found:
    """Units that matter equally, or of which the first matters most. One unit has one order, so the fewest is five."""
    weights = torch.ones(max(trial.concepts, 5))
    weights[0] += 3 * trial.planted
    model = exposed(linear(torch.stack([weights, -weights])))
    inputs = trial.normal(trial.samples, len(weights))
    data = cg.Data(inputs, labels=model(inputs).argmax(1))
    for name, ranking in (("by Sobol", cg.Sobol(points=8)), ("by ConceptSHAP", cg.ConceptSHAP(permutations=4))):
        metrics = [cg.Deletion(ranking=ranking, steps=5), cg.Insertion(ranking=ranking, steps=5)]
        yield name, trial.evaluate(model, data, metrics, concepts=cg.Units("0"), fit_data=data)


@world
def perturbations(trial: Trial) -> Found:
    """Noise that erases the input or leaves most of it; a retrained model that reads other features or the same."""
    inputs = 0.3 + trial.normal(trial.samples, 2 * trial.concepts)
    first_half, second_half = torch.eye(2 * trial.concepts).chunk(2)
    model = nn.Sequential(OrderedDict(units=linear(first_half), head=linear(trial.normal(2, trial.concepts))))
    retrained = nn.Sequential(
        OrderedDict(units=linear(second_half + trial.planted * first_half.flip(0)), head=model.head)
    )
    noise = cg.Perturbation("gaussian_noise", strength=1 if trial.planted else 1000)
    for name, metric in (
        ("scores", cg.Robustness(perturbation=noise)),
        ("matched checkpoints", cg.Robustness(perturbation=cg.Perturbation("checkpoints", checkpoints=[retrained]))),
    ):
        yield name, trial.evaluate(model, inputs, [metric], concepts=cg.Units("units"))
    pictures = nn.Sequential(OrderedDict(units=nn.ReLU()))
    metrics: list[cg.Metric] = [cg.Robustness(perturbation=noise, explanation="maps", measure="spearman")]
    units = cg.Units("units", layout="channels_first")
    yield "maps", trial.evaluate(pictures, trial.normal(trial.samples, trial.concepts, 2, 2), metrics, concepts=units)


@world
def participants(trial: Trial) -> Found:
    """Simulated people, as many in each condition as there are samples, with a condition for each concept."""
    conditions = ["baseline", *map(str, range(trial.concepts))]
    shape = (len(conditions), trial.samples, 7)
    skill = trial.random.normal(0.6, 0.1, shape[:2])
    skill[1] += 0.1 * trial.planted
    condition, person, _ = np.indices(shape).reshape(3, -1)
    answers = pd.DataFrame(
        {
            "condition": np.array(conditions)[condition],
            "participant": person,
            "k": 5,
            "correct": (trial.random.random(shape) < skill[:, :, None]).ravel(),
        }
    )
    results = resample(answers, conditions, [5], trial.seed).results("utility", meaning="Utility.", unit="participants")
    yield "", [cg.Result(**{**vars(result), "metric": "utility"}) for result in results]
