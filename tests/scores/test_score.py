"""From a `Score` to results, corrections and columns."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from statsmodels.stats.multitest import multipletests

import conceptgauge as cg
from conceptgauge.core import Bootstrap, Chance, Resamples, Sampling, Score, table_of
from conceptgauge.scores.outcome import corrected_together
from conceptgauge.scores.verdicts import Veto

BOOTSTRAP = Bootstrap(40, seed=0)


def values_around(means, seed=0):
    noise = np.random.default_rng(seed).normal(size=(40, len(means)))
    return noise - noise.mean(0) + means


def rows(means, name="size", **options):
    names = [f"c{row}" for row in range(len(means))]
    options = {"for_each": names, "chance": 0.0, "better": "higher", "meaning": "The size."} | options
    return Score(name, BOOTSTRAP.means(values_around(means)), BOOTSTRAP.among(), **options)


def test_one_score_gives_what_result_of_gives():
    values, chance = values_around([0.5])[:, 0], Chance.from_draws([0.1, -0.1, 0.05, 0.0])
    score = Score("size", BOOTSTRAP.means(values), BOOTSTRAP.among(), chance=chance, better="higher", meaning="A.")
    expected = cg.Result.of("size", BOOTSTRAP.mean(values), baseline=chance, better="higher", meaning="A.")
    assert cg.Outcome(scores=[score]).results == [expected]


def test_rows_are_corrected_before_they_are_cut():
    score = rows(np.linspace(0, 0.8, 30), listed=5)
    results = cg.Outcome(scores=[score]).results
    assert [result.score for result in results] == [f"size/c{row}" for row in (29, 28, 27, 26, 25)]
    expected = multipletests(score.verdicts.p_values, method="holm")[1][::-1][:5]
    assert [result.p_value for result in results] == pytest.approx(expected)


@given(st.lists(st.floats(-1, 1), min_size=2, max_size=12), st.integers(1, 11))
def test_thinned_blocks_give_the_results_of_the_whole(means, cut):
    whole, cut = rows(means, listed=3), min(cut, len(means) - 1)
    blocks = [
        replace(whole, draws=whole.draws[:, part], for_each=whole.for_each[part]).thinned()
        for part in (slice(cut), slice(cut, None))
    ]
    for own, expected in zip(cg.Outcome(scores=blocks).results, cg.Outcome(scores=[whole]).results, strict=True):
        assert (own.score, own.verdict, own.replicates) == (expected.score, expected.verdict, expected.replicates)
        assert (*own.interval, own.p_value) == pytest.approx((*expected.interval, expected.p_value))


@pytest.mark.parametrize(("family", "factor"), [("", 1), ("sizes", 2)])
def test_only_a_named_family_spans_the_concept_sets(family, factor):
    outcomes = {
        "a": cg.Outcome(scores=[rows([0.5], family=family)]),
        "b": cg.Outcome(scores=[rows([0], family=family)]),
    }
    together = corrected_together(outcomes)["a"].results[0]
    assert together.p_value == pytest.approx(factor * outcomes["a"].results[0].p_value)


def test_a_veto_needs_its_test_to_pass_in_the_same_direction():
    applies = np.array([False, True, True, True, True])
    veto = Veto(applies, np.array([1, 1, 1, -1, 1]), np.array([1, 1e-4, 0.5, 1e-4, np.nan]), "It cannot be tested.")
    results = cg.Outcome(scores=[rows([5, 4, 3, 2, 1], veto=veto)]).results
    expected = ["better than chance"] * 2 + ["within chance"] * 2 + ["cannot tell"]
    assert [result.verdict for result in results] == expected
    assert results[-1].warnings == ("It cannot be tested.",)


def test_a_paired_difference_lends_its_test():
    before = 10 * values_around([0])[:, 0]
    after = before + 1 + 0.1 * values_around([0], seed=1)[:, 0]
    alone = Score("after", BOOTSTRAP.means(after), BOOTSTRAP.among(), chance=0.0, better="higher", meaning="A.")
    gain = replace(alone, draws=BOOTSTRAP.means(after - before))
    assert alone.result.verdict == "within chance"
    assert replace(alone, chance=gain.paired(Chance(level=0))).result.verdict == "better than chance"


def test_a_mean_averages_the_draws_of_chance_too():
    by_chance = np.random.default_rng(0).normal(size=(20, 3))
    mean = rows([1, 2, np.nan], chance=Chance.from_draws(by_chance)).mean("mean", "The mean.").result
    assert mean.value == pytest.approx(1.5)
    assert mean.baseline_interval == pytest.approx(Chance.from_draws(by_chance.mean(1)).band)


def test_an_exact_value_has_a_verdict_and_no_interval():
    result = Score("a", 5, Sampling.exact(3), chance=Chance.around(0, 1), better="higher", meaning="A.").result
    assert (result.interval, result.verdict, result.n) == (None, "better than chance", 3)


def test_without_resamples_a_score_keeps_its_value():
    result = Score("a", [2.0], Sampling(9, 9), chance=0, better="higher", meaning="A.").result
    assert (result.value, result.interval, result.verdict) == (2, None, None)


def test_columns_follow_from_scores():
    banded = rows([1, 2], chance=Chance.from_draws(np.eye(2).repeat(3, 0)))
    table = table_of({"concept": ["a", "b"], "size": banded, "other": rows([3, 4], chance=None), "n": torch.ones(2)})
    assert " ".join(table) == "concept size low high baseline baseline_low baseline_high other other_low other_high n"
    assert table["size"].tolist() == pytest.approx([1, 2]) and table["baseline"].tolist() == [0.5, 0.5]


def test_draws_of_the_wrong_shape_are_refused():
    with pytest.raises(cg.InputError, match="'size'.*for_each"):
        rows([1, 2], for_each=["only one"])


@given(st.integers(0, 1000))
def test_resamples_on_a_device_agree_with_numpy(seed):
    random = np.random.default_rng(seed)
    bootstrap = Bootstrap(12, seed, groups=random.integers(5, size=12))
    values = np.where(random.random((12, 3)) < 0.3, np.nan, random.normal(size=(12, 3)))
    resamples = Resamples(bootstrap, torch.device("cpu"))
    np.testing.assert_allclose(resamples.means(values), bootstrap.means(values), atol=1e-12)
    units = [len(set(bootstrap.groups[is_known])) for is_known in ~np.isnan(values.T)]
    assert resamples.among(~np.isnan(values)).units.tolist() == units


@pytest.mark.parametrize("groups", [4, 5])
def test_an_interval_and_a_verdict_need_five_groups(groups):
    bootstrap, values = Bootstrap(40, seed=0, groups=np.arange(40) % groups), values_around([3])[:, 0]
    words = {"better": "higher", "meaning": "The size."}
    result = Score("size", bootstrap.means(values), bootstrap.among(), chance=0, **words).result
    assert result.value == pytest.approx(3)
    assert (
        (result.interval is None) == (result.verdict is None) == ("5 independent" in str(result.reason)) == (groups < 5)
    )
    assert cg.Result.of("size", bootstrap.mean(values), baseline=0, **words).reason == result.reason


def test_a_band_from_shuffles_is_not_added_to_the_interval():
    shuffled = np.random.default_rng(0).normal(size=(200, 1)) / 40**0.5
    assert rows([0.4], chance=Chance.from_draws(shuffled)).verdicts.findings == ["within"]
    assert rows([0.4], chance=Chance.from_shuffles(shuffled)).verdicts.findings == ["above"]
