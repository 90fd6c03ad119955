"""A small network, and pictures of squares with every kind of annotation, for each task; and a toy for texts."""

from collections import OrderedDict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from conceptgauge.data.dataset import Data
from conceptgauge.utilities.arrays import Array

SIDE = 16
CONCEPT_NAMES = ["red", "green", "large"]
_OUTPUTS = {"classification": 2, "binary": 1, "multilabel": 3, "regression": 1}


class ToyNetwork(nn.Module):
    """Two layers of maps, a three-unit bottleneck and a linear output, with batch norm and dropout."""

    def __init__(self, outputs: int = 2) -> None:
        super().__init__()
        self.early = nn.Sequential(nn.Conv2d(3, 5, 3, 2, 1), nn.BatchNorm2d(5), nn.ReLU(inplace=True), nn.Dropout(0.2))
        self.late = nn.Sequential(nn.Conv2d(5, 6, 3, 2, 1), nn.Softplus())
        self.bottleneck = nn.Linear(6, 3)
        self.classifier = nn.Linear(3, outputs)

    def forward(self, images: Tensor) -> Tensor:
        """The outputs, through every layer in turn."""
        outputs: Tensor = self.classifier(self.bottleneck(self.late(self.early(images)).mean((2, 3))))
        return outputs


def squares(count: int = 20, seed: int = 0, task: str = "classification") -> Data:
    """A red or green square on noise. Samples 2k and 2k + 1 form a group, and differ only in `large`."""
    random = np.random.default_rng(seed)
    images = np.repeat(random.random((count // 2 + 1, 3, SIDE, SIDE)) * 0.3, 2, axis=0)[:count]
    corners = random.integers(0, 9, (count, 2))
    is_green = np.arange(count) // 2 % 2
    is_large = np.arange(count) % 2
    masks = np.zeros((count, 2, SIDE, SIDE), bool)
    landmarks = np.zeros((count, 2, 2))
    for sample in range(count):
        x, y = corners[sample // 2]
        side = 5 + 2 * is_large[sample]
        images[sample, is_green[sample], y : y + side, x : x + side] += 0.7
        masks[sample, is_green[sample], y : y + side, x : x + side] = True
        landmarks[sample] = [(x + 1, y + 1), (x + side - 1, y + side - 1)]
    return Data(
        torch.tensor(images),
        labels=_labels(task, is_green, is_large),
        concepts=np.stack([1 - is_green, is_green, is_large], axis=1).astype(float),
        concept_names=CONCEPT_NAMES,
        landmarks=landmarks,
        landmark_names=["top", "bottom"],
        masks=masks,
        mask_names=["red", "green"],
        groups=np.arange(count) // 2,
    )


def _labels(task: str, is_green: Array, is_large: Array) -> Array:
    if task == "multilabel":
        return np.stack([is_green, is_large, is_large * (1 - is_green)], axis=1)
    if task == "regression":
        return np.asarray(0.5 + 2 * is_green + 3 * is_large + is_green * is_large)
    return is_green


def inputs_of(data: Data) -> Tensor:
    """All the samples' inputs as one tensor."""
    return torch.stack([torch.as_tensor(data.item(sample)) for sample in range(len(data))])


def toy_network(seed: int = 0, task: str = "classification") -> ToyNetwork:
    """In float64, so that batch sizes cannot flip a near-tie. Its last two layers are least-squares fits."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        network = ToyNetwork(_OUTPUTS[task]).double().eval()
    data = squares(60, seed=9, task=task)
    targets = torch.tensor(data.labels)
    if task == "classification":
        targets = nn.functional.one_hot(targets)
    if task != "regression":
        targets = targets * 4 - 2
    with torch.no_grad():
        features = network.late(network.early(inputs_of(data))).mean((2, 3))
        _fit(network.bottleneck, features, torch.tensor(data.concepts.values) * 4 - 2)
        _fit(network.classifier, network.bottleneck(features), targets.reshape(len(data), -1))
    return network


def _fit(layer: nn.Linear, inputs: Tensor, targets: Tensor) -> None:
    design = torch.cat([inputs, torch.ones(len(inputs), 1)], dim=1)
    solution = torch.linalg.solve(design.T @ design + 1e-6 * torch.eye(design.shape[1]), design.T @ targets.double())
    layer.weight.copy_(solution[:-1].T)
    layer.bias.copy_(solution[-1])


def toy_language_model() -> nn.Module:
    """Predicts the next byte from the last one alone, so that no context can move what it does with a text."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        layers = OrderedDict(embedding=nn.Embedding(128, 6), early=nn.Linear(6, 5), late=nn.Tanh())
        return _ByteModel(layers | {"unembedding": nn.Linear(5, 128)}).double().eval()


class _ByteModel(nn.Sequential):
    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        logits: Tensor = super().forward(input_ids)  # type: ignore[no-untyped-call]
        return logits


def byte_tokens(texts: Sequence[str]) -> dict[str, Tensor]:
    """ASCII texts as padded token ids, each after the token 1."""
    ids = nn.utils.rnn.pad_sequence([torch.tensor([1, *text.encode()]) for text in texts], batch_first=True)
    return {"input_ids": ids, "attention_mask": (ids > 0).long()}


def sentences(count: int, seed: int) -> Data:
    """Texts of a few words in a random order."""
    random = np.random.default_rng(seed)
    words = ["the", "red", "green", "square", "is", "large"]
    return Data([" ".join(random.choice(words, random.integers(4, 9))) for _ in range(count)])
