import numpy as np
import pytest
from inputs import miniatures
from inputs.miniatures import areas, masks_by_name, picture
from pycocotools import mask as codec

from conceptgauge.data import coco
from conceptgauge.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:__array__:DeprecationWarning")  # from within pycocotools

SQUARE = {"image_id": 1, "category_id": 3, "segmentation": [[0, 0, 4, 0, 4, 4, 0, 4]]}
PATCH = np.zeros((6, 8), np.uint8)
PATCH[1:3, 2:7] = 1
COMPRESSED = codec.encode(np.asfortranarray(PATCH))["counts"].decode()


def runs(counts, category=40, size=(6, 8)):
    return {"image_id": 1, "category_id": category, "iscrowd": 1, "segmentation": {"size": size, "counts": counts}}


@pytest.mark.parametrize("counts", [COMPRESSED, [13, 2, 4, 2, 4, 2, 4, 2, 4, 2, 9]])
def test_run_lengths_are_not_transposed(tmp_path, counts):
    data = coco(miniatures.coco(tmp_path, [runs(counts)]))
    np.testing.assert_array_equal(masks_by_name(data, 1)["sky"], PATCH)


def test_instances_overlap_and_crowds_join_their_category(tmp_path):
    line = SQUARE | {"segmentation": [[0, 0, 8, 6]]}
    data = coco(miniatures.coco(tmp_path, [line, SQUARE, runs(COMPRESSED), runs(COMPRESSED, category=3)]))
    assert [areas(data, sample) for sample in range(2)] == [{}, {"cat": 16 + 10 - 4, "sky": 10}]


def test_panoptic_segments_join_by_category(tmp_path):
    colours = np.zeros((6, 8, 3), np.uint8)
    colours[0], colours[1], colours[2:4] = (1, 2, 3), (5, 0, 0), (0, 1, 0)
    picture(tmp_path / "annotations/things_val/b.png", colours)
    segments = [{"id": id, "category_id": category} for id, category in ((5, 3), (256, 40), (197121, 3))]
    annotation = {"image_id": 1, "file_name": "b.png", "segments_info": segments}
    data = coco(miniatures.coco(tmp_path, [annotation]))
    assert [areas(data, sample) for sample in range(2)] == [{}, {"cat": 16, "sky": 16}]
    assert data.mask_source.categories == ["object", "stuff"]
    segments.pop()
    with pytest.raises(InputError, match="b.png holds ids that have no name: 197121"):
        coco(miniatures.coco(tmp_path, [annotation])).masks_at(1, (6, 8))


def test_each_person_is_a_sample(tmp_path):
    people = [
        {"image_id": image, "category_id": 3, "bbox": [2, 0, 4, 3], "keypoints": [x, 1, flag, 5, 2, 1]}
        for image, x, flag in ((1, 3, 2), (1, 4, 2), (1, 0, 0), (2, 5, 2))
    ]
    path = miniatures.coco(tmp_path, people)
    data = coco(path)
    assert (data.groups.tolist(), data.item(0).size, data.landmark_names) == ([0, 1, 1], (4, 3), ["nose", "tail"])
    np.testing.assert_array_equal(data.frame(1).points(data.landmarks_at(1)), [[1, 1], [np.nan, np.nan]])
    assert "Kept 3 of 4 annotations" in data.notes[0]
    alone = coco(path, crop="none")
    assert (len(alone), alone.item(0).size, alone.landmarks_at(0)[0, 0]) == (1, (8, 6), 5)


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        (SQUARE | {"image_id": 9}, "image_id 9, of no image"),
        (SQUARE | {"category_id": 9}, "category_id 9, of no category"),
        (SQUARE | {"segmentation": []}, "has no segmentation"),
        (SQUARE | {"segmentation": [[0, 0, 1e9, 0, 4, 4]]}, "far outside"),
        (SQUARE | {"keypoints": [1, 1, 2], "bbox": [0, 0, 1, 1]}, "three numbers for each"),
        ({"category_id": 3}, r"annotations\[0\].image_id"),
        (runs([48], size=(8, 6)), "mask of size"),
        (runs([4, 4]), "do not add up"),
        (runs(COMPRESSED[:-1]), "damaged run-length"),
    ],
)
def test_bad_annotations_are_refused(tmp_path, annotation, message):
    with pytest.raises(InputError, match=message):
        coco(miniatures.coco(tmp_path, [annotation])).masks_at(1, (6, 8))


@pytest.mark.parametrize("extra", [{}, {"keypoints": [1, 1, 2, 0, 0, 0], "bbox": [0, 0, 2, 2]}])
def test_an_image_of_another_size_than_annotated_is_refused(tmp_path, extra):
    path = miniatures.coco(tmp_path, [SQUARE | extra])
    picture(tmp_path / "val/b.jpg", np.zeros((3, 4), np.uint8))
    with pytest.raises(InputError, match="b.jpg is 4 x 3"):
        coco(path).masks_at(1, (6, 8))
