"""Network Dissection: each unit's IoU with each concept (Bau et al. 2017)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd
from pydantic import Field

from conceptgauge.arrays import Array
from conceptgauge.concepts.encoder import Encoder
from conceptgauge.engine.passes import Pass, Steps
from conceptgauge.engine.run import Run
from conceptgauge.errors import count_of
from conceptgauge.functional.iou import DETECTOR_IOU, Union, UnionRule
from conceptgauge.metrics.neurons.counting import Counts, count_overlaps
from conceptgauge.metrics.neurons.regions import MaskMetric, blocks_of, partners_of
from conceptgauge.metrics.top_examples import CONCEPTS_SHOWN, TopExamples, best_of
from conceptgauge.results import Outcome, Result
from conceptgauge.stats import UNIT, bootstrap_interval

_RIVALS = 8
"""In a resample, a unit chooses again among this many of its best concepts."""


class UnitIoU(MaskMetric):
    """How well the region where each unit is most active overlaps the masks of its best concept."""

    name: ClassVar[str] = "unit_iou"

    union: Union | None = None
    """Which images count in the union: `all`, `netdissect`, `lite` or `net2vec`. Default: `netdissect` for Broden,
    else `all`."""
    detector_iou: Annotated[float, Field(ge=0, lt=1)] = DETECTOR_IOU
    """A unit above this IoU is a detector."""
    baseline: bool = True
    """Also count with the masks shuffled among the images."""

    def _measure(self, run: Run, encoder: Encoder) -> Steps[Outcome]:
        source, size = run.data.mask_source, self._size(run)
        assert source is not None
        union: Any = self.union or source.default_union

        def strongest() -> Steps[Any]:
            return TopExamples(
                *(yield Pass(run.data, lambda batch: {"best": best_of(batch, encoder, "max")}, encoder.needs))["best"]
            )

        thresholds, top = yield from run.together([self._thresholds(run, encoder, run.data), strongest()])
        blocks, bootstrap = blocks_of(run)
        pairings = [(np.arange(len(blocks)), blocks)]
        if self.baseline and len(blocks) > 1:
            pairings.append((partners_of(run), blocks * 0))
        counts, *others = yield from count_overlaps(
            run.data, encoder, thresholds, size, UnionRule(union, source.categories), pairings
        )

        matrix = np.nan_to_num(counts.iou())
        concept, iou = _best_concepts(counts, matrix, bootstrap.weights)
        by_chance = np.nan_to_num(others[0].iou()) if others else None
        observed = self._summaries(concept, iou)
        chance = None if by_chance is None else self._summaries(by_chance.argmax(1)[None], by_chance.max(1)[None])
        labelled = bool(counts.labelled.any())
        meanings = {
            "mean_iou": (
                "The overlap between a unit's most active region and its best concept, averaged over units.",
                1,
            ),
            "detectors": (
                f"How many of the {encoder.count} units overlap some concept with an IoU above {self.detector_iou}.",
                encoder.count,
            ),
            "distinct_concepts": ("How many different concepts those detectors stand for.", min(matrix.shape)),
        }
        results = [
            Result.of(
                score,
                replace(
                    bootstrap.estimate(observed[score] if labelled else observed[score] * np.nan, bounds=(0, most)),
                    n=len(blocks),
                ),
                baseline=None if chance is None else chance[score][0],
                better="higher",
                meaning=meaning,
                undefined="No image has any labelled pixel.",
                no_baseline="The shuffled baseline is turned off, or there is only one image.",
            )
            for score, (meaning, most) in meanings.items()
        ]
        low, high = bootstrap_interval(iou, bootstrap.units, UNIT)
        table = pd.DataFrame(
            {
                "unit": encoder.names,
                "concept": _named(concept[0], iou[0], source.names),
                "category": _named(concept[0], iou[0], source.categories),
                "iou": iou[0],
                "low": low,
                "high": high,
                "baseline": np.nan if by_chance is None else by_chance.max(1),
                "detector": iou[0] > self.detector_iou,
                "threshold": thresholds,
            }
        )
        units, concepts = np.nonzero(matrix)
        overlapping = {
            "unit": np.array(encoder.names, object)[units],
            "concept": np.array(source.names, object)[concepts],
        }
        shown = [unit for unit in np.argsort(-iou[0], kind="stable")[:CONCEPTS_SHOWN].tolist() if iou[0, unit] > 0]
        return Outcome(
            results=results,
            table=table,
            extra_tables={
                "categories": self._by_category(source.categories, matrix, by_chance),
                "matrix": pd.DataFrame({**overlapping, "iou": matrix[units, concepts]}),
            },
            warnings=_warnings(counts, observed["detectors"][0], None if chance is None else chance["detectors"][0]),
            conventions={
                "union": union,
                "quantile": self.quantile,
                "mask_size": list(size),
                "enlarging": "bilinear, half-pixel centres",
                "detector_iou": self.detector_iou,
                "baseline": "masks shuffled among images",
            },
            exhibits={
                f"{encoder.names[unit]}: {source.names[concept[0, unit]]}, IoU {iou[0, unit]:.3f}": top.exhibits(
                    unit, threshold=float(thresholds[unit]), mask=int(concept[0, unit])
                )
                for unit in shown
            },
        )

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


def _best_concepts(counts: Counts, matrix: Array, weights: Array) -> tuple[Array, Array]:
    """draws x units: each unit's best concept and its IoU, under each row of block weights."""
    rivals = np.argsort(-matrix, axis=1, kind="stable")[:, :_RIVALS]
    concept, iou = np.empty((len(weights), len(matrix)), np.int64), np.empty((len(weights), len(matrix)))
    for units in np.array_split(np.arange(len(matrix)), -(-len(matrix) // 64)):
        values = np.nan_to_num(counts.resampled_iou(weights, units[:, None], rivals[units]), copy=False)
        concept[:, units], iou[:, units] = rivals[units, values.argmax(2)], values.max(2)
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
