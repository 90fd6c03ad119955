"""Network Dissection: each unit's IoU with each concept (Bau et al. 2017)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd
from pydantic import Field

from conceptgauge.core import (
    Batch,
    Best,
    Chance,
    Context,
    Curves,
    Dots,
    Encoder,
    Outcome,
    Pass,
    Score,
    Steps,
    interval,
    together,
)
from conceptgauge.errors import count_of
from conceptgauge.metrics.neurons.counting import Counts, Pairing, count_overlaps
from conceptgauge.metrics.neurons.formulas import DETECTOR_IOU, Union, UnionRule
from conceptgauge.metrics.neurons.regions import MaskMetric, blocks_of, partners_of
from conceptgauge.metrics.shared.top_examples import CONCEPTS_SHOWN, TopExamples, highest_peaks
from conceptgauge.scores.bootstrap import Bootstrap
from conceptgauge.utilities.arrays import Array

_CHARTS = (
    Curves(x=None, y="iou", x_axis="units, from the best to the worst", y_axis="IoU", baseline_name="shuffled masks"),
    Dots(
        label="{unit}: {concept}",
        value="iou",
        axis="IoU with the best concept",
        baseline_name="shuffled masks",
        keep="highest",
    ),
)
_SHUFFLED_BLOCKS = 8  # enough for the width of chance, at a quarter of the memory
_RIVALS = 8
"""In a resample, a unit chooses again among this many of its best concepts."""


class UnitIoU(MaskMetric):
    """How well the region where each unit is most active overlaps the masks of its best concept.

    IoU = intersection / union, with the pixels of both summed over all images first. Chance is the same with the
    masks shuffled among the images.

    Examples:
        >>> report = cg.testing.toy_case().evaluate(cg.UnitIoU(quantile=0.9))
        >>> [result.score for result in report["unit_iou"]]
        ['mean_iou', 'detectors', 'distinct_concepts']
    """

    name: ClassVar[str] = "unit_iou"

    union: Union | None = None
    """Which images count in the union: `all`, `netdissect`, `lite` or `net2vec`. Default: `netdissect` for Broden,
    else `all`."""
    detector_iou: Annotated[float, Field(ge=0, lt=1)] = DETECTOR_IOU
    """A unit above this IoU is a detector."""
    baseline: bool = True
    """Also count with the masks shuffled among the images."""

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        data = context.data
        masks = data.mask_source
        assert masks is not None
        size = self._size(context)
        union: Any = self.union or masks.default_union
        parts: list[Steps[Any]] = [self._thresholds(context, encoder, data), _strongest_images(context, encoder)]
        thresholds, strongest = yield from together(parts)
        blocks, bootstrap = blocks_of(context)
        shuffled_blocks, shuffled_bootstrap = blocks_of(context, _SHUFFLED_BLOCKS)
        pairings = [Pairing(np.arange(len(data)), blocks)]
        if self.baseline and len(data) > 1:
            pairings.append(Pairing(partners_of(context), shuffled_blocks))
        rule = UnionRule(union, masks.categories)
        counts, *shuffled_counts = yield from count_overlaps(data, encoder, thresholds, size, rule, pairings)

        matrix = np.nan_to_num(counts.iou())
        concept_draws, iou_draws = _best_concepts(counts, matrix, bootstrap.weights)
        concept = concept_draws[0]
        iou = iou_draws[0]
        draws = self._summaries(concept_draws, iou_draws)
        shuffled = None
        chance: dict[str, Chance] = {}
        band = {}
        if shuffled_counts:
            shuffled = np.nan_to_num(shuffled_counts[0].iou())
            by_chance = _best_concepts(shuffled_counts[0], shuffled, shuffled_bootstrap.weights)
            for score, values in self._summaries(*by_chance).items():
                chance[score] = Chance.from_resamples(values, shuffled_bootstrap.units)
            chance_low, chance_high = interval(by_chance[1], shuffled_bootstrap.units, bounds=(0, 1))
            band = {"baseline_low": chance_low, "baseline_high": chance_high}

        low, high = interval(iou_draws, bootstrap.units, bounds=(0, 1))
        table = {
            "unit": encoder.names,
            "concept": _named(concept, iou, masks.names),
            "category": _named(concept, iou, masks.categories),
            "iou": iou,
            "low": low,
            "high": high,
            "baseline": np.nan if shuffled is None else shuffled.max(1),
            "detector": iou > self.detector_iou,
            "threshold": thresholds,
            **band,
        }
        exhibits = {}
        for unit in np.argsort(-iou, kind="stable")[:CONCEPTS_SHOWN].tolist():
            if iou[unit] > 0:
                title = f"{encoder.names[unit]}: {masks.names[concept[unit]]}, IoU {iou[unit]:.3f}"
                exhibits[title] = strongest.exhibits(unit, threshold=float(thresholds[unit]), mask=int(concept[unit]))
        return Outcome(
            title="Unit IoU",
            scores=self._scores(counts, bootstrap, draws, chance, images=len(data)),
            table=pd.DataFrame(table),
            extra_tables={
                "categories": self._by_category(masks.categories, matrix, shuffled),
                "matrix": _overlapping_pairs(matrix, encoder.names, masks.names),
            },
            charts=_CHARTS,
            rank_by={"matrix": "iou"},
            warnings=_warnings(counts, draws["detectors"][0], int(chance["detectors"].level) if chance else None),
            conventions={
                "union": union,
                "quantile": self.quantile,
                "mask_size": list(size),
                "enlarging": "bilinear, half-pixel centres",
                "detector_iou": self.detector_iou,
                "baseline": "masks shuffled among images",
            },
            exhibits=exhibits,
            legend={
                "region": "where the unit is above its threshold",
                "mask": "the concept's mask",
                "note": "The best units on their strongest images, with the activation below.",
            },
        )

    def _scores(
        self, counts: Counts, bootstrap: Bootstrap, draws: dict[str, Array], chance: dict[str, Chance], images: int
    ) -> list[Score]:
        _, units, concepts = counts.shared.shape
        highest = {"mean_iou": 1, "detectors": units, "distinct_concepts": min(units, concepts)}
        meanings = {
            "mean_iou": "The overlap between a unit's most active region and its best concept, averaged over units.",
            "detectors": f"How many of the {units} units overlap some concept with an IoU above {self.detector_iou}.",
            "distinct_concepts": "How many different concepts those detectors stand for.",
        }
        return [
            Score(
                name,
                values if counts.labelled.any() else values * np.nan,
                replace(bootstrap.among(), n=images),
                chance=chance.get(name),
                bounds=(0, highest[name]),
                better="higher",
                meaning=meanings[name],
                undefined="No image has any labelled pixel.",
                no_baseline="The shuffled baseline is turned off, or there is only one image.",
            )
            for name, values in draws.items()
        ]

    def _summaries(self, concept: Array, iou: Array) -> dict[str, Array]:
        """From draws x units of best concepts and their IoUs."""
        detecting = iou > self.detector_iou
        distinct = np.array([len(np.unique(row[chosen])) for row, chosen in zip(concept, detecting, strict=True)])
        return {"mean_iou": iou.mean(1), "detectors": detecting.sum(1), "distinct_concepts": distinct}

    def _by_category(self, categories: Sequence[str], matrix: Array, by_chance: Array | None) -> pd.DataFrame:
        names, category_of = np.unique(np.asarray(categories), return_inverse=True)
        table = pd.DataFrame({"category": names.tolist()})
        for prefix, values in {"": matrix, "baseline_": by_chance}.items():
            if values is not None:
                detected = values.argmax(1)[values.max(1) > self.detector_iou]
                table[f"{prefix}detectors"] = np.bincount(category_of[detected], minlength=len(names))
                table[f"{prefix}distinct_concepts"] = np.bincount(
                    category_of[np.unique(detected)], minlength=len(names)
                )
        return table


def _strongest_images(context: Context, encoder: Encoder) -> Steps[TopExamples]:
    groups = context.data.groups

    def update(batch: Batch) -> dict[str, Best]:
        best = highest_peaks(batch, encoder)
        return {"best": best if groups is None else replace(best, groups=groups[batch.samples])}

    state = yield Pass(context.data, update, encoder.needs)
    return TopExamples(*state["best"])


def _overlapping_pairs(matrix: Array, unit_names: Sequence[str], concept_names: Sequence[str]) -> pd.DataFrame:
    units, concepts = np.nonzero(matrix)
    return pd.DataFrame(
        {
            "unit": np.array(unit_names, object)[units],
            "concept": np.array(concept_names, object)[concepts],
            "iou": matrix[units, concepts],
        }
    )


def _best_concepts(counts: Counts, matrix: Array, weights: Array) -> tuple[Array, Array]:
    """draws x units: each unit's best concept and its IoU, under each row of block weights."""
    rivals = np.argsort(-matrix, axis=1, kind="stable")[:, :_RIVALS]
    concept = np.empty((len(weights), len(matrix)), np.int64)
    iou = np.empty(concept.shape)
    for units in np.array_split(np.arange(len(matrix)), -(-len(matrix) // 64)):
        values = np.nan_to_num(counts.resampled_iou(weights, units[:, None], rivals[units]), copy=False)
        concept[:, units] = rivals[units, values.argmax(2)]
        iou[:, units] = values.max(2)
    return concept, iou


def _named(concept: Array, iou: Array, names: Sequence[str]) -> list[str | None]:
    return [names[index] if value > 0 else None for index, value in zip(concept, iou, strict=True)]


def _warnings(counts: Counts, detectors: int, by_chance: int | None) -> list[str]:
    warnings = []
    if by_chance and by_chance >= detectors / 2:
        warnings.append(
            f"With shuffled masks there are still {count_of(by_chance, 'detector')}, against {detectors}: many may be "
            "chance overlaps. Use more images, or compare each unit with its baseline."
        )
    if silent := int((~counts.active.any((0, 2))).sum()):
        warnings.append(
            f"{count_of(silent, 'unit')} never rose above the threshold in a counted image, which gives IoU 0."
        )
    return warnings
