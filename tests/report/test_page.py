import html
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from report.made import (
    AWKWARD,
    CHINESE,
    concept_table,
    gallery,
    metric,
    named_everywhere,
    outcome,
    page_of,
    report,
    result,
    words_of,
)

from conceptgauge.report.metric_plots import plots_of
from conceptgauge.scores.charts import Curves, Dots, Grid

CURVE = Curves(x="concept", y="iou", x_axis="x", y_axis="y")
CHARTS = [
    Dots(label="{unit}: {concept}", value="iou", axis="y", other="baseline", significant="iou"),
    CURVE,
    CURVE.model_copy(update={"x": None}),
    CURVE.model_copy(update={"lines": "concept"}),
    Grid(row="concept", column="unit", count="iou", members="baseline"),
]


def scorecard_of(*metrics):
    return words_of(re.search(r'<section id="scorecard">.*?</section>', page_of(report(*metrics)), re.DOTALL)[0])


def test_scorecard_shows_each_sets_headline_and_what_is_missing():
    second = outcome(result(value=0.25, interval=(0.1, 0.4)), warnings=["Few images."])
    text = scorecard_of(metric({"nmf": outcome(result(), result("minor", 0.987)), "pca": second}))
    assert "overlap ↑ higher is better What overlap means." in text
    assert "nmf 0.600 0.500 to 0.700 chance 0.200 ✓ better than chance" in text
    assert "pca 0.250 0.100 to 0.400 chance 0.200 ○ within chance pca: Few images." in text
    assert "0.987" not in text
    assert text.count("It needs") == 6 and text.index("It needs") > text.index("Few images.")


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        (result(better="lower"), "worse than chance"),
        (result(better="neither", baseline=0.9), "below chance"),
        (result(value=None, interval=None, reason="All maps are flat."), "undefined All maps are flat."),
        (result(interval=None, baseline=None, reason="One image."), "0.600 no interval no chance level One image."),
        (result(finding="within", p_value=0.2), "chance 0.200 ○ within chance p = 0.200"),
        (result(finding="undecidable", baseline_interval=(0.1, 1)), "chance 0.200 (0.100 to 1.000) ○ cannot tell"),
        (result(conventions={"simulated": True}), "mine (simulated) simulated, not people"),
    ],
)
def test_scorecard_words(shown, expected):
    assert expected in scorecard_of(metric({"s": outcome(shown)}))


def test_own_metric_is_drawn_with_the_column_that_its_interval_belongs_to():
    table = concept_table(column="purity")
    table.insert(1, "size", 9.0)
    dot = plots_of(metric({"s": outcome(table=table)}), {})[0].dots[0]
    assert (dot.label, *dot.numbers[:4]) == ("wing", 0.6, 0.5, 0.7, 0.2)


@pytest.mark.parametrize("charts", [None, [], CHARTS], ids=["guessed", "none", "all"])
@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame(),
        pd.DataFrame({0: [np.inf, np.nan], "list": [[1], None]}),
        pd.DataFrame({"concept": ["a", None], "unit": ["a", "b"], "iou": np.nan, "baseline": np.nan}),
    ],
)
def test_any_table_gets_a_page(charts, table):
    page = page_of(report(metric({"s": outcome(table=table, charts=charts)})))
    assert "What overlap means." in page
    assert not re.search(r"\bnan\b", page)


def test_names_stay_text():
    page = page_of(named_everywhere(AWKWARD + CHINESE))
    assert "<b>$" not in page
    assert f"<h1>{AWKWARD + CHINESE}</h1>" in html.unescape(page)


def test_a_2048_unit_layer_gives_a_small_page_with_the_best_units():
    units = pd.DataFrame({"unit": [f"unit {n}" for n in range(2048)], "concept": "sky", "iou": np.arange(2048) / 2048})
    matrix = units.loc[units.index.repeat(100)]
    charts = [Dots(label="unit", value="iou", axis="IoU", keep="highest"), CURVE.model_copy(update={"x": None})]
    table = units.assign(low=0.0, high=1.0, baseline=0.1)
    own = outcome(table=table, extra_tables={"matrix": matrix}, charts=charts, rank_by={"matrix": "iou"})
    pictures = [gallery(id, "s", "row", rows=12, pictures=5) for id in ("", "unit_iou")]
    page = page_of(report(metric({"s": own}, "unit_iou", 5), galleries=pictures))
    assert len(page.encode()) < 6e6
    assert "Shows 600 of 2,048 rows: the highest in iou." in page
    assert "Shows 200 of 204,800 rows: the highest in iou." in page
    assert "The 12 highest of 2,048." in page
    assert (">unit 2047</" in page, ">unit 0</" in page) == (True, False)


def test_loading_a_run_imports_neither_torch_nor_matplotlib_and_showing_it_no_torch(tmp_path):
    named_everywhere("a").save(tmp_path)
    code = """
import sys
import conceptgauge as cg
report = cg.Report.load(sys.argv[1])
repr(report), report.to_frame(), repr(cg.compare({"a": report, "b": report}))
print("torch" in sys.modules, "matplotlib" in sys.modules)
report._repr_html_()
print("torch" in sys.modules, "matplotlib.pyplot" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True).split() == ["False"] * 4
