"""Network Dissection: each unit's IoU with each concept (Bau et al. 2017)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar

import pandas as pd
import torch
from pydantic import Field
from torch import Tensor

from conceptgauge.core import (
    Batch,
    Chance,
    Context,
    Curves,
    Dots,
    Encoder,
    Exhibit,
    Outcome,
    Resamples,
    Score,
    Steps,
    table_of,
    together,
)
from conceptgauge.errors import count_of
from conceptgauge.metrics.localisation.peaks import strongest_images
from conceptgauge.metrics.neurons.mask_batches import MaskReader, Pairing
from conceptgauge.metrics.neurons.regions import (
    Counts,
    MaskMetric,
    Union,
    UnionRule,
    against_shuffled,
    as_chance,
    count_overlaps,
    iou,
)
from conceptgauge.protocol.strongest_samples import CONCEPTS_SHOWN, SAMPLES_SHOWN
from conceptgauge.utilities.arrays import as_array
from conceptgauge.utilities.tensors import blocks, on_device, sums_by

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
    detector_iou: Annotated[float, Field(ge=0, lt=1)] = 0.04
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
        pairings = [Pairing.of(context, is_shuffled=False)]
        if self.baseline and encoder.needs_chance and len(data) > 1:
            pairings.append(Pairing.of(context, is_shuffled=True, most_blocks=_SHUFFLED_BLOCKS))
        rule = UnionRule(union, masks.categories, context.device)
        reader = context.work.remembered(("masks", size, len(pairings)), lambda: MaskReader(data, size, pairings))
        counts = yield from count_overlaps(reader, encoder, thresholds, rule)

        found = Dissection(counts[0], pairings[0].resamples(context), encoder.names, self.detector_iou)
        by_category = {"category": sorted(set(masks.categories)), **found.by_category(masks.categories)}
        scores = self._scores(found, images=len(data))
        detectors_by_chance = 0
        units_chance = Chance(level=torch.nan)
        if len(pairings) > 1:
            resamples = pairings[1].resamples(context)
            shuffled = Dissection(counts[1], resamples, encoder.names, self.detector_iou)
            by_category |= shuffled.by_category(masks.categories, "baseline_")
            scores = [against_shuffled(score, shuffled.summaries[score.name], resamples) for score in scores]
            detectors_by_chance = int(shuffled.summaries["detectors"][0])
            units_chance = as_chance(shuffled.score)

        exhibits = {}
        for unit in (-found.score.value).argsort(kind="stable")[:CONCEPTS_SHOWN].tolist():
            if (concept := found.concepts[unit]) >= 0:
                title = f"{encoder.names[unit]}: {masks.names[concept]}, IoU {found.score.value[unit]:.3f}"
                exhibits[title] = _exhibits(strongest, unit, float(thresholds[unit]), concept)
        return Outcome(
            title="Unit IoU",
            scores=scores,
            columns={
                "unit": encoder.names,
                "concept": found.named(masks.names),
                "category": found.named(masks.categories),
                "iou": replace(found.score, chance=units_chance),
                "detector": found.score.value > self.detector_iou,
                "threshold": thresholds,
            },
            extra_tables={"categories": table_of(by_category), "matrix": found.pairs(encoder.names, masks.names)},
            charts=_CHARTS,
            rank_by={"matrix": "iou"},
            warnings=_warnings(found, detectors_by_chance),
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
                "note": "The best units on the images where they peak highest, with that peak below. "
                "A unit's card ranks its images by its score instead.",
            },
        )

    def _scores(self, found: "Dissection", images: int) -> list[Score]:
        units, concepts = found.matrix.shape
        highest = {"mean_iou": 1, "detectors": units, "distinct_concepts": min(units, concepts)}
        meanings = {
            "mean_iou": "The overlap between a unit's most active region and its best concept, averaged over units.",
            "detectors": f"How many of the {units} units overlap some concept with an IoU above {self.detector_iou}.",
            "distinct_concepts": "How many different concepts those detectors stand for.",
        }
        return [
            Score(
                name,
                torch.where(found.counts.labelled[:, :-1].any(), draws, torch.nan),
                replace(found.score.sampling, n=images),
                bounds=(0, highest[name]),
                better="higher",
                meaning=meanings[name],
                undefined="No image has any labelled pixel.",
                no_baseline="The shuffled baseline is turned off, or there is only one image.",
            )
            for name, draws in found.summaries.items()
        ]


class Dissection:
    """Each unit's best concept, chosen again under each resample of the blocks.

    Attributes:
        matrix: units x concepts of IoU.
        score: Each unit's IoU with its best concept.
        concepts: Each unit's best concept; -1 if it overlaps none.
        summaries: The draws of the metric's results.
    """

    def __init__(self, counts: Counts, resamples: Resamples, units: Sequence[str], detector_iou: float) -> None:
        self.counts = counts
        self.matrix = counts.matrix().nan_to_num_()
        best_iou, best = self._best_concepts(resamples)
        self.score = Score(
            "iou", best_iou, resamples.among(), for_each=units, bounds=(0, 1), better="higher", meaning=""
        )
        self.concepts: list[int] = best[0].where(best_iou[0] > 0, -1).tolist()
        detectors = detectors_by_concept(best, best_iou > detector_iou, self.matrix.shape[1])
        self._detectors = detectors[0]
        self.summaries = {
            "mean_iou": best_iou.mean(1),
            "detectors": detectors.sum(1),
            "distinct_concepts": (detectors > 0).sum(1),
        }

    def named(self, names: Sequence[str]) -> list[str | None]:
        """For each unit, its best concept's entry in `names`."""
        return [names[concept] if concept >= 0 else None for concept in self.concepts]

    def by_category(self, categories: Sequence[str], prefix: str = "") -> dict[str, Tensor]:
        """Columns with a row for each category, in alphabetical order."""
        names = sorted(set(categories))
        category_of = on_device(list(map(names.index, categories)), self.matrix.device)
        return {
            f"{prefix}detectors": sums_by(category_of, self._detectors, len(names)),
            f"{prefix}distinct_concepts": sums_by(category_of, self._detectors.sign(), len(names)),
        }

    def pairs(self, unit_names: Sequence[str], concept_names: Sequence[str]) -> pd.DataFrame:
        """A row for each unit and concept that overlap."""
        matrix = as_array(self.matrix)
        units, concepts = matrix.nonzero()
        names = {"unit": pd.Index(unit_names)[units], "concept": pd.Index(concept_names)[concepts]}
        return pd.DataFrame({**names, "iou": matrix[units, concepts]})

    def _best_concepts(self, resamples: Resamples) -> tuple[Tensor, Tensor]:
        """draws x units: the highest IoU, and the concept that has it."""
        counts, device = self.counts, self.matrix.device
        highest, best = [], []
        values_each = len(resamples.weights) * _RIVALS * 8  # the formula holds about eight tensors of that size
        for part in blocks(len(self.matrix), values_each, device):
            units = torch.arange(part.start, part.stop, device=device)[:, None]
            rivals = self.matrix[part].argsort(dim=1, descending=True, stable=True)[:, :_RIVALS]
            shared = resamples.sums(counts.shared[:, rivals, units])
            active = resamples.sums(counts.active[:, counts.rule.column_of[rivals], units])
            labelled = resamples.sums(counts.labelled[:, rivals])
            values, places = iou(shared, active, labelled).nan_to_num_().max(2)
            highest.append(values)
            best.append(rivals.T.gather(0, places))
        return torch.cat(highest, dim=1), torch.cat(best, dim=1)


def detectors_by_concept(best: Tensor, is_detector: Tensor, concepts: int) -> Tensor:
    """draws x concepts: how many units detect each, from draws x units of their `best` concepts."""
    return best.new_zeros(len(best), concepts).scatter_add_(1, best, is_detector.long())


def _strongest_images(context: Context, encoder: Encoder) -> Steps[Any]:
    """The samples in which each unit peaks highest, those peaks, and the maps. Each starts rank x units."""

    def peaks(batch: Batch) -> tuple[Tensor, Tensor]:
        return encoder.responses(batch).pooled("max"), encoder.maps(batch)

    return strongest_images(context, encoder, SAMPLES_SHOWN, peaks)


def _exhibits(strongest: Sequence[Tensor], unit: int, threshold: float, concept: int) -> list[Exhibit]:
    samples, peaks, maps = (as_array(part[:, unit]) for part in strongest)
    return [
        Exhibit(sample=sample, caption=f"{peak:.3g}", heat=heat, threshold=threshold, mask=concept)
        for sample, peak, heat in zip(samples.tolist(), peaks, maps, strict=True)
    ]


def _warnings(found: Dissection, by_chance: int) -> list[str]:
    warnings = []
    detectors = int(found.summaries["detectors"][0])
    if by_chance and by_chance >= detectors / 2:
        warnings.append(
            f"With shuffled masks there are still {count_of(by_chance, 'detector')}, against {detectors}: many may be "
            "chance overlaps. Use more images, or compare each unit with its baseline."
        )
    areas = found.counts.active.sum(0)[found.counts.rule.column_of[:-1]]
    if silent := int((~areas.any(0)).sum()):
        warnings.append(
            f"{count_of(silent, 'unit')} never rose above the threshold in a counted image, which gives IoU 0."
        )
    return warnings
