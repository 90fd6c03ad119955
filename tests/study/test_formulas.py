import numpy as np
import pandas as pd
import pytest
from scipy import stats

from conceptgauge.errors import InputError
from conceptgauge.metrics.usefulness.utility import participants_needed, utility, utility_k


def test_utility_is_the_mean_of_ratios_not_the_ratio_of_means():
    assert utility_k([0.8, 0.9], [0.4, 0.9]) == pytest.approx([2, 1])
    assert utility([0.8, 0.9], [0.4, 0.9]) == pytest.approx(1.5)


def test_a_baseline_that_is_never_right_leaves_utility_undefined():
    assert np.isnan(utility([0.8, 0.9], [0, 0.9]))


@pytest.mark.parametrize("baseline", [[0.5], [0.5, 0.5, 0.5], 0.5, [-0.5, 0.5]])
def test_impossible_accuracies_are_refused(baseline):
    with pytest.raises(InputError):
        utility([0.8, 0.9], baseline)


@pytest.mark.slow
def test_the_papers_21_values_follow_from_its_accuracies(shared_data):
    gaps = []
    for _, rows in pd.read_csv(shared_data / "metapredictor" / "colin2022_table1.csv").groupby("dataset"):
        accuracy, others = rows.filter(like="acc_pct"), rows["role"] != "baseline"
        gaps += list(utility(accuracy[others], accuracy[~others]) - rows["utility_published"][others])
    assert len(gaps) == 21
    assert np.abs(gaps).max() < 0.013


@pytest.mark.parametrize(
    ("gain", "sd", "people"), [(10, 10, 17), (10, 14.5, 34), (5, 10, 64), (2, 10, 394), (99, 1, 2)]
)
def test_sample_sizes_are_the_textbook_ones(gain, sd, people):
    assert participants_needed(gain=gain, sd=sd) == people


def test_the_sample_size_gives_tukeys_test_the_promised_power():
    people = participants_needed(gain=10, sd=12, power=0.9, comparisons=3)
    groups = np.random.default_rng(0).normal(scale=12, size=(4, 10_000, people))
    error = np.sqrt(groups.var(axis=2, ddof=1).mean(axis=0) / people)
    ranges = (groups[1].mean(axis=1) + 10 - groups[0].mean(axis=1)) / error
    assert (ranges > stats.studentized_range.ppf(0.95, 4, 4 * (people - 1))).mean() == pytest.approx(0.9, abs=0.012)


@pytest.mark.parametrize("options", [{"gain": 0}, {"sd": np.nan}, {"power": 80}, {"comparisons": 0}, {"gain": 1e-3}])
def test_impossible_power_questions_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        participants_needed(**options)
