"""Release checks."""

import numpy as np
import pandas as pd
import pytest
import torch
from toys import exposed, linear, randn
from typer.testing import CliRunner

import conceptgauge as cg
from conceptgauge.cli import app

NAMES = ["wing", "beak", "tail", "crest"]
TRUTH = pd.DataFrame(np.random.default_rng(0).random((400, 4)) < 0.4, columns=NAMES).astype(int)


def guesses(error, seed):
    return TRUTH ^ (np.random.default_rng(seed).random(TRUTH.shape) < error)


def run(predicted, truth=TRUTH, **options):
    return cg.evaluate_tables(predicted, truth, **options)


@pytest.fixture(scope="module")
def old():
    return run(guesses(0.1, 1))


@pytest.fixture(scope="module")
def worse():
    return run(guesses(0.25, 2))


def test_a_loss_fails_unless_it_is_allowed_and_a_gain_passes(old, worse):
    result = cg.check(worse, against=old)
    values = [f"{report['concept_accuracy']['error'].value:.3f}" for report in (old, worse)]
    assert not result and "concept_accuracy:error [predicted] went from {} to {}".format(*values) in result.failures[0]
    assert cg.check(worse, against=old, tolerance=0.4).passed and cg.check(old, against=worse).passed


def test_a_pass_says_what_it_could_not_rule_out(old):
    result = cg.check(run(guesses(0.1, 3)), against=old)
    assert result.passed and len(result.notes) == 2 and all("could not be ruled out" in note for note in result.notes)


def test_one_concept_fails_by_name_although_the_mean_stays(old):
    failures = cg.check(run(guesses([0.37, 0.01, 0.01, 0.01], 4)), against=old).failures
    assert any("error/wing" in text for text in failures) and any("sensitivity/wing" in text for text in failures)
    assert all("/wing" in text for text in failures)


def test_the_tolerance_of_an_unbounded_score_is_a_share():
    truth = pd.DataFrame({"size": np.random.default_rng(0).normal(size=400) / 1000})
    noise = np.random.default_rng(1).normal(size=(400, 1)) / 1000
    old, new = (run(truth + factor * noise, truth) for factor in (1, 1.3))
    assert not cg.check(new, against=old, tolerance=0.1) and cg.check(new, against=old, tolerance=0.3)


def test_what_is_left_out_fails(old):
    predicted = guesses(0.1, 1).astype(float)
    assert "lacks 1 concept: tail" in cg.check(run(predicted.drop(columns="tail")), against=old).failures[0]
    predicted.loc[:2, "beak"] = np.nan
    result = cg.check(run(predicted), against=old)
    assert result.passed and not any("no verdict" in text for text in result.warnings)
    predicted.loc[:9, "beak"] = np.nan
    assert "beak (390 of 400 are left)" in cg.check(run(predicted), against=old).failures[0]


def test_a_few_missing_predictions_hide_no_loss(old):
    assert not cg.check(run(guesses(0.25, 2)[2:]), against=old)


def test_a_lost_metric_or_samples_fail():
    scores = randn(60, 2)
    data = cg.Data(scores, labels=(scores[:, 0] > 0).long(), concepts=scores > 0)

    def evaluate(data, *metrics):
        return cg.evaluate(exposed(linear(torch.eye(2))), data, concepts=cg.Units("0"), metrics=metrics)

    old, new = evaluate(data, cg.TaskAccuracy(), cg.ConceptAccuracy()), evaluate(data, cg.TaskAccuracy())
    failures = cg.check(new, against=old, at_most={"concept_accuracy": 0.5}).failures
    assert len(failures) == 2 and failures[1] == "The new run lacks concept_accuracy [0]."
    assert "50 samples" in cg.check(evaluate(data.select(slice(50)), cg.TaskAccuracy()), against=new).failures[0]


def test_limits(old):
    error = old["concept_accuracy"]["error"].value
    assert cg.check(old, at_most={"concept_accuracy": error}, at_least={"concept_accuracy:sensitivity/wing": 0.8})
    assert not cg.check(old, at_most={"concept_accuracy": error - 1e-6})
    assert not cg.check(old, at_least={"concept_accuracy:sensitivity/wing": 0.99})
    quick = run(TRUTH * 0, intervals=False)
    assert "is undefined" in cg.check(quick, at_least={"concept_accuracy:precision/wing": 0}).failures[0]
    with pytest.raises(cg.InputError, match="without intervals"):
        cg.check(quick, against=old)


def test_training_seeds_that_vary_more_than_the_loss_pass(old, worse):
    assert cg.check([worse, run(guesses(0.1, 5))], against=[old, run(guesses(0.2, 6))])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "nothing to check"),
        ({"at_most": {"concept_accuracy:eror": 1}}, "concept_accuracy:error"),
        ({"at_most": {"concept_accuracy": float("nan")}}, "must be a number"),
        ({"at_most": 0.2}, "by their scores"),
        ({"against": [], "tolerance": -1}, "tolerance"),
        ({"against": []}, "a report or a run folder"),
    ],
)
def test_mistakes_are_refused(old, options, message):
    with pytest.raises(cg.InputError, match=message):
        cg.check(old, **options)


@pytest.mark.slow
def test_the_command(old, worse, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    old.save("old"), worse.save("new")

    def command(line):
        return CliRunner().invoke(app, ["check", *line.split()])

    assert command("old --against new --at-most concept_accuracy:error=0.2").exit_code == 0
    failed = command("new --against old")
    assert failed.exit_code == 1 and cg.check(worse, against=old).failures[0] in failed.stdout
    for mistake in (
        "new --at-most 0.2",
        "new --at-most concept_accuracy",
        "new --against nowhere",
        "new new --against old",
    ):
        assert isinstance(command(mistake).exception, cg.InputError)
