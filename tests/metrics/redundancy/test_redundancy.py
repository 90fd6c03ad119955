import numpy as np
import pytest
from metrics.localisation.maps import MAPS, spikes
from toys import exposed, measure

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
