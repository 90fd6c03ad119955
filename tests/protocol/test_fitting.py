"""The logistic solver finds scikit-learn's optimum, in either precision."""

import numpy as np
import pytest
import torch
from pytest import approx
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, Ridge

from conceptgauge.protocol.fitting import fit_logistic

TOLERANCES = {torch.float64: 1e-5, torch.float32: 3e-3}
pytestmark = pytest.mark.parametrize("dtype", TOLERANCES, ids=str)


def fitted(dtype, *arrays, **options):
    weights, bias = fit_logistic(*(torch.tensor(array, dtype=dtype) for array in arrays), **options)
    assert weights.dtype == bias.dtype == dtype
    return weights.numpy(), bias.numpy()


def reference(inputs, labels, sample_weight=None, **options):
    return LogisticRegression(solver="newton-cg", tol=1e-10, **options).fit(inputs, labels, sample_weight)


def correlated(rng, rows, features):
    return rng.normal(size=(rows, features)) + rng.normal(size=(rows, 1))


def test_columns_share_their_inputs_and_skip_their_own_missing_labels(dtype):
    rng = np.random.default_rng(0)
    inputs = correlated(rng, 300, 20)
    targets = (inputs[:, :4] + [0, 0.5, 1, 3] * rng.normal(size=(300, 4)) > 1).astype(float)  # the first is separable
    targets[rng.random(targets.shape) < 0.2] = np.nan
    weights, bias = fitted(dtype, inputs, targets, regularization=0.5)
    for column, labels in enumerate(targets.T):
        is_known = ~np.isnan(labels)
        expected = reference(inputs[is_known], labels[is_known], C=2)
        assert weights[:, column] == approx(expected.coef_[0], abs=TOLERANCES[dtype])
        assert bias[column] == approx(expected.intercept_[0], abs=TOLERANCES[dtype])


def test_a_batch_of_padded_problems_with_balanced_classes(dtype):
    rng = np.random.default_rng(1)
    inputs = np.stack([correlated(rng, 200, 5) * (np.arange(5) < count) for count in range(1, 6)])
    targets = (inputs[..., :1] + rng.normal(size=(5, 200, 1)) > 2).astype(float)
    share = targets.mean(1, keepdims=True)
    weights, bias = fitted(dtype, inputs, targets, 0.5 / np.where(targets, share, 1 - share))
    for problem in range(5):
        expected = reference(inputs[problem], targets[problem, :, 0], class_weight="balanced")
        assert weights[problem, :, 0] == approx(expected.coef_[0], abs=TOLERANCES[dtype])
        assert bias[problem] == approx(expected.intercept_, abs=TOLERANCES[dtype])
        assert not weights[problem, problem + 1 :].any()


def test_multinomial(dtype):
    rng = np.random.default_rng(2)
    inputs = correlated(rng, 300, 10)
    classes = (inputs[:, :4] + rng.normal(size=(300, 4)) + [2, 0, 0, -1]).argmax(1)
    targets = np.eye(4)[classes]
    targets[:30] = np.nan
    weights, bias = fitted(dtype, inputs, targets, loss="multinomial")
    expected = reference(inputs[30:], classes[30:])
    assert weights == approx(expected.coef_.T, abs=TOLERANCES[dtype])
    assert bias == approx(expected.intercept_, abs=TOLERANCES[dtype])


def test_ridge(dtype):
    rng = np.random.default_rng(3)
    inputs = correlated(rng, 40, 60)
    targets = inputs[:, :2] + rng.normal(size=(40, 2))
    weights, bias = fitted(dtype, inputs, targets, loss="squared", regularization=3)
    expected = Ridge(alpha=3).fit(inputs, targets)
    assert weights == approx(expected.coef_.T, abs=TOLERANCES[dtype])
    assert bias == approx(expected.intercept_, abs=TOLERANCES[dtype])


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_soft_target_is_a_positive_and_a_negative_that_share_its_weight(dtype, is_sparse):
    rng = np.random.default_rng(4)
    firing = (rng.random((400, 30)) < 0.05).astype(float)
    cover = expit(4 * firing[:, 0] - 2 + rng.normal(size=400))
    counts = rng.random(400)
    inputs = torch.tensor(firing, dtype=dtype)
    weights, bias = fit_logistic(
        inputs.to_sparse() if is_sparse else inputs, torch.tensor(cover)[:, None], torch.tensor(counts)[:, None]
    )
    shared = np.concatenate([counts * cover, counts * (1 - cover)])
    expected = reference(np.tile(firing, (2, 1)), np.repeat([1, 0], 400), shared)
    assert weights.T.numpy() == approx(expected.coef_, abs=TOLERANCES[dtype])
    assert bias.numpy() == approx(expected.intercept_, abs=TOLERANCES[dtype])


def test_the_bias_penalty_holds_a_column_that_never_varies(dtype):
    targets = np.tile([0, 1, np.nan], (1000, 1))
    weights, bias = fitted(dtype, np.zeros((1000, 2)), targets, bias_penalty=1e-4)
    assert not weights.any()
    assert 1000 * expit(float(bias[0])) == approx(-1e-4 * bias[0], rel=TOLERANCES[dtype])  # the slopes cancel
    assert bias[1:] == approx([-bias[0], 0])


def test_a_problem_without_known_targets_stays_at_zero(dtype):
    weights, bias = fitted(dtype, np.ones((5, 2)), np.full((5, 1), np.nan))
    assert not weights.any() and not bias.any()
