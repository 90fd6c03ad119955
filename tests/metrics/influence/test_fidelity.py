import pytest
from engine.pretend import pretending
from torch import nn
from toys import exposed, linear, measure, randn

import conceptgauge as cg
from conceptgauge.functional import fidelity


def test_known_fidelity():
    assert fidelity([[2], [4]], [[1], [5]])["relative_error"] == pytest.approx(1 / 3)
    found = fidelity([[1, 0], [0, 1], [0, 1], [1, 0]], [[1, 0], [1, 0], [0, 1], [1, 0]], labels=[0, 1, 1, 1])
    assert (found["agreement"], found["accuracy_ratio"]) == pytest.approx((0.75, 2 / 3))


def test_the_own_decoder_shows_a_broken_surrogate():
    weights, inputs = randn(3, 4), randn(50, 4, seed=1)
    sound, broken = (
        measure(exposed(linear(weights)), inputs, cg.Units("0", predictor=each), cg.Fidelity(decoder="own"))
        for each in ("1", -weights)
    )
    assert (sound["agreement"].value, sound["relative_error"].value) == (1, 0)
    assert (broken["agreement"].value, broken["relative_error"].value) == (0, pytest.approx(2))
    assert sound["relative_error"].baseline is None and "fit_data" in sound["relative_error"].reason


def test_a_large_mean_does_not_hurt_the_linear_decoder_on_a_device_without_float64():
    weights = randn(3, 4).float()
    classifier = linear(weights, (-1000 * weights.sum(1)).tolist())
    model = exposed(nn.AdaptiveAvgPool2d(1), nn.Flatten(), classifier).float()
    inputs, fit_inputs = (1000 + randn(200, 4, 2, 2, seed=seed).float() for seed in (1, 2))
    with pretending(has_float64=False) as device:
        found = measure(model, inputs, cg.Units("0"), cg.Fidelity(), fit_data=fit_inputs, device=device)
    assert found["relative_error"].value < 0.005


def test_repeats_within_groups_do_not_narrow_a_perfect_accuracy_ratio():
    rows = randn(30, 2)

    def interval_with(repeats):
        groups = [sample // repeats for sample in range(30 * repeats)]
        data = cg.Data(rows[groups], labels=rows[groups].argmax(1), groups=groups)
        return measure(exposed(), data, cg.Units("0"), cg.Fidelity(decoder="own"))["accuracy_ratio"].interval

    assert interval_with(10) == pytest.approx(interval_with(1))
