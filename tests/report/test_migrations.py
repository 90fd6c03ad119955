"""Version 1 stored no descriptions. Its runs still get the titles, charts and verdicts that its release showed."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from report.made import concept_table, metric, outcome, page_of, report, result, words_of

from conceptgauge.report.comparison import compare
from conceptgauge.report.metric_plots import plots_of
from conceptgauge.report.migrations import from_version_1
from conceptgauge.report.record import Report

SAMPLES = Path(__file__).parents[1] / "version1"
SECTIONS = {
    "Concept accuracy": ["F1"],
    "Intervention": ["task accuracy"],
    "Part distance": ["distance, as a share of the diagonal"],
    "Part consistency": ["share of images in which the landmark is hit"],
    "Part purity": ["purity"],
    "Redundancy": ["grid"],
    "ConceptSHAP": ["Shapley value"],
    "Sobol indices": ["total Sobol index"],
    "Deletion": ["the class's logit"],
    "Insertion": ["the class's logit"],
    "Fidelity": [],
    "Completeness": [],
    "TCAV": ["TCAV score", "TCAV score"],
    "Causal concept effect": ["change in probability"],
    "Unit IoU": ["IoU", "IoU with the best concept"],
    "Net2Vec": ["IoU"],
    "Part stability": ["stability"],
    "Robustness": ["similarity"],
}


@pytest.fixture(scope="module")
def run():
    return Report.load(SAMPLES / "every_metric")


def migrated(name, *results, **more):
    return from_version_1(metric({"s": outcome(*results, **more)}, name))


def axis_of(plot):
    return getattr(plot, "axis", getattr(plot, "y_axis", plot.kind))


def test_every_metric_gets_its_title_and_charts(run):
    sections = run._document().sections
    assert {section.title: list(map(axis_of, section.plots)) for section in sections} == SECTIONS


def test_exhibits_get_their_legends(run):
    distance, overlap = (run[id].descriptions["maps"] for id in ("part_distance", "unit_iou"))
    assert (distance.legend["point"], distance.fold_exhibits) == ("predicted point", False)
    assert (overlap.legend["mask"], overlap.rank_by) == ("the concept's mask", {"matrix": "iou"})


def test_scores_get_their_concepts_and_tests(run):
    tested = run["tcav"].table.query("set == 'cavs'")
    scores = {result.concept: result.finding != "within" for result in run["tcav"] if result.set == "cavs"}
    assert scores == dict(zip(tested["concept"], tested["significant"], strict=True))
    assert {result.finding for result in run["tcav"] if result.set == "maps"} == {None}
    assert {result.concept for result in run["concept_shap"]} == {None, "0", "1", "2", "3"}


def test_the_page_is_the_same_after_saving_as_version_2(run, tmp_path):
    run.save(tmp_path)
    assert page_of(Report.load(tmp_path)) == (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_scorecard_has_its_verdicts():
    text = words_of(page_of(Report.load(SAMPLES / "run")))
    assert "kmeans 0.199 -0.062 to 0.440 chance 0.487 ✕ worse than chance" in text
    assert "completeness 0.932 0.878 to 0.984 chance 0.867 ✓ better than chance" in text


def test_a_run_that_states_its_task_is_compared_without_a_warning():
    old = Report.load(SAMPLES / "run")
    stated = [replace(each, conventions={**each.conventions, "task": "classification"}) for each in old.results]
    new = Report({"robustness": replace(old["robustness"], results=tuple(stated))}, old.provenance)
    for runs in ({"old": old, "new": new}, {"new": new, "old": old}):
        (warning,) = compare(runs).warnings
        assert "training seeds" in warning


def test_tcav_goes_by_its_test_and_not_its_interval():
    table = concept_table(column="score").assign(target="zebra", significant=[False, True])
    tcav = migrated("tcav", result("tcav/wing"), table=table)
    assert "○ within chance (version 1)" in page_of(report(tcav))
    assert [(dot.label, dot.hollow) for dot in plots_of(tcav, {})[0].dots] == [("wing", True), ("beak", False)]


def test_cace_shows_one_direction_and_the_confounded_class():
    rows = [("a", "b", "cat", 0.02, 0.0), ("a", "b", "dog", 0.0, 0.8), ("b", "a", "dog", 0.0, -0.8)]
    table = pd.DataFrame(rows, columns=["from", "to", "class", "effect", "observational"]).assign(concept="grass")
    (dot,) = plots_of(migrated("cace", table=table), {})[0].dots
    assert (dot.label, dot.value, dot.other) == ("grass: a → b, class dog", 0.0, 0.8)


@pytest.mark.parametrize(("name", "axis"), [("utility", "utility"), ("simulated_utility", "simulated utility")])
def test_a_study_gets_its_conditions_and_learning_curves(name, axis):
    table = pd.DataFrame({"condition": ["baseline", "nmf"], "utility": [1.0, 1.4]})
    curve = pd.DataFrame({"condition": ["baseline", "nmf"] * 2, "k": [5, 5, 10, 10], "accuracy": 0.6})
    dots, curves = plots_of(migrated(name, table=table, extra_tables={"curve": curve}), {})
    assert (dots.axis, [dot.baseline for dot in dots.dots]) == (axis, [1, 1])
    assert [(dot.label, dot.series) for dot in dots.dots] == [(line.label, line.series) for line in curves.lines]


@pytest.mark.parametrize("name", ["mine", "tcav", "cace", "unit_iou", "deletion", "redundancy", "concept_accuracy"])
@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame(),
        pd.DataFrame({0: [float("inf"), None], "text": ["a", None]}),
        pd.DataFrame({"concept": ["a", None], "unit": ["a", "b"], "iou": float("nan"), "baseline": float("nan")}),
    ],
)
def test_a_users_metric_with_any_name_and_table_gets_a_page(name, table):
    assert "What overlap means." in page_of(report(migrated(name, table=table)))


def test_an_older_verdict_is_marked_everywhere_also_after_saving_again(tmp_path):
    Report.load(SAMPLES / "run").save(tmp_path / "run")
    again = Report.load(tmp_path / "run")
    again.export(tmp_path / "paper")
    files = ["run/report.json", "run/report.html", "paper/results.csv", "paper/tables/scorecard.tex"]
    shown = [(tmp_path / file).read_text(encoding="utf-8") for file in files]
    for text in (*shown, repr(again), again.to_frame().to_csv(), page_of(compare({"run": again}))):
        assert "worse than chance (version 1)" in text
    assert sum("older kind" in warning for warning in again.warnings) == 1
