import numpy as np
import pytest
import torch
from metrics.localisation.maps import MAPS, spikes
from toys import exposed, measure

import conceptgauge as cg


def test_purity_known_answer():
    landmarks = np.full((12, 2, 2), np.nan)
    landmarks[:, 0], landmarks[:6, 0], landmarks[0, 1] = 30, 5, 5
    maps = spikes([[(5, 5)]] * 12) * torch.linspace(2, 1, 12)[:, None, None, None]
    data = cg.Data(maps, landmarks=landmarks, landmark_names=["beak", "tail"])
    published, careful = (measure(exposed(), data, MAPS, cg.PartPurity(patch=2, min_images=n)) for n in (1, 2))
    assert (published["purity"].value, published.table["landmark"].item()) == (1, "tail")
    assert "fewer than 5 images" in published["purity"].warnings[0]
    assert (careful["purity"].value, careful.table["landmark"].item()) == (0.6, "beak")


def test_flat_maps_take_no_place_among_the_top_images():
    maps = spikes([[(5, 5), (5, 5)]] * 6)
    maps[3:, 0] = maps[:, 1] = 9
    landmarks = np.full((6, 1, 2), 5)
    table = measure(exposed(), cg.Data(maps, landmarks=landmarks), MAPS, cg.PartPurity(patch=2)).table
    assert table["n"].tolist() == [3, 0]
    assert table["purity"].tolist() == pytest.approx([1, np.nan], nan_ok=True)
    assert measure(exposed(), cg.Data(maps * 0, landmarks=landmarks), MAPS, cg.PartPurity())["purity"].value is None
