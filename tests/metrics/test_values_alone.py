"""A run without intervals gives every metric's own values, and nothing that would take draws."""

import random

import numpy as np
import pandas as pd
import pytest
import torch
from metrics.test_pinned_uncertainty import SETTINGS
from toys import exposed, net, randn, squares

import conceptgauge as cg
from conceptgauge.planning.catalogue import METRICS
from conceptgauge.testing import toy_case

QUICK = ("concept_accuracy", "leakage", "fidelity")


def assert_values_alone(quick, full):
    assert [(result.id, result.score) for result in quick.results] == [(r.id, r.score) for r in full.results]
    assert quick.scalars() == pytest.approx(full.scalars())
    for result in quick.results:
        assert (result.interval, result.baseline, result.verdict, result.p_value, result.rival) == (None,) * 5
        assert result.reason and not result.replicates
    assert set(quick.warnings) <= set(full.warnings)
    for id in quick:
        table = quick[id].table.dropna(axis="columns", how="all")
        assert not table.columns.str.contains("(?:^|_)(?:low|high|baseline|p_value)$").any()
        pd.testing.assert_frame_equal(table, full[id].table[table.columns], check_dtype=False)


def test_the_settings_cover_the_catalogue():
    assert {metric.name for metric, _ in SETTINGS.values()} == set(METRICS)


@pytest.mark.parametrize(
    "name",
    [name if SETTINGS[name][0].name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in SETTINGS],
)
def test_the_values_are_those_of_a_full_run(name):
    metric, concepts = SETTINGS[name]
    case = toy_case(concepts=concepts)
    request = {"concepts": concepts, "metrics": metric, "fit_data": case.fit_data}
    full, quick = (cg.evaluate(case.model, case.data, intervals=wanted, **request) for wanted in (True, False))
    assert_values_alone(quick, full)


def test_a_value_that_depends_on_a_verdict_is_the_same_too():
    scores = randn(300, 2)
    data = cg.Data(scores, concepts=scores > 1)
    request = {"concepts": cg.Units("0"), "metrics": cg.ConceptAccuracy()}
    quick = cg.evaluate(exposed(), data, intervals=False, **request)
    assert_values_alone(quick, cg.evaluate(exposed(), data, **request))
    assert "standardised" in quick["concept_accuracy"]["error"].reason


def test_tables_too():
    truth = pd.DataFrame({"id": range(30), "wing": [0, 1, 1] * 10, "size": np.arange(30) / 7})
    predicted = truth.assign(wing=[0.2, 0.9] * 15, size=1.5)
    assert_values_alone(cg.evaluate_tables(predicted, truth, intervals=False), cg.evaluate_tables(predicted, truth))


def test_a_training_loop_finds_everything_as_it_was():
    model = net().train()
    model.classifier.weight.grad = torch.ones_like(model.classifier.weight)

    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002

    data, before = squares(24), states()
    concepts = {"own": cg.Units("bottleneck"), "early": cg.Units("early")}
    metrics = [cg.TaskAccuracy(), cg.Fidelity(decoder="own")]
    report = cg.evaluate(model, data, concepts=concepts, metrics=metrics, rivals=True, intervals=False)
    assert states() == before and model.training and model.classifier.weight.grad.eq(1).all()
    assert {"task_accuracy/accuracy", "fidelity/own/agreement", "fidelity/early/agreement"} <= set(report.scalars())
    assert not report._examples.sets and "no verdicts" in repr(report)
