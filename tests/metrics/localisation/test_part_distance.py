import numpy as np
import pytest
import torch
from metrics.localisation.maps import MAPS, spikes
from torch import nn
from toys import exposed, measure, randn

import conceptgauge as cg
from conceptgauge.functional import assign_landmarks, part_distance, peak_points


def test_known_points_and_distances():
    point = peak_points([[[[0, 0, 1], [0, 0, 1]]]], jump=10, centre=5)
    assert point.tolist() == [[[25, 5]]]
    assert part_distance(point, [[[5, 5]]], size=(30, 20)).item() == pytest.approx(0.5547, abs=1e-4)
    grid = np.zeros((1, 1, 7, 7))
    grid[..., 3, 4] = 1
    for centre, expected in [(0.5, 0.037946), (16, 0.039930)]:
        found = part_distance(peak_points(grid, jump=32, centre=centre), [[[140, 100]]], size=(224, 224))
        assert found.item() == pytest.approx(expected, abs=1e-6)
    assert np.isnan(peak_points(np.ones((3, 3)), jump=1, centre=0)).all()


def test_a_landmark_needs_five_images():
    distances = np.full((6, 1, 2), 0.3)
    distances[:, 0, 0] = [0.1] * 4 + [np.nan] * 2
    assert assign_landmarks(distances) == (1, pytest.approx(0.3))
    assert assign_landmarks(distances[:4])[0] == -1


def test_each_class_is_scored_on_its_own_images_with_the_derived_geometry():
    model, images = nn.Sequential(nn.Conv2d(3, 4, 3, 4, 1)), randn(24, 3, 20, 32)
    landmarks, labels = np.random.default_rng(0).random((24, 3, 2)) * 20, np.arange(24) % 2
    landmarks[:3, 0] = np.nan
    concepts = cg.Prototypes("0", maps="similarity", classes=[[1, 0], [1, 0], [1, 0], [0, 1]])
    found = measure(model, cg.Data(images, labels=labels, landmarks=landmarks), concepts, cg.PartDistance())
    distances = part_distance(peak_points(model(images), jump=4, centre=0.5), landmarks, size=(32, 20))
    expected = [
        np.nanmean(distances[labels == label, concept], axis=0).min() for concept, label in enumerate([0, 0, 0, 1])
    ]
    assert found.table["distance"].tolist() == pytest.approx(expected)
    assert found["distance"].value == pytest.approx((np.mean(expected[:3]) + expected[3]) / 2)


def test_distances_in_original_pixels_and_points_outside_the_crop():
    from PIL import Image

    image = np.zeros((100, 200, 3), np.uint8)
    image[30:35, 70:80] = 255  # cell (row 2, column 2) of the box, cut into 8 x 8 cells of 10 x 5
    options = {
        "landmarks": [[(75, 62.5 - 10), (10, 10)]] * 5,
        "boxes": [(50, 20, 80, 40)] * 5,
        "crop": "box",
        "size": 16,
    }
    data = cg.Data([Image.fromarray(image)] * 5, **options)
    for diagonal, expected in [
        ("input", 8 / np.hypot(16, 16)),
        ("box", 20 / np.hypot(80, 40)),
        ("mean_image", 20 / np.hypot(200, 100)),
    ]:
        found = measure(nn.Sequential(nn.AvgPool2d(2)), data, cg.Units("0"), cg.PartDistance(diagonal=diagonal))[
            "distance"
        ]
        assert found.value == pytest.approx(expected)
        assert "5 visible landmarks" in found.warnings[0]


def test_flat_maps_are_undefined():
    found = measure(exposed(), cg.Data(torch.zeros(6, 2, 8, 8), landmarks=np.ones((6, 1, 2))), MAPS, cg.PartDistance())[
        "distance"
    ]
    assert found.value is None and "12 flat maps" in found.warnings[0]


def test_a_weak_pull_towards_one_of_many_landmarks_is_found():
    random = np.random.default_rng(0)
    landmarks = random.integers(0, 16, (40, 15, 2))
    peaks = np.where(
        random.random((40, 60, 1)) < 0.15, landmarks[:, np.arange(60) % 15], random.integers(0, 16, (40, 60, 2))
    )
    found = measure(exposed(), cg.Data(spikes(peaks, side=16), landmarks=landmarks + 0.5), MAPS, cg.PartDistance())
    distance = found["distance"]
    assert distance.baseline < distance.interval[1] and distance.verdict == "better than chance"
