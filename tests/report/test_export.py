import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from report.made import (
    AWKWARD,
    CHINESE,
    concept_table,
    described,
    mean_of,
    metric,
    named_everywhere,
    outcome,
    report,
    result,
    texts_in,
)
from report.runs import dissection, reviews

import conceptgauge as cg
from conceptgauge.engine import subgroups
from conceptgauge.report.figures.style import fonts_for
from conceptgauge.report.latex import latex_pages
from conceptgauge.report.literature import PHRASES
from conceptgauge.report.markdown import markdown_prose, markdown_table
from conceptgauge.report.methods import methods_of
from conceptgauge.report.paper_tables import PaperTable, RowGroup, paper_tables
from conceptgauge.scores.result import Rival


def test_figures_keep_names_as_text_and_matplotlib_as_it_was(tmp_path):
    name = "_" + AWKWARD
    with matplotlib.rc_context({"text.usetex": True}):
        before = dict(matplotlib.rcParams.copy().find_all("^(?!backend$)"))
        named_everywhere(name).export(tmp_path)
        assert dict(matplotlib.rcParams.find_all("^(?!backend$)")) == before
    figures = sorted((tmp_path / "figures").glob("*.svg"))
    assert len(figures) == 3
    for figure in figures:
        assert "".join(name.split()) in "".join("".join(texts_in(figure)).split())
        assert figure.with_suffix(".pdf").read_bytes().startswith(b"%PDF")
    assert "0.500 to 0.700" in (tmp_path / "tables/scorecard.tex").read_text(encoding="utf-8")


def test_a_character_that_no_font_has_is_warned_about(tmp_path):
    name = "\U0003134a\U00013455"  # a rare Han character, and a hieroglyph's format sign
    if not fonts_for(name)[1]:
        pytest.skip("the installed fonts cover even these")
    with pytest.warns(UserWarning, match="No installed font has"):
        report(metric({"s": outcome(table=concept_table((name, "a\x01b")))})).export(tmp_path)
    assert {name, "a b"} <= set(texts_in(tmp_path / "figures/mine_s.svg"))


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [CHINESE, "한국어 and 鸟的左翼", "(größe) \\ 5% $x$", "крыло"])
def test_a_name_can_be_read_back_from_a_pdf_whose_fonts_are_embedded(tmp_path, name):
    if fonts_for(name)[1] or not shutil.which("pdftotext"):
        pytest.skip("needs a Chinese font and pdftotext")
    report(metric({"s": outcome(table=concept_table((name, "b")))})).export(tmp_path)
    figure = tmp_path / "figures/mine_s.pdf"
    read = subprocess.run(["pdftotext", figure, "-"], capture_output=True, check=True)
    assert (name in read.stdout.decode(), read.stderr) == (True, b"")
    fonts = subprocess.run(["pdffonts", figure], capture_output=True, text=True, check=True).stdout.splitlines()[2:]
    assert {tuple(font.split()[1:5]) for font in fonts} == {("CID", "TrueType", "Identity-H", "yes")}


def table_of(*rows, notes=()):
    columns = ["a_b", "value"][: len(rows[0])]
    numeric = [column == "value" for column in columns]
    groups = [RowGroup("", rows)]
    return PaperTable(name="t", caption="5% off.", columns=columns, numeric=numeric, groups=groups, notes=notes)


def test_latex_table():
    rows = ["[x] 5% & $y^2$", "-0.250"], ["\\input{z}\n~#", "\u2013"], ["a---b", "1.000"]
    [page] = latex_pages(table_of(*rows), "t")
    assert page.splitlines()[:2] == [r"\begin{table}[tp]\centering\sloppy", r"\caption{5\% off.}\label{tab:t}"]
    assert [line.removesuffix(r" \\ \addlinespace[2pt]") for line in page.splitlines()[5:-2]] == [
        r"\toprule",
        r"a\_b & value",
        r"\midrule",
        r"{[}x{]} 5\% \& \$y\textasciicircum{}2\$ & $-$0.250",
        r"\textbackslash{}input\{z\} \textasciitilde{}\# & --",
        r"a-{}-{}-b & 1.000",
        r"\bottomrule",
    ]


def test_a_tall_table_is_split_and_loses_no_row_or_note():
    pages = latex_pages(table_of(*([f"row{number}", "1"] for number in range(90)), notes=["A note."]), "t")
    assert re.findall(r"row(\d+)", "".join(pages)) == list(map(str, range(90)))
    assert [f"Part {place} of 3." in page for place, page in enumerate(pages, 1)] == [True] * 3
    assert re.findall(r"label{(.*)}", "".join(pages)) == ["tab:t", "tab:t.part2", "tab:t.part3"]
    assert "A note." in pages[-1]


def printed(run):
    """Its tables by name, and its methods, as Markdown."""
    document = run._document()
    tables = {table.name: markdown_table(table) for table in paper_tables(document)}
    return tables, markdown_prose(methods_of(document))


def test_the_scorecard_has_a_row_in_words_with_chances_band_and_the_rival():
    rival = Rival(name="pca", value=0.45, difference=0.15, interval=(0.05, 0.25), verdict="better")
    lead = result("mean_iou", baseline_interval=(0.1, 0.3), rival=rival, untrained=0.3, best=1.0)
    tables, methods = printed(report(metric({"s": outcome(lead, title="Overlap")})))
    assert tables["scorecard"].splitlines()[2:] == [
        "| Metric | Value (95% interval) | Chance (95% band) | Verdict |",
        "| --- | ---: | ---: | --- |",
        "| Overlap: mean IoU\u00a0\u2191 | 0.600 (0.500 to 0.700) | 0.200 (0.100 to 0.300) | better than chance |",
        "| *Against the rivals: better. Strongest: principal components, 0.450; difference 0.150 (0.050 to 0.250). "
        "Untrained model: 0.300. Best possible: 1.* |  |  |  |",
    ]
    assert "cheap rivals" in methods and "random weights [@adebayo2018sanity]" in methods


def test_a_column_without_values_is_left_out():
    lead = result("total_index/4", concept="4", interval=None, baseline=None, better="neither")
    tables, _ = printed(report(metric({"s": outcome(lead)})))
    assert tables["scorecard"].splitlines()[2::2] == ["| Metric | Value |", "| mine: total index, concept 4 | 0.600 |"]


def test_caveats_travel_with_every_table_figure_and_the_methods():
    run = report(metric({"s": replace(described("wing"), warnings=["May be luck."])}), warnings=("Few samples.",))
    tables, methods = printed(run)
    del tables["settings"]
    captions = [figure.get_label() for figure in run.figures().values()]
    assert len(tables) > 4 and len(captions) == 3
    assert all("May be luck." in text and "Few samples." in text for text in (*tables.values(), *captions, methods))


def test_the_methods_are_prose_about_the_data_and_the_concepts():
    data = {"samples": 120, "size": [224, 200], "resize": "stretch", "filter": "bicubic", "path": "private"}
    sets = {name: {"kind": "discovered", "method": "nmf", "layer": "l4", "count": len(name)} for name in ("ab", "abc")}
    config = {"data": data, "fit_data": {"samples": 80, "share": 0.4}, "concepts": sets}
    lead = mean_of(np.arange(9.0))
    conventions = {"decoder": "linear", "odd": 3}
    metrics = [metric({"ab": outcome(lead, conventions=conventions, title=name)}, name) for name in ("One", "Two")]
    tables, methods = printed(report(*metrics, config=config))
    assert methods.splitlines()[1:8] == [
        "All fitting was done on 80 images that were set apart at random from the 200 in all.",
        "Images were stretched to 224 by 200 pixels with a bicubic filter.",
        "The concept sets ab and abc have 2 and 3 concepts at the layer l4, found by non-negative matrix factorisation "
        "(NMF) of the activations, or by semi-NMF if some are negative [@fel2023craft; @ding2010convex].",
        "",
        "With One we measured a mean.",
        "With Two we measured a mean.",
        "For One and Two, the layer was rebuilt from the concepts by least squares.",
    ]
    assert "from 300 bootstrap resamples" in methods and "private" not in methods
    assert "| Odd | 3 |" in tables["settings"]


def test_what_compared_runs_share_is_said_once():
    sets = {"concepts": {"s": {"kind": "units", "layer": "l4", "count": 3}}}
    runs = {name: report(metric({"s": outcome()}), title=name.upper(), config=sets) for name in ("old", "new")}
    methods = printed(cg.compare(runs))[1]
    assert "For old, we evaluated OLD" in methods and "For new, we evaluated NEW" in methods
    assert methods.count("has 3 units") == methods.count("The concept set s has 3 units") == 1


def test_each_chance_level_that_the_methods_spell_out_is_one_that_a_metric_states():
    source = "".join(file.read_text(encoding="utf-8") for file in Path(cg.__file__).parent.rglob("*.py"))
    levels = [key.removeprefix("baseline=") for key in PHRASES["conventions"] if key.startswith("baseline=")]
    assert len(levels) > 3 and [level for level in levels if f'"{level}"' not in source] == []


def test_the_methods_say_how_subgroups_were_scored_and_tested():
    truth = pd.DataFrame({"id": range(40), "wing": [0, 1] * 20, "sex": ["f"] * 20 + ["m"] * 20, "site": [*"aabb"] * 10})
    predicted = pd.DataFrame({"id": range(40), "wing": [0, 1, 1, 1] * 10})

    def methods_with(**options):
        return printed(cg.evaluate_tables(predicted, truth, **options))[1]

    tested, untested = (methods_with(subgroups=["sex", "site"], intervals=own) for own in (True, False))
    scored = "For Concept accuracy, we also scored the subgroups by sex and site,"
    assert scored in tested and scored in untested
    assert f"at least {subgroups._FEWEST_SAMPLES} samples" in tested
    assert f"shuffled {subgroups._SHUFFLES} times" in tested and f"at most {subgroups._ALPHA:.0%}" in tested
    assert "Westfall" in tested and "Westfall" not in untested
    assert "subgroup" not in methods_with()


def test_one_finding_is_counted_once():
    values = np.random.default_rng(0).normal(1, 1, 50)
    leads = {"first": mean_of(values), "again": mean_of(values), "other": mean_of(values[::-1])}
    run = report(*(metric({"s": outcome(lead)}, name) for name, lead in leads.items()))
    verdicts = [section.rows[0].entries[0].verdict.text for section in run._document().sections]
    assert verdicts == ["better than chance", "same finding as first", "better than chance"]


def test_rows_that_are_left_out_are_named_in_print(tmp_path):
    table = concept_table([f"c{number}" for number in range(500)])
    report(metric({"s": outcome(table=table)})).export(tmp_path)
    printed = [line for line in (tmp_path / "tables/mine.tex").read_text().splitlines() if not line.startswith("%")]
    assert "of 500" in "".join(printed)
    assert len((tmp_path / "tables/mine.csv").read_text().splitlines()) == 501


def test_markdown_reads_back_as_the_same_plain_text():
    names = [AWKWARD, "*a* _b_ `c` ~~d~~", "[a](b) ![c](d)", "&amp;", "mean_iou", "a\\|b", CHINESE]
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(markdown_table(table_of(*zip(names))))
    cells = [[(child.type, child.content) for child in token.children] for token in tokens if token.type == "inline"]
    assert cells == [[("text", name)] for name in ["Table: 5% off.", "a_b", *names]]


def test_galleries_methods_and_references_are_exported(tmp_path):
    dissection().export(tmp_path, concepts=[31, "4-5"])
    titles = [text for text in texts_in(tmp_path / "galleries/examples_units.svg") if text.startswith("unit ")]
    assert titles == ["unit 31", "unit 4", "unit 5"]
    methods = (tmp_path / "methods.tex").read_text()
    assert "18 samples" in methods and "above the 0.97 quantile" in methods
    cited = {key for keys in re.findall(r"\\cite{(.*?)}", methods) for key in keys.split(",")}
    assert cited == set(re.findall(r"@\w+{(.*?),", (tmp_path / "references.bib").read_text())) != set()


def test_a_gallery_of_texts_shows_their_words(tmp_path):
    reviews().export(tmp_path, concepts="is bad")
    assert "bad" in texts_in(tmp_path / "galleries/examples_tokens.svg")
