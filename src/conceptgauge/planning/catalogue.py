"""The built-in concept kinds and metrics, by the names that a config uses."""

import conceptgauge as cg

_KINDS: list[type[cg.Concepts]] = [
    cg.Autoencoder,
    cg.CAVs,
    cg.Directions,
    cg.Discovered,
    cg.Probe,
    cg.Prototypes,
    cg.SAE,
    cg.Saved,
    cg.Units,
    cg.Words,
]
_METRICS: list[type[cg.Metric]] = [
    cg.ConceptAccuracy,
    cg.Intervention,
    cg.Leakage,
    cg.TaskAccuracy,
    cg.SparseProbing,
    cg.WordRelevance,
    cg.PartConsistency,
    cg.PartDistance,
    cg.Locality,
    cg.PartPurity,
    cg.Duplicates,
    cg.ExplanationSize,
    cg.Redundancy,
    cg.LossRecovered,
    cg.Reconstruction,
    cg.CaCE,
    cg.Completeness,
    cg.ConceptSHAP,
    cg.Deletion,
    cg.Insertion,
    cg.Steering,
    cg.Erasure,
    cg.Contributions,
    cg.Fidelity,
    cg.GroupAccuracy,
    cg.Sobol,
    cg.TCAV,
    cg.Naming,
    cg.UnitAgreement,
    cg.Net2Vec,
    cg.UnitIoU,
    cg.DictionaryStability,
    cg.PartStability,
    cg.Robustness,
]

KINDS = {kind.kind: kind for kind in _KINDS}
METRICS = {metric.name: metric for metric in _METRICS}
