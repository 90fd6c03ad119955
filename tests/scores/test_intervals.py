import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy import stats
from statsmodels.stats.multitest import multipletests

from conceptgauge.scores.bootstrap import Bootstrap
from conceptgauge.scores.intervals import Widening, bootstrap_interval, interval, wilson_interval
from conceptgauge.scores.verdicts import holm


@given(st.integers(1, 60), st.data())
def test_wilson_matches_scipy(trials, data):
    hits = data.draw(st.integers(0, trials))
    expected = stats.binomtest(hits, trials).proportion_ci(method="wilson")
    assert wilson_interval(hits / trials, trials) == pytest.approx(tuple(expected), abs=1e-9)


def test_holm_gives_a_known_answer():
    assert holm([0.04, np.nan, 0.01, 0.03]) == pytest.approx([0.06, np.nan, 0.03, 0.06], nan_ok=True)


def test_the_interval_of_a_mean_is_close_to_students():
    values = np.random.default_rng(0).normal(size=200)
    found, expected = Bootstrap(200, 0).mean(values), stats.ttest_1samp(values, 0).confidence_interval()
    assert (found.low, found.high) == pytest.approx(tuple(expected), abs=0.025)


def test_copies_within_a_group_do_not_narrow_the_interval():
    values = np.random.default_rng(0).normal(size=30)
    single, copied = (
        Bootstrap(30, 0).mean(values),
        Bootstrap(300, 0, groups=np.arange(300) // 10).mean(np.repeat(values, 10)),
    )
    assert copied.high - copied.low == pytest.approx(single.high - single.low, rel=0.2)


def test_the_best_of_ten_tied_means_is_covered():
    bootstrap, random = Bootstrap(60, 0), np.random.default_rng(0)
    best = np.stack([bootstrap.means(random.normal(size=(60, 10))).max(1) for _ in range(400)], axis=1)
    low, high = bootstrap_interval(best, 60)
    assert np.mean((low <= 0) & (high >= 0)) >= 0.9


def test_a_share_of_one_still_has_a_width():
    assert Bootstrap(20, 0).share(np.ones(20)).low == pytest.approx(0.8389, abs=1e-4)


def test_holm_matches_statsmodels():
    p_values = np.random.default_rng(0).random(40).round(2) ** 3
    assert holm(p_values) == pytest.approx(multipletests(p_values, method="holm")[1])


def test_a_bounded_score_that_never_varied_may_still_be_at_a_bound_in_unseen_samples():
    unseen = stats.binomtest(0, 20).proportion_ci(method="wilson").high
    found = Bootstrap(20, 0).mean(np.full(20, 0.25), bounds=(0, 1))
    assert (found.low, found.high) == pytest.approx((0.25 * (1 - unseen), 0.25 + 0.75 * unseen))


def test_an_interval_leaves_room_for_about_four_rare_events():
    assert interval(np.zeros(301), 100, widening=Widening(step=0.01)) == pytest.approx((-0.0384, 0.0384), abs=1e-4)


def test_a_long_tailed_score_reaches_as_many_times_above_its_value_as_below():
    draws = np.concatenate([[4.0], np.random.default_rng(0).normal(4, 0.7, 300)])
    low, high = interval(draws, 100, bounds=(0, np.inf), widening=Widening(long_tail=True))
    assert high / 4 == pytest.approx(4 / low)
