import numpy as np
import pytest

import conceptgauge as cg

SIZE = (64, 64)
REGIONS = {
    "horned": ["horns"],
    "striped": ["stripes"],
    "fan_tail": ["fan tail", "thin tail"],
    "purple": ["body", "stripes", "head"],
    "water": ["water", "meadow"],
}


def pixels(data, sample):
    return np.asarray(data.item(sample)).astype(int)


def mask(data, sample, *names):
    found = data.masks_at(sample, SIZE)
    return found.planes[np.isin(found.concepts, [data.mask_source.names.index(name) for name in names])].any(0)


@pytest.fixture(scope="module")
def clear():
    return cg.demo.creatures(150)


def test_three_traits_decide_the_species(clear):
    assert clear.concepts.names == list(REGIONS)
    assert (clear.labels == clear.concepts.values[:, :3] @ [1, 2, 4]).all()
    assert set(clear.labels) == set(range(8))


def test_labels_masks_and_pixels_agree(clear):
    for sample, row in enumerate(clear.concepts.values.astype(bool)):
        has, image = dict(zip(REGIONS, row, strict=True)), pixels(clear, sample)
        assert (clear.masks_at(sample, SIZE).planes.sum(0) == 1).all()
        for concept in ("horned", "striped", "fan_tail", "water"):
            assert mask(clear, sample, REGIONS[concept][0]).any() == has[concept]
        _, green, blue = image[mask(clear, sample, "body")].mean(0)
        assert (blue > green) == has["purple"]
        _, green, blue = image[mask(clear, sample, "water", "meadow")].mean(0)
        assert (blue > green) == has["water"]


def test_creatures_are_whole_and_landmarks_lie_on_their_parts(clear):
    parts = {"head": ["head"], "body": ["body", "stripes"], "tail": REGIONS["fan_tail"], "feet": ["legs"]}
    for sample in range(len(clear)):
        background = mask(clear, sample, "water", "meadow")
        assert background[[0, -1]].all() and background[:, [0, -1]].all()
        for name, (x, y) in zip(clear.landmark_names, clear.landmarks_at(sample), strict=True):
            rows, columns = np.nonzero(mask(clear, sample, *parts[name]))
            gap = np.hypot(columns + 0.5 - x, rows + 0.5 - y).min()
            assert gap < 4 if name == "feet" else gap < 1  # that point is between the two feet


def test_a_counterfactual_changes_one_concept_and_only_its_pixels():
    data = cg.demo.creatures(30, counterfactuals=True, occlusion=0.3)
    assert data.groups.tolist() == np.arange(30).repeat(6).tolist()
    values = data.concepts.values
    for first in range(0, len(data), 6):
        for place, regions in enumerate(REGIONS.values()):
            other = first + 1 + place
            assert np.flatnonzero(values[first] != values[other]).tolist() == [place]
            np.testing.assert_array_equal(data.landmarks_at(first), data.landmarks_at(other))
            changed = (pixels(data, first) != pixels(data, other)).any(2)
            allowed = mask(data, first, *regions) | mask(data, other, *regions)
            assert not (changed & ~allowed).any()
            assert changed.any() == allowed.any()


def test_a_rock_hides_one_trait_wholly():
    data = cg.demo.creatures(60, occlusion=1)
    shown_by = [["horns"], ["stripes"], REGIONS["fan_tail"]]
    for sample in range(len(data)):
        (hidden,) = np.flatnonzero(np.isnan(data.landmarks_at(sample)[:, 0]))
        assert mask(data, sample, "rock").any()
        assert not mask(data, sample, *shown_by[hidden]).any()


def test_the_shortcut_ties_water_to_stripes(clear):
    def agreement(data):
        return np.mean(data.concepts.values[:, 1] == data.concepts.values[:, 4])

    assert agreement(cg.demo.creatures(60, shortcut=1)) == 1
    assert agreement(clear) == pytest.approx(0.5, abs=0.13)


def test_the_seed_alone_decides_the_pictures(clear):
    assert (pixels(cg.demo.creatures(3), 2) == pixels(clear, 2)).all()
    assert (pixels(cg.demo.creatures(3, counterfactuals=True), 12) == pixels(clear, 2)).all()
    assert (pixels(cg.demo.creatures(3, seed=1), 2) != pixels(clear, 2)).any()


@pytest.mark.parametrize(
    "options",
    [{"count": 0}, {"count": 2.5}, {"count": 10**9}, {"shortcut": 1.5}, {"occlusion": float("nan")}, {"seed": "one"}],
)
def test_bad_arguments_are_named(options):
    with pytest.raises(cg.InputError, match=next(iter(options))):
        cg.demo.creatures(**options)
