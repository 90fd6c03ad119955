"""Dimension 2: whether a concept responds to the place that its map points at."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np
import pandas as pd

from conceptgauge.core import (
    Batch,
    Chance,
    ConceptSet,
    Context,
    Dots,
    Encoder,
    InputError,
    Metric,
    Outcome,
    Pass,
    Result,
    Rows,
    Steps,
    as_floats,
)
from conceptgauge.errors import count_of
from conceptgauge.metrics.localisation import regions
from conceptgauge.metrics.localisation.formulas import peak_cells
from conceptgauge.metrics.localisation.regions import Probing, box_sides, images_in
from conceptgauge.metrics.shared.linear_predictor import Usage
from conceptgauge.utilities.arrays import Array, as_array, ratio


class Locality(Metric):
    """Whether each image's strongest concept responds to the region around its peak, and not to the rest.

    locality = sum of i^2 / sum of (i^2 + o^2), where i is the change at the peak when a box around it gets another
    image's pixels, and o the change when the rest of the image does. Chance is the box's share of the image.
    It needs no annotations. With a linear `predictor`, only the concepts that it uses are followed.

    Examples:
        >>> report = cg.testing.toy_case().evaluate(cg.Locality())
        >>> report["locality"]["locality"].verdict
        'better than chance'
    """

    name: ClassVar[str] = "locality"
    dimension: ClassVar[int] = 2
    needs_model: ClassVar[bool] = True

    method: Literal["swap", "adversarial"] = "swap"
    """`adversarial` gives `activation_change`: how far 40 gradient steps outside the shown region lower the score
    (Sacha et al. 2024)."""

    def check_run(self, context: Context, sets: Sequence[ConceptSet]) -> None:
        self._image_size(context)

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        concept_set.require_maps(self.name)

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        usage = Usage.of(context, encoder)
        data = context.data

        def donor_of(_own_input: object, sample: int) -> object:
            return data.item((sample + len(data) // 3) % len(data))

        def update(batch: Batch) -> dict[str, Rows]:
            can_be_followed = usage.is_used & (peak_cells(as_array(encoder.maps(batch))) >= 0)
            concepts = np.where(can_be_followed, as_array(encoder.scores(batch)), -np.inf).argmax(1)
            probing = Probing(context, encoder, batch, context.model.prepare(batch.inputs), concepts)
            if self.method == "swap":
                measured = probing.swap_changes(context.model.prepare(batch.edited(donor_of)))
            else:
                measured = probing.attacked_scores()
            return {"concepts": Rows(np.where(can_be_followed.any(1), concepts, -1)), "measured": Rows(measured)}

        state = yield Pass(data, update, encoder.needs, inputs=True)
        concepts = state["concepts"]
        measured = np.where(concepts[:, None] >= 0, as_floats(state["measured"]), np.nan)
        if self.method == "swap":
            outcome = _swap_outcome(context, encoder, usage, concepts, measured, self._image_size(context))
        else:
            outcome = _attack_outcome(context, encoder, usage, concepts, measured)
        warnings = [*usage.warnings, *outcome.warnings]
        if flat := int((concepts < 0).sum()):
            warnings.append(f"Left out {count_of(flat, 'image')} with only flat maps: a flat map has no location.")
        return replace(outcome, title="Locality", warnings=warnings)

    def _image_size(self, context: Context) -> tuple[int, int]:
        images = images_in(context.model.prepare(context.model.sample(1)))
        if images is None:
            raise InputError(f"{self.name} changes parts of an image, so it needs images as inputs.")
        return images.shape[2], images.shape[3]


def _swap_outcome(
    context: Context, encoder: Encoder, usage: Usage, concepts: Array, changes: Array, size: tuple[int, int]
) -> Outcome:
    inside = changes[:, 0] ** 2
    both = (changes**2).sum(1)
    bootstrap = context.bootstrap
    draws = ratio(bootstrap.means(inside), bootstrap.means(both))
    box_share = float(np.prod(box_sides(size) / size))
    result = Result.of(
        "locality",
        bootstrap.estimate(draws, bounds=(0, 1), among=both > 0),
        baseline=Chance(level=box_share, bounds=(0, 1)),
        better="higher",
        meaning="How much of the change at a concept's peak comes from the box around it, and not from the rest.",
        undefined="No peak changed with another image's pixels. It takes at least three different images.",
    )
    table = _table(encoder, usage, concepts, "locality", inside, both)
    chart = Dots(label="concept", value="locality", axis="locality", baseline=box_share, drop_undefined=True)
    conventions = {"method": "swap", "box": box_sides(size)[::-1].tolist(), "baseline": "the box's share of the image"}
    return Outcome(results=[result], table=table, charts=[chart], conventions=conventions)


def _attack_outcome(context: Context, encoder: Encoder, usage: Usage, concepts: Array, measured: Array) -> Outcome:
    before, after, has_outside = measured.T
    falls = np.where((before > 0) & (has_outside == 1), 1 - ratio(after, before), np.nan)
    result = Result.of(
        "activation_change",
        context.bootstrap.mean(falls),
        baseline=Chance(level=0, only_above=True),
        better="lower",
        meaning="The share of a concept's score that changes outside the region it shows can take away.",
        undefined="No image has a positive score and pixels outside the shown region.",
    )
    warnings = []
    if not_positive := int((before <= 0).sum()):
        warnings.append(f"Left out {count_of(not_positive, 'image')} with no positive score to take a share of.")
    if covered := int((has_outside == 0).sum()):
        warnings.append(f"Left out {count_of(covered, 'image')} in which the shown region is the whole image.")
    table = _table(encoder, usage, concepts, "activation_change", falls, np.ones(len(falls)))
    chart = Dots(label="concept", value="activation_change", axis="share of the score lost", drop_undefined=True)
    conventions = {
        "method": "adversarial",
        "protected": f"the box around the map's top {regions.TOP_SHARE:.0%}, and {regions.MARGIN} pixels more",
        "attack": f"{regions.STEPS} steps of {regions.STEP}, within {regions.LARGEST_CHANGE}",
        "baseline": "no change",
    }
    return Outcome(results=[result], table=table, charts=[chart], warnings=warnings, conventions=conventions)


def _table(encoder: Encoder, usage: Usage, concepts: Array, score: str, parts: Array, wholes: Array) -> pd.DataFrame:
    """For each concept, the sum of `parts` over the sum of `wholes`, in the images where it is the strongest."""
    counts = ~np.isnan(parts)
    followed = concepts[counts]
    part_sums = np.bincount(followed, parts[counts], encoder.count)
    whole_sums = np.bincount(followed, wholes[counts], encoder.count)
    images = np.bincount(followed, minlength=encoder.count)
    return pd.DataFrame({"concept": encoder.names, score: ratio(part_sums, whole_sums), "n": images, **usage.column})
