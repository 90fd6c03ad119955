"""Formulas on arrays."""

from conceptgauge.metrics.localisation.formulas import (
    assign_landmarks as assign_landmarks,
    part_distance as part_distance,
    peak_points as peak_points,
    redundancy as redundancy,
)
