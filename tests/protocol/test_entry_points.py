"""A metric is corrected, and warns, in the same way however it is reached."""

from dataclasses import replace

import pytest
from metrics.test_pinned_uncertainty import SETTINGS

import conceptgauge as cg
from conceptgauge.testing import toy_case


class Borrower(cg.Metric):
    name, dimension = "borrower", 4
    inner: cg.Metric

    def check_set(self, context, concept_set):
        self.inner.check_needs(context, [concept_set])

    def measure_set(self, context, encoder):
        return (yield from self.inner.outcome_of(context, encoder))


@pytest.mark.parametrize("name", SETTINGS)
def test_outcome_of_gives_what_a_run_gives(name):
    metric, concepts = SETTINGS[name]
    case = toy_case(concepts=concepts)
    case = replace(case, fit_data=case.data)  # so that there is a warning to pass on
    own, borrowed = (case.evaluate(one, batch_size=24).results for one in (metric, Borrower(inner=metric)))
    labels = {"id": "", "metric": "", "dimension": 0, "set": ""}
    assert [replace(result, **labels) for result in borrowed] == [replace(result, **labels) for result in own]


@pytest.mark.parametrize("metric", [cg.Robustness(), cg.LossRecovered(), cg.Sobol(points=8)], ids=lambda own: own.name)
def test_concepts_that_were_fitted_on_the_data_warn(metric):
    case = toy_case(concepts=cg.Discovered("early", method="pca", count=3))
    for result in replace(case, fit_data=case.data).evaluate(metric).results:
        assert any("fit_data contains 24" in warning for warning in result.warnings)
