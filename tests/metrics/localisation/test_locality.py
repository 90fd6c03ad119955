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
    assert (found.value, found.verdict) == (value, verdict)
    # With the shift, about one of the eight far cells reads the box.
    assert found.baseline == pytest.approx(1 / 8 if shift else 18 * 26 / (56 * 80), abs=0.01)


class Bump(nn.Module):
    """A fixed bump, whose height follows the image's mean; or each cell's own pixels, if it `is_local`."""

    def __init__(self, is_local):
        super().__init__()
        self.cells = 7 if is_local else 1

    def forward(self, images):
        return (1 + nn.functional.adaptive_avg_pool2d(images, self.cells)) * bump(7, 1.5)


def bump(side, width):
    steps = torch.arange(side) - (side - 1) / 2
    return torch.exp(-(steps[:, None] ** 2 + steps**2) / (2 * width**2))


@pytest.mark.parametrize(("is_local", "verdict"), [(False, "within chance"), (True, "better than chance")])
def test_objects_in_the_middle_make_no_map_local(is_local, verdict):
    images = randn(150, 1, 28, 28) * (0.05 + bump(28, 4))
    found = measure(nn.Sequential(Bump(is_local)), images, prototypes(), cg.Locality())["locality"]
    assert found.value > 0.6 and found.baseline > 0.6
    assert found.verdict == verdict


def test_the_other_image_is_from_another_group():
    model = nn.Sequential(Cells(spread=30.0))
    once = measure(model, IMAGES, prototypes(), cg.Locality())["locality"]
    thrice = cg.Data(IMAGES.repeat(3, 1, 1, 1), groups=list(range(12)) * 3)
    assert measure(model, thrice, prototypes(), cg.Locality())["locality"].value == pytest.approx(once.value)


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
