"""Sobol indices, deletion and insertion written plainly, for the toy network under any task."""

import numpy as np
import torch
from metrics.references import Plain


def scaled_units(plain, masks, *, probability=False):
    """Each sample's highest output, with the units scaled."""
    outputs = plain.rest(plain.maps * torch.tensor(masks)[:, None, None])
    followed = plain.scaled(outputs) if probability else plain.logits(outputs)
    if plain.task == "classification" and not probability:
        followed = followed - followed.mean(1, keepdim=True)
    return followed.gather(1, plain.logits(plain.outputs).argmax(1, keepdim=True))[:, 0].numpy()


def sobol(case):
    """After `late` the model is linear, so an index is a unit's share of the squared contributions."""
    plain = Plain(case)
    squares = np.stack([scaled_units(plain, unit) - scaled_units(plain, np.zeros(6)) for unit in np.eye(6)]) ** 2
    return {f"total_index/{unit}": share for unit, share in enumerate((squares / squares.sum(0)).mean(1))}


RANKING = [3, 0, 4, 1, 2]


def deletion(case):
    plain = Plain(case)
    curve = [scaled_units(plain, ~np.isin(range(5), RANKING[:step])).mean() for step in range(6)]
    return {"area": np.trapezoid(curve) / 5}


def insertion(case):
    plain = Plain(case)
    curve = [scaled_units(plain, np.isin(range(5), RANKING[:step]), probability=True).mean() for step in range(6)]
    return {"area": np.trapezoid(curve) / 5}
