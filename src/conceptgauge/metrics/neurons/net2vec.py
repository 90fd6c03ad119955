"""Net2Vec: a weighted sum of units for each concept (Fong and Vedaldi 2018)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from pydantic import PositiveFloat, PositiveInt
from scipy import optimize, sparse, special
from torch.nn.functional import adaptive_avg_pool2d

from conceptgauge.core import (
    Batch,
    Chance,
    ConceptSet,
    Context,
    Contribution,
    Dots,
    Encoder,
    Features,
    InputError,
    Outcome,
    Pass,
    Result,
    Rows,
    Steps,
    Sum,
    as_floats,
    interval,
    together,
)
from conceptgauge.data.masks import SampleMasks
from conceptgauge.engine.state import Spooled
from conceptgauge.errors import count_of, suggestion
from conceptgauge.metrics.neurons.counting import Pairing, count_overlaps
from conceptgauge.metrics.neurons.formulas import UnionRule, iou_from_counts
from conceptgauge.metrics.neurons.regions import MaskMetric, above, blocks_of, counted_pixels, partners_of
from conceptgauge.utilities.arrays import Array, as_array, defined_mean

_MOST_FIT_CELLS = 20_000
_MEANINGS = {
    "iou": "The overlap of a learnt sum of units with a concept, in held-out images that contain it.",
    "best_unit_iou": "The same for the best single unit; the gap shows how far concepts are spread over units.",
}
_CHART = Dots(
    label="concept",
    value="iou",
    axis="IoU",
    baseline_name="shuffled masks",
    other="best_unit_iou",
    other_name="best single unit",
    keep="highest",
)


@dataclass(frozen=True, eq=False)
class _Segmenters:
    """For each of the fitted `concepts`: its units' `weights`, followed by its bias, and its `best_unit`."""

    thresholds: Array
    concepts: Array
    weights: Array
    best_unit: Array

    def excess(self, row: int, maps: Array, is_firing: Array) -> Array:
        """2 x rows x columns: how far the weighted sum, and the best unit, are above their thresholds."""
        summed = np.tensordot(self.weights[row, :-1], is_firing, 1) + self.weights[row, -1]
        unit = self.best_unit[row]
        return np.stack([summed, maps[unit] - self.thresholds[unit]])


class Net2Vec(MaskMetric):
    """The IoU of a learnt sum of thresholded units with each concept, beside that of the best single unit.

    Both are fitted on fit_data and scored on the data, in the images that contain the concept. The weights come from
    class-balanced logistic regression on the layer's own grid, solved to convergence and with a bias; the original
    takes SGD steps on a loss without a logarithm, after enlarging.

    Examples:
        >>> report = cg.testing.toy_case().evaluate(cg.Net2Vec(quantile=0.9))
        >>> [result.score for result in report["net2vec"]]
        ['iou', 'best_unit_iou']
    """

    name: ClassVar[str] = "net2vec"

    targets: Sequence[str] | None = None
    """The mask concepts to fit. Default: all that are in enough images."""
    min_images: PositiveInt = 3
    """A concept must be in this many images of fit_data."""
    regularization: PositiveFloat = 1.0
    """The weight of half the squared norm against the summed loss."""

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        super().check_set(context, concept_set)
        masks = context.data.mask_source
        fit_masks = context.require.fit_data(self.name).mask_source
        if masks is None or fit_masks is None or list(masks.names) != list(fit_masks.names):
            raise InputError(f"{self.name} needs masks in fit_data, with the same concept names as the data's.")
        context.require.fit_data(self.name).check_masks()
        for target in self.targets or ():
            if target not in masks.names:
                raise InputError(f"{self.name}: there is no mask concept {target!r}. {suggestion(target, masks.names)}")

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        masks = context.data.mask_source
        assert masks is not None
        segmenters = yield from self._fit(context, encoder, masks.names, masks.categories)
        yield Pass(context.data, lambda _: {}, encoder.needs, keep=True)  # finds the copies, which share a block
        blocks, bootstrap = blocks_of(context)
        totals, images = yield from self._count(context, encoder, segmenters, blocks)
        shared, active, labelled = (np.tensordot(bootstrap.weights, total, 1) for total in totals)
        draws = iou_from_counts(shared, active, labelled)
        true_draws = draws[:, 0]  # resamples x (sum, best unit) x concepts
        shuffled = draws[:, 1]
        blocks_with_masks = np.asarray(totals[2, :, 0, 0].any(1))

        results = []
        for way, (score, meaning) in enumerate(_MEANINGS.items()):
            estimate = bootstrap.estimate(
                defined_mean(true_draws[:, way], axis=1), bounds=(0, 1), among=blocks_with_masks
            )
            chance = Chance.from_resamples(defined_mean(shuffled[:, way], axis=1), bootstrap.units, bounds=(0, 1))
            result = Result.of(
                score,
                replace(estimate, n=len(context.data)),
                baseline=chance if len(context.data) > 1 else None,
                better="higher",
                meaning=meaning,
                undefined=f"No concept is both in {self.min_images} images of fit_data and in the data.",
            )
            results.append(result)

        low, high = interval(true_draws[:, 0], np.minimum(images, bootstrap.units), bounds=(0, 1))
        chance_low, chance_high = interval(shuffled[:, 0], np.minimum(images, bootstrap.units), bounds=(0, 1))
        table = {
            "concept": [masks.names[concept] for concept in segmenters.concepts],
            "iou": true_draws[0, 0],
            "low": low,
            "high": high,
            "baseline": shuffled[0, 0],
            "baseline_low": chance_low,
            "baseline_high": chance_high,
            "best_unit": [encoder.names[unit] for unit in segmenters.best_unit],
            "best_unit_iou": true_draws[0, 1],
            "n": images,
        }
        warnings = context.overlap_warnings()
        if unscored := len(self.targets or masks.names) - int((images > 0).sum()):
            warnings.append(
                f"Left out {count_of(unscored, 'concept')} found in under {self.min_images} images of fit_data, "
                "or in none of the data."
            )
        return Outcome(
            title="Net2Vec",
            results=results,
            table=pd.DataFrame(table),
            charts=[_CHART],
            warnings=warnings,
            conventions={
                "union": "net2vec",
                "quantile": self.quantile,
                "mask_size": list(self._size(context)),
                "fit": "balanced logistic regression",
                "baseline": "masks shuffled among images",
            },
        )

    def _fit(
        self, context: Context, encoder: Encoder, names: Sequence[str], categories: Sequence[str]
    ) -> Steps[_Segmenters]:
        data = context.require.fit_data(self.name)
        thresholds = yield from self._thresholds(context, encoder, data)
        one_block = Pairing(np.arange(len(data)), np.zeros(len(data), np.int64))
        rule = UnionRule("net2vec", categories)
        parts: list[Steps[Any]] = [
            count_overlaps(data, encoder, thresholds, self._size(context), rule, [one_block]),
            self._fit_sums(context, encoder, thresholds, names),
        ]
        (counts,), (concepts, weights) = yield from together(parts)
        return _Segmenters(thresholds, concepts, weights, np.nan_to_num(counts.iou()).argmax(0)[concepts])

    def _fit_sums(
        self, context: Context, encoder: Encoder, thresholds: Array, names: Sequence[str]
    ) -> Steps[tuple[Array, Array]]:
        """The concepts that can be fitted, and for each its weights followed by its bias."""
        data = context.require.fit_data(self.name)
        size = self._size(context)
        grid = encoder.layer.grid
        assert grid is not None
        cells = grid[0] * grid[1]

        def update(batch: Batch) -> dict[str, Contribution]:
            is_firing = torch.as_tensor(as_array(encoder.maps(batch)) > thresholds[:, None, None])
            is_present = np.zeros((len(batch.samples), len(names)), bool)
            cover = torch.zeros(len(batch.samples), len(names), cells)
            counted = torch.ones(len(batch.samples), cells, 1)
            for row, masks in enumerate(batch.extra):
                if masks.void is not None:
                    is_counted = torch.from_numpy(~masks.void)[None]
                    counted[row, :, 0] = adaptive_avg_pool2d(is_counted.float(), grid).flatten()
                if len(masks.concepts):
                    is_present[row, masks.concepts] = masks.planes.any((1, 2))
                    cover[row, masks.concepts] = adaptive_avg_pool2d(
                        torch.from_numpy(masks.planes).float(), grid
                    ).flatten(1)
            return {
                "firing": Spooled(Features(is_firing.flatten(2).transpose(1, 2))),
                "cover": Spooled(Features(cover, torch.from_numpy(is_present))),  # only of the present concepts
                "counted": Spooled(Features(counted)),
                "present": Rows(is_present),
            }

        def load(samples: Array) -> list[SampleMasks]:
            return [data.masks_at(sample, size) for sample in samples.tolist()]

        state = yield Pass(data, update, encoder.needs, load=load)
        is_present = state["present"]
        concepts = np.flatnonzero(np.isin(names, self.targets or names) & (is_present.sum(0) >= self.min_images))
        weights = np.zeros((len(concepts), encoder.count + 1))
        most_images = max(_MOST_FIT_CELLS // cells, self.min_images)
        for row in context.work.split("Fitting Net2Vec", range(len(concepts)), totals=[weights]):
            concept = int(concepts[row])
            containing = np.flatnonzero(is_present[:, concept])
            samples = context.random("net2vec", concept).permutation(containing)[:most_images].tolist()
            firing = [state["firing"].get(sample).cpu().numpy() for sample in samples]
            cover = [state["cover"].get(sample).cpu().numpy()[is_present[sample, :concept].sum()] for sample in samples]
            counted = np.concatenate([state["counted"].get(sample).cpu().numpy()[:, 0] for sample in samples])
            weights[row] = fit_weights(np.concatenate(firing), np.concatenate(cover), self.regularization, counted)
        return concepts, weights

    def _count(
        self, context: Context, encoder: Encoder, segmenters: _Segmenters, blocks: Array
    ) -> Steps[tuple[Array, Array]]:
        """The pixel counts, and how many images have each concept.

        The counts are (shared, active, labelled) x blocks x (true, shuffled masks) x (sum, best unit) x concepts.
        """
        data = context.data
        size = self._size(context)
        partners = partners_of(context)
        row_of = {concept: row for row, concept in enumerate(segmenters.concepts.tolist())}

        def update(batch: Batch) -> dict[str, Sum]:
            totals = np.zeros((3, blocks.max() + 1, 2, 2, len(row_of)), np.int64)
            images = np.zeros(len(row_of), np.int64)
            for sample, maps, both_masks in zip(
                batch.samples, as_floats(encoder.maps(batch)), batch.extra, strict=True
            ):
                is_firing = maps > segmenters.thresholds[:, None, None]
                for is_shuffled, masks in enumerate(both_masks):
                    for concept, plane in zip(masks.concepts.tolist(), masks.planes, strict=True):
                        if concept not in row_of or not plane.any():
                            continue
                        row = row_of[concept]
                        regions = above(torch.from_numpy(segmenters.excess(row, maps, is_firing)), size).numpy() > 0
                        regions &= counted_pixels(masks, size).ravel()
                        shared = (regions & plane.ravel()).sum(1)
                        totals[:, blocks[sample], is_shuffled, :, row] += [shared, regions.sum(1), [plane.sum()] * 2]
                        images[row] += not is_shuffled
            return {"totals": Sum(totals), "images": Sum(images)}

        def load(samples: Array) -> list[tuple[SampleMasks, SampleMasks]]:
            return [
                (data.masks_at(sample, size), data.masks_at(int(partners[sample]), size)) for sample in samples.tolist()
            ]

        state = yield Pass(data, update, encoder.needs, load=load)
        return state["totals"], state["images"]


def fit_weights(firing: Array, cover: Array, regularization: float, counted: Array | float = 1.0) -> Array:
    """Logistic regression from cells x units of 0 and 1 to the share of each cell that the concept covers.

    `counted` is the share of each cell that is not void.
    """
    design = sparse.csr_array(np.column_stack([firing, np.ones(len(firing), bool)])).astype(np.float64)
    background = 1 - cover.mean(dtype=np.float64) / np.mean(counted, dtype=np.float64)
    inside = cover * background if background > 0 else cover
    outside = (counted - cover) * (1 - background)
    penalty = np.append(np.full(firing.shape[1], regularization), 1e-3)

    def loss_and_gradient(weights: Array) -> tuple[float, Array]:
        scores = design @ weights
        loss = inside @ np.logaddexp(0, -scores) + outside @ np.logaddexp(0, scores) + penalty @ weights**2 / 2
        return loss, design.T @ ((inside + outside) * special.expit(scores) - inside) + penalty * weights

    optimum: Array = optimize.minimize(loss_and_gradient, np.zeros(design.shape[1]), jac=True, method="L-BFGS-B").x
    return optimum
