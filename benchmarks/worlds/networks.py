"""The small networks that worlds are built from."""

from functools import cache

import torch
from torch import Tensor, nn


def linear(weight: Tensor, bias: float = 0.0) -> nn.Linear:
    """A layer with these weights, and one bias for all outputs."""
    layer = nn.Linear(weight.shape[1], len(weight))
    layer.load_state_dict({"weight": weight, "bias": torch.full((len(weight),), bias)})
    return layer


def exposed(*layers: nn.Module) -> nn.Module:
    """A model whose layer "0" is its input."""
    return nn.Sequential(nn.Identity(), *layers)


def fitted_head(rows: Tensor, labels: Tensor, curved: bool = False) -> list[nn.Module]:
    """The layers of a classifier of raw rows: one linear layer, or if `curved` also 32 hidden units."""
    classes = int(labels.max()) + 1
    mean, deviation = rows.mean(0), rows.std(0)
    standardised = (rows - mean) / deviation
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        if curved:
            head = nn.Sequential(nn.Linear(rows.shape[1], 32), nn.ReLU(), nn.Linear(32, classes))
        else:
            head = nn.Sequential(nn.Linear(rows.shape[1], classes))
    optimiser = torch.optim.LBFGS(head.parameters(), max_iter=40, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        penalty = sum(weights.square().sum() for weights in head.parameters())
        total = nn.functional.cross_entropy(head(standardised), labels) + 0.005 * penalty
        total.backward()
        return total

    optimiser.step(loss)
    head.requires_grad_(False).zero_grad()
    head[0].weight /= deviation
    head[0].bias -= head[0].weight @ mean
    return list(head.eval())


@cache
def early_resnet() -> nn.Module:
    """The start of ResNet-18, for metrics that change pixels. Its layer "4" makes 64 maps of 8 x 8 from a picture."""
    import timm

    model = timm.create_model("resnet18.a1_in1k", pretrained=True)
    start = [model.conv1, model.bn1, model.act1, model.maxpool, model.layer1[0]]
    return nn.Sequential(*start, nn.AdaptiveAvgPool2d(1), nn.Flatten()).eval()
