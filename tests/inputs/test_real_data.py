import numpy as np
import pandas as pd
import pytest
import torch
from inputs.miniatures import masks_by_name
from toys import seeded

import conceptgauge as cg
from conceptgauge.data import cebab, coco, cub, folder
from conceptgauge.data.readers.broden import read_tables
from conceptgauge.data.readers.derm7pt import read_cases
from conceptgauge.tables import evaluate_tables

pytestmark = pytest.mark.slow


def test_cub_attributes_and_their_accuracy(shared_data):
    case = shared_data.parent / "cases/accuracy"
    truth, concepts = pd.read_csv(case / "truth.csv", index_col="id"), cub(shared_data / "cub").concepts
    assert concepts.names == list(truth) == (shared_data / "cub/cbm_112_concept_names.txt").read_text().split()
    np.testing.assert_array_equal(concepts.values, truth)
    expected = pd.read_csv(case / "expected/concept_accuracy.csv")
    table = evaluate_tables(case / "predicted.csv", case / "truth.csv")["concept_accuracy"].table
    pd.testing.assert_frame_equal(table[list(expected)], expected, atol=1e-5)


def test_label_images_equal_the_panoptic_files(shared_data):
    root = shared_data / "coco_panoptic"
    panoptic = coco(root / "annotations/panoptic_val2017.json", size=224)
    semantic = folder(root / "val2017", masks=root / "semantic_masks/val2017", size=224)
    assert len(panoptic) == len(semantic) == 100
    for sample in range(100):
        np.testing.assert_equal(*(masks_by_name(data, sample, (112, 112)) for data in (panoptic, semantic)))
    model = seeded(lambda: torch.nn.Sequential(torch.nn.Conv2d(3, 8, 16, 16)))
    first, second = (
        cg.evaluate(model, data, concepts=cg.Units("0"), metrics=cg.UnitIoU())["unit_iou"].table
        for data in (panoptic, semantic)
    )
    assert first["iou"].min() > 0
    pd.testing.assert_frame_equal(first.drop(columns="category"), second.drop(columns="category"))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_instance_masks_equal_those_of_pycocotools(shared_data):
    from pycocotools.coco import COCO

    path = shared_data / "coco_instances/annotations/instances_val2017.json"
    data, oracle = coco(path), COCO(path)
    for sample, image in enumerate(sorted(oracle.imgs.values(), key=lambda image: image["file_name"])):
        expected = {}
        for annotation in oracle.imgToAnns[image["id"]]:
            name = oracle.cats[annotation["category_id"]]["name"]
            expected[name] = expected.get(name, False) | (oracle.annToMask(annotation) > 0)
        np.testing.assert_equal(masks_by_name(data, sample, (image["height"], image["width"])), expected)


def test_cebab_pairs(shared_data):
    pairs = cebab(shared_data / "cebab/test.json").pairs
    counts = pairs[(pairs["from"] != "unknown") & (pairs["to"] != "unknown")]["concept"].value_counts()
    assert counts.to_dict() == {"ambiance": 133, "food": 254, "noise": 115, "service": 173}


def test_broden_tables(shared_data):
    labels, rows = read_tables(shared_data / "broden_tables", None, "index_ade20k.csv")
    assert (len(labels), len(rows), rows["layers"].iloc[0][-1]) == (1197, 22210, "83")
    assert labels["category"].value_counts()[["color", "texture", "scene"]].tolist() == [11, 47, 468]


def test_derm7pt_labels(shared_data):
    cases, truth, diagnoses = read_cases(shared_data / "derm7pt/meta.csv", "test", grouped=True)
    assert (len(cases), len(diagnoses)) == (395, 5)
    assert [len(concept.values) for concept in truth.concepts] == [3, 3, 3, 2, 3, 2, 3]
