"""A reader's jobs in the concept browser, in Chromium and Firefox, at laptop and phone widths."""

import os
import shutil
from dataclasses import replace

import pandas as pd
import pytest
from report.made import metric, outcome, report
from report.runs import dissection, reviews
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select

import conceptgauge as cg

pytestmark = pytest.mark.slow

WIDTHS = {"laptop": 1280, "phone": 360}


def start(name):
    program, driver = {"chromium": ("chromium", "chromedriver"), "firefox": ("firefox-esr", "geckodriver")}[name]
    if not (shutil.which(program) and shutil.which(driver)):
        pytest.skip(f"needs {program} and {driver} on PATH")
    if name == "firefox":
        options = webdriver.FirefoxOptions()
        options.binary_location = shutil.which(program)
        options.add_argument("--headless")
        return webdriver.Firefox(options, webdriver.FirefoxService(shutil.which(driver)))
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which(program)
    for flag in ("--headless", "--disable-gpu", "--disable-background-networking", "--disable-component-update"):
        options.add_argument(flag)
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which(driver)))


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def driver(request):
    with start(request.param) as started:
        started.set_window_size(1400, 900)
        yield started


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    dissection().save(folder / "dissection")
    reviews().save(folder / "reviews")
    best = pd.DataFrame({"unit": range(3), "concept": ["train", "train", "bus"], "iou": [0.5, 0.4, 0.1]})
    pairs = pd.concat([best, pd.DataFrame({"unit": [0], "concept": "bus", "iou": 0.3})])
    tables = {"pairs": pairs, "classes": pd.DataFrame({"concept": [1], "class": 1, "value": 0.9})}
    charts = [cg.core.Dots(label="unit", value="iou", axis="overlap")]
    ranks = {"pairs": "iou", "classes": "value"}
    run = report(
        metric({"s": outcome(table=best.assign(baseline=0.15), extra_tables=tables, charts=charts, rank_by=ranks)})
    )
    run.provenance = replace(run.provenance, class_names=("hen", "finch"))
    run.save(folder / "pairs")
    return folder


class Reader:
    """Browsers have a smallest window, so the page is opened in a frame of the wanted width."""

    def __init__(self, driver, folder, width):
        self.driver, self.folder, self.width = driver, folder, width

    def open(self, run):
        frame = self.folder / "frame.html"
        frame.write_text(f'<!doctype html><iframe src="{run}/report.html" width="{self.width}" height="640"></iframe>')
        self.driver.get(frame.as_uri())
        self.driver.switch_to.frame(0)

    def all(self, selector):
        return self.driver.find_elements("css selector", selector)

    def one(self, selector):
        found = self.all(selector)[0]
        self.driver.execute_script("arguments[0].scrollIntoView({block: 'center', behavior: 'instant'})", found)
        return found

    def texts(self, selector):
        return [found.get_property("textContent") for found in self.all(selector)]

    def search(self, query):
        self.one("#concept-query").clear()
        self.one("#concept-query").send_keys(query)
        return self.texts("#concept-list h5 button")

    def press(self, *keys):
        ActionChains(self.driver).send_keys(*keys).perform()

    def fits(self, selector):
        return self.one(selector).get_property("scrollWidth") <= self.width


@pytest.fixture(params=WIDTHS)
def reader(request, driver, pages):
    return Reader(driver, pages, WIDTHS[request.param])


def test_any_unit_is_found_and_opened_with_its_scores_and_regions(reader):
    reader.open("dissection")
    assert reader.search("unit 31") == ["unit 31"]
    reader.one("#concept-list h5 button").click()
    assert reader.texts("#concept-title") == ["unit 31 \u00b7 units"]
    assert "green" in reader.texts("#concept-body")[0] and "IoU with the best concept" in reader.texts(
        "#concept-body dt"
    )
    assert len(reader.all("#concept-body img")) == len(reader.all("#concept-body canvas")) >= 5
    assert all(picture.get_property("naturalWidth") for picture in reader.all("#concept-body img"))
    assert reader.fits("html") and reader.fits("#concept")


def test_a_label_finds_every_unit_that_detects_it(reader):
    reader.open("dissection")
    reader.search("blue")
    reader.one("#concept-list-more").click()
    assert set(reader.texts("#concept-list h5 button")) == {f"unit {unit}" for unit in range(2, 40, 3)}


def test_a_label_finds_only_the_units_whose_best_it_is_and_sets_the_others_apart(reader):
    reader.open("pairs")
    assert reader.texts("#concept-labels button") == ["train (2)", "bus (1)"]
    assert reader.search("bus") == ["concept 2"]
    assert reader.texts("#concept-count") == ["1 of 3 concepts found."]
    assert reader.texts("#concept-list h5 span") == ["bus, overlap 0.100, lower than chance (0.150)"]
    assert reader.texts("#concept-others h5") == ["concept 0 train, IoU 0.500; also bus, IoU 0.300"]
    assert reader.search("finch") == ["concept 1"]
    assert reader.texts("#concept-list h5 span") == ["finch (1), value 0.900"]


def test_going_back_closes_a_card_and_its_address_opens_it(driver, pages):
    reader = Reader(driver, pages, 0)
    driver.get((pages / "dissection/report.html").as_uri())
    reader.search("31")
    reader.one("#concept-list h5 button").click()
    address = driver.current_url
    driver.back()
    assert not reader.one("#concept").get_property("open")
    assert reader.one("#concept-query").get_property("value") == "31"
    driver.get("about:blank")
    driver.get(address)
    assert reader.one("#concept").get_property("open") and reader.texts("#concept-title") == ["unit 31 \u00b7 units"]


def test_concepts_sort_by_any_score(reader):
    reader.open("dissection")
    order = Select(reader.one("#concept-order"))
    order.select_by_index([option.text.endswith("threshold") for option in order.options].index(True))
    order.select_by_visible_text("strongest example")
    assert reader.texts("#concept-list h5 button")[0] == "unit 39"
    reader.one("#concept-reversed").click()
    assert reader.texts("#concept-list h5 button")[0] == "unit 0"
    reader.open("reviews")
    order = Select(reader.one("#concept-order"))
    order.select_by_index([option.text.endswith("mean") for option in order.options].index(True))
    means = [float(gist.split()[-1]) for gist in reader.texts("#concept-list h5 span")]
    assert means == sorted(means, reverse=True) and means[0] > means[-1]


def test_a_table_links_to_its_concepts(reader):
    reader.open("dissection")
    reader.driver.execute_script("document.querySelectorAll('details').forEach(each => each.open = true)")
    link = reader.one("table [data-concept]")
    unit = link.text
    link.click()
    assert reader.texts("#concept-title") == [f"unit {unit} \u00b7 units"]
    assert reader.fits("html")


def test_a_text_concept_shows_its_words_in_different_reviews(reader):
    reader.open("reviews")
    assert reader.search("is good") == ["is good"]
    reader.one("#concept-list h5 button").click()
    assert sorted(reader.texts("#concept-body blockquote mark")) == ["GOOD", "good"]
    cut = next(text for text in reader.texts("#concept-body blockquote") if "goodness" in text)
    assert cut.startswith("\u2026") and cut.endswith("\u2026")
    assert reader.fits("#concept")
    reader.one("#concept-close").click()
    reader.search("is bad")
    assert "<b>bad</b> and </script>" in reader.texts("#concept-list blockquote")


@pytest.mark.parametrize(("run", "query", "count"), [("dissection", "green", 13), ("reviews", "is [", 5)])
def test_the_keyboard_is_enough(reader, run, query, count):
    reader.open(run)
    found = reader.search(query)
    assert reader.texts("#concept-count")[0].startswith(f"{count} of")
    reader.press(Keys.ENTER)
    assert reader.texts("#concept-title")[0].startswith(f"{found[0]} ")
    ActionChains(reader.driver).key_down(Keys.SHIFT).send_keys(Keys.TAB).key_up(Keys.SHIFT).perform()
    reader.press(Keys.ENTER)
    assert reader.texts("#concept-title")[0].startswith(f"{found[1]} ")
    reader.press(Keys.ESCAPE)
    assert not reader.one("#concept").get_property("open")
    assert reader.driver.switch_to.active_element.text == found[0]
    reader.press(Keys.TAB, Keys.ENTER)
    assert reader.texts("#concept-title")[0].startswith(f"{found[1]} ")
