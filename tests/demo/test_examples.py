import runpy
import sys
from pathlib import Path

import pytest
import torch

import conceptgauge as cg

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.fixture
def run(monkeypatch):
    """Run a script as from the command line, and give its variables."""

    def run(name, *arguments):
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        with torch.random.fork_rng([]):
            return runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")

    return run


@pytest.fixture
def report_of(run, shared_data, tmp_path):
    def report_of(name, path="cub/CUB_200_2011"):
        run(name, shared_data / path, "--out", tmp_path / "run")
        return cg.Report.load(tmp_path / "run")

    return report_of


def test_a_correlated_colour_has_no_effect_and_one_that_is_relied_on_has(run):
    effects = run("coloured_bars", "--red", 90, 10, "--red", 99, 1)["effects"]
    correlated, relied_on = effects[90, 10], effects[99, 1]
    assert correlated.observational["truth", "red"] > 0.7 and abs(correlated.effect["truth", "red"]) < 0.05
    assert relied_on.effect["truth", "red"] > 0.4
    assert correlated.effect["dec", "(label)"] < -0.9
    for table in effects.values():
        assert abs(table.effect["dec", "(dummy)"]) < 0.02
        for method in ("dec", "encdec"):
            assert table.effect[method, "red"] == pytest.approx(table.effect["truth", "red"], abs=0.05)


def test_the_bottleneck_gains_from_intervention(report_of):
    report = report_of("concept_bottleneck")
    for name in ("bottleneck", "probe"):
        assert report["concept_accuracy"][name, "error"].beats_baseline
    for id, steps in (("by_concept", 112), ("by_group", 28)):
        assert report[id]["gain"].interval[0] > 0
        assert report[id].table["corrected"].max() == steps


def test_the_protopnet_gets_five_part_metrics_from_one_run(report_of):
    report = report_of("protopnet")
    for id in ("part_distance", "redundancy", "part_consistency", "part_stability", "part_purity"):
        headline = report[id].results[0]
        assert headline.interval and headline.baseline is not None
    assert len(report["part_distance"].table) == 100
    assert report["completeness"].table["model_accuracy"].item() > 0.6  # guessing gives 0.1
    # The prototypes as the library reads them, through the model's last layer, are the model.
    assert report["fidelity"]["relative_error"].value < 1e-4


def test_the_vit_has_more_detectors_than_chance(report_of):
    iou = report_of("dissect_vit", "coco_instances/annotations/instances_val2017.json")["unit_iou"]
    assert len(iou.table) == 384
    assert iou["mean_iou"].beats_baseline and iou["detectors"].beats_baseline


def test_fitted_concepts_beat_random_ones_and_each_ranking_beats_a_random_order(report_of):
    report = report_of("compare_methods")
    nmf, pca, random = (report["completeness"][name, "completeness"] for name in ("nmf", "pca", "random"))
    assert min(nmf.interval[0], pca.interval[0]) > random.interval[1]
    for ranking in ("tcav", "concept_shap", "sobol"):
        assert report[f"deletion_{ranking}"]["gain"].beats_baseline


def test_discovered_concepts_explain_a_multi_label_model_better_than_random_directions(report_of):
    completeness = report_of("bird_attributes")["completeness"]["completeness"]
    assert completeness.conventions["performance"] == "mean balanced accuracy"
    assert completeness.beats_baseline


def test_praising_the_food_adds_stars_in_a_regression(report_of):
    report = report_of("review_stars", "cebab")
    effects = report["cace"].table.query("`from` == 'Negative' and to == 'Positive'").set_index("concept")
    assert effects["effect"].idxmax() == "food" and effects.loc["food", "low"] > 0
    assert report["completeness"]["completeness"].conventions["performance"] == "R squared"
