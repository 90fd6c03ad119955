"""Getting data out of a study, and erasing a participant. Neither has a route on the server."""

from contextlib import closing
from pathlib import Path
from typing import Any

import pandas as pd

from conceptgauge.errors import InputError
from conceptgauge.files.writing import csv_bytes, new_folder
from conceptgauge.study.database import Database
from conceptgauge.study.exclusions import Conduct, conduct_of_each
from conceptgauge.study.manifest import Manifest, open_study
from conceptgauge.study.responses import COLUMNS

_PARTICIPANT_COLUMNS = ("participant", "condition", "status", "failed_catch_trials", "median_seconds", "excluded")


def export(study: str | Path, *, out: str | Path, prolific: bool = False) -> None:
    """Write responses.csv, which `score` reads, participants.csv and items.csv. People appear by pseudonym only.

    Args:
        study: The study folder.
        out: The folder for the tables. It must be new or empty.
        prolific: Also write prolific.csv: each submission's ids and status, for payment, without the pseudonyms.

    Examples:
        >>> cg.study.export("study", out="answers")  # doctest: +SKIP
        >>> report = cg.study.score("answers/responses.csv")  # doctest: +SKIP
    """
    opened = open_study(Path(study))
    manifest = opened.manifest
    with closing(Database(Path(study), opened)) as database:
        people, answers = database.everything()
    everyone = conduct_of_each(manifest, people, answers)
    summaries = [_summary(conduct) for conduct in everyone]
    responses = [row for conduct in everyone for row in _responses(manifest, conduct)]
    tables = {
        "responses": pd.DataFrame(responses, columns=[*COLUMNS, "seconds", "excluded", "choices"]),
        "participants": pd.DataFrame(summaries, columns=_PARTICIPANT_COLUMNS),
        "items": _items(manifest),
    }
    if prolific:
        # In the order of the ids: in the order of the pseudonyms, row numbers would link the two.
        rows = sorted(
            (p.prolific_pid, p.prolific_study, p.prolific_session, p.status) for p in people if p.prolific_pid
        )
        tables["prolific"] = pd.DataFrame(rows, columns=["PROLIFIC_PID", "STUDY_ID", "SESSION_ID", "status"])
    with new_folder(Path(out)) as scratch:
        for name, table in tables.items():
            # Without the byte order mark, Excel reads UTF-8 in the system's own encoding.
            (scratch / f"{name}.csv").write_bytes(csv_bytes(table).decode("utf-8-sig").encode("utf-8-sig"))


def delete(study: str | Path, participant: str) -> None:
    """Erase all that is stored about one person. Earlier exports stay.

    Args:
        study: The study folder.
        participant: The person's pseudonym or Prolific id.

    Examples:
        >>> cg.study.delete("study", "5f3c9a1e7b2d4c6a8e0f1b3d")  # doctest: +SKIP
    """
    with closing(Database(Path(study), open_study(Path(study)))) as database:
        if not database.delete(participant):
            raise InputError(f"{study} has no participant with the pseudonym or Prolific id {participant!r}.")


def _summary(conduct: Conduct) -> tuple[Any, ...]:
    person, seconds = conduct.person, conduct.median_seconds
    return (
        person.pseudonym,
        person.condition,
        person.status,
        conduct.failed_catch_trials,
        None if seconds is None else round(seconds, 2),
        "; ".join(conduct.exclusions),
    )


def _responses(manifest: Manifest, conduct: Conduct) -> list[tuple[Any, ...]]:
    person = conduct.person
    names = manifest.classes
    says = {item.id: names[item.prediction] for item in manifest.items()}
    return [
        (
            person.pseudonym,
            person.condition,
            answer.block * manifest.design.training_trials,
            answer.item,
            says[answer.item or ""],
            names[int(answer.answer)],
            round(answer.seconds, 2),
            "; ".join(conduct.exclusions),
            "|".join(names),
        )
        for answer in conduct.answers
    ]


def _items(manifest: Manifest) -> pd.DataFrame:
    names = manifest.classes
    rows = [
        (
            item.id,
            role,
            number * manifest.design.training_trials,
            item.source,
            names[item.label],
            names[item.prediction],
            item.text,
        )
        for number, block in enumerate(manifest.blocks, 1)
        for role, items in (("training", block.training), ("test", block.test))
        for item in items
    ]
    table = pd.DataFrame(rows, columns=["item", "role", "k", "source", "label", "model_prediction", "text"])
    return table if manifest.shows_texts else table.drop(columns="text")
