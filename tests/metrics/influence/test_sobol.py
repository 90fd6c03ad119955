import pytest
import torch
from torch import nn
from toys import exposed, linear, measure, randn

import conceptgauge as cg


@pytest.mark.parametrize("bend", [nn.Identity(), nn.Hardtanh(-50, 50)], ids=["affine head", "general head"])
def test_known_sobol_indices(bend):
    model, ones = exposed(bend, linear([[2.0, 1, 0], [0, 0, 0]])), torch.ones(4, 3)
    found = measure(model, ones, cg.Units("0"), cg.Sobol(points=1024))
    assert found.table["value"].tolist() == pytest.approx([0.8, 0.2, 0], abs=0.005)


def test_twenty_equal_concepts_get_equal_sobol_indices():
    found = measure(exposed(linear(torch.ones(1, 20))), torch.ones(30, 20), cg.Units("0"), cg.Sobol())
    assert found.table["value"].tolist() == pytest.approx([0.05] * 20, abs=0.01)


@pytest.mark.parametrize("bend", [nn.Identity(), nn.Hardtanh(-50, 50)], ids=["affine head", "general head"])
def test_one_prediction_of_a_linear_model_gets_its_exact_indices(bend):
    row, weights = randn(1, 15) ** 3, randn(3, 15, seed=1) / 3
    contributions = row[0] * (weights - weights.mean(0))[(row @ weights.T).argmax()]
    found = measure(exposed(bend, linear(weights)), row, cg.Units("0"), cg.Sobol(points=8))
    assert found.table["value"].tolist() == pytest.approx(
        (contributions**2 / contributions.square().sum()).tolist(), abs=1e-4
    )


def test_a_product_has_its_known_indices():
    class Product(nn.Module):
        def forward(self, rows):
            return rows[:, :1] * rows[:, 1:2]

    found = measure(cg.Model(exposed(Product()), task="regression"), torch.ones(20, 3), cg.Units("0"), cg.Sobol())
    assert found.table["value"].tolist() == pytest.approx([4 / 7, 4 / 7, 0], abs=0.02)


def test_the_order_of_the_concepts_does_not_matter_under_a_curved_head():
    inputs, weights, last = randn(5, 6), randn(4, 6, seed=1), linear(randn(2, 4, seed=2))
    forward, backward = (
        measure(
            exposed(linear(weights[:, order]), nn.Tanh(), last), inputs[:, order], cg.Units("0"), cg.Sobol(points=8)
        )
        for order in (torch.arange(6), torch.arange(6).flip(0))
    )
    assert forward.table["value"].tolist() == pytest.approx(backward.table["value"].tolist()[::-1], abs=1e-4)
