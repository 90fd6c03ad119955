"""`Result`: one finished number, as a report holds it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from conceptgauge.scores.bootstrap import Estimate
from conceptgauge.scores.chance import Chance
from conceptgauge.scores.verdicts import Better, Finding, Verdicts, in_words, judge
from conceptgauge.utilities.arrays import as_floats


def _finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


@dataclass(frozen=True, kw_only=True)
class Rival:
    """A score against the cheap explanations at the same layer: `Result.rival`.

    Args:
        name: The strongest rival: `sampled`, `pca`, `units` or `object`.
        value: Its score, as the mean over its draws.
        difference: The result minus that.
        interval: The 95% interval of the difference, which allows for all the rivals and for their draws.
        verdict: `better` than every rival, `worse` than one, or `unclear`.
    """

    name: str
    value: float
    difference: float
    interval: tuple[float, float]
    verdict: Literal["better", "worse", "unclear"]


@dataclass(frozen=True, kw_only=True)
class Result:
    """One named score of one metric on one concept set. A `Score` gives these, and so does `Result.of`.

    Args:
        id: The name of this use of the metric. The run fills in `id`, `metric`, `dimension` and `set`.
        metric: The metric's own name.
        dimension: Which of the seven dimensions it belongs to, from 1.
        set: The concept set; empty for a metric that uses none.
        score: The score's name.
        value: The number. It, `interval` and `baseline` are None where undefined.
        interval: The 95% interval, as (low, high).
        baseline: The chance level.
        n: How many samples, pairs or participants it rests on.
        better: Whether `higher` or `lower` is better, or `neither`.
        meaning: What the number means, in a sentence.
        reason: Why the value, the interval or the baseline is undefined, if one is.
        warnings: What a reader should know before trusting it.
        conventions: The choices made where sources differ, by name. A model's results have its `task` here.
        replicates: The value in each bootstrap resample.
        pairing: Results with the same text here were resampled alike.
        concept: The name of the concept that the score is about, if it is about one. Unnamed concepts go by their
            numbers, and are not compared between concept sets.
        baseline_interval: The band that holds 95% of the values where there is nothing to find; None if the chance
            level is exact.
        p_value: That of the test against chance, corrected where the metric tests many concepts.
        finding: The test's outcome, which `verdict` puts in words. If None, the interval is held against the baseline.
        older_verdict: Whether it comes from a version 1 run, whose verdicts took an estimated chance level as exact.
        bounds: The lowest and highest values that the score can have, each None if there is none or it is unknown.
        best: The best possible value of a score that is tested, if it has one.
        rival: None, or the second verdict: the strongest rival's `name` and `value`, the `difference` from it with its
            `interval`, and the `verdict`, which is `better`, `worse` or `unclear`.
        untrained: The value in the untrained control, if that ran.

    Examples:
        >>> result = cg.Result(
        ...     score="size", value=0.6, interval=(0.5, 0.7), baseline=0.2, n=100, better="higher", meaning="The size."
        ... )
        >>> result.beats_baseline
        True
    """

    id: str = ""
    metric: str = ""
    dimension: int = 0
    set: str = ""
    score: str
    value: float | None
    interval: tuple[float, float] | None
    baseline: float | None
    n: int
    better: Better
    meaning: str
    reason: str | None = None
    warnings: tuple[str, ...] = ()
    conventions: Mapping[str, Any] = field(default_factory=dict)
    replicates: tuple[float | None, ...] = field(default=(), repr=False)
    pairing: str = field(default="", repr=False)
    concept: str | None = None
    baseline_interval: tuple[float, float] | None = None
    p_value: float | None = None
    finding: Finding | None = None
    older_verdict: bool = False
    bounds: tuple[float | None, float | None] = field(default=(None, None), repr=False)
    best: float | None = None
    rival: Rival | None = None
    untrained: float | None = None

    @classmethod
    def of(
        cls,
        score: str,
        estimate: Estimate,
        *,
        baseline: Chance | float | None,
        better: Better,
        meaning: str,
        undefined: str = "No sample has a defined value.",
        no_interval: str = "There is no interval: it needs at least two independent samples.",
        no_baseline: str = "The baseline is undefined on these samples.",
        concept: str | None = None,
    ) -> Self:
        """A result from an estimate. NaN becomes None, with the matching one of the three reasons.

        Args:
            score: The score's name.
            estimate: The value with its interval, as `context.bootstrap` gives it.
            baseline: A `Chance`, or a number if the chance level is exact.
            better: Whether `higher` or `lower` is better, or `neither`.
            meaning: What the number means, in a sentence.
            undefined: The reason to give if the value is undefined.
            no_interval: The reason to give if there is no interval.
            no_baseline: The reason to give if the chance level is undefined.
            concept: The name of the concept that the score is about, if it is about one.
        """
        level = baseline.level if isinstance(baseline, Chance) else baseline
        value, low, high, chance = map(_finite, (estimate.value, estimate.low, estimate.high, level))
        interval = None if value is None or low is None or high is None else (low, high)
        reasons = []
        if interval is None:
            reasons.append(estimate.reason or no_interval)
        if chance is None:
            reasons.append(no_baseline)
        if value is None:
            reasons = [undefined]
        result = cls(
            score=score,
            value=value,
            interval=interval,
            baseline=chance,
            n=estimate.n,
            better=better,
            meaning=meaning,
            reason=" ".join(reasons) or None,
            replicates=tuple(map(_finite, estimate.replicates)) if interval else (),
            pairing=estimate.pairing,
            concept=concept,
            bounds=(_finite(estimate.bounds[0]), _finite(estimate.bounds[1])),
        )
        best = None
        if isinstance(baseline, Chance):
            verdicts = judge(estimate.value, estimate.low, estimate.high, baseline, better)
            result, best = replace(result, baseline_interval=baseline.band).judged(verdicts, 0), baseline.best
        return result.with_best(best)

    def with_best(self, best: float | None) -> Self:
        """With this best possible value, or else the better of its bounds, if it is tested and one way is better."""
        if self.verdict is None or self.better == "neither":
            return replace(self, best=None)
        best = _finite(best)
        return replace(self, best=self.bounds[self.better == "higher"] if best is None else best)

    def judged(self, verdicts: Verdicts, row: int) -> Self:
        """With the test in one row of some verdicts."""
        note = verdicts.notes[row]
        warnings = (note, *self.warnings) if note else self.warnings
        finding = verdicts.findings[row].item()
        return replace(self, p_value=_finite(verdicts.p_values[row]), finding=finding, warnings=warnings)

    @property
    def verdict(self) -> str | None:
        """`better than chance`, `worse than chance`, `above chance`, `below chance`, `within chance` or `cannot tell`.

        It is None for a score that is not tested.
        """
        finding = self.finding
        if finding is None:
            if self.interval is None or self.baseline is None:
                return None
            value, level, low, high = as_floats([self.value, self.baseline, *self.interval])
            finding = judge(value, low, high, Chance(level=level), self.better).findings.item()
        return in_words(finding, self.better)

    @property
    def beats_baseline(self) -> bool | None:
        """Whether the verdict is better than chance; or above or below it, if neither is better. None without one."""
        if self.verdict is None:
            return None
        return self.verdict in ("better than chance", "above chance", "below chance")
