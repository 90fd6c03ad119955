"""Pairing a concept set's scores with the data's concept labels."""

from dataclasses import dataclass, replace

import numpy as np

from conceptgauge.core import ConceptSet, Encoder, InputError
from conceptgauge.data.labels import ConceptLabels
from conceptgauge.errors import count_of, listing
from conceptgauge.utilities.arrays import Array


@dataclass(frozen=True, eq=False)
class Matching:
    """`columns` has, for each of `truth.score_names`, the index of its score; -1 for a value that none predicts."""

    truth: ConceptLabels
    columns: Array
    by: str
    warnings: list[str]

    @property
    def is_scored(self) -> Array:
        """Which of the labels' columns have a score."""
        return self.columns >= 0


def match_labels(concepts: ConceptSet | Encoder, labels: ConceptLabels) -> Matching:
    """By name; or by position if the concepts have no names and their number fits."""
    if concepts.given_names is None:
        if concepts.count != len(labels.score_names):
            raise InputError(
                f"{concepts.layer} has {count_of(concepts.count, 'unnamed concept')}, but the data's labels need "
                f"{len(labels.score_names)} scores. Give the concept set `names`, or use a probe."
            )
        return Matching(labels, np.arange(concepts.count), "position", [])

    column_of = {name: column for column, name in enumerate(concepts.given_names)}
    matched = {}
    for place, concept in enumerate(labels.concepts):
        if concept.type == "categorical":  # a value that this data lacks can still be predicted, wrongly
            prefix = concept.name + labels.separator
            predicted = [name.removeprefix(prefix) for name in column_of if name.startswith(prefix)]
            concept = replace(concept, values=tuple(dict.fromkeys([*concept.values, *predicted])))
        if any(name in column_of for name in concept.score_names):
            matched[place] = concept
    if not matched:
        raise InputError(
            f"No concept ({listing(column_of, 3)}) has the name of a label in the data "
            f"({listing(labels.score_names, 3)})."
        )

    truth = replace(labels, concepts=tuple(matched.values()), values=labels.values[:, list(matched)])
    warnings = []
    if unpredicted := [name for name in labels.names if name not in truth.names]:
        warnings.append(f"These labels have no concept of their name, and are left out: {listing(unpredicted)}.")
    if unlabelled := sorted(column_of.keys() - set(truth.score_names)):
        warnings.append(f"These concepts have no label, and are left out: {listing(unlabelled)}.")
    return Matching(truth, np.array([column_of.get(name, -1) for name in truth.score_names]), "name", warnings)
