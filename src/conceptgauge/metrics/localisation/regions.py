"""Changing an image inside or outside the region that a concept's map points at."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from conceptgauge.core import Batch, Context, Encoder, InputError
from conceptgauge.metrics.shared.upsampling import enlarge
from conceptgauge.models.model_inputs import Prepared
from conceptgauge.models.trace import Trace
from conceptgauge.utilities.arrays import Array, as_array

BOX_SIDE = 72 / 224
TOP_SHARE, MARGIN = 0.05, 10
STEPS, STEP, LARGEST_CHANGE = 40, 0.01, 0.4
_ROUNDING = 1e-5


def images_in(prepared: Prepared) -> Tensor | None:
    """samples x channels x height x width, if the model's input is images."""
    images = prepared.get("pixel_values") if isinstance(prepared, dict) else prepared
    if images is None or images.ndim != 4 or not images.is_floating_point():
        return None
    return images


def box_sides(size: tuple[int, int]) -> Array:
    """The (height, width) of the box that stands for a peak, in an image of that size."""
    return np.asarray(np.maximum(np.rint(np.multiply(size, BOX_SIDE)), 1).astype(int))


@dataclass(frozen=True, eq=False)
class Probing:
    """One batch and its `prepared` inputs, with one of `concepts` to follow in each image."""

    context: Context
    encoder: Encoder
    batch: Batch
    prepared: Prepared
    concepts: Array

    def swap_changes(self, donors: Prepared) -> Array:
        """samples x 2: how the response at the peak changes with the donor's pixels inside its box, and outside."""
        images = self._images()
        donor_images = images_in(donors)
        assert donor_images is not None
        if donor_images.shape != images.shape:
            raise InputError("locality needs images of one size. Set the data's `size`.")
        maps = self._maps(self.batch)
        cells = maps.flatten(1).argmax(1, keepdim=True)
        is_inside = self._peak_boxes(as_array(cells[:, 0]), maps, images)
        before = maps.flatten(1).gather(1, cells)
        changes = []
        for is_swapped in (is_inside, ~is_inside):
            trace = self._trace(torch.where(is_swapped, donor_images, images))
            change = self._maps(trace).flatten(1).gather(1, cells) - before
            # The ratio of two rounding errors would look like a finding.
            changes.append(change * (change.abs() > _ROUNDING * before.abs()))
        return as_array(torch.cat(changes, dim=1))

    def attacked_scores(self) -> Array:
        """samples x 3: the score before and after an attack outside the shown region, and 1 if there is an outside."""
        images = self._images()
        is_open = ~self._shown_boxes(self._maps(self.batch), images)
        change = torch.zeros_like(images)
        scores = []
        for _ in range(STEPS + 1):
            with torch.enable_grad():
                change.requires_grad_()
                score = self._followed(self.encoder.scores(self._trace(images + change, graph=True)))
                if not score.requires_grad:
                    raise InputError(f"locality: no gradient flows from {self.encoder.layer} to the image.")
                scores.append(score.detach())
                (gradient,) = torch.autograd.grad(score.sum(), change)
            change = (change.detach() - STEP * gradient.sign() * is_open).clamp(-LARGEST_CHANGE, LARGEST_CHANGE)
        return as_array(torch.stack([scores[0], scores[-1], is_open.flatten(1).any(1)], dim=1))

    def _images(self) -> Tensor:
        images = images_in(self.prepared)
        assert images is not None
        return images

    def _trace(self, images: Tensor, *, graph: bool = False) -> Trace:
        prepared: Prepared = images
        if isinstance(self.prepared, dict):
            prepared = self.prepared | {"pixel_values": images}
        trace = self.context.model.trace_prepared(prepared, self.encoder.needs, graph=graph)
        self.batch.check_finite(trace, self.encoder.needs)
        return trace

    def _followed(self, by_concept: Tensor) -> Tensor:
        return by_concept[np.arange(len(self.concepts)), self.concepts]

    def _maps(self, trace: Trace) -> Tensor:
        return self._followed(self.encoder.maps(trace))

    def _peak_boxes(self, cells: Array, maps: Tensor, images: Tensor) -> Tensor:
        """A box on each peak's cell in an even grid, moved inside the image."""
        height, width = images.shape[2:]
        size = np.array([height, width])
        sides = box_sides((height, width))
        centres = (np.column_stack(np.divmod(cells, maps.shape[2])) + 0.5) * size / maps.shape[1:]
        corners = np.clip(np.rint(centres - sides / 2).astype(int), 0, size - sides)
        is_inside = torch.zeros_like(images[:, :1], dtype=torch.bool)
        for box, (top, left) in zip(is_inside, corners, strict=True):
            box[:, top : top + sides[0], left : left + sides[1]] = True
        return is_inside

    def _shown_boxes(self, maps: Tensor, images: Tensor) -> Tensor:
        """The box around the top of each enlarged map, with a margin."""
        enlarged = as_array(enlarge(maps, (images.shape[2], images.shape[3]), "bicubic"))
        is_inside = torch.zeros_like(images[:, :1], dtype=torch.bool)
        for box, heat in zip(is_inside, enlarged, strict=True):
            pixels = np.argwhere(heat >= np.quantile(heat, 1 - TOP_SHARE))
            top, left = np.maximum(pixels.min(0) - MARGIN, 0)
            bottom, right = pixels.max(0) + 1 + MARGIN
            box[:, top:bottom, left:right] = True
        return is_inside
