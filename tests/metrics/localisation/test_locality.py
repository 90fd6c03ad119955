import pytest
import torch
from metrics.localisation.maps import pooled, prototypes
from torch import nn
from toys import linear, measure, randn

import conceptgauge as cg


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
