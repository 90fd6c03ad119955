"""Sparse probing: a known answer, and scikit-learn's probes."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from toys import exposed, measure, randn

import conceptgauge as cg


def test_sparse_probings_known_answer():
    labels = {"a": [0, 0, 1, 1]}
    data = cg.Data(torch.tensor([[0.0], [0], [0], [2]]), concepts=labels)
    fit_data = cg.Data(torch.tensor([[0.0], [0], [2], [2]]), concepts=labels)
    results = measure(exposed(), data, cg.Units("0"), cg.SparseProbing(min_count=1), fit_data=fit_data)
    assert [result.value for result in results] == [0.75] * 3


@pytest.mark.parametrize("values_at_once", [1, 2**20])
def test_probes_that_are_fitted_together_are_those_of_scikit_learn(values_at_once, monkeypatch):
    monkeypatch.setattr("conceptgauge.utilities.tensors._VALUES_ON_CPU", values_at_once)
    rows = (randn(400, 6) * torch.arange(1, 7) + 50).double()
    random = np.random.default_rng(0)
    labels = (rows[:, :3] + rows[:, 3:]).numpy() + random.normal(0, 3, (400, 3)) > [100, 104, 96]
    labels = np.where(random.random(labels.shape) < 0.2, np.nan, labels)
    data, fit_data = (
        cg.Data(rows[half], concepts=dict(zip("abc", labels[half].T, strict=True)))
        for half in (slice(200), slice(200, None))
    )
    expected = []
    for label in labels.T:
        is_known = ~np.isnan(label)
        fitted, scored = is_known & (np.arange(400) >= 200), is_known & (np.arange(400) < 200)
        difference = rows[fitted & (label == 1)].mean(0) - rows[fitted & (label == 0)].mean(0)
        for k in (1, 2, 5):
            codes = rows[:, (difference / rows[fitted].std(0)).abs().topk(k).indices].numpy()
            probe = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced", tol=1e-10))
            probe.fit(codes[fitted], label[fitted])
            expected.append(balanced_accuracy_score(label[scored], probe.predict(codes[scored])))
    table = measure(exposed(), data, cg.Units("0"), cg.SparseProbing(rotations=3), fit_data=fit_data).table
    assert table["balanced_accuracy"].tolist() == pytest.approx(expected)


def test_a_faint_unit_that_is_right_is_chosen_over_loud_noise():
    def data(seed):
        rows = 100 * randn(200, 12, seed=seed)
        is_present = rows[:, 5] > 0
        rows[:, 5] /= 1e4
        return cg.Data(rows, concepts={"a": is_present})

    results = measure(exposed(), data(0), cg.Units("0"), cg.SparseProbing(k=1, rotations=5), fit_data=data(1))
    assert (results.table["units"][0], results["top_1"].verdict) == ("5", "better than chance")
