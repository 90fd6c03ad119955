"""Duplicates among a dictionary's directions, and their chance level."""

import pytest
import torch
from hypothesis import given, strategies
from torch import nn
from toys import exposed, measure, randn

import conceptgauge as cg
from conceptgauge.metrics.shared import directions as geometry


def directions(vectors):
    return cg.Directions("0", vectors=vectors)


def test_duplicates_known_answer_leaves_a_zero_row_out():
    results = measure(exposed(), randn(2, 2), directions([[1, 0], [0, 0], [2, 0], [0, 1], [-1, 0]]), cg.Duplicates())
    assert [(result.value, result.interval, result.n) for result in results] == [(0.5, None, 4)] * 2
    assert results.extra_tables["nearest"]["nearest"].tolist() == ["2", "0", "0", "3"]


@pytest.mark.parametrize(("count", "channels"), [(2, 3), (30, 4), (100, 64)])
def test_the_chance_of_duplicates_is_that_of_gaussian_directions(count, channels):
    rows = nn.functional.normalize(randn(1000, count, channels), dim=2)
    nearest = (rows @ rows.mT - 3 * torch.eye(count)).amax(2)
    results = measure(exposed(), randn(2, channels), directions(rows[0]), cg.Duplicates())
    for result, draws in zip(results, ((nearest >= 0.9).double().mean(1), nearest.mean(1)), strict=True):
        assert result.baseline == pytest.approx(draws.mean().item(), abs=draws.std().item() / 8 + 1e-9)
        low, high = result.baseline_interval
        assert ((draws < low) | (draws > high)).double().mean() <= 0.05


@given(strategies.integers(2, 30), strategies.integers(1, 200))
def test_nearest_neighbours_do_not_depend_on_the_blocks(count, at_once):
    rows = nn.functional.normalize(randn(count, 3).double())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(geometry, "_COSINES_AT_ONCE", at_once)
        assert geometry.nearest(rows, None)[0] == pytest.approx((rows @ rows.T - 3 * torch.eye(count)).amax(1).numpy())


def test_any_linear_decoder_gives_directions_and_a_curved_one_is_refused():
    class Coder:
        def __init__(self, bend):
            self.decode = lambda codes: bend(codes @ torch.tensor([[1.0, 0], [2, 0], [0, 1], [-1, 0]]) + 1)

        def encode(self, rows):
            return rows.repeat(1, 2)

    assert (
        measure(exposed(), randn(2, 2), cg.Autoencoder("0", Coder(torch.clone)), cg.Duplicates()).results[0].value
        == 0.5
    )
    with pytest.raises(cg.InputError, match="duplicates needs a direction"):
        measure(exposed(), randn(2, 2), cg.Autoencoder("0", Coder(torch.tanh)), cg.Duplicates())


def test_non_negative_vectors_are_not_blamed_for_lying_close():
    signed, non_negative = (
        measure(exposed(), randn(2, 50), directions(vectors), cg.Duplicates())["nearest_cosine"]
        for vectors in (randn(10, 50), randn(10, 50).abs())
    )
    assert (signed.verdict, non_negative.verdict) == ("within chance", None)


def test_units_are_compared_by_their_activations():
    rows = randn(50, 20)
    rows[:, 1] = 100 + 3 * rows[:, 0]
    rows[:, 19] = 0.1
    results = measure(exposed(), rows, cg.Units("0"), cg.Duplicates())
    assert (results["duplicate_share"].value, results["duplicate_share"].verdict) == (2 / 19, "worse than chance")
    assert results.extra_tables["nearest"]["nearest"][:2].tolist() == ["1", "0"]


def test_clusters_far_from_the_origin_are_not_duplicates():
    rows = 100 + (5 * torch.eye(8)[:4]).repeat(20, 1) + 0.1 * randn(80, 8)
    results = measure(exposed(), rows, cg.Discovered("0", method="kmeans", count=4), cg.Duplicates(), fit_data=rows)
    assert [result.value for result in results] == pytest.approx([0, -1 / 3], abs=0.02)


def test_directions_that_only_lean_as_the_layer_does_are_within_chance():
    spread = 1 / torch.arange(1.0, 41)
    results = measure(exposed(), randn(200, 40) * spread, directions(randn(20, 40, seed=1) * spread), cg.Duplicates())
    assert results["nearest_cosine"].value > 2 * results["nearest_cosine"].baseline
    assert results["nearest_cosine"].verdict == "within chance"
