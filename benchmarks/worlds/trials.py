"""A trial of a world, and the list of all worlds."""

import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch

import conceptgauge as cg
from worlds.layers import RealLayer, real_layer

Found: TypeAlias = Iterator[tuple[str, list[cg.Result]]]
"""Results, under the name of the variant that they are from."""
Row: TypeAlias = tuple[str, str, str]
"""A metric, a score and a variant."""


@dataclass
class Trial:
    """The sizes and the random numbers of one run of a world."""

    samples: int
    concepts: int
    planted: bool
    seed: int

    @cached_property
    def random(self) -> np.random.Generator:
        """The source of all that a world draws."""
        return np.random.default_rng([self.seed, self.samples, self.concepts, self.planted])

    def normal(self, *shape: int) -> torch.Tensor:
        """Standard normal numbers."""
        return torch.tensor(self.random.normal(size=shape), dtype=torch.float32)

    def folder(self) -> Path:
        """A new empty folder, which lasts as long as the trial."""
        path = tempfile.mkdtemp()
        weakref.finalize(self, shutil.rmtree, path)
        return Path(path)

    def evaluate(self, model: Any, data: Any, metrics: list[cg.Metric], **request: Any) -> list[cg.Result]:
        """The results of `cg.evaluate` under the trial's seed."""
        settings: dict[str, Any] = {"seed": self.seed, "device": "cpu", "batch_size": 1000, "progress": False}
        return list(cg.evaluate(model, data, metrics=metrics, **settings, **request).results)


@dataclass(frozen=True)
class World:
    """A world's function. A real one has `layers`, which take turns from seed to seed."""

    function: Callable[..., Found]
    layers: tuple[str, ...] = ()

    def trial(self, seed: int, planted: bool, samples: int | None = None) -> Trial:
        """The usual trial for a seed. Synthetic worlds take turns with 20 concepts and with one."""
        if self.layers:
            return Trial(samples or 150, 10, planted, seed)
        usual_samples = 300 if planted else 30
        return Trial(samples or usual_samples, (20, 1)[seed % 2], planted, seed)

    def setting(self, trial: Trial) -> str:
        """What differs from seed to seed: the layer's name, or the number of concepts."""
        if self.layers:
            return self.layers[trial.seed % len(self.layers)]
        return f"concepts = {trial.concepts}"

    def run(self, trial: Trial) -> Found:
        """All results of a trial."""
        if self.layers:
            return self.function(trial, real_layer(self.setting(trial)))
        return self.function(trial)

    def findings(self, trial: Trial) -> dict[Row, bool]:
        """Whether each score that gets a verdict beat chance: for any concept, or for the planted one."""
        found: dict[Row, bool] = {}
        with torch.random.fork_rng([]):
            torch.manual_seed(trial.seed)
            for variant, results in self.run(trial):
                for result in results:
                    score, _, concept = result.score.partition("/")
                    is_other_concept = trial.planted and concept not in ("", "0")
                    if result.verdict is not None and not is_other_concept:
                        row = (result.metric, score, variant)
                        found[row] = found.get(row, False) or bool(result.beats_baseline)
        return found


WORLDS: dict[str, World] = {}


def _add(new: World) -> None:
    name = new.function.__name__
    if name in WORLDS:
        raise ValueError(f"Two worlds are named {name}.")
    WORLDS[name] = new


def world(function: Callable[[Trial], Found]) -> Callable[[Trial], Found]:
    """Lists a synthetic world."""
    _add(World(function))
    return function


RealFunction: TypeAlias = Callable[[Trial, RealLayer], Found]


def real_world(*layers: str) -> Callable[[RealFunction], RealFunction]:
    """Lists a world on some of the real layers: "cnn", "vit", "lm" and "scenes"."""

    def add(function: RealFunction) -> RealFunction:
        _add(World(function, layers))
        return function

    return add


def by_set(results: list[cg.Result]) -> Found:
    """Each concept set as a variant."""
    for name in dict.fromkeys(result.set for result in results):
        yield name, [result for result in results if result.set == name]


def faults(results: list[cg.Result]) -> list[cg.Result]:
    """An audit looks for a fault, so a verdict on either side of chance counts as a finding."""
    return [replace(result, better="neither") for result in results]
