"""Labels that could be read in two ways, and Parquet."""

import numpy as np
import pandas as pd
import pytest
import torch
from inputs import miniatures
from inputs.miniatures import write
from pytest import approx
from torch import nn
from toys import exposed, linear, measure

import conceptgauge as cg
from conceptgauge.data.labels import ConceptLabels


@pytest.mark.parametrize(
    ("columns", "is_doubtful"),
    [
        ({"a": [1, -1, None]}, True),
        ({"a": [-1, -1, None]}, True),
        ({"a": [1, -1, 1], "b": [1, 0, 1]}, True),
        ({"a": [1, -1, 1], "b": [1, None, 1]}, True),
        ({"a": [1, -1, 1], "b": [-1, -1, 1]}, False),
        ({"a": [1, 0, None]}, False),
    ],
)
def test_minus_one_may_be_uncertain_unless_the_table_has_only_signs(columns, is_doubtful):
    truth = pd.DataFrame(columns, dtype=float)
    report = cg.evaluate_tables(truth.fillna(1).clip(0), truth)
    assert any("uncertain" in warning for warning in report.warnings) == is_doubtful


@pytest.mark.parametrize("label", ["a", ["a", "b"]])
def test_minus_one_among_a_models_labels(tmp_path, label):
    data = cg.data.table(write(tmp_path / "t.csv", "x,a,b\n1,1,\n2,-1,1\n3,,1\n"), features="x", label=label)
    assert "uncertain" in data.notes[0]


@pytest.mark.parametrize("values", [["F", "N"], ["T", "Y"], ["F", "N", "T"], ["N", "false"], ["0", "2", "N"]])
def test_letters_that_would_be_one_truth_value_stay_apart(tmp_path, values):
    file = write(tmp_path / "t.csv", "x,kind,class\n" + "".join(f"1,{value},{value}\n" for value in values))
    if values[0].isdigit():
        data = cg.data.table(file, features="x", concepts="kind", concept_types="categorical")
    else:
        data = cg.data.table(file, features="x", concepts="kind", label="class")
        assert (data.class_names, data.labels.tolist()) == (values, list(range(len(values))))
        assert ConceptLabels.of({"kind": values}).concepts == data.concepts.concepts
    assert data.concepts.score_names == [f"kind::{value}" for value in values]
    with pytest.raises(cg.InputError, match="look like categories"):
        cg.data.table(file, features="kind")


@pytest.mark.parametrize("values", [["Y", "N"], ["T", "F"], ["y", "no", "N"], ["yes", "no", "false"], ["1", "N", "0"]])
def test_spellings_of_yes_and_no_stay_binary(values):
    assert ConceptLabels.of({"a": values}).values[:, 0].tolist() == [1, 0, 0][: len(values)]


def test_confusing_n_with_f_is_an_error(tmp_path):
    truth = write(tmp_path / "truth.csv", "id,kind\na,N\nb,F\nc,N\nd,F\n")
    predicted = write(tmp_path / "predicted.csv", "id,kind\na,N\nb,N\nc,N\nd,N\n")
    assert cg.evaluate_tables(predicted, truth)["concept_accuracy"]["error"].value == 0.5


def test_parquet_gives_what_csv_gives(tmp_path):
    table = pd.DataFrame(
        {
            "id": [2**60 + 1, 2**60 + 2, 7],
            "x": np.array([0.1, 2, 3], np.float32),
            "bird": pd.Categorical(["wren", "tern", "wren"]),
            "striped": pd.array([True, None, False]),
            "bill": ["cone", None, "dagger"],
        }
    ).set_index("id")
    table.to_parquet(tmp_path / "t.parquet")
    table.to_csv(tmp_path / "t.csv")
    options = {"features": "x", "label": "bird", "concepts": "*"}
    found, expected = (cg.data.table(tmp_path / name, **options) for name in ("t.parquet", "t.csv"))
    assert [found.id(n) for n in range(3)] == [str(2**60 + 1), str(2**60 + 2), "7"]
    assert found.labels.tolist() == [1, 0, 1] and torch.equal(found.item(0), expected.item(0))
    assert found.concepts.score_names == ["striped", "bill::cone", "bill::dagger"]
    np.testing.assert_array_equal(found.concepts.values, expected.concepts.values)


def test_a_damaged_parquet_file_is_named(tmp_path):
    with pytest.raises(cg.InputError, match="t.parquet is not a readable Parquet file"):
        cg.data.table(write(tmp_path / "t.parquet", "x\n1\n"), features="x")


def always_first_of_two():
    return exposed(nn.AdaptiveAvgPool2d(1), nn.Flatten(), linear(torch.zeros(2, 3), [1.0, 0.0]))


def test_a_head_for_the_species_that_a_part_of_cub_has(tmp_path):
    data = cg.data.cub(miniatures.cub(tmp_path), split="all")  # three auks and two wrens, but no tern

    def accuracy(**options):
        model = cg.Model(always_first_of_two(), normalize="none", **options)
        return next(iter(measure(model, data, None, cg.TaskAccuracy()))).value

    with pytest.raises(cg.InputError, match="Only 2 of them have samples.*class_names.*001.Auk, 003.Wren"):
        accuracy()
    assert accuracy(class_names=["001.Auk", "003.Wren"]) == approx(3 / 5)
    assert accuracy(class_names=["003.Wren", "001.Auk"]) == approx(2 / 5)


def test_cub_keeps_and_renumbers_the_chosen_species(tmp_path):
    root = miniatures.cub(tmp_path)
    whole, data = cg.data.cub(root, split="all"), cg.data.cub(root, split="all", classes=["Tern", 3])
    assert (data.class_names, data.labels.tolist()) == (["002.Tern", "003.Wren"], [1, 1])
    np.testing.assert_array_equal(data.concepts.values, whole.concepts.values[3:])
    np.testing.assert_array_equal(data.landmarks_at(0), whole.landmarks_at(3))
    for classes, message in (([0], "ids start at 1"), ([1, "auk"], "001.Auk twice"), ([2], "no images of these")):
        with pytest.raises(cg.InputError, match=message):
            cg.data.cub(root, classes=classes)
