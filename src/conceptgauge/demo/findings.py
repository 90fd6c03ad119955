"""Which metric catches which fault: each faulty model against the sound one, on one score of each metric."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from conceptgauge.demo.models import FAULTY, SOUND
from conceptgauge.report.differences import Difference, difference_of_runs, mean_result
from conceptgauge.report.record import Report
from conceptgauge.scores.result import Result


@dataclass(frozen=True)
class Check:
    """A score, the way in which a fault moves it, and the model whose fault it is meant to catch."""

    title: str
    id: str
    score: str
    fault_raises_it: bool
    meant_for: str = ""


CHECKS = (
    Check("Concept error", "concept_accuracy", "error", True),
    Check("Part distance", "part_distance", "distance", True),
    Check("Redundancy", "redundancy", "redundancy", True, meant_for="collapsed"),
    Check("CaCE of water", "cace", "effect/water", True, meant_for="shortcut"),
    Check("TCAV of water", "tcav", "tcav/water", True),
    Check("Completeness", "completeness", "completeness", False, meant_for="incomplete"),
    Check("Unit IoU", "unit_iou", "mean_iou", False),
    Check("Robustness", "robustness", "similarity/0.2", False),
)


@dataclass(frozen=True)
class Catch:
    """`gap` is from the sound model. `verdict` is caught or missed if the check is meant for this model's fault."""

    result: Result
    gap: Difference | None = None
    verdict: str = ""


def findings(reports: Mapping[str, Sequence[Report]]) -> dict[Check, dict[str, Catch]]:
    """From each model's runs. The sound model has several, so that training noise is not taken for a fault."""
    return {check: _row(check, reports) for check in CHECKS}


def _row(check: Check, reports: Mapping[str, Sequence[Report]]) -> dict[str, Catch]:
    sound = [run[check.id][check.score] for run in reports[SOUND.name]]
    row = {SOUND.name: Catch(mean_result(sound))}
    for recipe in FAULTY:
        results = [run[check.id][check.score] for run in reports[recipe.name]]
        gap = difference_of_runs(results, sound, same_data=True)
        sign = 1 if check.fault_raises_it else -1
        worse = gap.interval is not None and all(sign * end > 0 for end in gap.interval)
        verdicts = ("missed", "caught") if check.meant_for == recipe.name else ("", "also worse")
        row[recipe.name] = Catch(mean_result(results), gap, verdicts[worse])
    return row
