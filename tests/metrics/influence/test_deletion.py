import numpy as np
import pytest
import torch
from torch import nn
from toys import exposed, linear, measure, randn

import conceptgauge as cg
from conceptgauge.metrics.shared.curves import curve_area


@pytest.mark.parametrize("bend", [nn.Identity(), nn.Hardtanh(-50, 50)], ids=["affine head", "general head"])
def test_known_curves(bend):
    model, ones = exposed(bend, linear([[1.0, 3, 2], [-1, -3, -2]])), torch.ones(4, 3)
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
    model, data = exposed(linear([[1.0, -1.0], [-1.0, 1.0]])), cg.Data(inputs, labels=[0, 1] * 3)
    found = measure(model, data, cg.Units("0"), cg.Deletion(ranking="tcav"))
    assert found.table["output"].tolist() == pytest.approx([1, -1, 0], abs=1e-6)


each_head = pytest.mark.parametrize("bend", [nn.Identity(), nn.Hardtanh(-50, 50)], ids=["affine head", "general head"])


@each_head
@pytest.mark.parametrize("metric", [cg.Deletion(), cg.Insertion()], ids=["deletion", "insertion"])
def test_what_all_logits_share_moves_nothing(metric, bend):
    inputs, weights = randn(60, 6).abs(), randn(3, 6, seed=1)
    plain, lowered = (
        measure(exposed(bend, linear(own)), inputs, cg.Units("0"), metric) for own in (weights, weights - 4)
    )
    assert lowered["gain"].verdict == "better than chance"
    assert lowered.table["output"].tolist() == pytest.approx(plain.table["output"].tolist(), abs=1e-4)


class Faint:
    """The units, of which a tenth comes back."""

    def encode(self, rows):
        return rows

    def decode(self, codes):
        return codes / 10


@each_head
def test_a_dictionary_that_gives_little_back_is_worse_on_both_curves(bend):
    model, concepts = exposed(bend, linear([[1.0, 3, 2], [-1, -3, -2]])), cg.Autoencoder("0", Faint())
    report = cg.evaluate(model, torch.ones(4, 3), concepts=concepts, metrics=[cg.Deletion(), cg.Insertion()])
    assert report["deletion"].table["output"].tolist() == pytest.approx([6, 5.7, 5.5, 5.4])
    assert report["insertion"].table["output"].tolist() == pytest.approx([0, 0.3, 0.5, 0.6])


def test_a_list_must_stand_out_among_random_lists():
    weights = torch.arange(1.0, 21)
    model, inputs = exposed(linear(torch.stack([weights, -weights]))), 1 + randn(200, 20) / 10
    best = list(range(20))[::-1]
    ordinary = np.roll(best, 4).tolist()  # the four weakest come first
    of_best, of_ordinary = (
        measure(model, inputs, cg.Units("0"), cg.Deletion(ranking=own))["gain"] for own in (best, ordinary)
    )
    assert of_best.verdict == "better than chance"
    assert of_ordinary.interval[0] > 0 and of_ordinary.verdict == "within chance"


def test_the_default_ranking_puts_evidence_against_the_target_last():
    model = exposed(linear([[1.0, -5, 2], [-1, 5, -2]]))
    found = measure(model, torch.ones(4, 3), cg.Units("0"), cg.Insertion(target=0))
    assert found.table["output"].tolist() == pytest.approx([0, 2, 3, -2])
