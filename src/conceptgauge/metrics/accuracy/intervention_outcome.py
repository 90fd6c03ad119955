"""An intervention's curve as scores, a table and a chart."""

from dataclasses import replace
from functools import partial

from conceptgauge.core import Chance, Context, Curves, Outcome, Score, Widening
from conceptgauge.metrics.shared.curves import curve_area
from conceptgauge.models.performance import Performance
from conceptgauge.utilities.arrays import Array


def intervention_outcome(
    context: Context, performance: Performance, corrections: Array, draws: Array, shuffled: Array
) -> Outcome:
    """`draws` is resamples x `corrections`, and `shuffled` the same for shuffles of the concept labels."""
    measure = f"task {performance.name}"
    lowest, highest = performance.bounds
    before, after, area = draws[:, 0], draws[:, -1], curve_area(draws, corrections)
    score = partial(
        Score,
        sampling=context.resamples.among(performance.known),
        better="higher",
        bounds=performance.bounds,
        widening=performance.widening,
        undefined=f"The {measure} is undefined, because the labels do not vary.",
    )
    gain = score(
        "gain",
        after - before,
        chance=Chance(level=0, best=highest - before[0]),
        bounds=(lowest - highest, highest - lowest),
        widening=Widening(step=performance.step),
        meaning=f"How much the {measure} rises when every concept is set to its true value.",
    )
    half_step = Widening(step=performance.step / 2)
    area_gain = replace(gain, draws=area - before, widening=half_step)
    uncorrected = Chance(level=before[0])
    corrected = score(
        "corrected_accuracy",
        after,
        chance=gain.paired(uncorrected),
        meaning=f"The {measure} with every concept corrected.",
    )
    mean = score(
        "area",
        area,
        chance=area_gain.paired(uncorrected),
        widening=half_step,
        meaning=f"The mean {measure} along the curve, from no corrections to all.",
    )
    curve = score("curve", draws, for_each=corrections.tolist(), chance=Chance.from_draws(shuffled), meaning="")
    chart = Curves(
        x="corrected", y="accuracy", x_axis="corrections", y_axis=measure, baseline_name="another sample's labels"
    )
    columns = {"corrected": corrections, "accuracy": curve}
    return Outcome(title="Intervention", scores=[gain, corrected, mean], columns=columns, charts=[chart])
