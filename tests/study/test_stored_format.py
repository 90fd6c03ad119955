"""`version1` and `version2` are never regenerated: every later release must open them."""

import shutil
from pathlib import Path

import pandas as pd
from study.support import LINK, MOODS, exported, passages_in, pictures_in, query, serving, stored

from conceptgauge import study
from conceptgauge.study.manifest import open_study


def test_a_version_1_study_resumes_and_exports(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("version1"), tmp_path / "study")
    picture_of = {item.id: item.picture for item in open_study(folder).manifest.items()}
    with serving(folder) as visitor:
        unfinished = visitor()
        unfinished.client.cookies.set("conceptgauge_study", "0" * 48)
        assert pictures_in(unfinished.page())[0] == picture_of["item004"]
        assert "DONE" in unfinished.go_on()
    study.export(folder, out=tmp_path / "export")
    responses = pd.read_csv(tmp_path / "export" / "responses.csv")
    right = responses.eval("answer == model_prediction").groupby(responses["condition"])
    assert (right.sum().to_dict(), len(responses)) == ({"control": 2, "baseline": 0, "cue": 2}, 6)


def test_a_page_left_open_during_the_upgrade_is_answered_and_only_the_server_upgrades(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("version1"), tmp_path / "study")
    files, before = {path: path.read_bytes() for path in folder.glob("*.*")}, stored(folder)
    assert study.status(folder)["finished"].tolist() == [1, 1, 0] and len(exported(folder)["responses"]) == 5
    assert all(path.read_bytes() == content for path, content in files.items())
    with serving(folder) as visitor:
        assert stored(folder) == before and query(folder, "PRAGMA user_version") == [(2,)]
        unfinished, newcomer = visitor(), visitor()
        unfinished.client.cookies.set("conceptgauge_study", "0" * 48)
        assert unfinished.client.post("/answer", data={"position": 8, "answer": 1}).status_code == 303
        assert query(folder, "SELECT answer FROM answers WHERE participant = 3 AND position = 8") == [("1",)]
        assert "PMRSBMKQ4ET" in unfinished.go_on()
        newcomer.consent(**LINK)
        assert "cc=DONE" in newcomer.go_on()
    assert study.status(folder)["finished"].sum() == 4
    assert (folder / "study.json").read_bytes() == files[folder / "study.json"]


def test_a_version_2_study_of_texts_resumes_in_both_of_a_persons_browsers(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("version2"), tmp_path / "study")
    with serving(folder) as visitor:
        first, second = visitor(), visitor()
        first.client.cookies.set("conceptgauge_study", "0" * 48)
        second.client.cookies.set("conceptgauge_study", "1" * 48)
        assert first.page() == second.page()
        question, *examples = passages_in(first.page())
        assert "<mark" not in question and ['<mark class="m0">' in example for example in examples] == [True, True]
        assert "cc=DONE" in second.go_on()
    responses = exported(folder)["responses"]
    right = responses.eval("answer == model_prediction").groupby(responses["condition"])
    assert right.sum().to_dict() == {"control": 2, "baseline": 0, "cue": 2} and set(responses["answer"]) == set(MOODS)
