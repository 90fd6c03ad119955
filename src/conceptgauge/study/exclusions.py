"""The design's rules for leaving a participant out of the analysis."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median

from conceptgauge.study.database import Answer, Participant
from conceptgauge.study.manifest import Manifest


@dataclass(frozen=True)
class Conduct:
    """One person's scored `answers`, and the rules that exclude them."""

    person: Participant
    answers: list[Answer]
    failed_catch_trials: int
    median_seconds: float | None
    exclusions: list[str]


def conduct_of_each(manifest: Manifest, people: Iterable[Participant], answers: Iterable[Answer]) -> list[Conduct]:
    """What the rules of exclusion need to know of each participant."""
    by_person: dict[int, list[Answer]] = defaultdict(list)
    for answer in answers:
        by_person[answer.participant].append(answer)
    return [_conduct(manifest, person, by_person[person.number]) for person in people]


def _conduct(manifest: Manifest, person: Participant, answers: list[Answer]) -> Conduct:
    design = manifest.design
    predictions = {item.id: str(item.prediction) for item in manifest.items()}
    failed = sum(answer.answer != predictions[answer.item or ""] for answer in answers if answer.kind == "catch")
    scored = [answer for answer in answers if answer.kind == "test"]
    seconds = median(answer.seconds for answer in scored) if scored else None
    rules = {
        "did not finish": person.status == "active",
        "failed the quiz": person.status == "screened_out",
        "failed catch trials": failed > design.max_failed_catch_trials,
        "too fast": seconds is not None and max(seconds, 0) < design.min_median_seconds,
    }
    return Conduct(person, scored, failed, seconds, [reason for reason, applies in rules.items() if applies])
