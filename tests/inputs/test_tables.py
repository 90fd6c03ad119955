import contextlib
import csv
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from inputs.miniatures import write

from conceptgauge.errors import InputError
from conceptgauge.files import grids
from conceptgauge.files.tables import check_unique, numbers_in, read_table

CLEAN = {"id": ["007", "NA"], "score": [0.5, -1250.25], "tall": [1.0, 0.0], "kind": ["none", "absent"]}


def read(path):
    return read_table(path, required=["id", "score"], verbatim=["id"])


@pytest.mark.parametrize(
    "content",
    [
        "id,score,tall,kind\n007,0.5,1,none\nNA,-1250.25,0,absent\n",
        "id\tscore\ttall\tkind\r\n007\t.5\tTRUE\tnone\r\nNA\t\u22121250.25\tFalse\tabsent",
        "sep=;\nid;score;tall;kind\n007;0,5;yes;none\nNA;-1.250,25;No;absent\n",
        'id,score,tall,kind\n007,50%,y,none\nNA,"-1,250.25",n,absent\n',
        "Results, final\n,,,\n ID , Score ,tall,kind,\n\n007 , 0.5,1, none,\n,,,,\nNA,-1250.25,0,absent,\n",
        ",Unnamed: 0,id,score,tall,kind\n0,5,007,0.5,1,none\n1,3,NA,-1250.25,0,absent\n",
        ",score,tall,kind\n007,0.5,1,none\nNA,-1250.25,0,absent\n",
        "index,id,score,tall,kind\n0,007,0.5,1,none\nindex,id,score,tall,kind\n1,NA,-1250.25,0,absent\n",
    ],
    ids=["plain", "tabs", "european", "formatted", "untidy", "index", "index as id", "joined"],
)
def test_forms_of_one_csv(tmp_path, content):
    assert read(write(tmp_path / "t.csv", content)).to_dict("list") == CLEAN


@pytest.mark.parametrize("suffix", ["XLSX", "jsonl", "json", "npz", "npy"])
def test_other_formats(tmp_path, suffix):
    path, table = tmp_path / f"t.{suffix}", pd.DataFrame(CLEAN)
    if suffix == "XLSX":
        table.to_excel(path, startrow=2, startcol=1, engine="openpyxl")
    elif suffix == "npz":
        np.savez(path, id=CLEAN["id"], x=table[["score", "tall"]], columns=["score", "tall"], kind=CLEAN["kind"])
    elif suffix == "npy":
        np.save(path, table.to_records(index=False, column_dtypes={"id": "U3", "kind": "S6"}))
    else:
        table.to_json(path, orient="records", lines=suffix == "jsonl")
    assert read(path).to_dict("list") == CLEAN


def test_a_row_that_equals_a_header_of_numbers_stays(tmp_path):
    assert read_table(write(tmp_path / "t.csv", "0,1\n0,1\n1,1\n")).to_numpy().tolist() == [[0, 1], [1, 1]]


def test_rows_are_indexed_by_line(tmp_path):
    table = read(write(tmp_path / "t.csv", 'title\n\nid,score\n"a\nb",1\n\nc,x\nc,2\n'))
    assert table.index.tolist() == [4, 7, 8]
    with pytest.raises(InputError, match="t.csv, line 7, column 'score': expected a number, got 'x'"):
        numbers_in(table, "score", "t.csv")
    with pytest.raises(InputError, match="lines 7, 8: id 'c' occurs more than once"):
        check_unique(table, ["id"], "t.csv")


@pytest.mark.parametrize("cell", ["", "NA", "n/a", "NaN", "null", "#N/A", "?", "-", "None", ".", "missing"])
def test_spellings_of_missing(tmp_path, cell):
    scores = read(write(tmp_path / "t.csv", f"id,score\na,1.5\nb,{cell}\n"))["score"]
    np.testing.assert_array_equal(scores, [1.5, np.nan])


def test_words_that_resemble_numbers_or_gaps_stay_words(tmp_path):
    table = read_table(write(tmp_path / "t.csv", "a,b,c,d\n1_2,+,none,e\u0301\n3_4,-,1,\u00e9\n"))
    assert table.to_dict("list") == {"a": ["1_2", "3_4"], "b": ["+", "-"], "c": ["none", "1"], "d": ["é", "é"]}


@pytest.mark.parametrize(("other", "expected"), [("0,5", 1.234), ("0.5", 1234)])
def test_the_table_settles_an_ambiguous_comma(tmp_path, other, expected):
    assert read(write(tmp_path / "t.csv", f"id;score;other\na;1,234;{other}\n"))["score"].item() == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "id;score\na;1,234\n", "line 2, column 'score': '1,234' could be 1234 or 1.234"),
        ("t.csv", "id;score;x\na;1.234;0,5\n", "'1.234' could be"),
        ("t.csv", "id,score\na,0,5\nb,1\n", "line 2: 3 cells"),
        ("t.csv", "id,score\na,1\nb", "line 3: 1 cell"),
        ("t.csv", 'id,score\n"a,1\nb,2\n', "line 2.*quotation"),
        ("t.csv", "id,score,score\na,1,2\n", "two columns named 'score'"),
        ("t.csv", "id,Score,SCORE\na,1,2\n", "several columns that could be 'score'"),
        ("t.csv", "id,,score\na,1,2\n", "column 2 has values but no name"),
        ("t.csv", "id,scores\na,1\n", "Did you mean 'scores'"),
        ("t.csv", "a,0.5\nb,0.7\n", "Add a header"),
        ("t.csv", "\n\n", "is empty"),
        ("t.jsonl", '{"id": 1, "score": 2}\n{"id": 1, "id": 2}', "line 2.*'id' occurs twice"),
        ("t.jsonl", '{"id": 1, "score": 2}\n5', "record 2"),
        ("t.xlsx", "id,score", "not a readable .xlsx"),
        ("t.npy", "id,score", "not a NumPy file"),
        ("t.pkl", "", "not read"),
    ],
)
def test_refusals(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(write(tmp_path / name, content))


def test_pickles_are_not_loaded(tmp_path):
    np.save(tmp_path / "t.npy", np.array([{}]), allow_pickle=True)
    np.savez(tmp_path / "t.npz", id=np.array([{}]))
    for name in ("t.npy", "t.npz"):
        with pytest.raises(InputError, match="never unpickled"):
            read_table(tmp_path / name)


def test_workbooks_with_notes_formulas_or_two_tables(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "t.xlsx"
    book.active.append(["Read me"])
    sheet = book.create_sheet("scores")
    sheet.append(["id", "score"])
    sheet.append([7.0, 1.5])
    book.save(path)
    assert read(path).to_dict("list") == {"id": ["7"], "score": [1.5]}
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(InputError, match="several sheets"):
        read(path)
    sheet.append([8, "=B2*2"])
    book.save(path)
    with pytest.raises(InputError, match="line 3.*no stored result"):
        read(path)


def test_size_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(grids, "MAX_CELLS", 10)
    np.save(tmp_path / "t.npy", np.zeros((6, 2)))
    pd.DataFrame(np.zeros((6, 2))).to_excel(tmp_path / "t.xlsx")
    write(tmp_path / "t.csv", "a,b\n" * 7)
    write(tmp_path / "t.jsonl", '{"a": 1, "b": 2}\n' * 6)
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="The limits are 10 cells"):
            read_table(path)


IDS = st.text('ab07é鸟 ,;"\n', min_size=1, max_size=6).filter(lambda text: text == text.strip())


@given(
    rows=st.lists(st.tuples(IDS, st.floats(allow_infinity=False)), min_size=1, max_size=6),
    dialect=st.sampled_from([(",", "."), ("\t", "."), (";", ","), ("\t", ",")]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    title=st.sampled_from(["", "Run 3\r\n\r\n"]),
)
def test_any_table_survives_any_dialect(tmp_path_factory, rows, dialect, encoding, title):
    delimiter, mark = dialect
    rows = [("first", 0.25), *rows]
    text = io.StringIO()
    cells = [(name, repr(number).replace(".", mark)) for name, number in rows]
    csv.writer(text, delimiter=delimiter).writerows([("id", "score"), *cells])
    path = tmp_path_factory.mktemp("table") / "t.csv"
    path.write_bytes((title + text.getvalue()).encode(encoding))
    table = read(path)
    assert table["id"].tolist() == [name for name, _ in rows]
    np.testing.assert_array_equal(table["score"], [number for _, number in rows])


@given(content=st.binary(max_size=40) | st.text('a1,;."\n\t-e%{}[]:', max_size=40).map(str.encode))
def test_any_bytes_are_read_or_refused(tmp_path_factory, content):
    folder = tmp_path_factory.mktemp("table")
    for suffix in ("csv", "jsonl", "npy"):
        (folder / f"t.{suffix}").write_bytes(content)
        with contextlib.suppress(InputError):
            assert read_table(folder / f"t.{suffix}").columns.is_unique
