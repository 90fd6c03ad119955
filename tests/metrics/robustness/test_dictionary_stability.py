"""How well a dictionary's directions come back in others."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from dictionaries import tiny
from toys import exposed, measure, randn

import conceptgauge as cg
from conceptgauge.metrics.shared import directions as geometry


def directions(vectors):
    return cg.Directions("0", vectors=vectors)


def test_stabilitys_known_answers(monkeypatch):
    def run():
        metric = cg.DictionaryStability(others=[directions([[1, 0], [0, 1]])])
        return measure(exposed(), randn(2, 2), directions([[1, 0], [1, 0]]), metric)

    assert [(result.value, result.interval) for result in run()] == [(0.5, None)] * 2
    monkeypatch.setattr(geometry, "MOST_MATCHED", 1)
    monkeypatch.setattr("conceptgauge.metrics.robustness.dictionary_stability.MOST_MATCHED", 1)
    assert [result.value for result in run()] == [1, 1]
    assert "upper bound" in run().results[0].warnings[0]


def test_others_may_be_paths_or_refits_and_three_give_an_interval(tmp_path):
    sae = cg.SAE(tiny.sae_lens_folder(tmp_path, tiny.weights(0, 5, 7)), layer="early")
    case = cg.testing.toy_case(concepts=sae)
    folders = [tiny.sae_lens_folder(tmp_path / str(seed), tiny.weights(seed, 5, 7)) for seed in range(3)]
    results = case.evaluate(cg.DictionaryStability(others=folders))["dictionary_stability"]
    assert results.table["matched_cosine"][0] == pytest.approx(1)
    assert results["matched_cosine"].interval and results["matched_cosine"].n == 3
    with pytest.raises(cg.InputError, match="cannot fit .* again"):
        case.evaluate(cg.DictionaryStability())
    refitted = replace(case, concepts=cg.Discovered("early", method="pca", count=2)).evaluate(cg.DictionaryStability())
    assert refitted.results[0].interval and refitted.results[0].n == 3


@pytest.mark.parametrize(("spread", "verdict"), [(1, "within chance"), (6, "better than chance")])
def test_refits_share_no_group_so_noise_is_not_stable(spread, verdict):
    groups = np.arange(100).repeat(3)
    rows = randn(100, 64)[groups] * torch.tensor([spread, spread**0.7] + [1] * 62)
    concepts = cg.Discovered("0", method="pca", count=2)
    results = measure(exposed(), rows[:2], concepts, cg.DictionaryStability(), fit_data=cg.Data(rows, groups=groups))
    assert results["matched_cosine"].verdict == verdict


@pytest.mark.parametrize("vectors", [randn(3, 10, 64).abs(), randn(3, 10, 64) + randn(64, seed=1)])
def test_a_direction_that_all_concepts_share_is_no_stability(vectors):
    own, *others = map(directions, vectors)
    result = measure(exposed(), randn(50, 64), own, cg.DictionaryStability(others=others))["matched_cosine"]
    assert result.value > 0.5
    assert (result.baseline, result.verdict) == (pytest.approx(result.value, abs=0.03), "within chance")
