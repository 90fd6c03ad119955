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
