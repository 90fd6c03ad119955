"""Formulas on arrays."""

from conceptgauge.metrics.influence.formulas import completeness as completeness, fidelity as fidelity
from conceptgauge.metrics.influence.shapley import shapley_values as shapley_values
