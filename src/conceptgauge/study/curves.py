"""From resampled accuracies to the tables and results that people's and simulated scores share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from conceptgauge.metrics.usefulness.utility import utility, utility_k
from conceptgauge.report.provenance import Provenance
from conceptgauge.report.record import Report
from conceptgauge.scores import charts
from conceptgauge.scores.bootstrap import Sampling
from conceptgauge.scores.intervals import NON_NEGATIVE, UNIT, Bounds, Widening, interval
from conceptgauge.scores.metric_results import MetricResults
from conceptgauge.scores.outcome import Outcome
from conceptgauge.scores.score import Score
from conceptgauge.utilities.arrays import Array, as_floats, ratio

BASELINE, CONTROL, RANDOM = "baseline", "control", "random"


def utility_report(metric: str, outcome: Outcome, provenance: Provenance) -> Report:
    """It draws each condition's utility, and the learning curves of the extra table `curve`."""
    axis = metric.replace("_", " ")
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
    outcome = replace(outcome, title=axis.capitalize(), charts=[utilities, learning])
    return Report({metric: MetricResults.gather({"": outcome}, id=metric, metric=metric, dimension=7)}, provenance)


class GroupSampling(Sampling):
    """For a ratio of two groups of people. Its long upper tail would drag a symmetric interval far below 1."""

    def limits(self, draws: ArrayLike, bounds: Bounds, widening: Widening | None) -> tuple[Array, Array]:
        """The bootstrap's percentiles as multiples of its median, stretched by Student's t for small groups."""
        values, people = as_floats(draws), np.maximum(self.units, 2)
        below, median, above = pd.DataFrame(values[1:]).quantile([0.025, 0.5, 0.975]).to_numpy()
        stretch = special.stdtrit(people - 1, 0.975) / special.ndtri(0.975) * np.sqrt(people / (people - 1))
        low, high = values[0] * ratio(np.array([below, above]), median) ** stretch
        least_low, least_high = super().limits(values[[0, 0]], bounds, widening)  # the widening alone
        return np.minimum(low, least_low), np.maximum(high, least_high)


@dataclass(frozen=True)
class Accuracies:
    """One condition's accuracy in each block."""

    draws: Array
    """(1 + resamples) x blocks; row 0 is as observed."""
    units: Array
    """For each block, how many independent units were resampled."""
    answers: Array
    """For each block, how many answers there are."""
    n: int


@dataclass(frozen=True)
class LearningCurves:
    """The groups of a study. `ks` is the number of examples seen at each block."""

    groups: Mapping[str, Accuracies]
    baseline: str
    ks: Sequence[int]
    pairing: str = ""
    sampling: type[Sampling] = Sampling

    def utilities(self, name: str = "utility", *, meaning: str = "", unit: str = "") -> Score:
        """Of each condition but the baseline. Real explanations are listed first, with the highest utility leading."""
        baseline = self.groups[self.baseline]
        conditions = [condition for condition in self.groups if condition != self.baseline]
        groups = [self.groups[condition] for condition in conditions]
        draws = np.column_stack([utility(group.draws, baseline.draws) for group in groups])
        units = np.minimum([group.units.min() for group in groups], baseline.units.min())
        varies = np.fmax.reduce(draws) - np.fmin.reduce(draws) > 1e-9  # constant answers do not make a value certain
        one_answer = ratio(1, np.array([group.answers.sum() for group in groups]) * baseline.draws[0].mean())
        is_real = [condition.casefold() not in (CONTROL, RANDOM) for condition in conditions]
        return Score(
            name,
            draws,
            self.sampling(units * varies, np.array([group.n for group in groups]), self.pairing),
            for_each=conditions,
            are_concepts=False,
            listed=len(conditions),
            rank=[is_real, np.nan_to_num(draws[0])],
            chance=1.0,
            bounds=NON_NEGATIVE,
            widening=Widening(step=one_answer),
            better="higher",
            meaning=meaning,
            undefined="In at least one block, this group or the baseline group has no answers, "
            "or the baseline group has no right answer.",
            no_interval=f"There is no interval: it needs at least two {unit} a group in every block, "
            "and answers that vary.",
        )

    def table(self) -> pd.DataFrame:
        """A row for each condition. The baseline's utility is 1 by definition, and has no interval."""
        utilities = self.utilities()
        table = pd.DataFrame(utilities.columns("utility"), index=utilities.for_each).drop(columns="baseline")
        table = table.reindex(pd.Index(self.groups, name="condition"))
        accuracy = self.groups[self.baseline].draws[0]
        table.loc[self.baseline, "utility"] = float(utility(accuracy, accuracy))
        table["accuracy"] = [group.draws[0].mean() for group in self.groups.values()]
        return table.assign(n=[group.n for group in self.groups.values()]).reset_index()

    def curve(self) -> pd.DataFrame:
        """A row for each condition and block."""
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
