"""Stability: whether a prototype hits the same landmarks under noise (Huang et al. 2023)."""

from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from pydantic import NonNegativeFloat, PositiveFloat

from conceptgauge.core import (
    Batch,
    Chance,
    Context,
    Dots,
    Encoder,
    InputError,
    Outcome,
    Pass,
    Result,
    Rows,
    Steps,
    Widening,
    together,
)
from conceptgauge.metrics.localisation.formulas import same_hits
from conceptgauge.metrics.localisation.hits import (
    HitMetric,
    enlarged_peaks,
    few_concepts_at_a_time,
    left_out_warnings,
    read_enlarged_peaks,
)
from conceptgauge.metrics.localisation.peaks import SHUFFLES, read_landmarks
from conceptgauge.metrics.localisation.regions import images_in
from conceptgauge.metrics.shared.linear_predictor import Usage
from conceptgauge.metrics.shared.listing import chance_columns
from conceptgauge.utilities.arrays import Array, defined_mean, ratio

_CHART = Dots(label="concept", value="stability", axis="stability", baseline_name="shuffled peaks")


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

    noise: NonNegativeFloat = 0.2
    """The standard deviation of Gaussian noise, added after normalisation."""
    clip: PositiveFloat = 0.25
    """The noise is clipped to this size."""

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        parts: list[Steps[Any]] = [
            read_landmarks(context),
            read_enlarged_peaks(context, encoder),
            self._noisy_peaks(context, encoder),
        ]
        landmarks, clean, noisy = yield from together(parts)
        weights = context.bootstrap.weights
        has_peak = clean >= 0
        stability = np.full((len(weights), encoder.count), np.nan)
        shuffled = np.full((SHUFFLES, encoder.count), np.nan)
        no_landmark = np.full(encoder.count, np.nan)
        for concepts, samples, shuffles in few_concepts_at_a_time(context, encoder):
            counts = has_peak[np.ix_(samples, concepts)]
            before = self._hits(clean[np.ix_(samples, concepts)], samples, landmarks)
            is_same = []
            for donors in (samples, *shuffles):
                after = self._hits(noisy[np.ix_(donors, concepts)], samples, landmarks)
                is_same.append(same_hits(before, after) * counts)
            stability[:, concepts] = ratio(weights[:, samples] @ is_same[0], weights[:, samples] @ counts)
            shuffled[:, concepts] = ratio(np.sum(is_same[1:], axis=1), counts.sum(0))
            no_landmark[concepts] = ratio((counts & ~(before == 1).any(2)).sum(0), counts.sum(0))

        usage = Usage.of(context, encoder)
        used = usage.is_used
        estimate = context.bootstrap.estimate(
            defined_mean(stability[:, used], axis=1),
            bounds=(0, 1),
            among=has_peak[:, used].any(1),
            widening=Widening(step=1 / max(has_peak[:, used].sum(), 1)),
        )
        result = Result.of(
            "stability",
            estimate,
            baseline=Chance.from_draws(defined_mean(shuffled[:, used], axis=1), bounds=(0, 1)),
            better="higher",
            meaning="How often a concept's peak stays near the same landmarks when noise is added to the image.",
            undefined="No concept has a peak in an image of its class.",
        )
        warnings = [*landmarks.warnings, *usage.warnings, *left_out_warnings(stability[0, used])]
        background = float(defined_mean(no_landmark[used]))
        if background > 0.25:
            warnings.append(
                f"{background:.0%} of the peaks hit no landmark, and staying away from all of them counts as stable."
            )
        columns = {
            "concept": encoder.names,
            "stability": stability[0],
            **chance_columns(shuffled, (0, 1)),
            "no_landmark": no_landmark,
            "n": has_peak.sum(0),
            **usage.column,
        }
        table = pd.DataFrame(columns)
        return Outcome(
            title="Part stability",
            results=[result],
            table=table,
            charts=[usage.chart(_CHART, table)],
            warnings=warnings,
            conventions=self._conventions(landmarks) | {"noise": self.noise, "clip": self.clip},
        )

    def _noisy_peaks(self, context: Context, encoder: Encoder) -> Steps[Array]:
        def update(batch: Batch) -> dict[str, Rows]:
            prepared = context.model.prepare(batch.inputs)
            images = images_in(prepared)
            if images is None:
                raise InputError(f"{self.name} adds noise, so it needs images as inputs.")
            for image, sample in zip(images, batch.samples.tolist(), strict=True):
                noise = torch.randn(image.shape, generator=context.random.torch("part noise", sample))
                image += (noise * self.noise).clamp(-self.clip, self.clip).to(image)
            trace = context.model.trace_prepared(prepared, encoder.needs)
            batch.check_finite(trace, encoder.needs)
            return {"peaks": Rows(enlarged_peaks(encoder, batch, encoder.maps(trace)))}

        state = yield Pass(context.data, update, inputs=True)
        return np.asarray(state["peaks"])
