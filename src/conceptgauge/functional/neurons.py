"""Formulas on arrays."""

from conceptgauge.metrics.neurons.formulas import iou_from_counts as iou_from_counts, unit_iou as unit_iou
