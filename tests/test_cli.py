import json
import subprocess
import sys
import tomllib

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import conceptgauge as cg
from conceptgauge.cli import main

MODEL = """
from collections import OrderedDict
from torch import nn

def build(width=4):
    head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 2))
    return nn.Sequential(OrderedDict(layer4=nn.Conv2d(3, width, 3), head=head))
"""
TABLE_MODEL = """
import torch
from torch import nn

def build():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(2, 6), nn.ReLU(), nn.Linear(6, 2))
"""
CONFIG = """
[model]
source = "model.py:build"
normalize = { mean = [0.5], std = [0.5] }

[data]
format = "folder"
path = "images"
size = [8, 12]

[fit_data]
path = "more"

[concepts.pca]
kind = "discovered"
layer = "layer4"
method = "pca"
count = 2

[[metrics]]
name = "fidelity"
"""


@pytest.fixture
def command(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["conceptgauge", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def project(tmp_path):
    random = np.random.default_rng(0)
    for folder in ("images/cat", "images/dog", "more/cat", "more/dog"):
        (tmp_path / folder).mkdir(parents=True)
        for number in range(3):
            Image.fromarray(random.integers(0, 256, (10, 14, 3), dtype=np.uint8)).save(
                tmp_path / folder / f"{number}.png"
            )
    (tmp_path / "model.py").write_text(MODEL)
    (tmp_path / "config.toml").write_text(CONFIG)
    return tmp_path


def test_run_writes_the_run_folder(command, project):
    status, out, _ = command("run", project / "config.toml", "--out", project / "run")
    assert status == 0 and "agreement" in out
    record = json.loads((project / "run/report.json").read_text(), parse_constant=pytest.fail)
    assert record["schema_version"] == 2 and record["seed"] == 0 and "torch" in record["versions"]
    assert record["config"]["fit_data"] | {"path": ""} == record["config"]["data"] | {"path": ""}
    assert record["config"]["metrics"][0]["decoder"] == "linear"
    assert len(set(record["fingerprints"].values())) == 3
    fields = {
        "id",
        "set",
        "score",
        "metric",
        "dimension",
        "value",
        "interval",
        "baseline",
        "n",
        "warnings",
        "better",
        "conventions",
    }
    assert fields <= set(record["results"][0])
    assert (project / "run/tables/fidelity.csv").read_text().startswith("set,agreement,")
    assert (project / "run/report.html").is_file()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_configs_from_windows_editors(command, project, encoding):
    (project / "config.toml").write_bytes(("# größe\n" + CONFIG).replace("\n", "\r\n").encode(encoding))
    assert command("run", project / "config.toml", "--out", project / "run")[0] == 0


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('layer = "layer4"', 'layer = "layer5"', "no layer 'layer5'. Did you mean 'layer4'?"),
        ("count", "cuont", "[concepts.pca]: Discovered: unknown key 'cuont'. Did you mean 'count'?"),
        ("count = 2", 'count = "two"', "count should be a valid integer"),
        ("[model]", "sede = 1\n[model]", "unknown key 'sede'. Did you mean 'seed'?"),
        ("[model]", 'device = "tpu"\n[model]', "The device 'tpu' cannot be used"),
        ("size", "szie", "[data]: unknown key 'szie'. Did you mean 'size'?"),
        ("[8, 12]", "[8, 0]", "size"),
        ("[8, 12]", "2", "The model failed on a trial batch"),
        ('"images"', '"pictures"', "pictures does not exist"),
        ('"images"', '"C:\\data"', "Windows paths"),
        ('"folder"', '"foldr"', "Did you mean 'folder'?"),
        ("model.py:build", "model.py:biuld", "Did you mean 'build'?"),
        ("model.py:build", "resnet18", "'timm:NAME', 'hf:NAME' or 'file.py:function'"),
        ("model.py:build", "timm:no_such_model", "Could not build the model"),
        ("mean = [0.5]", "mean = [0.5, 0.5]", "2 means"),
        ('"fidelity"', '"fidelty"', "Did you mean 'fidelity'?"),
        ('"fidelity"', '"unit_iou"', "unit_iou needs what the data lacks, masks"),
        ('"fidelity"', '"part_distance"', "lacks, landmarks"),
        ('"fidelity"', '"fidelity"\nconcepts = ["pac"]', "unknown concept set 'pac'"),
        ('"fidelity"', '"fidelity"\n[[metrics]]\nname = "fidelity"', "its own `id`"),
        ('"fidelity"', '"fidelity"\nid = "../up"', "id String should match"),
        ('"fidelity"', '"tcav"\ntarget = 7', "no class 7"),
        ('"fidelity"', '"robustness"\nperturbation = { kind = "flip", strenght = 1 }', "Did you mean 'strength'?"),
        ("[[metrics]]", "[metrics]", "two brackets"),
        ('[fit_data]\npath = "more"', "", "[fit_data] table"),
    ],
)
def test_a_mistake_exits_with_status_2_and_says_how_to_mend_it(command, project, old, new, message):
    (project / "config.toml").write_text(CONFIG.replace(old, new))
    status, out, err = command("run", project / "config.toml", "--out", project / "run")
    assert (status, out) == (2, "") and message in err and "Traceback" not in err
    assert not (project / "run").exists()


def test_a_model_file_that_cannot_be_read_is_a_mistake_that_names_it(command, tmp_path):
    (tmp_path / "model.py").mkdir()  # unlike a missing permission, this stops root too
    status, out, err = command("layers", f"{tmp_path}/model.py:build", "--shape", "3,9,9")
    assert (status, out) == (2, "") and "Could not build the model" in err and "model.py:build" in err


def test_evaluate_scores_subgroups_and_its_config_keeps_them(command, tmp_path):
    (tmp_path / "model.py").write_text(TABLE_MODEL)
    features = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 2)), columns=["a", "b"])
    # A column of numbers would count as an input, if it were not named as a subgroup.
    table = features.assign(label=(features["a"] > 0).astype(int), sex=["f", "m"] * 40, ward=[1, 1, 2, 2] * 20)
    table.to_csv(tmp_path / "data.csv", index=False)
    evaluate = ["evaluate", f"{tmp_path / 'model.py'}:build"]
    options = ["--layer", "1", "--method", "pca", "--count", "2", "--no-rivals", "--out", tmp_path / "run"]

    status, _, errors = command(*evaluate, tmp_path / "data.csv", *options, "--subgroup", "site")
    assert status == 2 and "has no column 'site'" in errors
    status, _, errors = command(*evaluate, tmp_path, *options, "--subgroup", "sex")
    assert status == 2 and "is not a table" in errors

    status, output, _ = command(*evaluate, tmp_path / "data.csv", *options, "--subgroup", "sex", "--subgroup", "ward")
    assert status == 0 and "Scores of subgroups" in output
    report = cg.Report.load(tmp_path / "run")
    rows = report.subgroups.query("id == 'task_accuracy'")
    assert rows[["by", "subgroup"]].to_numpy().tolist() == [["sex", "f"], ["sex", "m"], ["ward", "1"], ["ward", "2"]]
    [whole, *_] = report["task_accuracy"]
    for _, own in rows.groupby("by"):
        assert own["n"].sum() == whole.n and np.average(own["value"], weights=own["n"]) == pytest.approx(whole.value)
    data = tomllib.loads((tmp_path / "run/config.toml").read_text())["data"]
    assert (data["features"], data["subgroups"]) == (["a", "b"], ["sex", "ward"])


def test_out_never_destroys_anything(command, project):
    for taken in ("images", "model.py", "model.py/inside"):
        assert command("run", project / "config.toml", "--out", project / taken)[0] == 2
    assert (project / "model.py").read_text() == MODEL and len(list((project / "images").iterdir())) == 2


def test_the_starter_config_runs_and_is_not_overwritten(command, project):
    starter = project / "starter.toml"
    assert command("init", starter)[0] == 0 and command("init", starter)[0] == 2
    starter.write_text(starter.read_text().replace("timm:resnet18.a1_in1k", "model.py:build"))
    assert command("run", starter, "--out", project / "run")[0] == 0
    assert len(cg.Report.load(project / "run")["robustness"].table) == len(
        tomllib.loads(starter.read_text())["metrics"][0]["perturbation"]["strength"]
    )


def test_layers_and_cache(command, project):
    assert "2 x 4 x 6 x 10  4 channels, 6 x 10 maps" in command("layers", project / "config.toml")[1]
    assert "2 x 4 x 7 x 7" in command("layers", f"{project}/model.py:build", "--shape", "3,9,9")[1]
    command("run", project / "config.toml", "--out", project / "run")
    assert "3 files" in command("cache")[1]
    assert "0 files" in command("cache", "--clear")[1]


def test_a_missing_extra_names_its_install_command(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    status, _, err = command("layers", "timm:resnet18")
    assert status == 2 and 'pip install ".[timm]"' in err


def test_help_and_reports_do_not_import_torch(tmp_path):
    (tmp_path / "p.csv").write_text("id,wing\nb,0.2\na,0.9\nc,0.7\n")
    (tmp_path / "t.csv").write_text("id,wing\na,1\nb,0\nc,0\n")
    cg.evaluate_tables(tmp_path / "p.csv", tmp_path / "t.csv").save(tmp_path / "run")
    script = (
        "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules)); "
        "from conceptgauge.cli import main; main()"
    )
    for arguments, expected in [
        ("--help", "accuracy"),
        ("--version", cg.__version__),
        ("report run --out paper", "0.333"),
    ]:
        done = subprocess.run(
            [sys.executable, "-c", script, *arguments.split()], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0 and expected in done.stdout and done.stdout.endswith("False\n"), done.stderr
