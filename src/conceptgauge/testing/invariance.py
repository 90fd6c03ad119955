"""Trying the changes on a metric, and telling what moved."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from conceptgauge.core import InputError, Metric
from conceptgauge.errors import suggestion
from conceptgauge.report.record import Report
from conceptgauge.scores.result import Result
from conceptgauge.testing.case import Case
from conceptgauge.testing.changes import CHANGES, Change, Equivalent, NotApplicableError
from conceptgauge.testing.same_results import is_close

Limits: TypeAlias = tuple[float, float] | None

_ROUNDING = 1e-4  # a shifted float32 layer loses digits, and a solver then stops at another step
# Where nine copies pass for independent samples, a third of the width is left.
_WIDTH_RATIOS = {"identical": (0.25, 4), "regrouped": (0.25, np.inf), "no more": (0.55, np.inf), "less": (0, np.inf)}
_BORDERLINE = (0.01, 0.25)


@dataclass(frozen=True)
class ChangeEffect:
    """What one change did to a metric in one case.

    Args:
        moved: A sentence for each score that moved, and for each verdict that turned.
        skipped: Why the change could not be tried, if it could not.

    Examples:
        >>> cg.testing.try_change(cg.TaskAccuracy(), cg.testing.toy_case("regression"), "logit_shift")
        ChangeEffect(moved=(), skipped='the model gives no logits for a softmax')
    """

    moved: tuple[str, ...] = ()
    skipped: str | None = None


def try_change(
    metric: Metric, case: Case, change: str, *, tolerance: float = 1e-6, report: Report | None = None
) -> ChangeEffect:
    """Run a metric before and after one of the changes that leave an explanation's meaning as it is.

    Args:
        metric: The metric.
        case: The case to change.
        change: The change's name, as in `Metric.depends_on`.
        tolerance: How far values may differ by rounding. At least 1e-4 is allowed.
        report: The metric's report on this case, if it is at hand.

    Examples:
        >>> cg.testing.try_change(cg.TaskAccuracy(), cg.testing.toy_case(), "concept_scale").moved
        ()
    """
    require_change(change)
    try:
        cases = CHANGES[change].make(case)
        if report is None or cases.before is not case:
            report = cases.before.evaluate(metric)
    except (NotApplicableError, InputError) as error:
        return ChangeEffect(skipped=str(error))
    except Exception as error:  # a user's model may resist being copied or edited in any way
        return ChangeEffect(skipped=f"the case could not be changed ({error!r})")
    try:
        changed = cases.after.evaluate(metric)
    except Exception as error:
        if isinstance(error, InputError) and CHANGES[change].evidence in ("less", "regrouped"):
            return ChangeEffect(skipped=f"the metric refuses the changed data: {error}")
        return ChangeEffect(moved=(f"it fails with {error!r}",))
    return ChangeEffect(moved=tuple(_moves(report, changed, cases, CHANGES[change], max(tolerance, _ROUNDING))))


def require_change(name: str) -> None:
    """Refuse a name that no change has."""
    if name not in CHANGES:
        raise InputError(f"There is no change {name!r}. {suggestion(name, CHANGES)}")


def _former_score(result: Result, former_names: Mapping[str, str]) -> str:
    if result.concept is None or result.concept not in former_names:
        return result.score
    return result.score.replace(f"/{result.concept}", f"/{former_names[result.concept]}", 1)


def _moves(before: Report, after: Report, cases: Equivalent, change: Change, rounding: float) -> Iterator[str]:
    by_score = {_former_score(result, cases.former_names): result for result in after.results}
    families = defaultdict(list)
    for old in before.results:
        new = by_score.get(old.score)
        if new is None:
            if "/" not in old.score and change.evidence != "less":  # rows that tie may swap places in a cut list
                yield f"{old.score!r} is gone"
            continue
        families[old.score.partition("/")[0]].append((old, new))
        if cases.keeps_values and _value_moved(old, new, change, rounding):
            yield f"{old.score!r} moves from {_number(old.value)} to {_number(new.value)}"
        elif cases.keeps_values and _chance_moved(old, new, change, rounding):
            yield f"the chance level of {old.score!r} moves from {_number(old.baseline)} to {_number(new.baseline)}"
        if _verdict_turned(old, new, change):
            yield f"the verdict of {old.score!r} turns from {old.verdict!r} to {new.verdict!r}"
    for family, pairs in families.items():
        yield from _changed_widths(family, pairs, change, rounding)


def _value_moved(old: Result, new: Result, change: Change, rounding: float) -> bool:
    """With other samples or labels, a value may move as far as the wider of its two intervals reaches."""
    if change.evidence == "identical":
        return not is_close(old.value, new.value, rounding)
    if old.value is None or new.value is None:
        return old.value is not None and change.evidence == "no more"
    if old.interval is None or new.interval is None:
        return False
    reach = max(_reach(old.value, old.interval), _reach(new.value, new.interval))
    return abs(new.value - old.value) > reach and not is_close(old.value, new.value, rounding)


def _chance_moved(old: Result, new: Result, change: Change, rounding: float) -> bool:
    """Chance may be drawn anew, so its level may move within its band.

    With other data it has a sampling error of its own, which no result states. It then gets the value's room too, or
    a quarter of the way to the value.
    """
    if old.baseline is None or new.baseline is None or is_close(old.baseline, new.baseline, rounding):
        return False
    reaches = [_reach(result.baseline, result.baseline_interval) for result in (old, new)]
    if change.evidence != "identical" and old.value is not None:
        reaches += [_reach(result.value, result.interval) for result in (old, new)]
        reaches.append(abs(old.value - old.baseline) / 4)
    return abs(new.baseline - old.baseline) > max(reaches)


def _verdict_turned(old: Result, new: Result, change: Change) -> bool:
    """A verdict on the edge may tip with new draws, and a finding may be lost with the evidence for it."""
    findings = [result.verdict not in (None, "within chance", "cannot tell") for result in (old, new)]
    if old.verdict == new.verdict or not any(findings):
        return False
    if all(findings):
        return True
    low, high = _BORDERLINE
    on_edge = [result.p_value is not None and low <= result.p_value <= high for result in (old, new)]
    if change.evidence == "identical":
        return not all(on_edge)
    if change.evidence == "regrouped":
        # The new band is to blame. `cannot tell` may be the right answer for so few texts.
        return new.verdict == "within chance" and _is_clear_of(new.interval, old.baseline_interval)
    if old.p_value is None or new.p_value is None or any(on_edge):
        return False
    return findings[1] or change.evidence == "no more"


def _changed_widths(
    family: str, pairs: Sequence[tuple[Result, Result]], change: Change, rounding: float
) -> Iterator[str]:
    interval = _width_ratio([(old.interval, new.interval) for old, new in pairs], rounding)
    band = _width_ratio([(old.baseline_interval, new.baseline_interval) for old, new in pairs], rounding)
    narrowest, widest = _WIDTH_RATIOS[change.evidence]
    if not narrowest <= interval <= widest:
        yield f"the interval of {family!r} becomes {interval:.2g} times as wide"
    if change.evidence == "regrouped":  # fewer texts may widen both, but not the band alone
        widest = 2 * max(interval, 1)
    if not narrowest <= band <= widest:
        yield f"the band of chance of {family!r} becomes {band:.2g} times as wide"


def _width_ratio(pairs: Sequence[tuple[Limits, Limits]], rounding: float) -> float:
    """The median over a score's rows, since one band from a few draws is rough. It is 1 if no row has a width."""
    ratios = []
    for old, new in pairs:
        if old is not None and new is not None and old[1] - old[0] > rounding:
            ratios.append((new[1] - new[0]) / (old[1] - old[0]))
    return float(np.median(ratios or [1]))


def _is_clear_of(interval: Limits, band: Limits) -> bool:
    if interval is None or band is None:
        return False
    gap = max(interval[0] - band[1], band[0] - interval[1])
    return gap > interval[1] - interval[0]


def _reach(centre: float | None, limits: Limits) -> float:
    if centre is None or limits is None:
        return 0
    return max(centre - limits[0], limits[1] - centre)


def _number(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.4g}"
