"""Lists, tables and Datasets in the forms in which they are published."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from inputs.miniatures import areas, picture, write
from pytest import approx

import conceptgauge as cg
from conceptgauge.data.labels import ConceptLabels
from conceptgauge.files.word_lists import read_words

NAN = np.nan
ATTRIBUTES = "2\r\nBald Young \r\n1.jpg -1  1\r\n2.jpg  1 -1\r\n"


def test_celebas_lists_are_tables(tmp_path):
    for number in (1, 2):
        picture(tmp_path / f"faces/{number}.png")
    file = write(tmp_path / "attributes.txt", ATTRIBUTES)
    points = write(tmp_path / "points.txt", "2\nnose_x nose_y eye_x eye_y\n2.jpg 5 4 3 2\n1.jpg 1 2 3 4\n")
    faces = cg.data.folder(tmp_path / "faces", concepts=file, landmarks=points)
    listed = cg.data.table(file, image="image", concepts="*")
    assert faces.concepts.values.tolist() == listed.concepts.values.tolist() == [[0, 1], [1, 0]]
    assert (faces.landmark_names, faces.landmarks_at(1).tolist()) == (["eye", "nose"], [[3, 2], [5, 4]])
    predicted = pd.DataFrame({"id": ["2.jpg", "1.jpg"], "Bald": [0.9, 0.2], "Young": [0.1, 0.3]})
    assert cg.evaluate_tables(predicted, file)["concept_accuracy"]["error"].value == 0.25
    with pytest.raises(cg.InputError, match="has 2 rows, but its first line says 3"):
        cg.data.table(write(file, "3" + ATTRIBUTES[1:]), image="image")


@pytest.mark.parametrize(("split", "labels"), [(0, [0, 1]), ("2", [2]), (2, [2])])
def test_numbered_splits(tmp_path, split, labels):
    file = write(tmp_path / "t.csv", "x,y,split\n1,0,0\n1,1,0.0\n1,2,2.0\n")
    assert cg.data.table(file, features="x", label="y", split=split).labels.tolist() == labels


@pytest.mark.parametrize(
    "item",
    [
        lambda x, y, c: (x, [y, c]),
        lambda x, y, c: (x, (c, y)),
        lambda x, y, c: (x, {"label": y, "concepts": c}),
        lambda x, y, c: {"inputs": {"x": x}, "labels": {"y": y}, "concepts": {"c": c}},
        lambda x, y, c: {"input": x, "label": y, "concepts": {"0": c[0], "1": c[1]}},
    ],
)
def test_nested_items(item):
    inputs, truth = torch.rand(3, 4), torch.tensor([[1, 0], [0, 1], [1, 1]])
    data = cg.Data([item(inputs[row], 2 - row, truth[row]) for row in range(3)])
    assert torch.equal(data.item(1), inputs[1]) and data.labels.tolist() == [2, 1, 0]
    assert data.concepts.values.tolist() == truth.tolist() and data.concepts.names == ["0", "1"]


def test_a_target_of_two_numbers_is_a_label_and_one_of_two_rows_is_refused():
    assert cg.Data([(torch.ones(2), [0.5, 2.0])]).labels.tolist() == [[0.5, 2]]
    with pytest.raises(cg.InputError, match="2 parts"):
        cg.Data([(torch.ones(2), [torch.ones(3), torch.ones(4)])])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("w.txt", "red wing\nnull"),
        ("w.txt", '["red wing", "null"]'),
        ("w.json", '{"wren": ["red wing"], "tern": ["null"]}'),
        ("w.json", '{"0": "red wing", "1": "null"}'),
        ("w.json", '{"red wing": 0, "null": 1}'),
        ("w.json", '[{"id": 1, "name": "red wing"}, {"id": 2, "name": "null"}]'),
        ("w.csv", "Word;count\nred wing;3\nnull;1\n"),
        ("w.csv", 'word,count\nred wing,"1,200"\nnull,1\n'),
        ("w.csv", '"red wing"\nnull\n'),
        ("w.csv", ",0\n0,red wing\n1,null\n"),
    ],
)
def test_forms_of_a_word_list(tmp_path, name, content):
    assert read_words(write(tmp_path / name, content)) == ["red wing", "null"]


@pytest.mark.parametrize(("name", "content"), [("w.json", "[1, 2]"), ("w.csv", "en,de\nwing,Feder\n")])
def test_a_file_without_clear_words_is_refused(tmp_path, name, content):
    with pytest.raises(cg.InputError, match="list of words|no column 'word'"):
        read_words(write(tmp_path / name, content))


def test_an_unused_attribute_among_soft_labels_is_soft():
    soft = {"a": [0.2, 0.9], "b": [0.5, 0.0], "unused": [0, 0]}
    assert ConceptLabels.of(soft).score_types.tolist() == ["continuous"] * 3
    assert ConceptLabels.of({"weight": [2.5, 9], "unused": [0, 0]}).concepts[1].type == "binary"
    assert "Scored as binary" in ConceptLabels.of(soft | {"sure": [0, 1]}).notes[0]


def test_minus_one_among_grades():
    for types in (None, "categorical"):
        assert np.isnan(ConceptLabels.of({"a": [1, 3, -1]}, types=types).values[:, 0]).tolist() == [False, False, True]
    assert ConceptLabels.of({"a": [1, 3, -1]}, types="continuous").values[2] == -1
    assert ConceptLabels.of({"a": [-2, -1, 1, 2]}).values[1] == -1
    for columns in ({"a": [0, 1, 2, -1]}, {"a": [1, -1, NAN], "b": [0, 1, 1]}):
        with pytest.raises(cg.InputError, match="missing=-1"):
            ConceptLabels.of(columns)


def test_further_values_for_unknown(tmp_path):
    file = write(tmp_path / "t.csv", "image;x;y;a;b\n0.png;-1;cat;-1.0;0,5\n1.png;2;Unsure;0;unsure\n2.png;3;dog;1;2\n")
    for number in range(3):
        picture(tmp_path / f"{number}.png")
    missing = [-1, "unsure"]
    rows = cg.data.table(file, features="x", label="y", concepts=["a", "b"], missing=missing)
    assert rows.item(0) == -1 and rows.labels.tolist() == [0, -1, 1]
    np.testing.assert_array_equal(rows.concepts.values, [[NAN, 0.5], [0, NAN], [1, 2]])
    outputs = cg.data.table(file, features="x", label=["a", "b"], missing=missing)
    np.testing.assert_array_equal(outputs.labels, rows.concepts.values)
    images = cg.data.folder(tmp_path, concepts=file, missing=missing)
    np.testing.assert_array_equal(images.concepts.values[:, 2:], rows.concepts.values)


@pytest.mark.parametrize(("scores", "error"), [([1, 0, -1, 1], 1 / 3), ([2.5, -1, 0.5, -1], 0)])
def test_minus_one_is_unknown_among_answers_but_not_among_logits(scores, error):
    report = cg.evaluate_tables(pd.DataFrame({"a": scores}), pd.DataFrame({"a": [1, 0, -1, 0]}), missing=-1)
    found = report["concept_accuracy"]
    assert found["error"].value == approx(error) and found.table["n"].tolist() == [3]


def test_class_names_that_differ_in_case(tmp_path):
    for name in ("Cat", "cat"):
        picture(tmp_path / name / f"{len(list(tmp_path.iterdir()))}.png")
    with pytest.raises(cg.InputError, match="both 'Cat' and 'cat'"):
        cg.data.folder(tmp_path)
    with pytest.raises(cg.InputError, match="both 'Cat' and 'cat'"):
        cg.Data(torch.ones(2, 1), labels=["Cat", "cat"])
    assert cg.data.folder(tmp_path, class_names=["dog", "cat"]).labels.tolist() == [1, 1]
    assert cg.Data(torch.ones(2, 1), labels=["a", "A"], class_names=["A", "a"]).labels.tolist() == [1, 0]


def parquet(path, names, **columns):
    arrow, writer = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    features = {column: {"_type": "ClassLabel", "names": own} for column, own in names.items()}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    writer.write_table(arrow.table(columns).replace_schema_metadata(metadata), path)
    return path


def test_class_names_that_a_parquet_file_stores(tmp_path):
    names = {"bird": ["wren", "auk", "tern"], "striped": ["yes", "no"]}
    file = parquet(tmp_path / "t.parquet", names, id=[1, 2, 3], x=[1, 2, 3], bird=[0, 2, -1], striped=[0, 1, 0])
    data = cg.data.table(file, features="x", label="bird", concepts="striped")
    assert (data.class_names, data.labels.tolist()) == (names["bird"], [0, 2, -1])
    assert data.concepts.values[:, 0].tolist() == [1, 0, 1]
    assert cg.data.table(file, features="x", label="bird", class_names=sorted(names["bird"])).labels[0] == 2
    assert cg.data.table(file, features="x", concepts="bird").concepts.score_names == ["bird::tern", "bird::wren"]
    renumbered = parquet(tmp_path / "p.parquet", {"bird": ["tern", "wren", "auk"]}, id=[1, 2, 3], bird=[1, 0, 0])
    by_name = pd.DataFrame({"id": [1, 2, 3], "bird": ["wren", "tern", "auk"]})
    for predicted in (renumbered, by_name, by_name.assign(bird=[0, 2, 1])):
        assert cg.evaluate_tables(predicted, file)["concept_accuracy"]["error"].value == 0


def colour_areas(folder, table):
    mask = np.zeros((6, 8, 3), np.uint8)
    mask[:2], mask[2:5] = (70, 130, 180), (0, 0, 142)
    picture(folder / "images/a.png")
    picture(folder / "masks/a.png", mask)
    names = write(folder / "names.csv", table)
    return areas(cg.data.folder(folder / "images", masks=folder / "masks", mask_names=names), 0)


@pytest.mark.parametrize(
    "table",
    [
        "id,name,r,g,b\n0,none,0,0,0\n1,ego,0,0,0\n23,sky,70,130,180\n26,car,0,0,142\n-1,plate,0,0,142\n",
        'name,color\nsky,"(70, 130, 180)"\ncar,0 0 142\n',
        "name,hex\nsky,4682b4\ncar,#00008e\nCar,#00008f\n",
    ],
)
def test_forms_of_a_colour_table(tmp_path, table):
    assert colour_areas(tmp_path, table) == {"sky": 16, "car": 24}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("id,name,r,g,b\n1,sky,70,130,180\n2,car,0,0,142\n3,van,0,0,142\n", "#00008e, which car, van share"),
        ("id,name,colour\n1,sky,bluish\n", "line 2: expected a colour"),
        ("name,colour\n", "has no rows"),
    ],
)
def test_a_faulty_colour_table_is_refused(tmp_path, table, message):
    with pytest.raises(cg.InputError, match=message):
        colour_areas(tmp_path, table)


def test_sentences_without_their_words_are_left_out(tmp_path):
    def sentence(*forms):
        return "".join("\t".join([str(n), form, "_", "X", *"______"]) + "\n" for n, form in enumerate(forms, 1)) + "\n"

    hidden = "# text = ___ __\n" + sentence("_", "_")
    data = cg.data.conllu(write(tmp_path / "a.conllu", hidden + sentence("a", "_")))
    assert [len(data), data.item(0)] == [1, "a _"] and "Left out 1 sentence" in data.notes[0]
    with pytest.raises(cg.InputError, match="has no words"):
        cg.data.conllu(write(tmp_path / "a.conllu", hidden))
