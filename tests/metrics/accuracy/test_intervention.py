"""Interventions by uncertainty, through a model's own interface, and on bottlenecks that are not one layer."""

import numpy as np
import pytest
import torch
from torch import nn
from toys import exposed, linear, measure, randn

import conceptgauge as cg


def curve(scores, names, **options):
    """The R squared of a model that adds its concepts with the weights 1, 2 and 4, all of which are truly present."""
    model = cg.Model(exposed(linear([[1, 2, 4]])), task="regression")
    data = cg.Data(torch.tensor([scores, [0, 0, 0]]), labels=[7.0, 0], concepts=[[1] * 3, [0] * 3], concept_names=names)
    found = measure(model, data, cg.Units("0"), cg.Intervention(order="uncertainty", **options))
    return np.sqrt((1 - found.table["accuracy"]) * 2 * 3.5**2).tolist()  # the first sample's error


def test_the_least_sure_concept_or_group_goes_first_and_ties_go_to_the_first():
    assert curve([0.9, 0.45, 0.2], list("abc")) == pytest.approx([4.4, 3.3, 0.1, 0], abs=1e-4)
    assert curve([0.25, 0.75, 0.25], list("abc")) == pytest.approx([4.25, 3.5, 3, 0], abs=1e-4)
    assert curve([0.9, 0.3, 0.45], ["a::x", "b::x", "a::y"], by="group") == pytest.approx([3.7, 1.4, 0], abs=1e-4)


def test_corrections_that_lower_the_accuracy_are_worse_than_chance():
    labels = np.arange(200) % 2
    concepts = np.where(np.arange(200) < 60, 1 - labels, labels)
    data = cg.Data(torch.tensor(labels[:, None]).float(), labels=labels, concepts={"c": concepts})
    found = measure(exposed(linear([[0], [1]], [0.5, 0])), data, cg.Units("0"), cg.Intervention())
    scores = [(result.score, round(result.value, 6), result.baseline) for result in found]
    assert scores == [("gain", -0.3, 0), ("corrected_accuracy", 0.7, 1), ("area", 0.85, 1)]
    assert {result.verdict for result in found} == {"worse than chance"}


class Heads(nn.Module):
    """A head for each concept, run in reverse, and one sigmoid for all."""

    def __init__(self):
        super().__init__()
        self.backbone, self.squash = nn.Identity(), nn.Sigmoid()
        self.heads = nn.ModuleList(nn.Sequential(linear(row[None])) for row in torch.eye(3))
        self.classifier = linear([[0, 0, 0], [1, 2, 4]], [3.5, 0])

    def forward(self, inputs, values=None, mask=None):
        features = self.backbone(inputs)
        logits = [head(features) for head in self.heads[::-1]][::-1]
        own = torch.stack([self.squash(logit[:, 0]) for logit in logits], dim=1)
        return self.classifier(own if values is None else torch.where(mask, values, own))


def own_interface(model, inputs, values, mask):
    return model(inputs, values, mask)


TRUTH = np.random.default_rng(0).integers(2, size=(41, 3)).astype(float)
DATA = cg.Data(
    torch.tensor(2 * TRUTH - 1).float() + 2 * randn(41, 3),
    labels=TRUTH @ [1, 2, 4] > 3.5,
    concepts=np.where(randn(41, 3, seed=1) > 1, np.nan, TRUTH),
)


@pytest.mark.parametrize("order", ["random", "uncertainty"])
def test_heads_calls_and_the_models_own_interface_give_what_one_layer_gives(order):
    plain = exposed(nn.Sigmoid(), Heads().classifier)

    def accuracies(model, layer, **options):
        metric = cg.Intervention(order=order, **options)
        return measure(model, DATA, cg.Units(layer), metric, fit_data=DATA, batch_size=20).table["accuracy"].tolist()

    assert accuracies(Heads(), "heads.*") == accuracies(plain, "0")
    expected = accuracies(plain, "1")
    assert accuracies(Heads(), "squash[*]") == expected and expected[-1] > expected[0]
    assert accuracies(Heads(), "heads.*", intervene=own_interface) == expected


def test_the_backbone_before_a_spread_layer_runs_once_for_each_batch():
    calls = []

    class Counted(nn.Module):
        def forward(self, inputs):
            calls.append(len(inputs))
            return inputs

    model = Heads()
    model.backbone = Counted()
    measure(model, DATA, cg.Units("squash[*]"), cg.Intervention(), batch_size=41)
    assert calls.count(41) == 2  # for the scores, and for all the corrections


@pytest.mark.parametrize(
    ("layer", "metric", "message"),
    [
        ("squash", cg.ConceptAccuracy(), r"join all calls as 'squash\[\*\]'"),
        ("hads.*", cg.ConceptAccuracy(), "No layer of the model matches 'hads.*'"),
        ("heads.*", cg.TCAV(), "no gradients"),
        ("heads.*", cg.Intervention(intervene=lambda model, x, values, mask: model(x, values, ~mask)), "mask is false"),
        ("heads.*", cg.Intervention(intervene=lambda model, x, values, mask: values), r"must return shape \(2, 2\)"),
        ("heads.*", cg.Intervention(intervene=lambda model, x, values, mask: (values,)), "as a tensor; got tuple"),
        ("heads.*", cg.Intervention(intervene=lambda model, x: x), "failed: TypeError"),
    ],
)
def test_mistakes_are_refused(layer, metric, message):
    with pytest.raises(cg.InputError, match=message):
        measure(Heads(), DATA, cg.Units(layer), metric)


def test_an_interface_that_drops_the_corrections_warns():
    metric = cg.Intervention(intervene=lambda model, inputs, values, mask: model(inputs))
    gain = measure(Heads(), DATA, cg.Units("heads.*"), metric)["gain"]
    assert gain.value == 0 and "same outputs" in gain.warnings[0]
