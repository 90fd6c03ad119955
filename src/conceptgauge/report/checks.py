"""`check`: whether a run may be released, by its own limits and against the run before it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any, TypeAlias

from conceptgauge.errors import InputError, count_of, listing, suggestion
from conceptgauge.report.differences import difference_of_runs, mean_result
from conceptgauge.report.dimensions import TASK_METRIC
from conceptgauge.report.fairness import cautions, obstacle
from conceptgauge.report.matching import Match, Side, matches
from conceptgauge.report.record import Report
from conceptgauge.report.summary import number
from conceptgauge.scores.result import Result

Runs: TypeAlias = Report | str | Path | Sequence[Report | str | Path]
_NEW, _OLD = "the new run", "the old run"
_LOST_SHARE = 0.01
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Check:
    """What `check` returns. It is true if the check passed.

    Attributes:
        failures: A sentence for each failure.
        notes: Which losses the data could not rule out, and what could not be tested.
        warnings: Where the two sides differ in more than their quality.
    """

    failures: list[str]
    notes: list[str]
    warnings: list[str]

    @property
    def passed(self) -> bool:
        """Whether there is no failure."""
        return not self.failures

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        if self.passed:
            return "\n  ".join(["The check passed.", *self.notes])
        return "\n  ".join(["The check failed.", *self.failures])


@dataclass(frozen=True)
class _Test:
    """One score on both sides. `least` and `most` are the limits of its loss, and None without an interval."""

    new: Result
    old: Result
    allowed: float
    least: float | None = None
    most: float | None = None

    def __str__(self) -> str:
        return f"{_name(self.new)} went from {number(self.old.value)} to {number(self.new.value)}"


def check(
    new: Runs,
    *,
    against: Runs | None = None,
    tolerance: float = 0.01,
    at_least: Mapping[str, float] | None = None,
    at_most: Mapping[str, float] | None = None,
) -> Check:
    """Hold a run against limits, and against an older run.

    It fails where a value is beyond its limit or undefined; where a score of the whole set or of one concept is shown
    to be worse by more than the tolerance; and where the new run lacks a metric, a concept or over 1% of the
    predictions. The tests are corrected together, so that an unchanged quality fails in at most 5%.

    Args:
        new: A report or a run folder; or a list of those that differ in their training seeds, whose mean counts.
        against: The same for the older run.
        tolerance: The loss that is allowed: absolute for a bounded score, and else a share of the old value.
        at_least: The lowest values by `ID:SCORE`, or by `ID` for a headline. Each holds for every concept set.
        at_most: The highest values, in the same way.

    Returns:
        A result with `.passed`, a sentence for each of its `.failures`, its `.notes` on the losses that it could not
        rule out, and its `.warnings`.

    Raises:
        InputError: If there is nothing to check, or a limit is for a score that no run has.

    Examples:
        >>> truth = pd.DataFrame({"id": range(100), "striped": [0, 1] * 50})
        >>> new = cg.evaluate_tables(truth.assign(striped=[0, 1, 1, 1] * 25), truth)
        >>> cg.check(new, at_most={"concept_accuracy:error": 0.2}).failures
        ['concept_accuracy:error [predicted] is 0.250, and must be at most 0.2.']
    """
    if not _is_number(tolerance) or tolerance < 0:
        raise InputError(f"The tolerance must be a number of at least 0; got {tolerance!r}.")
    if against is None and not at_least and not at_most:
        raise InputError("There is nothing to check. Give a run to hold it against, or a limit.")
    reports = {_NEW: _reports(new)} if against is None else {_OLD: _reports(against), _NEW: _reports(new)}
    found = matches(reports)
    sides = [side for match in found for side in match.sides]
    failures = [*_beyond_limits(sides, at_least, "at least"), *_beyond_limits(sides, at_most, "at most")]
    if against is None:
        return Check(failures, [], [])
    pairs = [(match.sides[1], match.sides[0]) for match in found if len(match.sides) == 2]
    failures += _lacking(reports, found)
    tests = _tests(pairs, tolerance)
    tested = any(test.least is not None for test in tests)
    if not tested and any(run.provenance.config.get("intervals") is False for own in reports.values() for run in own):
        raise InputError("A run without intervals cannot be shown to be worse. Check it by limits alone, or rerun it.")
    if not (tested or failures or at_least or at_most):
        raise InputError("There is nothing to check: the runs share no score with a better side and an interval.")
    for test in tests:
        if test.least is not None and test.least > test.allowed + _ROUNDING:
            failures.append(f"{test}: worse by at least {number(test.least)}, where {number(test.allowed)} is allowed.")
    # A comparison withholds its verdict where a label is missing. Here that either fails or is too rare to matter.
    withheld = {obstacle(*pair) for pair in pairs}
    runs = {name: [run.provenance for run in own] for name, own in reports.items()}
    warnings = [text for text in cautions(runs, found) if text not in withheld]
    return Check(list(dict.fromkeys(failures)), list(_notes(tests)), list(dict.fromkeys(warnings)))


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def _reports(given: Any) -> list[Report]:
    runs = list(given) if isinstance(given, Sequence) and not isinstance(given, str) else [given]
    if not runs or not all(isinstance(run, Report | str | Path) for run in runs):
        raise InputError("check takes a report or a run folder, or a list of those.")
    if len({run if isinstance(run, Report) else Path(run).resolve() for run in runs}) < len(runs):
        raise InputError("One run is listed twice, which would understate the variation between runs.")
    return [run if isinstance(run, Report) else Report.load(run) for run in runs]


def _name(result: Result) -> str:
    return f"{result.id}:{result.score}" + (f" [{result.set}]" if result.set else "")


def _scores(side: Side) -> dict[str, list[Result]]:
    """Each run's results: the side's own scores, and then those of the named concepts in its tables."""
    listed = {results[0].concept for results in side.scores.values()}
    return side.scores | {score: runs for score, runs in side.table_scores.items() if runs[0].concept not in listed}


def _beyond_limits(sides: Sequence[Side], limits: Mapping[str, float] | None, words: str) -> Iterator[str]:
    if limits is not None and not isinstance(limits, Mapping):
        raise InputError(f"Give limits by their scores, as in {{'ID:SCORE': 0.8}}; got {limits!r}.")
    known: dict[str, dict[Side, list[Result]]] = {}
    for side in sides if limits else ():
        known.setdefault(side.headline.id, {})[side] = [run.headline for run in side.runs]
        for score, results in _scores(side).items():
            known.setdefault(f"{side.headline.id}:{score}", {})[side] = results
    for key, limit in (limits or {}).items():
        if not _is_number(limit):
            raise InputError(f"The limit of {key!r} must be a number; got {limit!r}.")
        if key not in known:
            raise InputError(f"The run has no metric or score {key!r}. {suggestion(str(key), known)}")
        means = [mean_result(results) for side, results in known[key].items() if side.name != _OLD]
        if not means:
            yield f"{key} must be {words} {limit:g}, and the new run lacks it."
        for result in means:
            if result.value is None:
                yield f"{_name(result)} is undefined, and must be {words} {limit:g}. {result.reason or ''}".strip()
            elif (limit - result.value if words == "at least" else result.value - limit) > _ROUNDING:
                shown = number(result.value) if number(result.value) != number(limit) else f"{result.value:.9g}"
                yield f"{_name(result)} is {shown}, and must be {words} {limit:g}."


def _lacking(reports: Mapping[str, Sequence[Report]], found: Sequence[Match]) -> Iterator[str]:
    """Leaving out what is hard would else be a way to pass."""
    now, before = (min(map(_sample_count, reports[name])) for name in (_NEW, _OLD))
    if 0 < now < (1 - _LOST_SHARE) * before:
        yield f"The new run has {now:,} samples, and the old run had {before:,}."
    for match in found:
        old, *others = match.sides
        if old.name == _OLD and not others:
            yield f"The new run lacks {match.label}."
        for new in others:
            yield from (f"{match.label}: {text}" for text in _lacking_in(new, old))


def _sample_count(report: Report) -> int:
    data = report.provenance.config.get("data")
    return int(data.get("samples", 0)) if isinstance(data, Mapping) else 0


def _lacking_in(new: Side, old: Side) -> Iterator[str]:
    now, before = _predictions(new), _predictions(old)
    if lost := [name for name in before if name not in now]:
        yield f"the new run lacks {count_of(len(lost), 'concept')}: {listing(lost)}."
    if fewer := [name for name in before if name in now and now[name] < (1 - _LOST_SHARE) * before[name]]:
        counts = [f"{name} ({now[name]:,} of {before[name]:,} are left)" for name in fewer]
        yield f"the new run lacks predictions of {listing(counts)}."
    for score, result in old.results.items():
        own = new.results.get(score)
        if result.concept is None and result.value is not None and (own is None or own.value is None):
            reason = own.reason if own else "It was not measured."
            yield f"the new run has no {score}, which was {number(result.value)}. {reason or ''}".strip()
    if new.headline.conventions.get("held_out", True) < old.headline.conventions.get("held_out", True):
        yield "the new run was fitted on the samples that it is scored on, and the old run was not."


def _predictions(side: Side) -> dict[str, int]:
    """By named concept, how many predictions every run has; 0 where the metric does not count them."""
    by_run = []
    for run in side.runs:
        names = run.provenance.options_of(run.set).get("names")
        counts = dict.fromkeys(names if isinstance(names, list) else (), 0) | run.labels_scored
        by_run.append({"the class": run.headline.n} if run.headline.metric == TASK_METRIC else counts)
    shared = [name for name in by_run[0] if all(name in run for run in by_run)]
    in_tables = [results[0].concept for results in side.table_scores.values()]
    return dict.fromkeys(map(str, in_tables), 0) | {name: min(run[name] for run in by_run) for name in shared}


def _tests(pairs: Sequence[tuple[Side, Side]], tolerance: float) -> list[_Test]:
    """Only one side of each interval can fail. The sets' scores share one 2.5%, and the many concepts' the other."""
    families: list[list[tuple[list[Result], list[Result], bool]]] = [[], []]
    for new, old in pairs:
        now = _scores(new)
        for score, before in _scores(old).items():
            is_defined = score in now and all(result.value is not None for result in (*now[score], *before))
            if is_defined and before[0].better != "neither":
                families[before[0].concept is not None].append((now[score], before, new.shares_data_with(old)))
    return [_test(*pair, tolerance, len(family)) for family in families for pair in family]


def _test(runs: list[Result], before: list[Result], same_data: bool, tolerance: float, among: int) -> _Test:
    new, old = mean_result(runs), mean_result(before)
    is_bounded = None not in new.bounds or None not in old.bounds
    test = _Test(new, old, tolerance if is_bounded else tolerance * abs(old.value or 0))
    gap = difference_of_runs(runs, before, same_data=same_data, among=among)
    interval = gap.interval
    if interval is None and gap.value is not None and all(result.verdict for result in (*runs, *before)):
        interval = gap.value, gap.value  # a verdict without an interval marks a value that samples no data
    if interval is None:
        return test
    least, most = sorted(limit if new.better == "lower" else -limit for limit in interval)
    return replace(test, least=least, most=most)


def _notes(tests: Sequence[_Test]) -> Iterator[str]:
    """For each metric and set: the first score that may have lost too much, and the concept that may have lost most."""
    open_tests: dict[tuple[str, str, bool], list[_Test]] = {}
    for test in tests:
        if test.most is not None and test.most > test.allowed + _ROUNDING:
            open_tests.setdefault((test.new.id, test.new.set, test.new.concept is not None), []).append(test)
    for (*_, is_of_concepts), own in open_tests.items():
        test = max(own, key=lambda test: (test.most or 0) - test.allowed) if is_of_concepts else own[0]
        yield f"{test}; a loss of up to {number(test.most)} could not be ruled out."
    if not open_tests and any(test.most is not None for test in tests):
        yield "Every loss beyond the tolerance was ruled out, in the scores that were tested."
    if untested := [_name(test.new) for test in tests if test.most is None]:
        yield f"Not tested, since they have no interval: {listing(untested)}."
