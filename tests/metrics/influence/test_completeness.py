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
