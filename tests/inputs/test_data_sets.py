"""The readers of published data sets, on miniatures."""

import shutil

import numpy as np
import pytest
import torch
from inputs import miniatures
from inputs.miniatures import areas, write

import conceptgauge as cg
from conceptgauge.data import awa2, broden, cebab, celeba, cub, derm7pt
from conceptgauge.errors import InputError


def replace_in(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_cub_joins_its_lists_by_image_id(tmp_path):
    miniatures.cub(tmp_path)
    data = cub(tmp_path, crop="box")
    assert (data.id(1), data.labels.tolist(), len(data.class_names)) == ("birds/7.jpg", [0, 2], 3)
    assert (data.item(1).size, data.landmark_names) == ((4, 5), ["beak", "left eye"])
    np.testing.assert_array_equal(data.frame(1).points(data.landmarks_at(1)), [[1.5, 2], [np.nan, np.nan]])
    assert (len(data.concepts.names), data.concepts.names[0]) == (112, "has_part::2")
    assert cub(tmp_path, split="all", attribute_set=312).concepts.values.shape == (5, 312)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [[1, 0], [0, 0]]),
        ({"attributes": "majority"}, [[1, 1], [0, 1]]),  # a tie, and no counted votes, are both present
        ({"attributes": "image"}, [[np.nan, np.nan], [1, np.nan]]),
        ({"attributes": "image", "min_certainty": 1}, [[0, np.nan], [1, np.nan]]),
    ],
)
def test_cub_attributes(tmp_path, options, expected):
    np.testing.assert_array_equal(cub(miniatures.cub(tmp_path), **options).concepts.values[:, :2], expected)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("images.txt", "7.jpg", "8.jpg", "not found.*birds/8.jpg"),
        ("image_class_labels.txt", "7 3", "7 4", "line 2: class is 4"),
        ("train_test_split.txt", "7 0\n", "", "no line for 1 image: 7"),
        ("bounding_boxes.txt", "5 2.0", "5 x", "line 3, column 'x'"),
        ("parts/part_locs.txt", "5 2 0.0", "5 1 0.0", "lines 5, 6"),
    ],
)
def test_a_damaged_cub_list_is_named(tmp_path, file, old, new, message):
    replace_in((root := miniatures.cub(tmp_path)) / file, old, new)
    with pytest.raises(InputError, match=f"{file}.*{message}"):
        cub(root)


def test_cebab_pairs_an_original_with_the_edits_of_one_aspect(tmp_path):
    data = cebab(path := miniatures.cebab(tmp_path))
    assert data.pairs.to_numpy().tolist() == [
        ["food", "Positive", "Negative", 0, 1],
        ["food", "Positive", "unknown", 0, 2],
        ["food", "Negative", "unknown", 1, 2],
        ["food", "Negative", "Positive", 1, 3],
        ["food", "unknown", "Positive", 2, 3],
        ["noise", "unknown", "Negative", 0, 5],
    ]
    assert (data.item(1), data.groups[-1], data.labels.tolist()) == ("Review 1.", "02", [1, 0, -1, 1, 0, -1, 0])
    assert cebab(path, classes="stars").labels.tolist() == [4, 0, 2, 3, 1, -1, 1]
    assert "1 edit without a majority" in data.notes[0]


def test_broden_has_layers_and_whole_image_labels(tmp_path):
    data = broden(miniatures.broden(tmp_path))
    assert [areas(data, sample) for sample in range(2)] == [{"car": 36, "door": 24, "street-s": 48, "wheel": 12}, {}]
    assert data.mask_source.categories == ["object", "part", "scene", "part"]
    assert data.mask_source.default_union == "netdissect"
    assert areas(data, 0, (1, 1))["wheel"] == 0  # still listed, for the union rule
    objects = broden(tmp_path, categories="object", split="train")
    assert (len(objects), areas(objects, 0), objects.mask_source.categories) == (1, {"car": 36}, ["object"] * 2)
    replace_in(tmp_path / "index.csv", "4,3,ade", "4,3.0,ade")
    assert areas(broden(tmp_path), 0)["street-s"] == 48


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("index.csv", "4,3,ade", "4,4,ade", "line 2: the label 4 is not in label.csv"),
        ("index.csv", "part_2", "part_3", "not found.*a_part_3.png"),
        ("index.csv", "train,6,8,3,4", "train,6,8,6,8", "is 4 x 3; expected 8 x 6"),
        ("label.csv", "2,door", "inf,door", "line 3, column 'number'"),
    ],
)
def test_a_damaged_broden_is_refused(tmp_path, file, old, new, message):
    replace_in(miniatures.broden(tmp_path) / file, old, new)
    with pytest.raises(InputError, match=message):
        broden(tmp_path).masks_at(0, (3, 4))


@pytest.mark.parametrize("as_csv", [False, True])
def test_celeba(tmp_path, as_csv):
    attributes = miniatures.celeba(tmp_path) / "Anno/list_attr_celeba.txt"
    if as_csv:
        attributes.unlink()
        write(tmp_path / "list_attr_celeba.csv", "image_id,Bald,Smiling\n01.jpg,-1,1\n02.jpg,1,-1\n03.jpg,-1,-1\n")
    data = celeba(tmp_path, label="smiling")
    assert (data.labels.tolist(), data.concepts.names, data.concepts.values.tolist()) == ([1, 0], ["Bald"], [[0], [1]])
    assert data.landmarks_at(1)[2].tolist() == [6, 7]


def test_a_cut_off_celeba_list_is_refused(tmp_path):
    replace_in(miniatures.celeba(tmp_path) / "Anno/list_attr_celeba.txt", "03.jpg -1 -1\n", "")
    with pytest.raises(InputError, match="lists 2 images, but its first line says 3"):
        celeba(tmp_path)


def test_awa2_keeps_the_order_of_its_class_list(tmp_path):
    data = awa2(miniatures.awa2(tmp_path), split="test")
    assert [data.id(0), data.id(1)] == ["zebra/4.jpg", "grizzly+bear/4.jpg"]
    assert data.concepts.values.tolist() == [[1, 0, 1], [0, 1, 1]]
    assert len(awa2(tmp_path, split="train")) == 8
    assert awa2(tmp_path, split="unseen").labels.tolist() == [1] * 5


def test_derm7pt_has_the_same_categories_in_every_split(tmp_path):
    replace_in(miniatures.derm7pt(tmp_path) / "meta/meta.csv", "diffuse regular", "Diffuse Regular")
    data = derm7pt(tmp_path)
    assert (data.class_names, data.labels.tolist()) == (["melanoma", "miscellaneous", "nevus"], [2, 0])
    assert data.concepts.concepts[2].values == ("absent", "irregular", "regular")
    assert data.concepts.values[:, 2].tolist() == [2, 1]
    assert data.item(1).size == (8, 6)
    assert "blue areas" in derm7pt(tmp_path, grouped=False).concepts.concepts[3].values


def test_derm7pt_needs_no_images_for_saved_scores(tmp_path):
    shutil.rmtree(miniatures.derm7pt(tmp_path) / "images")
    data = derm7pt(tmp_path, split="all", subgroups="diagnosis")
    saved = data.with_activations({"scores": data.concepts.targets()})
    report = cg.evaluate(None, saved, concepts=cg.Units("scores"), metrics=cg.ConceptAccuracy())
    report.save(tmp_path / "run")
    assert set(report.subgroups.query("score == 'error'")["subgroup"]) == set(data.class_names)
    with pytest.raises(cg.InputError, match="images"):
        cg.evaluate(torch.nn.Flatten(), data, metrics=cg.TaskAccuracy())
