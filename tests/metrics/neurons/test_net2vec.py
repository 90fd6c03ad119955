import pytest
import torch
from sklearn.linear_model import LogisticRegression
from toys import exposed, measure, randn

import conceptgauge as cg
from conceptgauge.metrics.neurons.net2vec import fit_weights

UNITS = cg.Units("0", layout="channels_first")


def test_net2vec_finds_a_concept_that_is_spread_over_two_units():
    def halves(seed):
        maps = (randn(30, 3, 6, 6, seed=seed) > 1).float()
        return cg.Data(maps, masks=maps[:, :2].amax(1, keepdim=True))

    data = halves(0)
    found = measure(exposed(), data, UNITS, cg.Net2Vec(quantile=0.5), fit_data=halves(1))
    maps = torch.stack([data.item(sample) for sample in range(30)])
    unit = int(found.table["best_unit"].item())
    assert found["iou"].value == 1 and found["iou"].baseline < 0.25
    assert found["best_unit_iou"].value == pytest.approx((maps[:, unit].sum() / maps[:, :2].amax(1).sum()).item())


def test_the_weights_are_those_of_balanced_logistic_regression():
    firing = randn(400, 5) > 0.8
    is_inside = firing[:, 0] ^ (randn(400, seed=1) > 1.2)
    share = is_inside.double().mean().item()
    reference = LogisticRegression(C=0.5, class_weight={True: 1 - share, False: share}, tol=1e-8).fit(firing, is_inside)
    expected = [*reference.coef_[0], *reference.intercept_]
    assert fit_weights(firing, is_inside, regularization=2).tolist() == pytest.approx(expected, abs=1e-3)


def test_a_concept_in_too_few_images_is_left_out():
    maps = (randn(12, 3, 6, 6) > 0.5).float()
    masks = maps.clone()
    masks[2:, 0] = 0
    data = cg.Data(maps, masks=masks)
    found = measure(exposed(), data, UNITS, cg.Net2Vec(quantile=0.5), fit_data=data)
    assert found.table[["concept", "best_unit", "iou", "n"]].to_numpy().tolist() == [
        ["1", "1", 1, 12],
        ["2", "2", 1, 12],
    ]
    nothing = measure(exposed(), data, UNITS, cg.Net2Vec(quantile=0.5, targets=["0"]), fit_data=data)
    assert nothing["iou"].value is None and "No concept is both in 3 images" in nothing["iou"].reason
