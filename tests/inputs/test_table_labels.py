"""Regression and multi-label labels from a table."""

import numpy as np
import pytest
from inputs.miniatures import write

import conceptgauge as cg

NAN = np.nan


@pytest.fixture
def read(tmp_path):
    def read_content(content, **options):
        return cg.data.table(write(tmp_path / "t.csv", content), **{"features": "x", "label": "y", **options})

    return read_content


@pytest.mark.parametrize(
    ("content", "options", "labels", "names"),
    [
        ("x,y\n1,2\n2,0.0\n3,-1\n4,", {}, [2, 0, -1, -1], None),
        ("x,y\n1,-1\n2,1", {}, [0, 1], None),
        ("x,y\n1,b\n2,a\n3,7", {}, [2, 1, 0], ["7", "a", "b"]),
        ("x,y\n1,0.5\n2,1.5", {"class_names": ["1.5", "0.5"]}, [1, 0], ["1.5", "0.5"]),
        ('x,y\n0.5,"1,234"\n0.25,7', {}, [1234, 7], None),
        ("x,y*,y1\n1,b,0\n2,a,1", {"label": "y*"}, [1, 0], ["a", "b"]),
    ],
)
def test_whole_numbers_and_names_stay_classes(read, content, options, labels, names):
    data = read(content, **options)
    assert (data.labels.tolist(), data.labels.dtype, data.class_names) == (labels, np.int64, names)


@pytest.mark.parametrize(
    ("content", "options", "labels"),
    [
        ("x,y\n1,-2.5\n2,3\n3,NA", {}, [-2.5, 3, NAN]),
        ("x;Y\n1;-2,5\n2;3\n3;", {}, [-2.5, 3, NAN]),
        ("x;y\n0,5;1,234\n0,25;2,000", {}, [1.234, 2]),
        ("x,y\n1,50%\n2,100%", {}, [0.5, 1]),
        ("x,y\n1,34\n2,-3\n3,", {"label_type": "numbers"}, [34, -3, NAN]),
        ("x,y\n1,-1\n2,1", {"label_type": "numbers"}, [-1, 1]),
    ],
)
def test_one_column_of_numbers(read, content, options, labels):
    data = read(content, **options)
    np.testing.assert_array_equal(data.labels, labels)
    assert data.class_names is None and data.labels.dtype == np.float64


@pytest.mark.parametrize(
    ("rows", "options", "labels", "names"),
    [
        ("1,yes,0\n2,,1", {}, [[1, 0], [NAN, 1]], ["ya", "yb"]),
        ("1,1,-1\n2,,1", {}, [[1, 0], [NAN, 1]], ["ya", "yb"]),
        ("1,1,-1\n2,,1", {"label_type": "numbers"}, [[1, -1], [NAN, 1]], ["ya", "yb"]),
        ("1,0.5,7\n2,2,8", {"label": ["YB", "ya"]}, [[7, 0.5], [8, 2]], ["YB", "ya"]),
        ("1,1,0\n2,1,1", {"class_names": ["yb", "ya"]}, [[0, 1], [1, 1]], ["yb", "ya"]),
        ("1,1,0\n2,1,1", {"class_names": ["cat", "dog"]}, [[1, 0], [1, 1]], ["cat", "dog"]),
    ],
)
def test_a_column_for_each_output(read, rows, options, labels, names):
    data = read(f"x,ya,yb\n{rows}", **{"label": "y*", "features": "*", **options})
    np.testing.assert_array_equal(data.labels, labels)
    assert data.class_names == names and data.item(0).tolist() == [1]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ('x,y\n1,"1,234"\n2,7', {}, "line 2, column 'y': '1,234' could be 1234 or 1.234"),
        ("x,y\n1,2.5\n2,high", {}, "line 2: the label '2.5' is not a class"),
        ("x,y\n1,2.5\n2,0.1\n3,3.5-", {}, "mixes numbers with the text '3.5-'"),
        ("x,y\n1,2\n2,high", {"label_type": "numbers"}, "line 3, column 'y': expected a number"),
        ("x,y\n1,2.5\n2,inf", {}, "line 3, column 'y': a label must be a finite number"),
        ("x,y\n1,2", {"label_type": "numbers", "class_names": ["a"]}, "no classes for class_names"),
        ("x,y\n1,2", {"label": None, "label_type": "numbers"}, "label_type needs label"),
        ("x,y\n1,2", {"label": []}, "label names no column"),
        ("x,y\n1,2", {"label": "z*"}, "no column 'z"),
        ("x,a,b\n1,1,2", {"label": ["a", "b"], "label_type": "classes"}, "line 2, column 'b': expected 1 or 0"),
        ("x,a,b\n1,1,0", {"label": ["a", "b"], "class_names": ["a"]}, "2 columns.*1 class_names"),
        ("x,a,b\n1,1,0", {"label": ["a", "b"], "class_names": ["b", "c"]}, "in other places"),
    ],
)
def test_doubtful_labels_are_refused(read, content, options, message):
    with pytest.raises(cg.InputError, match=message):
        read(content, **options)


def test_unknown_labels_are_noted_with_their_lines(read):
    (note,) = read("x,a,b\n1,1,0\n2,,\n3,1,", label=["a", "b"]).notes
    assert "3 labels unknown, on lines 3, 4" in note


def test_an_unknown_class_never_becomes_the_amount_minus_one(read):
    data = read("x,y\n1,34\n2,\n3,-5")
    np.testing.assert_array_equal(data.with_label_form("numbers").labels, [34, NAN, NAN])
    assert 'label_type = "numbers"' in data.notes[0]


def test_every_split_reads_its_labels_alike(read):
    data = read("x,y,split\n1,2.5,train\n2,-3,test\n3,,test", split="test")
    np.testing.assert_array_equal(data.labels, [-3, NAN])


@pytest.mark.parametrize(
    "content",
    [
        "id,x,y\na,1,2\nb,2,3\nTotal,3,5",
        "id,x,y\na,1,2\nb,2,3\nTotal:,9,9",
        "id,x,y\nSum,3,5\na,1,2\nb,2,3",
        "id,x,y\na,1,2\nb,2,3\nTotal,3,5\nMean,1.5,2.5",
        "x,y\n1,2\n2,3\nTotal,5",
    ],
)
def test_rows_of_sums_and_means_are_left_out(read, content):
    data = read(content)
    assert data.labels.tolist() == [2, 3] and "left out the row" in data.notes[0]


def test_a_word_that_only_sounds_like_a_sum_stays(read):
    assert len(read("word,y\ncat,0\ndog,1\ntotal,0", features=None, text="word")) == 3
    assert len(read("grade,x,y\ngood,1,0\nbad,2,1\naverage,7,0")) == 3
