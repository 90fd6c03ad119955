"""The seven dimensions of a concept-based explanation, in the reader's words."""

from dataclasses import dataclass

TASK_METRIC = "task_accuracy"
"""The metric that scores the model itself, against which a comparison can draw any other."""


@dataclass(frozen=True)
class Dimension:
    """One dimension. `needs` completes "It needs ...", for a run that has no result in it."""

    number: int
    title: str
    question: str
    needs: str


DIMENSIONS = (
    Dimension(1, "Concept accuracy", "Are the concepts predicted correctly?",
              "concept labels, concepts that predict them, and the metric concept_accuracy or intervention"),
    Dimension(2, "Part localisation", "Does each concept land on a part of the object?",
              "landmarks, a layer with positions, and the metric part_distance"),
    Dimension(3, "Redundancy", "Do different concepts land on the same part?",
              "landmarks, a layer with positions, and the metric redundancy"),
    Dimension(4, "Influence on the prediction", "Do the concepts drive and explain the output?",
              "a target class for tcav, counterfactuals for cace, or labels and fit_data for completeness"),
    Dimension(5, "Concepts and neurons", "Do units line up with labelled regions?",
              "segmentation masks, a layer with positions, and the metric unit_iou or net2vec"),
    Dimension(6, "Robustness", "Does the explanation survive a small change?",
              "the metric robustness, which uses no annotations"),
    Dimension(7, "Usefulness to people", "Does the explanation help people predict the model?",
              "people's answers from conceptgauge study, or its simulated pilot"),
)  # fmt: skip
