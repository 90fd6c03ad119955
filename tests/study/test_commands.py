import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image
from study.support import CLASSES, planted_cue, serving, write_pictures
from typer.testing import CliRunner

from conceptgauge.cli.study import app
from conceptgauge.errors import InputError
from conceptgauge.report.record import Report
from conceptgauge.study.manifest import open_study

STUDY = '[study]\nconsent = """Bitte zustimmen.\n\n请同意。"""\ndebrief = "Danke."\n'
PICTURES = '[pictures]\nitems = "items.csv"\nimages = "images"\n[pictures.conditions.cue]\npath = "cue"\n'
MODEL = f"""
cache = false
seed = 7
[model]
source = '{Path(__file__).with_name("test_from_model.py")}:CueDetector'
normalize = "none"
[data]
format = "folder"
path = "images"
[concepts.maps]
kind = "units"
layer = "cues"
"""


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_a_config_saved_on_windows_gives_a_study_and_a_pilot(source, tmp_path):
    folder = shutil.copytree(source, tmp_path / "source")
    (folder / "study.toml").write_text(PICTURES + STUDY, encoding="utf-8-sig", newline="\r\n")
    assert "Conditions: baseline, control, cue" in command("create", folder / "study.toml", "--out", tmp_path / "study")
    assert open_study(tmp_path / "study").manifest.design.consent == "Bitte zustimmen.\n\n请同意。"
    command("simulate", tmp_path / "study", "--participants", 2, "--out", tmp_path / "pilot")
    assert list(Report.load(tmp_path / "pilot")) == ["simulated_utility"]


def test_a_runs_config_with_a_study_table_gives_a_study(tmp_path):
    images, _, labels, _ = planted_cue(0)
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (tmp_path / "images" / CLASSES[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / "images" / CLASSES[label] / f"{number}.png")
    (tmp_path / "study.toml").write_text(MODEL + STUDY, encoding="utf-8")
    command("create", tmp_path / "study.toml", "--out", tmp_path / "study")
    manifest = open_study(tmp_path / "study").manifest
    assert (list(manifest.conditions)[-1], manifest.classes, manifest.design.seed) == ("maps", CLASSES, 7)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (PICTURES, r"no \[study\] table"),
        (STUDY, r"or else a \[pictures\] table"),
        (PICTURES + STUDY + "block = 2", r"\[study\]: unknown key 'block'. Did you mean 'blocks'"),
        (PICTURES + STUDY + "[model]", "'model' has no use"),
        (PICTURES + STUDY, r"\[pictures\]: .*items.csv does not exist"),
    ],
)
def test_a_faulty_config_names_the_place(tmp_path, config, message):
    (tmp_path / "study.toml").write_text(config, encoding="utf-8")
    with pytest.raises(InputError, match=message):
        command("create", tmp_path / "study.toml", "--out", tmp_path / "study")


def test_power_gives_the_group_size():
    assert command("power", "--sd", 10, "--comparisons", 1).startswith("17 people in each condition")
    lines = command("power").splitlines()
    assert [line.split()[0] for line in lines[:4]] == ["34", "44", "50", "55"] and "control and 1 expl" in lines[1]


def test_a_port_in_use_or_a_missing_extra_is_explained(short_study, monkeypatch):
    folder = short_study()
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="Cannot listen on 127.0.0.1"):
        command("serve", folder, "--port", taken.getsockname()[1])
    monkeypatch.setitem(sys.modules, "fastapi", None)
    with pytest.raises(InputError, match=r"\[study\]"):
        command("serve", folder)


def test_status_export_score_and_delete_need_neither_torch_nor_the_web_server(tmp_path):
    shutil.copytree(Path(__file__).with_name("version1"), tmp_path / "study")
    script = """
import sys
import pandas as pd
from conceptgauge.cli.study import app
for line in ("status study", "export study --out a", "score a/responses.csv --out b"):
    app(line.split(), standalone_mode=False)
app(["delete", "study", pd.read_csv("a/participants.csv")["participant"][0]], standalone_mode=False)
assert not {"torch", "fastapi", "uvicorn"} & sys.modules.keys()
import conceptgauge.study.serving, conceptgauge.study.web
assert "torch" not in sys.modules
"""
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert "utility/cue" in run.stdout and "Erased" in run.stdout


def test_the_manuals_first_commands_run_beside_their_data(tmp_path, monkeypatch):
    manual = (Path(__file__).resolve().parents[2] / "docs" / "study.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    write_pictures(tmp_path / "birds")  # the folder that the manual's config reads
    Path("study.toml").write_text(PICTURES.replace('= "', '= "birds/') + STUDY, encoding="utf-8")
    for line in re.search(r"```sh\n(.*?)```", manual, re.S)[1].splitlines():
        name, *arguments = line.partition("#")[0].split()[2:]
        if name != "serve":
            command(name, *arguments)
            continue
        with serving(Path(arguments[0])) as visitor:
            for person in (visitor(), visitor(), visitor()):
                person.consent()
                person.go_on()
    assert Report.load("results")["utility"]["utility/cue"].value == 1
