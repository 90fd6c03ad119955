"""The report draws what an outcome describes, and knows no metric."""

import html
import re
from pathlib import Path

import pandas as pd
import pytest
from report.made import (
    AWKWARD,
    CHINESE,
    concept_table,
    described,
    metric,
    named_everywhere,
    outcome,
    page_of,
    report,
    result,
    texts_in,
)

import conceptgauge.report
from conceptgauge.errors import InputError
from conceptgauge.report.comparison import compare
from conceptgauge.report.metric_plots import plots_of
from conceptgauge.scores.charts import Curves, Dots, Grid

HOSTILE = [AWKWARD + CHINESE, "</svg><script>x", '<g id="tip-0">', "$\\frac$ {{ 1 }}"]


def figures_in(page):
    return re.findall(r'<div class="drawing">(<svg.*?</svg>)', page)


def test_no_metric_is_named_outside_the_migrations_four_lists_and_the_page_of_predictions():
    from conceptgauge.planning.catalogue import METRICS

    names = [*METRICS, *(kind.__name__ for kind in METRICS.values()), "utility", "simulated_utility"]
    spellings = [name.replace("_", "[_ ]") for name in names]
    pattern = re.compile(rf"(?<![a-z])(?:{'|'.join(spellings)})(?![a-z])", re.IGNORECASE)
    files = [path for path in Path(conceptgauge.report.__file__).parent.rglob("*.*") if path.suffix != ".pyc"]
    assert {".py", ".html", ".css", ".js"} <= {path.suffix for path in files}
    texts = {path.name: path.read_text(encoding="utf-8") for path in files}
    naming = {name for name, text in texts.items() if pattern.search(re.sub(r'(?s)Examples:.*?"""', "", text))}
    naming -= {"explained.py", "predictions.html"}
    assert sorted(naming) == ["dimensions.py", "literature.py", "methods.toml", "migrations.py", "references.bib"]


def test_a_metrics_name_does_not_change_its_figures():
    pages = [page_of(report(metric({"s": described("a")}, name))) for name in ("mine", "tcav", "deletion")]
    assert len(figures_in(pages[0])) == 3
    assert figures_in(pages[0]) == figures_in(pages[1]) == figures_in(pages[2])


@pytest.mark.filterwarnings("ignore:No installed font")
@pytest.mark.parametrize("name", HOSTILE)
def test_a_users_metric_gets_a_full_section_in_which_names_stay_text(name, tmp_path):
    named_everywhere(name).export(tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    section = re.search(r'<article id="metric-4-0">.*?</article>', page, re.DOTALL)[0]
    assert f"<h3>{name}: {name}</h3>" in html.unescape(section)
    assert f'<i class="swatch point"></i>{name}</span>' in html.unescape(section)
    assert re.findall(r'<figure class="chart (\w+)', section) == ["curves", "dots", "grid"]
    assert [html.unescape(text) for text in re.findall("<figcaption>(.+?)</figcaption>", section)] == [name] * 3
    assert section.count("<table") == 4
    assert "<" not in name or name not in page
    for place, figure in enumerate(figures_in(section)):
        (tmp_path / f"{place}.svg").write_text(figure, encoding="utf-8")
    files = [*tmp_path.glob("*.svg"), *tmp_path.glob("figures/*.svg")]
    assert (len(files), len(list(tmp_path.glob("figures/*.pdf")))) == (6, 3)
    assert all(name.replace(" ", "") in "".join(texts_in(file)).replace(" ", "") for file in files)  # it may be wrapped


def test_the_charts_hold_the_tables_numbers():
    curves, dots, grid = plots_of(metric({"s": described("wing")}), {})
    assert curves.lines[0].points[["x", "y", "baseline"]].to_numpy().tolist()[1] == [1, 0.5, 0.7]
    assert dots.dots[0].numbers[:5] == pytest.approx((0.6, 0.5, 0.7, 0.2, 0.4))
    assert [dot.hollow for dot in dots.dots] == [False, True]
    assert grid.counts.to_dict("index") == {"wing": {"wing": 2, "tail": 1}}


def test_concept_sets_and_compared_runs_share_a_chart_of_curves():
    curves, *_ = plots_of(metric({"nmf": described("a"), "pca": described("a")}), {"nmf": 0, "pca": 1})
    assert [(line.label, line.series) for line in curves.lines] == [("nmf", 0), ("pca", 1)]
    run = report(metric({"nmf": described("a")}))
    curves, *_ = compare({"old": run, "new": run})._document().plots
    assert [line.label for line in curves.lines] == ["old", "new"]


def test_a_label_leaves_out_empty_cells():
    table = concept_table().assign(landmark=["tip", None])
    chart = Dots(label="{concept}: {landmark}", value="value", axis="size")
    (plot,) = plots_of(metric({"s": outcome(table=table, charts=[chart])}), {})
    assert [dot.label for dot in plot.dots] == ["wing: tip", "beak"]


@pytest.mark.parametrize(
    ("choice", "first", "last", "caption"),
    [
        ({}, "19", "1", "12 of 19 with a value, evenly spread from the highest to the lowest."),
        ({"keep": "highest"}, "19", "8", "The 12 highest of 20."),
        ({"keep": "all"}, "0", "19", ""),
        ({"keep": "all", "drop_undefined": True}, "1", "19", "1 more have no size."),
        ({"rows": [7, 2]}, "7", "2", ""),
    ],
)
def test_the_rows_drawn_of_a_long_table(choice, first, last, caption):
    table = pd.DataFrame({"unit": range(20), "size": [None, *range(1, 20)]})
    chart = Dots(label="unit", value="size", axis="size", **choice)
    (plot,) = plots_of(metric({"s": outcome(table=table, charts=[chart])}), {})
    assert (plot.dots[0].label, plot.dots[-1].label, plot.caption) == (f"unit {first}", f"unit {last}", caption)


@pytest.mark.parametrize(
    ("chart", "fault"),
    [
        (Dots(label="concept", value="size", axis=""), "its table has no column 'size'"),
        (Dots(label="concept", value="value", axis="", rows=[2]), "its table has no row 2"),
        (Curves(x="concept", y="value", x_axis="", y_axis=""), "its column 'concept' holds no numbers"),
        (Grid(table="cells", row="a", column="b", count="c"), "there is no extra table 'cells'"),
    ],
)
def test_a_chart_that_cannot_be_drawn_costs_a_warning_and_not_the_run(chart, fault):
    run = report(metric({"s": outcome(charts=[chart])}))
    assert run.warnings == [f"mine [s]: A chart is not drawn, because {fault}."]
    assert run._document().plots == []


@pytest.mark.parametrize("mistake", [{"charts": ["dots"]}, {"legend": {"points": "peaks"}}, {"title": None}])
def test_a_wrong_description_is_refused(mistake):
    with pytest.raises(InputError, match=next(iter(mistake))):
        outcome(**mistake)


@pytest.mark.parametrize("pattern", ["recall/{}", "recall_{}", "{} recall"])
def test_one_meaning_stands_for_the_scores_of_all_concepts(pattern):
    results = [result(pattern.format(name), concept=name) for name in ("a", "wing")]
    (section,) = report(metric({"s": outcome(result("total"), *results)}))._document().sections
    assert list(section.meanings) == ["total", pattern.format("a")]
