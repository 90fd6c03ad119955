"""Intervals and chance levels come from seeded draws, so no formula gives them. These are pinned instead.

The calibration shows that they are right; this shows that they have not moved since. After a deliberate change, run the
calibration, and then this file to write pinned_uncertainty.json again.
"""

import json
from pathlib import Path

import pytest
from metrics.test_references import SETTINGS, each_setting, name_of

from conceptgauge.testing import toy_case

PINNED = Path(__file__).with_name("pinned_uncertainty.json")


def uncertainty(metric, concepts):
    """For each score: which way is better, the verdict, the interval, and the chance level with its band."""
    found = {}
    for result in toy_case(concepts=concepts).evaluate(metric).results:
        numbers = [*(result.interval or ()), result.baseline, *(result.baseline_interval or ())]
        found[result.score] = [result.better, result.verdict, *(number and round(number, 6) for number in numbers)]
    return found


@each_setting
def test_no_interval_chance_level_or_sign_has_moved(metric, concepts):
    pinned = json.loads(PINNED.read_text())[name_of(metric, concepts)]
    assert uncertainty(metric, concepts) == {score: pytest.approx(row, abs=1e-4) for score, row in pinned.items()}


if __name__ == "__main__":
    lines = [f"{json.dumps(name_of(*setting))}: {json.dumps(uncertainty(*setting))}" for setting in SETTINGS]
    PINNED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
