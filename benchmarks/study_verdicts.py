"""How often the study's verdict is false, and how often it finds a gain, beside Tukey's test worked out on its own.

    python benchmarks/study_verdicts.py [--trials 1000] [--first-seed 3000000]

Simulated people of unequal skill answer three rounds, in a baseline, a control and one explanation's condition.
"""

import argparse
import itertools
from functools import cache

import numpy as np
import pandas as pd
from scipy import stats

from conceptgauge.scores.bootstrap import Bootstrap
from conceptgauge.study.curves import Accuracies, GroupSampling, LearningCurves
from conceptgauge.study.scoring import judged

CONDITIONS = ("baseline", "control", "explanation")
TASKS = {2: (7, np.array([0.55, 0.65, 0.63])), 9: (9, np.array([0.15, 0.2, 0.25]))}
"""By the number of classes: the questions of a round, and the baseline's accuracy in each."""


@cache
def critical_range(people: int) -> float:
    return stats.studentized_range.ppf(0.95, len(CONDITIONS), len(CONDITIONS) * (people - 1))


def trial(seed: int, classes: int, people: int, gain: float) -> dict[str, bool]:
    """One study. A verdict in either direction is false for a condition without a gain."""
    random = np.random.default_rng([seed, classes, people, round(100 * gain)])
    questions, base = TASKS[classes]
    groups, means = {}, {}
    for name in CONDITIONS:
        skill = base + gain * (name == "explanation") + random.uniform(-0.15, 0.15, (people, 1))
        right = random.binomial(questions, skill.clip(0, 1)) / questions
        draws = Bootstrap(people, seed, label=name).means(right)
        groups[name] = Accuracies(draws, np.full(3, people), np.full(3, questions * people), people)
        means[name] = right.mean(axis=1)
    explanation, control = judged(LearningCurves(groups, "baseline", [1, 2, 3], sampling=GroupSampling), means)
    error = np.sqrt(np.mean([group.var(ddof=1) for group in means.values()]) / people)
    ranges = [(means[name].mean() - means["baseline"].mean()) / error for name in ("explanation", "control")]
    without_gain = slice(bool(gain), None)
    low, high = explanation.interval or (np.nan, np.nan)
    return {
        "false": any(result.finding in ("above", "below") for result in (explanation, control)[without_gain]),
        "false by Tukey": max(np.abs(ranges[without_gain])) > critical_range(people),
        "found": explanation.verdict == "better than chance",
        "found by Tukey": ranges[0] > critical_range(people),
        "found, but the interval holds 1": explanation.verdict == "better than chance" and low <= 1,
        "covered": low <= ((base + gain) / base).mean() <= high,
    }


def rates(seeds: range, classes: int, people: int, gain: float) -> pd.Series:
    return pd.DataFrame([trial(seed, classes, people, gain) for seed in seeds]).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=1000, help="without a gain; half as many have one")
    parser.add_argument("--first-seed", type=int, default=3_000_000)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.trials)
    found = {}
    for classes, people, gain in itertools.product(TASKS, (10, 34), (0, 0.15)):
        found[classes, people, gain] = rates(seeds[:: 2 if gain else 1], classes, people, gain)
    print(pd.DataFrame(found).T.rename_axis(["classes", "people", "gain"]).to_string(float_format="{:.1%}".format))


if __name__ == "__main__":
    main()
