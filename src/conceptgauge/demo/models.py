"""The demo's four models, and the one evaluation that all of them get."""

from dataclasses import dataclass
from typing import Any

import conceptgauge as cg
from conceptgauge.demo.dataset import SPECIES, TRAITS, creatures
from conceptgauge.demo.network import PROTOTYPE_CLASSES, train
from conceptgauge.utilities.seeds import seed_for

OCCLUSION = 0.12
RETRAININGS = 2
"""The sound model is trained this many more times, to show how far training alone moves a score."""


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How a model is trained. `name` is also its folder."""

    name: str
    story: str
    shortcut: float = 0.0
    collapsed: bool = False
    named: int = len(TRAITS)


SOUND = Recipe(name="sound", story="It finds three parts, reads a trait from each, and names the species from those.")
SHORTCUT = Recipe(
    name="shortcut", story="In its training pictures, every striped creature and no other stood in water.", shortcut=1.0
)
FAULTY = (
    SHORTCUT,
    Recipe(name="collapsed", story="All three prototypes of a species were trained on the same part.", collapsed=True),
    Recipe(
        name="incomplete",
        story="Its bottleneck has no concept for the tail, which reaches the output through a bypass.",
        named=len(TRAITS) - 1,
    ),
)


class Laboratory:
    """Trains and evaluates models on data that depends on the seed alone, so that their results are paired."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self.settings: dict[str, Any] = {"seed": seed, "device": "cpu", "batch_size": 120, "progress": False}
        self._training: dict[float, cg.Data] = {}
        self.data = self.draw("test", 80, counterfactuals=True)
        self.fit_data = self.draw("fit", 200)

    def draw(self, purpose: str, count: int, **options: Any) -> cg.Data:
        """Creatures that depend only on the seed and their `purpose`."""
        return creatures(count, occlusion=OCCLUSION, seed=seed_for(self.seed, purpose), **options)

    def train(self, recipe: Recipe, retraining: int = 0) -> cg.Model:
        """The recipe's model. Each `retraining` starts from another seed."""
        if recipe.shortcut not in self._training:
            self._training[recipe.shortcut] = self.draw("training", 1000, shortcut=recipe.shortcut)
        seed = seed_for(self.seed, "retraining", retraining) if retraining else self.seed
        network = train(self._training[recipe.shortcut], named=recipe.named, collapsed=recipe.collapsed, seed=seed)
        return cg.Model(network, normalize="none", class_names=SPECIES)

    def evaluate(self, recipe: Recipe, model: cg.Model, *, rivals: bool = False) -> cg.Report:
        """The report that every one of the models gets."""
        names = list(TRAITS)[: recipe.named]
        concepts = {
            "bottleneck": cg.Units("bottleneck", names=names),
            # The same concepts, seen from the layer before, through which everything passes: a bypass too.
            "traits": cg.Directions("evidence", vectors="bottleneck.weight", names=names),
            "prototypes": prototypes(),
            "cavs": cg.CAVs("features"),
        }
        metrics = [
            cg.ConceptAccuracy(concepts=["bottleneck"]),
            cg.Intervention(concepts=["bottleneck"]),
            cg.PartDistance(concepts=["prototypes"]),
            cg.Redundancy(concepts=["prototypes"]),
            cg.CaCE(),
            cg.TCAV(concepts=["cavs"], target=SPECIES[-1]),
            cg.Completeness(concepts=["traits"]),
            cg.ConceptSHAP(concepts=["traits"]),
            cg.UnitIoU(concepts=["prototypes"], quantile=0.99, mask_size=32),
            cg.Robustness(
                concepts=["prototypes"], perturbation=cg.Perturbation("gaussian_noise", strength=[0.05, 0.1, 0.2])
            ),
        ]
        return cg.evaluate(
            model, self.data, concepts=concepts, metrics=metrics, fit_data=self.fit_data, rivals=rivals, **self.settings
        )


def prototypes() -> cg.Prototypes:
    """The network's prototype layer as a concept set."""
    names = [f"{species} {number}" for species in SPECIES for number in range(1, len(TRAITS) + 1)]
    return cg.Prototypes("prototypes", maps="similarity", classes=PROTOTYPE_CLASSES, names=names)
