"""Coverage and false positives on synthetic answers. `pytest -m slow -s` prints the figures."""

import numpy as np
import pytest
import study_verdicts
from scipy import stats

from conceptgauge.scores.bootstrap import Bootstrap
from conceptgauge.study.curves import Accuracies, GroupSampling, LearningCurves
from conceptgauge.study.simulation import resample_items

pytestmark = pytest.mark.slow
TRIALS = 2000
KS = [5, 10, 15]
BASE = np.array([0.55, 0.65, 0.63])


def people(random, count, means):
    """Accuracies over 7 trials a block, of people whose skill differs."""
    return random.binomial(7, means + random.uniform(-0.15, 0.15, (count, 1))) / 7


@pytest.mark.parametrize("count", [5, 10, 30])
@pytest.mark.parametrize("gain", [0, 0.2])
def test_intervals_over_participants_cover(count, gain):
    random, truth = np.random.default_rng(0), ((BASE + gain) / BASE).mean()
    resamples = {name: Bootstrap(count, 0, label=name) for name in ("baseline", "maps")}
    covered, curve_covered = [], []
    for _ in range(TRIALS // 4):
        groups = {
            name: Accuracies(
                resamples[name].means(people(random, count, means)), np.full(3, count), np.full(3, 7 * count), count
            )
            for name, means in (("baseline", BASE), ("maps", BASE + gain))
        }
        curves = LearningCurves(groups, "baseline", KS, sampling=GroupSampling)
        (low, high), point = curves.utilities().limits, curves.curve().iloc[3]
        covered.append(low[0] <= truth <= high[0])
        curve_covered.append(point["low"] <= BASE[0] + gain <= point["high"])
    print(f"{count} people, gain {gain}: utility {np.mean(covered):.3f}, accuracy {np.mean(curve_covered):.3f}")
    assert min(np.mean(covered), np.mean(curve_covered)) >= 0.9


@pytest.mark.parametrize("changed", [0.1, 0.5])
def test_intervals_over_items_cover(changed):
    """An explanation redraws the outcome of some items, with a better chance."""
    random, truth = np.random.default_rng(0), (0.6 + changed * 0.2) / 0.6
    covered = []
    for _ in range(TRIALS):
        baseline, better = random.beta(0.6, 0.4, (3, 7)), random.beta(0.8, 0.2, (3, 7))
        chances = {"baseline": baseline, "maps": np.where(random.random((3, 7)) < changed, better, baseline)}
        curves = resample_items({name: 0.05 + 0.9 * rows for name, rows in chances.items()}, KS, 0)
        (low,), (high,) = curves.utilities().limits
        if not np.isnan(low):
            covered.append(low <= (0.05 + 0.54 * truth) / 0.59 <= high)
    print(f"{changed:.0%} of items change: {np.mean(covered):.3f} of {len(covered)}")
    assert np.mean(covered) >= 0.9


@pytest.mark.parametrize("counts", [(5, 5, 5), (30, 37, 26, 32)])
def test_anova_and_tukey_keep_their_level(counts):
    """By their statistics, which test_scoring checks against scipy: 2,000 sets of Tukey's p-values take too long."""
    random, within = np.random.default_rng(0), sum(counts) - len(counts)
    critical = stats.studentized_range.ppf(0.95, len(counts), within)
    anova, tukey = [], []
    for _ in range(TRIALS):
        groups = [people(random, count, BASE).mean(axis=1) for count in counts]
        means, inverse = np.array([group.mean() for group in groups]), 1 / np.array(counts)
        errors = np.sqrt(sum(len(g) * g.var() for g in groups) / within / 2 * np.add.outer(inverse, inverse))
        anova.append(stats.f_oneway(*groups).pvalue < 0.05)
        tukey.append((np.subtract.outer(means, means) / errors).max() > critical)
    print(f"groups of {counts}: ANOVA {np.mean(anova):.3f}, Tukey {np.mean(tukey):.3f}")
    assert max(np.mean(anova), np.mean(tukey)) <= 0.07


@pytest.mark.parametrize("count", [10, 34])
def test_the_verdict_keeps_its_level_and_has_the_power_of_tukeys_test(count):
    without, planted = study_verdicts.rates(range(200), 9, count, 0), study_verdicts.rates(range(80), 9, count, 0.15)
    assert without["false"] == without["false by Tukey"] <= 0.08  # a true 5% is above this in under 3% of such runs
    assert planted["found"] == planted["found by Tukey"] >= 0.5
    assert planted["found, but the interval holds 1"] <= 0.1 and min(without["covered"], planted["covered"]) >= 0.9
