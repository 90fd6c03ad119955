"""Formulas on arrays."""

from conceptgauge.metrics.influence.tcav_formulas import tcav_score as tcav_score
