"""What the matplotlib figures hold, and what their files promise."""

import io
import re
from dataclasses import replace

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from report.made import CHINESE, concept_table, described, metric, named_everywhere, outcome, page_of, report

from conceptgauge.report.figures.figure import figure_of
from conceptgauge.report.metric_plots import plots_of
from conceptgauge.report.plots import CurvePlot, Dot, DotPlot, Line, Scale
from conceptgauge.scores.charts import Curves

pytestmark = pytest.mark.filterwarnings("error")


def legend_of(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def curves_of(values, lines=1):
    points = pd.DataFrame({"x": np.arange(len(values)), "y": values, "baseline": 0.25}, dtype=float)
    points = points.assign(low=np.nan, high=np.nan, baseline_low=np.nan, baseline_high=np.nan)
    own = [Line(f"_{place}", points, place) for place in range(lines)]
    return CurvePlot(name="c", title="C", x_axis="x", y_axis="y", lines=own)


def test_dots_stand_at_their_values_with_a_key_for_each_mark():
    _, dots, _ = plots_of(metric({"s": described("_wing")}), {})
    figure = figure_of(dots)
    [axes] = figure.axes
    _, intervals, discs = axes.collections
    assert [label.get_text() for label in axes.get_yticklabels()] == ["_wing", "beak"]
    assert discs.get_offsets().tolist() == list(map(list, zip([0.6, 0.3], axes.get_yticks(), strict=True)))
    assert intervals.get_segments()[0][:, 0] == pytest.approx([0.5, 0.7])
    assert discs.get_facecolors()[1].tolist() == [1, 1, 1, 1] != discs.get_facecolors()[0].tolist()
    assert legend_of(figure) == ["95% interval", "not beyond chance", "_wing", "_wing"]


def test_many_lines_share_one_band_of_chance():
    assert legend_of(figure_of(curves_of([1, 0], lines=2))) == ["_0", "_1", "chance"]
    assert legend_of(figure_of(curves_of([1, 0], lines=4)))[3:] == ["_3", "chance, over all lines"]


def test_a_curve_is_broken_where_it_is_undefined():
    table = pd.DataFrame({"concept": range(5), "iou": [1, 0.8, np.nan, 0.2, 0]})
    chart = Curves(x="concept", y="iou", x_axis="x", y_axis="y")
    page = page_of(report(metric({"s": outcome(table=table, charts=[chart])})))
    line = re.search(r'<path d="([^"]*)"[^>]*stroke: #0072b2; stroke-width: 1.2', page)[1]
    assert re.sub("[^ML]", "", line) == "MLML"


@pytest.mark.parametrize("values", [[0, 1], [0.9999991, 0.9999994], [-3, -3], [0], [], [np.nan, 4e9, -1]])
def test_a_scale_holds_its_values_and_has_a_few_ticks(values):
    scale = Scale.around(values)
    assert all(0 < scale.at(value) < 100 for value in values if not np.isnan(value))
    plot = curves_of(values)
    plot.lines[0].points["baseline"] = np.nan
    labels = [label.get_text() for label in figure_of(plot).axes[0].get_yticklabels()]
    assert 2 <= len(labels) == len(set(labels)) <= 6


def test_tick_labels_that_would_touch_are_thinned():
    table = concept_table(("a rather long name", "b")).assign(value=[-0.000021, 0.000021])[["concept", "value"]]
    [plot] = plots_of(metric({"s": outcome(table=table)}), {})
    labels = figure_of(plot).axes[0].get_xticklabels()
    assert [label.get_text() for label in labels] == ["-2e-05", "0", "2e-05"]


@pytest.mark.parametrize("rows", [1, 200])
def test_a_figure_grows_so_that_its_rows_keep_their_height(rows):
    figure = figure_of(DotPlot(name="d", title="D", axis="x " * 300, dots=[Dot("a", 1)] * rows))
    assert figure.get_figwidth() == pytest.approx(3.25)
    assert figure.axes[0].get_window_extent().height == pytest.approx(12 * rows, abs=1)


def test_a_figure_can_be_saved_under_the_users_own_settings():
    for plot in plots_of(metric({"s": described("$\\frac$")}), {}):
        file = io.StringIO()
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            figure_of(plot).savefig(file, format="svg")
        assert ">$\\frac$</text>" in file.getvalue()


def test_a_report_gives_plain_figures_that_follow_a_new_size():
    figures = report(metric({"s": replace(described("wing"), title="A title")})).figures()
    assert list(figures) == ["mine_curve", "mine_s", "mine_s_sharing"]
    figure = figures["mine_curve"]
    assert figure.get_label().startswith("A title: wing.")
    assert not any("A title" in text.get_text() for text in figure.findobj(Text))
    figure.axes[0].set_ylabel("large", fontsize=40)
    figure.set_size_inches(4, 4)
    figure.draw_without_rendering()
    assert figure.axes[0].get_tightbbox().x0 >= 0


def test_a_single_value_is_not_drawn():
    lone = outcome(charts=[])
    assert report(metric({"s": lone})).figures() == {}
    assert list(report(metric({"s": lone, "t": lone})).figures()) == ["mine"]


def test_pointing_at_a_cell_names_its_members():
    page = page_of(named_everywhere("<wing>"))
    assert re.search(r"<g><title>&lt;wing&gt;</title>\s*<text[^>]*>2</text>", page)


def test_the_figures_of_a_page_share_no_id_and_no_style_sheet():
    page = page_of(report(metric({"a": described("a"), "b": described("a")})))
    ids = re.findall(r' id="([^"]*)"', page)
    references = re.findall(r'(?:url\(|xlink:href=")#(\w+)', page)
    assert len(ids) == len(set(ids))
    assert set() < set(references) <= set(ids)
    assert page.count("<style") == 1


@pytest.mark.filterwarnings("ignore:No installed font")
def test_the_same_run_gives_the_same_bytes(tmp_path):
    exports = []
    for folder, size in ((tmp_path / "first", 10), (tmp_path / "second", 30)):
        with matplotlib.rc_context({"font.size": size, "pdf.fonttype": 3}):
            named_everywhere(CHINESE).export(folder)
        exports.append({file.relative_to(folder): file.read_bytes() for file in folder.rglob("*.*")})
    assert exports[0] == exports[1]
    documents = [content for file, content in exports[0].items() if file.suffix == ".pdf"]
    assert len(documents) == 5
    assert not any(b"/Type3" in content or b"CreationDate" in content for content in documents)
