"""The page's single predictions: what is stored for them, and a reader's way to the cause of a mistake."""

import json
import re

import pytest
import torch
from report.runs import VOCABULARY, OneHotReader
from small_tokenizers import bert_tokenizer
from torch import nn
from toys import exposed, linear

import conceptgauge as cg

LOGO = "<b>logo</b></script>"


def fooled():
    """Red is the class, and a blue corner is a logo. Only picture 3 has the logo without the class."""
    pictures, labels = torch.zeros(12, 3, 8, 8), torch.arange(12) // 6
    pictures[:, 0] = 0.2 * labels[:, None, None] + torch.arange(12)[:, None, None] / 1000
    pictures[[3, 8, 9], 2, :4, :4] = torch.tensor([1, 0.9, 0.8])[:, None, None]
    model = exposed(nn.AdaptiveAvgPool2d(1), nn.Flatten(), linear([[0, 0, 0], [10, 0, 16]], [0.0, -1.0]))
    data = cg.Data(pictures, labels=labels, class_names=["cat", "dog"], ids=[f"patient {n}" for n in range(12)])
    concepts = {"colours": cg.Units("0", names=["fur", "grass", LOGO])}
    return cg.evaluate(model, data, concepts=concepts, metrics=cg.Contributions(against_label=True))


def cases_on(page):
    record = json.loads(re.search(r'id="concept-data"[^>]*>(.*?)</script>', page.read_text(encoding="utf-8"))[1])
    return [case for group in record["explained"] for case in group["cases"]]


def test_wrong_predictions_come_first_also_after_loading(tmp_path):
    fooled().save(tmp_path / "run")
    cg.Report.load(tmp_path / "run").export(tmp_path / "again")
    cases = cases_on(tmp_path / "run/report.html")
    assert cases == cases_on(tmp_path / "again/report.html")
    assert [cases[0][key] for key in ("sample", "prediction", "versus")] == [3, "dog", "cat"]
    assert cases[0]["parts"][0][:3] == [LOGO, pytest.approx(4), pytest.approx(0.25)]
    assert [case["sample"] for case in cases if case["strongest_of"] == LOGO] == [3, 8, 9]


def test_without_samples_none_is_named(tmp_path):
    fooled().without_samples().save(tmp_path)
    assert not cases_on(tmp_path / "report.html")
    assert not [file for file in tmp_path.rglob("*.*") if b"patient" in file.read_bytes()]


def test_a_text_marks_the_words_of_each_concept(tmp_path):
    model = cg.Model(OneHotReader(), tokenizer=bert_tokenizer(VOCABULARY), class_names=["pleased", "sour"])
    data = cg.Data(["good food", "bad and bad and good"], labels=[0, 0])
    concepts = cg.Units("embedding", names=list(VOCABULARY))
    cg.evaluate(model, data, concepts=concepts, metrics=cg.Contributions()).save(tmp_path)
    concept, contribution, _, (*_, pieces) = cases_on(tmp_path / "report.html")[0]["parts"][0]
    assert (concept, contribution) == ("bad", pytest.approx(2))
    assert [text for text, level in pieces if level] == ["bad", "bad"]


@pytest.mark.slow
@pytest.mark.parametrize("width", [1280, 360])
def test_a_reader_finds_the_cause_of_a_mistake(browser, tmp_path, width):
    fooled().save(tmp_path)
    page, trouble = browser.new_page(viewport={"width": width, "height": 700}), []
    page.on("pageerror", trouble.append)
    page.goto((tmp_path / "report.html").as_uri())
    page.get_by_role("link", name="Predictions").click()
    page.get_by_role("button", name="Predicted dog, labelled cat").first.click()
    cause = page.locator("#prediction .part").first
    assert cause.locator("h5").inner_text().split() == [LOGO, "+4"]
    assert cause.locator("canvas").count() == 3  # here, and in the logo's two other pictures
    assert page.evaluate("document.getElementById('prediction').scrollWidth") <= width
    cause.get_by_role("button").click()
    assert page.inner_text("#concept-title") == f"{LOGO} \u00b7 colours"
    assert not trouble
    page.close()
