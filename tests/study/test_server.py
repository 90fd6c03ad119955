import re
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from study.support import (
    LINK,
    QUESTION,
    SHORT,
    WRONG_QUIZ,
    create,
    create_texts,
    exported,
    pictures_in,
    query,
    serving,
    stored,
    with_flipped_key,
)

from conceptgauge import study
from conceptgauge.errors import InputError
from conceptgauge.study.manifest import open_study


def all_that_is_received(folder):
    """Every response to one person in each condition, who always gives the first answer."""
    received = []
    with serving(folder) as visitor:
        for person in (visitor(), visitor(), visitor()):
            received += [person.client.get("/"), person.consent()]
            fetched = set()
            while True:
                received.append(page := person.client.get("/"))
                for address in sorted(
                    set(re.findall(r'(?:src|href)="((?:pictures|assets)/.+?)"', page.text)) - fetched
                ):
                    received.append(person.client.get(f"/{address}"))
                    fetched.add(address)
                if 'class="code"' in page.text:
                    break
                form = person.form(page.text) | ({"answer": "0"} if QUESTION in page.text else {})
                received.append(person.client.post("/answer", data=form))
    assert {response.status_code for response in received} == {200, 303}
    random_names = rb"=[0-9a-f]{48};|>P[0-9A-Z]{10}<"
    return [
        (str(r.url), r.status_code, re.sub(random_names, b"", r.content + str(r.headers.raw).encode()))
        for r in received
    ]


@pytest.mark.parametrize("kind", ["images", "texts"])
def test_flipping_the_answer_key_changes_nothing_that_the_browser_receives(short_study, text_source, tmp_path, kind):
    if kind == "images":
        folder = short_study(completion_code="DONE")
    else:
        folder = create_texts(text_source, tmp_path / "study", completion_code="DONE", **SHORT)
    flipped = with_flipped_key(folder, tmp_path / "other" / "study")
    assert all_that_is_received(folder) == all_that_is_received(flipped)
    keys = [exported(place)["responses"].groupby("item")["model_prediction"].first() for place in (folder, flipped)]
    assert len(keys[0]) == 4 and (keys[0] != keys[1]).all()


def test_from_consent_to_score(short_study, tmp_path):
    folder = short_study()
    with serving(folder) as visitor:
        people = [visitor() for _ in range(4)]
        for person in people[:3]:
            person.consent()
        codes = [re.search(r"<code.*>(.+)</code>", person.go_on())[1] for person in people[:3]]
        people[3].consent()
        assert "<code" in people[3].go_on(right=False)  # exclusion does not take the code away
    tables = exported(folder)
    summary = tables["participants"].set_index("participant")
    assert sorted(summary.loc[codes, "condition"]) == ["baseline", "control", "cue"]
    assert Counter(summary["excluded"]) == {"": 3, "failed catch trials": 1}
    assert Counter(tables["responses"]["k"]) == {2: 8, 4: 8}
    found = study.score(tmp_path / "export" / "responses.csv")["utility"]
    assert found.table["accuracy"].tolist() == [1, 1, 1]
    assert sorted(found.extra_tables["without_exclusions"]["accuracy"]) == [0.5, 1, 1]


def test_an_export_scores_though_an_offered_answer_is_never_right_and_the_right_one_is_never_chosen(short_study):
    folder = short_study(blocks=1, test_trials=1)
    with serving(folder) as visitor:
        for person in (visitor(), visitor(), visitor()):
            person.consent()
            person.go_on(right=False)
    assert set(exported(folder)["responses"]["choices"]) == {"cat|dog"}
    assert study.score(folder.parent / "export" / "responses.csv")["utility"].table["accuracy"].tolist() == [0, 0, 0]


def test_examples_stay_in_view_and_other_pictures_are_out_of_reach(short_study):
    folder = short_study(practice_trials=0, quiz=[], completion_code="DONE")
    manifest = open_study(folder).manifest
    with serving(folder) as visitor:
        people = [visitor() for _ in range(3)]
        for person in people:
            person.consent()
        for person, (name,) in zip(
            people, query(folder, "SELECT condition FROM participants ORDER BY number"), strict=True
        ):
            page, condition = person.go_on(QUESTION), manifest.conditions[name]
            examples = manifest.blocks[0].training
            due = {item.picture for item in examples} | {row.pictures[0] for row in condition.panel}
            due |= {figure.picture for item in examples for figure in condition.explanations.get(item.id, ())}
            assert set(pictures_in(page)[1:]) == due and "DONE" not in page
            reachable = {p for p in manifest.pictures() if person.client.get(f"/pictures/{p}").status_code == 200}
            assert reachable == set(pictures_in(page))
        assert visitor().client.get(f"/pictures/{examples[0].picture}").status_code == 403


def test_bad_and_repeated_requests_change_nothing(short_study):
    folder = short_study()
    with serving(folder) as visitor:
        person, stranger = visitor(), visitor()
        person.consent()
        at = int(person.form(person.go_on(QUESTION))["position"])
        before, form = stored(folder), {"content-type": "application/x-www-form-urlencoded"}
        bodies = {
            f"position={at}": 400,
            f"position={at}&answer=2": 400,
            f"position={at}&answer=-1": 400,
            f"position={at}&answer=%D9%A1": 400,
            f"position={at}&answer=0&answer=1": 400,
            f"position={at}&answer=0&more=1": 400,
            f"position={at}&answer=0'%3BDROP+TABLE+answers": 400,
            f"position={'9' * 30}&answer=0": 400,
            "answer=0": 400,
            "\xff": 400,
            "": 400,
            f"position={at - 1}": 303,
            f"position={at + 1}&answer=0": 409,
            f"position={at}&answer={'0' * 5000}": 413,
        }
        assert {
            body: person.client.post("/answer", content=body, headers=form).status_code for body in bodies
        } == bodies
        good = {"position": at, "answer": 0}
        assert person.client.post("/answer", json=good).status_code == 415
        assert person.client.post("/answer", data=good, headers={"sec-fetch-site": "cross-site"}).status_code == 403
        assert person.client.post("/start", data={"consent": "yes"}).status_code == 303
        assert stranger.client.post("/answer", data=good).status_code == 403
        assert stranger.client.post("/start", data={"consent": "yes"}).status_code == 403
        assert stranger.consent(PROLIFIC_PID="{{%PROLIFIC_PID%}}").status_code == 400
        assert stranger.consent(STUDY_ID="only").status_code == 400
        for path in ("study.json", "responses.sqlite", "export", "docs", "openapi.json", "assets/..%2Fweb.py"):
            assert person.client.get(f"/{path}").status_code == 404
        assert stranger.client.post("/start", data={"consent": "no"}).status_code == 200
        assert stored(folder) == before


def test_the_first_answer_stands_and_a_restart_resumes(short_study):
    folder = short_study()
    with serving(folder) as visitor:
        person = visitor()
        person.consent()
        form = person.form(person.go_on(QUESTION))
        with ThreadPoolExecutor(8) as pool:
            replies = list(pool.map(lambda _: person.client.post("/answer", data=form | {"answer": 1}), range(8)))
        replies.append(person.client.post("/answer", data=form | {"answer": 0}))
        page = person.page()
    assert {reply.status_code for reply in replies} == {303}
    assert query(folder, "SELECT answer FROM answers WHERE kind = 'practice'") == [("1",)]
    with serving(folder) as visitor:
        returning = visitor()
        returning.client.cookies = person.client.cookies
        assert returning.page() == page


def test_an_answer_counts_only_for_a_page_that_was_sent(short_study):
    folder = short_study(practice_trials=0)
    with serving(folder) as visitor:
        person = visitor()
        person.consent()
        form = person.form(person.go_on(QUESTION))
        person.client.post("/answer", data=form)
        before, unseen = stored(folder), form | {"position": int(form["position"]) + 1}
        reply = person.client.post("/answer", data=unseen)
        assert (reply.status_code, reply.text, stored(folder)) == (409, person.page(), before)
        assert person.client.post("/answer", data=unseen).status_code == 303


def test_simultaneous_arrivals_fill_the_conditions_evenly_and_abandoned_places_expire(short_study):
    folder = short_study(participants=4)
    with serving(folder) as visitor, ThreadPoolExecutor(14) as pool:
        assert Counter(pool.map(lambda _: visitor().consent().status_code, range(14))) == {303: 12, 409: 2}
        assert query(folder, "SELECT COUNT(*) FROM participants GROUP BY condition") == [(4,)] * 3
        query(folder, "UPDATE participants SET last_seen = last_seen - 1801 WHERE condition = 'cue'")
        query(folder, "UPDATE participants SET last_seen = 0, status = 'complete' WHERE condition = 'control'")
        assert [visitor().consent().status_code for _ in range(5)] == [303] * 4 + [409]
        assert query(folder, "SELECT condition FROM participants WHERE number > 12") == [("cue",)] * 4


def test_the_quiz_has_two_tries_and_failing_it_frees_the_place(short_study):
    folder = short_study(completion_code="DONE", screened_out_code="SORRY")
    with serving(folder) as visitor:
        failing, second_try = visitor(), visitor()
        failing.consent(**LINK)
        page = failing.go_on(quiz=WRONG_QUIZ)
        assert "complete?cc=SORRY" in page and "DONE" not in page
        second_try.consent()
        second_try.go_on('role="alert"', quiz=WRONG_QUIZ)
        assert "DONE" in (page := second_try.go_on()) and "prolific.com" not in page
        visitor().consent(), visitor().consent()
    assert len(set(query(folder, "SELECT condition FROM participants WHERE number > 1"))) == 3
    assert Counter(exported(folder)["participants"]["excluded"]) == {"": 1, "failed the quiz": 1, "did not finish": 2}


def test_a_prolific_submission_is_enrolled_once_exported_apart_and_can_be_erased(short_study):
    folder = short_study(completion_code="DONE", min_median_seconds=3600)
    with serving(folder) as visitor:
        first, second, other = visitor(), visitor(), visitor()
        first.consent(**LINK)
        page = first.go_on(QUESTION)
        assert first.client.get("/", params=LINK).text == page
        assert second.consent(**LINK | {"SESSION_ID": "another"}).status_code == 409
        assert second.consent(**LINK).status_code == 303 and second.page() == page
        assert "https://app.prolific.com/submissions/complete?cc=DONE" in second.go_on()
        other.consent()
        other.go_on(QUESTION)
        assert 'name="consent"' in other.client.get("/", params={"PROLIFIC_PID": "next-at-this-computer"}).text
        tables = exported(folder, prolific=True)
        assert tables.pop("prolific").to_dict("records") == [LINK | {"status": "complete"}]
        assert not any(LINK["PROLIFIC_PID"] in table.to_csv() for table in tables.values())
        assert set(tables["responses"]["excluded"]) == {"too fast"}
        study.delete(folder, LINK["PROLIFIC_PID"].upper())
        assert 'name="consent"' in second.page()
    content = (folder / "responses.sqlite").read_bytes()
    assert LINK["PROLIFIC_PID"].encode() not in content and b"testclient" not in content
    assert query(folder, "SELECT DISTINCT participant FROM answers") == [(2,)]
    with pytest.raises(InputError, match="no participant"):
        study.delete(folder, "' OR 1=1 --")


def test_researchers_text_stays_text(source, tmp_path):
    markup, name = "<script>{{ 7*7 }}</script>", "=1+1'); --"
    options = {
        "consent": markup,
        "classes": ["cat", "dog"],
        "class_names": [markup, "=狼()"],
        "texts": {"title": markup},
    }
    folder = create(source, tmp_path / "study", name=name, **SHORT | options)
    with serving(folder) as visitor:
        for person in (visitor(), visitor(), visitor()):
            pages = [person.page()]
            person.consent()
            pages += [person.go_on(QUESTION), person.go_on()]
            assert all("<script>" not in page and "&lt;script&gt;{{ 7*7 }}" in page for page in pages)
    responses = exported(folder)["responses"]
    assert f"'{name}" in set(responses["condition"]) and "'=狼()" in set(responses["answer"])
    assert study.score(tmp_path / "export" / "responses.csv")["utility"][f"utility/{name}"].value == 1


def test_a_database_of_another_study_or_version_is_refused(short_study, tmp_path):
    folder = short_study()
    with pytest.raises(InputError, match="not been served"):
        exported(folder)
    with serving(folder):
        pass
    other = with_flipped_key(folder, tmp_path / "other")
    shutil.copy(folder / "responses.sqlite", other)
    with pytest.raises(InputError, match="another study"):
        exported(other)
    query(folder, "PRAGMA user_version = 3")
    with pytest.raises(InputError, match="format version 3"):
        exported(folder)
    (folder / "responses.sqlite").write_text("not a database " * 20)
    with pytest.raises(InputError, match="not a database"):
        exported(folder)
