"""No built-in metric moves under a change that leaves an explanation's meaning alone, unless it declares that."""

from dataclasses import replace
from functools import cache

import pytest
from metrics.test_pinned_uncertainty import SETTINGS as PINNED_SETTINGS

import conceptgauge as cg
from conceptgauge.testing import toy_case, try_change
from conceptgauge.testing.case import toy_language_case
from conceptgauge.testing.changes import CHANGES
from conceptgauge.testing.toys import squares

SIGNED = cg.Discovered("early", method="pca", count=4)
CLUSTERS = cg.Discovered("early", method="kmeans", count=4)
SETTINGS = PINNED_SETTINGS | {
    "dictionary_stability of clusters": (cg.DictionaryStability(), CLUSTERS),
    "duplicates of clusters": (cg.Duplicates(threshold=0.5), CLUSTERS),
    "deletion by its default ranking": (cg.Deletion(), cg.Units("late")),
    "sparse_probing of one unit": (cg.SparseProbing(k=1, min_count=2), cg.Units("early")),
    "robustness by default": (cg.Robustness(), cg.Units("early")),
}


@cache
def case_and_report(name):
    metric, concepts = SETTINGS[name]
    case = toy_case(concepts=concepts)
    if metric.name == "leakage":  # on 24 samples its interval is too wide for any move to show
        case = replace(case, data=squares(200, seed=0), fit_data=squares(200, seed=1))
    return case, case.evaluate(metric)


@pytest.mark.slow
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", SETTINGS)
def test_a_change_moves_nothing_unless_declared(name, change):
    metric, concepts = SETTINGS[name]
    if change in (metric.depends_on or {}):
        pytest.skip(metric.depends_on[change])
    case, report = case_and_report(name)
    if change == "joined_texts":
        case, report = toy_language_case(concepts), None
    effect = try_change(metric, case, change, report=report)
    if effect.skipped and change == "concept_sign":
        effect = try_change(metric, replace(case, concepts=SIGNED), change)
    if effect.skipped:
        assert change in ("concept_sign", "joined_texts"), effect.skipped
        pytest.skip(effect.skipped)
    assert metric.depends_on is not None
    assert not effect.moved, "\n".join(effect.moved)
