import pytest
import torch
from torch import nn
from toys import exposed, linear, measure

import conceptgauge as cg
from conceptgauge.metrics.shared.curves import curve_area


@pytest.mark.parametrize("bend", [nn.Identity(), nn.Hardtanh(-50, 50)], ids=["affine head", "general head"])
def test_known_curves(bend):
    model, ones = exposed(bend, linear([[1.0, 3, 2], [0, 0, 0]])), torch.ones(4, 3)
    metrics = [cg.Deletion(), cg.Insertion(), cg.Deletion(id="worst", ranking=[0, 2, 1])]
    report = cg.evaluate(model, ones, concepts=cg.Units("0"), metrics=metrics)
    assert report["deletion"].table["output"].tolist() == pytest.approx([6, 3, 1, 0])
    assert [report[id]["area"].value for id in report] == pytest.approx([7 / 3, 11 / 3, 11 / 3])
    assert (
        report["deletion"]["area"].baseline
        == pytest.approx(3)
        == curve_area(torch.tensor([6, 4, 2, 0]), range(4)).item()
    )


def test_each_class_is_deleted_by_its_own_ranking():
    inputs = torch.tensor([[2.0, 1.0], [1.0, 2.0]] * 3)
    model, data = exposed(linear([[1.0, -0.1], [-0.1, 1.0]])), cg.Data(inputs, labels=[0, 1] * 3)
    found = measure(model, data, cg.Units("0"), cg.Deletion(ranking="tcav"))
    assert found.table["output"].tolist() == pytest.approx([1.9, -0.1, 0], abs=1e-6)
