"""The rule by which a list's names find their images, broken files, and copies in a split."""

import numpy as np
import pytest
import torch
from inputs.miniatures import picture, write
from torch.utils.data import TensorDataset

import conceptgauge as cg
from conceptgauge.data.holding_out import held_out


def found(folder, files, names, **options):
    for file in files:
        picture(folder / file)
    table = write(folder / "list.csv", "\n".join(["image", *names]))
    data = cg.data.table(table, image="image", **options)
    return [data._file(sample).relative_to(folder).as_posix() for sample in range(len(data))]


@pytest.mark.parametrize(
    "names",
    [
        ["cat/a", "dog/b.v2"],
        ["a.jpg", "b.v2.png"],
        ["A", "b.v2"],
        ["release/cat/a.jpg", "release\\dog\\b.v2.png"],
        ["cat/a.jpg", "b.v2"],
        ["cat/a.bmp", "dog/b.v2.bmp"],
        ["/home/someone/cat/a.jpg", "C:\\old name\\dog\\b.v2.png"],
    ],
)
def test_a_table_and_a_folder_find_images_alike(tmp_path, names):
    root, files = tmp_path / "release", ["cat/a.jpg", "dog/b.v2.png"]
    assert found(root, files, names) == files
    labels = write(tmp_path / "labels.csv", f"image,label\n{names[1]},1\n{names[0]},0\n")
    assert cg.data.folder(root, labels=labels).labels.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("files", "names", "message"),
    [
        (["a.jpg", "a.png"], ["a"], "could be any of"),
        (["cat/a.jpg", "dog/a.jpg"], ["a.jpg"], "could be any of"),
        (["a.jpg", "b.png"], ["a.jpg", "b.jpg"], "not found.*b.jpg"),
        (["a.png", "masks/a.png", "masks/b.png"], ["a.png", "b.png"], "not found.*b.png"),
        (["a.jpg"], ["cat/a.jpg", "dog/a.jpg"], "2 files not found"),
        (["a.jpg"], ["train/a.jpg"], "1 file not found"),
    ],
    ids=["two extensions", "two classes", "a mask beside it", "a mask below it", "one for two", "another split"],
)
def test_a_doubtful_file_is_not_taken(tmp_path, files, names, message):
    with pytest.raises(cg.InputError, match=message):
        found(tmp_path / "test", files, names)


def test_row_numbers_do_not_name_images_beside_a_column_of_files(tmp_path):
    for number in range(2):
        picture(tmp_path / f"images/{number}.jpg")
    concepts = write(tmp_path / "c.csv", ",img,striped\n0,1.jpg,1\n1,0.jpg,0\n")
    assert cg.data.folder(tmp_path / "images", concepts=concepts).concepts.values.tolist() == [[0], [1]]


def noise(seed):
    return np.random.default_rng(seed).integers(256, size=(16, 16, 3), dtype=np.uint8)


@pytest.mark.parametrize(("suffix", "share"), [("jpg", 0), ("jpg", 0.9), ("png", 0.5), ("bmp", 0)])
def test_an_empty_or_cut_off_image_is_found_without_a_pass(tmp_path, suffix, share):
    whole, broken = (picture(tmp_path / f"{name}.{suffix}", noise(0)) for name in ("whole", "broken"))
    content = whole.read_bytes()
    whole.write_bytes(content + b"a camera's own data")
    broken.write_bytes(content[: int(share * len(content))])
    cg.Data([whole]).check_frames()
    with pytest.raises(cg.InputError, match=f"broken.{suffix}"):
        cg.Data([whole, broken]).check_frames()


@pytest.mark.parametrize("form", ["files", "tensor", "dataset", "texts", "embeddings"])
def test_copies_stay_on_one_side_of_a_split(tmp_path, form):
    origins = np.tile(np.arange(12), 3)
    pixels = torch.tensor(np.stack([noise(origin) for origin in origins])).float()
    inputs = {
        "files": [picture(tmp_path / f"{place}.bmp", noise(origin)) for place, origin in enumerate(origins)],
        "tensor": pixels,
        "dataset": TensorDataset(pixels),
        "texts": [f"text {origin}" for origin in origins],
        "embeddings": pixels.flatten(1),
    }
    groups = np.arange(36)
    groups[1] = 0
    sides = held_out(cg.Data(inputs[form], ids=origins, groups=groups), 0.4, seed=0)
    first, second = ({side.id(sample) for sample in range(len(side))} for side in sides)
    assert first.isdisjoint(second) and ("0" in first) == ("1" in first) and abs(len(sides[1]) - 14.4) <= 3


def test_rows_with_the_same_few_features_are_no_copies():
    sides = held_out(cg.Data(torch.eye(6).repeat(20, 1)), 0.5, seed=0)
    assert [len({side.item(sample).argmax().item() for sample in range(60)}) for side in sides] == [6, 6]
