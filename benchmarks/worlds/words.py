"""Worlds for concepts that are given as words. benchmarks/words.py runs the same with SigLIP and real words."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

import conceptgauge as cg
from worlds.layers import RealLayer, real_layer
from worlds.trials import Found, Trial, by_set, real_world, world

_PLACES = (256**2, 256, 1)


class Album(nn.Module):
    """A network's first layer and an image-text model in one. A photo is one pixel, whose colour is a row's number."""

    def __init__(self, activations: Tensor, embeddings: Tensor, words: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.activations, self.embeddings, self.words = activations, embeddings, words

    def forward(self, photos: Tensor) -> Tensor:
        return self.activations[((255 * photos.flatten(1)).round().long() * torch.tensor(_PLACES)).sum(1)]

    def embed_images(self, images: list[Image.Image]) -> Tensor:
        return self.embeddings[np.array([image.getpixel((0, 0)) for image in images]) @ _PLACES]

    def embed_texts(self, texts: list[str]) -> Tensor:
        return torch.stack([self.words[text] for text in texts])

    def model(self, *head: nn.Module) -> cg.Model:
        """Its layer "0" has the activations."""
        return cg.Model(nn.Sequential(self, *head), normalize="none", task="classification", output_scale="logits")

    def concepts(self, words: Sequence[str], unrelated: Sequence[str]) -> cg.Words:
        """The first word is named "0", as a planted concept is."""
        names = list(map(str, range(len(words))))
        return cg.Words("0", words=words, unrelated=unrelated, image_text_model=self, names=names)


def photos(rows: np.ndarray) -> Tensor:
    """The photos that an `Album` knows as these rows."""
    return torch.tensor(rows[:, None] // _PLACES % 256, dtype=torch.uint8)[:, :, None, None]


def with_lists(
    activations: Tensor, embeddings: Tensor, lists: Mapping[str, Tensor]
) -> tuple[Album, dict[str, cg.Words]]:
    """A concept set for each list of vectors but the `unrelated` one. As in real models, all share an offset."""
    offset = lists["unrelated"].std() * torch.ones(embeddings.shape[1])
    words = {name: [f"{name}{row}" for row in range(len(vectors))] for name, vectors in lists.items()}
    vectors = {word: row + offset for name in lists for word, row in zip(words[name], lists[name], strict=True)}
    album, unrelated = Album(activations, embeddings, vectors), words.pop("unrelated")
    return album, {name: album.concepts(own, unrelated) for name, own in words.items()}


@world
def words(trial: Trial) -> Found:
    """The embeddings vary most along two axes, and the layer mixes them. The planted words lie along those."""
    count = max(trial.concepts, 4)
    embeddings = trial.normal(2 * trial.samples, 48) * torch.tensor([8.0] * 2 + [1.0] * 46)
    own = trial.normal(count, 48)
    if trial.planted:
        own[:4, :2] += 30 * torch.cat([torch.eye(2), -torch.eye(2)])
    lists = {"unrelated": trial.normal(100, 48), "words": own}
    album, concepts = with_lists(embeddings @ trial.normal(48, 12), embeddings, lists)
    data, fit_data = photos(np.arange(2 * trial.samples)).chunk(2)
    yield "", trial.evaluate(album.model(), data, [cg.WordRelevance()], concepts=concepts, fit_data=fit_data)


@real_world("cnn", "vit")
def real_words(trial: Trial, layer: RealLayer) -> Found:
    """The other network stands in for the image-text model. A planted word is a noisy mean of one species."""
    seen = real_layer("vit" if layer is real_layer("cnn") else "cnn").vectors
    seen = (seen - seen.mean(0)) / seen.std(0)
    own = trial.normal(4, seen.shape[1])
    if trial.planted:
        own += 4 * torch.stack([seen[layer.labels == species].mean(0) for species in range(len(own))])
    lists = {"unrelated": trial.normal(300, seen.shape[1]), "junk words": own, "far junk words": 3 * own.flip(1)}
    if trial.planted:
        del lists["far junk words"]
    album, concepts = with_lists(layer.vectors, seen, lists)
    data, fit_data = (drawn.data(photos(drawn.rows)) for drawn in layer.draw(trial))
    metrics = [cg.WordRelevance(), cg.Completeness(), cg.TCAV(target=0)]
    model = album.model(*layer.model().source)
    for name, words in concepts.items():  # apart, since TCAV's correction is over all sets
        yield from by_set(trial.evaluate(model, data, metrics, concepts={name: words}, fit_data=fit_data))
