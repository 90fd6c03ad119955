"""Worlds for the metrics of dictionaries: reconstruction, probing, agreement, stability, duplicates and naming."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import nn

import conceptgauge as cg
from worlds import meaningless
from worlds.layers import Draw, RealLayer
from worlds.networks import exposed, linear
from worlds.trials import Found, Trial, by_set, faults, real_world, world

WIDTH = 48


# Synthetic worlds


class Projection:
    def __init__(self, vectors: torch.Tensor) -> None:
        self.vectors = vectors

    def encode(self, activations: torch.Tensor) -> torch.Tensor:
        return activations @ self.vectors.T

    def decode(self, codes: torch.Tensor) -> torch.Tensor:
        return codes @ torch.linalg.pinv(self.vectors).T


@contextmanager
def dense_and_sparse(vectors: torch.Tensor) -> Iterator[dict[str, cg.Concepts]]:
    """The vectors as a projection, and as a TopK autoencoder that keeps a quarter of its latents."""
    vectors = nn.functional.normalize(vectors)
    tensors = {"W_enc": vectors.T.clone(), "W_dec": vectors, "b_enc": torch.zeros(len(vectors))}
    tensors = {name: tensor.contiguous() for name, tensor in tensors.items()} | {"b_dec": torch.zeros(WIDTH)}
    with tempfile.TemporaryDirectory() as folder:
        save_file(tensors, Path(folder) / "sae_weights.safetensors")
        (Path(folder) / "cfg.json").write_text(json.dumps({"architecture": "topk", "k": max(len(vectors) // 4, 1)}))
        yield {"dense": cg.Autoencoder("0", Projection(vectors)), "sparse": cg.SAE(folder, layer="0")}


def activations(trial: Trial, count: int) -> cg.Data:
    """The first channel varies most, and decides the concept label."""
    rows = trial.normal(count, WIDTH)
    is_present = rows[:, 0] > 0
    rows[:, 0] *= 3
    return cg.Data(rows, concepts=is_present[:, None])


@world
def dictionaries(trial: Trial) -> Found:
    """Random vectors; or the first points along the first channel."""
    vectors = trial.normal(trial.concepts, WIDTH)
    vectors[0, 0] += 100 * trial.planted
    metrics = [cg.Reconstruction(), cg.SparseProbing(min_count=5), cg.UnitAgreement(min_count=5)]
    with dense_and_sparse(vectors) as concepts:
        data, fit_data = activations(trial, trial.samples), activations(trial, 300)
        yield from by_set(trial.evaluate(exposed(), data, metrics, concepts=concepts, fit_data=fit_data))


@world
def splices(trial: Trial) -> Found:
    """The vectors are of channels that the model ignores, or the first is of the one that it reads."""
    vectors = trial.normal(trial.concepts, WIDTH)
    vectors[:, 0] = 0
    vectors[0, 0] = 100 * trial.planted
    rows = trial.normal(trial.samples, WIDTH)
    model = cg.Model(exposed(linear(3 * torch.eye(WIDTH)[:1])), task="binary")
    with dense_and_sparse(vectors) as concepts:
        data, fit_data = cg.Data(rows, labels=rows[:, 0] > 0), trial.normal(300, WIDTH)
        yield from by_set(trial.evaluate(model, data, [cg.LossRecovered()], concepts=concepts, fit_data=fit_data))


@world
def copies(trial: Trial) -> Found:
    """Gaussian directions, or half of them are noisy copies of the others. The fewest is two."""
    vectors = trial.normal(max(trial.concepts, 2), 6)
    if trial.planted:
        vectors[1::2] = vectors[::2] + 0.05 * vectors[1::2]
    concepts = cg.Directions("0", vectors=vectors)
    yield "", faults(trial.evaluate(exposed(), trial.normal(2, 6), [cg.Duplicates()], concepts=concepts))


@world
def seeds(trial: Trial) -> Found:
    """Dictionaries that are drawn apart, or that are noisy copies of one."""
    vectors = trial.normal(4, trial.concepts, 12) + 3 * trial.planted * trial.normal(trial.concepts, 12)
    own, *others = (cg.Directions("0", vectors=of_seed) for of_seed in vectors)
    for name, count in (("one other", 1), ("three others", 3)):
        metrics: list[cg.Metric] = [cg.DictionaryStability(others=others[:count])]
        yield name, trial.evaluate(exposed(), trial.normal(2, 12), metrics, concepts=own)


class GreenPixels:
    """An image-text model whose word n means that pixel n is green."""

    def embed_images(self, images: list[Image.Image]) -> np.ndarray:
        return np.array([np.asarray(image)[0, :, 1] for image in images]) - 127.5

    def embed_texts(self, texts: list[str]) -> np.ndarray:
        return np.eye(len(texts))


@world
def names(trial: Trial) -> Found:
    """Each unit is one pixel's red, which is unrelated to its green or follows it. The fewest is ten."""
    count = max(trial.concepts, 10)
    pixels = trial.random.integers(256, size=(trial.samples, 3, 1, count))
    if trial.planted:
        pixels[:, 0] = (pixels[:, 0] + pixels[:, 1]) // 2
    model = cg.Model(nn.Sequential(nn.Flatten(), linear(torch.eye(3 * count)[:count])), normalize="none")
    metric = cg.Naming(image_text_model=GreenPixels(), words=list(map(str, range(count))), top=trial.samples // 10)
    yield "", trial.evaluate(model, torch.tensor(pixels, dtype=torch.uint8), [metric], concepts=cg.Units("1"))


# Real worlds


@real_world("cnn", "vit", "lm")
def real_agreement(trial: Trial, layer: RealLayer) -> Found:
    """The layer's units against coins; or half of the labels say whether the strongest unit is high."""
    strongest = layer.vectors[:, layer.vectors.var(0).argmax()]
    is_high = (strongest > strongest.quantile(0.7)).numpy()[:, None]

    def labelled(drawn: Draw) -> cg.Data:
        coins = meaningless.coins(trial, drawn, 1)
        return drawn.data(concepts=meaningless.partly_true(trial, drawn, coins, is_high[drawn.rows], share=0.5))

    for kind, group_size in (("coins", 1), ("coins for groups", 5)):
        data, fit_data = map(labelled, layer.draw(trial, group_size=group_size))
        metrics = [cg.SparseProbing(min_count=5), cg.UnitAgreement(min_count=5)]
        yield kind, trial.evaluate(layer.model(), data, metrics, concepts=cg.Units("0"), fit_data=fit_data)
