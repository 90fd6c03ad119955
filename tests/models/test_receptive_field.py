import numpy as np
import pytest
import timm
import torch
from torch import nn
from toys import measure, randn

import conceptgauge as cg
from conceptgauge.engine.run_setup import open_run
from conceptgauge.models.receptive_field import receptive_field
from conceptgauge.models.sites import Site


def derived(model, layer, size=(224, 224)):
    with open_run(model, randn(2, 3, *size)) as setup:
        network = setup.source.network
        axes = receptive_field(network, network.layer(Site(layer)))
        return [(axis.cells, axis.jump, axis.centre, axis.field) for axis in axes]


def resnet(blocks=(2, 2, 2, 2), **options):
    return timm.models.ResNet(timm.models.resnet.BasicBlock, blocks, channels=(4, 4, 4, 4), **options)


def vgg16():
    stages = [[nn.Conv2d(3, 3, 3, padding=1) for _ in range(count)] + [nn.MaxPool2d(2)] for count in (2, 2, 3, 3, 3)]
    return nn.Sequential(*(nn.Sequential(*stage) for stage in stages))


@pytest.mark.parametrize(
    ("make", "layer", "expected"),
    [
        (resnet, "layer4", (7, 32, 0.5, 435)),
        (lambda: resnet((3, 4, 6, 3), block_args={"attn_layer": "se"}), "layer4", (7, 32, 0.5, 899)),
        (vgg16, "4", (7, 32, 16, 212)),
        (lambda: nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.Conv2d(4, 4, 3, dilation=3)), "1", (105, 2, 7.5, 15)),
        (lambda: timm.models.VisionTransformer(embed_dim=8, depth=1, num_heads=1), "blocks.0", (14, 16, 8, 16)),
    ],
    ids=["ResNet-18", "SE-ResNet-34", "VGG-16", "dilated", "ViT"],
)
def test_known_jumps_and_centres(make, layer, expected):
    assert derived(make(), layer) == [expected] * 2


def test_a_dilated_resnet_keeps_its_centre():
    assert derived(resnet(output_stride=8), "layer4", (64, 96))[1][:3] == (12, 8, 0.5)


def test_centres_are_where_the_gradient_is():
    layers = [
        nn.ZeroPad2d((0, 1, 2, -1)),
        nn.Conv2d(3, 2, (3, 5), (2, 1), bias=False),
        nn.AvgPool2d(3, 2, 1),
        nn.Conv2d(2, 2, 2, dilation=2),
    ]
    model, image = nn.Sequential(*layers), torch.ones(1, 3, 40, 50, requires_grad=True)
    for parameter in model.parameters():
        nn.init.ones_(parameter)
    model(image)[0, 0, 3, 4].backward()
    seen = image.grad[0, 0].nonzero().float()
    expected = (seen.amin(0) + seen.amax(0)) / 2 + 0.5
    assert [
        centre + cell * jump for cell, (_, jump, centre, _) in zip((3, 4), derived(model, "3", (40, 50)), strict=True)
    ] == expected.tolist()


def test_cells_are_used_with_a_warning_when_nothing_can_be_derived():
    data = cg.Data(randn(6, 3, 16, 16), landmarks=np.ones((6, 1, 2)))
    found = measure(nn.Sequential(nn.PixelUnshuffle(4)), data, cg.Units("0"), cg.PartDistance())["distance"]
    assert [found.conventions[key] for key in ("geometry", "jump", "centre")] == ["cells", [4, 4], [2, 2]]
    assert "could not be derived" in found.warnings[0]
