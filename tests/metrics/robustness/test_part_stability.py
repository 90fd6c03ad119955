import numpy as np
import torch
from metrics.localisation.maps import MAPS
from toys import exposed, measure, randn

import conceptgauge as cg
from conceptgauge.metrics.robustness.part_stability import same_hits


def test_stability_known_answer():
    beak, eye, wing, tail = np.eye(4)
    clean, noisy = torch.tensor(np.array([[beak, beak, beak * 0, wing], [beak, beak + eye, beak * 0, tail]])).mT
    assert same_hits(clean, noisy).mean() == 0.5


def test_stability_is_one_without_noise_and_falls_with_it():
    data = cg.Data(randn(30, 2, 8, 8) / 20, landmarks=np.random.default_rng(0).random((30, 6, 2)) * 8)
    still, shaken = (
        measure(exposed(), data, MAPS, cg.PartStability(noise=noise, reach=2))["stability"] for noise in (0, 0.2)
    )
    assert still.value == 1 and shaken.interval[1] < 0.5
