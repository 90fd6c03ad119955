"""Formulas on arrays."""

from conceptgauge.metrics.robustness.formulas import similarity as similarity
