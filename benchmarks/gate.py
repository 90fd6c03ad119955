"""Wald's sequential test of whether a verdict is false in 5% of trials or in 20%, in few trials where it is clean."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from typing import Literal

SOUND = 0.05
FAULTY = 0.20
MISSED_FAULTS = 0.1
FALSE_ALARMS = 0.0001
"""For each row. The gate has a few hundred."""
MOST_TRIALS = 250
MOST_LAYERS = 4
"""A world's layers take turns, and a row may be in the trials of only one."""


def decision(false: int, trials: int) -> Literal["pass", "fail", "go on"]:
    """What follows from so many false findings in so many trials."""
    evidence_of_fault = false * math.log(FAULTY / SOUND) + (trials - false) * math.log((1 - FAULTY) / (1 - SOUND))
    if evidence_of_fault >= -math.log(FALSE_ALARMS):
        return "fail"
    if evidence_of_fault <= math.log(MISSED_FAULTS) or trials >= MOST_TRIALS:
        return "pass"
    return "go on"


def failures(trials: Iterable[Mapping[Hashable, bool]]) -> dict[Hashable, str]:
    """The first rows to fail, with their counts. It takes trials only until one has failed or all have passed."""
    seen: Counter[Hashable] = Counter()
    false: Counter[Hashable] = Counter()
    passed: set[Hashable] = set()
    for count, findings in enumerate(trials, start=1):
        failed = {}
        for row in findings.keys() - passed:
            seen[row] += 1
            false[row] += findings[row]
            outcome = decision(false[row], seen[row])
            if outcome == "pass":
                passed.add(row)
            elif outcome == "fail":
                failed[row] = f"false in {false[row]} of {seen[row]} trials"
        if not seen:
            raise ValueError("The first trial gave no verdict.")
        if failed or passed == seen.keys() or count >= MOST_LAYERS * MOST_TRIALS:
            return failed
    raise ValueError("The trials ended before every row was decided.")
