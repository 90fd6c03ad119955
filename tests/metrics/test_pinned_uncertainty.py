"""Intervals and chance levels come from seeded draws, so no formula gives them. These are pinned instead.

The calibration shows that they are right; this shows that they have not moved since. After a deliberate change, run the
calibration, and then this file with the metrics' names, to write their files in pins/ again.
"""

import json
import sys
from pathlib import Path

import pytest
from metrics import test_references as core
from toys import randn

import conceptgauge as cg
from conceptgauge.testing import toy_case

PINS = Path(__file__).with_name("pins")
PRINCIPAL = cg.Discovered("early", method="pca", count=3)
SETTINGS = {core.name_of(*setting): setting for setting in core.SETTINGS}
SETTINGS |= {f"audit {metric.name}": (metric, concepts) for metric, concepts, *_ in core.AUDIT_SETTINGS}
SETTINGS |= {metric.name: (metric, PRINCIPAL) for metric in core.DICTIONARY_METRICS}
SETTINGS["dictionary_stability"] = (cg.DictionaryStability(), PRINCIPAL)
SETTINGS["duplicates"] = (cg.Duplicates(threshold=0.5), cg.Directions("early", vectors=randn(7, 5)))
SETTINGS["tcav of directions"] = (cg.TCAV(), core.EARLY_DIRECTIONS)


def uncertainty(metric, concepts):
    """For each score: which way is better, the verdict, the interval, and the chance level with its band."""
    found = {}
    for result in toy_case(concepts=concepts).evaluate(metric).results:
        numbers = [*(result.interval or ()), result.baseline, *(result.baseline_interval or ())]
        found[result.score] = [result.better, result.verdict, *(number and round(number, 6) for number in numbers)]
    return found


@pytest.mark.parametrize("name", SETTINGS)
def test_no_interval_chance_level_or_sign_has_moved(name):
    pinned = json.loads((PINS / f"{SETTINGS[name][0].name}.json").read_text())[name]
    assert uncertainty(*SETTINGS[name]) == {score: pytest.approx(row, abs=1e-4) for score, row in pinned.items()}


if __name__ == "__main__":
    for metric in sys.argv[1:]:
        own = {name: setting for name, setting in SETTINGS.items() if setting[0].name == metric}
        lines = [f"{json.dumps(name)}: {json.dumps(uncertainty(*setting))}" for name, setting in own.items()]
        (PINS / f"{metric}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
