"""The seven dimensions of a concept-based explanation, in the reader's words."""

from dataclasses import dataclass

TASK_METRIC = "task_accuracy"
"""The metric that scores the model itself, against which a comparison can draw any other."""
KEEPING = {
    "fidelity": "the model's predictions",
    "loss_recovered": "what the layer does for the model's loss",
    "completeness": "the model's performance above chance",
    "reconstruction": "the layer's variance",
}
"""The metrics of how much the concepts keep, from the most telling one, with what each is a share of."""
ACTIVITY = ("reconstruction", "l0")
"""The metric and the score that say how many concepts are active at a position."""
LABEL_METRIC = "unit_agreement"
"""The metric of meaning that any labels allow."""
WORD_METRIC = "word_relevance"
"""The metric of whether words describe the images at all."""
NAME_METRICS = ("concept_accuracy", WORD_METRIC)
"""The metrics of whether concepts mean what their names say. No rival has names."""
MEANING = ("sparse_probing", "unit_agreement", "unit_iou", "part_distance", "part_consistency", "part_purity")
"""The metrics of whether single concepts stand for something that the data has labels for."""


@dataclass(frozen=True)
class Dimension:
    """One dimension. `needs` completes "It needs ...", for a run that has no result in it."""

    number: int
    title: str
    question: str
    needs: str


DIMENSIONS = (
    Dimension(1, "Concept accuracy", "Are the concepts predicted correctly?",
              "labels for each sample: its class, or a table of the concepts that it shows"),
    Dimension(2, "Part localisation", "Does each concept land on a part of the object?",
              "images with landmarks: a table of where each part is"),
    Dimension(3, "Redundancy", "Do different concepts stand for the same thing?",
              "concepts that are directions in a layer, or images with landmarks"),
    Dimension(4, "Influence on the prediction", "Do the concepts drive and explain the output?",
              "a model with outputs; labels and counterfactual pairs allow more"),
    Dimension(5, "Concepts and neurons", "Do single units line up with labelled concepts?",
              "segmentation masks, or labels for each sample or word"),
    Dimension(6, "Robustness", "Does the explanation survive a small change?",
              "only the model, and no annotation"),
    Dimension(7, "Usefulness to people", "Does the explanation help people predict the model?",
              "people's answers from conceptgauge study, or its simulated pilot"),
)  # fmt: skip
