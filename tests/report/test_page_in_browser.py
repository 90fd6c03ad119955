import numpy as np
import pandas as pd
import pytest
from report.made import AWKWARD, CHINESE, metric, named_everywhere, outcome, report

from conceptgauge.report.comparison import compare

pytestmark = pytest.mark.slow


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a page, and fails the test on any console message or request for another file."""
    page, trouble, address = browser.new_page(), [], (tmp_path / "report.html").as_uri()
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(str(error)))
    page.on("request", lambda request: request.url.startswith((address, "data:")) or trouble.append(request.url))

    def open_page():
        page.goto(address)
        return page

    yield open_page
    page.close()
    assert trouble == []


@pytest.mark.parametrize("compared", [False, True])
def test_page_opens_offline_and_fits_a_phone(visit, tmp_path, compared):
    name = AWKWARD + CHINESE + "long" * 20
    run = named_everywhere(name)
    (compare({name: run, "b": run}) if compared else run).save(tmp_path)
    page = visit()
    assert name in page.inner_text("#scorecard")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    page.set_viewport_size({"width": 360, "height": 700})
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_table_sorts_by_number_with_undefined_last(visit, tmp_path):
    table = pd.DataFrame({"concept": ["c10", "c9", "c2", "c1"], "size": [1000.0, np.nan, -2, 9.5]})
    report(metric({"": outcome(table=table)})).save(tmp_path)
    details = visit().locator("details", has_text="Table mine")
    details.locator("summary").click()
    for heading, order in [("size", "c2 c1 c10 c9"), ("size", "c10 c1 c2 c9"), ("concept", "c1 c2 c9 c10")]:
        details.get_by_role("button", name=heading).click()
        assert details.locator("td:first-child").all_inner_texts() == order.split()


def test_links_stay_inside_a_notebooks_frame(visit, tmp_path):
    frame = named_everywhere("a")._repr_html_()
    (tmp_path / "report.html").write_text(f'<!doctype html><meta charset="utf-8">{frame}', encoding="utf-8")
    inner = visit().frames[1]
    inner.get_by_role("link", name="Provenance").click()
    assert inner.evaluate("window.scrollY") > 0
    assert inner.inner_text("h1") == "a"
