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
