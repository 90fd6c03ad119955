"""What a release wrote must open in every later one. The samples in version*/ are never written again."""

import json
from pathlib import Path

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from toys import exposed, linear

import conceptgauge as cg

SAMPLE = Path(__file__).with_name("version1") / "run"
ROWS = torch.tensor([[3.0, 0, 1], [0, 2, 1], [1, 1, 4], [2, 5, 0], [4, 1, 1], [0, 1, 3]])


def request():
    model = exposed(linear([[1.0, -1, 0], [-1, 1, 0.5]]))
    change = cg.Perturbation("edit", function=lambda row: row.flip(0))
    return {
        "model": model,
        "data": cg.Data(ROWS, labels=[0, 1, 1, 1, 0, 1]),
        "metrics": [cg.Robustness(perturbation=change)],
    }


def test_a_version_1_run_opens_whole_and_saves_again(tmp_path):
    report = cg.Report.load(SAMPLE)
    stored = json.loads((SAMPLE / "report.json").read_text())
    assert stored["schema_version"] == 1
    assert [result.value for result in report.results] == [result["value"] for result in stored["results"]]
    assert report["robustness"].table["set"].tolist() == list(stored["concepts"])
    report.save(tmp_path / "again")
    assert cg.Report.load(tmp_path / "again").results == report.results
    assert cg.Report.load(tmp_path / "again")._repr_html_() == report._repr_html_()
    for file in stored["concepts"].values():
        assert (tmp_path / "again" / file).read_bytes() == (SAMPLE / file).read_bytes()


def test_a_version_2_run_opens_whole_and_saves_again(tmp_path):
    folder = Path(__file__).with_name("version2") / "run"
    report = cg.Report.load(folder)
    headline = report["size"]["size/wing"]
    assert (headline.value, headline.concept, headline.verdict) == (0.6, "wing", "better than chance")
    description = report["size"].descriptions["parts"]
    assert (description.title, description.fold_exhibits) == ("Concept size", False)
    assert (description.legend, description.rank_by) == ({"point": "peak"}, {"curve": "output"})
    assert report["guessed"].descriptions[""].charts is None
    plots = [(plot.kind, plot.name) for plot in report._document().plots]
    assert plots == [
        ("curves", "size_curve"),
        ("dots", "size_parts"),
        ("grid", "size_parts_sharing"),
        ("dots", "guessed"),
    ]

    report.save(tmp_path)
    again = cg.Report.load(tmp_path)
    assert (again.results, again._repr_html_()) == (report.results, report._repr_html_())
    for file in ("pictures.json", "tables/size.csv", "tables/size_sharing.csv"):
        assert (tmp_path / file).read_bytes() == (folder / file).read_bytes()


def test_a_version_2_run_with_rivals_opens_with_its_conclusion():
    report = cg.Report.load(Path(__file__).with_name("version2") / "rivals")
    result = report["fidelity"]["overlap"]
    assert (result.best, result.untrained, result.rival.name, result.rival.interval) == (1, 0.3, "sampled", (-1, 1))
    keeps, _, _, step = report.conclusions["set"]
    assert "65%" in keeps and "21 classes" in step


def test_version_1_pictures_open():
    folder = SAMPLE.with_name("pictures")
    (gallery,) = json.loads((folder / "pictures.json").read_text())
    assert next(iter(gallery["rows"].values()))[0]["jpeg"] in cg.Report.load(folder)._repr_html_()


@pytest.mark.parametrize("method", ["nmf", "pca", "kmeans", "completeness", "random"])
def test_version_1_concepts_score_as_they_did(method):
    found = cg.evaluate(**request(), concepts={method: cg.Saved(SAMPLE / f"concepts/{method}.safetensors")})
    expected = cg.Report.load(SAMPLE)["robustness"][method, "similarity"]
    assert found["robustness"]["similarity"].value == pytest.approx(expected.value, abs=1e-5)


def test_concepts_from_a_newer_release_are_refused(tmp_path):
    with safe_open(SAMPLE / "concepts/nmf.safetensors", "pt") as file:
        header = json.loads(file.metadata()["conceptgauge"]) | {"format_version": 2}
        save_file(
            {"vectors": file.get_tensor("vectors")}, tmp_path / "new.safetensors", {"conceptgauge": json.dumps(header)}
        )
    with pytest.raises(cg.InputError, match="format version 2. Upgrade"):
        cg.evaluate(**request(), concepts=cg.Saved(tmp_path / "new.safetensors"))
