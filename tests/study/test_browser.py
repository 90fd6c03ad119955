"""What participants do and see, on a phone and on a laptop."""

import pandas as pd
import pytest
from PIL import Image
from study.browsing import (
    TINY,
    agree,
    follow,
    go_on,
    hosting,
    is_phone,
    position,
    prolific_link,
    touch,
    wait_until_ready,
)
from study.support import CUES, LINK, MOODS, create_texts, design, exported, query, serving, stored
from study.test_from_model import signed_study

from conceptgauge import study

pytestmark = pytest.mark.slow
BIRDS = ["Black-footed Albatross", "Crested Auklet", "Red-winged Blackbird", "Cardinal", "Catbird", "Goldfinch"]
# The heights at which a finger would land on the examples, and not on something pinned over them.
OPEN_TO_EXAMPLES = """() => {
  const examples = document.querySelector(".examples").closest("section");
  const {x, width} = examples.getBoundingClientRect();
  const heights = [...Array(innerHeight).keys()];
  return heights.filter(y => examples.contains(document.elementFromPoint(x + width / 2, y))).length / innerHeight;
}"""


def fill_the_other_conditions(folder, wanted):
    """So that the next person gets the `wanted` one."""
    with serving(folder) as visitor:
        for _ in study.status(folder)["condition"]:
            visitor().consent()
    query(folder, f"UPDATE participants SET last_seen = 0 WHERE condition = '{wanted}'")


def centre(page, selector):
    box = page.locator(selector).first.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_a_double_tap_gives_one_answer(new_browser, short_study):
    folder = short_study(**TINY | {"test_trials": 7})
    with hosting(folder) as address:
        page = new_browser(address)
        agree(page)
        go_on(page, ".choices")
        tap = page.touchscreen.tap if is_phone(page) else page.mouse.click
        for gap in (0, 40, 80, 150, 250):
            wait_until_ready(page)
            at, button = position(page), centre(page, ".choices button")
            tap(*button)
            page.wait_for_timeout(gap)
            tap(*button)
            page.locator(f'[name=position]:not([value="{at}"])').wait_for(state="attached")
            wait_until_ready(page)
            assert position(page) == at + 1
    assert query(folder, "SELECT COUNT(*) FROM answers WHERE kind = 'test'") == [(5,)]


def test_a_question_takes_no_answer_until_its_picture_is_there(new_browser, short_study):
    folder = short_study(**TINY)
    with hosting(folder) as address:
        page = new_browser(address)
        agree(page)
        go_on(page, ".choices")
        page.route("**/pictures/*", lambda route: route.abort())
        page.reload()
        before = stored(folder)
        page.wait_for_timeout(700)
        page.mouse.click(*centre(page, ".choices button"))
        page.keyboard.press("1")
        page.wait_for_timeout(200)
        assert page.get_by_text("A picture did not load").is_visible() and stored(folder) == before
        page.unroute("**/pictures/*")
        page.reload()
        go_on(page)
        assert page.locator("code").is_visible()


def test_a_repeated_submission_leads_to_the_page_that_is_due(new_browser, short_study):
    folder = short_study(**TINY)
    with hosting(folder) as address:
        page = new_browser(address)
        old_tab = page.context.new_page()
        old_tab.goto(address)
        for form in ("button[value=yes]", "form button"):
            follow(page, form)
            before = stored(folder)
            follow(old_tab, form)
            assert (old_tab.inner_text("main"), stored(folder)) == (page.inner_text("main"), before)


def test_a_person_who_changes_browser_is_enrolled_once(new_browser, short_study):
    folder = short_study(**TINY)
    with hosting(folder) as address:
        first = new_browser(prolific_link(address))
        agree(first)
        go_on(first, ".training")
        second = new_browser(first.url)  # as "Open in browser" does
        agree(second)
        follow(second, "form button")
        first.goto(address)
        assert position(first) == position(second) and first.locator(".choices").is_visible()
        third = new_browser(prolific_link(address, SESSION_ID="another"))
        assert "already started" in third.inner_text("main") and not third.locator("form").count()
    assert query(folder, "SELECT prolific_pid FROM participants") == [(LINK["PROLIFIC_PID"],)]


def test_an_empty_session_id_keeps_the_other_ids(new_browser, short_study):
    folder = short_study(**TINY)
    with hosting(folder) as address:
        agree(new_browser(prolific_link(address, SESSION_ID="")))
        assert "already started" in new_browser(prolific_link(address, SESSION_ID="")).inner_text("main")
    assert exported(folder, prolific=True)["prolific"].to_dict("records") == [
        LINK | {"SESSION_ID": "", "status": "active"}
    ]


def test_the_pseudonym_is_told_and_erases_the_person(new_browser, short_study):
    folder = short_study(**TINY, completion_code="DONE")
    with hosting(folder) as address:
        page = new_browser(address)
        consent_tab = page.context.new_page()
        consent_tab.goto(address)
        agree(page)
        pseudonym = page.inner_text(".pseudonym")
        follow(consent_tab, "button[value=no]")
        declined = consent_tab.inner_text("main")
        assert "still stored" in declined and "Nothing" not in declined and pseudonym in declined
        go_on(page)
        assert (page.inner_text("code"), page.inner_text(".pseudonym")) == ("DONE", pseudonym)
        study.delete(folder, pseudonym)
    assert stored(folder) == ([], [])


def test_each_end_of_a_signed_concept_speaks_for_one_answer_and_is_explained(new_browser, tmp_path):
    signed_study(tmp_path / "study", **TINY | {"training_trials": 2})
    fill_the_other_conditions(tmp_path / "study", "signed")
    with hosting(tmp_path / "study") as address:
        page = new_browser(address)
        agree(page)
        for part in (".concept", ".training"):
            go_on(page, part)
            assert "yellow outline shows" in page.inner_text("main") and "opposite end" in page.inner_text("main")
        touch(page, "summary")
        assert page.locator(".concept h2").all_inner_texts() == ["redness", "redness (low)"]
        assert page.locator(".concept bdi").all_inner_texts() == ["+0.50", "\u22120.50", "\u22120.50", "+0.50"]


def test_six_classes_leave_the_examples_in_view_and_pictures_enlarge(new_browser, tmp_path):
    rows = [(f"{n}.png", BIRDS[n % 6], BIRDS[n // 6 % 6]) for n in range(72)]
    pd.DataFrame(rows, columns=["image", "label", "model_prediction"]).to_csv(tmp_path / "items.csv", index=False)
    for number in range(72):
        Image.new("RGB", (8, 8), (3 * number, 90, 160)).save(tmp_path / f"{number}.png")
    folder, options = tmp_path / "study", TINY | {"classes": BIRDS, "training_trials": 4}
    study.create_from_pictures(
        tmp_path / "items.csv", conditions={"maps": tmp_path}, design=design(**options), out=folder
    )
    fill_the_other_conditions(folder, "maps")
    with hosting(folder) as address:
        page = new_browser(address)
        agree(page)
        go_on(page, ".choices")
        wait_until_ready(page)
        explanation = ".examples img[alt=Explanation]"
        page.locator(explanation).nth(1).evaluate("picture => picture.scrollIntoView({block: 'center'})")
        assert page.evaluate(OPEN_TO_EXAMPLES) >= 0.5
        assert 0 <= centre(page, ".stimulus img")[1] <= page.viewport_size["height"]
        small, at = page.locator(explanation).first.bounding_box()["width"], position(page)
        touch(page, explanation)
        assert small >= 140 and page.locator("dialog img").bounding_box()["width"] >= 2 * small
        touch(page, "dialog button")
        assert not page.locator("dialog").is_visible() and position(page) == at
        follow(page, '.choices [value="5"]')
    assert exported(folder)["responses"]["answer"].tolist() == ["Goldfinch"]


def test_a_whole_study_of_texts(new_browser, text_source, tmp_path):
    options = {"blocks": 2, "training_trials": 2, "test_trials": 2, "practice_trials": 1, "completion_code": "DONE"}
    folder = create_texts(text_source, tmp_path / "study", **options)
    fill_the_other_conditions(folder, "cue")
    with hosting(folder) as address:
        page = new_browser(address)
        agree(page)
        while page.locator("[name=position]").count():
            assert "image" not in page.inner_text("main").lower()
            if page.locator(".training").count():
                said = MOODS.index(page.inner_text(".says strong"))
                assert page.locator(".passage mark").all_inner_texts() == [CUES[said]]
                assert page.inner_text(".legend").split() == ["Texture", CUES[said], "+0.75"]
            if page.locator(".choices").count():
                assert not page.locator(".stimulus mark").count() and page.locator(".examples mark").count()
                follow(page, f'.choices [value="{int(CUES[1] in page.inner_text(".stimulus"))}"]')
            else:
                go_on(page, f'[name=position]:not([value="{position(page)}"])')
        assert page.inner_text("code") == "DONE"
    responses = exported(folder)["responses"]
    assert len(responses) == 4 and (responses["answer"] == responses["model_prediction"]).all()
    assert set(responses["condition"]) == {"cue"} and set(responses["excluded"]) == {""}
