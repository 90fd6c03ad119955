import re
import shutil
import subprocess

import matplotlib
import pytest
from markdown_it import MarkdownIt
from report.made import AWKWARD, CHINESE, concept_table, metric, named_everywhere, outcome, report, texts_in
from report.runs import dissection, reviews

from conceptgauge.report.figures.style import fonts_for
from conceptgauge.report.latex import latex_pages
from conceptgauge.report.markdown import markdown_table
from conceptgauge.report.paper_tables import PaperTable, RowGroup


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


def table_of(*rows, note=""):
    columns = ["a_b", "value"][: len(rows[0])]
    numeric = [column == "value" for column in columns]
    return PaperTable(name="t", columns=columns, numeric=numeric, groups=[RowGroup("", rows)], note=note)


def test_latex_table():
    [page] = latex_pages(table_of(["[x] 5% & $y^2$", "-0.250"], ["\\input{z}\n~#", "\u2013"], ["a---b", "1.000"]))
    assert page.splitlines()[3:-1] == [
        r"\toprule",
        r"a\_b & value \\",
        r"\midrule",
        r"{[}x{]} 5\% \& \$y\textasciicircum{}2\$ & $-$0.250 \\",
        r"\textbackslash{}input\{z\} \textasciitilde{}\# & -- \\",
        r"a-{}-{}-b & 1.000 \\",
        r"\bottomrule",
    ]


def test_a_tall_table_is_split_and_loses_no_row():
    pages = latex_pages(table_of(*([f"row{number}", "1"] for number in range(120)), note="A note."))
    assert re.findall(r"row(\d+)", "".join(pages)) == list(map(str, range(120)))
    assert [f"Part {place} of 3. A note." in page for place, page in enumerate(pages, 1)] == [True] * 3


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
    assert cells == [[("text", name)] for name in ["a_b", *names]]


def test_galleries_methods_and_references_are_exported(tmp_path):
    dissection().export(tmp_path, concepts=[31, "4-5"])
    titles = [text for text in texts_in(tmp_path / "galleries/examples_units.svg") if text.startswith("concept ")]
    assert titles == ["concept 31", "concept 4", "concept 5"]
    methods = (tmp_path / "methods.tex").read_text()
    assert "18 samples" in methods and "quantile: 0.97" in methods
    cited = {key for keys in re.findall(r"\\cite{(.*?)}", methods) for key in keys.split(",")}
    assert cited == set(re.findall(r"@\w+{(.*?),", (tmp_path / "references.bib").read_text())) != set()


def test_a_gallery_of_texts_shows_their_words(tmp_path):
    reviews().export(tmp_path, concepts="is bad")
    assert "bad" in texts_in(tmp_path / "galleries/examples_tokens.svg")
