import pytest
from study.support import LINK, QUESTION, WRONG_QUIZ, design, query, serving, stored

from conceptgauge.errors import InputError
from conceptgauge.study.manifest import open_study
from conceptgauge.study.prolific import BrokenLink, Prolific


def test_ids_are_read_as_links_really_carry_them():
    fields = [("prolific_pid", " abc "), ("STUDY_ID", "{{%STUDY_ID%}}"), ("SESSION_ID", ""), ("utm_source", "mail")]
    assert Prolific.read(fields) == Prolific.read([("PROLIFIC_PID", "abc")] * 2) == Prolific("abc")
    for broken in ([("PROLIFIC_PID", "")], [("PROLIFIC_PID", "a"), ("PROLIFIC_PID", "b")], [("SESSION_ID", "s")]):
        with pytest.raises(BrokenLink):
            Prolific.read(broken)


def test_a_person_is_enrolled_once_whatever_the_browser_or_the_case_of_the_id(short_study):
    folder = short_study(prolific_only=True, participants=1)
    with serving(folder) as visitor:
        first, second = visitor(), visitor()
        assert first.consent(**LINK).headers["location"].endswith("SESSION_ID=session1")
        page = first.go_on(QUESTION)
        assert visitor().consent().status_code == 400
        visitor().consent(PROLIFIC_PID="b"), visitor().consent(PROLIFIC_PID="c")  # now it is full
        second.consent(**LINK | {"PROLIFIC_PID": LINK["PROLIFIC_PID"].upper()})
        assert first.page() == second.page() == page
    assert query(folder, "SELECT COUNT(*) FROM participants") == [(3,)]


def test_declining_in_another_browser_admits_what_is_stored(short_study):
    folder = short_study(completion_code="DONE")
    with serving(folder) as visitor:
        person = visitor()
        person.consent(**LINK)
        person.go_on()
        before, [(pseudonym,)] = stored(folder), query(folder, "SELECT pseudonym FROM participants")
        same, other = (
            visitor().client.post("/start", data=link | {"consent": "no"}).text
            for link in (LINK, LINK | {"SESSION_ID": "another"})
        )
    assert "still stored" in same and pseudonym in same and "cc=DONE" in same
    assert "still stored" in other and pseudonym not in other and "DONE" not in other
    assert stored(folder) == before


def test_a_plain_link_is_not_sent_to_prolific(short_study):
    with serving(short_study(failed_quiz_code="QUIZ", no_consent_code="NOPE")) as visitor:
        person = visitor()
        declined = person.client.post("/start", data={"consent": "no"}).text
        person.consent()
        failed = person.go_on(quiz=WRONG_QUIZ)
    assert "Prolific" not in declined + failed and "NOPE" not in declined and "QUIZ" in failed


def test_a_design_against_prolifics_rules_gets_warnings(short_study):
    folder = short_study(completion_code="DONE", screened_out_code="OUT", quiz_tries=1)
    screening, tries = open_study(folder).manifest.warnings
    assert "use `failed_quiz_code`" in screening and "two tries" in tries


def test_a_code_that_pays_is_given_for_nothing_else():
    with pytest.raises(InputError, match="full_code must differ from completion_code"):
        design(completion_code="A", full_code="A")
    assert design(completion_code="A", full_code="B", no_consent_code="B").full_code == "B"
