import pytest
import torch
from metrics.localisation.maps import Clipped
from torch import nn
from toys import exposed, linear, measure, randn

import conceptgauge as cg


def test_sizes_count_the_weights_as_the_layer_uses_them():
    model = exposed(Clipped([[9, 0.7, 0.3, 0, -5], [-1, 0, 0, 0, 2]]))
    found = measure(model, torch.tensor([[1.0, 1, 1, 1, 0]] * 4), cg.Units("0", predictor="1"), cg.ExplanationSize())
    right = {"ncc": 1, "ncc_predicted": 2, "nec": 2, "global_size": 4, "local_size": 3, "local_size_predicted": 3}
    assert {result.score: result.value for result in found} == right
    assert found.table["used"].tolist() == [True, True, True, False, True]
    assert (found["nec"].interval, found["nec"].baseline) == (None, 5)


@pytest.mark.parametrize(("predictor", "message"), [(None, "has none"), ("1", "not linear")])
def test_size_needs_a_linear_predictor(predictor, message):
    model = exposed(nn.Sequential(nn.Sigmoid(), linear(torch.eye(2))))
    with pytest.raises(cg.InputError, match=f"explanation_size.*{message}"):
        measure(model, randn(4, 2), cg.Units("0", predictor=predictor), cg.ExplanationSize())


@pytest.mark.parametrize("count", [20, 1000])
def test_exactly_95_percent_is_enough_and_no_contribution_needs_no_concept(count):
    scores = torch.tensor([[0.1], [0.0]]).expand(2, count)
    model = exposed(linear(torch.full((2, count), 0.3)))
    found = measure(model, scores, cg.Units("0", predictor="1"), cg.ExplanationSize())
    assert found["ncc"].value == found["ncc_predicted"].value == count * 19 / 20 / 2


def sizes(scores, weights):
    return measure(exposed(linear(weights)), scores, cg.Units("0", predictor="1"), cg.ExplanationSize())


def test_a_concepts_scale_moves_no_size_and_no_chance_level():
    scores, weights = randn(40, 12), randn(3, 12, seed=1) * (randn(3, 12, seed=2) > 0.5)
    scales = 2.0 ** torch.arange(-18, 18, 3)
    for plain, scaled in zip(sizes(scores, weights), sizes(scores * scales, weights / scales), strict=True):
        assert (scaled.value, scaled.baseline) == pytest.approx((plain.value, plain.baseline))
        assert scaled.verdict == plain.verdict


@pytest.mark.parametrize("outputs", [2, 20])
def test_small_dense_weights_on_unequal_concepts_are_no_small_explanation(outputs):
    scores = randn(60, 128).relu() * randn(128, seed=1).exp()
    weights = 0.01 * randn(outputs, 128, seed=2).erf()  # uniform enough, as a new layer's are
    assert not any(result.beats_baseline for result in sizes(scores, weights))
    weights[:, ::2] = 0
    assert all(result.beats_baseline for result in sizes(scores, weights) if result.verdict)
