"""The design's rules for leaving a participant out of the analysis."""

from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from conceptgauge.study.database import Answer, Database, Participant
from conceptgauge.study.manifest import Manifest, Study


@dataclass(frozen=True)
class Conduct:
    """One person's scored `answers`, and the rules that exclude them, in words. `excluded` is empty if none does."""

    person: Participant
    answers: list[Answer]
    failed_catch_trials: int
    median_seconds: float | None
    excluded: str


def read_conduct(folder: Path, study: Study) -> list[Conduct]:
    """Each participant in the study's database, in the order of their pseudonyms."""
    with closing(Database(folder, study)) as database:
        people, answers = database.everything()
    by_person: dict[int, list[Answer]] = defaultdict(list)
    for answer in answers:
        by_person[answer.participant].append(answer)
    return [_conduct(study.manifest, person, by_person[person.number]) for person in people]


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
    return Conduct(person, scored, failed, seconds, "; ".join(rule for rule, applies in rules.items() if applies))
