"""The manual's code runs, its links lead somewhere, and its reference is current."""

import ast
import inspect
import re
import runpy
from pathlib import Path

import pytest

import conceptgauge as cg
from conceptgauge.planning.catalogue import METRICS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCKS = {
    f"{page.name} {number}": code
    for page in PAGES
    for number, code in enumerate(
        re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M), 1
    )
}
DIMENSIONS = ("accuracy", "localisation", "redundancy", "influence", "neurons", "robustness")
REAL_DATA = r"# needs: (CUB|COCO|folders of|CEBaB|UD English)"
NEEDY = [name for name, code in BLOCKS.items() if code.startswith("# needs:")]


@pytest.mark.parametrize("name", [name for name in BLOCKS if name not in NEEDY])
def test_self_contained_blocks_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "conceptgauge" in BLOCKS[name]
    exec(BLOCKS[name], {"__name__": "__main__"})  # the blocks hold their own assertions


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.M)
            names = re.findall(r"^::: (.*)", path.read_text(encoding="utf-8"), re.M)
            assert anchor in names + [
                re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


def test_the_manual_stays_short():
    """Its prose, with the tables and the changelog, and without the code and the generated pages."""
    pages = [page for page in PAGES[2:] if page.name not in ("reference.md", "api.md")]
    prose = re.sub(r"(?ms)^```.*?^```", "", "\n".join(page.read_text(encoding="utf-8") for page in pages))
    assert sum(bool(re.search(r"\w", word)) for word in prose.split()) < 25_000


@pytest.mark.parametrize("name", METRICS)
def test_each_metric_has_one_section_on_its_dimensions_page(name):
    found = [page.stem for page in PAGES[3:] if re.search(rf"(?m)^#+ .*`{name}`", page.read_text(encoding="utf-8"))]
    assert sorted(found) == sorted([DIMENSIONS[METRICS[name].dimension - 1], "reference"])


def test_the_api_page_shows_every_name_of_core():
    shown = re.findall(
        r"^::: conceptgauge(?:\.core)?\.(\w+)$", (ROOT / "docs/api.md").read_text(encoding="utf-8"), re.M
    )
    assert set(cg.core.__all__) <= set(shown)


def test_the_reference_is_current():
    written = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    assert written == runpy.run_path(str(ROOT / "docs/make_reference.py"))["reference"](), "run docs/make_reference.py"


@pytest.fixture
def photographs(shared_data, tmp_path, monkeypatch):
    """A working folder with the files that the manual's examples name, and the objects that they assume."""
    birds, scenes = shared_data / "cub/CUB_200_2011", shared_data / "coco_panoptic"
    for target in (
        birds,
        birds.parent / "attributes.txt",
        scenes / "annotations",
        scenes / "val2017",
        shared_data / "zebra",
        shared_data / "cebab",
        shared_data / "ud_ewt",
        shared_data.parent / "cases/sae/sae",
    ):
        (tmp_path / target.name).symlink_to(target)
    (tmp_path / "prototypes.safetensors").symlink_to(shared_data.parent / "cases/parts/prototypes.safetensors")
    monkeypatch.chdir(tmp_path)
    evaluate = cg.evaluate

    def on_fewer_samples(model, data, *, fit_data=None, **options):
        data, fit_data = (each and each.select(slice(None, None, 4)) for each in (data, fit_data))
        return evaluate(model, data, fit_data=fit_data, **options)

    monkeypatch.setattr(cg, "evaluate", on_fewer_samples, raising=False)
    return {"model": runpy.run_path(str(shared_data.parent / "cases/shapley/model.py"))["build"]()}


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in NEEDY if re.match(REAL_DATA, BLOCKS[name])])
def test_blocks_on_real_data_run(name, photographs, capsys):
    exec(BLOCKS[name], photographs)
    assert re.search(r"\d\.\d{3}", capsys.readouterr().out)


@pytest.mark.parametrize("name", NEEDY)
def test_blocks_that_need_files_use_real_names_and_options(name):
    calls = [node for node in ast.walk(ast.parse(BLOCKS[name])) if isinstance(node, ast.Call)]
    own = [call for call in calls if re.fullmatch(r"cg(\.\w+)+", ast.unparse(call.func))]
    assert own
    for call in own:
        signature = inspect.signature(eval(ast.unparse(call.func)))
        signature.bind(*call.args, **{keyword.arg: None for keyword in call.keywords})
