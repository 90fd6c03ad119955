import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from sklearn.linear_model import LinearRegression
from torch import nn
from toys import exposed, inputs_of, linear, measure, net, randn, squares

import conceptgauge as cg
from conceptgauge.functional import completeness, fidelity, shapley_values
from conceptgauge.metrics.shared.curves import curve_area


def game(values):
    return lambda subsets: np.asarray(values)[subsets @ 2 ** np.arange(subsets.shape[1])]


games = st.integers(1, 5).flatmap(lambda n: st.lists(st.floats(-9, 9), min_size=2**n, max_size=2**n))


def test_known_completeness_and_fidelity():
    assert completeness(0.7, 0.9, chance=0.5) == pytest.approx(0.5)
    assert np.isnan(completeness(0.7, 0.5, chance=0.5))
    assert fidelity([[2], [4]], [[1], [5]])["relative_error"] == pytest.approx(1 / 3)
    found = fidelity([[1, 0], [0, 1], [0, 1], [1, 0]], [[1, 0], [1, 0], [0, 1], [1, 0]], labels=[0, 1, 1, 1])
    assert (found["agreement"], found["accuracy_ratio"]) == pytest.approx((0.75, 2 / 3))


@pytest.mark.parametrize("empty", [0, 0.2])
def test_known_shapley_values(empty):
    assert shapley_values(game(np.array([0, 0.5, 0.25, 1] * 2) + empty), 3)[0] == pytest.approx([0.625, 0.375, 0])


def test_exact_values_agree_with_shapiq():
    import shapiq  # takes seconds

    worth = game(np.random.default_rng(0).normal(size=2**7))
    expected = shapiq.ExactComputer(n_players=7, game=worth)("SV", order=1)
    assert shapley_values(worth, 7)[0] == pytest.approx([expected[(player,)] for player in range(7)])


@given(games, st.sampled_from([None, 6]))
def test_efficiency_and_the_null_player(values, permutations):
    players = int(math.log2(len(values)))
    found, _ = shapley_values(game(values * 2), players + 1, permutations=permutations)
    assert found.sum() == pytest.approx(values[-1] - values[0], abs=1e-9)
    assert found[-1] == pytest.approx(0, abs=1e-9)


@given(games)
def test_symmetry(values):
    players = int(math.log2(len(values)))

    def with_a_twin(subsets):
        return game(values)(np.column_stack([subsets[:, 0] | subsets[:, -1], subsets[:, 1:-1]]))

    found, _ = shapley_values(with_a_twin, players + 1)
    assert found[0] == pytest.approx(found[-1], abs=1e-9)


def test_sampled_values_cover_the_exact_ones_within_their_error():
    worth = game(np.random.default_rng(0).normal(size=2**8))
    exact = shapley_values(worth, 8)[0]
    samples = [shapley_values(worth, 8, permutations=100, seed=seed) for seed in range(100)]
    assert np.mean([np.abs(values - exact) <= 2 * errors for values, errors in samples]) == pytest.approx(
        0.95, abs=0.025
    )


def plain_completeness(model, layer, rest, vectors, subset, data, fit_data):
    def rows(data):
        hooked = []
        with (
            model.get_submodule(layer).register_forward_hook(lambda *call: hooked.append(call[2].clone())),
            torch.no_grad(),
        ):
            outputs = model(inputs_of(data))
        return hooked[0].permute(0, 2, 3, 1), outputs

    (fit, _), (held, outputs) = rows(fit_data), rows(data)
    flat, chosen = fit.flatten(0, 2), vectors[list(subset)].T
    decoded = flat.mean(0).expand_as(held)
    if subset:
        decoder = LinearRegression().fit(flat @ chosen, flat)
        decoded = torch.tensor(decoder.predict(held.flatten(0, 2) @ chosen)).reshape(held.shape)
    logits = rest(decoded.permute(0, 3, 1, 2))
    accuracies = [(values.argmax(1).numpy() == data.labels).mean() for values in (logits, outputs)]
    return (accuracies[0] - 0.5) / (accuracies[1] - 0.5), fidelity(outputs, logits, labels=data.labels)


@pytest.mark.parametrize("layer", ["early", "late"], ids=["general head", "affine head"])
def test_completeness_fidelity_and_shap_match_a_plain_implementation(layer):
    model, data, fit_data = net(), squares(41), squares(30, 1)
    vectors = randn(4, 5 if layer == "early" else 6).double()
    vectors[3] = vectors[0] * 2  # a duplicate makes the Gram matrix singular

    def rest(values):
        return model.classifier(model.bottleneck((model.late(values) if layer == "early" else values).mean((2, 3))))

    subsets = [tuple(np.flatnonzero(bits[::-1])) for bits in itertools.product([0, 1], repeat=4)]
    worth, fidelities = zip(
        *(plain_completeness(model, layer, rest, vectors, s, data, fit_data) for s in subsets), strict=True
    )
    metrics = [cg.Completeness(), cg.Fidelity(), cg.ConceptSHAP(), cg.ConceptSHAP(id="sampled", permutations=40)]
    report = cg.evaluate(
        model, data, concepts=cg.Directions(layer, vectors=vectors), metrics=metrics, fit_data=fit_data
    )
    assert len(set(worth)) > 2
    assert report["completeness"]["completeness"].value == pytest.approx(worth[-1])
    assert {result.score: result.value for result in report["fidelity"]} == pytest.approx(fidelities[-1], rel=1e-4)
    exact, sampled = report["concept_shap"], report["sampled"].table
    assert exact.table["value"].tolist() == pytest.approx(shapley_values(game(worth), 4)[0])
    assert exact["total"].value == pytest.approx(worth[-1] - worth[0]) == sampled["value"].sum()
    assert exact.extra_tables["classes"].groupby("concept")["value"].sum().tolist() == pytest.approx(
        exact.table["value"].tolist()
    )
    assert (np.abs(sampled["value"] - exact.table["value"]) <= 3 * sampled["standard_error"] + 1e-9).all()


def test_overlapping_fit_data_warns():
    data = squares()
    found = measure(net(), data, cg.Units("late"), cg.Completeness(), fit_data=data.select(range(5)))
    assert found["completeness"].value == pytest.approx(1)
    assert "5 evaluated samples of 20" in found["completeness"].warnings[0]


def test_a_model_at_chance_is_undefined():
    data = cg.Data(randn(10, 2), labels=[0, 1] * 5)
    model = exposed(linear(torch.zeros(2, 2), [1.0, 0.0]))
    report = cg.evaluate(
        model, data, concepts=cg.Units("0"), metrics=[cg.Completeness(), cg.ConceptSHAP()], fit_data=randn(9, 2, seed=1)
    )
    assert all(result.value is None and "chance" in result.reason for result in report.results)


def test_an_exploding_request_is_refused_at_once():
    with pytest.raises(cg.InputError, match="2\\^40.*permutations=200"):
        measure(net(), squares(), cg.Directions("late", vectors=randn(40, 6)), cg.ConceptSHAP(), fit_data=squares())


def test_the_own_decoder_shows_a_broken_surrogate():
    weights, inputs = randn(3, 4), randn(50, 4, seed=1)
    sound, broken = (
        measure(exposed(linear(weights)), inputs, cg.Units("0", predictor=each), cg.Fidelity(decoder="own"))
        for each in ("1", -weights)
    )
    assert (sound["agreement"].value, sound["relative_error"].value) == (1, 0)
    assert (broken["agreement"].value, broken["relative_error"].value) == (0, pytest.approx(2))
    assert sound["relative_error"].baseline is None and "fit_data" in sound["relative_error"].reason


def test_the_trained_decoder_credits_the_concept_that_decides():
    def data(seed):
        inputs = randn(120, 3, seed=seed)
        return cg.Data(inputs + inputs.sign() / 2, labels=(inputs[:, 0] > 0).long())

    concepts, model = cg.Directions("0", vectors=torch.eye(3)[:2]), exposed(linear([[-1.0, 0, 0], [1, 0, 0]]))
    found = measure(model, data(0), concepts, cg.ConceptSHAP(decoder="mlp", steps=120), fit_data=data(1))
    assert found.table["value"].tolist() == pytest.approx([1, 0], abs=0.15)


@pytest.mark.parametrize("bend", [nn.Identity(), nn.Hardtanh(-50, 50)], ids=["affine head", "general head"])
def test_known_sobol_indices_and_curves(bend):
    model, ones = exposed(bend, linear([[2.0, 1, 0], [0, 0, 0]])), torch.ones(4, 3)
    found = measure(model, ones, cg.Units("0"), cg.Sobol(points=1024))
    assert found.table["value"].tolist() == pytest.approx([0.8, 0.2, 0], abs=0.005)
    model = exposed(bend, linear([[1.0, 3, 2], [0, 0, 0]]))
    metrics = [cg.Deletion(), cg.Insertion(), cg.Deletion(id="worst", ranking=[0, 2, 1])]
    report = cg.evaluate(model, ones, concepts=cg.Units("0"), metrics=metrics)
    assert report["deletion"].table["output"].tolist() == pytest.approx([6, 3, 1, 0])
    assert [report[id]["area"].value for id in report] == pytest.approx([7 / 3, 11 / 3, 11 / 3])
    assert report["deletion"]["area"].baseline == pytest.approx(3) == curve_area([6, 4, 2, 0])


def test_twenty_equal_concepts_get_equal_sobol_indices():
    found = measure(exposed(linear(torch.ones(1, 20))), torch.ones(30, 20), cg.Units("0"), cg.Sobol())
    assert found.table["value"].tolist() == pytest.approx([0.05] * 20, abs=0.01)


def test_each_class_is_deleted_by_its_own_ranking():
    inputs = torch.tensor([[2.0, 1.0], [1.0, 2.0]] * 3)
    model, data = exposed(linear([[1.0, -0.1], [-0.1, 1.0]])), cg.Data(inputs, labels=[0, 1] * 3)
    found = measure(model, data, cg.Units("0"), cg.Deletion(ranking="tcav"))
    assert found.table["output"].tolist() == pytest.approx([1.9, -0.1, 0], abs=1e-6)
