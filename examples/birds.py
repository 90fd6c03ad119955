"""What the bird examples share: CUB's two splits, a frozen ResNet-18, and its features computed once."""

import argparse
from pathlib import Path

import numpy as np
import timm
import torch
from torch import Tensor, nn

import conceptgauge as cg

SPECIES = 200
_MEAN, _STD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


def arguments(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("cub", type=Path, help="the folder CUB_200_2011")
    parser.add_argument("--out", type=Path, help="a new folder for the report")
    return parser.parse_args()


def splits(folder: Path, size: int = 224) -> tuple[cg.Data, cg.Data]:
    """The training and the test birds, cropped to their boxes."""
    train, test = (cg.data.cub(folder, split=s, crop="box", size=size, resize="stretch") for s in ("train", "test"))
    return train, test


def frozen_resnet() -> nn.Module:
    """From normalised images to maps of 512 x 7 x 7."""
    network: nn.Module = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0, global_pool="")
    return network.eval().requires_grad_(False)


def normalized(pixels: Tensor) -> Tensor:
    """From samples x height x width x 3, as uint8."""
    return ((pixels / 255 - _MEAN) / _STD).permute(0, 3, 1, 2)


def feature_maps(backbone: nn.Module, data: cg.Data) -> Tensor:
    maps = []
    for samples in torch.arange(len(data)).split(16):
        pixels = torch.as_tensor(np.stack([np.asarray(data.item(sample)) for sample in samples.tolist()]))
        maps.append(backbone(normalized(pixels)))
    return torch.cat(maps)


def fit_linear(inputs: Tensor, targets: Tensor, loss: nn.Module, outputs: int) -> nn.Linear:
    """A linear layer with a little weight decay, fitted on all samples at once."""
    layer = nn.Linear(inputs.shape[1], outputs)
    optimizer = torch.optim.AdamW(layer.parameters(), lr=0.01, weight_decay=0.1)
    for _ in range(300):
        optimizer.zero_grad()
        loss(layer(inputs), targets).backward()
        optimizer.step()
    return layer


def show(report: cg.Report, out: Path | None) -> None:
    print(report)
    if out:
        report.save(out)
