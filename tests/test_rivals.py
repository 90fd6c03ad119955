"""Rivals and the untrained control in whole runs, against NumPy."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from engine.pretend import pretending
from torch import nn
from toys import exposed, linear, measure, randn

import conceptgauge as cg
from conceptgauge.concepts import rivals
from conceptgauge.protocol.positions import Positions
from conceptgauge.testing import toy_case

CHANNELS = 6
MODEL = exposed(linear(randn(3, CHANNELS, seed=1).tolist()))
ROWS, FIT_ROWS = (randn(80, CHANNELS, seed=seed) * torch.arange(CHANNELS, 0, -1) + 3 for seed in (2, 3))


def run(concepts, *metrics, model=MODEL, rows=ROWS, fit_rows=FIT_ROWS, **options):
    data, fit_data = (cg.Data(own, concepts=own[:, :2] > 3) for own in (rows, fit_rows))
    options = {"rivals": True, "progress": False, "batch_size": 80} | options
    return cg.evaluate(model, data, fit_data=fit_data, concepts=concepts, metrics=metrics, **options)


def faced(report, id):
    table = report[id].extra_tables.get("rivals")
    return set() if table is None else set(zip(table["rival"], table["judged"], strict=True))


def explained_by_pca(count):
    rows, fit_rows = ROWS.numpy(), FIT_ROWS.numpy()
    centred = rows - fit_rows.mean(0)
    axes = np.linalg.svd(fit_rows - fit_rows.mean(0))[2][:count]
    return 1 - np.square(centred - centred @ axes.T @ axes).sum() / np.square(rows - rows.mean(0)).sum()


class Largest:
    """More directions than channels, of which two are active."""

    def __init__(self, count=12):
        self.vectors = nn.functional.normalize(randn(count, CHANNELS, seed=4))

    def encode(self, rows):
        codes = (rows - 3) @ self.vectors.T
        return codes * (codes >= codes.topk(2).values[:, -1:])

    def decode(self, codes):
        return codes @ self.vectors / 2 + 3


def test_a_narrow_set_is_judged_against_sampled_rows_and_shown_beside_pca():
    report = run(cg.Discovered("0", method="kmeans", count=3), cg.Reconstruction(rotations=3))
    result, table = report["reconstruction"]["explained_variance"], report["reconstruction"].extra_tables["rivals"]
    assert faced(report, "reconstruction") == {("sampled", True), ("pca", False)}
    draws = table["value"][table["judged"]]
    assert draws.nunique() == 20
    assert (result.rival.value, result.rival.difference) == pytest.approx((draws.mean(), result.value - draws.mean()))
    assert table["value"][~table["judged"]].item() == pytest.approx(explained_by_pca(3), abs=1e-5)
    assert (result.best, report["reconstruction"]["l0"].best, report["reconstruction"]["l0"].rival) == (1, None, None)


def test_a_wide_set_loses_to_as_many_components_as_it_has_active():
    rival = run(cg.Autoencoder("0", Largest()), cg.Reconstruction(rotations=3)).results[0].rival
    assert (rival.name, rival.verdict) == ("pca", "worse")
    assert rival.value == pytest.approx(explained_by_pca(2), abs=1e-5)


def test_mixed_directions_lose_to_the_units_that_the_labels_come_from():
    report = run(cg.Directions("0", vectors=torch.ones(2, CHANNELS).triu()), cg.UnitAgreement(rotations=3))
    table = report["unit_agreement"].extra_tables["rivals"].set_index("rival")
    expected = np.mean([np.corrcoef(ROWS[:, unit], ROWS[:, unit] > 3)[0, 1] for unit in range(2)])
    assert table.loc["units", "value"] == pytest.approx(expected, abs=1e-6)
    assert faced(report, "unit_agreement") == {("sampled", True), ("pca", True), ("units", True)}
    assert report["unit_agreement"]["mean_correlation"].rival.verdict == "worse"


def test_a_layers_own_units_and_an_own_predictor_face_no_directions():
    assert not faced(run(cg.Units("0"), cg.UnitAgreement(rotations=3)), "unit_agreement")
    concepts = cg.Directions("0", vectors=torch.eye(CHANNELS)[:3], predictor=torch.eye(3))
    assert not faced(run(concepts, cg.Fidelity(decoder="own")), "fidelity")


def test_too_few_positions_leave_sampled_out_with_a_warning():
    report = run(cg.Autoencoder("0", Largest(81)), cg.Reconstruction())
    assert faced(report, "reconstruction") == {("pca", True)}
    assert any("`sampled`" in warning for warning in report.warnings)


def test_rivals_need_fit_data():
    with pytest.raises(cg.InputError, match="rivals.*fit_data"):
        measure(MODEL, ROWS, cg.Units("0"), cg.Reconstruction(), rivals=True)


def test_sampled_prototypes_are_patches_of_their_own_class():
    classes = [0, 0, 1]
    case = toy_case(concepts=cg.Prototypes("early", vectors=torch.eye(5)[:3], classes=classes))
    with case.opened() as (context, encoder):
        positions = Positions(context, encoder.layer)
        (sampled,), _ = context.work.finish(rivals.from_activations(positions, encoder, 2, for_keeping=False))
        patches = context.work.finish(fit_activations(positions))
        for draw in sampled.draws:
            holds = (patches[:, :, None] == draw.coder.vectors).all(-1).any(1).numpy()
            assert (holds & context.fit_data.in_classes(classes)).any(0).all()
            assert draw.pooling == "max"


def fit_activations(positions):
    data, layer = positions.context.fit_data, positions.layer
    state = yield positions.visit(data, lambda batch: {"rows": cg.Rows(batch.features(layer).values)})
    return state.tensors["rows"]


def test_points_on_the_object_lie_between_its_landmarks():
    landmarks = np.tile([[0.5, 2.5], [7.5, 2.5], [np.nan, np.nan]], (30, 1, 1))
    data = cg.Data(randn(30, 4, 8, 8), landmarks=landmarks)
    concepts = cg.Units("0", layout="channels_first")
    options = {"fit_data": randn(4, 4, 8, 8, seed=1), "rivals": True}
    report = cg.evaluate(exposed(), data, concepts=concepts, metrics=cg.PartDistance(geometry="cells"), **options)
    rival = report["part_distance"]["distance"].rival
    # The points lie evenly about the middle, so 3.5 cells from either landmark, less the luck of the nearer one.
    assert rival.name == "object"
    assert 3.0 < rival.value * np.hypot(8, 8) < 3.5


@pytest.mark.slow
def test_rivals_change_no_other_number_and_need_no_further_pass():
    case = toy_case(concepts=cg.Discovered("early", count=3))
    keeping = [cg.Fidelity(), cg.LossRecovered(), cg.Completeness(), cg.Reconstruction()]
    meaning = [cg.SparseProbing(min_count=2), cg.UnitAgreement(min_count=2), cg.UnitIoU(quantile=0.9)]
    metrics = [*keeping, *meaning, cg.PartDistance(), cg.PartConsistency(), cg.PartPurity(), cg.Deletion()]
    reports, rows_seen = [], []
    for has_rivals in (False, True):
        seen = []
        with case.model.source.early.register_forward_hook(lambda _, __, output, seen=seen: seen.append(len(output))):
            options = {"concepts": case.concepts, "metrics": metrics, "fit_data": case.fit_data, "rivals": has_rivals}
            reports.append(cg.evaluate(case.model, case.data, **options))
        rows_seen.append(sum(seen))
    without, with_rivals = reports
    assert [replace(result, rival=None) for result in with_rivals.results] == without.results
    assert rows_seen[1] <= rows_seen[0]
    for id in without:
        is_tested = any(result.verdict not in (None, "cannot tell") for result in without[id])
        assert bool(faced(with_rivals, id)) == (is_tested and id != "deletion"), id


@pytest.mark.slow
@pytest.mark.parametrize("count", [3, 8])
def test_rivals_run_on_a_device_without_float64(count):
    case = toy_case(concepts=cg.Discovered("early", method="kmeans", count=count))
    metrics = [cg.Reconstruction(rotations=3), cg.PartDistance()]
    options = {"concepts": case.concepts, "metrics": metrics, "fit_data": case.fit_data, "rivals": True}
    with pretending(has_float64=False) as device:
        there = cg.evaluate(copy.deepcopy(case.model.source).float(), case.data, device=device, **options)
    here = cg.evaluate(case.model, case.data, device="cpu", **options)
    values = [report["part_distance"]["distance"].rival.value for report in (there, here)]
    assert values[0] == pytest.approx(values[1], abs=2e-3)


def test_the_untrained_control_resets_a_copy_and_leaves_given_sets_out(tmp_path):
    sets = {"fitted": cg.Discovered("0", method="pca", count=2), "given": cg.Autoencoder("0", Largest())}
    before = MODEL[1].weight.clone()
    data = cg.Data(ROWS, labels=MODEL(ROWS).argmax(1))
    request = {"concepts": sets, "metrics": [cg.TaskAccuracy(), cg.Reconstruction(rotations=3)], "fit_data": FIT_ROWS}
    report = cg.evaluate(MODEL, data, untrained=True, **request)
    assert torch.equal(MODEL[1].weight, before)
    assert report["task_accuracy"]["accuracy"].untrained < 0.9 < report["task_accuracy"]["accuracy"].value
    fitted, given = (report["reconstruction"][name, "explained_variance"] for name in sets)
    assert (fitted.untrained, given.untrained) == (pytest.approx(explained_by_pca(2), abs=1e-5), None)
    assert cg.evaluate(MODEL, data, untrained=True, **request).results == report.results


def test_the_untrained_control_shuffles_parameters_that_it_cannot_reset():
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.scales = nn.Parameter(torch.eye(CHANNELS))

        def forward(self, rows):
            return rows @ self.scales

    report = run(cg.Units("1"), cg.UnitAgreement(rotations=3), model=exposed(Scaled()), untrained=True)
    headline = report["unit_agreement"]["mean_correlation"]
    assert headline.untrained is not None and headline.untrained < headline.value


def test_an_untrained_model_that_predicts_one_class_has_no_agreement():
    rows, fit_rows = ROWS + 1000, FIT_ROWS + 1000
    head = nn.Linear(CHANNELS, 3).requires_grad_(False)
    head.bias.copy_(-head.weight @ fit_rows.mean(0))
    concepts = cg.Discovered("0", method="pca", count=2)
    report = run(concepts, cg.Fidelity(), model=exposed(head), rows=rows, fit_rows=fit_rows, untrained=True)
    assert report["fidelity"]["agreement"].untrained is None
    assert report["fidelity"]["relative_error"].untrained is not None


def test_a_sweep_of_twelve_sets_with_rivals_runs_the_model_as_often_as_one_set():
    def rows_seen(concepts, **options):
        model, seen = copy.deepcopy(MODEL), []
        model[0].register_forward_hook(lambda module, inputs, output: seen.append(len(output)))
        run(concepts, cg.Reconstruction(rotations=3), model=model, **options)
        return sum(seen)

    sweep = cg.Discovered("0", method=["nmf", "pca", "kmeans"], count=[1, 2, 3, 4])
    assert rows_seen(sweep) == rows_seen(cg.Discovered("0", count=2), rivals=False)


def test_the_untrained_control_refuses_sets_that_are_all_given():
    with pytest.raises(cg.InputError, match="all these sets are given"):
        run(cg.Autoencoder("0", Largest()), cg.Reconstruction(), untrained=True)


def test_a_sweep_names_its_sets_and_seed_0_is_the_plain_fit():
    sweep = {"found": cg.Discovered("0", method="pca", count=[1, 2], seed=[0, 5]), "units": cg.Units("0")}
    report = run(sweep, cg.Reconstruction(rotations=3, concepts="found"), rivals=False)
    assert list(report.conclusions) == ["found/1/0", "found/1/5", "found/2/0", "found/2/5"]
    plain, resampled = (report["reconstruction"][f"found/2/{seed}", "explained_variance"].value for seed in (0, 5))
    assert plain == pytest.approx(explained_by_pca(2), abs=1e-5) and plain != pytest.approx(resampled, abs=1e-4)
    row = report.sweep.iloc[1]
    assert row[["set", "method", "layer", "count", "seeds"]].tolist() == ["found/2/0", "pca", "0", 2, 2]
    assert (row["value"], row["spread"]) == pytest.approx(((plain + resampled) / 2, abs(plain - resampled) / 2**0.5))


@pytest.mark.parametrize("options", [{"count": []}, {"method": ["pca", "pca"]}, {"seed": [1, 1]}])
def test_a_sweep_refuses_empty_and_repeating_lists(options):
    with pytest.raises(cg.InputError, match="each only once"):
        cg.Discovered("0", **options)
