"""From a value and its chance level, each with its uncertainty, to a verdict. Every verdict is made here."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from conceptgauge.scores.chance import ALPHA, Chance
from conceptgauge.utilities.arrays import Array, as_floats

Better: TypeAlias = Literal["higher", "lower", "neither"]
Finding: TypeAlias = Literal["above", "below", "within", "undecidable", "untested"]

_Z = float(special.ndtri(1 - ALPHA / 2))
_LARGEST_Z = 12.0
_ROUNDING = 1e-9
_AT_THE_BEST = 1e-4
AT_THE_CEILING = "Chance reaches the best possible value here, so no explanation could beat it."


@dataclass(frozen=True, eq=False)
class Veto:
    """A second test, which some rows must pass in the same direction before they count as findings.

    Args:
        applies: The rows that must pass it.
        statistic: Its sign is the direction.
        p_value: NaN where the test cannot be made. Such a row's verdict is "cannot tell".
        reason: The warning of such a row.
    """

    applies: Array
    statistic: Array
    p_value: Array
    reason: str


@dataclass(frozen=True, eq=False)
class Verdicts:
    """The tests of a score's rows. Each array has an entry for each row, and NaN where there is no test.

    Attributes:
        findings: Each is a `Finding`.
        p_values: Those that the findings rest on.
        notes: Why a finding is undecidable.
        gaps: The values minus chance.
        test_p: Of the metric's own test if it has one, whichever way that points. Corrections work on these.
        veto_p: Of the veto's test.
    """

    findings: Array
    p_values: Array
    notes: Array
    gaps: Array
    test_p: Array
    veto_p: Array

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The rows of all the parts."""
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    @property
    def is_finding(self) -> Array:
        """Which rows differ from chance."""
        return np.isin(self.findings, ("above", "below"))

    def corrected(self, test_p: Array, veto_p: Array, veto: Veto | None, alpha: float) -> Self:
        """With the p-values that a correction for many tests gave."""
        p_values = np.maximum(self.p_values, test_p)
        is_undecidable = np.zeros(len(p_values), bool)
        if veto is not None:
            is_undecidable = veto.applies & np.isnan(veto_p) & ~np.isnan(p_values)
            in_direction = np.where(self.gaps * veto.statistic < 0, 1, veto_p)
            p_values = np.where(veto.applies, np.maximum(p_values, in_direction), p_values)
        findings = np.select([is_undecidable, p_values >= alpha], ["undecidable", "within"], self.findings)
        notes = np.where(is_undecidable, veto.reason if veto else "", self.notes)
        return replace(self, findings=findings, p_values=p_values, notes=notes, test_p=test_p, veto_p=veto_p)


def judge(values: Any, low: Any, high: Any, chance: Chance, better: Better) -> Verdicts:
    """Test whether each value, with its 95% limits, differs from chance."""
    values = np.atleast_1d(as_floats(values))
    with np.errstate(invalid="ignore"):
        gaps = values - chance.level
        is_testable = np.isfinite(gaps + low + high) & chance.is_tested
    has_obstacle = is_testable & (np.asarray(chance.obstacle) != "")
    p_values = _p_values(values, low, high, chance, is_testable & ~has_obstacle)
    is_finding = p_values < chance.alpha
    is_at_ceiling = ~np.isnan(p_values) & _is_at_ceiling(values, is_finding, chance, better)
    findings = np.select(
        [has_obstacle | is_at_ceiling, np.isnan(p_values), ~is_finding, gaps > 0],
        ["undecidable", "untested", "within", "above"],
        "below",
    )
    notes = np.where(has_obstacle, np.asarray(chance.obstacle, object), np.array("", object))
    notes[is_at_ceiling] = AT_THE_CEILING
    p_values[is_at_ceiling] = np.nan
    test_p = p_values if chance.test is None else np.broadcast_to(as_floats(chance.test[1]), values.shape)
    return Verdicts(findings, p_values, notes, gaps, test_p, np.full(len(values), np.nan))


def _p_values(values: Array, low: Any, high: Any, chance: Chance, is_tested: Array) -> Array:
    gaps = np.where(is_tested, values, np.nan) - chance.level
    has_gap = (gaps if chance.only_above else np.abs(gaps)) > _ROUNDING
    p_values = np.where(is_tested, 1.0, np.nan)
    if not has_gap.any():
        return p_values
    if chance.test is not None:
        statistic, own_p = map(as_floats, chance.test)
        return np.where(has_gap & ~(np.sign(statistic) * gaps < 0), own_p, p_values)
    if chance.is_skewed:
        roots = replace(Chance.from_draws(np.cbrt(as_floats(chance.draws))), only_above=True)
        return _p_values(np.cbrt(values), np.cbrt(low), np.cbrt(high), roots, is_tested)
    value_reach = np.where(gaps > 0, values - low, high - values)
    chance_reach = np.nan_to_num(np.where(gaps > 0, chance.high - chance.level, chance.level - chance.low))
    rows = np.column_stack(np.broadcast_arrays(np.abs(gaps), value_reach, chance_reach, chance.freedom))
    p_values[has_gap] = [_p_of_reaches(*row, is_shuffled=chance.is_shuffled) for row in rows[has_gap].tolist()]
    return p_values


def _p_of_reaches(gap: float, value_reach: float, chance_reach: float, freedom: float, *, is_shuffled: bool) -> float:
    """The error rate at which the two 95% reaches, rescaled to it and joined, just span the gap."""
    from scipy.optimize import brentq  # slow to import

    def students(z: float) -> float:
        return -float(special.stdtrit(freedom, special.ndtr(-z)))

    def excess(z: float) -> float:
        reaches = value_reach * z / _Z, chance_reach * students(z) / students(_Z)
        return (max(reaches) if is_shuffled else math.hypot(*reaches)) - gap

    z = _LARGEST_Z if excess(_LARGEST_Z) <= 0 else brentq(excess, 0, _LARGEST_Z)
    return 2 * float(special.ndtr(-z))


def _is_at_ceiling(values: Array, is_finding: Array, chance: Chance, better: Better) -> Array:
    best = chance.best
    if best is None:
        best = np.nan if better == "neither" else chance.bounds[better == "higher"]
    if not math.isfinite(best):
        return np.zeros(len(values), bool)
    # Near the best value, what is left of a gap is rounding.
    both_are_best = np.maximum(np.abs(chance.level - best), np.abs(values - best)) <= _AT_THE_BEST
    if better == "higher":
        band_reaches_best = np.fmax(chance.high, chance.level) >= best - _AT_THE_BEST
    else:
        band_reaches_best = np.fmin(chance.low, chance.level) <= best + _AT_THE_BEST
    return np.asarray(both_are_best | (band_reaches_best & ~is_finding))


def holm(p_values: ArrayLike) -> Array:
    """Holm's step-down adjustment of a list of `p_values`. Undefined ones stay undefined and do not count as tests."""
    # statsmodels has this too, but runs the garbage collector in each call, which takes longer than a small metric.
    adjusted = as_floats(p_values).copy()
    rising = np.argsort(adjusted)[: (~np.isnan(adjusted)).sum()]
    tests_left = np.arange(len(rising), 0, -1)
    adjusted[rising] = np.minimum(np.maximum.accumulate(adjusted[rising] * tests_left), 1)
    return adjusted


def in_words(finding: Finding, better: Better) -> str | None:
    """What every page, table and export says."""
    if finding in ("above", "below") and better != "neither":
        is_better = (finding == "above") == (better == "higher")
        return "better than chance" if is_better else "worse than chance"
    words = {"above": "above chance", "below": "below chance", "within": "within chance", "undecidable": "cannot tell"}
    return words.get(finding)
