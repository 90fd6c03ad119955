"""The readers of a user's own layout: folder, table and pairs."""

import numpy as np
import pytest
import torch
from inputs.miniatures import areas, picture, write
from PIL import Image

from conceptgauge.data import folder, pairs, table
from conceptgauge.data.readers.arguments import reader
from conceptgauge.errors import InputError


@pytest.fixture
def root(tmp_path):
    for name in ("dog/b.JPG", "cat/old/a.png", "cat/c.png"):
        picture(tmp_path / "images" / name)
    return tmp_path


def test_subfolders_are_classes(root):
    data = folder(root / "images", size=(3, 4))
    assert [data.id(sample) for sample in range(3)] == ["cat/c.png", "cat/old/a.png", "dog/b.JPG"]
    assert (data.labels.tolist(), data.class_names, data.item(0).size) == ([0, 0, 1], ["cat", "dog"], (4, 3))
    assert folder(root / "images", class_names=["dog", "ant", "cat"]).labels.tolist() == [2, 2, 0]
    assert not folder(str(root / "images/dog")).has("labels")


def test_what_a_folder_leaves_open_is_noted(tmp_path):
    for name in ("2/a.png", "10/a.png", "loose.png", "2/phone.HEIC"):
        write(tmp_path / name, "")
    data = folder(tmp_path)
    assert data.labels.tolist() == [0, 1, -1]
    assert [part in note for part, note in zip(("phone.HEIC", "No class", "10, 2"), data.notes, strict=True)] == [1] * 3


@pytest.mark.parametrize(
    ("options", "message"),
    [({"sise": 3}, "Did you mean 'size'"), ({"resize": "fit"}, "'stretch'"), ({"masks": "nowhere"}, "does not exist")],
)
def test_options_are_checked_in_python_too(root, options, message):
    with pytest.raises(InputError, match=message):
        folder(root, **options)


def test_tables_are_matched_to_images_by_name(root):
    both = write(root / "t.csv", "File,Label,furry\nimages\\dog\\b.jpg,3,yes\na,0,no\nstranger.png,1,no\n")
    marks = write(root / "m.csv", "image,landmark,x,y,visible\nc.png,nose,1.5,2,1\nc.png,ear,0,0,0\n")
    data = folder(root / "images", labels=both, concepts=both, landmarks=marks)
    assert data.labels.tolist() == [-1, 0, 3]
    np.testing.assert_array_equal(data.concepts.values, [[np.nan], [0], [1]])
    assert data.landmark_names == ["ear", "nose"]
    np.testing.assert_array_equal(data.landmarks_at(0), [[np.nan, np.nan], [1.5, 2]])
    assert "stranger.png" in data.notes[0] and "no row for 1 image: c.png" in data.notes[1]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("c.png,nose,1,2\ncat/c,nose,3,4", "lines 2, 3.*more than once"),
        ("c.png,nose,1,2\na.png,Nose,3,4", "both 'Nose' and 'nose'"),
        ("c.png,nose,0.1,0.2", "in pixels"),
        ("c.png,nose,5,", "line 2.*both x and y"),
        ("d.png,nose,5,5", "names none of the images"),
        ("b,nose,5,5", "line 2: 'b' could be any of"),
    ],
)
def test_doubtful_landmarks_are_refused(root, rows, message):
    picture(root / "images/cat/b.png")
    with pytest.raises(InputError, match=message):
        folder(root / "images", landmarks=write(root / "m.csv", f"image,landmark,x,y\n{rows}\n"))


def test_landmarks_on_a_rotated_image_need_an_orientation(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    picture(tmp_path / "a.jpg", exif=exif)
    marks = write(tmp_path / "m.csv", "image,landmark,x,y\na.jpg,nose,3,4\n")
    with pytest.raises(InputError, match="EXIF rotation"):
        folder(tmp_path, landmarks=marks).item(0)
    for orientation, expected in (("upright", [12, 12]), ("stored", [9, 16])):
        data = folder(tmp_path, landmarks=marks, size=24, orientation=orientation)
        assert data.frame(0).points(data.landmarks_at(0)).tolist() == [expected]


def masked(root, mask, names="id,name\n7,sky\n2,cat\n300,wheel\n"):
    picture(root / "a.jpg")
    write(root / "masks/labels.csv", names)
    mask.save(root / "masks/a.png")
    return folder(root, masks=root / "masks")


@pytest.mark.parametrize(
    ("mode", "id", "name"), [("L", 7, "sky"), ("P", 7, "sky"), ("RGB", 2, "cat"), ("I;16", 300, "wheel")]
)
def test_label_images_hold_ids_not_colours(tmp_path, mode, id, name):
    ids = np.zeros((6, 8), np.uint16 if mode == "I;16" else np.uint8)
    ids[:2] = id
    mask = Image.fromarray(ids).convert(mode)
    if mode == "P":
        mask.putpalette([200, 10, 90] * 256)
    data = masked(tmp_path, mask)
    assert len(data) == 1 and areas(data, 0, (3, 4)) == {name: 4}


def test_zero_counts_if_it_has_a_name(tmp_path):
    data = masked(tmp_path, Image.new("L", (8, 6)), "id,name,category\n0,wall,stuff\n1,cat,\n")
    assert (areas(data, 0), data.mask_source.categories) == ({"wall": 48}, ["stuff", "concept"])


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (Image.new("L", (8, 6), 254), "no name: 254"),
        (Image.new("L", (6, 8)), "is 6 x 8; expected 8 x 6"),
        (Image.new("RGB", (8, 6), (7, 0, 0)), "holds colours"),
    ],
)
def test_a_bad_mask_is_named(tmp_path, mask, message):
    with pytest.raises(InputError, match=f"a.png .*{message}"):
        masked(tmp_path, mask).masks_at(0, (6, 8))


def test_a_missing_mask_is_found_before_any_pass(tmp_path):
    picture(tmp_path / "b.jpg")
    with pytest.raises(InputError, match="not found.*b.png"):
        masked(tmp_path, Image.new("L", (8, 6)))


def test_a_table_of_features_numbers_its_splits_alike(tmp_path):
    path = write(tmp_path / "t.csv", "id,x2,x1,y,c_tone,split\n01,1,2,ant,dark,train\n02,3,4.5,bee,pale,Test\n")
    data = table(path, features="*", label="y", concepts="c_*", split="test")
    assert (data.item(0).tolist(), data.item(0).dtype, data.id(0)) == ([3, 4.5], torch.float32, "02")
    assert (data.labels.tolist(), data.concepts.targets().tolist()) == ([1], [[0, 1]])
    assert table(path, features=["X1", "x2"]).item(0).tolist() == [2, 1]


def test_tables_of_texts_and_of_images(root):
    texts = table(write(root / "t.csv", "say,y,g\nNA,-1,07\nok,1,7\n"), text="say", label="y", group="g")
    assert (texts.item(0), texts.labels.tolist(), texts.groups.tolist()) == ("NA", [0, 1], ["07", "7"])
    path = write(root / "t.csv", "file\nDog\\B.jpg\ngone.png\n")
    with pytest.raises(InputError, match="1 file not found.*gone.png"):
        table(path, image="file", images=root / "images")
    images = table(path, image="file", images=root / "images", unreadable="skip")
    assert len(images) == 1 and "gone.png" in images.notes[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one of"),
        ({"features": "x"}, "line 3, column 'x'"),
        ({"text": "y", "label": "z", "label_type": "classes"}, "line 2: the label '0.5' is not a class"),
        ({"text": "y", "label": "y", "class_names": ["ant"]}, "line 3: the label 'bee'"),
    ],
)
def test_bad_tables_are_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        table(write(tmp_path / "t.csv", "x,y,z\n1,ant,0.5\n,bee,1\n"), **options)


HEADER = "before,after,concept,from,to\n"


def test_pairs_share_samples_and_form_groups(tmp_path):
    rows = "A,B,food,bad,good\nC,D,noise,0,1\nB,E,noise,0,1\nB,A,food,good,bad\n"
    data = pairs(write(tmp_path / "p.csv", HEADER + rows))
    assert [data.item(sample) for sample in range(5)] == list("ABCDE")
    assert data.groups.tolist() == [0, 0, 1, 1, 0]
    expected = [["food", "bad", "good", 0, 1], ["noise", "0", "1", 2, 3], ["noise", "0", "1", 1, 4]]
    assert data.pairs.to_numpy().tolist() == expected
    assert data.select([4, 1]).pairs.to_numpy().tolist() == [["noise", "0", "1", 1, 0]]
    np.testing.assert_array_equal(data.concepts.values[:, 0], [0, 1, np.nan, np.nan, np.nan])
    assert "1 repeated pair" in data.notes[0]


def test_pairs_follow_their_images_when_one_is_skipped(root):
    rows = "gone.png,cat/c.png,x,a,b\ncat/c.png,dog/b.JPG,x,b,a\n"
    data = pairs(write(root / "images/p.csv", HEADER + rows), unreadable="skip")
    assert data.pairs.to_numpy().tolist() == [["x", "b", "a", 0, 1]]
    assert data.id(0).endswith("c.png")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("C,D,food,bad,bad", "line 3: from and to"),
        ("C,C,food,bad,good", "line 3: before and after"),
        ("B,A,food,bad,good", "line 3: an earlier line"),
        ("C,D,Food,bad,good", "both 'food' and 'Food'"),
        ("C,D,food,bad.,good", "both 'bad' and 'bad.'"),
    ],
)
def test_bad_pairs_are_refused(tmp_path, row, message):
    with pytest.raises(InputError, match=message):
        pairs(write(tmp_path / "p.csv", f"{HEADER}A,B,food,bad,good\n{row}\n"))


@pytest.mark.parametrize("margin", ["    ", ""])  # Python 3.13 compiles docstrings without their margin
def test_the_help_on_limit_is_among_a_readers_arguments(margin):
    def read(path): ...

    read.__doc__ = f"\n{margin}".join(["Reads.", "", "Args:", "    path: A file.", "", "Examples:", "    >>> 1"])
    assert "    path: A file.\n    limit: Keep only the first this many samples.\n\nExamples:" in reader(read).__doc__
