"""The built-in concept kinds and metrics, by the names that a config uses."""

from conceptgauge.concepts.autoencoder import Autoencoder
from conceptgauge.concepts.base import Concepts
from conceptgauge.concepts.cavs import CAVs
from conceptgauge.concepts.directions import Directions
from conceptgauge.concepts.discovered import Discovered
from conceptgauge.concepts.probe import Probe
from conceptgauge.concepts.prototypes import Prototypes
from conceptgauge.concepts.saved import Saved
from conceptgauge.concepts.units import Units
from conceptgauge.metrics.accuracy.concept_accuracy import ConceptAccuracy
from conceptgauge.metrics.accuracy.intervention import Intervention
from conceptgauge.metrics.base import Metric
from conceptgauge.metrics.influence.cace.metric import CaCE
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

_KINDS: tuple[type[Concepts], ...] = (Units, Directions, Prototypes, CAVs, Probe, Discovered, Autoencoder, Saved)
_METRICS: tuple[type[Metric], ...] = (
    ConceptAccuracy, Intervention,
    PartDistance, PartConsistency, PartPurity,
    Redundancy,
    TCAV, CaCE, Completeness, Fidelity, ConceptSHAP, Sobol, Deletion, Insertion,
    UnitIoU, Net2Vec,
    Robustness, PartStability,
)  # fmt: skip

KINDS = {kind.kind: kind for kind in _KINDS}
METRICS = {metric.name: metric for metric in _METRICS}
