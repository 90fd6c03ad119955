import json
import random
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

import conceptgauge as cg
from conceptgauge.cli import app
from conceptgauge.demo import network, pipeline, repair
from conceptgauge.demo.findings import CHECKS, findings
from conceptgauge.demo.models import FAULTY, SOUND, Laboratory
from conceptgauge.scores.metric_results import MetricResults

WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(["torchvision", "timm", "transformers", "pycocotools", "fastapi", "uvicorn"]))
from conceptgauge.cli import main
main()
"""


def test_the_default_folder_is_numbered_if_taken(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pipeline, "run_demo", lambda out, **_: out.mkdir())
    for name in ("conceptgauge-demo", "conceptgauge-demo-2", "conceptgauge-demo-3"):
        assert name in CliRunner().invoke(app, ["demo"]).stdout
        assert (tmp_path / name).is_dir()


def test_a_folder_in_use_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert isinstance(CliRunner().invoke(app, ["demo", "--out", str(tmp_path)]).exception, cg.InputError)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_training_follows_its_seed_and_leaves_the_global_generators_alone(monkeypatch):
    def states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()  # noqa: NPY002

    monkeypatch.setattr(network, "_STEPS", 10)
    before = states()
    first, again, other = (network.train(cg.demo.creatures(20), seed=seed).bottleneck.weight for seed in (0, 0, 1))
    assert states() == before
    assert torch.equal(first, again) and not torch.equal(first, other)


@pytest.mark.parametrize(
    ("value", "reach", "meant", "other"),
    [
        (0.8, 0.01, "caught", "also worse"),
        (0.2, 0.01, "missed", ""),
        (0.6, 0.2, "missed", ""),
        (0.53, 0, "missed", ""),
    ],
)
def test_a_verdict_needs_a_clear_gap_in_the_right_direction(value, reach, meant, other):
    def report(value):
        interval = (value - reach, value + reach)
        result = cg.Result(score="", value=value, interval=interval, baseline=0, n=9, better="lower", meaning="")
        return {check.id: MetricResults((replace(result, score=check.score),), pd.DataFrame()) for check in CHECKS}

    rows = findings(
        {SOUND.name: [report(0.49), report(0.5), report(0.51)]} | {recipe.name: [report(value)] for recipe in FAULTY}
    )
    (redundancy,) = (row for check, row in rows.items() if check.id == "redundancy")
    assert (redundancy["collapsed"].verdict, redundancy["shortcut"].verdict) == (meant, other)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The folder and the summary of the real command, at seed 0 and without any optional package."""
    out = tmp_path_factory.mktemp("demo") / "out"
    done = subprocess.run([sys.executable, "-c", WITHOUT_EXTRAS, "demo", "--out", out], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return out, done.stdout


def saved_reports(folder):
    sound = [cg.Report.load(folder / name) for name in ("", "retrained_1", "retrained_2")]
    return {SOUND.name: sound} | {recipe.name: [cg.Report.load(folder / recipe.name)] for recipe in FAULTY}


@pytest.mark.slow
def test_the_folder_is_a_run_with_all_seven_dimensions(demo):
    folder, summary = demo
    results = json.loads((folder / "report.json").read_text())["results"]
    assert {result["dimension"] for result in results if result["value"] is not None} == set(range(1, 8))
    assert all(result["conventions"]["simulated"] for result in results if result["dimension"] == 7)
    assert all((folder / "tables" / f"{result['id']}.csv").is_file() for result in results)
    assert summary.count("CAUGHT") == 3 and "simulated" in summary


@pytest.mark.slow
def test_every_result_has_an_interval_and_a_baseline_or_says_why_not(demo):
    for report, *_ in saved_reports(demo[0]).values():
        for result in report.results:
            assert (result.interval and result.baseline is not None) or result.reason, result


@pytest.mark.slow
def test_the_page_shows_the_findings_and_its_links_lead_somewhere(demo, browser):
    folder, page, trouble = demo[0], browser.new_page(), []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.goto((folder / "report.html").as_uri())
    rows = findings(saved_reports(folder))
    expected = [f"{row[check.meant_for].result.value:.3f}" for check, row in rows.items() if check.meant_for]
    assert page.locator("#overview .framed .value").all_inner_texts() == expected
    links = re.findall(r'href="([^#"]+\.html)"', page.content())
    assert len(links) == 5 and all((folder / link).is_file() for link in links)
    assert not trouble


@pytest.mark.slow
def test_erasing_the_water_mends_the_shortcut_model(demo):
    audit = cg.Report.load(demo[0] / repair.FOLDER)
    assert repair.story(audit) in demo[1]
    assert audit["erasure"]["performance_change/water"].value > 0
    assert audit["erasure"]["gap_removed/water"].interval[0] > 0
    assert audit["erasure"]["readable/water"].verdict == "within chance"


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_each_fault_moves_its_own_metric_and_not_those_of_the_others(seed, request):
    if seed == 0:
        reports = saved_reports(request.getfixturevalue("demo")[0])
    else:
        laboratory = Laboratory(seed)
        reports = {recipe.name: [laboratory.evaluate(recipe, laboratory.train(recipe))] for recipe in (SOUND, *FAULTY)}
        reports[SOUND.name] += [laboratory.evaluate(SOUND, laboratory.train(SOUND, again)) for again in (1, 2)]
    (overlap,) = (row for check, row in findings(reports).items() if check.id == "unit_iou")
    assert not overlap["shortcut"].verdict and not overlap["incomplete"].verdict
    meant = {check: row for check, row in findings(reports).items() if check.meant_for}
    assert {check.meant_for for check in meant} == {recipe.name for recipe in FAULTY}
    for check, row in meant.items():
        assert {name: finding.verdict for name, finding in row.items() if finding.verdict} == {
            check.meant_for: "caught"
        }
