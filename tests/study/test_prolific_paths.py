"""Every way back to Prolific, followed in a browser to a stand-in on this machine."""

import pytest
from fastapi import FastAPI, Request
from study.browsing import TINY, agree, follow, go_on, hosting, prolific_link, running
from study.support import WRONG_QUIZ, query, serving

from conceptgauge.study import prolific
from conceptgauge.study.texts import QUIZ

pytestmark = pytest.mark.slow
CODES = {"completion_code": "PAID", "failed_quiz_code": "QUIZ", "no_consent_code": "NO", "full_code": "FULL"}


@pytest.fixture
def arrivals(monkeypatch):
    """The addresses that browsers have asked of the stand-in."""
    app, addresses = FastAPI(), []

    @app.get("/")
    @app.get("/submissions/complete")
    def arrive(request: Request):
        assert "referer" not in request.headers  # it would hold the person's ids
        addresses.append(str(request.url).removeprefix(str(request.base_url)))

    with running(app) as address:
        monkeypatch.setattr(prolific, "HOME", address)
        yield addresses


def leave(page):
    """Follow the last page's button, and return the page's advice."""
    advice = " ".join(page.locator("main .notice").all_inner_texts())
    follow(page, "text=Return to Prolific")
    return advice


@pytest.mark.parametrize(("new_browser", "has_codes"), [("phone", True), ("laptop", False)], indirect=["new_browser"])
def test_every_ending_leads_back(new_browser, short_study, arrivals, has_codes):
    codes = CODES if has_codes else {}
    folder = short_study(**TINY | codes | {"quiz": QUIZ, "participants": 1})
    advice = {}
    with hosting(folder) as address:
        page = new_browser(prolific_link(address, PROLIFIC_PID="declines"))
        follow(page, "button[value=no]")
        assert "Nothing about you was stored" in page.inner_text("main")
        advice["NO"] = leave(page)

        page.goto(prolific_link(address, PROLIFIC_PID="fails"))
        agree(page)
        go_on(page, quiz=WRONG_QUIZ)
        advice["QUIZ"] = leave(page)

        page.goto(prolific_link(address, PROLIFIC_PID="finishes"))
        agree(page)
        go_on(page)
        advice["PAID"] = leave(page)

        slow_reader = new_browser(prolific_link(address, PROLIFIC_PID="slow"))
        with serving(folder) as visitor:
            visitor().consent(), visitor().consent()
        page.goto(prolific_link(address, PROLIFIC_PID="late"))
        assert not page.locator("form").count()  # nobody consents to a study that is full
        agree(slow_reader)
        assert slow_reader.inner_text("main") == page.inner_text("main")
        advice["FULL"] = leave(page)

        slow_reader.goto(prolific_link(address, PROLIFIC_PID="finishes", SESSION_ID="another"))
        assert "If you cannot finish" in leave(slow_reader)
    with_code = [f"submissions/complete?cc={code}" for code in advice]
    assert arrivals == [*(with_code if has_codes else [""] * 4), ""]
    assert advice.pop("PAID") == "" and all("return your submission" in text for text in advice.values())
    assert query(folder, "SELECT prolific_pid FROM participants WHERE prolific_pid NOT NULL ORDER BY number") == [
        ("fails",),
        ("finishes",),
    ]


@pytest.mark.parametrize("new_browser", ["laptop"], indirect=True)
def test_a_screened_out_code_is_still_sent_without_asking_for_a_return(new_browser, short_study, arrivals):
    folder = short_study(**TINY | {"quiz": QUIZ, "quiz_tries": 1, "screened_out_code": "OUT"})
    with hosting(folder) as address:
        page = new_browser(prolific_link(address))
        agree(page)
        go_on(page, quiz=WRONG_QUIZ)
        assert leave(page) == ""
    assert arrivals == ["submissions/complete?cc=OUT"]
