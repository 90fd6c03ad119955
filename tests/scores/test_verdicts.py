"""The one piece of code that turns a value and its chance level into a verdict."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy import stats

from conceptgauge.scores.chance import Chance, chance_band
from conceptgauge.scores.verdicts import holm, in_words, judge as judge_rows

Z = stats.norm.ppf(0.975)


def judge(value, interval, chance, better):
    rows = judge_rows(value, *(interval or (np.nan, np.nan)), chance, better)
    return SimpleNamespace(finding=rows.findings[0], p_value=rows.p_values[0], note=rows.notes[0])


def test_against_an_exact_level_it_is_the_z_test_of_the_interval():
    judgement = judge(0.76, (0.76 - Z * 0.1, 0.9), Chance(level=0.5), "higher")
    assert (judgement.finding, judgement.p_value) == ("above", pytest.approx(2 * stats.norm.sf(2.6)))


def test_the_two_uncertainties_add_in_squares():
    chance = Chance(level=0, low=-Z * 0.4, high=Z * 0.4)
    assert judge(1, (1 - Z * 0.3, 2), chance, "higher").p_value == pytest.approx(2 * stats.norm.sf(1 / 0.5))


def test_an_exact_value_against_few_draws_is_students_prediction_test():
    draws = np.array([0.21, 0.18, 0.24, 0.17, 0.20])
    statistic = (0.3 - draws.mean()) / (draws.std(ddof=1) * np.sqrt(1 + 1 / 5))
    found = judge(0.3, (0.3, 0.3), Chance.from_draws(draws), "higher")
    assert found.p_value == pytest.approx(2 * stats.t.sf(statistic, 4))


def test_a_size_is_tested_by_students_prediction_test_of_its_cube_root():
    roots = np.array([1.0, 2, 3, 2, 1.5])
    chance = Chance.from_sizes(roots**3)
    statistic = (5 - roots.mean()) / (roots.std(ddof=1) * np.sqrt(1 + 1 / 5))
    assert judge(125, (125, 125), chance, "neither").p_value == pytest.approx(2 * stats.t.sf(statistic, 4))
    assert chance.level == pytest.approx((roots**3).mean())
    assert judge(0, (0, 0), chance, "neither").finding == "within"


def test_the_largest_of_many_skewed_sizes_is_seldom_a_finding():
    sizes = np.random.default_rng(0).gamma(2, size=(400, 50))

    def false_share(chance_of):
        tests = (judge_rows(own[20:], own[20:], own[20:], chance_of(own[:20]), "neither") for own in sizes)
        return np.mean([(holm(test.p_values) < 0.05).any() for test in tests])

    assert false_share(Chance.from_sizes) < 0.05 < false_share(Chance.from_draws) / 2


@pytest.mark.parametrize("count", [3, 20])
def test_the_band_holds_a_further_draw_nineteen_times_in_twenty(count):
    draws = np.random.default_rng(0).normal(size=(count + 1, 20_000))
    _, low, high = chance_band(draws[1:])
    assert np.mean((low <= draws[0]) & (draws[0] <= high)) == pytest.approx(0.955, abs=0.012)


@given(st.floats(-3, 3), st.floats(0.01, 1), st.floats(0.01, 1))
def test_mirroring_a_score_keeps_its_verdict(value, reach, band):
    chance = Chance(level=0, low=-band, high=2 * band)
    mirrored = Chance(level=0, low=-2 * band, high=band)
    one = judge(value, (value - reach, value + 3 * reach), chance, "higher")
    other = judge(-value, (-value - 3 * reach, -value + reach), mirrored, "lower")
    assert in_words(one.finding, "higher") == in_words(other.finding, "lower")
    assert one.p_value == pytest.approx(other.p_value)


@pytest.mark.parametrize(
    ("value", "chance", "better", "words"),
    [
        (0.9, Chance(level=0.5), "higher", "better than chance"),
        (0.9, Chance(level=0.5), "lower", "worse than chance"),
        (0.1, Chance(level=0.5), "neither", "below chance"),
        (0.51, Chance(level=0.5), "higher", "within chance"),
        (0.1, Chance(level=0.5, only_above=True), "neither", "within chance"),
        (1.0, Chance(level=1, bounds=(0, 1)), "higher", "cannot tell"),
        (0.9, Chance(level=0.8, low=0.6, high=1, bounds=(0, 1)), "higher", "cannot tell"),
        (0.9, Chance(level=0.5, obstacle="The class token decides."), "higher", "cannot tell"),
        (0.9, Chance(level=0.5).tested_by(3, 0.2), "higher", "within chance"),
        (0.9, Chance(level=0.5).tested_by(-3, 0.001), "higher", "within chance"),
        (0.9, Chance(level=0.5, is_tested=False), "higher", None),
    ],
)
def test_the_words(value, chance, better, words):
    assert in_words(judge(value, (value - 0.05, value + 0.05), chance, better).finding, better) == words
