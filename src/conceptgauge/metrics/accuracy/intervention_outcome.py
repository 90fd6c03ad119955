"""An intervention's curve as results, a table and a chart."""

import pandas as pd

from conceptgauge.core import (
    Array,
    Chance,
    Context,
    Curves,
    Outcome,
    Performance,
    Result,
    Widening,
    chance_band,
    interval,
)
from conceptgauge.metrics.curves import curve_area


def intervention_outcome(
    context: Context, performance: Performance, corrections: Array, draws: Array, shuffled: Array
) -> Outcome:
    """`draws` is bootstrap rows x `corrections`, and `shuffled` the same for shuffles of the concept labels."""
    chance, chance_low, chance_high = chance_band(shuffled, bounds=performance.bounds)
    units = context.bootstrap.units_in(performance.known)
    low, high = interval(draws, units, bounds=performance.bounds, widening=performance.widening)
    table = {
        "corrected": corrections,
        "accuracy": draws[0],
        "low": low,
        "high": high,
        "baseline": chance,
        "baseline_low": chance_low,
        "baseline_high": chance_high,
    }
    curve = Curves(
        x="corrected",
        y="accuracy",
        x_axis="corrections",
        y_axis=f"task {performance.name}",
        baseline_name="another sample's labels",
    )
    results = _results(context, performance, corrections, draws)
    return Outcome(title="Intervention", results=results, table=pd.DataFrame(table), charts=[curve])


def _results(context: Context, performance: Performance, corrections: Array, draws: Array) -> list[Result]:
    lowest, highest = performance.bounds
    measure = f"task {performance.name}"
    uncorrected = draws[:, 0]

    def result(
        score: str, values: Array, chance: Chance, bounds: tuple[float, float], widening: Widening, meaning: str
    ) -> Result:
        return Result.of(
            score,
            context.bootstrap.estimate(values, bounds=bounds, among=performance.known, widening=widening),
            baseline=chance,
            better="higher",
            meaning=meaning,
            undefined=f"The {measure} is undefined, because the labels do not vary.",
        )

    def gain_of(values: Array, step: float) -> Result:
        nothing_gained = Chance(level=0, best=highest - uncorrected[0])
        meaning = f"How much the {measure} rises when every concept is set to its true value."
        bounds = (lowest - highest, highest - lowest)
        return result("gain", values - uncorrected, nothing_gained, bounds, Widening(step=step), meaning)

    def against_uncorrected(gain: Result) -> Chance:
        """Both are measured on the same samples, so the test is that of their difference."""
        chance = Chance(level=uncorrected[0], bounds=performance.bounds)
        if gain.value is None or gain.p_value is None:
            return chance
        return chance.tested_by(gain.value, gain.p_value)

    gain = gain_of(draws[:, -1], performance.step)
    area = curve_area(draws, corrections)
    return [
        gain,
        result(
            "corrected_accuracy",
            draws[:, -1],
            against_uncorrected(gain),
            performance.bounds,
            performance.widening,
            f"The {measure} with every concept corrected.",
        ),
        result(
            "area",
            area,
            against_uncorrected(gain_of(area, performance.step / 2)),
            performance.bounds,
            Widening(step=performance.step / 2),
            f"The mean {measure} along the curve, from no corrections to all.",
        ),
    ]
