"""Intervals and chance levels come from seeded draws, so no formula gives them. These are pinned instead.

The calibration shows that they are right; this shows that they have not moved since. After a deliberate change, run the
calibration, and then this file with the metrics' names, to write their files in pins/ again.
"""

import json
import sys
from functools import cache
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


COLUMNS = PINS / "columns.json"  # the manual's reference lists these


@cache
def report_of(name):
    metric, concepts = SETTINGS[name]
    return toy_case(concepts=concepts).evaluate(metric)


def columns(name):
    """Of each table, by its name; the main table's is empty."""
    found = report_of(name)[SETTINGS[name][0].result_id]
    return {title: list(table.columns[1:]) for title, table in {"": found.table, **found.extra_tables}.items()}


def uncertainty(name):
    """For each score: which way is better, the verdict, the interval, and the chance level with its band."""
    found = {}
    for result in report_of(name).results:
        numbers = [*(result.interval or ()), result.baseline, *(result.baseline_interval or ())]
        found[result.score] = [result.better, result.verdict, *(number and round(number, 6) for number in numbers)]
    return found


@pytest.mark.parametrize("name", SETTINGS)
def test_no_interval_chance_level_or_sign_has_moved(name):
    pinned = json.loads((PINS / f"{SETTINGS[name][0].name}.json").read_text())[name]
    assert uncertainty(name) == {score: pytest.approx(row, abs=1e-4) for score, row in pinned.items()}


@pytest.mark.parametrize("name", SETTINGS)
def test_the_reference_lists_every_column(name):
    listed = json.loads(COLUMNS.read_text())[SETTINGS[name][0].name]
    assert all(set(own) <= set(listed[title]) for title, own in columns(name).items())


if __name__ == "__main__":
    listed = json.loads(COLUMNS.read_text())
    for metric in sys.argv[1:]:
        own = [name for name, setting in SETTINGS.items() if setting[0].name == metric]
        lines = [f"{json.dumps(name)}: {json.dumps(uncertainty(name))}" for name in own]
        (PINS / f"{metric}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
        tables = listed[metric] = {}
        for name in own:
            for title, found in columns(name).items():
                tables[title] = list(dict.fromkeys([*tables.get(title, ()), *found]))
    lines = [f"{json.dumps(metric)}: {json.dumps(tables)}" for metric, tables in sorted(listed.items())]
    COLUMNS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
