"""Locality: whether a concept responds to the place that its map points at."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import max_pool1d, pad

from conceptgauge.core import (
    Batch,
    Chance,
    ConceptSet,
    Context,
    Data,
    Dots,
    Encoder,
    InputError,
    Metric,
    Outcome,
    Pass,
    Rows,
    Score,
    Steps,
    as_floats,
    exact,
    ratio,
    table_of,
)
from conceptgauge.errors import count_of
from conceptgauge.metrics.localisation.peaks import peak_cells
from conceptgauge.metrics.localisation.pixels import Pixels, images_in
from conceptgauge.metrics.shared.linear_predictor import Usage
from conceptgauge.metrics.shared.upsampling import enlarge
from conceptgauge.utilities.arrays import Array
from conceptgauge.utilities.tensors import sums_by

_PURPOSE = "locality changes parts of an image"
_BOX_SIDE = 72 / 224
_TOP_SHARE, _MARGIN = 0.05, 10
_STEPS, _STEP, _LARGEST_CHANGE = 40, 0.01, 0.4
_ROUNDING = 1e-5
_FAR_CELLS = 8


class Locality(Metric):
    """Whether each image's strongest concept responds to the region around its peak, and not to the rest.

    locality = sum of i^2 / sum of (i^2 + o^2), where i is the change at the peak when a box around it gets another
    image's pixels, and o the change when the rest of the image does. Chance is the box's share of the change in
    the pixels, or the same ratio at the map's strongest cells outside the box, if that is higher.
    It needs no annotations. With a linear `predictor`, only the concepts that it uses are followed.

    Examples:
        >>> report = cg.testing.toy_case().evaluate(cg.Locality())
        >>> report["locality"]["locality"].verdict
        'better than chance'
    """

    name: ClassVar[str] = "locality"
    dimension: ClassVar[int] = 2
    needs_model: ClassVar[bool] = True
    depends_on: ClassVar = {
        "concept_scale": "It follows the concept with the highest score in each image.",
        "concept_sign": "It follows the concept with the highest score in each image, to its map's highest cell.",
        "layer_shift": "It follows the concept with the highest score in each image.",
    }

    method: Literal["swap", "adversarial"] = "swap"
    """`adversarial` gives `activation_change`: how far 40 gradient steps outside the shown region lower the score
    (Sacha et al. 2024)."""

    def check_run(self, context: Context, sets: Sequence[ConceptSet]) -> None:
        _image_size(context)

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        concept_set.require_maps(self.name)

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        usage = yield from Usage.read(context, encoder)
        probe, summarise = (_swap, _swap_outcome) if self.method == "swap" else (_attack, _attack_outcome)

        def update(batch: Batch) -> dict[str, Rows]:
            can_be_followed = usage.is_used & (peak_cells(encoder.maps(batch)) >= 0)
            concepts = encoder.scores(batch).where(can_be_followed, -torch.inf).argmax(1)
            is_flat = ~can_be_followed.any(1)
            measured = exact(probe(context, encoder, batch, concepts)).masked_fill(is_flat[:, None], torch.nan)
            return {"concepts": Rows(concepts), "is_flat": Rows(is_flat), "measured": Rows(measured)}

        state = yield Pass(context.data, update, encoder.needs, inputs=True)
        outcome, parts, wholes = summarise(context, state.tensors["measured"])
        # A concept's value is that of the images in which it is the strongest.
        counts = ~parts.isnan()
        followed = state.tensors["concepts"][counts]
        by_concept = ratio(*(sums_by(followed, values[counts], encoder.count) for values in (parts, wholes)))
        images = followed.bincount(minlength=encoder.count)
        table = table_of({"concept": encoder.names, outcome.scores[0].name: by_concept, "n": images, **usage.column})
        warnings = [*usage.warnings, *outcome.warnings]
        if flat := int(state["is_flat"].sum()):
            warnings.append(f"Left out {count_of(flat, 'image')} with only flat maps: a flat map has no location.")
        return replace(outcome, title="Locality", table=table, warnings=warnings)


def _donors(data: Data) -> list[int]:
    """Whose pixels each sample gets: those a third of the groups further on, or with under three, of the samples."""
    members: dict[Any, list[int]] = {}
    for sample, group in enumerate([] if data.groups is None else data.groups.tolist()):
        members.setdefault(group, []).append(sample)
    groups = list(members.values())
    if len(groups) < 3:
        groups = [[sample] for sample in range(len(data))]
    donors = [0] * len(data)
    for place, takers in enumerate(groups):
        givers = groups[(place + len(groups) // 3) % len(groups)]
        for taker, giver in zip(takers, cycle(givers)):
            donors[taker] = giver
    return donors


def _swap(context: Context, encoder: Encoder, batch: Batch, concepts: Tensor) -> Tensor:
    """The squared changes when another image's pixels go inside the box around the peak, and then outside.

    Each half of a sample's row has that at the peak, those at the strongest cells outside the box, and the pixels' own.
    """
    data = context.data
    pixels = Pixels(context, encoder, batch, _PURPOSE)
    donor_of = context.work.remembered("locality donors", lambda: _donors(data))
    others = batch.edited(lambda _, sample: data.item(donor_of[sample]))
    donors = images_in(context.model.prepare(others), _PURPOSE)
    if donors.shape != pixels.images.shape:
        raise InputError("locality needs images of one size. Set the data's `size`.")
    maps = _own(encoder.maps(batch), concepts)
    peaks = maps.flatten(1).argmax(1)
    rows, columns = maps.shape[1:]
    height, width = donors.shape[2:]
    down, across = _span_at(peaks // columns, rows, height), _span_at(peaks % columns, columns, width)
    is_inside = _boxes(down, across)
    is_touched = _boxes(_touched(down, rows), _touched(across, columns))[:, 0]
    far = maps.masked_fill(is_touched, -torch.inf).flatten(1).topk(min(_FAR_CELLS, rows * columns))
    cells = torch.cat([peaks[:, None], far.indices], dim=1)
    is_cell = pad(far.values.isfinite(), (1, 0), value=True)  # a small map has fewer such cells
    before = exact(maps.flatten(1).gather(1, cells))
    pixel_changes = exact((donors - pixels.images).float().square_().sum(1, keepdim=True))
    changes = []
    for is_swapped in (is_inside, ~is_inside):
        swapped_maps = _own(encoder.maps(pixels.trace(donors.where(is_swapped, pixels.images))), concepts)
        change = swapped_maps.flatten(1).gather(1, cells) - before
        # The ratio of two rounding errors would look like a finding.
        changes.append(change.square() * is_cell * (change.abs() > _ROUNDING * before.abs()))
        changes.append((pixel_changes * is_swapped).sum((2, 3)))
    return torch.cat(changes, dim=1)


def _swap_outcome(context: Context, measured: Tensor) -> tuple[Outcome, Tensor, Tensor]:
    """With each image's numerator and denominator."""
    inside, outside = measured.chunk(2, dim=1)
    whole = inside + outside
    shares = ratio(context.resamples.means(inside), context.resamples.means(whole))
    chance = _chance(as_floats(shares[0, 1:-1]), float(shares[0, -1]))
    locality = Score(
        "locality",
        shares[:, 0],
        context.resamples.among(whole[:, 0] > 0),
        chance=chance,
        bounds=(0, 1),
        better="higher",
        meaning="How much of the change at a concept's peak comes from the box around it, and not from the rest.",
        undefined="No peak changed with another image's pixels. It takes at least three different images.",
    )
    chart = Dots(label="concept", value="locality", axis="locality", drop_undefined=True)
    if np.isfinite(chance.level):
        chart = chart.model_copy(update={"baseline": float(chance.level)})
    height, width = _image_size(context)
    conventions = {
        "method": "swap",
        "box": [_box_side(width), _box_side(height)],
        "baseline": "the box's share of the change in the pixels, or in the strongest cells outside it",
    }
    return Outcome(scores=[locality], charts=[chart], conventions=conventions), inside[:, 0], whole[:, 0]


def _chance(at_far_cells: Array, of_pixels: float) -> Chance:
    """From the box's shares of the change. A cell that reads all pixels responds most to where the objects are."""
    far = Chance.from_draws(at_far_cells)
    level = np.fmax(far.level, of_pixels)
    # Pixels that change in step, such as those that raised a peak together, add up before they are squared.
    in_step = of_pixels**2 / (of_pixels**2 + (1 - of_pixels) ** 2)
    limits = [level, in_step, far.low - far.level + level, far.high - far.level + level]
    return Chance(level=level, low=np.fmin.reduce(limits), high=np.fmax.reduce(limits), freedom=far.freedom)


def _attack(context: Context, encoder: Encoder, batch: Batch, concepts: Tensor) -> Tensor:
    """samples x 3: the score before and after an attack outside the shown region, and 1 if there is an outside."""
    pixels = Pixels(context, encoder, batch, _PURPOSE)
    height, width = pixels.images.shape[2:]
    heat = enlarge(_own(encoder.maps(batch), concepts), (height, width), "bicubic")
    lowest_shown = heat.flatten(1).topk(int(_TOP_SHARE * (height * width - 1)) + 1).values[:, -1]
    is_shown = heat >= lowest_shown[:, None, None]
    is_open = ~_boxes(_span_around(is_shown.any(2)), _span_around(is_shown.any(1)))
    change = torch.zeros_like(pixels.images)
    scores = []
    for _ in range(_STEPS + 1):
        with torch.enable_grad():
            change.requires_grad_()
            score = _own(encoder.scores(pixels.trace(pixels.images + change, graph=True)), concepts)
            if not score.requires_grad:
                raise InputError(f"locality: no gradient flows from {encoder.layer} to the image.")
            scores.append(score.detach())
            (gradient,) = torch.autograd.grad(score.sum(), change)
        change = (change.detach() - _STEP * gradient.sign() * is_open).clamp(-_LARGEST_CHANGE, _LARGEST_CHANGE)
    return torch.stack([scores[0], scores[-1], is_open.flatten(1).any(1)], dim=1)


def _attack_outcome(context: Context, measured: Tensor) -> tuple[Outcome, Tensor, Tensor]:
    """With each image's numerator and denominator."""
    before, after, has_outside = measured.T
    falls = (1 - after / before).where((before > 0) & (has_outside == 1), torch.nan)
    activation_change = Score(
        "activation_change",
        context.resamples.means(falls),
        context.resamples.among(~falls.isnan()),
        chance=Chance(level=0, only_above=True),
        better="lower",
        meaning="The share of a concept's score that changes outside the region it shows can take away.",
        undefined="No image has a positive score and pixels outside the shown region.",
    )
    warnings = []
    if not_positive := int((before <= 0).sum()):
        warnings.append(f"Left out {count_of(not_positive, 'image')} with no positive score to take a share of.")
    if covered := int((has_outside == 0).sum()):
        warnings.append(f"Left out {count_of(covered, 'image')} in which the shown region is the whole image.")
    chart = Dots(label="concept", value="activation_change", axis="share of the score lost", drop_undefined=True)
    conventions = {
        "method": "adversarial",
        "protected": f"the box around the map's top {_TOP_SHARE:.0%}, and {_MARGIN} pixels more",
        "attack": f"{_STEPS} steps of {_STEP}, within {_LARGEST_CHANGE}",
        "baseline": "no change",
    }
    outcome = Outcome(scores=[activation_change], charts=[chart], warnings=warnings, conventions=conventions)
    return outcome, falls, torch.ones_like(falls)


def _image_size(context: Context) -> Sequence[int]:
    return images_in(context.model.prepare(context.model.sample(1)), _PURPOSE).shape[2:]


def _own(values: Tensor, columns: Tensor) -> Tensor:
    """Each sample's values in its one of `columns`."""
    return values[torch.arange(len(columns), device=columns.device), columns]


def _box_side(pixels: int) -> int:
    return max(round(pixels * _BOX_SIDE), 1)


def _span_at(cell: Tensor, cells: int, pixels: int) -> Tensor:
    """samples x pixels of one axis: a box's side, centred on a cell of an even grid and moved inside the image."""
    side = _box_side(pixels)
    start = ((exact(cell) + 0.5) * pixels / cells - side / 2).round().clamp(0, pixels - side)
    offsets = torch.arange(pixels, device=cell.device) - start[:, None]
    return (offsets >= 0) & (offsets < side)


def _touched(span: Tensor, cells: int) -> Tensor:
    """samples x cells of one axis: those that share a pixel with the `span`."""
    pixels = span.shape[1]
    cell_of = torch.arange(pixels, device=span.device) * cells // pixels
    return sums_by(cell_of, span.T.long(), cells).T > 0


def _span_around(is_marked: Tensor) -> Tensor:
    """samples x pixels of one axis: from the first marked one to the last, with a margin."""
    is_near = max_pool1d(is_marked.float(), 2 * _MARGIN + 1, stride=1, padding=_MARGIN)
    return (is_near.cumsum(1) > 0) & (is_near.flip(1).cumsum(1).flip(1) > 0)


def _boxes(rows: Tensor, columns: Tensor) -> Tensor:
    return rows[:, None, :, None] & columns[:, None, None, :]
