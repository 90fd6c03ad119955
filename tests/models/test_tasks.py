"""Finding the task, and reading outputs and labels by it."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, strategies as st
from sklearn import metrics
from torch import nn
from toys import context_of, exposed, linear, randn

import conceptgauge as cg
from conceptgauge.models.performance import Performance

INPUTS = randn(40, 3)
THREE_LABELS = linear([[10, 0, 0], [0, 5, 0], [0, 0, 5]], [-5.0, 0, 0])
MULTI_HOT = (THREE_LABELS(INPUTS) > 0).int()
ONE_OUTPUT = linear([[5, 0.3, 0]], [-2.5])


def switch(row, concept, value):
    row[0] = value
    return row


def effects(model, data):
    return (
        cg.evaluate(model, data, metrics=cg.CaCE(edit=switch, values={"switch": [0, 1]}))["cace"]
        .table["effect"]
        .tolist()
    )


def with_config(module, problem_type):
    model = nn.Sequential(module)
    model.config = SimpleNamespace(problem_type=problem_type)
    return model


@pytest.mark.parametrize(
    ("model", "labels"),
    [
        (cg.Model(THREE_LABELS, task="multilabel"), None),
        (THREE_LABELS, MULTI_HOT),
        (nn.Sequential(THREE_LABELS, nn.Sigmoid()), MULTI_HOT),
        (with_config(THREE_LABELS, "multi_label_classification"), None),
    ],
)
def test_each_label_has_its_own_sigmoid(model, labels):
    assert effects(model, cg.Data(INPUTS, labels=labels)) == pytest.approx([0.98661, 0, 0], abs=1e-4)


def test_a_regressions_effect_is_in_its_own_unit():
    data = cg.Data(INPUTS, labels=INPUTS[:, 0])
    assert effects(linear([[50, 1, 2]], [200.0]), data) == pytest.approx([50], abs=1e-3)


@pytest.mark.parametrize("model", [ONE_OUTPUT, nn.Sequential(ONE_OUTPUT, nn.Sigmoid())])
def test_one_output_passes_through_one_sigmoid(model):
    change = ((2.5 + 0.3 * INPUTS[:, 1]).sigmoid() - (-2.5 + 0.3 * INPUTS[:, 1]).sigmoid()).mean().item()
    assert effects(cg.Model(model, task="binary"), INPUTS) == pytest.approx([-change, change], abs=1e-5)


def test_a_probability_is_not_taken_for_a_logit():
    with pytest.raises(cg.InputError, match="ends in a sigmoid"):
        effects(cg.Model(nn.Sequential(ONE_OUTPUT, nn.Sigmoid()), task="binary", output_scale="logits"), INPUTS)


@pytest.mark.parametrize(
    ("model", "labels"),
    [
        (with_config(THREE_LABELS, "single_label_classification"), MULTI_HOT),
        (with_config(THREE_LABELS, "multi_label_classification"), np.arange(40) % 3),
        (THREE_LABELS, np.eye(3)[np.arange(40) % 3]),  # one class, or labels that never meet
        (THREE_LABELS, INPUTS.sigmoid()),  # soft labels, or numbers
        (THREE_LABELS, INPUTS[:, 0]),
    ],
)
def test_unclear_signs_ask_for_the_task(model, labels):
    with pytest.raises(cg.InputError, match="Set the model's task"):
        effects(model, cg.Data(INPUTS, labels=labels))


def test_label_columns_are_matched_to_outputs_by_name():
    labels = pd.DataFrame(MULTI_HOT.numpy(), columns=["a", "b", "c"])[["c", "a"]]
    with context_of(cg.Model(THREE_LABELS, class_names=["a", "b", "c"]), cg.Data(INPUTS, labels=labels)) as context:
        assert context.labels[:, [0, 2]].tolist() == MULTI_HOT[:, [0, 2]].tolist()
        assert np.isnan(context.labels[:, 1]).all()


def test_a_datasets_multi_hot_labels_work_like_an_arrays():
    dataset = torch.utils.data.TensorDataset(INPUTS, MULTI_HOT)
    reports = [
        cg.evaluate(
            exposed(THREE_LABELS), data, concepts=cg.Units("0"), metrics=[cg.TCAV(), cg.Completeness(decoder="own")]
        )
        for data in (dataset, cg.Data(INPUTS, labels=MULTI_HOT))
    ]
    assert reports[0].results == reports[1].results
    assert reports[0]["tcav"].table.groupby("target")["n"].first().tolist() == MULTI_HOT.sum(0).tolist()


@pytest.mark.parametrize("metric", [cg.Sobol(), cg.Deletion(), cg.Robustness(explanation="importance")])
def test_a_regression_with_several_outputs_has_no_top_one(metric):
    with pytest.raises(cg.InputError, match=f"{metric.name}.* follows one output"):
        cg.evaluate(cg.Model(exposed(THREE_LABELS), task="regression"), INPUTS, concepts=cg.Units("0"), metrics=metric)


@pytest.mark.parametrize("task", ["binary", "multilabel", "regression"])
def test_a_trained_decoder_learns_the_tasks_own_loss(task):
    weights = randn(3 if task == "multilabel" else 1, 3, seed=2)

    def data(seed):
        inputs = torch.eye(3)[np.arange(90) % 3] + 0.01 * randn(90, 3, seed=seed).abs()
        outputs = inputs @ (weights - weights.mean(1, keepdim=True)).T
        return cg.Data(inputs, labels=outputs if task == "regression" else (outputs > 0).int())

    model = cg.Model(exposed(linear(weights - weights.mean(1, keepdim=True))), task=task, output_scale="logits")
    metric = cg.Completeness(decoder="mlp", steps=100)
    report = cg.evaluate(model, data(0), fit_data=data(1), concepts=cg.Units("0"), metrics=metric)
    assert report.results[0].value == pytest.approx(1, abs=0.02)


def test_the_cache_tells_tasks_apart(tmp_path):
    for task, columns in (("regression", 1), ("binary", 2)):
        metric = cg.CaCE(edit=switch, values={"switch": [0, 1]})
        assert (
            len(cg.evaluate(cg.Model(ONE_OUTPUT, task=task), INPUTS, metrics=metric, cache=tmp_path)["cace"].table)
            == columns
        )


@given(st.integers(0, 1000))
def test_performances_match_scikit_learn_where_labels_are_missing(seed):
    random = np.random.default_rng(seed)
    truth, guess = random.normal(size=(2, 30, 3))
    truth[:2] = [[1], [-1]]  # each label is present and absent
    is_known = (random.random((30, 3)) > 0.2) | (np.arange(30) < 2)[:, None]
    for measure, reference, labels, predictions in [
        (Performance.r_squared, metrics.r2_score, truth, guess),
        (Performance.balanced_accuracy, metrics.balanced_accuracy_score, truth > 0, guess > 0),
    ]:
        performance = measure(np.where(is_known, labels, np.nan))
        expected = [
            reference(labels[known, column], predictions[known, column]) for column, known in enumerate(is_known.T)
        ]
        assert performance.value(performance.credit(predictions)) == pytest.approx(np.mean(expected))
