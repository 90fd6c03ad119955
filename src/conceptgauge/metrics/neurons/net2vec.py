"""Net2Vec: a weighted sum of units for each concept (Fong and Vedaldi 2018)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from pydantic import PositiveFloat, PositiveInt
from scipy import optimize, sparse, special
from torch.nn.functional import adaptive_avg_pool2d

from conceptgauge.arrays import Array, defined_mean
from conceptgauge.concepts.base import ConceptSet
from conceptgauge.concepts.encoder import Encoder
from conceptgauge.engine.passes import Batch, Pass, Steps
from conceptgauge.engine.run import Run
from conceptgauge.engine.state import Contribution, Rows, Spooled, Sum
from conceptgauge.errors import InputError, count_of, suggestion
from conceptgauge.functional.iou import UnionRule, iou_from_counts
from conceptgauge.metrics.neurons.counting import count_overlaps
from conceptgauge.metrics.neurons.regions import MaskMetric, above, blocks_of, partners_of
from conceptgauge.models.layout import Features
from conceptgauge.results import Outcome, Result
from conceptgauge.stats import UNIT, bootstrap_interval

_MOST_FIT_CELLS = 20_000


class Net2Vec(MaskMetric):
    """The IoU of a learnt sum of thresholded units with each concept, beside that of the best single unit.

    Both are fitted on fit_data and scored on the data, in the images that contain the concept. The weights come from
    class-balanced logistic regression on the layer's own grid, solved to convergence and with a bias; the original
    takes SGD steps on a loss without a logarithm, after enlarging.
    """

    name: ClassVar[str] = "net2vec"

    targets: Sequence[str] | None = None
    """The mask concepts to fit. Default: all that are in enough images."""
    min_images: PositiveInt = 3
    """A concept must be in this many images of fit_data."""
    regularization: PositiveFloat = 1.0
    """The weight of half the squared norm against the summed loss."""

    def _check_set(self, run: Run, concept_set: ConceptSet) -> None:
        super()._check_set(run, concept_set)
        own, other = run.data.mask_source, run.require_fit_data(self.name).mask_source
        if own is None or other is None or list(own.names) != list(other.names):
            raise InputError(f"{self.name} needs masks in fit_data, with the same concept names as the data's.")
        for target in self.targets or ():
            if target not in own.names:
                raise InputError(f"{self.name}: there is no mask concept {target!r}. {suggestion(target, own.names)}")

    def _measure(self, run: Run, encoder: Encoder) -> Steps[Outcome]:
        fit_data, size, source = run.require_fit_data(self.name), self._size(run), run.data.mask_source
        assert source is not None
        thresholds = yield from self._thresholds(run, encoder, fit_data)
        whole = [(np.arange(len(fit_data)), np.zeros(len(fit_data), np.int64))]
        parts: list[Steps[Any]] = [
            count_overlaps(fit_data, encoder, thresholds, size, UnionRule("net2vec", source.categories), whole),
            self._fit(run, encoder, thresholds, source.names),
        ]
        (counts,), (concepts, weights) = yield from run.together(parts)
        best_unit = np.nan_to_num(counts.iou()).argmax(0)[concepts]
        blocks, bootstrap = blocks_of(run)
        totals, images = yield from self._count(run, encoder, thresholds, concepts, weights, best_unit, blocks)
        draws = iou_from_counts(*np.tensordot(bootstrap.weights, totals, (1, 1)).transpose(1, 0, 2, 3, 4))
        among = np.asarray(totals[2, :, 0, 0].any(1))
        meanings = {
            "iou": "The overlap of a learnt sum of units with a concept, in held-out images that contain it.",
            "best_unit_iou": "The same for the best single unit; the gap shows how far concepts are spread over units.",
        }
        results = [
            Result.of(
                score,
                replace(
                    bootstrap.estimate(defined_mean(draws[:, 0, way], axis=1), bounds=UNIT, among=among), n=len(blocks)
                ),
                baseline=float(defined_mean(draws[0, 1, way])) if len(blocks) > 1 else None,
                better="higher",
                meaning=meaning,
                undefined=f"No concept is both in {self.min_images} images of fit_data and in the data.",
            )
            for way, (score, meaning) in enumerate(meanings.items())
        ]
        low, high = bootstrap_interval(draws[:, 0, 0], np.minimum(images, bootstrap.units), UNIT)
        table = pd.DataFrame(
            {
                "concept": [source.names[concept] for concept in concepts],
                "iou": draws[0, 0, 0],
                "low": low,
                "high": high,
            }
        )
        table = table.assign(
            baseline=draws[0, 1, 0],
            best_unit=[encoder.names[unit] for unit in best_unit],
            best_unit_iou=draws[0, 0, 1],
            n=images,
        )
        unscored = len(self.targets or source.names) - int((images > 0).sum())
        note = (
            f"Left out {count_of(unscored, 'concept')} found in under {self.min_images} images of fit_data, "
            "or in none of the data."
        )
        conventions = {
            "union": "net2vec",
            "quantile": self.quantile,
            "mask_size": list(size),
            "fit": "balanced logistic regression",
        }
        return Outcome(
            results=results,
            table=table,
            warnings=[*run.overlap_warnings(), *([note] if unscored else [])],
            conventions=conventions | {"baseline": "masks shuffled among images"},
        )

    def _fit(self, run: Run, encoder: Encoder, thresholds: Array, names: Sequence[str]) -> Steps[tuple[Array, Array]]:
        """The concepts that can be fitted, and for each its weights followed by its bias."""
        data, size = run.require_fit_data(self.name), self._size(run)
        columns, rows = run.network.layout(encoder.site).grid_xy

        def update(batch: Batch) -> dict[str, Contribution]:
            firing = torch.as_tensor(_firing(encoder.maps(batch.trace), thresholds)).flatten(2).transpose(1, 2)
            present = np.zeros((len(firing), len(names)), bool)
            cover = torch.zeros(len(firing), len(names), rows * columns)
            for row, masks in enumerate(batch.extra):
                present[row, masks.concepts] = masks.planes.any((1, 2))
                if len(masks.concepts):
                    cover[row, masks.concepts] = adaptive_avg_pool2d(
                        torch.from_numpy(masks.planes).float(), (rows, columns)
                    ).flatten(1)
            return {
                "firing": Spooled(Features(firing)),
                "cover": Spooled(Features(cover, torch.from_numpy(present))),
                "present": Rows(present),
            }

        state = yield Pass(
            data, update, encoder.needs, load=lambda samples: [data.masks_at(int(s), size) for s in samples]
        )
        present = state["present"]
        wanted = np.isin(names, self.targets or names)
        concepts = np.flatnonzero(wanted & (present.sum(0) >= self.min_images))
        weights = np.zeros((len(concepts), encoder.count + 1))
        with run.progress.bar("Fitting Net2Vec", len(concepts)) as advance:
            for row, concept in enumerate(concepts.tolist()):
                samples = run.random("net2vec", concept).permutation(np.flatnonzero(present[:, concept]))
                samples = samples[: max(_MOST_FIT_CELLS // (rows * columns), self.min_images)].tolist()
                firing = np.concatenate([state["firing"].get(sample) for sample in samples])
                cover = np.concatenate(
                    [state["cover"].get(sample)[present[sample, :concept].sum()] for sample in samples]
                )
                weights[row] = fit_weights(firing, cover, self.regularization)
                advance(1)
        return concepts, weights

    def _count(
        self,
        run: Run,
        encoder: Encoder,
        thresholds: Array,
        concepts: Array,
        weights: Array,
        best_unit: Array,
        blocks: Array,
    ) -> Steps[tuple[Array, Array]]:
        """(shared, active, labelled) x blocks x (true, shuffled) x (sum, unit) x concepts; and images for each
        concept."""
        data, size, partners = run.data, self._size(run), partners_of(run)
        row_of = {concept: row for row, concept in enumerate(concepts.tolist())}

        def update(batch: Batch) -> dict[str, Sum]:
            maps = encoder.maps(batch.trace).cpu().double().numpy()
            firing = maps > thresholds[:, None, None]
            totals, images = (
                np.zeros((3, blocks.max() + 1, 2, 2, len(concepts)), np.int64),
                np.zeros(len(concepts), np.int64),
            )
            for row, (sample, both) in enumerate(zip(batch.samples, batch.extra, strict=True)):
                for pairing, masks in enumerate(both):
                    for concept, plane in zip(masks.concepts.tolist(), masks.planes, strict=True):
                        if (own := row_of.get(concept)) is None or not plane.any():
                            continue
                        summed = np.tensordot(weights[own, :-1], firing[row], 1) + weights[own, -1]
                        excess = np.stack([summed, maps[row, best_unit[own]] - thresholds[best_unit[own]]])
                        regions = above(torch.from_numpy(excess), size).numpy() > 0
                        totals[:, blocks[sample], pairing, :, own] += [
                            (regions & plane.ravel()).sum(1),
                            regions.sum(1),
                            [plane.sum()] * 2,
                        ]
                        images[own] += pairing == 0
            return {"totals": Sum(totals), "images": Sum(images)}

        def load(samples: Array) -> list[Any]:
            return [
                (data.masks_at(int(sample), size), data.masks_at(int(partners[sample]), size)) for sample in samples
            ]

        state = yield Pass(data, update, encoder.needs, load=load)
        return state["totals"], state["images"]


def _firing(maps: torch.Tensor, thresholds: Array) -> Array:
    return np.asarray(maps.cpu().numpy() > thresholds[:, None, None])


def fit_weights(firing: Array, cover: Array, regularization: float) -> Array:
    """Logistic regression from cells x units of 0 and 1 to the share of each cell that the concept covers."""
    design = sparse.csr_array(np.column_stack([firing, np.ones(len(firing), bool)])).astype(np.float64)
    background = 1 - cover.mean(dtype=np.float64)
    inside, outside = (cover * background, (1 - cover) * (1 - background)) if background > 0 else (cover, cover * 0)
    penalty = np.append(np.full(firing.shape[1], regularization), 1e-3)

    def loss_and_gradient(weights: Array) -> tuple[float, Array]:
        scores = design @ weights
        loss = inside @ np.logaddexp(0, -scores) + outside @ np.logaddexp(0, scores) + penalty @ weights**2 / 2
        return loss, design.T @ ((inside + outside) * special.expit(scores) - inside) + penalty * weights

    found: Array = optimize.minimize(loss_and_gradient, np.zeros(design.shape[1]), jac=True, method="L-BFGS-B").x
    return found
