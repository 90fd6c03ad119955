"""Explanation size, locality, and the prototypes that are in use."""

import numpy as np
import pytest
import torch
from torch import nn
from toys import exposed, linear, measure, randn

import conceptgauge as cg


class Clipped(nn.Module):
    def __init__(self, weight):
        super().__init__()
        self.weight = nn.Parameter(torch.tensor(weight, dtype=torch.float32))

    def forward(self, scores):
        return scores @ self.weight.relu().T + 100


def pooled(maps, head):
    return nn.Sequential(maps, nn.AdaptiveMaxPool2d(1), nn.Flatten(), head)


def prototypes(**options):
    return cg.Prototypes("0", maps="similarity", layout="channels_first", **options)


def test_sizes_count_the_weights_as_the_layer_uses_them():
    model = exposed(Clipped([[9, 0.7, 0.3, 0, -5], [-1, 0, 0, 0, 2]]))
    found = measure(model, torch.tensor([[1.0, 1, 1, 1, 0]] * 4), cg.Units("0", predictor="1"), cg.ExplanationSize())
    right = {"ncc": 1, "ncc_predicted": 2, "nec": 2, "global_size": 4, "local_size": 3, "local_size_predicted": 3}
    assert {result.score: result.value for result in found} == right
    assert found.table["used"].tolist() == [True, True, True, False, True]
    assert (found["nec"].interval, found["nec"].baseline) == (None, 5)


@pytest.mark.parametrize(("predictor", "message"), [(None, "has none"), ("1", "not linear")])
def test_size_needs_a_linear_predictor(predictor, message):
    model = exposed(nn.Sequential(nn.Sigmoid(), linear(torch.eye(2))))
    with pytest.raises(cg.InputError, match=f"explanation_size.*{message}"):
        measure(model, randn(4, 2), cg.Units("0", predictor=predictor), cg.ExplanationSize())


def test_unused_prototypes_count_as_if_they_were_not_there():
    maps, landmarks = randn(20, 5, 6, 6), np.random.default_rng(0).uniform(0, 6, (20, 3, 2))
    weights = np.array([[1, 2, 0, -1, 1e-4], [0, 0, 1, 0, 0]])
    metrics = [cg.PartDistance(), cg.Redundancy(), cg.PartConsistency(reach=2, threshold=0.5), cg.PartPurity(patch=2)]
    metrics.append(cg.PartStability(reach=2, noise=0))

    def report(count):
        data = cg.Data(maps[:, :count], labels=np.arange(20) % 2, landmarks=landmarks)
        model = pooled(nn.Identity(), Clipped(weights[:, :count]))
        return cg.evaluate(model, data, concepts=prototypes(predictor="3", classes="3"), metrics=metrics)

    with_unused, without = report(5), report(3)
    for found, expected in zip(with_unused.results, without.results, strict=True):
        assert (found.value, found.baseline) == pytest.approx((expected.value, expected.baseline))
        assert found.interval == pytest.approx(expected.interval)
        assert any("2 concepts of 5" in warning for warning in found.warnings)
    assert with_unused["part_purity"].table["used"].tolist() == [True, True, True, False, False]
    with pytest.raises(cg.InputError, match="uses none"):
        data = cg.Data(maps, landmarks=landmarks)
        measure(pooled(nn.Identity(), linear(weights * 0)), data, prototypes(predictor="3"), cg.PartPurity())


class Cells(nn.Module):
    """Each cell reads the 8 x 8 pixels `shift` cells further on, and `spread` times the image's mean."""

    def __init__(self, shift=0, spread=0.0):
        super().__init__()
        self.shift, self.spread = shift, spread

    def forward(self, images):
        cells = nn.functional.avg_pool2d(images, 8).roll(self.shift, 3)
        return cells + self.spread * images.mean((2, 3), keepdim=True)


IMAGES = randn(12, 2, 56, 84).sigmoid()[..., :80]


@pytest.mark.parametrize(("shift", "value", "verdict"), [(0, 1, "better than chance"), (5, 0, "within chance")])
def test_a_cell_that_reads_its_own_pixels_is_local(shift, value, verdict):
    found = measure(nn.Sequential(Cells(shift)), IMAGES, prototypes(), cg.Locality())["locality"]
    assert (found.value, found.baseline, found.verdict) == (value, pytest.approx(18 * 26 / (56 * 80)), verdict)


def test_locality_follows_used_concepts_and_is_undefined_on_flat_maps():
    model = pooled(Cells(), linear([[0, 1], [0, 0]]))
    found = measure(model, IMAGES, prototypes(predictor="3"), cg.Locality())
    assert found.table["n"].tolist() == [0, 12]
    flat = measure(model, torch.ones_like(IMAGES), prototypes(), cg.Locality())["locality"]
    assert flat.value is None and any("12 images with only flat maps" in warning for warning in flat.warnings)


def test_the_attack_takes_what_a_cell_reads_outside_its_region():
    images = torch.ones(3, 1, 56, 56)
    images[:, :, :8, :8] = 2
    local, spread = (
        measure(nn.Sequential(Cells(spread=spread)), images, prototypes(), cg.Locality(method="adversarial"))
        for spread in (0.0, 1.0)
    )
    assert local["activation_change"].value == 0
    heat = nn.functional.interpolate(Cells()(images), size=56, mode="bicubic")[0, 0]
    height, width = (heat >= heat.quantile(0.95)).nonzero().amax(0) + 1 + 10
    lost = 0.4 * (1 - height * width / 56**2) / (2 + images.mean())
    assert spread["activation_change"].value == pytest.approx(float(lost), abs=1e-4)
