"""Saved activations give what the live model gives, for the metrics that need no model."""

import numpy as np
import pytest
import torch
from toys import assert_same, inputs_of, randn

import conceptgauge as cg
from conceptgauge.config import load_job

CONCEPTS = {"units": cg.Units("early"), "probe": cg.Probe("late"), "pca": cg.Discovered("late", method="pca", count=2)}
WITHOUT_MODEL = [
    cg.ConceptAccuracy(concepts="probe"),
    cg.PartDistance(concepts="units", geometry="cells"),
    cg.Redundancy(concepts="units", geometry="cells"),
    cg.PartConsistency(concepts="units"),
    cg.PartPurity(concepts="units"),
    cg.UnitIoU(concepts=["units", "pca"], quantile=0.9),
    cg.Net2Vec(concepts="units", quantile=0.9),
    cg.CaCE(),
    cg.Robustness(concepts="pca", perturbation="refit"),
]
WITH_MODEL = [cg.TCAV(), cg.Sobol(), cg.Deletion(), cg.Insertion(), cg.Completeness(), cg.Fidelity(), cg.ConceptSHAP()]
WITH_MODEL += [cg.Intervention(), cg.PartStability(), cg.Robustness(), cg.CaCE(generator="vae")]


@torch.no_grad()
def activations(case, data):
    net, images = case.model.source, inputs_of(data)
    return {"early": net.early(images), "late": net.late(net.early(images)), "outputs": net(images)}


def evaluate_saved(case, metrics, concepts=CONCEPTS):
    data, fit_data = (part.with_activations(activations(case, part)) for part in (case.data, case.fit_data))
    return cg.evaluate(None, data, fit_data=fit_data, concepts=concepts, metrics=metrics)


@pytest.mark.parametrize("task", ["classification", "multilabel"])
def test_the_results_are_those_of_the_live_model(task):
    case = cg.testing.toy_case(task)
    live = cg.evaluate(case.model, case.data, fit_data=case.fit_data, concepts=CONCEPTS, metrics=WITHOUT_MODEL)
    assert_same(live, evaluate_saved(case, WITHOUT_MODEL))


@pytest.mark.parametrize("metric", WITH_MODEL, ids=lambda metric: metric.name)
def test_the_other_metrics_say_what_they_need(metric):
    with pytest.raises(cg.InputError, match=f"{metric.name}.*needs the model itself"):
        evaluate_saved(cg.testing.toy_case(), [metric], cg.Units("early"))


def test_fidelity_through_the_concepts_own_predictor_needs_no_model():
    scores, weights = randn(30, 3), randn(2, 3, seed=1)
    saved = {"bottleneck": scores, "outputs": scores @ weights.T}
    report = cg.evaluate(
        None, saved, concepts=cg.Units("bottleneck", predictor=weights), metrics=cg.Fidelity(decoder="own")
    )
    assert report["fidelity"]["agreement"].value == 1


def test_maps_alone_are_placed_by_the_images_size(tmp_path):
    maps = torch.zeros(6, 1, 4, 4)
    maps[:, 0, 1, 2] = 1
    data = cg.Data({"maps": maps}, landmarks=np.tile([[[25, 12]]], (6, 1, 1)), size=40)
    report = cg.evaluate(None, data, concepts=cg.Units("maps"), metrics=cg.PartDistance())
    assert report["part_distance"]["distance"].value == pytest.approx(3 / np.hypot(40, 40))
    assert "even grid" in report["part_distance"]["distance"].warnings[0]
    report.save(tmp_path / "run")


def test_a_subset_keeps_its_own_rows():
    truth = np.arange(10) % 3 == 0
    data = cg.Data(torch.zeros(10, 1), concepts=truth[:, None]).select(range(9, 0, -1))
    data = data.with_activations(truth[9:0:-1, None] * 1.0).select([0, 1, 2, 3])
    assert cg.evaluate(None, data, concepts=cg.Units("any"), metrics=cg.ConceptAccuracy()).results[0].value == 0


def test_a_config_names_the_file_and_no_model(tmp_path):
    (tmp_path / "truth.csv").write_text("text,striped\na,1\nb,0\nc,1\nd,0\n")
    np.savez(tmp_path / "saved.npz", scores=np.array([[0.9], [0.2], [0.4], [0.1]]))
    config = """
        [data]
        format = "table"
        path = "truth.csv"
        text = "text"
        concepts = ["striped"]
        activations = "saved.npz"
        [concepts.units]
        kind = "units"
        layer = "scores"
        [[metrics]]
        name = "concept_accuracy"
    """
    (tmp_path / "run.toml").write_text(config)
    with load_job(tmp_path / "run.toml") as job:
        assert job.run()["concept_accuracy"]["error"].value == 0.25
    for change, message in [
        (config + "[fit_data]\n", "`activations` of their own"),
        (config + '[model]\nsource = "timm:resnet18"\n', "stand in for the model"),
        (config.replace('"scores"', '"score"'), "no layer 'score'. Did you mean 'scores'"),
    ]:
        (tmp_path / "run.toml").write_text(change)
        with pytest.raises(cg.InputError, match=message), load_job(tmp_path / "run.toml") as job:
            job.run()


def test_the_wrong_number_of_rows_is_refused():
    with pytest.raises(cg.InputError, match=r"shape \(3, 2\), but the data has 4 samples"):
        cg.Data(torch.zeros(4, 1)).with_activations({"scores": torch.zeros(3, 2)})
