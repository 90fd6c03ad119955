import numpy as np
import pytest
import torch
from toys import exposed, linear, measure, net, randn, squares

import conceptgauge as cg
from conceptgauge.functional import completeness


def test_known_completeness():
    assert completeness(0.7, 0.9, chance=0.5) == pytest.approx(0.5)
    assert np.isnan(completeness(0.7, 0.5, chance=0.5))


def test_overlapping_fit_data_warns():
    data = squares()
    found = measure(net(), data, cg.Units("late"), cg.Completeness(), fit_data=data.select(range(5)))
    assert found["completeness"].value == pytest.approx(1)
    assert "5 evaluated samples of 20" in found["completeness"].warnings[0]


def test_a_model_at_chance_is_undefined():
    data = cg.Data(randn(10, 2), labels=[0, 1] * 5)
    model = exposed(linear(torch.zeros(2, 2), [1.0, 0.0]))
    report = cg.evaluate(
        model, data, concepts=cg.Units("0"), metrics=[cg.Completeness(), cg.ConceptSHAP()], fit_data=randn(9, 2, seed=1)
    )
    assert all(result.value is None and "chance" in result.reason for result in report.results)


@pytest.mark.parametrize(("channels", "expected"), [([0, 1, 2], 1), ([3], 0)], ids=["used", "ignored"])
def test_a_common_class_earns_no_completeness(channels, expected):
    labels = np.repeat([0, 1, 2], [180, 12, 8])
    data, fit_data = (cg.Data(12 * torch.eye(4)[labels] + randn(200, 4, seed=seed), labels=labels) for seed in (0, 1))
    concepts = cg.Directions("0", vectors=torch.eye(4)[channels])
    metrics = [cg.Completeness(), cg.ConceptSHAP(), cg.Completeness(id="plain", chance=1 / 3)]
    report = cg.evaluate(exposed(linear(torch.eye(4)[:3])), data, concepts=concepts, metrics=metrics, fit_data=fit_data)
    assert report["completeness"]["completeness"].value == pytest.approx(expected, abs=1e-9)
    assert report["concept_shap"]["total"].value == pytest.approx(expected, abs=1e-9)
    assert report["plain"]["completeness"].value == pytest.approx(max(expected, 0.85))


def test_chance_for_cavs_lies_in_the_layers_strong_directions_as_they_do():
    spreads = torch.tensor([3.0, 3] + [0.3] * 300)
    inputs, fit_inputs = (randn(200, 302, seed=seed) * spreads for seed in (0, 1))
    model, data = exposed(linear(torch.eye(302)[:2])), cg.Data(inputs, labels=inputs[:, :2].argmax(1))
    coins = cg.Data(fit_inputs, concepts=randn(200, 4, seed=2) > 0)
    found = measure(model, data, cg.CAVs("0"), cg.Completeness(), fit_data=coins)["completeness"]
    assert found.value > 0.8 and found.baseline > 0.8
    assert not found.beats_baseline


def test_given_vectors_that_lean_as_the_layer_does_get_a_chance_that_leans_too():
    spread = torch.tensor([6.0] * 3 + [1.0] * 29)
    rows, fit_rows = randn(2, 200, 32) * spread
    model, data = exposed(linear(torch.eye(32)[:3])), cg.Data(rows, labels=rows[:, :3].argmax(1))
    vectors = {"uniform": randn(3, 32, seed=1), "shuffled means": randn(3, 200, seed=1) @ fit_rows}
    concepts = {name: cg.Directions("0", vectors=own) for name, own in vectors.items()}
    uniform, leaning = measure(model, data, concepts, cg.Completeness(), fit_data=fit_rows)
    assert leaning.baseline > uniform.baseline + 0.1 and not leaning.beats_baseline


def test_a_share_of_a_gain_that_may_be_nothing_has_no_interval():
    labels = torch.arange(40) % 2
    logits = torch.eye(2)[torch.where(torch.arange(40) < 22, labels, 1 - labels)]
    model, data = torch.nn.Sequential(torch.nn.Identity()), cg.Data(logits, labels=labels)
    found = cg.evaluate(model, data, concepts=cg.Units("0"), metrics=cg.Completeness(decoder="own")).results[0]
    assert (found.value, found.interval, found.verdict) == (1, None, None) and "not clearly above" in found.reason
