"""Results that sample no data: they have no interval, and their verdict rests on the band of chance alone."""

from dataclasses import replace
from typing import Literal

from conceptgauge.core import Chance, Result
from conceptgauge.scores.bootstrap import Estimate


def without_interval(
    score: str,
    value: float,
    count: int,
    chance: Chance,
    *,
    better: Literal["higher", "lower"],
    meaning: str,
    reason: str,
    undefined: str,
) -> Result:
    """`reason` says why there is no interval, and `undefined` why there is no value, if there is none."""
    estimate = Estimate(value, value, value, n=count)
    result = Result.of(score, estimate, baseline=chance, better=better, meaning=meaning, undefined=undefined)
    if result.value is None:
        return result
    return replace(result, interval=None, reason=f"{reason} {result.reason or ''}".strip())
