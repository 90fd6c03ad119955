"""The manual's recipes, run as they stand. The miniatures have the attributes and calls of the published models."""

import re
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from toys import measure, randn, seeded

import conceptgauge as cg

pytestmark = pytest.mark.slow
MANUAL = Path(__file__).parents[2] / "docs/recipes.md"


def recipe(title, **given):
    """The report that the block under a heading makes."""
    code = re.search(rf"^### {title}\n.*?^```python\n(.*?)^```", MANUAL.read_text(encoding="utf-8"), re.S | re.M)[1]
    exec(code, given)
    return given["report"]


def concept_data(count=400):
    """Three concepts seen through noise, and their number of the first two as the class."""
    truth = (randn(count, 3) > 0).float()
    inputs = 2 * truth - 1 + randn(count, 3, seed=1)
    labels = truth[:, :2].sum(1).long()
    return inputs, truth, labels, cg.Data(inputs, labels=labels, concepts=truth, concept_names=list("abc"))


def train(model, loss):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    for _ in range(100):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
    return model.eval()


def accuracy(outputs, labels):
    return (outputs.argmax(1) == labels).float().mean().item()


class MiniatureCEM(nn.Module):
    emb_size = 4

    def __init__(self):
        super().__init__()
        self.pre_concept_model = nn.Linear(3, 8)
        self.concept_context_generators = nn.ModuleList(
            nn.Sequential(nn.Linear(8, 2 * self.emb_size), nn.LeakyReLU()) for _ in range(3)
        )
        self.concept_prob_generators = nn.ModuleList([nn.Linear(2 * self.emb_size, 1)])
        self.sig = nn.Sigmoid()
        self.c2y_model = nn.Sequential(nn.Linear(3 * self.emb_size, 3))

    def forward(self, x, c=None, intervention_idxs=None):
        features = self.pre_concept_model(x)
        contexts = [generator(features) for generator in self.concept_context_generators]
        own = torch.cat([self.sig(self.concept_prob_generators[0](context)) for context in contexts], dim=1)
        weights = own if intervention_idxs is None else torch.where(intervention_idxs.bool(), c, own)
        present, absent = torch.stack(contexts, dim=1).chunk(2, dim=2)
        mixed = absent.lerp(present, weights[:, :, None]).flatten(1)
        return own, mixed, self.c2y_model(mixed)


def test_cem():
    inputs, truth, labels, data = concept_data()
    cem = seeded(MiniatureCEM)

    def loss():
        own, _, logits = cem(inputs, truth, torch.rand(truth.shape) < 0.5)
        return nn.functional.binary_cross_entropy(own, truth) + cross_entropy(logits, labels)

    report = recipe("CEM", cem=seeded(lambda: train(cem, loss)), data=data)
    own, _, logits = cem(inputs)
    assert report["concept_accuracy"]["error"].value == pytest.approx(((own > 0.5) != truth).float().mean().item())
    curve = report["intervention"].table["accuracy"].tolist()
    corrected = cem(inputs, truth, torch.ones_like(truth))[2]
    assert [curve[0], curve[-1]] == pytest.approx([accuracy(logits, labels), accuracy(corrected, labels)])
    assert report["intervention"]["gain"].beats_baseline
    assert report["leakage"]["concept_leakage"].verdict == "worse than chance"  # each embedding sees every input
    by_calls = measure(cg.Model(cem, output=2), data, cg.Units("sig[*]"), cg.Intervention(order="uncertainty"))
    assert by_calls.table["accuracy"].tolist() == curve


def test_pyc(monkeypatch):
    if find_spec("torch_concepts") is None:
        pytest.skip("pytorch-concepts is not installed")
    if not hasattr(torch.jit, "script"):  # Pyro, which PyC imports, still names it
        monkeypatch.setattr(torch.jit, "script", lambda function: function, raising=False)
    from torch_concepts import Annotations
    from torch_concepts.nn import ConceptBottleneckModel

    inputs, truth, labels, data = concept_data()
    annotations = Annotations(labels=list("abcy"), cardinalities=[1, 1, 1, 3], types=["binary"] * 3 + ["categorical"])
    cbm = seeded(lambda: ConceptBottleneckModel(input_size=3, annotations=annotations, task_names=["y"]))

    def query():
        logits = cbm(query=list("abcy"), input=inputs).logits
        return logits[list("abc")].tensor, logits["y"].tensor

    def loss():
        concepts, task = query()
        return binary_cross_entropy_with_logits(concepts, truth) + cross_entropy(task, labels)

    report = recipe("PyC", cbm=train(cbm, loss), data=data)
    concepts, task = query()
    assert report["concept_accuracy"]["error"].value == pytest.approx(((concepts > 0) != truth).float().mean().item())
    corrected = cbm.get_submodule("pgm._factors.tasks.parametrization.logits.predictor")(truth)
    curve = report["intervention"].table["accuracy"].tolist()
    assert [curve[0], curve[-1]] == pytest.approx([accuracy(task, labels), accuracy(corrected, labels)])


def spotted(count=40):
    """Grey noise with a red and a green square, which are the landmarks."""
    random = np.random.default_rng(0)
    images = random.integers(100, 130, (count, 3, 56, 56), dtype=np.uint8)
    cells = np.stack([random.permutation(7)[:4].reshape(2, 2) for _ in range(count)])
    for image, places in zip(images, cells, strict=True):
        for channel, (x, y) in enumerate(places):
            image[channel, 8 * y : 8 * y + 8, 8 * x : 8 * x + 8] = 255
    return cg.Data(torch.tensor(images), labels=np.arange(count) % 2, landmarks=8.0 * cells + 4)


class MiniatureProtoPNet(nn.Module):
    """Each class has two prototypes: red and green for the first, and red twice for the second."""

    def __init__(self):
        super().__init__()
        self.features, self.add_on_layers = nn.AvgPool2d(8), nn.Sequential(nn.Sigmoid())
        red, green = [0.9, 0.5, 0.55], [0.45, 0.9, 0.55]
        self.prototype_vectors = nn.Parameter(torch.tensor([red, green, red, red])[:, :, None, None])
        self.prototype_class_identity = torch.eye(2).repeat_interleave(2, 0)
        self.last_layer = nn.Linear(4, 2, bias=False)
        self.last_layer.weight.data = 1.5 * self.prototype_class_identity.T - 0.5

    def forward(self, x):
        patches = self.add_on_layers(self.features(x))
        nearest = (patches[:, None] - self.prototype_vectors).square().sum(2).amin((2, 3))
        return self.last_layer(torch.log((nearest + 1) / (nearest + 1e-4))), nearest


def test_protopnet():
    report = recipe("ProtoPNet", ppnet=MiniatureProtoPNet(), data=spotted())
    assert report["fidelity"]["relative_error"].value < 1e-3  # the logarithm magnifies float32's rounding near 0
    assert report["part_consistency"]["consistency"].value == report["locality"]["locality"].value == 1
    assert report["redundancy"].table["redundancy"].tolist() == [0, 0.5]
    assert report["explanation_size"]["nec"].value == 4


class NonNegLinear(nn.Module):
    def __init__(self, weight):
        super().__init__()
        self.weight = nn.Parameter(weight)

    def forward(self, scores):
        return nn.functional.linear(scores, self.weight.relu())


class MiniaturePIPNet(nn.Module):
    """Six prototypes: red, green, one that is used but faint, and three that no class uses."""

    def __init__(self):
        super().__init__()
        self._net = nn.Sequential(nn.AvgPool2d(8), nn.Conv2d(3, 6, 1))
        self._net[1].weight.data = torch.cat([5 * torch.eye(3)[[0, 1, 0]], torch.eye(3)[[2, 2, 2]]])[:, :, None, None]
        self._net[1].bias.data = torch.tensor([-5.0, -5, -9, 0, 0, 0])
        self._add_on = nn.Sequential(nn.Softmax(dim=1))
        self._pool = nn.Sequential(nn.AdaptiveMaxPool2d(1), nn.Flatten())
        self._classification = NonNegLinear(torch.tensor([[2.0, -1, 1, 0, -1, 0], [0, 3, 0, 0, 0, -2]]))

    def forward(self, xs, inference=False):
        maps = self._add_on(self._net(xs))
        pooled = self._pool(maps)
        if inference:
            pooled = torch.where(pooled < 0.1, 0, pooled)
        return maps, pooled, self._classification(pooled)


def test_pipnet():
    report = recipe("PIP-Net", pipnet=MiniaturePIPNet(), data=spotted())
    assert report["part_purity"]["purity"].value == report["locality"]["locality"].value == 1
    assert report["part_purity"].table["used"].tolist() == [True] * 3 + [False] * 3
    size = report["explanation_size"]
    assert (size["global_size"].value, size["local_size"].value, size["nec"].value) == (3, 2, 1.5)
