from dataclasses import replace

import numpy as np
import pytest
from report.made import mean_of, result
from scipy import stats

from conceptgauge.report.differences import difference
from conceptgauge.scores.bootstrap import Bootstrap
from conceptgauge.scores.result import Result


def test_paired_interval_is_close_to_the_paired_t_interval():
    random = np.random.default_rng(0)
    first = random.normal(size=400)
    second = first + 0.2 + random.normal(size=400) * 0.5
    found = difference(mean_of(second), mean_of(first), same_data=True)
    assert (found.paired, found.verdict) == (True, "better")
    assert found.value == pytest.approx((second - first).mean())
    assert found.interval == pytest.approx(stats.ttest_rel(second, first).confidence_interval(), abs=0.01)


@pytest.mark.parametrize(("seed", "same_data"), [(1, True), (0, False)])
def test_other_seed_or_data_means_independent(seed, same_data):
    first = np.random.default_rng(0).normal(size=400)
    found = difference(mean_of(first + 0.05, seed=seed), mean_of(first), same_data=same_data)
    assert (found.paired, found.verdict) == (False, "unclear")
    assert found.interval == pytest.approx(stats.ttest_ind(first + 0.05, first).confidence_interval(), abs=0.025)


def test_independent_interval_keeps_each_sides_asymmetry():
    first, second = result(value=1.0, interval=(0.7, 1.0)), result(value=0.2, interval=(0.1, 0.6))
    assert difference(first, second, same_data=False).interval == pytest.approx((0.8 - 0.5, 0.8 + 0.1))


@pytest.mark.parametrize(("better", "verdict"), [("higher", "worse"), ("lower", "better"), ("neither", "lower")])
def test_verdict_follows_the_better_way(better, verdict):
    low = result(value=0.1, interval=(0.05, 0.15), better=better)
    assert difference(low, result(better=better), same_data=True).verdict == verdict


def test_undefined_stays_undefined_with_its_reason():
    found = difference(result(value=None, interval=None, reason="All flat."), result(), same_data=True)
    assert (found.value, found.interval, found.verdict) == (None, None, "")
    assert "All flat." in found.reason
    found = difference(result(), result(value=0.1, interval=None, reason="A minimum."), same_data=True)
    assert (found.value, found.interval, found.reason) == (pytest.approx(0.5), None, "A minimum.")


def scored(estimate):
    return Result.of("score", estimate, baseline=0, better="higher", meaning="")


@pytest.mark.parametrize("right", [40, 50])
def test_agreeing_on_every_sample_is_not_certainty(right):
    share = scored(Bootstrap(50, 0).share(np.arange(50) < right))
    low, high = difference(share, share, same_data=True).interval
    assert low < -0.025
    assert high > 0.025


def correlated_means(random, bootstrap):
    first = random.normal(size=30)
    return bootstrap.mean(first + 0.3 + 0.3 * random.normal(size=30)), bootstrap.mean(first), 0.3


def skewed_means(random, bootstrap):
    first = random.exponential(size=50)
    return bootstrap.mean(first + random.exponential(size=50)), bootstrap.mean(first), 1.0


def shares(first, second, count):
    def draw(random, bootstrap):
        difficulty = random.random(count)
        return bootstrap.share(difficulty < first), bootstrap.share(difficulty < second), first - second

    return draw


def grouped_means(random, bootstrap):
    first = np.repeat(random.normal(size=8), 10) + random.normal(size=80)
    return bootstrap.mean(first + 0.5 * np.repeat(random.normal(size=8), 10)), bootstrap.mean(first), 0.0


def best_of_ten(random, bootstrap):
    common = random.normal(size=(60, 10))
    tied, clear = common + 0.5 * random.normal(size=(60, 10)), common + np.eye(10)[0]
    first, second = (bootstrap.estimate(bootstrap.means(each).max(axis=1)) for each in (clear, tied))
    return first, second, 1.0


CASES = {
    "correlated means": (correlated_means, 30, None),
    "skewed means": (skewed_means, 50, None),
    "shares 0.82 and 0.80": (shares(0.82, 0.8, 50), 50, None),
    "shares 0.85 and 0.80": (shares(0.85, 0.8, 50), 50, None),
    "shares 0.99 and 0.95": (shares(0.99, 0.95, 50), 50, None),
    "shares 0.60 and 0.50": (shares(0.6, 0.5, 200), 200, None),
    "8 groups": (grouped_means, 80, np.repeat(np.arange(8), 10)),
    "best of ten": (best_of_ten, 60, None),
}


def coverage(case, trials, *, paired=True):
    draw, count, groups = CASES[case]
    random, covered = np.random.default_rng(0), 0
    bootstraps = [Bootstrap(count, seed, groups=groups) for seed in range(20)]
    for trial in range(trials):
        first, second, truth = draw(random, bootstraps[trial % 20])
        if not paired:
            second = draw(random, bootstraps[(trial + 1) % 20])[1]
        low, high = difference(scored(first), scored(second), same_data=paired).interval
        covered += low <= truth <= high
    return covered / trials


@pytest.mark.parametrize("case", ["correlated means", "shares 0.82 and 0.80"])
def test_paired_intervals_cover(case):
    assert coverage(case, 200) >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize("case", CASES)
def test_intervals_cover_over_many_trials(case, paired):
    found = coverage(case, 2000, paired=paired)
    print(f"{case}, {'paired' if paired else 'independent'}: {found:.1%}")
    assert found >= 0.9


def test_a_difference_stays_within_what_the_bounds_allow():
    everything, nothing = (Bootstrap(10, seed).share([hit] * 10) for seed, hit in enumerate([1, 0]))
    first, second = (
        Result.of("share", own, baseline=0.5, better="higher", meaning="") for own in (everything, nothing)
    )
    shaky = replace(first, pairing=second.pairing)
    assert difference(shaky, second, same_data=True).interval[1] == 1
    assert difference(replace(shaky, bounds=(None, None)), second, same_data=True).interval[1] > 1
