"""What participants do and see, on a phone and on a laptop."""

from dataclasses import replace

import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import Locator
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
from conceptgauge.study.manifest import open_study, write_study
from conceptgauge.study.steps import steps_for

pytestmark = pytest.mark.slow
BIRDS = [
    *("Black_footed_Albatross", "Crested_Auklet", "Red_winged_Blackbird", "Yellow_headed_Blackbird", "Indigo_Bunting"),
    *("Cardinal", "Spotted_Catbird", "Red_faced_Cormorant", "Vermilion_Flycatcher"),
]
SIZES = {True: {"width": 390, "height": 720}, False: {"width": 1366, "height": 650}}
# Scrolls to each picture of each example. A part is in view if a finger at its top, centre and bottom would land on it.
LOOK_AT_THE_EXAMPLES = """() => {
  const inView = (part) => {
    const {x, y, width, height} = part.getBoundingClientRect();
    return [3, height / 2, height - 3].every(down => part.contains(document.elementFromPoint(x + width / 2, y + down)));
  };
  const question = [...document.querySelectorAll(".choices label, .next, .stimulus img")];
  return [...document.querySelectorAll(".examples img")].map((picture) => {
    scrollBy(0, picture.getBoundingClientRect().y - 80);
    const says = picture.closest("li").querySelector(".says strong");
    return [picture.getAttribute("src"), says.textContent, [picture, says, ...question].every(inView)];
  });
}"""
BROKEN_WORDS = """() => [...document.querySelectorAll(".choices span, .says strong")]
  .flatMap(name => [...name.childNodes].filter(node => node.nodeType == Node.TEXT_NODE))
  .filter((word) => {
    const range = new Range();
    range.selectNode(word);
    return range.getClientRects().length > 1;
  }).map(word => word.data)"""
# Made within the page: Playwright's taps at a point have no time limit, and can wait for ever during a navigation.
SECOND_TAP = """addEventListener("pageshow", () => setTimeout(() => {
  document.querySelector(".next").click();
  document.body.dataset.tapped = true;
}, 250))"""


def fill_the_other_conditions(folder, wanted):
    """So that the next person gets the `wanted` one."""
    with serving(folder) as visitor:
        for _ in study.status(folder)["condition"]:
            visitor().consent()
    query(folder, f"UPDATE participants SET last_seen = 0 WHERE condition = '{wanted}'")


def test_a_double_tap_passes_one_page(new_browser, short_study):
    folder = short_study(**TINY | {"training_trials": 4})
    with hosting(folder) as address:
        page = new_browser(address)
        agree(page)
        go_on(page, ".training")
        page.add_init_script(SECOND_TAP)
        for _ in range(3):
            at = position(page)
            follow(page, ".next")
            wait_until_ready(page)
            assert position(page) == at + 1 and page.locator("body[data-tapped]").count()
    assert query(folder, "SELECT COUNT(*) FROM answers WHERE kind = 'training'") == [(3,)]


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
        page.keyboard.press("1")
        page.locator(".next").click(force=True)
        page.keyboard.press("Enter")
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


def nine_birds(folder):
    """The pictures' condition gets a panel, and three weighted concepts for each example."""
    rows = [(f"{n}.png", BIRDS[(n + n // 9 % 2) % 9], BIRDS[n % 9]) for n in range(108)]
    pd.DataFrame(rows, columns=["image", "label", "model_prediction"]).to_csv(folder / "items.csv", index=False)
    for number in range(108):
        Image.new("RGB", (8, 8), (number % 9 * 28, number // 9 * 20, 160)).save(folder / f"{number}.png")
    conditions = {"concepts": {"path": folder, "panel": folder / "0.png"}}
    options = design(classes=BIRDS, completion_code="DONE")
    study.create_from_pictures(folder / "items.csv", conditions=conditions, design=options, out=folder / "plain")
    opened = open_study(folder / "plain")
    explanations = opened.manifest.conditions["concepts"].explanations
    for item, (figure,) in explanations.items():
        explanations[item] = tuple(replace(figure, caption=f"Concept {n}", weight=0.3) for n in range(3))
    write_study(folder / "study", opened.manifest, opened.pictures)
    return folder / "study", opened.manifest


def test_with_nine_classes_examples_show_their_answer_and_a_choice_can_be_changed(new_browser, tmp_path):
    folder, manifest = nine_birds(tmp_path)
    examples = [item for block in manifest.blocks for item in block.training]
    with hosting(folder) as address:
        page = new_browser(address)
        agree(page)
    tap = Locator.tap if is_phone(page) else Locator.click
    page.set_viewport_size(SIZES[is_phone(page)])
    places = []
    for name, pictures in {"baseline": 1, "control": 2, "concepts": 4}.items():
        last_question = len(steps_for(manifest, name, 1)) - 2
        query(folder, f"UPDATE participants SET condition = '{name}', position = {last_question}, status = 'active'")
        query(folder, "DELETE FROM answers")
        with hosting(folder) as address:
            page.goto(address)
            wait_until_ready(page)
            places.append([label.bounding_box() for label in page.locator(".choices label").all()])
            if name == "concepts":
                for _ in range(4):
                    page.keyboard.press("Tab")
                assert page.locator("summary:focus").count()
            seen = page.evaluate(LOOK_AT_THE_EXAMPLES)
            assert len(seen) == 27 * pictures and all(in_view for *_, in_view in seen)
            says = {f"pictures/{item.picture}": BIRDS[item.prediction] for item in examples}
            assert {picture: answer for picture, answer, _ in seen[::pictures]} == says
            assert not page.evaluate(BROKEN_WORDS)

            tap(small := page.locator(".examples img").last)
            assert page.inner_text("dialog .says strong") == seen[-1][1]
            assert page.locator("dialog img").bounding_box()["width"] >= 2 * small.bounding_box()["width"] >= 280
            tap(page.locator("dialog button"))
            wait_until_ready(page)

            for answer in (7, 8):
                tap(page.locator(".choices label").nth(answer))
                assert page.locator("label:has(:checked) span").all_text_contents() == [BIRDS[answer]]
            assert not query(folder, "SELECT * FROM answers")
            with page.expect_navigation():
                tap(page.locator(".next"))
            assert query(folder, "SELECT answer FROM answers") == [("8",)]
    assert places[0] == places[1] == places[2] and min(box["height"] for box in places[0]) >= 44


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
                touch(page, f'.choices [value="{int(CUES[1] in page.inner_text(".stimulus"))}"]')
                follow(page, ".next")
            else:
                go_on(page, f'[name=position]:not([value="{position(page)}"])')
        assert page.inner_text("code") == "DONE"
    responses = exported(folder)["responses"]
    assert len(responses) == 4 and (responses["answer"] == responses["model_prediction"]).all()
    assert set(responses["condition"]) == {"cue"} and set(responses["excluded"]) == {""}
