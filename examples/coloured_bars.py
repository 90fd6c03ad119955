"""The coloured bars of the CaCE paper (Goyal et al. 2019): a colour that goes with a class need not cause it.

Class 0 is a horizontal bar and class 1 a vertical one. The concept is whether the bar is red or green.
"""

import argparse

import pandas as pd
import torch
from torch import Tensor, nn

import conceptgauge as cg

SIDE, WIDTH = 12, 3
RED_PERCENTAGES = ((60, 40), (90, 10), (99, 1), (98, 2), (99, 50))


def bars(count: int, red_percentages: tuple[int, int]) -> tuple[Tensor, Tensor, Tensor]:
    """Images, classes, and whether each bar is red."""
    vertical = torch.arange(count) % 2
    red = torch.rand(count) * 100 < torch.tensor(red_percentages)[vertical]
    offsets = torch.arange(SIDE) - torch.randint(SIDE - WIDTH + 1, (count, 1))
    across = ((offsets >= 0) & (offsets < WIDTH))[:, :, None].expand(-1, -1, SIDE)
    shapes = torch.where(vertical[:, None, None] == 1, across.mT, across)
    colours = torch.stack([red, ~red, torch.zeros_like(red)], dim=1)
    return (colours[:, :, None, None] & shapes[:, None]).float(), vertical, red


def repaint(image: Tensor, concept: str, red: int) -> Tensor:
    """The exact counterfactual: the same bar in the given colour."""
    return torch.tensor([red, 1 - red, 0])[:, None, None] * image.amax(0)


def classifier(images: Tensor, labels: Tensor) -> nn.Module:
    """Three fully connected layers, trained for one epoch."""
    model = nn.Sequential(
        nn.Flatten(), nn.Linear(3 * SIDE**2, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2)
    )
    optimizer = torch.optim.Adam(model.parameters())
    for rows in torch.randperm(len(images)).split(32):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images[rows]), labels[rows]).backward()
        optimizer.step()
    return model


def measure(red_percentages: tuple[int, int]) -> pd.DataFrame:
    """The effect of red, against green, on the probability of class 0; and the two diagnostics."""
    torch.manual_seed(0)
    drawn = bars(5000, red_percentages), bars(1000, red_percentages)
    train, test = (cg.Data(images, labels=labels, concepts={"red": red}) for images, labels, red in drawn)
    vae = cg.ConditionalVAE()
    report = cg.evaluate(
        classifier(*drawn[0][:2]),
        test,
        fit_data=train,
        metrics=[
            cg.CaCE(id="truth", edit=repaint),
            cg.CaCE(id="dec", generator=vae, diagnostics=True),
            cg.CaCE(id="encdec", generator=vae, method="encdec"),
        ],
    )
    table = pd.concat({name: report[name].table for name in report}, names=["method"]).reset_index()
    return table[table["class"] == "0"].set_index(["method", "concept"])[["effect", "low", "high", "observational"]]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--red", type=int, nargs=2, action="append", metavar="PERCENT", help="red bars in each class")
    effects = {}
    for first, second in parser.parse_args().red or RED_PERCENTAGES:
        table = effects[first, second] = measure((first, second))
        print(f"Red: {first}% of class 0, {second}% of class 1\n{table.round(3)}\n")
