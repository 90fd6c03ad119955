"""Reconstruction: known answers, and the positions that count."""

from types import SimpleNamespace

import pytest
import torch
from dictionaries import tiny
from toys import exposed, measure, randn

import conceptgauge as cg

WEIGHTS = tiny.weights()


@pytest.fixture(scope="module")
def sae(tmp_path_factory):
    return cg.SAE(tiny.sae_lens_folder(tmp_path_factory.mktemp("sae")))


class FirstChannel:
    def encode(self, rows):
        return rows.clamp(max=13)

    def decode(self, codes):
        return codes


def test_reconstructions_known_answer():
    results = measure(
        exposed(), torch.tensor([[10.0, 0], [14, 0]]), cg.Autoencoder("0", FirstChannel()), cg.Reconstruction()
    )
    assert [result.value for result in results] == [0.875, 1, 0.5]
    assert results["dead_share"].interval is None


def test_chance_gives_a_users_encoder_no_activations_of_its_own_making():
    rows = randn(40, 6).relu()
    seen = []

    def encode(batch):
        seen.extend(batch.tolist())
        return batch[:, :3]

    concepts = cg.Autoencoder("0", SimpleNamespace(encode=encode, decode=lambda codes: codes @ torch.eye(6)[:3]))
    data = cg.Data(rows, labels=rows.argmax(1), concepts={"a": rows[:, 0] > 0})
    metrics = [cg.Reconstruction(), cg.LossRecovered(), cg.UnitAgreement(), cg.SparseProbing(rotations=3)]
    cg.evaluate(exposed(), data, fit_data=data, concepts=concepts, metrics=metrics)
    # The first trial of an encoder also scales some rows.
    directions = torch.nn.functional.normalize(torch.tensor(seen))
    distances = (directions[:, None] - torch.nn.functional.normalize(rows)).norm(dim=2)
    assert distances.amin(1).max() < 1e-6


SPREADS = torch.linspace(1, 4, 16) ** 2


def projecting(vectors):
    inverse = vectors.pinverse()
    coder = SimpleNamespace(encode=lambda rows: (rows - 50) @ vectors.T, decode=lambda codes: codes @ inverse.T + 50)
    return cg.Autoencoder("0", coder)


def explained_variance(concepts):
    rows, fit_rows = randn(2, 600, 16) * SPREADS + 50
    return measure(exposed(), rows, concepts, cg.Reconstruction(), fit_data=fit_rows)["explained_variance"]


def test_chance_for_fitted_concepts_is_a_projection_on_draws_from_the_covariance():
    bases = torch.linalg.qr(randn(500, 16, 4, seed=1) * SPREADS[:, None]).Q
    expected = (bases.square().sum(2) @ SPREADS.square()).mean() / SPREADS.square().sum()
    result = explained_variance(cg.Discovered("0", method="pca", count=4))
    assert (result.baseline, result.verdict) == (pytest.approx(float(expected), abs=0.02), "better than chance")


@pytest.mark.parametrize("spreads", [1, SPREADS], ids=["uniform", "following the covariance"])
def test_meaningless_directions_are_at_chance_however_they_lean(spreads):
    results = [explained_variance(projecting(randn(4, 16, seed=seed) * spreads)) for seed in range(1, 9)]
    assert not any(result.beats_baseline for result in results)
    assert sum(result.value - result.baseline for result in results) / 8 == pytest.approx(0, abs=0.04)


@pytest.mark.parametrize("count", [8, 40], ids=["narrow", "wide"])
def test_chance_for_one_active_concept_has_one_active_in_every_row(count):
    rows, fit_rows = randn(2, 200, 16) * SPREADS
    concepts = cg.Discovered("0", method="kmeans", count=count)
    assert measure(exposed(), rows, concepts, cg.Reconstruction(), fit_data=fit_rows)["l0"].baseline == 1


def test_a_constant_l0_has_a_narrow_interval_and_chance_is_as_sparse(tmp_path):
    weights = tiny.weights(0, 8, 500)
    concepts = cg.SAE(tiny.sae_lens_folder(tmp_path, weights), layer="0")
    l0 = measure(exposed(), randn(100, 8), concepts, cg.Reconstruction())["l0"]
    assert l0.interval == pytest.approx((l0.value, l0.value), rel=0.1)
    assert l0.baseline == pytest.approx(l0.value, rel=0.1)


def test_huge_positions_that_flatter_the_variance_are_warned_of():
    rows = randn(50, 4)
    assert not measure(exposed(), rows, cg.Units("0"), cg.Reconstruction()).results[0].warnings[:-1]
    rows[0] *= 100
    assert "1 of 50 positions" in measure(exposed(), rows, cg.Units("0"), cg.Reconstruction()).results[0].warnings[0]


def test_discovery_finds_signed_parts_and_saves_them_as_nmf(tmp_path):
    parts = randn(3, 10)
    rows = randn(300, 3, seed=1).relu() @ parts
    concepts = {"nmf": cg.Discovered("0", count=3)}
    report = cg.evaluate(exposed(), rows[:100], fit_data=rows[100:], concepts=concepts, metrics=cg.Reconstruction())
    assert report.results[0].value == pytest.approx(1, abs=1e-3)
    report.save(tmp_path / "run")
    saved = cg.Saved(tmp_path / "run/concepts/nmf.safetensors")
    assert measure(exposed(), rows[:100], saved, cg.Reconstruction()).results[0].value == pytest.approx(
        report.results[0].value
    )


def test_reconstruction_counts_neither_the_first_nor_special_tokens(sae):
    texts = ["the cat", "", "<|endoftext|>dog<|endoftext|> sat"]
    rows = [tiny.run_alone(tiny.network(), text, tiny.LAYER)[0] for text in (texts[0], "dog<|endoftext|> sat")]
    rows = torch.cat([rows[0], rows[1][:2], rows[1][3:]])
    table = measure(tiny.model(), texts, sae, cg.Reconstruction()).table
    codes = tiny.top_codes(rows, WEIGHTS)
    assert table.iloc[0][["explained_variance", "l0", "dead_share", "positions"]].tolist() == pytest.approx(
        [
            1 - ((rows - tiny.reconstructed(rows)) ** 2).sum().item() / ((rows - rows.mean(0)) ** 2).sum().item(),
            codes.count_nonzero().item() / len(rows),
            (codes == 0).all(0).double().mean().item(),
            len(rows),
        ]
    )


def test_variance_that_a_few_outliers_hold_gets_no_verdict():
    rows = torch.randn(200, 6, generator=torch.Generator().manual_seed(0))
    rows[:8, 0] = 300
    concepts = cg.Discovered("0", method="pca", count=1)
    model = torch.nn.Sequential(torch.nn.Identity())
    found = cg.evaluate(model, rows[::2], fit_data=rows[1::2], concepts=concepts, metrics=cg.Reconstruction())
    result = found["reconstruction"]["explained_variance"]
    assert result.value > 0.99 and result.finding == "undecidable" and "median norm" in result.warnings[0]
