"""Pairing a concept set's scores with the data's concept labels."""

from dataclasses import dataclass, replace

import numpy as np

from conceptgauge.arrays import Array
from conceptgauge.concepts.encoder import Encoder
from conceptgauge.errors import InputError, count_of, listing
from conceptgauge.labels import VALUE_SEPARATOR, ConceptLabels


@dataclass(frozen=True, eq=False)
class Matching:
    """`columns` has, for each of `truth.score_names`, the index of its score; -1 for a value that none predicts."""

    truth: ConceptLabels
    columns: Array
    by: str
    warnings: list[str]


def match_labels(encoder: Encoder, labels: ConceptLabels) -> Matching:
    """By name; or by position if the concepts have no names and their number fits."""
    if encoder.given_names is None:
        if encoder.count != len(labels.score_names):
            raise InputError(
                f"{encoder.site} has {count_of(encoder.count, 'unnamed concept')}, but the data's labels need "
                f"{len(labels.score_names)} scores. Give the concept set `names`, or use a probe."
            )
        return Matching(labels, np.arange(encoder.count), "position", [])
    index = {name: column for column, name in enumerate(encoder.names)}
    concepts, kept = [], []
    for place, concept in enumerate(labels.concepts):
        if concept.type == "categorical":  # a value that this data lacks can still be predicted, wrongly
            prefix = concept.name + VALUE_SEPARATOR
            predicted = [name.removeprefix(prefix) for name in index if name.startswith(prefix)]
            concept = replace(concept, values=tuple(dict.fromkeys([*concept.values, *predicted])))
        if any(name in index for name in concept.score_names):
            concepts.append(concept)
            kept.append(place)
    if not kept:
        raise InputError(
            f"No concept ({listing(index, 3)}) has the name of a label in the data ({listing(labels.score_names, 3)})."
        )
    truth = replace(labels, concepts=tuple(concepts), values=labels.values[:, kept])
    gaps = {
        "These labels have no concept of their name, and are left out": [
            n for n in labels.names if n not in truth.names
        ],
        "These concepts have no label, and are left out": sorted(index.keys() - set(truth.score_names)),
    }
    warnings = [f"{text}: {listing(names)}." for text, names in gaps.items() if names]
    return Matching(truth, np.array([index.get(name, -1) for name in truth.score_names]), "name", warnings)
