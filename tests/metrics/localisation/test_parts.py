import numpy as np
import pytest
import torch
from torch import nn
from toys import exposed, measure, randn

import conceptgauge as cg
from conceptgauge.functional import assign_landmarks, part_distance, peak_points, redundancy
from conceptgauge.metrics.localisation.formulas import same_hits
from conceptgauge.metrics.localisation.hits import enlarged_peaks

MAPS = cg.Prototypes("0", maps="similarity", layout="channels_first")


def spikes(points, side=32):
    """images x concepts x side x side, with a peak at each (x, y)."""
    points = np.asarray(points)
    maps = torch.zeros(*points.shape[:2], side, side)
    for (image, concept), (x, y) in zip(np.ndindex(points.shape[:2]), points.reshape(-1, 2), strict=True):
        maps[image, concept, y, x] = 1
    return maps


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


def test_known_redundancies():
    assert redundancy(["beak", "beak", "wing", "tail", "beak"]) == pytest.approx(0.4)
    assert redundancy([0, 0, 0, 1, -1], [0, 0, 1, 1, 1]) == 0.25
    assert np.isnan(redundancy([-1, -1]))


@pytest.mark.parametrize(("chosen", "expected"), [([0, 0, 0, 0], 0.75), ([0, 1, 0, 1], 0.5)])
def test_redundancy_and_its_floor(chosen, expected):
    landmarks = np.random.default_rng(0).integers(0, 32, (12, 2, 2))
    data = cg.Data(spikes(landmarks[:, chosen]), landmarks=landmarks + 0.5, landmark_names=["left eye", "right eye"])
    report = cg.evaluate(
        exposed(),
        data,
        concepts=MAPS,
        metrics=[cg.PartDistance(), cg.Redundancy(), cg.Redundancy(id="merged", merge_sides=True)],
    )
    assert report["part_distance"]["distance"].value == 0
    assert report["redundancy"].table[["redundancy", "floor"]].values.tolist() == [[expected, 0.5]]
    assert report["merged"]["redundancy"].value == 0.75
    assert "landmarks behind this score" not in " ".join(report["redundancy"]["redundancy"].warnings)


def test_redundancy_warns_when_peaks_ignore_the_image():
    landmarks = np.random.default_rng(0).integers(0, 32, (12, 3, 2))
    found = measure(exposed(), cg.Data(spikes([[(3, 3), (20, 20)]] * 12), landmarks=landmarks), MAPS, cg.Redundancy())
    assert "no better than its baseline" in " ".join(found["redundancy"].warnings)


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


def test_consistency_known_answer_with_an_inclusive_edge():
    near, far = (13, 10), (14, 10)
    peaks = [[near, near]] * 3 + [[near, far], [far, far]]
    found = measure(
        exposed(), cg.Data(spikes(peaks), landmarks=np.full((5, 1, 2), 10.9)), MAPS, cg.PartConsistency(reach=3)
    )
    assert found.table["rate"].tolist() == [0.8, 0.6]
    assert found["consistency"].value == 0.5


def test_peaks_are_those_of_bicubic_enlargement():
    maps = randn(3, 4, 5, 7)
    case = cg.testing.Case(model=cg.Model(exposed()), data=cg.Data(torch.zeros(3, 4, 40, 56)), concepts=MAPS)
    with case.opened() as (context, encoder):
        found = enlarged_peaks(encoder, context.trial(encoder.needs), maps)
    assert found.tolist() == nn.functional.interpolate(maps, (40, 56), mode="bicubic").flatten(2).argmax(2).tolist()


def test_stability_known_answer():
    beak, eye, wing, tail = np.eye(4)
    clean, noisy = np.array([[beak, beak, beak * 0, wing], [beak, beak + eye, beak * 0, tail]])[:, :, None]
    assert same_hits(clean, noisy).mean() == 0.5


def test_stability_is_one_without_noise_and_falls_with_it():
    data = cg.Data(randn(30, 2, 8, 8) / 20, landmarks=np.random.default_rng(0).random((30, 6, 2)) * 8)
    still, shaken = (
        measure(exposed(), data, MAPS, cg.PartStability(noise=noise, reach=2))["stability"] for noise in (0, 0.2)
    )
    assert still.value == 1 and shaken.interval[1] < 0.5


def test_purity_known_answer():
    landmarks = np.full((12, 2, 2), np.nan)
    landmarks[:, 0], landmarks[:6, 0], landmarks[0, 1] = 30, 5, 5
    maps = spikes([[(5, 5)]] * 12) * torch.linspace(2, 1, 12)[:, None, None, None]
    data = cg.Data(maps, landmarks=landmarks, landmark_names=["beak", "tail"])
    published, careful = (measure(exposed(), data, MAPS, cg.PartPurity(patch=2, min_images=n)) for n in (1, 2))
    assert (published["purity"].value, published.table["landmark"].item()) == (1, "tail")
    assert "fewer than 5 images" in published["purity"].warnings[0]
    assert (careful["purity"].value, careful.table["landmark"].item()) == (0.6, "beak")
