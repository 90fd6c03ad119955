"""A network small enough to train in seconds, with part prototypes and a concept bottleneck in a row."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, normalize

from conceptgauge.data.dataset import Data
from conceptgauge.demo.dataset import SPECIES, TRAITS
from conceptgauge.demo.drawing import SIDE
from conceptgauge.utilities.seeds import seed_for

PROTOTYPE_CLASSES = torch.arange(len(SPECIES)).repeat_interleave(len(TRAITS))
_CHANNELS, _STRIDE = 24, 4
_STEPS, _MINIBATCH = 300, 24
_SHARPNESS = 12.0


class Similarities(nn.Conv2d):
    """The cosine between each position's features and each prototype."""

    def forward(self, features: Tensor) -> Tensor:
        """Each prototype's map of similarities."""
        # The floor keeps a position with hardly any activation from matching a prototype by accident.
        lengths = (features.square().sum(1, keepdim=True) + 0.1).sqrt()
        return torch.conv2d(features / lengths, normalize(self.weight))


class CreatureNet(nn.Module):
    """features -> prototypes -> evidence -> bottleneck -> species.

    The bottleneck has a logit for each of the first `named` traits. If that is not all, a bypass carries the rest.
    """

    def __init__(self, named: int) -> None:
        super().__init__()
        count = len(PROTOTYPE_CLASSES)
        self.features = nn.Sequential(
            *_stage(nn.Conv2d(3, 16, 6, stride=_STRIDE, padding=1)),
            *_stage(nn.Conv2d(16, 16, 3, padding=1)),
            *_stage(nn.Conv2d(16, _CHANNELS, 3, padding=1)),
        )
        self.prototypes = Similarities(_CHANNELS, count, 1, bias=False)
        self.evidence = nn.Sequential(nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.BatchNorm1d(count, affine=False))
        self.bottleneck = nn.Linear(count, named)
        self.species = nn.Linear(named, len(SPECIES))
        self.bypass = nn.Linear(count, len(SPECIES)) if named < len(TRAITS) else None

    def forward(self, images: Tensor) -> Tensor:
        """The species' logits."""
        return self.stages(images)[-1]

    def stages(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The prototypes' maps, the traits' logits and the species' logits."""
        maps = self.prototypes(self.features(images - 0.5))
        evidence = self.evidence(maps)
        traits = self.bottleneck(evidence)
        logits = self.species(2 * traits.sigmoid() - 1)
        return maps, traits, logits if self.bypass is None else logits + self.bypass(evidence)


def _stage(convolution: nn.Conv2d) -> list[nn.Module]:
    return [convolution, nn.BatchNorm2d(convolution.out_channels), nn.ReLU()]


def train(data: Data, *, named: int = len(TRAITS), collapsed: bool = False, seed: int) -> CreatureNet:
    """Each species has a prototype for each trait's part; or, if `collapsed`, all of them for a single part."""
    random = torch.Generator().manual_seed(seed_for(seed, "demo training"))
    network = _initialised(named, random)
    pixels = torch.as_tensor(np.stack([np.asarray(data.item(sample)) for sample in range(len(data))]))
    labels, truth = torch.as_tensor(data.labels), torch.as_tensor(data.concepts.values[:, :named]).float()
    parts = (PROTOTYPE_CLASSES if collapsed else torch.arange(len(PROTOTYPE_CLASSES))) % len(TRAITS)
    cells = _target_cells(data, parts)
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.04, total_steps=_STEPS, pct_start=0.15)
    for rows in torch.randint(len(data), (_STEPS, _MINIBATCH), generator=random):
        maps, traits, logits = network.stages(pixels[rows].permute(0, 3, 1, 2) / 255)
        # A prototype chooses among the cells and one more option, "not here", whose similarity is fixed.
        choices = nn.functional.pad(maps.flatten(2), (0, 1), value=0.6) * _SHARPNESS
        loss = (
            cross_entropy(choices.flatten(0, 1), cells[rows].flatten())
            + binary_cross_entropy_with_logits(traits, truth[rows])
            + cross_entropy(logits, labels[rows]) / 2
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return network.eval()


def _initialised(named: int, random: torch.Generator) -> CreatureNet:
    with torch.device("meta"):  # layers built for real would draw from the global generator
        network = CreatureNet(named)
    for layer in network.to_empty(device="cpu").modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.reset_parameters()
        elif isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.normal_(layer.weight, std=0.1, generator=random)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    return network


def _target_cells(data: Data, parts: Tensor) -> Tensor:
    """samples x prototypes: the cell of the prototype's part if it looks as in its species, else `grid**2`."""
    grid = SIDE // _STRIDE
    points = torch.as_tensor(np.stack([data.landmarks_at(sample) for sample in range(len(data))]))[:, parts]
    x, y = (points.nan_to_num() // _STRIDE).long().unbind(-1)
    alike = (torch.as_tensor(data.labels)[:, None] ^ PROTOTYPE_CLASSES) >> parts & 1 == 0
    return torch.where(alike & points[..., 0].isfinite(), y * grid + x, grid**2)
