"""DataLoaders, items of (x, y, c), and Hugging Face's `datasets`."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset, WeightedRandomSampler

import conceptgauge as cg

INPUTS, LABELS = torch.arange(8.0).reshape(4, 2), torch.tensor([2, 0, 1, 1])
CONCEPTS = torch.tensor([[1, 0], [0, 0], [1, 1], [0, 1]])
TRIPLES = TensorDataset(INPUTS, LABELS, CONCEPTS)


@pytest.mark.parametrize(
    ("given", "rows"),
    [
        (TRIPLES, [0, 1, 2, 3]),
        (DataLoader(TRIPLES, 3, shuffle=True, drop_last=True), [0, 1, 2, 3]),
        (DataLoader(TRIPLES, 2, sampler=SubsetRandomSampler(np.array([3, 1]))), [1, 3]),
        (DataLoader(TRIPLES, 2, sampler=[2, 0]), [2, 0]),
    ],
)
def test_a_loader_gives_each_of_its_samples_once(given, rows):
    data = cg.Data(given)
    assert torch.equal(torch.stack([data.item(n) for n in range(len(data))]), INPUTS[rows])
    assert data.labels.tolist() == LABELS[rows].tolist()
    assert data.concepts.values.tolist() == CONCEPTS[rows].tolist()
    assert data.notes == ["The Dataset's items were read as (input, label, concept labels)."]


def test_a_collate_function_still_makes_the_inputs():
    def tokenize(items):
        ids = torch.tensor([[ord(letter) for letter in text] for text, _ in items])
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": torch.tensor([y for _, y in items])}

    data = cg.Data(DataLoader([("ab", 1), ("c", 0)], 2, collate_fn=tokenize))
    assert data.item(0)["input_ids"].tolist() == [97, 98] and data.labels.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (DataLoader(TRIPLES, sampler=WeightedRandomSampler([1, 1, 1, 9], 4)), "WeightedRandomSampler repeats"),
        (DataLoader(TRIPLES, batch_size=None), "cannot be told apart"),
        (DataLoader(TRIPLES, collate_fn=lambda items: torch.stack([x for x, _, _ in items], 1)), "samples first"),
        (TensorDataset(INPUTS, LABELS, torch.arange(4)), "a row of concept labels"),
        (TensorDataset(INPUTS, CONCEPTS, LABELS), "a row of concept labels"),
    ],
)
def test_what_could_mean_something_else_is_refused(given, message):
    with pytest.raises(cg.InputError, match=message):
        cg.Data(given)


@pytest.fixture(scope="module")
def datasets():
    return pytest.importorskip("datasets")


@pytest.fixture
def birds(datasets):
    columns = {
        "img": [Image.new("RGB", (8, 6), (red, 0, 0)) for red in (10, 20, 30)],
        "file": ["a.png", "b.png", "c.png"],
        "species": [1, 0, -1],
        "striped": [True, None, False],
        "bill": [2, 0, -1],
    }
    table = datasets.Dataset.from_dict(columns).cast_column("species", datasets.ClassLabel(names=["wren", "tern"]))
    return table.cast_column("bill", datasets.ClassLabel(names=["cone", "hook", "dagger"]))


@pytest.mark.slow
@pytest.mark.parametrize("form", [None, "torch"])
def test_a_hub_table_of_images(birds, form):
    data = cg.Data(birds.with_format(form), concepts=["striped", "bill"])
    assert np.max(np.asarray(data.item(1))) == 20
    assert (data.class_names, data.labels.tolist()) == (["wren", "tern"], [1, 0, -1])
    assert data.concepts.score_names == ["striped", "bill::cone", "bill::dagger"]
    np.testing.assert_array_equal(data.concepts.values, [[1, 1], [np.nan, 0], [0, np.nan]])


@pytest.mark.slow
def test_a_hub_tables_own_transform_makes_the_inputs(birds):
    def transform(rows):
        pixels = [torch.tensor(np.array(image)).permute(2, 0, 1) / 10 for image in rows["img"]]
        return {**rows, "pixel_values": pixels}

    data = cg.Data(birds.remove_columns("bill").with_transform(transform))
    assert list(data.item(2)) == ["pixel_values"] and data.item(2)["pixel_values"].max() == 3
    assert (data.class_names, data.labels.tolist()) == (["wren", "tern"], [1, 0, -1])


@pytest.mark.slow
def test_a_hub_table_of_texts_tokens_or_features(datasets):
    texts = datasets.Dataset.from_dict({"sentence": ["good", "bad"], "label": [1, 0], "idx": [7, 8]})
    assert cg.Data(texts).item(1) == "bad" and cg.Data(texts).labels.tolist() == [1, 0]
    tokens = texts.add_column("input_ids", [[5, 6], [7]]).add_column("attention_mask", [[1, 1], [1]])
    assert {key: part.tolist() for key, part in cg.Data(tokens).item(1).items()} == {
        "input_ids": [7],
        "attention_mask": [1],
    }
    rows = datasets.Dataset.from_dict({"x": INPUTS.tolist(), "y": LABELS.tolist(), "c": CONCEPTS.tolist()})
    data = cg.Data(rows, labels="y", concepts="c")
    assert data.item(1).tolist() == [2, 3] and data.concepts.values.tolist() == CONCEPTS.tolist()
    with pytest.raises(cg.InputError, match="unclear.*sentence, other"):
        cg.Data(texts.add_column("other", ["a", "b"]))
    with pytest.raises(cg.InputError, match="splits train. Pass one"):
        cg.Data(datasets.DatasetDict(train=texts))


@pytest.mark.slow
def test_lists_of_classes_are_multi_label_targets(datasets):
    classes = datasets.Sequence(datasets.ClassLabel(names=["joy", "fear", "anger"]))
    table = datasets.Dataset.from_dict({"text": ["a", "b"], "labels": [[2, 0], [1]]}).cast_column("labels", classes)
    data = cg.Data(table)
    assert (data.labels.tolist(), data.class_names) == ([[1, 0, 1], [0, 1, 0]], ["joy", "fear", "anger"])
