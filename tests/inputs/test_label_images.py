"""Masks with void pixels or colours, Label Studio's export, and faults that show before the long pass."""

import json

import numpy as np
import pytest
import torch
from inputs.miniatures import areas, picture, write
from PIL import Image
from pytest import approx
from toys import exposed, measure

import conceptgauge as cg
from conceptgauge.metrics.neurons.net2vec import fit_weights

MODEL = cg.Model(exposed(), normalize="none")
COLUMNS = np.broadcast_to(np.arange(8), (6, 8))
LIT, CAT, VOID = COLUMNS < 4, COLUMNS < 2, COLUMNS == 2
SKY, ROAD = (70, 130, 180), (128, 64, 128)


def masked_folder(folder, mask, table, count=3):
    for name in range(count):
        picture(folder / f"images/{name}.png", (LIT * 255).astype(np.uint8))
        picture(folder / f"masks/{name}.png", mask.astype(np.uint8))
    return cg.data.folder(folder / "images", masks=folder / "masks", mask_names=write(folder / "names.csv", table))


@pytest.mark.parametrize("row", ["", "255,void\n", "255,Ignore\n"])
def test_void_pixels_count_in_no_iou(tmp_path, row):
    data = masked_folder(tmp_path, CAT + 255 * VOID, "id,name\n1,cat\n" + row)
    metrics = [cg.UnitIoU(quantile=0.4), cg.Net2Vec(quantile=0.4)]
    report = cg.evaluate(MODEL, data, fit_data=data, concepts=cg.Units("0"), metrics=metrics)
    assert data.mask_source.names == ["cat"] and any("void" in warning for warning in report.warnings)
    table = report["unit_iou"].table
    assert [*table["iou"], *table["baseline"]] == approx([2 / 3] * 6)
    assert [result.value for result in report["net2vec"]] == approx([2 / 3] * 2)


def test_each_images_own_void_is_left_out():
    masks = np.stack([np.where(CAT, 0, np.where(void, 255, -1)) for void in (VOID, COLUMNS == 7)])
    data = cg.Data(torch.tensor(LIT).float().expand(2, 1, 6, 8), masks=masks, mask_names=["cat"])
    assert measure(MODEL, data, cg.Units("0"), cg.UnitIoU(quantile=0.4))["mean_iou"].value == approx(4 / 7)


def test_void_cells_do_not_move_net2vecs_weights():
    random = np.random.default_rng(0)
    firing, counted = random.random((60, 3)) > 0.5, np.arange(60) % 3 > 0
    cover = (random.random(60) < 0.2 + 0.6 * firing[:, 0]) * counted * 1.0
    expected = fit_weights(firing[counted], cover[counted], 1)
    assert fit_weights(firing, cover, 1, counted * 1.0) == approx(expected, abs=1e-4)


def test_a_named_255_and_a_void_under_another_id_stay_concepts(tmp_path):
    data = masked_folder(tmp_path, CAT + 255 * VOID, "id,name\n1,void\n255,weld\n")
    assert areas(data, 0) == {"void": 12, "weld": 6} and data.notes == []


@pytest.mark.parametrize(
    "table",
    [
        "name,r,g,b\nsky,70,130,180\nroad,128,64,128\n",
        "Name;Red;Green;Blue\nsky;70;130;180\nroad;128;64;128\n",
        "name,color\nsky,#4682B4\nroad,#804080\n",
        "id,name,r,g,b\n1,sky,70,130,180\n2,road,128,64,128\n",
    ],
)
def test_colours_are_named_by_a_table(tmp_path, table):
    data = masked_folder(tmp_path, CAT[..., None] * SKY + VOID[..., None] * ROAD, table)
    assert areas(data, 0) == {"sky": 12, "road": 6}


def test_a_palette_gives_colours_unless_the_table_has_ids(tmp_path):
    tables = {"sky": "name,r,g,b\nsky,70,130,180\n", "one": "id,name,r,g,b\n1,one,0,0,9\n2,sky,70,130,180\n"}
    for name, table in tables.items():
        data = masked_folder(tmp_path, CAT, table)
        mask = Image.fromarray(CAT.astype(np.uint8))
        mask.putpalette([0, 0, 0, *SKY])
        mask.save(tmp_path / "masks/0.png")
        assert areas(data, 0) == {name: 12}


def test_a_colour_named_void_is_void(tmp_path):
    data = masked_folder(tmp_path, CAT[..., None] * SKY, "name,r,g,b\nVoid,0,0,0\nsky,70,130,180\n")
    assert areas(data, 0) == {"sky": 12} and (data.masks_at(0, (6, 8)).void == ~CAT).all()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("name,r,g,b\nroad,128,64,128\n", "0.png holds colours that .*names.csv does not name: #4682b4"),
        ("name,r,g,b\nsky,70,130,180\nsea,70,130,180\n", "lines 2, 3.*#4682b4"),
        ("name,r,g,b\nsky,70,130,280\n", "line 2.*0 to 255"),
        ("name,colour\nsky,bluish\n", "line 2.*'bluish'"),
        ("id,name\n1,sky\n", "holds colours; expected ids"),
        ("name\nsky\n", "no column 'id', nor"),
    ],
)
def test_colour_tables_with_faults_are_refused(tmp_path, table, message):
    with pytest.raises(cg.InputError, match=message):
        areas(masked_folder(tmp_path, CAT[..., None] * SKY, table), 0)


def label_studio(folder, prefix, segmentation):
    for name in ("ab12-cat.png", "cd34-none.png"):
        picture(folder / "images" / name)
    content = {
        "images": [
            {"id": 0, "file_name": f"{prefix}ab12-cat.png", "width": 8, "height": 6},
            {"id": 1, "file_name": f"{prefix}cd34-none.png", "width": None, "height": None},
        ],
        "categories": [{"id": 0, "name": "cat"}],
        "annotations": [{"id": 0, "image_id": 0, "category_id": 0, "segmentation": segmentation, "bbox": [0, 0, 2, 6]}],
    }
    return write(folder / "result.json", json.dumps(content))


@pytest.mark.parametrize("prefix", ["images/", "images\\", "../../label-studio/media/upload/4/", "/data/upload/1/", ""])
def test_label_studios_export_is_read_where_it_was_unpacked(tmp_path, prefix):
    data = cg.data.coco(label_studio(tmp_path, prefix, [[0, 0, 4, 0, 4, 6, 0, 6]]))
    assert [areas(data, sample) for sample in range(2)] == [{"cat": 24}, {}]


def test_rectangles_become_masks_only_on_request(tmp_path):
    file = label_studio(tmp_path, "images/", [])
    with pytest.raises(cg.InputError, match="task = 'boxes'"):
        cg.data.coco(file)
    data = cg.data.coco(file, task="boxes")
    assert areas(data, 0) == {"cat": 12} and "Filled in 1 box" in data.notes[-1]


def turned_exif():
    exif = Image.Exif()
    exif[0x0112] = 6
    return exif


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: picture(folder / "masks/9.png", np.zeros((3, 4), np.uint8)), "9.png is 4 x 3; expected 8 x 6"),
        (lambda folder: write(folder / "masks/9.png", ""), "9.png.*damaged"),
        (lambda folder: picture(folder / "images/9.png", exif=turned_exif()), "9.png has an EXIF rotation"),
    ],
)
def test_a_fault_in_the_last_header_is_refused_before_the_long_pass(tmp_path, spoil, message):
    data = masked_folder(tmp_path, CAT, "id,name\n1,cat\n", count=10)
    spoil(tmp_path)
    module, batches = exposed(), []
    module.register_forward_pre_hook(lambda _, inputs: batches.append(len(inputs[0])))
    with pytest.raises(cg.InputError, match=message):
        measure(cg.Model(module, normalize="none"), data, cg.Units("0"), cg.UnitIoU(), batch_size=4)
    assert 4 not in batches


def test_a_box_beside_its_image_is_refused_before_the_model_runs(tmp_path):
    files = [picture(tmp_path / f"{name}.png") for name in range(3)]
    data = cg.Data(files, boxes=[[0, 0, 4, 4], [0, 0, 4, 4], [9, 0, 4, 4]], crop="box")
    with pytest.raises(cg.InputError, match="2.png.*covers none"):
        measure(torch.nn.Module(), data, cg.Units(""), cg.Robustness())
