"""The commands on the manual's page of checks, as they are written there."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import save_file
from typer.testing import CliRunner

import conceptgauge as cg
from conceptgauge.cli import app

PAGE = (Path(__file__).parents[1] / "docs/recipes.md").read_text(encoding="utf-8").partition("## A CI job")[2]
CI_JOB, AUDIT = (block.splitlines() for block in re.findall(r"^```sh\n(.*?)^```", PAGE, re.S | re.M))
CONFIG = """
cache = false
model = { source = "model.py:build", weights = "released.safetensors" }
data = { format = "table", path = "truth.csv", features = "x*", concepts = ["streaks", "veil"] }
concepts.signs = { kind = "units", layer = "0" }
metrics = [{ name = "concept_accuracy" }]
"""

pytestmark = pytest.mark.slow


def status(line):
    return CliRunner().invoke(app, shlex.split(line)[1:], catch_exceptions=False).exit_code


@pytest.fixture
def truth(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["x1", "x2"]).rename_axis("id")
    rows = rows.assign(streaks=rows["x1"] > 0, veil=rows["x2"] > 0, sex=["female", "male"] * 100)
    rows = rows.assign(
        location=["back"] * 150 + ["face"] * 50,
        diagnosis=np.where(rows.sum(axis=1, numeric_only=True) > 1, "melanoma", "nevus"),
    )
    rows.to_csv("truth.csv")
    return rows


def test_the_ci_job_fails_a_checkpoint_that_got_worse(truth):
    Path("model.py").write_text("from torch import nn\ndef build(): return nn.Sequential(nn.Linear(2, 2, bias=False))")
    Path("config.toml").write_text(CONFIG)
    save_file({"0.weight": 3 * torch.eye(2)}, "released.safetensors")
    save_file({"0.weight": 3 * torch.ones(2, 2).triu()}, "new.safetensors")
    assert status("conceptgauge run config.toml --subgroup sex --out runs/released") == 0
    assert [status(line) for line in CI_JOB] == [0, 1]
    assert status("conceptgauge check runs/released --against runs/new") == 0
    assert set(cg.Report.load("runs/released").subgroups["subgroup"]) == {"female", "male"}


def test_the_audit_names_the_site_that_is_served_worse(truth):
    predicted = truth[["streaks", "veil", "diagnosis"]]
    predicted.assign(veil=truth["veil"] & (truth["location"] == "back")).to_csv("predicted.csv")
    assert [status(line) for line in AUDIT] == [0]
    report = cg.Report.load("runs/audit")
    assert list(report) == ["concept_accuracy", "task_accuracy", "leakage"]
    assert "`location: face` is served worse" in report.conclusions["predicted"][2]
