"""The difference between two results, with its 95% interval."""

import math
from dataclasses import dataclass

import numpy as np

from conceptgauge.results import Result
from conceptgauge.stats import bootstrap_interval

_UNSEEN_SAMPLES = 4


@dataclass(frozen=True)
class Difference:
    """`verdict` is better, worse, higher, lower or unclear; empty if there is no interval, and `reason` says why."""

    value: float | None
    interval: tuple[float, float] | None = None
    paired: bool = False
    verdict: str = ""
    reason: str | None = None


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
    return Difference(gap, (low, high), draws is not None, _verdict(low, high, result))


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
