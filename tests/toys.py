"""Small models and data with every kind of annotation."""

from contextlib import contextmanager

import torch
from torch import nn

import conceptgauge as cg
from conceptgauge.engine.run_setup import open_run
from conceptgauge.testing.same_results import assert_same as assert_same
from conceptgauge.testing.toys import (
    CONCEPT_NAMES,
    SIDE as SIDE,
    ToyNetwork,
    inputs_of as inputs_of,
    squares as squares,
    toy_network,
)

NAMES = CONCEPT_NAMES
Net = ToyNetwork
net = toy_network


def seeded(make, seed=0):
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        return make()


def linear(weight, bias=None):
    weight = torch.as_tensor(weight, dtype=torch.float32)
    layer = nn.Linear(weight.shape[1], len(weight))
    layer.load_state_dict({"weight": weight, "bias": torch.zeros(len(weight)) if bias is None else torch.tensor(bias)})
    return layer


def exposed(*layers):
    """A model whose layer "0" is its input, so that a test chooses the activations."""
    return nn.Sequential(nn.Identity(), *layers)


def randn(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def measure(model, data, concepts, metric, **options):
    """The results of one metric."""
    return cg.evaluate(model, data, concepts=concepts, metrics=[metric], **options)[metric.id or metric.name]


@contextmanager
def context_of(model, data):
    with open_run(model, data) as setup:
        yield cg.core.Context(setup)


def every_metric():
    """Concept sets, and one or more settings of every metric."""
    examples = {"red": inputs_of(squares(24, 3))[0::4], "green": inputs_of(squares(24, 4))[2::4]}
    concepts = {
        "units": cg.Units("early"),
        "bottleneck": cg.Units("bottleneck", names=NAMES),
        "prototypes": cg.Prototypes("early", vectors=randn(4, 5), classes=[0, 0, 1, 1]),
        "pca": cg.Discovered("early", method="pca", count=3),
        "nmf": cg.Discovered("late", method="nmf", count=2),
        "probe": cg.Probe("late"),
        "cavs": cg.CAVs("early", examples=examples, random=randn(13, 3, SIDE, SIDE).double().abs() / 3),
    }
    maps, fitted = ["units", "prototypes"], ["pca", "nmf"]
    metrics = [
        cg.ConceptAccuracy(concepts=["bottleneck", "probe"]),
        cg.Intervention(concepts="bottleneck"),
        cg.PartDistance(concepts=maps),
        cg.PartConsistency(concepts=maps, reach=3),
        cg.PartPurity(concepts=maps, patch=6, top=4),
        cg.PartStability(concepts=maps, reach=3),
        cg.Redundancy(concepts=maps),
        cg.TCAV(concepts=["cavs", "pca"]),
        cg.TCAV(id="tcav_logistic", concepts="cavs", vector="logistic", runs=5),
        cg.CaCE(),
        cg.CaCE(id="cace_vae", generator=cg.ConditionalVAE(steps=3, hidden_size=8), only=["large"], diagnostics=True),
        cg.Completeness(concepts=fitted),
        cg.Completeness(id="completeness_mlp", concepts="nmf", decoder="mlp", steps=3),
        cg.Fidelity(concepts=fitted),
        cg.ConceptSHAP(concepts=fitted),
        cg.Sobol(concepts=fitted, points=8),
        cg.Deletion(concepts=fitted, ranking="concept_shap"),
        cg.Insertion(concepts=fitted),
        cg.Steering(concepts=["probe", "cavs"]),
        cg.Erasure(concepts=["nmf"]),
        cg.Contributions(concepts=["pca", "cavs"]),
        cg.UnitIoU(concepts=maps, quantile=0.9),
        cg.Net2Vec(concepts="units", quantile=0.9),
        cg.Robustness(concepts=["units", "cavs"], perturbation=cg.Perturbation("gaussian_noise", strength=[0.1, 0.3])),
        cg.Robustness(id="refit", concepts="pca", perturbation="refit", explanation="maps"),
        cg.Robustness(id="dropout", concepts="nmf", perturbation="dropout", explanation="importance"),
    ]
    return concepts, metrics
