"""Train independent, joint and embedding bottlenecks with three seeds each, and compare them in one report."""

from pathlib import Path

import birds
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy, cross_entropy

import conceptgauge as cg

SEEDS, STEPS, BATCH, EMBEDDING = 3, 300, 64, 4


class Bottleneck(nn.Module):
    """The species is read from the attributes' probabilities alone (Koh et al. 2020)."""

    channels = 1

    def __init__(self, features: int, attributes: int, species: int) -> None:
        super().__init__()
        self.probabilities = nn.Sequential(nn.Linear(features, attributes), nn.Sigmoid())
        self.bottleneck = nn.Identity()
        self.species = nn.Linear(attributes, species)

    def forward(self, features: Tensor) -> Tensor:
        return self.species(self.bottleneck(self.probabilities(features)))


class Independent(Bottleneck):
    """The species head learns from the true attributes."""

    def loss(self, features: Tensor, truth: Tensor, labels: Tensor) -> Tensor:
        return binary_cross_entropy(self.probabilities(features), truth) + cross_entropy(self.species(truth), labels)


class Joint(Bottleneck):
    """The species' loss also shapes the attributes."""

    def loss(self, features: Tensor, truth: Tensor, labels: Tensor) -> Tensor:
        predicted = self.probabilities(features)
        return binary_cross_entropy(predicted, truth) + cross_entropy(self.species(predicted), labels)


class Embedding(nn.Module):
    """Each attribute has two embeddings, which its probability mixes (Espinosa Zarlenga et al. 2022)."""

    channels = EMBEDDING

    def __init__(self, features: int, attributes: int, species: int) -> None:
        super().__init__()
        self.pairs = nn.Sequential(
            nn.Linear(features, attributes * 2 * EMBEDDING), nn.LeakyReLU(), nn.Unflatten(1, (attributes, -1))
        )
        self.probabilities = nn.Sequential(nn.Linear(2 * EMBEDDING, 1), nn.Flatten(), nn.Sigmoid())
        self.bottleneck = nn.Flatten()
        self.species = nn.Linear(attributes * EMBEDDING, species)

    def forward(self, features: Tensor) -> Tensor:
        pairs = self.pairs(features)
        return self.classify(pairs, self.probabilities(pairs))

    def classify(self, pairs: Tensor, probabilities: Tensor) -> Tensor:
        present, absent = pairs.chunk(2, dim=2)
        return self.species(self.bottleneck(absent.lerp(present, probabilities[:, :, None])))

    def loss(self, features: Tensor, truth: Tensor, labels: Tensor) -> Tensor:
        pairs = self.pairs(features)
        predicted = self.probabilities(pairs)
        # A quarter of the attributes is corrected in training, so that the model learns to take corrections.
        corrected = torch.where(torch.rand_like(truth) < 0.25, truth, predicted)
        return binary_cross_entropy(predicted, truth) + cross_entropy(self.classify(pairs, corrected), labels)


def trained(kind: type, features: Tensor, train: cg.Data, seed: int) -> nn.Module:
    torch.manual_seed(seed)
    truth = torch.as_tensor(train.concepts.values).float()
    labels = torch.as_tensor(train.labels)
    model = kind(features.shape[1], truth.shape[1], birds.SPECIES)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, weight_decay=0.1)
    for _ in range(STEPS):
        rows = torch.randint(len(features), (BATCH,))
        optimizer.zero_grad()
        model.loss(features[rows], truth[rows], labels[rows]).backward()
        optimizer.step()
    return model


def audit(model: nn.Module, data: cg.Data) -> cg.Report:
    # Leakage and size are of what the species head reads. Corrections go into the probabilities.
    concepts = {"bottleneck": cg.Units("bottleneck", predictor="species"), "probabilities": cg.Units("probabilities")}
    metrics = [
        cg.TaskAccuracy(),
        cg.Leakage(concepts="bottleneck", channels=model.channels),
        cg.ExplanationSize(concepts="bottleneck"),
        cg.Intervention(concepts="probabilities", order="uncertainty", by="group"),
    ]
    return cg.evaluate(model, data, concepts=concepts, metrics=metrics, batch_size=256, progress=False)


def measure(folder: Path) -> dict[str, list[cg.Report]]:
    backbone, (train, test) = birds.frozen_resnet(), birds.splits(folder)
    train_features, test_features = (birds.feature_maps(backbone, split).mean((2, 3)) for split in (train, test))
    # No metric here looks at pixels, so the frozen features stand in for the images.
    data = cg.Data(test_features, labels=test.labels, concepts=test.concepts)
    runs = {}
    for kind in (Independent, Joint, Embedding):
        models = [trained(kind, train_features, train, seed) for seed in range(SEEDS)]
        runs[kind.__name__.lower()] = [audit(model, data) for model in models]
    return runs


if __name__ == "__main__":
    given = birds.arguments(__doc__)
    comparison = cg.compare(measure(given.cub), accuracy_against=["leakage:concept_leakage", "explanation_size"])
    print(comparison)
    if given.out:
        comparison.save(given.out)
