"""Stability: whether a prototype hits the same landmarks under noise (Huang et al. 2023)."""

from dataclasses import replace
from typing import Any, ClassVar

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from conceptgauge.core import (
    Batch,
    Context,
    Dots,
    Encoder,
    Outcome,
    Pass,
    Rows,
    Steps,
    Widening,
    exact,
    ratio,
    table_of,
)
from conceptgauge.metrics.localisation.draws import Choice, class_blocks
from conceptgauge.metrics.localisation.hits import HitMetric, mean_share, share_warnings, shuffled_columns
from conceptgauge.metrics.localisation.landmarks import with_landmarks
from conceptgauge.metrics.localisation.peaks import enlarged_peaks, read_peaks
from conceptgauge.metrics.localisation.pixels import Pixels

_CHART = Dots(label="concept", value="stability", axis="stability", baseline_name="shuffled peaks")


def same_hits(first: Tensor, second: Tensor) -> Tensor:
    """From ... x landmarks x images of hits: 1 for an image if the same landmarks are hit in both."""
    return 1 - (first.nan_to_num() - second.nan_to_num()).abs().amax(-2)


class PartStability(HitMetric):
    """The share of images in which a prototype hits the same landmarks after noise is added.

    Examples:
        >>> report = cg.testing.toy_case().evaluate(cg.PartStability(noise=0))
        >>> report["part_stability"]["stability"].value
        1.0
    """

    name: ClassVar[str] = "part_stability"
    dimension: ClassVar[int] = 6
    needs_model: ClassVar[bool] = True
    depends_on: ClassVar = HitMetric.depends_on | {
        "repeated_samples": "Each repeat gets noise of its own, which is more evidence."
    }

    noise: NonNegativeFloat = 0.2
    """The standard deviation of Gaussian noise, added after normalisation."""
    clip: PositiveFloat = 0.25
    """The noise is clipped to this size."""

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        reading = read_peaks(context, encoder, enlarged=True), self._noisy_peaks(context, encoder)
        landmarks, usage, clean, noisy = yield from with_landmarks(context, encoder, *reading)
        shares = Choice.unknown(context, encoder).mean
        no_landmark = shares[0].clone()
        for block in class_blocks(context, encoder):
            peaks = clean[block.samples, block.concepts[:, None]]
            counts = exact(peaks >= 0)
            before = self._hits(peaks, block.samples, landmarks)
            is_same = same_hits(before, self._hits(block.take(noisy), block.samples, landmarks)) * counts
            same, total = block.weights @ is_same.mT, block.weights @ counts.T
            shares[block.draws, block.concepts] = ratio(same, total).flatten(0, 1)
            no_landmark[block.concepts] = ratio((counts - before.nan_to_num().amax(1)).sum(1), total[0])

        used = usage.is_used
        has_peak = clean >= 0
        images = has_peak.count_nonzero(0)
        meaning = "How often a concept's peak stays near the same landmarks when noise is added to the image."
        stability = replace(
            mean_share(context, "stability", shares[:, used], has_peak[:, used].any(1), meaning),
            widening=Widening(step=1 / max(int(images[used].sum()), 1)),
            undefined="No concept has a peak in an image of its class.",
        )
        warnings = share_warnings(landmarks, usage, shares[0])
        background = float(no_landmark[used].nanmean())
        if background > 0.25:
            warnings.append(
                f"{background:.0%} of the peaks hit no landmark, and staying away from all of them counts as stable."
            )
        columns = {"concept": encoder.names, "stability": shares[0], **shuffled_columns(shares)}
        table = table_of({**columns, "no_landmark": no_landmark, "n": images, **usage.column})
        return Outcome(
            title="Part stability",
            scores=[stability],
            table=table,
            charts=[usage.chart(_CHART, table)],
            warnings=warnings,
            conventions=self._conventions(landmarks) | {"noise": self.noise, "clip": self.clip},
        )

    def _noisy_peaks(self, context: Context, encoder: Encoder) -> Steps[Any]:
        def update(batch: Batch) -> dict[str, Rows]:
            pixels = Pixels(context, encoder, batch, f"{self.name} adds noise")
            images = pixels.images
            noise = torch.empty(images.shape)
            for own, sample in zip(noise, batch.samples.tolist(), strict=True):
                own.normal_(generator=context.random.torch("part noise", sample))
            images += noise.mul_(self.noise).clamp_(-self.clip, self.clip).to(images)
            return {"peaks": Rows(enlarged_peaks(encoder, batch, encoder.maps(pixels.trace(images))))}

        state = yield Pass(context.data, update, inputs=True)
        return state.tensors["peaks"]
