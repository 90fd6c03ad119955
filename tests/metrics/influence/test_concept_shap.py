import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from sklearn.linear_model import LinearRegression
from sklearn.metrics import balanced_accuracy_score
from toys import exposed, inputs_of, linear, measure, net, randn, squares

import conceptgauge as cg
from conceptgauge.functional import fidelity, shapley_values


def game(values):
    return lambda subsets: np.asarray(values)[subsets @ 2 ** np.arange(subsets.shape[1])]


games = st.integers(1, 5).flatmap(lambda n: st.lists(st.floats(-9, 9), min_size=2**n, max_size=2**n))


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
    accuracies = [balanced_accuracy_score(data.labels, values.argmax(1)) for values in (logits, outputs)]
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


def test_an_exploding_request_is_refused_at_once():
    with pytest.raises(cg.InputError, match="2\\^40.*permutations=200"):
        measure(net(), squares(), cg.Directions("late", vectors=randn(40, 6)), cg.ConceptSHAP(), fit_data=squares())


def test_the_trained_decoder_credits_the_concept_that_decides():
    def data(seed):
        inputs = randn(120, 3, seed=seed)
        return cg.Data(inputs + inputs.sign() / 2, labels=(inputs[:, 0] > 0).long())

    concepts, model = cg.Directions("0", vectors=torch.eye(3)[:2]), exposed(linear([[-1.0, 0, 0], [1, 0, 0]]))
    found = measure(model, data(0), concepts, cg.ConceptSHAP(decoder="mlp", steps=120), fit_data=data(1))
    assert found.table["value"].tolist() == pytest.approx([1, 0], abs=0.15)


def test_a_tie_goes_to_the_first_class_whether_or_not_the_head_folds():
    inputs = randn(90, 7)  # 128 subsets, which are more than one block
    weights = randn(2, 7, seed=2)[[0, 1, 1]]
    data = cg.Data(inputs, labels=(inputs @ weights.T).argmax(1) + (torch.arange(90) % 5 == 0))
    folded, run = (
        measure(exposed(bend, linear(weights)), data, cg.Units("0"), cg.ConceptSHAP(), fit_data=randn(60, 7, seed=1))
        for bend in (torch.nn.Identity(), torch.nn.Hardtanh(-50, 50))
    )
    assert folded["total"].value > 0.5
    assert folded.table["value"].tolist() == pytest.approx(run.table["value"].tolist())
