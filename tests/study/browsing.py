"""Taking a study in a real browser."""

import socket
import threading
from contextlib import closing, contextmanager
from urllib.parse import urlencode

import uvicorn
from study.support import LINK, RIGHT_QUIZ

from conceptgauge.study.database import Database
from conceptgauge.study.manifest import open_study
from conceptgauge.study.web import make_app

SCREENS = {
    "phone": {"viewport": {"width": 360, "height": 640}, "is_mobile": True, "has_touch": True},
    "laptop": {"viewport": {"width": 1280, "height": 720}},
}
TINY = {"blocks": 1, "training_trials": 1, "test_trials": 1, "catch_trials": 0, "practice_trials": 0, "quiz": []}


@contextmanager
def running(app):
    """Yields the address of a web application, served from a thread, which starts faster than a process."""
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def hosting(folder):
    opened = open_study(folder)
    with closing(Database(folder, opened, create=True)) as database, running(make_app(opened, database)) as address:
        yield address


def prolific_link(address, **changes):
    return f"{address}?{urlencode(LINK | changes)}"


def is_phone(page):
    return page.viewport_size == SCREENS["phone"]["viewport"]


def wait_until_ready(page):
    page.wait_for_load_state()
    page.locator("main [aria-disabled]").first.wait_for(state="detached")


def touch(page, selector):
    """With a finger on a phone, and the mouse on a laptop."""
    wait_until_ready(page)
    target = page.locator(selector).first
    if is_phone(page):
        target.tap()
    else:
        target.click()


def follow(page, selector):
    with page.expect_navigation():
        touch(page, selector)


def agree(page):
    follow(page, "button[value=yes]")


def go_on(page, until=".no-such-part", quiz=RIGHT_QUIZ):
    """Give the first answer on each page, until one has the part `until` or the study ends."""
    while not page.locator(until).count() and page.locator("[name=position]").count():
        assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
        if page.locator("fieldset").count():
            for name, value in quiz.items():
                touch(page, f'[name={name}][value="{value}"]')
        if page.locator(".choices").count():
            touch(page, ".choices label")
        follow(page, "form button")


def position(page):
    return int(page.input_value("[name=position]"))
