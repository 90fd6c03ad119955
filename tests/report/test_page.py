import html
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from report.made import AWKWARD, CHINESE, concept_table, gallery, metric, named_everywhere, outcome, report, result

from conceptgauge.report.charts import Scale
from conceptgauge.report.metric_charts import charts_of


def page_of(shown):
    return html.unescape(re.search(r'srcdoc="([^"]*)"', shown._repr_html_())[1])


def scorecard_of(*metrics):
    section = re.search(r'<section id="scorecard">.*?</section>', page_of(report(*metrics)), re.DOTALL)[0]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", section)).split())


def chart_of(name, table, dimension=4, **more):
    return charts_of(metric({"s": outcome(table=table, **more)}, name, dimension), {})[-1]


def test_scorecard_shows_each_sets_headline_and_what_is_missing():
    second = outcome(result(value=0.25, interval=(0.1, 0.4)), warnings=["Few images."])
    text = scorecard_of(metric({"nmf": outcome(result(), result("minor", 0.987)), "pca": second}))
    assert "overlap ↑ higher is better What overlap means." in text
    assert "nmf 0.600 0.500 to 0.700 chance 0.200 ✓ better than chance" in text
    assert "pca 0.250 0.100 to 0.400 chance 0.200 ○ within chance pca: Few images." in text
    assert "0.987" not in text
    assert text.count("Not run. It needs") == 6


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        (result(better="lower"), "worse than chance"),
        (result(better="neither", baseline=0.9), "below chance"),
        (result(value=None, interval=None, reason="All maps are flat."), "undefined All maps are flat."),
        (result(interval=None, baseline=None, reason="One image."), "0.600 no interval no chance level One image."),
        (result(conventions={"simulated": True}), "mine (simulated) simulated, not people"),
    ],
)
def test_scorecard_words(shown, expected):
    assert expected in scorecard_of(metric({"s": outcome(shown)}))


def test_tcav_goes_by_its_test_and_not_its_interval():
    table = concept_table(column="score").assign(target="zebra", significant=[False, True])
    assert "not significant" in scorecard_of(metric({"s": outcome(result("tcav/wing"), table=table)}, "tcav"))
    assert [(dot.label, dot.hollow) for dot in chart_of("tcav", table).dots] == [("wing", True), ("beak", False)]


def test_cace_shows_one_direction_and_the_confounded_class():
    rows = [("a", "b", "cat", 0.02, 0.0), ("a", "b", "dog", 0.0, 0.8), ("b", "a", "dog", 0.0, -0.8)]
    table = pd.DataFrame(rows, columns=["from", "to", "class", "effect", "observational"]).assign(concept="grass")
    (dot,) = chart_of("cace", table).dots
    assert (dot.label, dot.value, dot.other) == ("grass: a → b, class dog", 0.0, 0.8)


def test_own_metric_is_drawn_with_the_column_that_its_interval_belongs_to():
    table = concept_table(column="purity")
    table.insert(1, "size", 9.0)
    dot = chart_of("mine", table).dots[0]
    assert (dot.label, *dot.numbers[:4]) == ("wing", 0.6, 0.5, 0.7, 0.2)


@pytest.mark.parametrize("name", ["mine", "tcav", "cace", "unit_iou", "deletion", "redundancy", "concept_accuracy"])
@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame(),
        pd.DataFrame({0: [np.inf, np.nan], "list": [[1], None]}),
        pd.DataFrame({"concept": ["a", None], "unit": ["a", "b"], "iou": np.nan, "baseline": np.nan}),
    ],
)
def test_any_table_gets_a_page(name, table):
    page = page_of(report(metric({"s": outcome(table=table)}, name)))
    assert "What overlap means." in page
    assert not re.search(r"\bnan\b", page)


def test_a_curve_is_broken_where_it_is_undefined():
    table = pd.DataFrame({"concepts": range(5), "output": [1, 0.8, np.nan, 0.2, 0]})
    line = re.search(r'class="line" d="([^"]*)"', page_of(report(metric({"s": outcome(table=table)}, "deletion"))))[1]
    assert re.sub("[^ML]", "", line) == "MLML"


@pytest.mark.parametrize("values", [[0, 1], [0.99991, 0.99994], [-3, -3], [0], [], [np.nan, 4e9, -1]])
def test_a_scale_holds_its_values_and_has_a_few_ticks(values):
    scale = Scale.around(values)
    assert all(0 < scale.at(value) < 100 for value in values if not np.isnan(value))
    assert 2 <= len(scale.ticks) <= 6


def test_names_stay_text():
    page = page_of(named_everywhere(AWKWARD + CHINESE))
    assert "<b>$" not in page
    assert f"<h1>{AWKWARD + CHINESE}</h1>" in html.unescape(page)


def test_a_2048_unit_layer_gives_a_small_page_with_the_best_units():
    units = pd.DataFrame({"unit": [f"unit {n}" for n in range(2048)], "concept": "sky", "iou": np.arange(2048) / 2048})
    matrix = units.loc[units.index.repeat(100)]
    own = outcome(table=units.assign(low=0.0, high=1.0, baseline=0.1), extra_tables={"matrix": matrix})
    pictures = [gallery(id, "s", "unit", rows=12, pictures=5) for id in ("", "unit_iou")]
    page = page_of(report(metric({"s": own}, "unit_iou", 5), galleries=pictures))
    assert len(page.encode()) < 4e6
    assert "Shows 600 of 2,048 rows: the highest in iou." in page
    assert ("<td>unit 2047</td>" in page, "<td>unit 0</td>" in page) == (True, False)


def test_showing_a_run_imports_neither_torch_nor_matplotlib(tmp_path):
    named_everywhere("a").save(tmp_path)
    code = (
        "import sys; from conceptgauge.report.comparison import Report; Report.load(sys.argv[1])._repr_html_(); "
        "print({'torch', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True) == "set()\n"
