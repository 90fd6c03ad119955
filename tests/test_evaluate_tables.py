import numpy as np
import pandas as pd
import pytest
from inputs.miniatures import write
from toys import assert_same
from typer.testing import CliRunner

import conceptgauge as cg
from conceptgauge.cli import app
from conceptgauge.errors import InputError
from conceptgauge.functional import concept_accuracy

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def compare_tables(predicted, truth):
    return cg.evaluate_tables(predicted, truth)["concept_accuracy"]


TRUTH = (
    "id,Has Wings,colour,weight,sure,notes\n"
    "007,yes,red,1.5,yes,a\n8,no,none,2.5,maybe,b\n9,-,red,3,no,c\n10,no,red,1,no,\n"
)
PREDICTED = (
    "ID,sure,weight,colour::red,colour::none,colour::blue,has_wings,extra\n"
    "9,no,4,0,0,1,0.9,1\n8,yes,1.5,0.2,0.8,0,0.6,1\n007,Yes,2.5,0.7,0.3,0,0.5,1\n11,no,1,1,0,0,0,1\n"
)


def test_tables_are_matched_by_id_and_name_and_leftovers_are_reported(tmp_path):
    found = compare_tables(write(tmp_path / "p.csv", PREDICTED), write(tmp_path / "t.csv", TRUTH))
    table = found.table.set_index("concept")
    assert table["type"].tolist() == ["binary", "categorical", "continuous", "categorical"]
    assert table["n"].tolist() == [2, 3, 3, 3]
    np.testing.assert_allclose(table["error"], [1 / 2, 1 / 3, np.nan, 1 / 3])
    assert (table.loc["weight", "rmse"], found["error"].value) == (1, 3 / 8)
    endings = [warning.rpartition(": ")[2] for warning in found["error"].warnings]
    assert endings == ["11.", "10.", "extra.", "notes.", "blue."]


def test_frames_and_bare_arrays(tmp_path):
    truth = pd.DataFrame({"a": [1, 0, 1], "b": [0, 0, 1]}, index=[5, 6, 7])
    assert compare_tables(truth.iloc[::-1, ::-1], truth.rename_axis("id").reset_index())["error"].value == 0
    assert concept_accuracy(truth[["b", "a"]], truth)["error"].tolist() == [0, 0]
    np.save(tmp_path / "t.npy", truth)
    np.save(tmp_path / "p.npy", 1 - truth)
    found = compare_tables(tmp_path / "p.npy", tmp_path / "t.npy")
    assert found["error"].value == 1 and "by position" in found["error"].warnings[0]


def test_a_concept_without_any_label_is_undefined(tmp_path):
    predicted, truth = write(tmp_path / "p.csv", "id,a,c\n1,1,red\n"), write(tmp_path / "t.csv", "id,a,c\n1,1,\n")
    np.testing.assert_array_equal(compare_tables(predicted, truth).table["error"], [0, np.nan])


@pytest.mark.parametrize(
    ("predicted", "message"),
    [
        ("id,has_wings\n8,1\n8,0\n", "lines 2, 3: id '8' occurs more than once"),
        ("id,has_wings\n7,1\n8,0\n", "'7' and .*'007'"),
        ("id,has_wings\nx,1\n", "No id is in both"),
        ("name,has_wings\n8,1\n", "no column 'id'"),
        ("id,legs\n8,1\n", "No predicted column"),
        ("id,has_wings\n8,high\n", "has 'high' for '8'"),
        ("id,has_wings\n8,65\n", "The scores run from"),
        ("id,colour\n8,0.7\n", "is categorical"),
        ("id,colour::red\n8,0.7\n", "no predicted column colour::none"),
        ("id,colour,colour::red\n8,red,1\n", "Keep one kind"),
    ],
)
def test_doubtful_tables_are_refused(tmp_path, predicted, message):
    with pytest.raises(InputError, match=message):
        compare_tables(write(tmp_path / "p.csv", predicted), write(tmp_path / "t.csv", TRUTH))


def with_ids(name, ids):
    truth = pd.DataFrame({name: ids, "a": [0, 1] * 5})
    return truth[::-1].reset_index(drop=True), truth


@pytest.mark.parametrize(
    ("name", "ids"),
    [("ImageID", range(2**60, 2**60 + 10)), ("img", [f"{n}.jpg" for n in range(10)]), ("case", list("abcdeghijk"))],
)
def test_a_column_of_ids_pairs_the_rows_and_not_their_numbers(tmp_path, name, ids):
    predicted, truth = with_ids(name, ids)
    predicted.to_csv(tmp_path / "p.csv")
    found = compare_tables(tmp_path / "p.csv", truth)
    assert found["error"].value == 0 and f"paired by {name!r}" in found["error"].warnings[0]
    with pytest.raises(InputError, match=f"by row number, though {name!r}"):
        compare_tables(predicted[["a"]], truth)


def test_row_numbers_are_not_taken_for_other_numbers():
    predicted, truth = with_ids("case", range(1, 11))
    with pytest.raises(InputError, match="by row number, though 'case'"):
        compare_tables(predicted, truth)
    with pytest.raises(InputError, match="by row number, though 'id'"):
        compare_tables(predicted[["a"]], truth.rename(columns={"case": "id"}))


def test_a_row_of_sums_is_no_sample():
    truth = pd.DataFrame({"a": [1, 0, 1, 2]}, index=["p", "q", "r", "Total"])
    assert compare_tables(truth, truth).table[["type", "n"]].to_numpy().tolist() == [["binary", 3]]


@pytest.mark.slow
def test_the_command_takes_further_values_for_unknown(tmp_path):
    predicted = write(tmp_path / "p.csv", "id,a\n1,0.9\n2,0.2\n3,0.9\n4,0.9\n")
    truth = write(tmp_path / "t.csv", "id,a\n1,1\n2,0\n3,-1.0\n4,unsure\n")
    options = ["--predicted", predicted, "--truth", truth, "--out", tmp_path / "run"]
    done = CliRunner().invoke(app, ["accuracy", *map(str, options), "--missing", "-1", "--missing", "unsure"])
    assert done.exit_code == 0, done.output
    assert cg.Report.load(tmp_path / "run")["concept_accuracy"].table[["n", "error"]].to_numpy().tolist() == [[2, 0]]


def test_a_table_in_blocks_scores_as_it_does_whole(monkeypatch):
    random = np.random.default_rng(0)
    truth = pd.DataFrame({"id": range(90), "striped": random.integers(2, size=90), "size": random.random(90)})
    truth["shape"] = random.choice(list("xyz"), 90)
    predicted = truth.assign(striped=random.random(90), shape=np.roll(truth["shape"], 1), size=random.random(90))
    whole = cg.evaluate_tables(predicted, truth)
    monkeypatch.setattr("conceptgauge.engine.resamples._COUNTS_AT_ONCE", 9000)
    monkeypatch.setattr("conceptgauge.utilities.tensors._VALUES_ON_CPU", 100)
    assert_same(cg.evaluate_tables(predicted, truth), whole)
