"""Purity: whether a prototype's strongest patches all show one part (Nauta et al. 2023)."""

from typing import Annotated, ClassVar

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor
from torch.nn.functional import one_hot, pad

from conceptgauge.core import Batch, Context, Dots, Encoder, Outcome, Steps, exact, ratio, shuffles, table_of
from conceptgauge.metrics.localisation import hits
from conceptgauge.metrics.localisation.draws import SHUFFLES, Choice, best_landmark, judged_by_spread
from conceptgauge.metrics.localisation.landmarks import parts_of, with_landmarks
from conceptgauge.metrics.localisation.peaks import PartMetric, cell_points, peak_cells, strongest_images
from conceptgauge.utilities.arrays import as_array
from conceptgauge.utilities.options import Count
from conceptgauge.utilities.tensors import CPU, blocks

_CHART = Dots(label="{concept}: {landmark}", value="purity", axis="purity", baseline_name="shuffled patches")


class PartPurity(PartMetric):
    """How often the patch at a prototype's peak holds one and the same part, in its top images of any class.

    Patches are spaced evenly from border to border, by a rounded step. PIP-Net's special case for a 26 x 26 grid
    is not reproduced.

    Examples:
        >>> report = cg.testing.toy_case().evaluate(cg.PartPurity(top=5))
        >>> int(report["part_purity"].table["n"].max())
        5
    """

    name: ClassVar[str] = "part_purity"
    dimension: ClassVar[int] = 2

    top: Annotated[int, Field(ge=1, le=10_000)] = 10
    """How many of each prototype's strongest images to look at. A group gives only its strongest one."""
    patch: PositiveFloat | None = None
    """The patch's side in input pixels. Default: 32 for each 224 of the input."""
    merge_sides: bool = True
    """Count a left and a right part as one."""
    min_images: Count = 1
    """A part must be visible in this many of the top images. The published 1 lets a single lucky hit count."""

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        strongest = self._strongest(context, encoder)
        landmarks, usage, (samples, cells) = yield from with_landmarks(context, encoder, strongest)
        part_of, part_names = parts_of(context.data.landmark_names, merge_sides=self.merge_sides)
        membership = exact(one_hot(torch.tensor(part_of)).T, context.device)
        sides = [self.patch or length * 32 / 224 for length in landmarks.size]
        weights = context.resamples.weights
        best = Choice.unknown(context, encoder)
        per_place = max(len(weights), SHUFFLES * len(part_of)) * 4  # it holds four such tensors at once
        for some in blocks(encoder.count, samples.shape[1] * per_place, context.device):
            centres = _patch_centres(self._with_shuffles(context, samples, cells, some), encoder, landmarks.size, sides)
            truth = landmarks.points[:, samples[some]].transpose(0, 1)
            is_hit = hits.box_hits(centres, truth, [side / 2 for side in sides])
            # A part is held if any of its landmarks is, and unknown if none of them is visible.
            is_held = ratio(membership @ is_hit.nan_to_num() > 0, membership @ exact(~is_hit.isnan()) > 0)
            taken_so_far = weights[:, samples[some]].transpose(0, 1).cumsum(2).clamp(max=self.top)
            taken = pad(taken_so_far, (1, 0)).diff()
            best[: len(weights), some] = best_landmark(is_held[:1], taken, self.min_images, highest=True)
            best[len(weights) :, some] = best_landmark(is_held[1:], taken[:, :1], self.min_images, highest=True)

        used = usage.is_used
        meaning = f"How often the patch at a concept's peak holds one and the same part, in its top {self.top} images."
        is_scored = torch.isin(torch.arange(len(context.data), device=context.device), samples[used])
        purity = hits.mean_share(context, "purity", best.mean[:, used], is_scored, meaning)
        observed, images = best.mean[0], best.images[0]
        columns = {"concept": encoder.names, "landmark": best.named(part_names), "purity": observed}
        table = table_of({**columns, **hits.shuffled_columns(best.mean), "n": images, **usage.column})
        return Outcome(
            title="Part purity",
            scores=[judged_by_spread(purity)],
            table=table,
            charts=[usage.chart(_CHART, table)],
            warnings=hits.share_warnings(landmarks, usage, observed, images[used & (observed > 0.5)]),
            conventions={
                "top": self.top,
                "patch": sides,
                "merge_sides": self.merge_sides,
                "min_images": self.min_images,
                "baseline": "patches shuffled among the top images",
            },
        )

    def _strongest(self, context: Context, encoder: Encoder) -> Steps[tuple[Tensor, Tensor]]:
        """concepts x places: the samples with the highest peaks, and those peaks' cells; -1 in an empty place."""

        def peaks(batch: Batch) -> tuple[Tensor, Tensor]:
            maps = encoder.maps(batch)
            cells = peak_cells(maps)
            return maps.amax((2, 3)).where(cells >= 0, -torch.inf), cells

        # Some more than `top`, since a resample that drops a strong image takes the next one.
        samples, _, cells = yield from strongest_images(context, encoder, 3 * self.top + 10, peaks)
        return samples.T, cells.where(samples >= 0, -1).T

    def _with_shuffles(self, context: Context, samples: Tensor, cells: Tensor, some: slice) -> Tensor:
        """orders x `some` concepts x places: the cells as they are, then shuffled among the top images by groups."""
        own = cells[some]
        orders = torch.arange(own.shape[1]).repeat(1 + SHUFFLES, len(own), 1)
        groups = context.bootstrap.groups[as_array(samples[some, : self.top])]
        for row, count in enumerate((own[:, : self.top] >= 0).sum(1).tolist()):
            generators = context.random.each(SHUFFLES, "shuffle patches", some.start + row)
            orders[1:, row, :count] = shuffles(generators, count, CPU, groups=groups[row, :count])
        return own.expand_as(orders).gather(2, orders.to(own.device))


def _patch_centres(cells: Tensor, encoder: Encoder, size: tuple[int, int], sides: list[float]) -> Tensor:
    assert encoder.layer.grid is not None
    rows, columns = encoder.layer.grid
    last_corner = exact(size) - exact(sides)
    step = (last_corner / exact([columns - 1, rows - 1]).clamp(min=1)).round()
    corners = cell_points(cells, columns, step).minimum(exact(last_corner, cells.device))
    return corners + exact(sides, cells.device) / 2
