"""Coverage and false positives on synthetic answers. `pytest -m slow -s` prints the figures."""

import numpy as np
import pytest
from scipy import stats

from conceptgauge.scores.bootstrap import Bootstrap
from conceptgauge.scores.outcome import Outcome
from conceptgauge.study.curves import Accuracies, LearningCurves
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
    for _ in range(TRIALS):
        groups = {
            name: Accuracies(
                resamples[name].means(people(random, count, means)), np.full(3, count), np.full(3, 7 * count), count
            )
            for name, means in (("baseline", BASE), ("maps", BASE + gain))
        }
        curves = LearningCurves(groups, "baseline", KS)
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


@pytest.mark.parametrize(("count", "gain"), [(10, 0), (30, 0), (30, 0.15)])
def test_verdicts_on_four_conditions_keep_their_level_and_find_a_gain(count, gain):
    random, names = np.random.default_rng(0), ("baseline", "a", "b", "c", "d")
    resamples = {name: Bootstrap(count, 0, label=name) for name in names}
    false_claims, found = [], []
    for _ in range(TRIALS // 4):
        groups = {}
        for name in names:
            draws = resamples[name].means(people(random, count, BASE + gain * (name == "a")))
            groups[name] = Accuracies(draws, np.full(3, count), np.full(3, 7 * count), count)
        results = Outcome(scores=[LearningCurves(groups, "baseline", KS).utilities()]).results
        verdicts = {result.score: result.verdict for result in results}
        if gain:
            found.append(verdicts.pop("utility/a") == "better than chance")
        false_claims.append(set(verdicts.values()) != {"within chance"})
    print(f"{count} people, gain {gain}: any false claim {np.mean(false_claims):.3f}, gains found {sum(found)}")
    assert np.mean(false_claims) <= 0.07
    assert sum(found) >= 0.8 * len(found)
