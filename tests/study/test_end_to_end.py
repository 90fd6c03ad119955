import json
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pandas as pd
import pytest
from study.browsing import wait_until_ready
from study.support import create, server_process

from conceptgauge import study

pytestmark = pytest.mark.slow


def press(page, key):
    wait_until_ready(page)
    with page.expect_navigation():
        page.keyboard.press(key)


def go_on(page, steps):
    """By keyboard alone."""
    for _ in range(steps):
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert page.evaluate("[...document.images].every(image => image.loading == 'lazy' || image.naturalWidth > 0)")
        if page.locator("code").count():
            return
        if page.locator("fieldset").count():
            page.keyboard.type("21")
        if page.locator(".choices").count():
            page.keyboard.type("12")  # the second choice replaces the first
        press(page, "Enter")


@pytest.mark.parametrize("width", [1280, 360])
def test_a_browser_goes_from_consent_to_the_code_through_a_reload_and_a_restart(browser, source, tmp_path, width):
    folder = create(source, tmp_path / "study", completion_code="C0DE")
    page, requests, errors = browser.new_page(viewport={"width": width, "height": 740}), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", errors.append)
    with server_process(folder) as link:
        page.goto(f"{link}?PROLIFIC_PID=abc&STUDY_ID=s&SESSION_ID=t")
        page.keyboard.press("Tab")
        press(page, "Enter")
        go_on(page, 16)
        trial = page.content()
        assert "What will the model say?" in trial
        page.reload()
        assert page.content() == trial
        go_on(page, 14)
        trial = page.content()
    with server_process(folder, urlsplit(link).port):
        page.reload()
        assert page.content() == trial
        go_on(page, 40)
        assert page.inner_text("code") == "C0DE"
    assert not errors and all(url.startswith(link) for url in requests)
    study.export(folder, out=tmp_path / "export")
    responses = pd.read_csv(tmp_path / "export" / "responses.csv")
    assert responses["item"].nunique() == len(responses) == 21 and set(responses["answer"]) == {"dog"}


def test_killing_the_server_under_load_loses_no_answer():
    script = Path(__file__).resolve().parents[2] / "benchmarks" / "study_load.py"
    run = subprocess.run(
        [sys.executable, script, "--participants", "21", "--think", "0"], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout + run.stderr
    found = json.loads(run.stdout)
    assert found["stored"] == 21 * 49 and found["retries"] > 0
