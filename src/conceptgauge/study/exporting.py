"""Getting data out of a study, and erasing a participant. Neither has a route on the server."""

from contextlib import closing
from pathlib import Path

import pandas as pd

from conceptgauge.errors import InputError
from conceptgauge.files.writing import csv_bytes, new_folder
from conceptgauge.study.database import Database
from conceptgauge.study.exclusions import Conduct, read_conduct
from conceptgauge.study.manifest import Manifest, open_study
from conceptgauge.study.prolific import LINK_FIELDS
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
    manifest, everyone = opened.manifest, read_conduct(Path(study), opened)
    tables = {"responses": _responses(manifest, everyone), "participants": _people(everyone), "items": _items(manifest)}
    if prolific:
        people = [conduct.person for conduct in everyone if conduct.person.prolific_pid]
        # In the order of the ids: in the order of the pseudonyms, row numbers would link the two.
        rows = sorted((p.prolific_pid, p.prolific_study, p.prolific_session, p.status) for p in people)
        tables["prolific"] = pd.DataFrame(rows, columns=[*LINK_FIELDS, "status"])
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


def _people(everyone: list[Conduct]) -> pd.DataFrame:
    rows = []
    for conduct in everyone:
        person, failed = conduct.person, conduct.failed_catch_trials
        seconds = None if conduct.median_seconds is None else round(conduct.median_seconds, 2)
        rows.append((person.pseudonym, person.condition, person.status, failed, seconds, conduct.excluded))
    return pd.DataFrame(rows, columns=_PARTICIPANT_COLUMNS)


def _responses(manifest: Manifest, everyone: list[Conduct]) -> pd.DataFrame:
    names = manifest.classes
    says = {item.id: names[item.prediction] for item in manifest.items()}
    rows = []
    for conduct in everyone:
        person = conduct.person
        for answer in conduct.answers:
            k, item = answer.block * manifest.design.training_trials, answer.item or ""
            chosen, seconds = names[int(answer.answer)], round(answer.seconds, 2)
            rows.append((person.pseudonym, person.condition, k, item, says[item], chosen, seconds, conduct.excluded))
    return pd.DataFrame(rows, columns=[*COLUMNS, "seconds", "excluded"]).assign(choices="|".join(names))


def _items(manifest: Manifest) -> pd.DataFrame:
    names = manifest.classes
    rows = []
    for number, block in enumerate(manifest.blocks, 1):
        k = number * manifest.design.training_trials
        for role, items in (("training", block.training), ("test", block.test)):
            for item in items:
                rows.append((item.id, role, k, item.source, names[item.label], names[item.prediction], item.text))
    table = pd.DataFrame(rows, columns=["item", "role", "k", "source", "label", "model_prediction", "text"])
    return table if manifest.shows_texts else table.drop(columns="text")
