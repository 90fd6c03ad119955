"""Measure how good a concept-based explanation of a neural network is.

The names in `__all__`, here and in `data`, `demo`, `functional` and `study`, are the public surface.
"""

from typing import TYPE_CHECKING

from conceptgauge.lazy import lazy_exports
from conceptgauge.version import __version__

if TYPE_CHECKING:
    from conceptgauge import data, demo, functional, study
    from conceptgauge.concepts.autoencoder import Autoencoder
    from conceptgauge.concepts.base import Concepts
    from conceptgauge.concepts.cavs import CAVs
    from conceptgauge.concepts.directions import Directions
    from conceptgauge.concepts.discovered import Discovered
    from conceptgauge.concepts.probe import Probe
    from conceptgauge.concepts.prototypes import Prototypes
    from conceptgauge.concepts.saved import Saved
    from conceptgauge.concepts.units import Units
    from conceptgauge.data.dataset import Data
    from conceptgauge.engine.state import Rows, Sum
    from conceptgauge.errors import InputError
    from conceptgauge.evaluation import evaluate
    from conceptgauge.metrics.accuracy.concept_accuracy import ConceptAccuracy
    from conceptgauge.metrics.accuracy.intervention import Intervention
    from conceptgauge.metrics.base import Metric
    from conceptgauge.metrics.influence.cace.metric import CaCE
    from conceptgauge.metrics.influence.cace.vae import ConditionalVAE
    from conceptgauge.metrics.influence.completeness import Completeness
    from conceptgauge.metrics.influence.concept_shap import ConceptSHAP
    from conceptgauge.metrics.influence.deletion import Deletion, Insertion
    from conceptgauge.metrics.influence.fidelity import Fidelity
    from conceptgauge.metrics.influence.sobol import Sobol
    from conceptgauge.metrics.influence.tcav import TCAV
    from conceptgauge.metrics.neurons.net2vec import Net2Vec
    from conceptgauge.metrics.neurons.unit_iou import UnitIoU
    from conceptgauge.metrics.parts.distance import PartDistance
    from conceptgauge.metrics.parts.hits import PartConsistency, PartStability
    from conceptgauge.metrics.parts.purity import PartPurity
    from conceptgauge.metrics.parts.redundancy import Redundancy
    from conceptgauge.metrics.robustness.metric import Robustness
    from conceptgauge.metrics.robustness.perturbation import Perturbation
    from conceptgauge.models.model import Model
    from conceptgauge.report.comparison import compare
    from conceptgauge.report.record import Report
    from conceptgauge.results import Outcome, Result
    from conceptgauge.table_evaluation import evaluate_tables

__all__ = [
    "TCAV",
    "Autoencoder",
    "CAVs",
    "CaCE",
    "Completeness",
    "ConceptAccuracy",
    "ConceptSHAP",
    "Concepts",
    "ConditionalVAE",
    "Data",
    "Deletion",
    "Directions",
    "Discovered",
    "Fidelity",
    "InputError",
    "Insertion",
    "Intervention",
    "Metric",
    "Model",
    "Net2Vec",
    "Outcome",
    "PartConsistency",
    "PartDistance",
    "PartPurity",
    "PartStability",
    "Perturbation",
    "Probe",
    "Prototypes",
    "Redundancy",
    "Report",
    "Result",
    "Robustness",
    "Rows",
    "Saved",
    "Sobol",
    "Sum",
    "UnitIoU",
    "Units",
    "__version__",
    "compare",
    "data",
    "demo",
    "evaluate",
    "evaluate_tables",
    "functional",
    "study",
]

_HOMES = {
    "evaluate": "evaluation",
    "evaluate_tables": "table_evaluation",
    "InputError": "errors",
    "Data": "data.dataset",
    "Model": "models.model",
    "Report": "report.record",
    "compare": "report.comparison",
    "Outcome": "results",
    "Result": "results",
    "Rows": "engine.state",
    "Sum": "engine.state",
    "Concepts": "concepts.base",
    "Metric": "metrics.base",
    "Perturbation": "metrics.robustness.perturbation",
    "ConditionalVAE": "metrics.influence.cace.vae",
    "data": "data",
    "demo": "demo",
    "functional": "functional",
    "study": "study",
}
if not TYPE_CHECKING:  # type checkers would take any misspelt name for valid
    __getattr__ = lazy_exports(__name__, dict.fromkeys(__all__, "catalogue") | _HOMES)


def __dir__() -> list[str]:
    return __all__
