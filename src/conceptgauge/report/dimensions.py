"""The seven dimensions and the built-in metrics, in the reader's words."""

from dataclasses import dataclass

from conceptgauge.results import Result


@dataclass(frozen=True)
class Dimension:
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

_TITLES = {
    "concept_accuracy": "Concept accuracy",
    "intervention": "Intervention",
    "part_distance": "Part distance",
    "part_consistency": "Part consistency",
    "part_purity": "Part purity",
    "redundancy": "Redundancy",
    "tcav": "TCAV",
    "cace": "Causal concept effect",
    "completeness": "Completeness",
    "fidelity": "Fidelity",
    "concept_shap": "ConceptSHAP",
    "sobol": "Sobol indices",
    "deletion": "Deletion",
    "insertion": "Insertion",
    "unit_iou": "Unit IoU",
    "net2vec": "Net2Vec",
    "robustness": "Robustness",
    "part_stability": "Part stability",
    "utility": "Utility",
    "simulated_utility": "Simulated utility",
}


def is_simulated(result: Result) -> bool:
    return result.conventions.get("simulated") is True


def title_of(result: Result) -> str:
    """The metric's title, with its id if it was given one. It travels into figures, so it says what is simulated."""
    title = _TITLES.get(result.metric, result.metric or result.id)
    if result.metric not in ("", result.id):
        title += f": {result.id}"
    return f"{title} (simulated)" if is_simulated(result) and "simulated" not in title.lower() else title
