"""Outputs, codes and class names that are easily read as something else."""

import pandas as pd
import pytest
import torch
from models.checks import outputs_of, rising_share, tcav_scores
from pytest import approx
from torch import nn
from toys import context_of, exposed, linear, measure, randn, seeded

import conceptgauge as cg

INPUTS = randn(40, 3) * 2


class Applying(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, inputs):
        return self.function(inputs)


def effects(model):
    """CaCE of the first feature going from 0 to 1."""
    metric = cg.CaCE(edit=lambda row, _, value: row.index_fill(0, torch.tensor(0), value), values={"switch": [0, 1]})
    return measure(model, INPUTS, None, metric).table["effect"].to_numpy()


@pytest.mark.parametrize("sigmoid", [nn.Sigmoid(), Applying(torch.sigmoid), nn.LogSigmoid()])
def test_a_sigmoid_is_applied_once(sigmoid):
    network = nn.Sequential(linear([[4, 0, 0]], [-2.0]), sigmoid)
    assert effects(cg.Model(network, task="binary"))[-1] == approx(torch.tanh(torch.tensor(1.0)).item(), abs=1e-5)


def test_a_sigmoid_that_is_declared_a_logit_is_refused():
    with pytest.raises(cg.InputError, match="ends in a sigmoid"):
        effects(cg.Model(nn.Sequential(linear([[4, 0, 0]]), nn.Sigmoid()), task="binary", output_scale="logits"))


@pytest.mark.parametrize(
    "last",
    [
        nn.LogSoftmax(1),
        Applying(lambda logits: (logits.softmax(1) + 1e-9).log()),
        Applying(lambda logits: logits - logits.logsumexp(1, keepdim=True)),
    ],
)
def test_log_probabilities_give_the_logits_scores(last):
    head = seeded(lambda: nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 3)))
    expected = rising_share(head, INPUTS)
    assert expected != approx(rising_share(nn.Sequential(head, last), INPUTS))
    assert tcav_scores(exposed(head, last), INPUTS, "0") == approx(expected)


def test_logits_after_concepts_are_asked_for_and_before_features_are_taken():
    head = linear(randn(3, 3))
    bottleneck = exposed(Applying(lambda x: (concepts := x.sigmoid(), head(concepts))))
    with pytest.raises(cg.InputError, match="output=1 or output=0"):
        tcav_scores(bottleneck, INPUTS, "0")
    torch.testing.assert_close(outputs_of(cg.Model(bottleneck, output=1), INPUTS), head(INPUTS[:2].sigmoid()))
    with_features = Applying(lambda x: (head(features := x.sigmoid()), features))
    torch.testing.assert_close(outputs_of(with_features, INPUTS), head(INPUTS[:2].sigmoid()))


def test_of_two_unrelated_items_the_first_is_taken_unless_the_other_predicts_the_labels():
    inputs = INPUTS[:37]  # the last batch that is looked at is not full
    two_heads = exposed(Applying(lambda x: (-x, 2 * x)))
    with context_of(two_heads, cg.Data(inputs, labels=inputs.argmax(1))) as context:
        assert "item 1 predicts the labels far better than the first" in context.task.obstacle
    report = cg.evaluate(two_heads, cg.Data(inputs, labels=inputs.argmin(1)), metrics=[cg.TaskAccuracy()])
    assert any("the first was taken for its class outputs" in warning for warning in report.warnings)


def cosines():
    return Applying(lambda x: nn.functional.normalize(x) @ nn.functional.normalize(randn(3, 3)).T)


def test_cosines_give_a_prediction_but_no_probability():
    data = cg.Data(INPUTS, labels=cosines()(INPUTS).argmax(1))
    assert next(iter(measure(cosines(), data, None, cg.TaskAccuracy()))).value == 1
    with pytest.raises(cg.InputError, match="cosines"):
        effects(cosines())


def test_concepts_that_are_cosines_have_a_ranking_but_no_threshold():
    data = cg.Data(INPUTS, concepts=cosines()(INPUTS) > 0.2)
    results = measure(nn.Sequential(cosines()), data, cg.Units("0"), cg.ConceptAccuracy())
    assert results["roc_auc"].value == 1
    assert results["error"].value is None and "cosines" in results["error"].reason


def test_soft_labels_are_compared_with_the_logits_sigmoids():
    soft = (INPUTS.sigmoid() + 0.03 * randn(40, 3, seed=1)).clamp(0, 1)
    results = measure(exposed(), cg.Data(INPUTS, concepts=soft), cg.Units("0"), cg.ConceptAccuracy())
    assert results["mean_rmse"].value == approx((INPUTS.sigmoid() - soft).square().mean(0).sqrt().mean().item())


class TwoCodes(nn.Module):
    def __init__(self, order):
        super().__init__()
        self.order = order

    def encode(self, activations):
        return (activations, activations.relu())[:: self.order]

    def decode(self, codes):
        return codes


@pytest.mark.parametrize("order", [1, -1])
def test_the_codes_are_told_from_the_pre_codes(order):
    class Codes(cg.Metric):
        name, dimension = "codes", 3

        def update(self, batch):
            return {"first": cg.Rows(batch.scores[:, 0])}

        def compute(self, state, context):
            mean = context.bootstrap.mean(state["first"])
            result = cg.Result.of("mean", mean, baseline=0, better="neither", meaning="The first code's mean.")
            return cg.Outcome(results=[result], table=pd.DataFrame({"first": state["first"]}))

    results = measure(exposed(), INPUTS, cg.Autoencoder("0", TwoCodes(order)), Codes())
    assert results["mean"].value == approx(INPUTS[:, 0].relu().mean().item())


def labels_in_run(outputs, labels):
    model = cg.Model(nn.Linear(3, len(outputs)), class_names=outputs)
    with context_of(model, cg.Data(INPUTS[: len(labels)], labels=labels)) as context:
        return context.data.labels.tolist()


@pytest.mark.parametrize(
    ("outputs", "labels", "expected"),
    [
        (list("abcdefghijk"), ["10", "2", "0"], [10, 2, 0]),
        (["2", "0", "1"], ["0", "1", "2"], [1, 2, 0]),
        (["crane", "hen", "crane"], ["crane (2)", "hen", "crane (0)"], [2, 1, 0]),
        (["cardigan", "hen", "Cardigan"], ["Cardigan", "Hen"], [2, 1]),
    ],
)
def test_classes_are_matched_by_name_or_by_index(outputs, labels, expected):
    assert labels_in_run(outputs, labels) == expected


def test_a_name_that_two_outputs_share_is_refused():
    with pytest.raises(cg.InputError, match="'crane' could be any of the outputs 0, 2"):
        labels_in_run(["crane", "hen", "crane"], ["crane", "hen"])
