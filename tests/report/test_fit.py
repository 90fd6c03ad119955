"""What is exported fits a paper: tables within their column, and figures' texts within the canvas and apart."""

import json
import re
import shutil
import subprocess
from itertools import combinations

import pytest
from report.made import AWKWARD, concept_table, described, gallery, metric, outcome, report
from report.runs import dissection, reviews
from toys import every_metric, net, squares

import conceptgauge as cg

pytestmark = pytest.mark.slow

FAULTS = "Overfull.*|Missing character.*|Float too large.*"
NAMES = {
    "English": "the colour of the upper part of the bird's left wing is blue",
    "one word": "has_upper_tail_color_iridescent_and_WWWWWWWW_striped_pattern",
    "Chinese": "鸟的左翼上部的颜色是带有金属光泽的蓝色和条纹" * 2 + "鸟的左翼上部的颜色是带有金属光泽",
}
# A text's box is as tall as its line, so the boxes of two lines may touch.
BOXES = """() => [...document.querySelectorAll("text")].map((text) => {
    const box = text.getBoundingClientRect(), canvas = text.closest("svg").getBoundingClientRect();
    const inset = Math.min(box.height, box.width) * 0.15;
    const isInside = box.left >= canvas.left && box.right <= canvas.right
        && box.top >= canvas.top && box.bottom <= canvas.bottom;
    const edges = [box.left + inset, box.top + inset, box.right - inset, box.bottom - inset];
    return [text.closest("div").id, text.textContent, isInside, ...edges];
})"""


@pytest.fixture(scope="module", params=NAMES)
def named(request, tmp_path_factory):
    """A run and a comparison of nine, with the name in every place and two names that differ in their middle."""
    name, folder = NAMES[request.param], tmp_path_factory.mktemp("named")
    assert len(name) == 60
    twins = [name[:30] + letter + name[31:] for letter in "XY"]
    mine = metric({name: described(name), "b": described(AWKWARD)}, id=name)
    other = metric({name: outcome(table=concept_table(twins))}, name="twins")
    run = report(mine, other, title=name, galleries=[gallery(name, name, name, rows=2, pictures=5)])
    run.export(folder / "run")
    cg.compare({f"{name[:-1]}{side}": run for side in range(9)}).export(folder / "nine")
    return folder, twins


@pytest.fixture(scope="module")
def built_in(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    concepts, metrics = every_metric()
    run = cg.evaluate(net(), squares(23), concepts=concepts, metrics=metrics, fit_data=squares(31, 1), progress=False)
    run.export(folder / "every")
    cg.compare({"old": run, "new": run}).export(folder / "compared")
    dissection().export(folder / "dissection")
    reviews().export(folder / "reviews")
    return folder


def compile_tables(folder, program, preamble=""):
    """The log of a two-column paper with each table and figure on a page of its own, and the methods."""
    if not shutil.which(program):
        pytest.skip(f"{program} is not on PATH")
    files = sorted(folder.rglob("*.tex"))
    assert len(files) > 5
    body = ""
    for file in files:
        export = file.relative_to(folder).parts[0]
        body += f"\\graphicspath{{{{{export}/}}}}\\input{{{file.relative_to(folder).as_posix()}}}\\clearpage\n"
    (folder / "paper.ltx").write_text(
        "\\documentclass[twocolumn]{article}\\usepackage{booktabs,tabularx,graphicx}"
        f"{preamble}\\begin{{document}}\n{body}\\end{{document}}\n",
        encoding="utf-8",
    )
    done = subprocess.run([program, "-interaction=nonstopmode", "paper.ltx"], cwd=folder, capture_output=True)
    log = (folder / "paper.log").read_text(errors="replace")
    assert done.returncode == 0, re.findall(r"^!.*\n.*", log, re.MULTILINE)
    return log


def test_the_built_in_metrics_tables_fit_the_page(built_in):
    assert re.findall(FAULTS, compile_tables(built_in, "pdflatex")) == []
    assert "table*" not in (built_in / "every/tables/scorecard.tex").read_text()


def test_tables_with_long_names_fit_the_page(named):
    folder, twins = named
    if not twins[0].isascii():
        log = compile_tables(folder, "xelatex", r"\usepackage{xeCJK}\setCJKmainfont{Noto Sans CJK SC}")
    else:
        log = compile_tables(folder, "pdflatex")
    assert re.findall(FAULTS, log) == []


def texts_of_figures(browser, folder):
    """By file: each text, whether it is inside the figure, and its box. One page holds all, since loading is slow."""
    files = sorted(folder.rglob("*.svg"))
    drawn = [re.sub("<image.*?>", "", file.read_text(encoding="utf-8")) for file in files]
    texts = {file: [] for file in files}
    with browser.new_page() as page:
        page.set_content("".join(f'<div id="{place}">{svg}</div>' for place, svg in enumerate(drawn)))
        for place, *text in json.loads(page.evaluate(f"() => JSON.stringify(({BOXES})())")):
            texts[files[int(place)]].append(text)
    assert len(files) > 5 and all(texts.values())
    return texts


def faults_of(figures):
    faults = []
    for figure, boxes in figures.items():
        faults += [(figure.name, "outside", text) for text, is_inside, *_ in boxes if not is_inside]
        for (first, _, *one), (second, _, *other) in combinations(boxes, 2):
            if one[0] < other[2] and other[0] < one[2] and one[1] < other[3] and other[1] < one[3]:
                faults.append((figure.name, first, second))
    return faults


def test_the_built_in_metrics_figures_keep_their_texts_inside_and_apart(browser, built_in):
    assert faults_of(texts_of_figures(browser, built_in)) == []


def test_figures_keep_long_names_whole_inside_and_apart(browser, named):
    folder, twins = named
    figures = texts_of_figures(browser, folder)
    assert faults_of(figures) == []
    written = "".join(text for text, *_ in figures[next((folder / "run/figures").glob("twins*.svg"))])
    assert [twin.replace(" ", "") in written.replace(" ", "") for twin in twins] == [True, True]
