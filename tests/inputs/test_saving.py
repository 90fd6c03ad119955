"""A finished run is not lost in saving."""

import csv
import io
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from inputs.miniatures import picture
from torch import nn
from toys import exposed, seeded

import conceptgauge as cg
from conceptgauge.cli.output import save_and_show
from conceptgauge.files.writing import check_new_folder, csv_bytes, new_folder
from conceptgauge.report import storage


def test_a_failed_save_still_prints_the_results(tmp_path, monkeypatch, capsys):
    def fill_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(storage, "write", fill_disk)
    truth = pd.DataFrame({"striped": [1, 0, 1, 0]})
    with pytest.raises(cg.InputError, match="No space left"):
        save_and_show(cg.evaluate_tables(truth.assign(striped=[1, 0, 0, 0]), truth), tmp_path / "run")
    printed = capsys.readouterr().out
    assert "0.25" in printed and "Report:" not in printed and list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("moves", [0, 1, 2])
@pytest.mark.parametrize("exists", [False, True])
def test_what_a_killed_save_left_does_not_block_the_next(tmp_path, monkeypatch, exists, moves):
    target = tmp_path / "run"
    if exists:
        target.mkdir()
    rename, allowed = Path.rename, [True] * moves * exists
    with monkeypatch.context() as killed, pytest.raises(IndexError):
        killed.setattr(shutil, "rmtree", lambda *_, **__: None)  # a killed process tidies nothing up
        killed.setattr(Path, "rename", lambda source, place: (allowed.pop(), rename(source, place)))
        with new_folder(target) as scratch:
            for name in ("old a", "old b", "old c"):
                (scratch / name).mkdir()
    with new_folder(target) as scratch:
        (scratch / "new").touch()
    assert list(target.iterdir()) == [target / "new"]


def test_a_whole_run_or_a_users_file_is_no_leftover(tmp_path, monkeypatch):
    with monkeypatch.context() as killed:
        killed.setattr(shutil, "rmtree", lambda *_, **__: None)
        with new_folder(tmp_path) as scratch:
            (scratch / "report.json").touch()
    with pytest.raises(cg.InputError, match="already exists"):
        check_new_folder(tmp_path)


def test_of_two_runs_into_one_folder_the_slower_overwrites_nothing(tmp_path):
    with pytest.raises(cg.InputError, match="already exists"), new_folder(tmp_path) as slower:
        (slower / "report.json").write_text("slower")
        (tmp_path / "report.json").write_text("faster")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["faster"]


@pytest.mark.slow
def test_names_that_are_not_utf8_are_saved_drawn_and_loaded(tmp_path, capsys):
    latin = os.fsdecode(b"caf\xe9")
    root, random = tmp_path / latin, np.random.default_rng(0)
    for name in (f"photos/{latin}", "photos/bar", f"examples/{latin}", "random"):
        for number in range(8):
            picture(root / name / f"{latin}{number}.png", random.integers(256, size=(6, 8, 3), dtype=np.uint8))
    network = seeded(lambda: exposed(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2)))
    concepts = cg.CAVs("0", examples=root / "examples", random=root / "random")
    report = cg.evaluate(network, cg.data.folder(root / "photos"), concepts=concepts, metrics=cg.TCAV(runs=3))
    save_and_show(report, root / "run")
    loaded = cg.Report.load(root / "run")
    loaded.export(root / "paper")
    assert set(loaded["tcav"].table["target"]) == {"bar", "caf\\xe9"}
    assert set(loaded["tcav"].table["concept"]) == {"caf\\xe9"}
    assert "caf\\xe9/run" in capsys.readouterr().out


def test_a_cell_that_holds_a_list_is_written_as_json():
    cells = [[1, 2], np.array([0.5, np.nan]), ("=a", "é"), {"k": np.int64(3)}, {2, 1}, [], None, "=text"]
    _, *rows = csv.reader(io.StringIO(csv_bytes(pd.DataFrame({"cell": cells, "n": 1})).decode()))
    written = [row[0] for row in rows]
    assert list(map(json.loads, written[:6])) == [[1, 2], [0.5, None], ["=a", "é"], {"k": 3}, [1, 2], []]
    assert written[6:] == ["", "'=text"]
