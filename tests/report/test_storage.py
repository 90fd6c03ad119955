import json

import numpy as np
import pandas as pd
import pytest
from report.made import CHINESE, described, gallery, mean_of, metric, outcome, report, result

from conceptgauge.errors import InputError
from conceptgauge.report.record import Report

NAMES = ["=1+1", "@cmd", "-x", "'quoted", "007", "NA", CHINESE, "a,b\nc"]


@pytest.fixture
def original():
    table = pd.DataFrame(
        {
            "concept": NAMES,
            "=value": [0.1 + 0.2, np.nan, 1e-300, -1, 0, 1, 2, 3],
            "n": range(8),
            "significant": pd.array([True, None, *[False] * 6], dtype="boolean"),
        }
    )
    undefined = result("gap", None, None, None, reason="No positives.")
    own = outcome(mean_of([1, 2, 4]), undefined, table=table, extra_tables={"more": table}, conventions={"k": [1, 2]})
    return report(
        metric({"=set": own, "NA": own}),
        metric({"": outcome()}, id="../mine_more"),
        metric({"": outcome()}, id="MINE_more"),
        metric({"a": described("=a")}, "shown"),
        metric({"a": outcome(charts=[])}, "without_charts"),
        galleries=[gallery("", "NA", "wing")],
        concept_files={"a/b": b"bytes"},
    )


@pytest.fixture
def folder(original, tmp_path):
    original.save(tmp_path / "run")
    return tmp_path / "run"


def test_everything_survives_saving_and_loading(original, folder, tmp_path):
    loaded = Report.load(folder)
    assert (loaded.results, loaded.provenance) == (original.results, original.provenance)
    for id in original:
        assert loaded[id].descriptions == original[id].descriptions
        pd.testing.assert_frame_equal(loaded[id].table, original[id].table)
    pd.testing.assert_frame_equal(loaded["mine"].extra_tables["more"], original["mine"].extra_tables["more"])

    loaded.save(tmp_path / "again")
    first, second = (
        {path.relative_to(root): path.read_bytes() for path in root.rglob("*.*")}
        for root in (folder, tmp_path / "again")
    )
    assert first == second
    assert sorted(path.name for path in tmp_path.iterdir()) == ["again", "run"]


def test_no_cell_is_a_formula_and_undefined_is_empty(folder):
    lines = (folder / "tables" / "mine.csv").read_text(encoding="utf-8").splitlines()
    assert lines[:3] == [
        "set,concept,'=value,n,significant",
        "'=set,'=1+1,0.30000000000000004,0,True",
        "'=set,'@cmd,,1,",
    ]


@pytest.mark.parametrize("write", [Report.save, Report.export])
def test_an_existing_folder_is_never_overwritten(folder, write):
    before = (folder / "report.html").read_bytes()
    with pytest.raises(InputError, match="already exists"):
        write(report(metric({"": outcome()})), folder)
    assert (folder / "report.html").read_bytes() == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda record: record.update(schema_version=3), "schema_version 3.*upgrade"),
        (lambda record: record.pop("results"), "damaged.*results"),
        (lambda record: record["results"][0].update(value="high"), "damaged.*value"),
        (lambda record: record["results"][0].update(dimension=9), "damaged.*dimension"),
        (lambda record: record["results"][0].update(interval=[3, 1]), "damaged.*interval"),
        (lambda record: record.pop("descriptions"), "damaged.*descriptions"),
        (lambda record: record["descriptions"][0].update(legend={"star": "x"}), "damaged.*legend"),
        (lambda record: record["descriptions"][0].update(charts=[{"kind": "pie"}]), "damaged.*pie"),
        (lambda record: record["descriptions"][0].update(charts=[{"kind": "dots"}]), "damaged.*label is required"),
        (lambda record: record["tables"].pop(1), "damaged.*no table"),
        (lambda record: record["tables"][0].update(file="../other.csv"), "outside the run folder"),
        (lambda record: record["tables"][0].update(file="tables/gone.csv"), "damaged.*gone.csv"),
    ],
)
def test_a_damaged_or_newer_record_is_refused(folder, change, message):
    record = json.loads((folder / "report.json").read_text(encoding="utf-8"))
    change(record)
    (folder / "report.json").write_text(json.dumps(record), encoding="utf-8")
    with pytest.raises(InputError, match=message):
        Report.load(folder)


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("report.json", b"{", b""),
        ("pictures.json", b"[", b""),
        ("tables/mine.csv", b"0.30000000000000004", b"high"),
        ("tables/mine.csv", b"'=value,n", b"n,'=value"),
    ],
)
def test_a_damaged_file_is_named(folder, file, old, new):
    (folder / file).write_bytes((folder / file).read_bytes().replace(old, new, 1))
    with pytest.raises(InputError, match=file.rpartition("/")[2]):
        Report.load(folder)


def test_a_folder_that_is_no_run_is_refused(tmp_path):
    with pytest.raises(InputError, match="has no report.json"):
        Report.load(tmp_path)
