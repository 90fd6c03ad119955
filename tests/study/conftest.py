import re

import pytest
from study.browsing import SCREENS
from study.support import SHORT, create, write_pictures, write_texts


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """Ready-made pictures, which no test may change."""
    return write_pictures(tmp_path_factory.mktemp("pictures"))


@pytest.fixture
def short_study(source, tmp_path):
    return lambda **options: create(source, tmp_path / "study", **SHORT | options)


@pytest.fixture(scope="session")
def text_source(tmp_path_factory):
    """Ready-made texts, which no test may change."""
    return write_texts(tmp_path_factory.mktemp("texts"))


@pytest.fixture(params=SCREENS)
def new_browser(browser, request):
    """Opens a page in a browser of its own, on a phone or a laptop. It can reach 127.0.0.1 and nothing else."""
    contexts = []

    def open_page(address, **options):
        context = browser.new_context(**SCREENS[request.param], **options)
        contexts.append(context)
        context.route(re.compile(r"^(?!https?://127\.0\.0\.1:)"), lambda route: route.abort())
        page = context.new_page()
        page.goto(address)
        return page

    yield open_page
    for context in contexts:
        context.close()
