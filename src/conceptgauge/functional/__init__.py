"""The formulas on arrays: no model, no files, no torch. NaN stands for undefined."""

from conceptgauge.functional.accuracy import concept_accuracy
from conceptgauge.functional.influence import cace, completeness, fidelity, tcav_score
from conceptgauge.functional.iou import iou_from_counts, unit_iou
from conceptgauge.functional.parts import assign_landmarks, part_distance, peak_points, redundancy
from conceptgauge.functional.shapley import shapley_values
from conceptgauge.functional.similarities import similarity
from conceptgauge.functional.utility import utility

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
