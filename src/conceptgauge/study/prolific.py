"""Prolific's ids in a link, and the ways back to Prolific."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias
from urllib.parse import urlencode

from conceptgauge.study.design import Design

HOME = "https://app.prolific.com/"
LINK_FIELDS = ("PROLIFIC_PID", "STUDY_ID", "SESSION_ID")
_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")

Ending: TypeAlias = Literal["complete", "screened_out", "declined", "full", "already_taken"]


class BrokenLink(Exception):
    """The link comes from Prolific, and does not say who the person is."""


@dataclass(frozen=True)
class Prolific:
    """All are None for a plain link."""

    pid: str | None = None
    study: str | None = None
    session: str | None = None

    @classmethod
    def read(cls, fields: Iterable[tuple[str, str]]) -> Self:
        """An id that is empty, or still a placeholder, counts as absent. Only the person's own is needed."""
        ids: dict[str, str] = {}
        from_prolific = False
        for spelling, padded in fields:
            name, value = spelling.upper(), padded.strip()
            if name not in LINK_FIELDS:
                continue
            from_prolific = True
            if _ID.fullmatch(value) and ids.setdefault(name, value) != value:
                raise BrokenLink
        if from_prolific and "PROLIFIC_PID" not in ids:
            raise BrokenLink
        return cls(*map(ids.get, LINK_FIELDS))

    def fields(self) -> dict[str, str]:
        """The ids that are present, under their names in a link."""
        values = (self.pid, self.study, self.session)
        return {name: value for name, value in zip(LINK_FIELDS, values, strict=True) if value}

    def query(self) -> str:
        """Every address keeps the ids, so that one copied to another browser still says who the person is."""
        if self.pid is None:
            return ""
        return "?" + urlencode(self.fields())

    def is_person(self, other: "Prolific") -> bool:
        """Whether two links are of one person, whatever the letter case."""
        return (self.pid or "").lower() == (other.pid or "").lower()

    def is_submission(self, other: "Prolific") -> bool:
        """The person's id alone proves nothing: every researcher they have worked for knows it."""
        return self.is_person(other) and self.session is not None and self.session == other.session


@dataclass(frozen=True)
class WayOut:
    """What a last page offers: a code, the address of its button, and the name of the text that says what to do."""

    code: str | None = None
    address: str | None = None
    advice: str | None = None


def way_out(design: Design, ending: Ending, link: Prolific) -> WayOut:
    """Whoever came from Prolific and is not paid is asked to return their submission, which frees their place."""
    codes = {
        "complete": design.completion_code,
        "screened_out": design.failed_quiz_code or design.screened_out_code,
        "declined": design.no_consent_code,
        "full": design.full_code,
        "already_taken": None,
    }
    code = codes[ending]
    if link.pid is None:
        took_part = ending in ("complete", "screened_out")
        return WayOut(code if took_part else None)
    if code is None:
        advice = {"complete": None, "already_taken": "return_if_stuck"}
        return WayOut(None, HOME, advice.get(ending, "return_by_hand"))
    address = f"{HOME}submissions/complete?cc={code}"
    if code in (design.completion_code, design.screened_out_code):  # these are paid
        return WayOut(code, address)
    return WayOut(code, address, "return_with_code")


def policy_warnings(design: Design) -> list[str]:
    """Where a design goes against Prolific's rules for comprehension checks."""
    warnings = []
    if design.screened_out_code is not None:
        warnings.append(
            "`screened_out_code` goes to those who fail the quiz. Prolific's screened-out path is for questions on "
            "eligibility, and a failed comprehension check calls for a return: use `failed_quiz_code` there."
        )
    has_codes = design.completion_code or design.failed_quiz_code or design.prolific_only
    if has_codes and design.quiz and design.quiz_tries < 2:
        warnings.append("Prolific asks for two tries at a comprehension check, and `quiz_tries` is 1.")
    return warnings
