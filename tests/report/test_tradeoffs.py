"""Task accuracy against another score."""

import pandas as pd
import pytest
from report.made import metric, outcome, page_of, report, result, texts_in
from typer.testing import CliRunner

import conceptgauge as cg
from conceptgauge.cli import app


def run(accuracy, **sizes):
    own = outcome(result("accuracy", accuracy, (accuracy - 0.02, accuracy + 0.02)), title="Task accuracy", charts=[])
    outcomes = {
        name: outcome(result("ncc", size, None, better="lower"), result("nec", 7), title="Size", charts=[])
        for name, size in sizes.items()
    }
    return report(metric({"": own}, "task_accuracy", 1), *([metric(outcomes, "size")] if sizes else []))


SIDES = {"joint": [run(0.8, s=10), run(0.9, s=14)], "sparse": run(0.7, s=3)}


def test_a_point_for_each_method_and_its_seeds():
    comparison = cg.compare(SIDES, accuracy_against="size")
    (plot,) = comparison._document().tradeoffs
    joint, sparse = plot.points
    assert (joint.x.value, joint.y.value, joint.y.low, joint.y.high) == pytest.approx((12, 0.85, 0.83, 0.87))
    assert (joint.runs, sparse.runs, sparse.x.value, sparse.series) == ([(10, 0.8), (14, 0.9)], [], 3, 1)
    assert (plot.x_axis, plot.y_axis) == ("NCC (lower is better)", "accuracy (higher is better)")
    assert "Task accuracy against Size" in page_of(comparison)


def test_each_concept_set_gets_a_point_and_a_side_without_a_value_a_warning():
    sides = {"a": run(0.8, nmf=4, pca=None), "b": run(0.7, nmf=5), "black box": run(0.9)}
    comparison = cg.compare(sides, accuracy_against=["size", "size:nec"])
    first, second = comparison._document().tradeoffs
    assert [point.label for point in first.points] == ["a: nmf", "b"]
    assert [(point.x.value, point.series) for point in second.points] == [(7, 0), (7, 1), (7, 2)]
    assert (
        first.caption == "a: pca is left out, since a run of it has no value. black box has no ncc, so it is left out."
    )
    assert "Task accuracy against Size: black box has no ncc, so it is left out." in comparison.warnings


@pytest.mark.parametrize(
    ("sides", "choice", "message"),
    [
        (SIDES, "sise", "Did you mean 'size'"),
        (SIDES, "size:nccc", "Did you mean 'size:ncc'"),
        (SIDES, 3, "takes a metric's id"),
        (SIDES | {"old": report(metric({"s": outcome()}, "size"))}, "size", "'old' lacks the metric task_accuracy"),
        ({"a": run(0.8, s=None), "b": run(0.8, s=None)}, "size", "nothing to draw"),
    ],
)
def test_a_chart_that_cannot_be_drawn_is_refused(sides, choice, message):
    with pytest.raises(cg.InputError, match=message):
        cg.compare(sides, accuracy_against=choice)


@pytest.mark.slow
def test_from_the_command_line(tmp_path):
    for name, saved in zip(("joint_1", "joint_2", "sparse"), [*SIDES["joint"], SIDES["sparse"]], strict=True):
        saved.save(tmp_path / name)
    runs = [f"joint={tmp_path}/joint_*", str(tmp_path / "sparse")]
    done = CliRunner().invoke(app, ["report", *runs, "--accuracy-against", "size", "--out", str(tmp_path / "out")])
    assert done.exit_code == 0
    points = pd.read_csv(tmp_path / "out/accuracy_against.csv")[["name", "value", "task_value"]]
    assert points.to_numpy().tolist() == [["joint", 10, 0.8], ["joint", 14, 0.9], ["sparse", 3, 0.7]]
    assert {"joint", "sparse", "one run"} <= set(texts_in(tmp_path / "out/figures/accuracy_against_size_ncc.svg"))
