"""Tiny data sets in the layouts of the real ones. Each function writes one and returns the path to read."""

import json

import numpy as np
from PIL import Image


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def picture(path, values=None, **options):
    """Save an array as an image; by default a grey one, 8 wide and 6 high."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.full((6, 8, 3), 128, np.uint8) if values is None else values).save(path, **options)
    return path


def lines(path, *rows):
    return write(path, "".join(" ".join(map(str, row)) + "\n" for row in rows))


def masks_by_name(data, sample, size=(6, 8)):
    masks = data.masks_at(sample, size)
    names = data.mask_source.names
    return {names[concept]: plane for concept, plane in zip(masks.concepts, masks.planes, strict=True)}


def areas(data, sample, size=(6, 8)):
    return {name: int(plane.sum()) for name, plane in masks_by_name(data, sample, size).items()}


def cub(folder):
    """Images 1, 2 and 9 are for training; 5 and 7 for testing. Attribute 2 is the first of the 112."""
    root, images = folder / "CUB_200_2011", (1, 2, 5, 7, 9)
    lines(root / "images.txt", *((image, f"birds/{image}.jpg") for image in images))
    for image in images:
        picture(root / f"images/birds/{image}.jpg")
    lines(root / "classes.txt", (1, "001.Auk"), (2, "002.Tern"), (3, "003.Wren"))
    lines(root / "image_class_labels.txt", (9, 3), (7, 3), (5, 1), (2, 1), (1, 1))
    lines(root / "train_test_split.txt", (1, 1), (2, 1), (5, 0), (7, 0), (9, 1))
    lines(root / "bounding_boxes.txt", *((image, 2.0, 1.0, 4.0, 40.0) for image in images))
    lines(root / "parts/parts.txt", (1, "beak"), (2, "left eye"))
    parts = [row for image in images for row in ((image, 1, image / 2, 3.0, 1), (image, 2, 0.0, 0.0, 0))]
    lines(root / "parts/part_locs.txt", *parts)
    lines(folder / "attributes.txt", *((number, f"has_part::{number}") for number in range(1, 313)))
    shares = np.zeros((3, 312))
    shares[:, 1] = 50, 0, 49.9
    lines(root / "attributes/class_attribute_labels_continuous.txt", *shares)
    lines(
        root / "attributes/image_attribute_labels.txt",
        (1, 2, 1, 2, 9.5), (2, 2, 0, 4, 0, 1.5), (9, 2, 0, 3, 2.0), (5, 2, 0, 1, 2.0), (7, 2, 1, 2, 2.0),
        (1, 5, 0, 1, 1.0), (2, 5, 0, 1, 1.0),
    )  # fmt: skip
    return root


def coco(folder, annotations, **changes):
    """Images 1 (b.jpg) and 2 (a.jpg), with the categories cat (3) and sky (40)."""
    for name in ("a.jpg", "b.jpg"):
        picture(folder / "val" / name)
    content = {
        "images": [{"id": id, "file_name": name, "width": 8, "height": 6} for id, name in ((1, "b.jpg"), (2, "a.jpg"))],
        "categories": [
            {"id": 40, "name": "sky", "isthing": 0},
            {"id": 3, "name": "cat", "isthing": 1, "keypoints": ["nose", "tail"]},
        ],
        "annotations": annotations,
    }
    return write(folder / "annotations/things_val.json", json.dumps(content | changes))


def cebab(folder):
    rows = [
        ("01", None, "5", "Positive", "unknown"),
        ("01", "food", "1", "Negative", "unknown"),
        ("01", "food", "3", "unknown", "unknown"),
        ("01", "food", "4", "Positive", "Negative"),
        ("01", "food", "2", "no majority", "unknown"),
        ("01", "noise", "no majority", "Negative", "Negative"),
        ("02", None, "2", "Negative", ""),
    ]
    records = [
        {
            "id": f"{group}_{number}",
            "original_id": group,
            "is_original": edit is None,
            "edit_type": edit,
            "description": f"Review {number}.",
            "review_majority": stars,
            "food_aspect_majority": food,
            "noise_aspect_majority": noise,
            "service_aspect_majority": "",
            "ambiance_aspect_majority": "",
        }
        for number, (group, edit, stars, food, noise) in enumerate(rows)
    ]
    return write(folder / "test.json", json.dumps(records))


def broden(folder):
    """`wheel` (300) is an object and a part, and covers more as a part."""
    write(folder / "category.csv", "name,first,last\nobject,1,300\npart,2,300\nscene,3,3\n")
    write(folder / "label.csv", "number,name,syns\n1,car,auto;motorcar\n2,door,\n3,street-s,\n300,wheel,\n")
    write(folder / "c_object.csv", "code,number,coverage\n1,1,9.5\n2,300,1.0\n")
    write(folder / "c_part.csv", "code,number,coverage\n1,2,2.0\n2,300,3.0\n")
    write(folder / "c_scene.csv", "code,number,coverage\n1,3,1.0\n")
    write(
        folder / "index.csv",
        "image,split,ih,iw,sh,sw,scene,part,object\n"
        "ade/a.jpg,train,6,8,3,4,3,ade/a_part_1.png;ade/a_part_2.png,ade/a_object.png\n"
        "ade/b.jpg,val,6,8,3,4,,,\n",
    )
    for name, colour, columns in (("object", (1, 0, 0), 3), ("part_1", (2, 0, 0), 2), ("part_2", (44, 1, 0), 1)):
        layer = np.zeros((3, 4, 3), np.uint8)
        layer[:, :columns] = colour
        picture(folder / f"images/ade/a_{name}.png", layer)
    picture(folder / "images/ade/a.jpg")
    picture(folder / "images/ade/b.jpg")
    return folder


def celeba(folder):
    write(folder / "Anno/list_attr_celeba.txt", "3\nBald Smiling \n01.jpg -1  1\n02.jpg  1 -1\n03.jpg -1 -1\n")
    write(folder / "Eval/list_eval_partition.txt", "01.jpg 2\n03.jpg 0\n02.jpg 2\n")
    parts = ("lefteye", "righteye", "nose", "leftmouth", "rightmouth")
    header = [f"{part}_{axis}" for part in parts for axis in "xy"]
    points = [(f"0{image}.jpg", *range(image, image + 10)) for image in (1, 2, 3)]
    lines(folder / "Anno/list_landmarks_align_celeba.txt", [3], header, *points)
    for image in (1, 2, 3):
        picture(folder / f"img_align_celeba/0{image}.jpg")
    return folder


def awa2(folder):
    write(folder / "classes.txt", "     1\tzebra\n     2\tgrizzly+bear\n")
    write(folder / "predicates.txt", "     1\tstripes\n     2\tbrown\n     3\tbig\n")
    write(folder / "predicate-matrix-binary.txt", "1 0 1\n0 1 1\n")
    write(folder / "testclasses.txt", "grizzly+bear\n")
    for name in ("zebra", "grizzly+bear"):
        for number in range(5):
            picture(folder / f"JPEGImages/{name}/{number}.jpg")
    return folder


def derm7pt(folder):
    write(
        folder / "meta/meta.csv",
        "diagnosis,pigment_network,streaks,pigmentation,regression_structures,dots_and_globules,blue_whitish_veil,"
        "vascular_structures,clinic,derm\n"
        "clark nevus,typical,absent,diffuse regular,absent,regular,absent,comma,FCL/c0.jpg,FCL/d0.jpg\n"
        "melanoma (in situ),atypical,absent,localized irregular,blue areas,absent,present,dotted,c1.jpg,FCl/D1.jpg\n"
        "lentigo,absent,absent,absent,absent,absent,absent,absent,FCL/c2.jpg,FCL/d2.jpg\n",
    )
    write(folder / "meta/test_indexes.csv", "indexes\n0\n1\n")
    for number in range(3):
        picture(folder / f"images/FCL/d{number}.jpg")
    return folder
