"""Small models and data with every kind of annotation."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import conceptgauge as cg

SIDE = 16
NAMES = ["red", "green", "large"]


def seeded(make, seed=0):
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        return make()


class Net(nn.Module):
    """Features, a three-unit bottleneck and a classifier, with batch norm and dropout."""

    def __init__(self):
        super().__init__()
        self.early = nn.Sequential(nn.Conv2d(3, 5, 3, 2, 1), nn.BatchNorm2d(5), nn.ReLU(inplace=True), nn.Dropout(0.2))
        self.late = nn.Sequential(nn.Conv2d(5, 6, 3, 2, 1), nn.Softplus())
        self.bottleneck = nn.Linear(6, 3)
        self.classifier = nn.Linear(3, 2)

    def forward(self, images):
        return self.classifier(self.bottleneck(self.late(self.early(images)).mean((2, 3))))


def squares(count=20, seed=0):
    """A red (class 0) or green (class 1) square on noise. Samples 2k and 2k + 1 differ only in `large`."""
    random = np.random.default_rng(seed)
    images = np.repeat(random.random((count // 2 + 1, 3, SIDE, SIDE)) * 0.3, 2, axis=0)[:count]
    masks, landmarks = np.zeros((count, 2, SIDE, SIDE), bool), np.zeros((count, 2, 2))
    corners, labels, large = random.integers(0, 9, (count, 2)), np.arange(count) // 2 % 2, np.arange(count) % 2
    for sample in range(count):
        (x, y), side = corners[sample // 2], 5 + 2 * large[sample]
        images[sample, labels[sample], y : y + side, x : x + side] += 0.7
        masks[sample, labels[sample], y : y + side, x : x + side] = True
        landmarks[sample] = [(x + 1, y + 1), (x + side - 1, y + side - 1)]
    return cg.Data(
        torch.tensor(images),
        labels=labels,
        concepts=np.stack([labels == 0, labels == 1, large], axis=1).astype(float),
        concept_names=NAMES,
        landmarks=landmarks,
        landmark_names=["top", "bottom"],
        masks=masks,
        mask_names=["red", "green"],
        groups=np.arange(count) // 2,
    )


def inputs_of(data):
    return torch.stack([data.item(sample) for sample in range(len(data))])


def net(seed=0):
    """In float64, so that batch sizes cannot flip a near-tie. Its last two layers are least-squares fits."""
    model, data = seeded(Net, seed).double().eval(), squares(60, seed=9)
    with torch.no_grad():
        features = model.late(model.early(inputs_of(data))).mean((2, 3))
        _fit(model.bottleneck, features, torch.tensor(data.concepts.values) * 4 - 2)
        _fit(model.classifier, model.bottleneck(features), nn.functional.one_hot(torch.tensor(data.labels)) * 4.0 - 2)
    return model


def _fit(layer, inputs, targets):
    design = torch.cat([inputs, torch.ones(len(inputs), 1)], dim=1)
    solution = torch.linalg.solve(design.T @ design + 1e-6 * torch.eye(design.shape[1]), design.T @ targets.double())
    layer.weight.copy_(solution[:-1].T)
    layer.bias.copy_(solution[-1])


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
        cg.UnitIoU(concepts=maps, quantile=0.9),
        cg.Net2Vec(concepts="units", quantile=0.9),
        cg.Robustness(concepts=["units", "cavs"], perturbation=cg.Perturbation("gaussian_noise", strength=[0.1, 0.3])),
        cg.Robustness(id="refit", concepts="pca", perturbation="refit", explanation="maps"),
        cg.Robustness(id="dropout", concepts="nmf", perturbation="dropout", explanation="importance"),
    ]
    return concepts, metrics


def assert_same(first, second, tolerance=1e-6):
    """Equal results and tables, up to rounding."""
    assert list(first) == list(second)
    for id in first:
        for a, b in zip(first[id], second[id], strict=True):
            assert (a.set, a.score, a.n, a.reason, a.warnings) == (b.set, b.score, b.n, b.reason, b.warnings)
            for field in ("value", "interval", "baseline"):
                wanted = getattr(b, field)
                wanted = None if wanted is None else pytest.approx(wanted, rel=tolerance, abs=tolerance)
                assert getattr(a, field) == wanted, (id, a.set, a.score, field)
        tables = [[metric.table, *metric.extra_tables.values()] for metric in (first[id], second[id])]
        for a, b in zip(*tables, strict=True):
            a, b = (table.astype(object).where(table.notna(), np.nan) for table in (a, b))
            pd.testing.assert_frame_equal(a, b, check_dtype=False, check_exact=False, rtol=tolerance, atol=tolerance)
