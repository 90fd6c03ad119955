"""Measure how good a concept-based explanation of a neural network is.

The names in `__all__`, here and in `core`, `data`, `demo`, `functional`, `study` and `testing`, are the public surface.
"""

from typing import TYPE_CHECKING

from conceptgauge.lazy import lazy_exports, listed_homes

# Each line makes a name public, and a metric or concept kind known to configs. It is imported on first use.
if TYPE_CHECKING:
    from conceptgauge import (
        core as core,
        data as data,
        demo as demo,
        functional as functional,
        study as study,
        testing as testing,
    )
    from conceptgauge.concepts.autoencoder import Autoencoder as Autoencoder
    from conceptgauge.concepts.cavs import CAVs as CAVs
    from conceptgauge.concepts.directions import Directions as Directions
    from conceptgauge.concepts.discovered import Discovered as Discovered
    from conceptgauge.concepts.probe import Probe as Probe
    from conceptgauge.concepts.prototypes import Prototypes as Prototypes
    from conceptgauge.concepts.sae.kind import SAE as SAE
    from conceptgauge.concepts.saved import Saved as Saved
    from conceptgauge.concepts.units import Units as Units
    from conceptgauge.data.dataset import Data as Data
    from conceptgauge.engine.state import Rows as Rows, Sum as Sum
    from conceptgauge.errors import InputError as InputError
    from conceptgauge.evaluation import evaluate as evaluate
    from conceptgauge.metrics.accuracy.concept_accuracy import ConceptAccuracy as ConceptAccuracy
    from conceptgauge.metrics.accuracy.intervention import Intervention as Intervention
    from conceptgauge.metrics.accuracy.task_accuracy import TaskAccuracy as TaskAccuracy
    from conceptgauge.metrics.dictionaries.duplicates import Duplicates as Duplicates
    from conceptgauge.metrics.dictionaries.loss_recovered import LossRecovered as LossRecovered
    from conceptgauge.metrics.dictionaries.naming import Naming as Naming
    from conceptgauge.metrics.dictionaries.reconstruction import Reconstruction as Reconstruction
    from conceptgauge.metrics.dictionaries.sparse_probing import SparseProbing as SparseProbing
    from conceptgauge.metrics.dictionaries.stability import DictionaryStability as DictionaryStability
    from conceptgauge.metrics.dictionaries.unit_agreement import UnitAgreement as UnitAgreement
    from conceptgauge.metrics.influence.cace.metric import CaCE as CaCE
    from conceptgauge.metrics.influence.cace.vae import ConditionalVAE as ConditionalVAE
    from conceptgauge.metrics.influence.completeness import Completeness as Completeness
    from conceptgauge.metrics.influence.concept_shap import ConceptSHAP as ConceptSHAP
    from conceptgauge.metrics.influence.deletion import Deletion as Deletion, Insertion as Insertion
    from conceptgauge.metrics.influence.fidelity import Fidelity as Fidelity
    from conceptgauge.metrics.influence.sobol import Sobol as Sobol
    from conceptgauge.metrics.influence.tcav import TCAV as TCAV
    from conceptgauge.metrics.neurons.net2vec import Net2Vec as Net2Vec
    from conceptgauge.metrics.neurons.unit_iou import UnitIoU as UnitIoU
    from conceptgauge.metrics.parts.consistency import PartConsistency as PartConsistency
    from conceptgauge.metrics.parts.distance import PartDistance as PartDistance
    from conceptgauge.metrics.parts.purity import PartPurity as PartPurity
    from conceptgauge.metrics.parts.redundancy import Redundancy as Redundancy
    from conceptgauge.metrics.parts.stability import PartStability as PartStability
    from conceptgauge.metrics.robustness.metric import Robustness as Robustness
    from conceptgauge.metrics.robustness.perturbation import Perturbation as Perturbation
    from conceptgauge.models.model import Model as Model
    from conceptgauge.protocol.kinds import Concepts as Concepts
    from conceptgauge.protocol.metric import Metric as Metric
    from conceptgauge.report.comparison import compare as compare
    from conceptgauge.report.record import Report as Report
    from conceptgauge.results import Outcome as Outcome, Result as Result
    from conceptgauge.table_evaluation import evaluate_tables as evaluate_tables
    from conceptgauge.version import __version__ as __version__

_HOMES = listed_homes(__file__)
if not TYPE_CHECKING:  # type checkers would take any misspelt name for valid
    __all__ = sorted(_HOMES)
    __getattr__ = lazy_exports(__name__, _HOMES)


def __dir__() -> list[str]:
    return sorted(_HOMES)
