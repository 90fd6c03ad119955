"""A quick, seeded part of benchmarks/calibration.py, and the rule that every verdict has its worlds there."""

from contextlib import suppress
from functools import cache

import pytest
import torch
from calibration import findings, rates
from metrics.test_pinned_uncertainty import SETTINGS
from scipy import stats
from worlds import WORLDS, Trial

import conceptgauge as cg
from conceptgauge.planning.catalogue import METRICS
from conceptgauge.testing import toy_case

pytestmark = pytest.mark.slow

TRIALS = 16
# A verdict that is wrong one time in twenty exceeds this count in one of a thousand runs.
MOST_FALSE = stats.binom.isf(0.001, TRIALS, 0.05)
WITHOUT_VERDICTS = {"sobol"}


@pytest.fixture(autouse=True)
def kept_threads():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


@cache
def found_when_planted(world):
    return rates(findings(world, Trial(samples=300, concepts=20, planted=True, seed=seed)) for seed in range(2))


@pytest.mark.parametrize("world", WORLDS)
def test_nothing_is_found_where_there_is_nothing(world):
    trials = [Trial(samples=30, concepts=(1, 20)[seed % 2], planted=False, seed=seed) for seed in range(TRIALS)]
    false = rates(findings(world, trial) for trial in trials)
    assert false and not {row: rate for row, rate in false.items() if rate * TRIALS > MOST_FALSE}


@pytest.mark.parametrize("world", WORLDS)
def test_a_planted_effect_is_found(world):
    found = found_when_planted(world)
    assert found and not [row for row, rate in found.items() if rate == 0]


def test_every_score_with_a_verdict_has_a_world():
    in_worlds = {(metric, score) for world in WORLDS for metric, score, _ in found_when_planted(world)}
    assert set(METRICS) - WITHOUT_VERDICTS <= {metric for metric, _ in in_worlds}
    for task in ("classification", "multilabel", "regression"):
        for metric, concepts in SETTINGS.values():
            with suppress(cg.InputError):  # a metric may refuse a task
                results = toy_case(task, concepts=concepts).evaluate(metric).results
                assert {(one.metric, one.score.partition("/")[0]) for one in results if one.verdict} <= in_worlds
