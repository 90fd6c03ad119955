import shutil
import subprocess

import matplotlib
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from report.made import AWKWARD, CHINESE, concept_table, metric, named_everywhere, outcome, report, texts_in

from conceptgauge.report.figures.fonts import fonts_for
from conceptgauge.report.markup import latex, markdown
from conceptgauge.report.tables import table_of


def test_figures_keep_names_as_text_and_matplotlib_as_it_was(tmp_path):
    name = "_" + AWKWARD
    with matplotlib.rc_context({"text.usetex": True}):
        before = dict(matplotlib.rcParams.copy().find_all("^(?!backend$)"))
        named_everywhere(name).export(tmp_path)
        assert dict(matplotlib.rcParams.find_all("^(?!backend$)")) == before
    figures = sorted((tmp_path / "figures").glob("*.svg"))
    assert len(figures) == 3
    for figure in figures:
        assert name in texts_in(figure)
        assert figure.with_suffix(".pdf").read_bytes().startswith(b"%PDF")
    assert "0.500 to 0.700" in (tmp_path / "tables/scorecard.tex").read_text(encoding="utf-8")


def test_a_character_that_no_font_has_is_warned_about(tmp_path):
    name = "\U0003134a\U00013455"  # a rare Han character, and a hieroglyph's format sign
    if not fonts_for(name).missing:
        pytest.skip("the installed fonts cover even these")
    with pytest.warns(UserWarning, match="No installed font has"):
        report(metric({"s": outcome(table=concept_table((name, "a\x01b")))})).export(tmp_path)
    assert {name, "a b"} <= set(texts_in(tmp_path / "figures/mine_s.svg"))


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_chinese_can_be_read_back_from_a_pdf(tmp_path):
    if fonts_for(CHINESE).missing or not shutil.which("pdftotext"):
        pytest.skip("needs a Chinese font and pdftotext")
    report(metric({"s": outcome(table=concept_table((CHINESE, "b")))})).export(tmp_path)
    read = subprocess.run(["pdftotext", tmp_path / "figures/mine_s.pdf", "-"], capture_output=True, check=True)
    assert (CHINESE in read.stdout.decode(), read.stderr) == (True, b"")


def test_latex_table():
    frame = pd.DataFrame({"a_b": ["[x] 5% & $y^2$", "\\input{z}\n~#", "a---b"], "value": [-0.25, None, 1]})
    assert latex(table_of("t", frame)).splitlines()[1:] == [
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"a\_b & value \\",
        r"\midrule",
        r"{[}x{]} 5\% \& \$y\textasciicircum{}2\$ & $-$0.250 \\",
        r"\textbackslash{}input\{z\} \textasciitilde{}\# & -- \\",
        r"a-{}-{}-b & 1.000 \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_markdown_reads_back_as_the_same_plain_text():
    names = [AWKWARD, "*a* _b_ `c` ~~d~~", "[a](b) ![c](d)", "&amp;", "mean_iou", "a\\|b", CHINESE]
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(markdown(table_of("t", pd.DataFrame({"x": names}))))
    cells = [[(child.type, child.content) for child in token.children] for token in tokens if token.type == "inline"]
    assert cells == [[("text", name)] for name in ["x", *names]]
