import numpy as np
import pandas as pd
import pytest
import torch
from inputs.miniatures import areas, picture, write
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from conceptgauge.data.dataset import Data
from conceptgauge.data.labels import ConceptLabels
from conceptgauge.errors import InputError

INPUTS = torch.arange(6.0).reshape(3, 2)


class Stream(IterableDataset):
    def __len__(self):
        return 3

    def __iter__(self):
        return iter(INPUTS)


@pytest.mark.parametrize(
    "data",
    [
        Data(INPUTS, labels=torch.tensor([2, 0, 1])),
        Data(INPUTS.numpy(), labels=["c", "a", "b"]),
        Data(TensorDataset(INPUTS, torch.tensor([2, 0, 1]))),
        Data([{"input": row, "label": label} for row, label in zip(INPUTS, (2, 0, 1), strict=True)]),
    ],
)
def test_tensors_and_datasets_give_the_same_samples(data):
    subset = data.select([2, 0])
    assert subset.labels.tolist() == [1, 2]
    assert subset.item(0).tolist() == [4, 5]


@pytest.mark.parametrize("inputs", [iter(INPUTS), (row for row in INPUTS), DataLoader(Stream()), Stream()])
def test_one_shot_iterators_are_refused(inputs):
    with pytest.raises(InputError, match="cannot be indexed"):
        Data(inputs)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [([10, None, 2], [10, -1, 2]), (["b", np.nan, "a"], [1, -1, 0]), (pd.array([10, None, 2]), [10, -1, 2])],
)
def test_a_missing_label_is_unknown_and_changes_no_other(labels, expected):
    assert Data(INPUTS, labels=labels).labels.tolist() == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": [0, 1]}, "3 inputs but 2 rows of labels"),
        ({"labels": [0.5, 1, np.inf]}, "sample 2 is infinite"),
        ({"labels": [0, 1, 2], "class_names": ["a", "b"]}, "2 has no name"),
        ({"groups": ["a", None, "b"]}, "none missing"),
        ({"landmarks": np.zeros((3, 4, 3))}, "landmarks x 2"),
        ({"size": 0}, "whole number from 1 to 8,192"),
        ({"size": 8}, "apply to image files"),
        ({"concepts": {"a": [0, 1, -1]}}, "both -1 and 0"),
        ({"concepts": {"a": ["0", "1", "l"]}}, "mixes numbers with the text 'l'"),
        ({"concepts": {"a": ["red", "Red.", "blue"]}}, "both 'Red.' and 'red'"),
        ({"concepts": {"a": [0, 1, 2]}, "concept_types": "binary"}, "declared binary, but has the value 2"),
        ({"concepts": {"age": [0, 1, 2]}, "concept_types": {"ages": "binary"}}, "Did you mean 'age'"),
    ],
)
def test_mistakes_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        Data(INPUTS, **options)


def test_types_of_concepts():
    columns = {"a": [-1, 1, None], "b": [True, None, False], "c": ["y1", "x", None], "d": [10, 2, 2], "e": [0.5, 1, 2]}
    labels = ConceptLabels.of(columns, types={"d": "categorical"})
    assert labels.score_names == ["a", "b", "c::x", "c::y1", "d::2", "d::10", "e"]
    expected = [[0, 1, 0, 1, 0, 1, 0.5], [1, np.nan, 1, 0, 1, 0, 1], [np.nan, 0, np.nan, np.nan, 1, 0, 2]]
    np.testing.assert_array_equal(labels.targets(), expected)


def test_masks_as_planes_or_as_indices():
    indices = np.array([[[0, 1, 1], [-1, -1, 1]]])
    for masks in (indices, np.stack([indices == 0, indices == 1], axis=1)):
        data = Data(torch.zeros(1, 3, 2, 3), masks=masks, mask_names=["a", "b"])
        assert areas(data, 0, (4, 6)) == {"a": 4, "b": 12}
    with pytest.raises(InputError, match="sample 0: its mask has shape"):
        Data(torch.zeros(1, 3, 3, 2), masks=indices, mask_names=["a", "b"]).masks_at(0, (4, 6))


def test_an_unreadable_image_is_named_or_skipped_and_counted(tmp_path):
    files = [write(tmp_path / "bad.jpg", ""), picture(tmp_path / "good.jpg")]
    with pytest.raises(InputError, match="bad.jpg"):
        Data(files).item(0)
    data = Data(files, labels=[0, 1], unreadable="skip")
    assert data.labels.tolist() == [1]
    assert data.notes == [f"Skipped 1 unreadable image: {files[0]}."]
