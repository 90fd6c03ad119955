"""Concepts that go with the class, and their vectors within classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from conceptgauge.core import Encoder, Score, Steps, exact
from conceptgauge.errors import listing
from conceptgauge.metrics.influence.edits.vectors import label_names, labels_of
from conceptgauge.metrics.influence.tcav.significance import Comparison
from conceptgauge.protocol.chance.spread import counted_sample_means, reference_data
from conceptgauge.protocol.encoder import Examples
from conceptgauge.protocol.positions import Positions
from conceptgauge.scores.families import corrected_verdicts
from conceptgauge.scores.verdicts import Veto
from conceptgauge.utilities.arrays import Array
from conceptgauge.utilities.tensors import on_device, ratio

_ONLY_THE_CLASS = "Its vector within classes does not show this, so what moved the model may be the class."


@dataclass(frozen=True, eq=False)
class Confounding:
    """Which concepts go with the class. `vectors` has a row for each of those, made within classes."""

    is_confounded: Array
    vectors: Tensor
    warnings: Sequence[str] = ()

    def vetoed(self, score: Score, within_classes: Score) -> Score:
        """A confounded concept's finding stands only if its vector within classes gives the same, uncorrected."""
        verdicts = corrected_verdicts([[score]])[score]
        is_doubtful = self.is_confounded & verdicts.is_finding
        is_doubtful[self.is_confounded] &= verdicts.findings[self.is_confounded] != within_classes.verdicts.findings
        untestable = np.full(len(is_doubtful), np.nan)
        return replace(score, veto=Veto(is_doubtful, untestable, untestable, _ONLY_THE_CLASS))


def confounding_of(positions: Positions, encoder: Encoder, concepts: Sequence[int]) -> Steps[Confounding]:
    """Checked among the concepts' own examples if those have classes, and else in the reference data."""
    examples = encoder.examples
    if examples is not None and examples.classes is not None and not encoder.fitted_on_fit_data:
        means = torch.stack([exact(examples.spool.get(key)).mean(0) for key in range(examples.count)])
        labels, classes = _labels_of_examples(examples, concepts), examples.classes
        groups = np.arange(examples.count) if examples.groups is None else examples.groups
    else:
        data = reference_data(positions.context)
        samples, means = yield from counted_sample_means(positions)
        labels = labels_of(data, label_names(encoder, concepts), discrete=True)[samples]
        classes = np.full(len(samples), -1)
        if data.has("labels") and data.labels.ndim == 1 and data.labels.dtype.kind == "i":
            classes = data.labels[samples]
        groups = np.arange(len(samples)) if data.groups is None else pd.factorize(data.groups[samples])[0]
    device = means.device
    sides = [on_device(np.flatnonzero(column == side), device) for side in (1, 0) for column in labels.T]
    comparison = Comparison(sides, on_device(classes, device), on_device(groups, device))
    differs = comparison.is_confounded()
    is_confounded = differs.fillna(False).to_numpy(bool)

    # Labels that are centred within each class weigh its difference of means by n1 n0 / (n1 + n0), as TCAV does.
    has_concept = exact(labels, device)
    in_class = exact(classes[:, None] == np.arange(comparison.counts.shape[2]), device)
    shares = ratio(in_class.T @ has_concept.nan_to_num(), in_class.T @ exact(~has_concept.isnan()))
    has_both_sides = in_class @ exact(comparison.counts.amin(0).T >= 2)
    weights = (has_concept - in_class @ shares.nan_to_num()).nan_to_num() * has_both_sides
    vectors = weights[:, on_device(is_confounded, device)].T @ (means - means.mean(0))

    names = [encoder.names[concept] for concept in concepts]
    warnings = []
    if confounded := list(compress(names, is_confounded)):
        warnings.append(
            f"These concepts are confounded with the class, so their vectors carry it too: {listing(confounded)}. A "
            "finding must also hold within classes. To test the concept alone, change it in the inputs with `cace`."
        )
    if unchecked := list(compress(names, differs.isna())):
        warnings.append(
            f"Whether these concepts go with the class was not checked, for lack of labels: {listing(unchecked)}."
        )
    return Confounding(is_confounded, vectors, warnings)


def _labels_of_examples(examples: Examples, concepts: Sequence[int]) -> Array:
    labels = np.full((examples.count, len(concepts)), np.nan)
    for column, concept in zip(labels.T, concepts, strict=True):
        column[examples.negatives[concept]] = 0
        column[examples.positives[concept]] = 1
    return labels
