"""Net2Vec: a weighted sum of units for each concept (Fong and Vedaldi 2018)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import torch
from pydantic import PositiveFloat
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d
from torch.nn.utils.rnn import pad_sequence

from conceptgauge.core import (
    Batch,
    ConceptSet,
    Context,
    Contribution,
    Dots,
    Encoder,
    Features,
    InputError,
    Outcome,
    Pass,
    Rows,
    Sampling,
    Score,
    State,
    Steps,
    Sum,
    exact,
    together,
)
from conceptgauge.engine.state import Spooled
from conceptgauge.errors import count_of, suggestion
from conceptgauge.metrics.neurons.mask_batches import WHOLE, MaskBatch, MaskReader, Pairing
from conceptgauge.metrics.neurons.regions import (
    MaskMetric,
    UnionRule,
    against_shuffled,
    as_chance,
    count_overlaps,
    iou,
    overlaps,
)
from conceptgauge.protocol.fitting import fit_logistic
from conceptgauge.utilities.arrays import Array
from conceptgauge.utilities.options import Count
from conceptgauge.utilities.tensors import blocks, on_device, sums_by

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
    """The fitted `concepts`; and for every concept its units' `weights`, followed by its bias, and its `best_unit`.

    With maps A and thresholds T, a concept's region is where sum_k w_k [A_k > T_k] + b is above 0, once enlarged.
    """

    thresholds: Tensor
    concepts: list[int]
    weights: Tensor
    best_unit: Tensor

    def pixels(self, maps: Tensor, masks: MaskBatch, chosen: Tensor) -> Tensor:
        """The `chosen` masks x (shared, active, labelled) x (the sum's region, the best unit's region)."""
        images, concepts = masks.images[chosen], masks.concepts[chosen]
        weights, units = self.weights[concepts], self.best_unit[concepts]
        is_firing = (maps > self.thresholds[:, None, None]).contiguous()
        sums = weights.new_empty(len(chosen), *maps.shape[2:])
        for part in blocks(len(chosen), maps[0].numel(), maps.device):
            firing = exact(is_firing.index_select(0, images[part]))
            sums[part] = torch.einsum("mk,mkrc->mrc", weights[part, :-1], firing)
        # Each mask is an image of its own, with two maps, and two planes: the mask, and all that is not void.
        both_maps = torch.stack([sums, exact(maps[images, units])], dim=1)
        thresholds = torch.stack([-weights[:, -1], self.thresholds[units]], dim=1)
        planes = masks.planes.index_select(0, torch.stack([chosen, masks.wholes[chosen]], dim=1).flatten())
        owners = torch.arange(len(planes), device=maps.device) // 2
        shared_and_active = overlaps(both_maps, thresholds, planes, owners).view(-1, 2, 2)
        return torch.cat([shared_and_active, masks.areas[chosen, None, None].expand(-1, 1, 2)], dim=1)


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
    uses_fit_data: ClassVar[bool] = True

    targets: Sequence[str] | None = None
    """The mask concepts to fit. Default: all that are in enough images."""
    min_images: Count = 3
    """A concept must be in this many images of fit_data."""
    regularization: PositiveFloat = 1.0
    """The weight of half the squared norm against the summed loss."""

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        super().check_set(context, concept_set)
        fit_data = context.require.fit_data(self.name)
        masks, fit_masks = context.data.mask_source, fit_data.mask_source
        if masks is None or fit_masks is None or list(masks.names) != list(fit_masks.names):
            raise InputError(f"{self.name} needs masks in fit_data, with the same concept names as the data's.")
        fit_data.check_masks()
        for target in self.targets or ():
            if target not in masks.names:
                raise InputError(f"{self.name}: there is no mask concept {target!r}. {suggestion(target, masks.names)}")

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        masks = context.data.mask_source
        assert masks is not None
        segmenters = yield from self._fit(context, encoder, masks.names, masks.categories)
        yield Pass(context.data, lambda _: {}, encoder.needs, keep=True)  # finds the copies, which share a block
        pairings = [Pairing.of(context, is_shuffled=False), Pairing.of(context, is_shuffled=True)]
        pixels, images = yield from _count(MaskReader(context.data, self._size(context), pairings), encoder, segmenters)

        resamples = pairings[0].resamples(context)
        block_count = resamples.bootstrap.units
        # Each is resamples x concepts x (the sum, the best unit).
        draws, shuffled = (iou(*resamples.sums(own).unbind(2)) for own in pixels.split(block_count))
        images = images[:block_count]
        scores = []
        for way, (name, meaning) in enumerate(_MEANINGS.items()):
            score = Score(
                name,
                draws[..., way].nanmean(1),
                replace(resamples.among(images.any(1)), n=len(context.data)),
                bounds=(0, 1),
                better="higher",
                meaning=meaning,
                undefined=f"No concept is both in {self.min_images} images of fit_data and in the data.",
            )
            if len(context.data) > 1:
                score = against_shuffled(score, shuffled[..., way].nanmean(1), resamples)
            scores.append(score)

        names = [masks.names[concept] for concept in segmenters.concepts]
        n = images.sum(0).cpu().numpy()
        sampling = Sampling(resamples.among(images > 0).units, n)
        of_each = replace(scores[0], draws=draws[..., 0], sampling=sampling, for_each=names)
        warnings = []
        if unscored := len(self.targets or masks.names) - int((n > 0).sum()):
            warnings.append(
                f"Left out {count_of(unscored, 'concept')} found in under {self.min_images} images of fit_data, "
                "or in none of the data."
            )
        return Outcome(
            title="Net2Vec",
            scores=scores,
            columns={
                "concept": names,
                "iou": replace(of_each, chance=as_chance(replace(of_each, draws=shuffled[..., 0]))),
                "best_unit": [encoder.names[unit] for unit in segmenters.best_unit[segmenters.concepts].tolist()],
                "best_unit_iou": draws[0, :, 1],
                "n": n,
            },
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
        reader = MaskReader(data, self._size(context), [Pairing(range(len(data)), blocks=[0] * len(data))])
        parts: list[Steps[Any]] = [
            count_overlaps(reader, encoder, thresholds, UnionRule("net2vec", categories, context.device)),
            _cells(reader, encoder, thresholds, len(names)),
        ]
        (counts,), state = yield from together(parts)
        is_present = state["present"]
        wanted = set(self.targets or names)
        frequent = (is_present.sum(0) >= self.min_images).nonzero()[0].tolist()
        concepts = [concept for concept in frequent if names[concept] in wanted]
        weights = thresholds.new_zeros(len(names), encoder.count + 1)
        most_images = max(_MOST_FIT_CELLS // len(state["firing"].get(0)), self.min_images)
        for concept in context.work.split("Fitting Net2Vec", concepts, totals=[weights]):
            containing = is_present[:, concept].nonzero()[0]
            samples = context.random("net2vec", concept).permutation(containing)[:most_images].tolist()
            firing = torch.cat([state["firing"].get(sample) for sample in samples])
            places = is_present[samples, : concept + 1].sum(1).tolist()
            covers = [state["covers"].get(sample) for sample in samples]
            cover = torch.cat([own[place] for own, place in zip(covers, places, strict=True)])
            weights[concept] = fit_weights(firing, cover, self.regularization, torch.cat([own[0] for own in covers]))
        return _Segmenters(thresholds, concepts, weights, counts.matrix().nan_to_num().argmax(0))


def _cells(reader: MaskReader, encoder: Encoder, thresholds: Tensor, concept_count: int) -> Steps[State]:
    """By sample: which concepts are `present`, cells x units of `firing`, and how much of each cell a mask `covers`.

    The first mask is of all that is not void, and those of the present concepts follow.
    """

    def load(samples: Array) -> tuple[Tensor, Tensor]:
        masks = reader(samples)
        is_present = torch.zeros(len(samples), concept_count + 1, dtype=torch.bool)
        is_present[masks.images, masks.concepts] = True
        by_image = masks.planes.split(is_present.sum(1).tolist())
        covers = [adaptive_avg_pool2d(planes.float(), encoder.layer.grid).flatten(1) for planes in by_image]
        return is_present[:, :WHOLE], pad_sequence(covers, batch_first=True)

    def update(batch: Batch) -> dict[str, Contribution]:
        is_present, covers = batch.extra
        is_firing = encoder.maps(batch).flatten(2).mT > thresholds
        return {
            "present": Rows(is_present),
            "firing": Spooled(Features(is_firing)),
            "covers": Spooled(Features(covers)),
        }

    state: State = yield Pass(reader.data, update, encoder.needs, load=load)
    return state


def _count(reader: MaskReader, encoder: Encoder, segmenters: _Segmenters) -> Steps[tuple[Tensor, Tensor]]:
    """blocks x fitted concepts: the segmenters' pixel counts, and how many images have the concept."""
    device = segmenters.weights.device
    fitted = on_device(segmenters.concepts, device, torch.int64)
    shape = (sum(reader.block_counts), len(segmenters.weights))

    def update(batch: Batch) -> dict[str, Sum]:
        masks = batch.extra.to(device)
        chosen = torch.isin(masks.concepts, fitted).nonzero()[:, 0]
        pixels = chosen.new_zeros(len(chosen), 3, 2)
        if len(chosen):
            pixels = segmenters.pixels(encoder.maps(batch), masks, chosen)
        places = masks.blocks[chosen], masks.concepts[chosen]
        return {"pixels": Sum(pixels, places, (*shape, 3, 2)), "images": Sum(torch.ones_like(chosen), places, shape)}

    state = yield Pass(reader.data, update, encoder.needs, load=reader)
    return state.tensors["pixels"][:, fitted], state.tensors["images"][:, fitted]


def fit_weights(firing: Tensor, cover: Tensor, regularization: float, counted: Tensor | float = 1.0) -> Tensor:
    """Logistic regression from cells x units of 0 and 1 to the share of each cell that the concept covers.

    `counted` is the share of each cell that is not void. The weights are followed by the bias.
    """
    cover = exact(cover)[:, None]
    counted = exact(counted, cover.device).reshape(-1, 1)
    alpha = 1 - cover.mean() / counted.mean()
    inside = cover * alpha.where(alpha > 0, 1)
    counts = inside + (counted - cover) * (1 - alpha)
    cells, units = torch.as_tensor(firing).nonzero().T.contiguous()
    inputs: Any = _Ones(cells, units, firing.shape, cover.dtype)
    weights, bias = fit_logistic(inputs, inside / counts, counts, regularization=regularization, bias_penalty=1e-3)
    return torch.cat([weights[:, 0], bias])


@dataclass(frozen=True, eq=False)
class _Ones:
    """A matrix of 0 with 1 at a few places, as the solver uses it. Units fire rarely, so this is much the faster."""

    rows: Tensor
    columns: Tensor
    shape: tuple[int, ...]
    dtype: torch.dtype

    @property
    def mT(self) -> Self:
        return replace(self, rows=self.columns, columns=self.rows, shape=self.shape[::-1])

    def square(self) -> Self:
        return self

    def __matmul__(self, column: Tensor) -> Tensor:
        return sums_by(self.rows, column[:, 0].index_select(0, self.columns), self.shape[0])[:, None]
