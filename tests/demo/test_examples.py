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
    def report_of(name, path="cub/CUB_200_2011", *options):
        run(name, shared_data / path, *options, "--out", tmp_path / "run")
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
    report = report_of("bird_attributes")
    assert report["completeness"]["completeness"].conventions["performance"] == "mean balanced accuracy"
    assert report["fidelity"]["relative_error"].beats_baseline


def test_praising_the_food_adds_stars_in_a_regression(report_of):
    report = report_of("review_stars", "cebab")
    effects = report["cace"].table.query("`from` == 'Negative' and to == 'Positive'").set_index("concept")
    assert effects["effect"].idxmax() == "food" and effects.loc["food", "low"] > 0
    assert report["completeness"]["completeness"].conventions["performance"] == "R squared"


def test_a_dictionary_on_a_language_model_beats_its_rotations(report_of):
    report = report_of("language_dictionary", "ud_ewt", "--sentences", 50)
    assert report["reconstruction"]["l0"].value <= 16
    for id in ("reconstruction", "loss_recovered", "unit_agreement", "dictionary_stability", "robustness"):
        assert report[id].results[0].beats_baseline, id


def test_no_sixteen_dense_concepts_reconstruct_better_than_pca_but_a_sparse_dictionary_does(report_of):
    reconstruction = report_of("bird_dictionaries")["reconstruction"]
    sae, nmf, pca = (reconstruction[name, "explained_variance"].value for name in ("sae", "nmf", "pca"))
    assert sae > pca > nmf


def test_bottlenecks_are_compared_over_their_seeds(run, shared_data, tmp_path):
    comparison = run("compare_bottlenecks", shared_data / "cub/CUB_200_2011", "--out", tmp_path / "run")["comparison"]
    assert set(comparison.sides["runs"]) == {3}
    assert set(comparison.table["id"]) == {"task_accuracy", "leakage", "explanation_size", "intervention"}
    assert (tmp_path / "run/report.html").exists()


def test_the_notebook_runs_and_shows_its_reports(tmp_path):
    nbformat, nbclient = pytest.importorskip("nbformat"), pytest.importorskip("nbclient")
    notebook = nbformat.read(EXAMPLES / "first_report.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    report, agreement, differences = (one.data["text/html"] for one in outputs if one.output_type == "execute_result")
    assert "Chosen for you" in report and "striped" in agreement and "nmf" in differences
