"""Many regressions on a few features take exact Newton steps. Each must be scikit-learn's."""

import pytest
import torch
from sklearn.linear_model import LogisticRegression
from toys import randn

from conceptgauge.protocol.fitting import fit_logistic


@pytest.mark.parametrize("noise", [0, 1], ids=["separable", "overlapping"])
def test_each_fit_is_scikit_learns(noise):
    inputs = randn(3, 80, 4).double() * torch.tensor([1, 10, 0.1, 0])
    targets = (inputs[..., :1] + noise * randn(3, 80, 1, seed=1) > 0.5).double()
    counts = 1 + targets
    weights, bias = fit_logistic(inputs, targets, counts, regularization=0.5)
    for problem in range(3):
        theirs = LogisticRegression(C=2, solver="newton-cholesky", tol=1e-10)
        theirs.fit(inputs[problem].numpy(), targets[problem, :, 0].numpy(), counts[problem, :, 0].numpy())
        found = [*weights[problem, :, 0].tolist(), bias[problem].item()]
        assert found == pytest.approx([*theirs.coef_[0], *theirs.intercept_], abs=1e-5)
