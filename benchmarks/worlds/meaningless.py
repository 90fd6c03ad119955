"""Explanations of layer "0" and labels that mean nothing, and ways to put some meaning back."""

import json

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor, nn

import conceptgauge as cg
from worlds.layers import Draw
from worlds.recordings import WIDTH
from worlds.trials import Trial


def gaussian_directions(trial: Trial, count: int) -> Tensor:
    """count x channels, of length 1."""
    return nn.functional.normalize(trial.normal(count, WIDTH))


def mean_differences(vectors: Tensor, is_present: np.ndarray) -> Tensor:
    """For each column of labels, the direction from the mean without it to the mean with it, of length 1."""
    labels = torch.tensor(is_present, dtype=torch.float32)
    return nn.functional.normalize((labels - labels.mean(0)).T @ vectors)


def shuffled_means(trial: Trial, fit: Draw, count: int) -> Tensor:
    """Differences of means under shuffled labels. They lean towards the layer's strong directions."""
    halves = np.tile(np.arange(len(fit))[:, None] % 2, count)
    return mean_differences(fit.vectors, trial.random.permuted(halves, axis=0))


def topk(trial: Trial, directions: Tensor, centre: Tensor, threshold: float = 0.0, active: int = 0) -> cg.SAE:
    """A tied dictionary that keeps `active` latents, or a quarter. With Gaussian directions it is untrained."""
    tensors = {
        "W_enc": directions.T.clone(memory_format=torch.contiguous_format),
        "W_dec": directions.contiguous(),
        "b_enc": torch.full((len(directions),), -threshold),
        "b_dec": centre,
    }
    folder = trial.folder()
    save_file(
        {name: tensor.contiguous().clone() for name, tensor in tensors.items()}, folder / "sae_weights.safetensors"
    )
    (folder / "cfg.json").write_text(json.dumps({"architecture": "topk", "k": active or max(len(directions) // 4, 1)}))
    return cg.SAE(folder, layer="0")


def orthonormal_topk(trial: Trial, directions: Tensor, centre: Tensor) -> cg.SAE:
    """The same on an orthonormal basis of the directions' span."""
    return topk(trial, torch.linalg.qr(directions.T).Q.T, centre)


def explanations(trial: Trial, fit: Draw, planted: Tensor | None = None) -> dict[str, cg.Concepts]:
    """One of each kind, with `trial.concepts` concepts.

    In a planted trial the first directions of each are replaced by the rows of `planted`, and the dead one is left out.
    """
    centre = fit.vectors.mean(0)
    gaussian, untrained = gaussian_directions(trial, 2 * trial.concepts).chunk(2)
    shuffled = shuffled_means(trial, fit, trial.concepts)
    if trial.planted and planted is not None:
        for directions in (gaussian, shuffled, untrained):
            directions[: len(planted)] = planted
    kinds: dict[str, cg.Concepts] = {
        "Gaussian directions": cg.Directions("0", vectors=gaussian),
        "shuffled means": cg.Directions("0", vectors=shuffled),
        "untrained dictionary": topk(trial, untrained, centre),
        "dictionary of shuffled means": (topk if trial.planted else orthonormal_topk)(trial, shuffled, centre),
    }
    if not trial.planted:
        kinds["dead dictionary"] = topk(trial, untrained, centre, threshold=1e6)
    return kinds


def coins(trial: Trial, drawn: Draw, count: int, share: float = 0.3) -> np.ndarray:
    """samples x count of 0 and 1. A coin is flipped for each group, or without groups for each sample."""
    flips = trial.random.random((len(drawn) // drawn.group_size, count)) < share
    return flips.repeat(drawn.group_size, axis=0).astype(float)


def partly_true(trial: Trial, drawn: Draw, meaningless: np.ndarray, truth: np.ndarray, share: float) -> np.ndarray:
    """`meaningless` labels, of which a planted trial replaces a share by the `truth`, group by group."""
    is_true = coins(trial, drawn, 1, share * trial.planted)[:, 0] == 1
    mixed = meaningless.copy()
    mixed[is_true] = truth[is_true]
    return mixed
