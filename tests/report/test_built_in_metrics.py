"""A chart is left out when a column is missing, so only real tables show that the names agree."""

import numpy as np
import pytest

import conceptgauge as cg
from conceptgauge.report.metric_plots import plots_of

pytestmark = pytest.mark.slow

AXES = {
    "concept_accuracy": ["F1"],
    "intervention": ["task accuracy"],
    "part_distance": ["distance, as a share of the diagonal"],
    "part_consistency": ["share of images in which the landmark is hit"],
    "part_purity": ["purity"],
    "part_stability": ["stability"],
    "redundancy": ["redundancy", "grid"],
    "tcav": ["TCAV score"],
    "cace": ["change in probability"],
    "concept_shap": ["Shapley value"],
    "sobol": ["total Sobol index"],
    "deletion": ["the class's centred logit"],
    "insertion": ["the class's centred logit"],
    "unit_iou": ["IoU", "IoU with the best concept"],
    "net2vec": ["IoU"],
    "robustness": ["similarity"],
}


@pytest.fixture(scope="module")
def run():
    import torch
    from torch import nn

    data, fit_data = cg.demo.creatures(12, counterfactuals=True), cg.demo.creatures(40, seed=1)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        layers = [nn.Conv2d(3, 4, 8, 8), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 5), nn.Linear(5, 8)]
    with torch.no_grad():  # always the commonest class, which is better than chance
        layers[-1].bias[np.bincount(data.labels).argmax()] += 10
    concepts = {"maps": cg.Units("0"), "named": cg.Units("3", names=data.concepts.names)}
    on_maps = (cg.PartDistance, cg.PartConsistency, cg.PartPurity, cg.PartStability, cg.Redundancy, cg.TCAV)
    on_maps += (cg.Sobol, cg.Deletion, cg.Insertion, cg.UnitIoU, cg.Net2Vec)
    metrics = [
        *(metric(concepts=["maps"]) for metric in on_maps),
        *(metric(concepts=["named"], scale="logit") for metric in (cg.ConceptAccuracy, cg.Intervention)),
        cg.ConceptSHAP(concepts=["maps"], chance=1 / 8),
        cg.CaCE(),
        cg.Robustness(concepts=["maps"], perturbation=cg.Perturbation("gaussian_noise", strength=[0.1, 0.2])),
    ]
    model = cg.Model(nn.Sequential(*layers), normalize="none")
    return cg.evaluate(model, data, concepts=concepts, metrics=metrics, fit_data=fit_data, progress=False)


@pytest.mark.parametrize("id", AXES)
def test_each_metric_gets_its_own_charts_with_a_baseline(run, id):
    charts = plots_of(run[id], {})
    assert [getattr(chart, "axis", getattr(chart, "y_axis", chart.kind)) for chart in charts] == AXES[id]
    assert all(chart.has("baseline") for chart in charts if chart.kind != "grid")
    assert any(getattr(chart, "other", "") and chart.has("other") for chart in charts) == (id in ("cace", "net2vec"))


@pytest.mark.parametrize("id", AXES)
def test_each_metric_has_a_title_and_names_only_columns_that_it_has(run, id):
    assert all(description.title for description in run[id].descriptions.values())
    assert not [text for result in run[id] for text in result.warnings if text.startswith("A chart is not drawn")]


def test_the_saved_run_renders_as_the_live_one(run, tmp_path):
    run.save(tmp_path)
    assert cg.Report.load(tmp_path)._repr_html_() == run._repr_html_()
