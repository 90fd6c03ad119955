"""Maps and predictors whose peaks and weights are known."""

import numpy as np
import torch
from torch import nn

import conceptgauge as cg

MAPS = cg.Prototypes("0", maps="similarity", layout="channels_first")


def spikes(points, side=32):
    """images x concepts x side x side, with a peak at each (x, y)."""
    points = np.asarray(points)
    maps = torch.zeros(*points.shape[:2], side, side)
    for (image, concept), (x, y) in zip(np.ndindex(points.shape[:2]), points.reshape(-1, 2), strict=True):
        maps[image, concept, y, x] = 1
    return maps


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
