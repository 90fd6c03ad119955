import html
import sys

import numpy as np
import pandas as pd
import pytest
from report.made import AWKWARD, mean_of, metric, outcome, report, result

from conceptgauge.cli import main
from conceptgauge.errors import InputError
from conceptgauge.report.comparison import compare

VALUES = np.random.default_rng(0).normal(size=200)


def run(shifts, *, seed=0, conventions=None, **more):
    own = {name: mean_of(VALUES + shift, seed=seed) for name, shift in shifts.items()}
    return report(metric({name: outcome(r, conventions=conventions or {}) for name, r in own.items()}), **more)


def rows(comparison, *columns):
    return comparison.table.round(6)[list(columns)].to_numpy().tolist()


def test_one_runs_concept_sets_are_compared_in_all_pairs():
    comparison = compare({"run": run({"nmf": 0, "pca": 0.1, "kmeans": -0.1}, data=None)})
    assert rows(comparison, "name", "versus", "difference", "paired", "verdict") == [
        ["pca", "nmf", 0.1, True, "better"],
        ["kmeans", "nmf", -0.1, True, "worse"],
        ["kmeans", "pca", -0.2, True, "worse"],
    ]
    assert comparison.warnings == []


def test_runs_are_matched_by_set_name_unless_each_has_one_set():
    comparison = compare({"a": run({"x": 0, "y": 1, "z": 5}), "b": run({"y": 3, "x": 1})})
    assert rows(comparison, "set", "difference") == [["x", 1], ["y", 2]]
    assert comparison.warnings[0] == "No other run has these, so they are not compared: mine [z] of a."
    assert rows(compare({"a": run({"layer4": 0}), "b": run({"blocks": 1})}), "set", "difference") == [["", 1]]


@pytest.mark.parametrize(
    ("other", "paired", "warning"),
    [
        ({"data": "d2"}, False, "The data of b and a differ"),
        ({"data": None}, False, "treated as independent"),
        ({"seed": 1}, False, "treated as independent"),
        ({"conventions": {"union": "broden"}}, True, "union (broden against None)"),
        ({"config": {"metrics": [{"id": "mine", "change": {"strength": 2}}]}}, True, "change.strength (2 against"),
    ],
)
def test_what_differs_is_warned_about(other, paired, warning):
    comparison = compare({"a": run({"x": 0}), "b": run({"x": 1}, **other)})
    assert rows(comparison, "paired") == [[paired]]
    assert warning in " ".join(comparison.warnings)
    assert warning in comparison._repr_html_()


def test_runs_of_different_tasks_are_warned_about():
    runs = {task: run({"x": 0}, conventions={"task": task}) for task in ("binary", "regression")}
    assert "task (regression against binary)" in " ".join(compare(runs).warnings)


def test_unnamed_concepts_of_different_sets_are_not_taken_for_the_same():
    own = outcome(
        result("total"), result("value/0", concept="0"), result("value/wing", concept="wing"), result("top/5")
    )
    comparison = compare({"run": report(metric({"nmf": own, "pca": own}))})
    assert rows(comparison, "score") == [["total"], ["value/wing"], ["top/5"]]


def test_an_undefined_value_has_an_undefined_difference(tmp_path):
    undefined = report(metric({"x": outcome(result(value=None, interval=None, reason="All flat."))}))
    comparison = compare({"a": run({"x": 0}), AWKWARD: undefined})
    comparison.save(tmp_path)
    saved = pd.read_csv(tmp_path / "differences.csv")
    assert saved[["difference", "low", "high", "verdict"]].isna().all(axis=None)
    assert saved["reason"].tolist() == ["A value is undefined. All flat."]
    assert "undefined" in repr(comparison)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert (AWKWARD in page, AWKWARD in html.unescape(page), "All flat." in page) == (False, True, True)


def test_bad_requests_are_refused():
    lone = run({"x": 0})
    for reports in ({}, {"a": lone}, {"a": lone, "b": report(metric({"x": outcome()}, "other", id="mine"))}):
        with pytest.raises(InputError, match="nothing to compare"):
            compare(reports)
    for reports in ([lone, lone], {"a": "runs/a"}):
        with pytest.raises(InputError, match="reports by name"):
            compare(reports)


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["conceptgauge", "report", *arguments, "--out", "out"])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return call


def test_command_compares_runs(command, tmp_path):
    run({"x": 0}).save("old/run")
    run({"x": 1}, data="d2").save("new/run")
    status, out, err = command("old/run", "new/run")
    assert (status, "new/run - old/run" in out, "warning: The data of new/run" in err) == (0, True, True)
    assert pd.read_csv("out/differences.csv")["difference"].tolist() == [pytest.approx(1)]
    assert (tmp_path / "out/figures/mine_x_differences.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize("shifts", [{"x": 0}, {"x": 0, "y": 1}])
def test_command_renders_one_run_again_and_compares_its_sets(command, tmp_path, shifts):
    run(shifts).save("run")
    assert command("run")[0] == 0
    assert (tmp_path / "out/report.html").read_bytes() == (tmp_path / "run/report.html").read_bytes()
    assert (tmp_path / "out/comparison/report.html").exists() == (len(shifts) > 1)


@pytest.mark.parametrize(("runs", "message"), [(["run", "gone"], "gone is not a run"), (["run", "./run"], "twice")])
def test_command_refuses_mistakes_and_writes_nothing(command, tmp_path, runs, message):
    run({"x": 0}).save("run")
    status, _, err = command(*runs)
    assert (status, message in err, (tmp_path / "out").exists()) == (2, True, False)


def test_the_scorecard_adds_the_concept_that_differs_most():
    def effects(water):
        own = {"wing": 0.9, "tail": 0.5, "water": water}
        named = [result(f"effect/{name}", v, (v - 0.01, v + 0.01), better="neither") for name, v in own.items()]
        return report(metric({"": outcome(*named)}, "cace"))

    page = html.unescape(compare({"sound": effects(0.0), "shortcut": effects(0.3)})._repr_html_())
    scorecard = page[page.index('id="scorecard"') : page.index('id="dimension-4"')]
    assert [name for name in ("wing", "tail", "water") if f"effect/{name}" in scorecard] == ["wing", "water"]
    assert "higher than sound" in scorecard


def test_command_takes_runs_with_one_name_as_seeds(command):
    for folder, shift in {"old_0": 0, "old_1": 0.4, "lr=1/new_0": 0.3, "lr=1/new_1": 0.5}.items():
        run({"x": shift}).save(folder)
    assert command("old=old_*", "new=lr=1/new_0", "new=lr=1/new_1")[0] == 0
    (row,) = pd.read_csv("out/differences.csv").to_dict("records")
    assert (row["name"], row["difference"], row["verdict"]) == ("new", pytest.approx(0.2), "unclear")
