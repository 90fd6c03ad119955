import numpy as np
import pytest
from metrics.localisation.maps import MAPS, spikes
from toys import exposed, measure, randn

import conceptgauge as cg
from conceptgauge.functional import redundancy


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


def in_one_pose(followed, wander):
    """Eight parts in a ring, whose centre moves by up to `wander` pixels, and a concept on each `followed` part."""
    ring = np.array([(x, y) for x in (-4, 0, 4) for y in (-4, 0, 4) if x or y])
    landmarks = 8 + np.random.default_rng(0).integers(-wander, wander + 1, (60, 1, 2)) + ring
    maps = spikes(landmarks[:, followed], side=16)
    data = cg.Data(maps + 0.01 * randn(*maps.shape), landmarks=landmarks + 0.5)
    return measure(exposed(), data, MAPS, cg.Redundancy())["redundancy"]


@pytest.mark.parametrize(("followed", "verdict"), [([2] * 6, "worse than chance"), (range(8), "better than chance")])
def test_concepts_that_follow_parts_are_compared_with_parts_chosen_at_random(followed, verdict):
    found = in_one_pose(list(followed), wander=2)
    count = len(followed)
    assert found.baseline == pytest.approx(1 - 8 / count * (1 - (7 / 8) ** count), abs=0.07)
    assert found.verdict == verdict


def test_peaks_that_never_move_cannot_be_told_from_chance():
    assert in_one_pose([2] * 6, wander=0).verdict == "cannot tell"
