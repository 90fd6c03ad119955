"""The audits go through the users' harness, under every task, against their plain references."""

import image_text
import pytest
import torch
from metrics import audit_references, references
from metrics.redundancy.size_reference import explanation_size

import conceptgauge as cg
from conceptgauge.testing import check_metric, toy_case

TASKS = ["classification", "binary", "multilabel", "regression"]
BOTTLENECK = cg.Units("bottleneck", predictor="classifier")
SETTINGS = [
    (cg.Leakage(), BOTTLENECK, audit_references.leakage, TASKS),
    (cg.ExplanationSize(), BOTTLENECK, explanation_size, TASKS),
    (cg.Locality(), cg.Units("late"), audit_references.locality, TASKS),
    (cg.GroupAccuracy(), BOTTLENECK, audit_references.group_accuracy, TASKS[:2]),
    (cg.CaCE(edit={"kind": "fill", "mask": "red"}), BOTTLENECK, audit_references.fill, TASKS),
    (cg.Intervention(order="uncertainty"), BOTTLENECK, references.intervention, TASKS),
    (cg.WordRelevance(), image_text.toy_words(), image_text.word_relevance, TASKS),
]
each_setting = pytest.mark.parametrize(
    ("metric", "concepts", "reference", "tasks"), SETTINGS, ids=[setting[0].name for setting in SETTINGS]
)


@each_setting
@pytest.mark.parametrize("task", TASKS)
def test_it_gives_the_right_value_or_refuses_by_name(metric, concepts, reference, tasks, task):
    case = toy_case(task, concepts=concepts)
    if task not in tasks:
        with pytest.raises(cg.InputError, match=f"{metric.name}.*'{task}'"):
            case.evaluate(metric)
        return
    results = case.evaluate(metric, batch_size=24)[metric.name]
    expected = reference(case)
    assert {score: results[score].value for score in expected} == pytest.approx(expected, abs=1e-5)


@each_setting
@pytest.mark.slow
def test_it_passes_the_harness(metric, concepts, reference, tasks):
    assert list(check_metric(metric, concepts=concepts, reference=reference, tolerance=1e-5)) == tasks


def through_the_classifier(model, inputs, values, mask):
    own = model.bottleneck(model.late(model.early(inputs)).mean((2, 3)))
    return model.classifier(torch.where(mask, 4 * values - 2, own))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("metric", "layer", "task"),
    [
        (cg.Locality(method="adversarial"), "early", "classification"),
        (cg.Intervention(intervene=through_the_classifier), "bottleneck", "binary"),
        (cg.Intervention(intervene=through_the_classifier), "bottleneck", "regression"),
    ],
)
def test_the_variants_pass_the_harness(metric, layer, task):
    assert list(check_metric(metric, cases=[toy_case(task, concepts=cg.Units(layer))])) == [task]
