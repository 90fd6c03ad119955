"""A study's one SQLite file: who takes part, where they are, and what they answered."""

import hashlib
import secrets
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from conceptgauge.errors import InputError
from conceptgauge.study.manifest import Study, check_version
from conceptgauge.study.prolific import Ending, Prolific
from conceptgauge.study.steps import Step
from conceptgauge.utilities.seeds import seed_for

FILE = "responses.sqlite"
_VERSION = 2
_VERSION_1 = (
    "CREATE TABLE study (sha256 TEXT NOT NULL)",
    """CREATE TABLE participants (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        pseudonym TEXT NOT NULL UNIQUE,
        token_sha256 TEXT NOT NULL UNIQUE,
        condition TEXT NOT NULL,
        position INTEGER NOT NULL DEFAULT 0,
        status TEXT NOT NULL DEFAULT 'active' CHECK (status IN ('active', 'complete', 'screened_out')),
        started REAL NOT NULL,
        last_seen REAL NOT NULL,
        prolific_pid TEXT UNIQUE,
        prolific_study TEXT,
        prolific_session TEXT)""",
    """CREATE TABLE answers (
        participant INTEGER NOT NULL REFERENCES participants ON DELETE CASCADE,
        position INTEGER NOT NULL,
        kind TEXT NOT NULL,
        block INTEGER NOT NULL,
        item TEXT,
        answer TEXT NOT NULL,
        seconds REAL NOT NULL,
        PRIMARY KEY (participant, position)) WITHOUT ROWID""",
)
_ADDED_IN_VERSION_2 = """CREATE TABLE other_browsers (
    token_sha256 TEXT PRIMARY KEY,
    participant INTEGER NOT NULL REFERENCES participants ON DELETE CASCADE) WITHOUT ROWID"""


class Refused(Exception):
    """Nobody was enrolled."""

    def __init__(self, ending: Ending) -> None:
        self.ending = ending


@dataclass(frozen=True)
class Participant:
    """One person's place in the study."""

    number: int
    pseudonym: str
    token_sha256: str
    condition: str
    position: int
    status: Literal["active", "complete", "screened_out"]
    started: float
    last_seen: float
    prolific_pid: str | None
    prolific_study: str | None
    prolific_session: str | None

    @property
    def link(self) -> Prolific:
        """The ids that they arrived with."""
        return Prolific(self.prolific_pid, self.prolific_study, self.prolific_session)


@dataclass(frozen=True)
class Answer:
    """One answer, to one step of a participant's plan."""

    participant: int
    position: int
    kind: str
    block: int
    item: str | None
    answer: str
    """The index of the chosen option; for a quiz, one for each question, joined by commas."""
    seconds: float


class Database:
    """Safe to share among threads, and to open from a second process while the server runs.

    Only the server, which opens it with `create`, upgrades version 1: the older release may still be using the file.
    """

    def __init__(self, folder: Path, study: Study, *, create: bool = False) -> None:
        self._manifest, self._path = study.manifest, folder / FILE
        self._lock = threading.RLock()
        if not create and not self._path.is_file():
            raise InputError(f"{folder} has no {FILE}: the study has not been served yet.")
        try:
            if not self._path.exists():
                self._path.touch(0o600)
            self._connection = sqlite3.connect(self._path, timeout=30, isolation_level=None, check_same_thread=False)
        except (sqlite3.Error, OSError) as error:
            raise InputError(f"Cannot open {self._path}: {error}.") from error
        try:
            self._prepare(study.sha256, create)
        except (sqlite3.Error, InputError) as error:
            self.close()
            cause = error if isinstance(error, InputError) else f"Cannot use {self._path}: {error}."
            raise InputError(str(cause)) from error

    def _prepare(self, sha256: str, create: bool) -> None:
        # A rollback journal, not WAL: between writes the one file holds everything, and no log keeps deleted data.
        for pragma in ("synchronous = EXTRA", "foreign_keys = ON", "secure_delete = ON"):
            self._connection.execute(f"PRAGMA {pragma}")
        with self._transaction("IMMEDIATE" if create else "DEFERRED") as sql:
            if not sql.execute("SELECT 1 FROM sqlite_master").fetchone():
                for statement in (*_VERSION_1, "PRAGMA user_version = 1"):
                    sql.execute(statement)
                sql.execute("INSERT INTO study VALUES (?)", (sha256,))
            (version,) = sql.execute("PRAGMA user_version").fetchone()
            check_version(self._path, version, _VERSION)
            if sql.execute("SELECT sha256 FROM study").fetchall() != [(sha256,)]:
                raise InputError(f"{self._path} belongs to another study than the study.json beside it.")
            if create and version == 1:
                sql.execute(_ADDED_IN_VERSION_2)
                sql.execute("PRAGMA user_version = 2")

    def close(self) -> None:
        """Release the file."""
        self._connection.close()

    @contextmanager
    def _transaction(self, mode: str = "IMMEDIATE") -> Iterator[sqlite3.Connection]:
        with self._lock, self._connection:
            self._connection.execute(f"BEGIN {mode}")
            yield self._connection

    def _participant(self, where: str, key: str | None) -> Participant | None:
        with self._lock:
            rows = self._connection.execute(f"SELECT * FROM participants WHERE {where}", {"key": key}).fetchall()
        return Participant(*rows[0]) if rows else None

    def find(self, token: str) -> Participant | None:
        """The participant whose cookie holds this token, if there is one."""
        where = "token_sha256 = :key OR number = (SELECT participant FROM other_browsers WHERE token_sha256 = :key)"
        return self._participant(where, _digest(token))

    def find_by_link(self, link: Prolific) -> Participant | None:
        """The participant who arrived with this Prolific id, if there is one."""
        return self._participant("prolific_pid = :key COLLATE NOCASE", link.pid)

    def check_admission(self, link: Prolific) -> None:
        """Raise the refusal that `enrol` would, so that nobody consents in vain."""
        with self._transaction("DEFERRED") as sql:
            if self._returning(link) is None:
                self._least_filled(sql, time.time())

    def enrol(self, token: str, link: Prolific) -> None:
        """Assign a newcomer, or let a Prolific submission go on in one more browser. Repeating it is harmless."""
        with self._transaction() as sql:
            if self.find(token):
                return
            if person := self._returning(link):
                # The earlier browser stays theirs. If it were forgotten, it could enrol again.
                sql.execute("INSERT INTO other_browsers VALUES (?, ?)", (_digest(token), person.number))
                return
            now = time.time()
            sql.execute(
                "INSERT INTO participants (pseudonym, token_sha256, condition, started, last_seen, prolific_pid, "
                "prolific_study, prolific_session) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                (_pseudonym(), _digest(token), self._least_filled(sql, now), now, now, *vars(link).values()),
            )

    def _returning(self, link: Prolific) -> Participant | None:
        person = self.find_by_link(link)
        if person and not link.is_submission(person.link):
            raise Refused("already_taken")
        return person

    def _least_filled(self, sql: sqlite3.Connection, now: float) -> str:
        design = self._manifest.design
        held = sql.execute(
            "SELECT condition, COUNT(*) FROM participants "
            "WHERE status = 'complete' OR (status = 'active' AND last_seen > ?) GROUP BY condition",
            (now - 60 * design.expire_minutes,),
        )
        counts: dict[str, int] = dict.fromkeys(self._manifest.conditions, 0) | dict(held)
        if design.participants is not None and min(counts.values()) >= design.participants:
            raise Refused("full")
        (arrivals,) = sql.execute("SELECT MAX(number) FROM participants").fetchone()
        return min(counts, key=lambda name: (counts[name], seed_for(design.seed, "assignment", arrivals, name)))

    def record(self, person: Participant, step: Step, values: Sequence[int], position: int, status: str) -> None:
        """Store the answer to the person's current step and move them on, unless another request did so first."""
        now = time.time()
        with self._transaction() as sql:
            moved = sql.execute(
                "UPDATE participants SET position = ?, status = ?, last_seen = ? WHERE number = ? AND position = ?",
                (position, status, now, person.number, person.position),
            )
            if not moved.rowcount:
                return
            item, answer = step.item.id if step.item else None, ",".join(map(str, values))
            sql.execute(
                "INSERT INTO answers VALUES (?, ?, ?, ?, ?, ?, ?)",
                (person.number, person.position, step.kind, step.block, item, answer, now - person.last_seen),
            )

    def everything(self) -> tuple[list[Participant], list[Answer]]:
        """All participants and answers, as of one moment."""
        with self._transaction("DEFERRED") as sql:
            people = [Participant(*row) for row in sql.execute("SELECT * FROM participants ORDER BY pseudonym")]
            return people, [Answer(*row) for row in sql.execute("SELECT * FROM answers ORDER BY participant, position")]

    def delete(self, name: str) -> bool:
        """Erase the person with this pseudonym or Prolific id, in whatever case they have typed it."""
        with self._transaction() as sql:
            erased = sql.execute(
                "DELETE FROM participants WHERE :name COLLATE NOCASE IN (pseudonym, prolific_pid)",
                {"name": name.strip()},
            )
        if erased.rowcount:
            with self._lock:
                self._connection.execute("VACUUM")  # pages that were split earlier may still hold a copy
        return erased.rowcount > 0


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def _pseudonym() -> str:
    """Starts with a letter, so that no spreadsheet takes it for a number."""
    return "P" + "".join(secrets.choice("23456789ABCDEFGHJKMNPQRSTUVWXYZ") for _ in range(10))
