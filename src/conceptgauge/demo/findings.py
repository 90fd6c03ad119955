"""Which metric catches which fault: each faulty model against the sound one, on one score of each metric."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from conceptgauge.demo.models import FAULTY, SOUND
from conceptgauge.report.differences import difference_of_runs, mean_result
from conceptgauge.report.overview import Reading
from conceptgauge.report.record import Report
from conceptgauge.report.summary import number
from conceptgauge.report.tables import interval_text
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


def findings(reports: Mapping[str, Sequence[Report]]) -> dict[Check, dict[str, Reading]]:
    """From each model's runs. The sound model has several, so that training noise is not taken for a fault."""
    return {check: _row(check, reports) for check in CHECKS}


def _row(check: Check, reports: Mapping[str, Sequence[Report]]) -> dict[str, Reading]:
    """The reading of the model that the check is meant for is framed, and its verdict is caught or missed."""
    sound = [run[check.id][check.score] for run in reports[SOUND.name]]
    row = {SOUND.name: Reading(result=_mean(sound))}
    for recipe in FAULTY:
        results = [run[check.id][check.score] for run in reports[recipe.name]]
        gap = difference_of_runs(results, sound, same_data=True)
        sign = 1 if check.fault_raises_it else -1
        worse = gap.interval is not None and all(sign * end > 0 for end in gap.interval)
        is_meant = check.meant_for == recipe.name
        verdicts = ("missed", "caught") if is_meant else ("", "also worse")
        difference = ""
        if gap.value is not None and gap.interval is not None:
            difference = f"{'+' if gap.value > 0 else ''}{number(gap.value)} ({interval_text(gap.interval)})"
        row[recipe.name] = Reading(
            result=_mean(results), verdict=verdicts[worse], difference=difference, is_framed=is_meant
        )
    return row


def _mean(results: Sequence[Result]) -> Result:
    return replace(mean_result(results), replicates=(), conventions={})
