import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings, strategies as st
from torch.nn.functional import interpolate
from toys import exposed, measure, randn

import conceptgauge as cg
from conceptgauge.data.masks import ArrayMasks
from conceptgauge.metrics.neurons.regions import overlaps
from conceptgauge.metrics.neurons.unit_iou import detectors_by_concept

UNITS = cg.Units("0", layout="channels_first")


def dissect(maps, masks, categories=None, **options):
    source = ArrayMasks(np.asarray(masks), None)
    source.categories = categories or source.categories
    return measure(exposed(), cg.Data(torch.as_tensor(maps).float(), masks=source), UNITS, cg.UnitIoU(**options))


def plain_iou(regions, masks, union, categories):
    matrix = np.empty((regions.shape[1], masks.shape[1]))
    for unit, concept in np.ndindex(matrix.shape):
        region, mask = regions[:, unit], masks[:, concept]
        of_category = masks[:, np.array(categories) == categories[concept]].any(1)
        needed = {"all": mask | True, "netdissect": of_category, "lite": of_category & region, "net2vec": mask}[union]
        region = region & needed.any((1, 2), keepdims=True)
        matrix[unit, concept] = (region & mask).sum() / (region | mask).sum()
    return matrix


def union_example():
    active = np.array([[1, 1, 0, 0], [1, 1, 0, 0], [1, 1, 1, 0], [1, 0, 0, 0]]).reshape(4, 1, 2, 2)
    dog = [[1, 0, 1, 0], [0, 0, 0, 1], [0] * 4, [0] * 4]
    cat = [[0] * 4, [0] * 4, [0] * 4, [0, 0, 0, 1]]
    return active, np.stack([dog, cat, np.ones((4, 4))], axis=1).reshape(4, 3, 2, 2), ["object", "object", "colour"]


@pytest.mark.parametrize(
    ("union", "expected"), [("netdissect", 1 / 7), ("lite", 1 / 4), ("net2vec", 1 / 6), ("all", 1 / 10)]
)
def test_the_four_union_rules(union, expected):
    active, masks, categories = union_example()
    assert cg.functional.unit_iou(active, masks, union=union, categories=categories)[0, 0] == pytest.approx(expected)
    assert plain_iou(active > 0, masks > 0, union, categories)[0, 0] == pytest.approx(expected)
    matrix = dissect(active, masks, categories, union=union, quantile=0.3).extra_tables["matrix"]
    assert matrix.set_index("concept")["iou"]["0"] == pytest.approx(expected)


@pytest.mark.parametrize("union", ["all", "netdissect", "lite", "net2vec"])
def test_matches_a_plain_implementation(union):
    maps, masks = randn(37, 6, 8, 12), randn(37, 4, 8, 12, seed=1) > 0.5 + 3 * (randn(37, 4, 1, 1, seed=2) > 0)
    pooled = torch.nn.AvgPool2d(4)
    source = ArrayMasks(masks, None)
    source.categories = ["a", "a", "b", "b"]
    found = measure(exposed(pooled), cg.Data(maps, masks=source), cg.Units("1"), cg.UnitIoU(quantile=0.93, union=union))
    raw = pooled(maps).double()
    thresholds = np.quantile(raw.transpose(0, 1).flatten(1), 0.93, axis=1)
    regions = interpolate(raw, (8, 12), mode="bilinear").numpy() > thresholds[:, None, None]
    expected = plain_iou(regions, masks.numpy(), union, source.categories)
    assert cg.functional.unit_iou(regions, masks, union=union, categories=source.categories) == pytest.approx(expected)
    assert found.table["threshold"].to_numpy() == pytest.approx(thresholds, abs=1e-6)
    assert found.table["iou"].to_numpy() == pytest.approx(expected.max(1))
    assert found.table["concept"].tolist() == list(map(str, expected.argmax(1)))
    assert (
        found["detectors"].value
        == (expected.max(1) > 0.04).sum()
        == found.extra_tables["categories"]["detectors"].sum()
    )


def test_a_shared_corner_scores_one_and_so_does_its_baseline():
    corner = np.zeros((9, 1, 4, 4))
    corner[..., :2, :2] = 1
    found = dissect(corner, corner, quantile=0.5)
    assert (found["mean_iou"].value, found["mean_iou"].baseline) == (1, 1)
    assert "shuffled" in found["mean_iou"].warnings[0]


def test_counts_are_summed_before_dividing_and_a_silent_unit_has_no_concept():
    maps, masks = np.zeros((2, 2, 3, 3)), np.zeros((2, 1, 3, 3))
    maps[0, 0, 0, 0] = masks[0, 0, 0, 0] = masks[1] = 1
    table = dissect(maps, masks, quantile=0.5).table
    assert table["iou"].tolist() == pytest.approx([0.1, 0])
    assert pd.isna(table["concept"][1])


def test_counts_are_exact_beyond_2_to_the_24_pixels():
    side = 2049  # odd, so that float32 would round the sums
    maps, masks = np.ones((6, 1, 3, 3)), np.ones((6, 1, 3, 3))
    maps[5] = 0
    assert dissect(maps, masks, quantile=0.05, mask_size=side, baseline=False).table["iou"].item() == 5 / 6


def test_enlarging_uses_half_pixel_centres():
    rows = torch.tensor([0.0, 4.0]).expand(1, 6, 1, 2)  # each becomes (0, 1, 3, 4)
    thresholds = torch.tensor([0, 0.99, 1, 2.99, 3, 4])
    assert overlaps(rows, thresholds, torch.ones(1, 1, 4).bool(), torch.tensor([0])).tolist() == [[3, 3, 2, 2, 1, 0]]


@pytest.mark.parametrize("values_at_once", [1, 100, 1000, 2**20])
def test_overlaps_do_not_depend_on_the_blocks(monkeypatch, values_at_once):
    monkeypatch.setattr("conceptgauge.utilities.tensors._VALUES_ON_CPU", values_at_once)
    maps, planes = randn(5, 7, 2, 3).double(), randn(11, 4, 6, seed=1) > 0
    maps[1] = 0
    owners = torch.tensor([0, 0, 1, 2, 2, 2, 2, 2, 3, 4, 4])
    thresholds = torch.linspace(0, 2, 7)
    regions = interpolate(maps, (4, 6), mode="bilinear") > thresholds[:, None, None]
    assert torch.equal(overlaps(maps, thresholds, planes, owners), (regions[owners] & planes[:, None]).sum((2, 3)))


@settings(max_examples=20, deadline=None)
@given(st.lists(st.integers(-5, 5), min_size=1, max_size=60), st.floats(0.01, 0.999))
def test_the_tail_gives_the_exact_quantile(values, quantile):
    maps = np.reshape(values, (-1, 1, 1, 1)).repeat(2, axis=3)
    table = dissect(maps, maps > 0, quantile=quantile, baseline=False).table
    assert table["threshold"].item() == pytest.approx(np.quantile(maps, quantile))


def test_a_published_row():
    assert cg.functional.iou_from_counts(2_171_174, 3_044_167, 13_092_677) == pytest.approx(0.15546508, abs=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "detectors", "distinct"), [("imagenet", 97, 50), ("places205", 107, 60), ("places365", 118, 72)]
)
def test_the_authors_detector_counts(shared_data, name, detectors, distinct):
    table = pd.read_csv(shared_data / "netdissect_results" / f"caffe_reference_{name}.csv")
    categories = ["object", "color", "material", "scene", "texture", "part"]
    labels, *counts = (
        table[[f"{c}-{part}" for c in categories]].to_numpy() for part in ("label", "intersect", "activation", "truth")
    )
    iou = np.nan_to_num(cg.functional.iou_from_counts(*counts))
    concept = np.unique(labels[np.arange(len(iou)), iou.argmax(1)].astype(str), return_inverse=True)[1]
    is_detector = iou.max(1) > cg.UnitIoU().detector_iou
    found = detectors_by_concept(torch.tensor(concept)[None], torch.tensor(is_detector)[None], len(iou))
    assert (found.sum(), found.count_nonzero()) == (detectors, distinct)


def test_chance_overlaps_rest_on_the_scenes_and_not_on_their_photos():
    random = np.random.default_rng(0)
    scenes = np.arange(8).repeat(12)
    maps = torch.tensor(random.normal(size=(8, 30, 4, 4))[scenes], dtype=torch.float32)
    data = cg.Data(maps, masks=(random.random((8, 20, 4, 4)) < 0.1)[scenes], groups=scenes)
    units = cg.Units("0", layout="channels_first")
    found = measure(exposed(), data, units, cg.UnitIoU(quantile=0.9))["mean_iou"]
    assert found.baseline == pytest.approx(found.value, rel=0.15)
    assert found.verdict == "within chance"
