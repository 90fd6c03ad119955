"""What can be measured from tables or saved scores alone, and the columns that a clinician reads."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics as sk
from torch import nn
from toys import exposed, linear, randn

import conceptgauge as cg

RANDOM = np.random.default_rng(0)
TRUTH = pd.DataFrame(
    {"wing": RANDOM.integers(2, size=90), "beak": RANDOM.integers(2, size=90), "hue": list("bgr") * 30}
)
LOGITS = cg.Data(np.zeros(90), concepts=TRUTH).concepts.targets() * 2 - 1 + RANDOM.normal(size=(90, 5))
SCORES = pd.DataFrame(LOGITS, columns=["wing", "beak", "hue::b", "hue::g", "hue::r"])
WEIGHT = randn(3, 5)
CLASSES = RANDOM.integers(3, size=90)


def test_clinical_columns_are_those_of_scikit_learn():
    truth = TRUTH.assign(wing=TRUTH["wing"].where(TRUTH.index >= 10))
    table = cg.evaluate_tables(SCORES, truth)["concept_accuracy"].table.set_index("concept")
    true, logits = TRUTH["wing"][10:], torch.tensor(LOGITS)
    said = LOGITS[10:, 0] >= 0
    expected = {
        "sensitivity": sk.recall_score(true, said),
        "specificity": sk.recall_score(true, said, pos_label=0),
        "precision": sk.precision_score(true, said),
        "brier": sk.brier_score_loss(true, logits[10:, 0].sigmoid().numpy()),
    }
    for column, value in expected.items():
        assert table.loc["wing", column] == pytest.approx(value) and np.isnan(table.loc["hue", column])
        assert table.loc["wing", f"{column}_low"] < value < table.loc["wing", f"{column}_high"]
    auc = sk.roc_auc_score(TRUTH["hue"], logits[:, 2:].softmax(1).numpy(), multi_class="ovr")
    assert table.loc["hue", "roc_auc"] == pytest.approx(auc)


def test_a_category_without_scores_has_no_auc():
    table = cg.functional.concept_accuracy(TRUTH, TRUTH).set_index("concept")
    assert np.isnan(table.loc["hue", "roc_auc"]) and table.loc["wing", "roc_auc"] == 1


def test_a_value_that_is_never_named_counts_as_wrong():
    found = cg.evaluate_tables(SCORES[["hue::b", "hue::g"]], TRUTH[["hue"]])["concept_accuracy"]["error"]
    said = np.where(SCORES["hue::b"] > SCORES["hue::g"], "b", "g")
    assert found.value == pytest.approx((said != TRUTH["hue"]).mean()) and "hue::r" in found.warnings[0]
    with pytest.raises(cg.InputError, match="no predicted column hue::b"):
        cg.evaluate_tables(SCORES.iloc[:, 2:].set_axis(["hue::0", "hue::1", "hue::2"], axis=1), TRUTH[["hue"]])


def test_tables_with_a_class_give_what_the_model_gives():
    model, data = exposed(linear(WEIGHT)), cg.Data(torch.tensor(LOGITS).float(), labels=CLASSES, concepts=TRUTH)
    metrics = [cg.ConceptAccuracy(), cg.TaskAccuracy(), cg.Leakage()]
    live = cg.evaluate(model, data, concepts=cg.Units("0"), metrics=metrics, intervals=False).scalars()
    outputs = LOGITS @ WEIGHT.double().numpy().T
    truth = TRUTH.assign(id=[f"{row:02}" for row in range(90)], bird=CLASSES)
    for said in ({"Bird": outputs.argmax(1)}, {f"bird::{own}": outputs[:, own] for own in range(3)}):
        report = cg.evaluate_tables(SCORES.assign(id=truth["id"], **said), truth, label="bird", intervals=False)
        assert report.scalars() == pytest.approx(live) and not report.warnings
    assert list(cg.evaluate_tables(SCORES.assign(id=truth["id"]), truth, label="bird")) == [
        "concept_accuracy",
        "leakage",
    ]


def test_a_class_may_be_predicted_by_a_probability_and_have_gaps():
    truth = TRUTH.assign(ill=["yes", "no", "no"] * 30)
    predicted = SCORES.assign(ill=[0.8, 0.6, np.nan] * 30, wing=SCORES["wing"].where(SCORES.index > 4))
    report = cg.evaluate_tables(predicted, truth, label="ill", subgroups="ill")
    accuracy = report["task_accuracy"]["accuracy"]
    assert (accuracy.value, accuracy.n) == (0.5, 60) and "30 samples with no predicted class" in accuracy.warnings[0]
    assert report["leakage"]["concept_leakage"].value is not None
    with pytest.raises(cg.InputError, match="'ill' must hold classes"):
        cg.evaluate_tables(predicted, truth.assign(ill=0.5), label="ill")


@pytest.mark.parametrize("has_outputs", [True, False])
def test_intervention_on_saved_scores_is_that_on_the_model(has_outputs):
    scores, head = torch.tensor(LOGITS).float().sigmoid(), linear(WEIGHT)
    data = cg.Data(scores, labels=CLASSES, concepts=TRUTH)
    live = cg.evaluate(exposed(head), data, concepts=cg.Units("0"), metrics=cg.Intervention())
    saved = data.with_activations({"0": scores} | ({"outputs": head(scores).detach()} if has_outputs else {}))
    found = cg.evaluate(None, saved, concepts=cg.Units("0", predictor=head), metrics=cg.Intervention())
    pd.testing.assert_frame_equal(found["intervention"].table, live["intervention"].table)
    with pytest.raises(cg.InputError, match="Without a `predictor`, intervention needs the model"):
        cg.evaluate(None, saved, concepts=cg.Units("0"), metrics=cg.Intervention())


def test_embeddings_count_as_their_concepts_in_either_shape():
    rows = randn(60, 12)
    labels = (rows[:, 0] > 0).long()  # the first concept fixes the class
    data = cg.Data(rows, labels=labels, concepts=rows[:, ::4] > 0)
    model = nn.Sequential(nn.Unflatten(1, (3, 4)), nn.Flatten(), nn.Linear(12, 2))
    sets = {"shaped": cg.Units("0", layout="channels_last"), "flat": cg.Units("1")}
    report = cg.evaluate(model, data, concepts=sets, metrics=cg.Leakage(channels=4))
    comparison = cg.compare({"run": report})
    assert comparison.sides["concepts"].tolist() == ["3", "3"] and not any("unfair" in w for w in comparison.warnings)
    assert comparison.table["score"].tolist() == ["concept_leakage", "task_leakage"]
    assert comparison.table["difference"].abs().max() < 1e-9
