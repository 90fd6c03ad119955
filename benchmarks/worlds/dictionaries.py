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
from scipy.optimize import nnls
from torch import nn

import conceptgauge as cg
from worlds import language, meaningless
from worlds.layers import Draw, RealLayer
from worlds.networks import early_resnet, exposed, linear
from worlds.trials import Found, Trial, by_set, faults, real_world, world

WIDTH = 48


# Synthetic worlds


class Projection:
    def __init__(self, vectors: torch.Tensor, centre: torch.Tensor | float = 0.0) -> None:
        self.vectors = vectors
        self.centre = centre

    def encode(self, activations: torch.Tensor) -> torch.Tensor:
        return (activations - self.centre) @ self.vectors.T

    def decode(self, codes: torch.Tensor) -> torch.Tensor:
        return codes @ torch.linalg.pinv(self.vectors).T + self.centre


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
    """The first twenty channels vary most, and the very first decides the concept label."""
    rows = trial.normal(count, WIDTH)
    is_present = rows[:, 0] > 0
    rows[:, :20] *= 3
    return cg.Data(rows, concepts=is_present[:, None])


@world
def dictionaries(trial: Trial) -> Found:
    """Random vectors; or they point along the first channels."""
    vectors = trial.normal(trial.concepts, WIDTH)
    vectors += 100 * trial.planted * torch.eye(trial.concepts, WIDTH)
    metrics = [cg.Reconstruction(), cg.SparseProbing(min_count=5), cg.UnitAgreement(min_count=5)]
    with dense_and_sparse(vectors) as concepts:
        data, fit_data = activations(trial, trial.samples), activations(trial, 300)
        yield from by_set(trial.evaluate(exposed(), data, metrics, concepts=concepts, fit_data=fit_data))


@world
def splices(trial: Trial) -> Found:
    """The vectors are of channels that the model ignores, or the first two are the ends of the one that it reads."""
    vectors = trial.normal(trial.concepts, WIDTH)
    vectors[:, 0] = 0
    if trial.planted:
        vectors[:2, 0] = torch.tensor([100, -100])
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


class NonNegativeFit(Projection):
    """Least squares without negative codes, as an NMF encodes."""

    def encode(self, activations: torch.Tensor) -> torch.Tensor:
        return torch.tensor(np.array([nnls(self.vectors.T, row)[0] for row in activations]), dtype=torch.float32)

    def decode(self, codes: torch.Tensor) -> torch.Tensor:
        return codes @ self.vectors


def untrained(trial: Trial, fit: Draw, planted: torch.Tensor) -> dict[str, cg.Concepts]:
    """Dictionaries that know at most the layer's mean and covariance.

    In a planted trial the narrow, centred ones start with the rows of `planted`.
    """
    centre = fit.vectors.mean(0)
    narrow = meaningless.gaussian_directions(trial, trial.concepts)
    wide = meaningless.gaussian_directions(trial, 96)
    leaning = meaningless.shuffled_means(trial, fit, trial.concepts)
    if trial.planted:
        narrow[: len(planted)] = leaning[: len(planted)] = planted
    kinds: dict[str, cg.Concepts] = {
        "projection": cg.Autoencoder("0", Projection(narrow, centre)),
        "TopK": meaningless.topk(trial, narrow, centre),
        "projection of shuffled means": cg.Autoencoder("0", Projection(leaning, centre)),
        "TopK of shuffled means": meaningless.topk(trial, leaning, centre),
    }
    if not trial.planted:
        wide_leaning = meaningless.shuffled_means(trial, fit, 96)
        kinds["wide TopK of shuffled means"] = meaningless.topk(trial, wide_leaning, centre, active=1 + trial.seed % 2)
        kinds["orthonormal TopK"] = meaningless.orthonormal_topk(trial, wide_leaning[:24], centre)
        kinds["wide TopK without the mean"] = meaningless.topk(trial, wide, 0 * centre)
        kinds["non-negative"] = cg.Autoencoder("0", NonNegativeFit(narrow.abs()))
        kinds["dead"] = meaningless.topk(trial, narrow, centre, threshold=1e6)
    return kinds


def class_means(vectors: torch.Tensor, labels: np.ndarray, count: int) -> torch.Tensor:
    """The directions towards the commonest classes."""
    commonest = np.argsort(-np.bincount(labels), kind="stable")[:count]
    return meaningless.mean_differences(vectors, labels[:, None] == commonest)


@real_world("cnn", "vit")
def real_pooled_maps(trial: Trial, layer: RealLayer) -> Found:
    """Maps, whose means vary otherwise than their positions. The photos' classes are shuffled, or true."""
    drawn, fit = layer.draw(trial)
    means = fit.maps.mean((2, 3))
    labels = fit.labels if trial.planted else trial.random.permutation(fit.labels)
    concepts = {"maps": cg.Autoencoder("0", Projection(class_means(means, labels, 6), means.mean(0)))}
    metrics = [cg.LossRecovered(), cg.UnitAgreement(min_count=5, rotations=10)]
    request = {"concepts": concepts, "fit_data": fit.data(fit.maps)}
    results = trial.evaluate(layer.model(maps=True), drawn.data(drawn.maps), metrics, **request)
    # Power is read from the first class, which need not be among the planted ones.
    yield from by_set([result for result in results if not (trial.planted and result.concept)])


@real_world("cnn", "vit", "lm")
def real_keeping(trial: Trial, layer: RealLayer) -> Found:
    """Untrained dictionaries; or the means are those of the true classes, and not of shuffled labels."""
    drawn, fit = layer.draw(trial)
    concepts = untrained(trial, fit, class_means(fit.vectors, fit.labels, trial.concepts))
    if trial.planted:
        del concepts["projection"], concepts["TopK"]  # they would be the same as the other two
    metrics = [cg.Reconstruction(), cg.LossRecovered()]
    model = layer.model(curved=trial.seed % 2 == 1)
    yield from by_set(trial.evaluate(model, drawn.data(), metrics, concepts=concepts, fit_data=fit.data()))


@real_world("lm")
def real_next_token(trial: Trial, layer: RealLayer) -> Found:
    """The same for the next token's loss; or a projection on the first principal components."""
    _, fit = layer.draw(trial)
    components = torch.linalg.svd(fit.vectors - fit.vectors.mean(0), full_matrices=False).Vh[: trial.concepts]
    data, fit_data = language.draw_sentences(trial)
    concepts = untrained(trial, fit, components)
    if trial.planted:  # TopK drops each component's negative half, which leaves next to no effect
        concepts = {"projection": concepts["projection"]}
    request = {"concepts": concepts, "fit_data": fit_data}
    yield from by_set(trial.evaluate(language.language_model(), data, [cg.LossRecovered()], **request))


@real_world("cnn", "vit", "lm")
def real_latents(trial: Trial, layer: RealLayer) -> Found:
    """Untrained dictionaries against six true attributes; or three of ten directions point to the first three."""
    drawn, fit = layer.draw(trial)
    is_common = np.abs(layer.attributes.mean(0) - 0.5) < 0.42
    chosen = trial.random.choice(np.flatnonzero(is_common), 6, replace=False)
    data, fit_data = (draw.data(concepts=draw.attributes[:, chosen]) for draw in (drawn, fit))
    concepts = untrained(trial, fit, meaningless.mean_differences(fit.vectors, fit.attributes[:, chosen[:3]]))
    metrics = [cg.SparseProbing(min_count=5, rotations=10), cg.UnitAgreement(min_count=5, rotations=10)]
    yield from by_set(trial.evaluate(layer.model(), data, metrics, concepts=concepts, fit_data=fit_data))


@real_world("cnn", "vit", "lm")
def real_copies(trial: Trial, layer: RealLayer) -> Found:
    """Directions that are drawn apart; or two of the ten are noisy copies of two others."""
    drawn, fit = layer.draw(trial)
    kinds = {
        "Gaussian directions": meaningless.gaussian_directions(trial, trial.concepts),
        "shuffled means": meaningless.shuffled_means(trial, fit, trial.concepts),
    }
    if trial.planted:
        for vectors in kinds.values():
            vectors[:2] = vectors[2:4] + 0.3 * vectors[:2]
    concepts = {kind: cg.Directions("0", vectors=vectors) for kind, vectors in kinds.items()}
    results = trial.evaluate(layer.model(), drawn.data(), [cg.Duplicates()], concepts=concepts, fit_data=fit.data())
    yield from by_set(faults(results))


@real_world("cnn", "vit", "lm")
def real_seeds(trial: Trial, layer: RealLayer) -> Found:
    """Four dictionaries that are drawn apart; or three of their ten directions are the same."""
    drawn, fit = layer.draw(trial)
    count = 4 * trial.concepts
    kinds = {
        "Gaussian directions": meaningless.gaussian_directions(trial, count),
        "shuffled means": meaningless.shuffled_means(trial, fit, count),
    }
    if not trial.planted:  # all their cosines reach the threshold of `shared_share`, so it has nothing more to find
        kinds["non-negative directions"] = meaningless.gaussian_directions(trial, count).abs()
        kinds["sampled activations"] = fit.vectors[trial.random.choice(len(fit), count, replace=False)]
    for kind, rows in kinds.items():
        vectors = rows.unflatten(0, (4, trial.concepts))
        if trial.planted:
            vectors[1:, :3] = vectors[0, :3]
        own, *others = (cg.Directions("0", vectors=of_seed) for of_seed in vectors)
        metrics: list[cg.Metric] = [cg.DictionaryStability(others=others)]
        yield kind, trial.evaluate(layer.model(), drawn.data(), metrics, concepts=own, fit_data=fit.data())


@real_world("cnn", "vit", "lm")
def real_refits(trial: Trial, layer: RealLayer) -> Found:
    """Concepts found in groups of round noise about the layer's mean; or in the layer itself."""
    drawn, fit = layer.draw(trial, group_size=1 if trial.planted else 5)
    vectors = fit.vectors
    if not trial.planted:
        of_groups = trial.normal(len(fit) // 5, vectors.shape[1]).repeat_interleave(5, dim=0)
        vectors = vectors.mean(0) + vectors.std(0).mean() * (of_groups + 0.3 * trial.normal(*vectors.shape))
    concepts = {method: cg.Discovered("0", method=method, count=4) for method in ("pca", "kmeans")}
    request = {"concepts": concepts, "fit_data": fit.data(vectors)}
    yield from by_set(trial.evaluate(layer.model(), drawn.data(), [cg.DictionaryStability()], **request))


class Recorded:
    """An image-text model that knows a vector for each picture, and whose words are directions among those."""

    def __init__(self, pictures: torch.Tensor, vectors: torch.Tensor, words: torch.Tensor) -> None:
        keys = [picture.permute(1, 2, 0).numpy().tobytes() for picture in pictures]
        self.by_picture = dict(zip(keys, vectors.numpy(), strict=True))
        self.words = words

    def embed_images(self, images: list[Image.Image]) -> np.ndarray:
        return np.array([self.by_picture[np.asarray(image).tobytes()] for image in images])

    def embed_texts(self, texts: list[str]) -> np.ndarray:
        return self.words.numpy()


@real_world("cnn", "vit")
def real_names(trial: Trial, layer: RealLayer) -> Found:
    """An early ResNet's units, named by a model that sees other photos; or sees the right one for half of them."""
    drawn, other = layer.draw(trial)
    with torch.no_grad():
        seen = early_resnet()[:5](drawn.pictures / 255).mean((2, 3))
    unrelated = other.vectors - other.vectors.mean(0)
    is_right = trial.random.random(len(drawn)) < 0.5 * trial.planted
    vectors = torch.where(torch.tensor(is_right)[:, None], seen - seen.mean(0), unrelated)
    words = meaningless.gaussian_directions(trial, 30)
    metric = cg.Naming(
        image_text_model=Recorded(drawn.pictures, vectors, words), words=list(map(str, range(30))), top=10
    )
    model = cg.Model(early_resnet(), normalize="none")
    yield "", trial.evaluate(model, drawn.pictures, [metric], concepts=cg.Units("4"))


@real_world("cnn", "vit", "lm")
def real_agreement(trial: Trial, layer: RealLayer) -> Found:
    """The layer's units against coins; or half of the labels say whether the strongest unit is high."""
    strongest = layer.vectors[:, layer.vectors.var(0).argmax()]
    is_high = (strongest > strongest.quantile(0.7)).numpy()[:, None]

    def labelled(drawn: Draw) -> cg.Data:
        coins = meaningless.coins(trial, drawn, 1)
        return drawn.data(concepts=meaningless.partly_true(trial, drawn, coins, is_high[drawn.rows], share=0.5))

    # Thirty groups are too few to tell a unit from its mixtures, so they only test for false findings.
    group_sizes = {"coins": 1} if trial.planted else {"coins": 1, "coins for groups": 5}
    for kind, group_size in group_sizes.items():
        data, fit_data = map(labelled, layer.draw(trial, group_size=group_size))
        metrics = [cg.SparseProbing(k=1, min_count=5), cg.UnitAgreement(min_count=5)]
        yield kind, trial.evaluate(layer.model(), data, metrics, concepts=cg.Units("0"), fit_data=fit_data)
