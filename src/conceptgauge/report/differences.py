"""The difference between two results, or between two groups of runs, with its 95% interval."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from conceptgauge.scores.chance import ALPHA
from conceptgauge.scores.intervals import bootstrap_interval
from conceptgauge.scores.result import Result, Rival
from conceptgauge.utilities.arrays import as_floats

_UNSEEN_SAMPLES = 4


@dataclass(frozen=True)
class Difference:
    """`verdict` is better, worse, higher, lower or unclear; empty if there is no interval, and `reason` says why."""

    value: float | None
    interval: tuple[float, float] | None = None
    paired: bool = False
    verdict: str = ""
    reason: str | None = None


def mean_result(runs: Sequence[Result]) -> Result:
    """One score's mean over runs: of its values, its limits and its resamples. What one run lacks, the mean lacks."""
    if len(runs) == 1:
        return runs[0]

    def mean(numbers: Sequence[float | None]) -> float | None:
        return None if None in numbers else float(np.mean(np.array(numbers)))

    def limits(pairs: Sequence[tuple[float, float] | None]) -> tuple[float, float] | None:
        if None in pairs:
            return None
        low, high = np.mean(np.array(pairs), axis=0).tolist()
        return low, high

    replicates: tuple[float, ...] = ()
    if len({(run.pairing, len(run.replicates)) for run in runs}) == 1:
        replicates = tuple(np.array([run.replicates for run in runs], dtype=float).mean(axis=0).tolist())
    return replace(
        runs[0],
        value=mean([run.value for run in runs]),
        interval=limits([run.interval for run in runs]),
        baseline=mean([run.baseline for run in runs]),
        baseline_interval=limits([run.baseline_interval for run in runs]),
        bounds=(mean([run.bounds[0] for run in runs]), mean([run.bounds[1] for run in runs])),
        n=min(run.n for run in runs),
        reason=" ".join(dict.fromkeys(run.reason for run in runs if run.reason)) or None,
        warnings=tuple(dict.fromkeys(text for run in runs for text in run.warnings)),
        replicates=replicates,
        p_value=None,
        finding="untested",
        rival=None,
        untrained=mean([run.untrained for run in runs]),
    )


def difference_of_runs(
    runs: Sequence[Result], versus: Sequence[Result], *, same_data: bool, among: int = 1
) -> Difference:
    """The mean of `runs` minus that of `versus`, with the variation between runs in the interval.

    If it is one `among` many, the intervals are widened so that all of them hold together (Bonferroni).
    """
    result, other = mean_result(runs), mean_result(versus)
    gap = difference(result, other, same_data=same_data)
    if gap.value is None:
        return gap
    tail = ALPHA / 2 / among
    between_runs = _reach_between_runs(runs, versus, tail)
    if gap.interval is None and between_runs is None:
        return gap
    low, high = gap.interval or (gap.value, gap.value)
    if among > 1:
        freedom = max(min(result.n, other.n) - 1, 1)
        stretch = float(special.stdtrit(freedom, tail) / special.stdtrit(freedom, ALPHA / 2))
        low, high = gap.value - (gap.value - low) * stretch, gap.value + (high - gap.value) * stretch
    if between_runs is not None:
        low = gap.value - math.hypot(gap.value - low, between_runs)
        high = gap.value + math.hypot(high - gap.value, between_runs)
    low, high = _possible(low, high, result, other)
    return Difference(gap.value, (low, high), gap.paired, _verdict(low, high, result))


def against_rivals(result: Result, rivals: Mapping[str, Sequence[Result]]) -> Rival | None:
    """The second verdict, from each rival's draws. None without a rival, or without an interval.

    To be better than all, a result must pass each test, so those need no correction. To be worse than one, it gets as
    many tries as there are rivals, so that limit is widened.
    """
    sign = -1 if result.better == "lower" else 1
    gaps, worst_cases, best_cases = {}, [], []
    for name, draws in rivals.items():
        gap, widened = (difference_of_runs([result], draws, same_data=True, among=own) for own in (1, len(rivals)))
        if gap.value is None or gap.interval is None or widened.interval is None:
            return None
        gaps[name] = gap.value
        worst_cases.append(min(sign * limit for limit in gap.interval))
        best_cases.append(max(sign * limit for limit in widened.interval))
    if not gaps or result.value is None:
        return None
    name = min(gaps, key=lambda name: sign * gaps[name])
    low, high = sorted([sign * min(worst_cases), sign * min(best_cases)])
    verdict: Any = _verdict(low, high, result)
    return Rival(
        name=name, value=result.value - gaps[name], difference=gaps[name], interval=(low, high), verdict=verdict
    )


def _reach_between_runs(runs: Sequence[Result], versus: Sequence[Result], tail: float) -> float | None:
    """Welch's half-width over the runs' values. A lone run is taken to vary as the other side's runs do."""
    counts = np.array([len(runs), len(versus)])
    if counts.max() == 1:
        return None
    sides = [np.array([run.value for run in side], dtype=float) for side in (runs, versus) if len(side) > 1]
    shares = np.array([values.var(ddof=1) for values in sides]) / counts
    if shares.sum() < 1e-30:
        return 0.0
    freedom = counts.max() - 1
    if counts.min() > 1:
        freedom = shares.sum() ** 2 / (shares**2 / (counts - 1)).sum()
    return float(-special.stdtrit(freedom, tail) * math.sqrt(shares.sum()))


def difference(result: Result, versus: Result, *, same_data: bool) -> Difference:
    """`result` minus `versus`: paired if they were resampled alike on the same data, and else independent."""
    if result.value is None or versus.value is None:
        return Difference(None, reason=f"A value is undefined. {_reason(result if result.value is None else versus)}")
    gap = result.value - versus.value
    if result.interval is None or versus.interval is None:
        return Difference(gap, reason=_reason(result if result.interval is None else versus))
    draws = _joint_draws(result, versus) if same_data else None
    if draws is None:
        # Zou and Donner's method: the two intervals' reaches, added in squares.
        low = gap - math.hypot(result.value - result.interval[0], versus.interval[1] - versus.value)
        high = gap + math.hypot(result.interval[1] - result.value, versus.value - versus.interval[0])
    else:
        samples = min(result.n, versus.n)
        below, above = bootstrap_interval([gap, *(draws[0] - draws[1])], max(samples, 2))
        reach = _least_reach(draws, np.ptp(result.interval) / 2, np.ptp(versus.interval) / 2, samples)
        low, high = min(float(below), gap - reach), max(float(above), gap + reach)
    low, high = _possible(low, high, result, versus)
    return Difference(gap, (low, high), draws is not None, _verdict(low, high, result))


def _possible(low: float, high: float, result: Result, versus: Result) -> tuple[float, float]:
    """The limits of a difference, within what the two scores' bounds allow."""
    (lowest, highest), (others_lowest, others_highest) = as_floats([result.bounds, versus.bounds])
    return float(np.fmax(low, lowest - others_highest)), float(np.fmin(high, highest - others_lowest))


def _reason(result: Result) -> str:
    return result.reason or "The metric gives no reason."


def _joint_draws(first: Result, second: Result) -> np.ndarray | None:
    """2 x the resamples in which both are defined, if the two were resampled alike."""
    if not first.pairing or first.pairing != second.pairing or len(first.replicates) != len(second.replicates):
        return None
    draws = np.array([first.replicates, second.replicates], dtype=float)
    defined = ~np.isnan(draws).any(axis=0)
    return draws[:, defined] if defined.sum() >= 2 else None


def _least_reach(draws: np.ndarray, first: float, second: float, samples: int) -> float:
    """The reach that the two results' own half-widths imply, given how their resamples move together.

    Those widths allow for rare events and for few groups, which subtracted resamples cannot show. Nor can they
    show a disagreement that did not occur, so the correlation is capped as if a few samples were unrelated.
    """
    correlation = float(np.corrcoef(draws)[0, 1]) if np.ptp(draws, axis=1).min() > 1e-12 else 0.0
    correlation = min(correlation, max(1 - _UNSEEN_SAMPLES / max(samples, 1), 0))
    return math.sqrt(max(first**2 + second**2 - 2 * correlation * first * second, 0))


def _verdict(low: float, high: float, result: Result) -> str:
    if low <= 1e-9 and high >= -1e-9:  # rounding alone is no difference
        return "unclear"
    side = "higher" if low > 0 else "lower"
    return side if result.better == "neither" else "better" if side == result.better else "worse"
