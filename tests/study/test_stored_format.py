"""`version1` was written by the first release. It is never regenerated: every later release must open it."""

import shutil
from pathlib import Path

import pandas as pd
from study.support import pictures_in, serving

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
