import csv
import io

import numpy as np
import pandas as pd
import pytest

from conceptgauge.errors import InputError
from conceptgauge.files.writing import csv_bytes, defuse, new_folder, restore, write_atomically


@pytest.mark.parametrize("exists", [False, True])
def test_a_folder_is_filled_only_on_success(tmp_path, exists):
    target = tmp_path / "run"
    if exists:
        target.mkdir()
    with pytest.raises(KeyError), new_folder(target) as scratch:
        (scratch / "half").touch()
        raise KeyError
    assert list(tmp_path.rglob("*")) == [target] * exists
    with new_folder(target) as scratch:
        (scratch / "whole").touch()
    assert sorted(tmp_path.rglob("*")) == [target, target / "whole"]


@pytest.mark.parametrize("place", [".", "keep", "keep/below"])
def test_nothing_is_overwritten(tmp_path, place):
    (tmp_path / "keep").write_text("mine")
    with pytest.raises(InputError, match="already exists|not a writable folder"), new_folder(tmp_path / place):
        pass
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_an_atomic_write_leaves_one_file(tmp_path):
    for content in (b"old", b"new"):
        write_atomically(tmp_path / "file", content)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"new"]


def test_names_cannot_become_formulas_and_numbers_stay_numbers():
    table = pd.DataFrame({"=name": ["=1+1", " @x", "-3", None], "value": [-1.5, np.nan, 2, 3]})
    rows = list(csv.reader(io.StringIO(csv_bytes(table).decode())))
    assert rows == [["'=name", "value"], ["'=1+1", "-1.5"], ["' @x", ""], ["-3", "2.0"], ["", "3.0"]]


@pytest.mark.parametrize("name", ["=A1", "'quoted", "plain", "+", "\tx"])
def test_defusing_can_be_undone(name):
    assert restore(defuse(name)) == name
