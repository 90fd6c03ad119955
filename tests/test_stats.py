import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy import stats

from conceptgauge.stats import Bootstrap, bootstrap_interval, holm, wilson_interval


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
