"""The formulas that the metrics compute with, on arrays: no model and no files. NaN stands for undefined."""

from conceptgauge.functional.accuracy import concept_accuracy
from conceptgauge.functional.influence import cace, completeness, fidelity, shapley_values, tcav_score
from conceptgauge.functional.localisation import assign_landmarks, part_distance, peak_points, redundancy
from conceptgauge.functional.neurons import iou_from_counts, unit_iou
from conceptgauge.functional.robustness import similarity
from conceptgauge.metrics.usefulness.utility import utility

__all__ = [
    "assign_landmarks",
    "cace",
    "completeness",
    "concept_accuracy",
    "fidelity",
    "iou_from_counts",
    "part_distance",
    "peak_points",
    "redundancy",
    "shapley_values",
    "similarity",
    "tcav_score",
    "unit_iou",
    "utility",
]
