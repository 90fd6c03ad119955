"""Everything that must stay private holds the mark, which is then looked for in every file."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from report.made import metric, outcome, page_of, report
from report.runs import VOCABULARY, OneHotReader
from small_tokenizers import bert_tokenizer

import conceptgauge as cg
from conceptgauge.config import load_job
from conceptgauge.report.privacy import cleaner_for, without_sample_names

MARK = "zq7marked"
CODE = """
import pandas as pd, torch, conceptgauge as cg
from pathlib import Path

def build(**arguments):
    return torch.nn.Sequential(torch.nn.Linear(4, 2))

def rows(**options):
    return cg.Data(torch.rand(12, 4), labels=[0, 1] * 6)

class Remote(cg.Metric):
    name, dimension = "remote", 3
    api_key: str
    server: str
    prompts: list[str]

    def update(self, batch):
        return {"first": cg.Rows(batch.scores[:, 0])}

    def compute(self, state, context):
        result = cg.Result.of("mean", context.bootstrap.mean(state["first"]), baseline=0, better="higher", meaning="")
        said = {"server": self.server, "login": self.api_key, "code": __file__}
        sentence = f"Read {__file__} with {self.api_key}."
        table = pd.DataFrame({"what": list(said), "text": list(said.values()), "place": Path(__file__), sentence: 1.0})
        chart = cg.core.Dots(label="text", value=sentence, axis=sentence, caption=sentence)
        shown = {sentence: [cg.core.Exhibit(sample=0, caption=sentence)]}
        return cg.Outcome(
            results=[result], conventions=said, warnings=[sentence], title=sentence, table=table,
            extra_tables={"again": table}, charts=[chart], exhibits=shown,
        )
"""


def marked_files(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert files
    return sorted(path.name for path in files if MARK.encode() in path.read_bytes())


def configured_run(folder, number):
    home = folder / f"Ada {MARK}"
    home.mkdir(exist_ok=True)
    (home / "code.py").write_text(CODE)
    arguments = {"token": f"a{MARK}", "odd": f"b{MARK}", "more": {"headers": [f"c{MARK}"]}, "depth": 37}
    remote = {"api_key": f"d{MARK}{number}", "server": f"https://ada:{MARK}@example.org/v1?sig={MARK}{number}"}
    tables = {
        "cache": str(home / "cache"),
        "model": {"source": f"{home}/code.py:build", "arguments": arguments},
        "data": {"format": f"{home}/code.py:rows", "path": str(home / "code.py"), "database": f"e{MARK}"},
        "concepts": {"cls_token": {"kind": "units", "layer": "0"}},
        "metrics": [{"name": f"{home}/code.py:Remote", "prompts": [f"{MARK} {number}"], **remote}],
    }
    with load_job(None, tables) as job:
        return job.run()


@pytest.mark.slow
def test_nothing_private_in_a_config_reaches_a_file(tmp_path):
    first, second = configured_run(tmp_path, 1), configured_run(tmp_path, 2)
    first.save(tmp_path / "out/run")
    first.export(tmp_path / "out/paper")
    comparison = cg.compare({"first": first, "second": second})
    comparison.export(tmp_path / "out/comparison")
    assert marked_files(tmp_path / "out") == [] and MARK not in repr(first)
    assert first.provenance.title == "code.py:build" and '"depth": 37' in page_of(first).replace("&#34;", '"')
    assert first.provenance.config["concepts"]["cls_token"]["layer"] == "0"
    assert any("prompts" in text for text in comparison.warnings)
    assert cg.Report.load(tmp_path / "out/run").provenance == first.provenance


@pytest.mark.slow
def test_pools_of_texts_are_never_kept_and_samples_only_if_wanted(tmp_path):
    model = cg.Model(OneHotReader(), tokenizer=bert_tokenizer(VOCABULARY))
    pool = [f"{'the ' * count}{MARK}" for count in range(30)]
    concepts = cg.CAVs("embedding", examples={"praise": [f"good {text}" for text in pool]}, random=pool)
    data = cg.Data(
        [f"{'food ' * count}good shown" for count in range(6)], ids=[f"/home/{MARK}/case{n}" for n in range(6)]
    )
    found = cg.evaluate(model, data, concepts=concepts, metrics=cg.TCAV(target=0, runs=3))
    found.save(tmp_path / "run")
    assert marked_files(tmp_path) == [] and "case1" in page_of(found) and "food" in page_of(found)
    bare = page_of(found.without_samples())
    assert "case1" not in bare and "food" not in bare


@pytest.mark.slow
def test_the_command_can_leave_out_every_sample(tmp_path):
    for number, pixels in enumerate(np.random.default_rng(0).integers(256, size=(8, 8, 8, 3), dtype=np.uint8)):
        Image.fromarray(pixels).save(tmp_path / f"{MARK}{number}.png")
    data = cg.data.folder(tmp_path, size=8).noting([f"Skipped 1 unreadable image: {MARK} 9.png."])
    model = cg.Model(torch.nn.Sequential(torch.nn.Conv2d(3, 2, 3)), normalize="none")
    found = cg.evaluate(model, data, concepts=cg.Units("0"), metrics=cg.Reconstruction())
    found.save(tmp_path / "run")
    assert marked_files(tmp_path / "run") == ["examples.json", "report.html", "report.json"]
    found.without_samples().save(tmp_path / "out/run")
    line = [sys.executable, "-m", "conceptgauge", "report", "run", "--no-samples", "--out", "out/paper"]
    subprocess.run(line, cwd=tmp_path, check=True, capture_output=True)
    assert marked_files(tmp_path / "out") == []
    assert "/9j/" not in (tmp_path / "out/paper/report.html").read_text()  # how a JPEG starts in base64


@pytest.mark.slow
def test_only_the_run_folders_table_names_participants(tmp_path):
    rows = []
    for person in range(8):
        name = f"{MARK}{person}"
        reason = f"{name} was too fast" if person < 2 else ""
        rows += [
            (name, ("baseline", "maps")[person % 2], 5, item, "a", "ab"[item > person % 3], reason) for item in range(4)
        ]
    columns = ["participant", "condition", "k", "item", "model_prediction", "answer", "excluded"]
    pd.DataFrame(rows, columns=columns).to_csv(tmp_path / "responses.csv", index=False)
    cg.study.score(tmp_path / "responses.csv").save(tmp_path / "run")
    cg.Report.load(tmp_path / "run").export(tmp_path / "paper")
    assert marked_files(tmp_path / "run") == ["utility_exclusions.csv"] and marked_files(tmp_path / "paper") == []
    assert pd.read_csv(tmp_path / "paper/tables/utility_exclusions.csv")["participants"].tolist() == [1, 1]


def test_a_stored_run_is_cleaned_when_it_is_opened(tmp_path):
    report(metric({"set": outcome()})).save(tmp_path / "old")
    record = json.loads((tmp_path / "old/report.json").read_text())
    record["title"] = f"C:\\Users\\Ada {MARK}\\model.py:build"
    record["config"] = {"model": {"arguments": {"token": MARK}}, "concepts": {"set": {"random": [MARK] * 3}}}
    (tmp_path / "old/report.json").write_text(json.dumps(record))
    cg.Report.load(tmp_path / "old").save(tmp_path / "new")
    assert marked_files(tmp_path / "new") == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("hf:/home/ada/models/bert", "hf:bert"),
        ("hf:google/vit", "hf:google/vit"),
        ("Only in /home/Ada L/a.csv and /srv/b.csv: x/y.", "Only in a.csv and b.csv: x/y."),
        ("~/work/a.csv", "a.csv"),
        ("value/red is 1 / 2 of value/blue/dark", "value/red is 1 / 2 of value/blue/dark"),
    ],
)
def test_only_the_folders_of_paths_are_cut(text, expected):
    assert cleaner_for({})(text) == expected


def test_a_tables_cells_lose_their_folders_unless_they_are_names():
    clean = cleaner_for({}, of_names=True)
    names = ["/m/01g317", "/c/en/dog", "wing/left", "/"]
    assert list(map(clean, names)) == names
    assert list(map(clean, ["/home/ada/maps", "see /srv/ward 3/7.png", r"D:\scans\7"])) == ["maps", "see 7.png", "7"]


def test_a_warning_keeps_its_count_without_its_samples():
    assert without_sample_names("Left out 2 ids found only in a.csv: p1, p2.") == "Left out 2 ids found only in a.csv."


def test_a_report_is_saved_after_its_images_have_gone(tmp_path):
    files = [tmp_path / f"{number}.png" for number in range(6)]
    for number, file in enumerate(files):
        Image.new("RGB", (8, 8), (40 * number, 0, 0)).save(file)
    model = cg.Model(torch.nn.Sequential(torch.nn.Conv2d(3, 2, 3)), normalize="none")
    found = cg.evaluate(model, cg.Data(files), concepts=cg.Units("0"), metrics=cg.Reconstruction())
    for file in files:
        file.unlink()
    found.save(tmp_path / "run")
    assert cg.Report.load(tmp_path / "run").to_frame().equals(found.to_frame())
