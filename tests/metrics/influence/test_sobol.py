import pytest
import torch
from torch import nn
from toys import exposed, linear, measure

import conceptgauge as cg


@pytest.mark.parametrize("bend", [nn.Identity(), nn.Hardtanh(-50, 50)], ids=["affine head", "general head"])
def test_known_sobol_indices(bend):
    model, ones = exposed(bend, linear([[2.0, 1, 0], [0, 0, 0]])), torch.ones(4, 3)
    found = measure(model, ones, cg.Units("0"), cg.Sobol(points=1024))
    assert found.table["value"].tolist() == pytest.approx([0.8, 0.2, 0], abs=0.005)


def test_twenty_equal_concepts_get_equal_sobol_indices():
    found = measure(exposed(linear(torch.ones(1, 20))), torch.ones(30, 20), cg.Units("0"), cg.Sobol())
    assert found.table["value"].tolist() == pytest.approx([0.05] * 20, abs=0.01)
