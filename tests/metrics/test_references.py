"""Every metric goes through the users' harness, under every task, against its plain reference."""

from dataclasses import replace

import pytest
from dictionaries.test_dictionary_metrics import METRICS as DICTIONARY_METRICS
from metrics import references
from metrics.influence import edit_references, masking_references
from metrics.localisation import purity_reference
from metrics.test_audit_references import SETTINGS as AUDIT_SETTINGS
from toys import randn

import conceptgauge as cg
from conceptgauge.planning.catalogue import METRICS
from conceptgauge.testing import check_metric, toy_case

REFERENCES = vars(references) | vars(masking_references) | vars(purity_reference) | vars(edit_references)
TASKS = ["classification", "binary", "multilabel", "regression"]
CLASS_PROTOTYPES = cg.Prototypes("early", maps="similarity", classes=[0, 0, 1, 1, 1])
# The head is linear after `late` and not after `early`, and metrics take a short cut through a linear one.
EARLY_DIRECTIONS = cg.Directions("early", vectors=randn(3, 5))
LATE_DIRECTIONS = cg.Directions("late", vectors=randn(3, 6))
SETTINGS = [
    (cg.TaskAccuracy(), cg.Units("early")),
    (cg.ConceptAccuracy(), cg.Units("bottleneck")),
    (cg.Intervention(), cg.Units("bottleneck")),
    (cg.PartDistance(geometry="cells"), cg.Units("early")),
    (cg.PartDistance(geometry="cells"), CLASS_PROTOTYPES),
    (cg.Redundancy(geometry="cells"), cg.Units("early")),
    (cg.Redundancy(geometry="cells"), CLASS_PROTOTYPES),
    (cg.PartConsistency(reach=3, threshold=0.4), cg.Units("early")),
    (cg.PartStability(reach=3), cg.Units("early")),
    (cg.PartPurity(patch=2, top=4), cg.Units("early")),
    (cg.TCAV(), cg.CAVs("early")),
    (cg.CaCE(), cg.Units("early")),
    (cg.Completeness(), EARLY_DIRECTIONS),
    (cg.Fidelity(), LATE_DIRECTIONS),
    (cg.ConceptSHAP(), EARLY_DIRECTIONS),
    (cg.ConceptSHAP(), LATE_DIRECTIONS),
    (cg.Sobol(points=2048), cg.Units("late")),
    (cg.Deletion(ranking=masking_references.RANKING), cg.Units("early")),
    (cg.Insertion(ranking=masking_references.RANKING, output="probability"), cg.Units("early")),
    (cg.Steering(), EARLY_DIRECTIONS),
    (cg.Erasure(), EARLY_DIRECTIONS),
    (cg.Erasure(), LATE_DIRECTIONS),
    (cg.Contributions(), cg.Units("early")),
    (cg.UnitIoU(quantile=0.9), cg.Units("early")),
    (cg.Net2Vec(quantile=0.9), cg.Units("early")),
    (
        cg.Robustness(perturbation=cg.Perturbation("brightness", strength=1), explanation="importance"),
        cg.Units("early"),
    ),
]


def name_of(metric, concepts):
    return f"{metric.name}-{concepts.kind}-{concepts.layer}"


each_setting = pytest.mark.parametrize(("metric", "concepts"), SETTINGS, ids=[name_of(*pair) for pair in SETTINGS])


def tolerance_of(metric):
    return 1e-3 if metric.name == "sobol" else 1e-6  # its reference is exact, and its design has 2,048 points


def is_refused(metric, concepts, task):
    if metric.supported_tasks is not None and task not in metric.supported_tasks:
        return True
    return task == "regression" and (concepts is CLASS_PROTOTYPES or metric.name == "insertion")


def test_every_metric_has_a_reference():
    tested = [metric for metric, *_ in SETTINGS + AUDIT_SETTINGS] + DICTIONARY_METRICS
    assert {metric.name for metric in tested} == set(METRICS)


@each_setting
@pytest.mark.parametrize("task", TASKS)
def test_it_gives_the_right_value_or_refuses_by_name(metric, concepts, task):
    case = toy_case(task, concepts=concepts)
    if is_refused(metric, concepts, task):
        with pytest.raises(cg.InputError, match=f"{metric.name}.*'{task}'"):
            case.evaluate(metric)
        return
    results = case.evaluate(metric)[metric.name]
    expected = REFERENCES[metric.name](case)
    assert {score: results[score].value for score in expected} == pytest.approx(expected, abs=tolerance_of(metric))
    assert {result.conventions["task"] for result in results} == {task}


@each_setting
@pytest.mark.slow
def test_it_passes_the_harness(metric, concepts):
    reference = REFERENCES[metric.name]
    reports = check_metric(metric, concepts=concepts, reference=reference, tolerance=tolerance_of(metric))
    assert list(reports) == [task for task in TASKS if not is_refused(metric, concepts, task)]


@pytest.mark.parametrize("task", TASKS)
def test_auto_finds_the_task_from_the_labels(task):
    case = toy_case(task)
    found = replace(case, model=cg.Model(case.model.source)).evaluate(cg.CaCE())
    assert found.results == case.evaluate(cg.CaCE()).results
