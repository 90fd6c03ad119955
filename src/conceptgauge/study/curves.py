"""From resampled accuracies to the tables and results that people's and simulated scores share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from conceptgauge import charts
from conceptgauge.arrays import Array, ratio
from conceptgauge.functional.utility import utility, utility_k
from conceptgauge.results import Result, corrected
from conceptgauge.stats import NON_NEGATIVE, UNIT, Estimate, Widening, interval
from conceptgauge.verdicts import Chance

BASELINE, CONTROL, RANDOM = "baseline", "control", "random"


def utility_charts(axis: str) -> list[charts.Chart]:
    """Each condition's utility, on an axis with this title, and the learning curves of the extra table `curve`."""
    utilities = charts.Dots(
        label="condition", value="utility", axis=axis, baseline=1.0, baseline_name="no explanation", keep="all"
    )
    learning = charts.Curves(
        table="curve",
        lines="condition",
        x="k",
        y="accuracy",
        x_axis="examples seen",
        y_axis="accuracy at predicting the model",
    )
    return [utilities, learning]


@dataclass(frozen=True)
class Group:
    """One condition's accuracy in each block."""

    draws: Array
    """(1 + resamples) x blocks; row 0 is as observed."""
    units: Array
    """For each block, how many independent units were resampled."""
    answers: Array
    """For each block, how many answers there are."""
    n: int


@dataclass(frozen=True)
class Curves:
    """The groups of a study. `ks` is the number of examples seen at each block."""

    groups: Mapping[str, Group]
    baseline: str
    ks: Sequence[int]
    pairing: str = ""

    def estimate(self, condition: str) -> Estimate:
        group, baseline = self.groups[condition], self.groups[self.baseline]
        draws = utility(group.draws, baseline.draws)
        if condition == self.baseline:
            return Estimate(float(draws[0]), n=group.n)
        units = min(group.units.min(), baseline.units.min())
        low, high = interval(draws, units, bounds=NON_NEGATIVE)
        if high - low < 1e-9:  # answers that never vary do not make the value certain
            return Estimate(float(draws[0]), n=group.n)
        one_answer = float(ratio(1, group.answers.sum() * baseline.draws[0].mean()))
        low, high = interval(draws, units, bounds=NON_NEGATIVE, widening=Widening(step=one_answer))
        return Estimate(float(draws[0]), float(low), float(high), group.n, tuple(draws[1:].tolist()), self.pairing)

    def table(self) -> pd.DataFrame:
        rows = []
        for condition, group in self.groups.items():
            found = self.estimate(condition)
            rows.append((condition, found.value, found.low, found.high, group.draws[0].mean(), group.n))
        return pd.DataFrame(rows, columns=["condition", "utility", "low", "high", "accuracy", "n"])

    def curve(self) -> pd.DataFrame:
        parts = []
        for condition, group in self.groups.items():
            accuracy = group.draws[0]
            widening = Widening(share=True, trials=group.answers)
            low, high = interval(group.draws, group.units, bounds=UNIT, widening=widening)
            columns = {
                "condition": condition,
                "k": self.ks,
                "accuracy": accuracy,
                "low": low,
                "high": high,
                "utility_k": utility_k(accuracy, self.groups[self.baseline].draws[0]),
                "n": group.units,
            }
            parts.append(pd.DataFrame(columns))
        return pd.concat(parts, ignore_index=True)

    def results(self, metric: str, *, meaning: str, unit: str) -> list[Result]:
        """One for each condition but the baseline: real explanations first, the highest utility leading."""
        results = {
            condition: Result.of(
                f"{metric}/{condition}",
                self.estimate(condition),
                baseline=Chance(level=1.0),
                better="higher",
                meaning=meaning,
                undefined="In at least one block, this group or the baseline group has no answers, "
                "or the baseline group has no right answer.",
                no_interval=f"There is no interval: it needs at least two {unit} a group in every block, "
                "and answers that vary.",
            )
            for condition in self.groups
            if condition != self.baseline
        }
        order = sorted(results, key=lambda name: (name.casefold() in (CONTROL, RANDOM), -(results[name].value or 0)))
        return corrected([results[name] for name in order])
