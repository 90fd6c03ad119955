"""The example outside the package: a fitted concept kind and a two-pass metric with gradients."""

import ast
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from toys import assert_same, inputs_of

import conceptgauge as cg

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
LOCAL_RENDEZVOUS = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
EXTENSION = runpy.run_path(str(EXAMPLES / "extension.py"))


def plain_total(case):
    with case.opened() as (_, encoder):
        vectors = encoder.coder.vectors
    net = case.model.source
    maps = net.early(inputs_of(case.data)).detach().requires_grad_()
    outputs = net.classifier(net.bottleneck(net.late(maps).mean((2, 3))))
    top = outputs.abs() / 2 if case.model.task == "binary" else outputs.amax(1)
    (gradients,) = torch.autograd.grad(top.sum(), maps)
    scores = maps.mean((2, 3)) @ vectors.T
    return {"total": ((scores - scores.mean(0)) * (gradients.sum((2, 3)) @ vectors.T)).sum(1).mean().item()}


def run_config(out, *launcher):
    command = [sys.executable, *launcher, "-m", "conceptgauge", "run", EXAMPLES / "extension.toml", "--out", out]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert finished.returncode == 0, finished.stderr
    return cg.Report.load(out)


def test_it_imports_only_what_is_public():
    imports = [node for node in ast.walk(ast.parse((EXAMPLES / "extension.py").read_text())) if hasattr(node, "names")]
    ours = [ast.unparse(node) for node in imports if "conceptgauge" in ast.unparse(node)]
    assert ours == ["import conceptgauge as cg", "from conceptgauge import core"]


def test_it_passes_the_harness_under_every_task():
    reports = cg.testing.check_metric(
        EXTENSION["Contribution"](), concepts=EXTENSION["Exemplars"]("early"), reference=plain_total
    )
    assert list(reports) == ["classification", "binary", "multilabel", "regression"]


def test_built_in_metrics_refit_its_concepts_and_a_run_saves_them(tmp_path):
    case = cg.testing.toy_case(concepts=EXTENSION["Exemplars"]("early"))
    report = case.evaluate(cg.Robustness(perturbation="refit"), cg.Completeness())
    assert report["robustness"]["similarity"].value < 1
    assert "matching" in report["robustness"]["similarity"].conventions
    report.save(tmp_path / "run")
    saved = cg.testing.toy_case(concepts=cg.Saved(tmp_path / "run/concepts/early.safetensors"))
    assert saved.evaluate(cg.Completeness()).results[0].value == report["completeness"]["completeness"].value


@pytest.mark.slow
def test_it_runs_from_a_config_and_under_torchrun(tmp_path):
    alone = run_config(tmp_path / "alone")
    assert_same(
        alone, run_config(tmp_path / "two", "-m", "torch.distributed.run", *LOCAL_RENDEZVOUS, "--nproc-per-node=2")
    )
    page = (tmp_path / "alone/report.html").read_text(encoding="utf-8")
    assert "Contribution to the top output" in page and "change in the output" in page
