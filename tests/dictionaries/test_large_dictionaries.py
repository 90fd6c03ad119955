"""The older metrics on sparse codes: they agree with dense ones, and nothing dense grows with the latents."""

import numpy as np
import pytest
import torch
from dictionaries import tiny
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from toys import assert_same, exposed, linear, measure, randn

import conceptgauge as cg

LATENTS = 9000


class Dense:
    def __init__(self, weights):
        self.encode = lambda rows: tiny.top_codes(rows, weights)
        self.decode = lambda codes: tiny.decoded(codes, weights)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return cg.SAE(tiny.sae_lens_folder(tmp_path_factory.mktemp("sae"), tiny.weights(latents=LATENTS)), layer="0")


def test_sobol_indices_of_a_linear_model_are_the_active_latents_shares(large):
    rows, weights, direction = randn(6, 8), tiny.weights(latents=LATENTS), randn(1, 8, seed=3)
    effects = (tiny.top_codes(rows, weights) * (weights["W_dec"] @ direction[0])) ** 2
    expected = (effects / effects.sum(1, keepdim=True)).mean(0)
    model = cg.Model(exposed(linear(direction)), task="regression")
    table = measure(model, rows, large, cg.Sobol(points=1024)).table
    assert table["concept"].astype(int).tolist() == expected.nonzero()[:, 0].tolist()
    assert table["value"].to_numpy() == pytest.approx(expected[expected > 0].numpy(), abs=2e-3)
    assert "only the 2 strongest" in measure(model, rows, large, cg.Sobol(latents=2)).results[0].warnings[0]


@pytest.mark.parametrize("bend", [nn.Identity(), nn.Tanh()])
@pytest.mark.parametrize("output", ["logit", "probability"])
def test_deletion_removes_each_samples_active_latents_in_the_order_of_the_ranking(large, bend, output):
    rows, weights = randn(6, 8), tiny.weights(latents=LATENTS)
    model = exposed(linear(randn(2, 8) / 9), bend)
    codes = tiny.top_codes(rows, weights)
    expected = []
    for removed in range(4):
        outputs = model(rows - codes * ((codes > 0).cumsum(1) <= removed) @ weights["W_dec"])
        expected.append(
            (outputs - outputs.mean(1, keepdim=True) if output == "logit" else outputs.softmax(1))[:, 1].mean().item()
        )
    metric = cg.Deletion(ranking=list(range(LATENTS)), steps=3, target=1, output=output)
    table = measure(cg.Model(model, output_scale="logits"), rows, large, metric).table
    assert table["output"].tolist() == pytest.approx(expected, abs=1e-5)


def test_tcav_scores_the_active_latents_as_it_does_their_directions(large):
    rows, weights = randn(6, 8), tiny.weights(latents=LATENTS)
    model = exposed(linear(randn(8, 8) / 3), nn.Tanh(), linear(randn(2, 8)))
    active = tiny.top_codes(rows, weights).any(0).nonzero()[:, 0]
    directions = cg.Directions("0", vectors=weights["W_dec"][active], names=list(map(str, active.tolist())))
    of_latents, of_directions = (measure(model, rows, kind, cg.TCAV(target=0)).table for kind in (large, directions))
    assert of_latents.equals(of_directions)
    assert len(measure(model, rows, large, cg.TCAV(target=0, latents=4)).table) == 4


@pytest.mark.parametrize("explanation", ["scores", "importance"])
def test_sparse_and_dense_codes_are_equally_robust(explanation, tmp_path):
    weights = tiny.weights(width=5)
    kinds = cg.SAE(tiny.sae_lens_folder(tmp_path, weights), layer="early"), cg.Autoencoder("early", Dense(weights))
    assert_same(
        *(cg.testing.toy_case(concepts=kind).evaluate(cg.Robustness(explanation=explanation)) for kind in kinds)
    )


def test_a_users_large_sparse_coder_is_treated_as_a_dictionary(large):
    model = exposed(linear(randn(2, 8)), nn.Tanh())
    users = cg.Autoencoder("0", Dense(tiny.weights(latents=LATENTS)))
    own, of_users = (measure(model, randn(6, 8), kind, cg.TCAV(target=0)).table for kind in (large, users))
    assert own[["concept", "score"]].equals(of_users[["concept", "score"]])
    metric = cg.Insertion(ranking=list(range(LATENTS)), target=0, steps=3)  # TCAV's ties would fall at random
    own, of_users = (measure(model, randn(6, 8), kind, metric).table["output"] for kind in (large, users))
    assert own.tolist() == pytest.approx(of_users.tolist(), abs=1e-5)


def test_what_would_be_latents_by_latents_is_refused(large):
    data = cg.Data(randn(6, 8), labels=np.arange(6) % 2)
    for metric in (cg.Completeness(), cg.Deletion(decoder="linear")):
        with pytest.raises(cg.InputError, match=f"{metric.name} fits linear decoders, for at most 8,192 latents"):
            measure(exposed(linear(randn(2, 8))), data, large, metric, fit_data=data)


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        made = function(*args, **kwargs or {})
        if isinstance(made, torch.Tensor) and not made.is_sparse and made.dtype != torch.uint8:
            self.size = max(self.size, made.numel())
        return made


@pytest.mark.slow
def test_no_tensor_holds_the_codes_of_all_positions(large, monkeypatch):
    monkeypatch.setattr("conceptgauge.protocol.coders._CODES_AT_ONCE", 10 * LATENTS)
    model = exposed(nn.Tanh(), nn.Flatten(), linear(randn(2, 8 * 25)))
    data = cg.Data(randn(6, 8, 5, 5), labels=np.arange(6) % 2)
    metrics = [cg.Reconstruction(), cg.LossRecovered(), cg.UnitAgreement(min_count=1), cg.SparseProbing(min_count=1)]
    metrics += [cg.TCAV(), cg.Deletion(ranking=cg.Sobol(points=8, latents=2), steps=2), cg.Robustness()]
    with LargestTensor() as largest:
        cg.evaluate(model, data, fit_data=data, concepts=large, metrics=metrics)
    assert largest.size <= 24 * LATENTS  # robustness keeps two score vectors of up to 12 samples; all codes are 150
