"""Formulas on arrays."""

from conceptgauge.metrics.influence.cace.formulas import cace as cace
