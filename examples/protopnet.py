"""Train a small ProtoPNet (Chen et al. 2019) on a frozen ResNet-18, and ask whether its prototypes are parts."""

from pathlib import Path

import birds
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout2d, one_hot

import conceptgauge as cg

PER_CLASS, DEPTH, EPOCHS = 10, 64, 50


class ProtoPNet(nn.Module):
    """Its attributes have the original's names and shapes."""

    prototype_class_identity: Tensor

    def __init__(self, features: nn.Module, classes: Tensor) -> None:
        super().__init__()
        identity = one_hot(classes.repeat_interleave(PER_CLASS), birds.SPECIES).float()
        self.features = features
        self.add_on_layers = nn.Sequential(
            nn.Conv2d(512, DEPTH, 1), nn.ReLU(), nn.Conv2d(DEPTH, DEPTH, 1), nn.Sigmoid()
        )
        self.prototype_vectors = nn.Parameter(torch.rand(len(identity), DEPTH, 1, 1))
        self.register_buffer("prototype_class_identity", identity)
        self.last_layer = nn.Linear(len(identity), birds.SPECIES, bias=False).requires_grad_(False)
        # 1 to a prototype's own class and -0.5 to the others.
        self.last_layer.weight.copy_(1.5 * identity.T - 0.5)

    def forward(self, images: Tensor) -> Tensor:
        return self.classify(self.distances(self.features(images)).amin(1))

    def distances(self, maps: Tensor) -> Tensor:
        """Squared, as samples x positions x prototypes."""
        patches, vectors = self.add_on_layers(maps).flatten(2).mT, self.prototype_vectors.flatten(1)
        squares: Tensor = patches.square().sum(2, keepdim=True) + vectors.square().sum(1)
        return torch.relu(squares - 2 * patches @ vectors.T)

    def classify(self, nearest: Tensor) -> Tensor:
        logits: Tensor = self.last_layer(torch.log((nearest + 1) / (nearest + 1e-4)))
        return logits


def fit(model: ProtoPNet, maps: Tensor, labels: Tensor) -> None:
    """Rounds of the original's warm-up stage, with its cluster and separation costs, and of its projection."""
    own = model.prototype_class_identity.T[labels].bool()
    optimizer = torch.optim.Adam([*model.add_on_layers.parameters(), model.prototype_vectors], lr=0.003)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    for epoch in range(1, EPOCHS + 1):
        for rows in torch.randperm(len(maps)).split(32):
            # Frozen features allow no augmentation, so dropping channels stands in for it.
            nearest = model.distances(dropout2d(maps[rows], 0.3)).amin(1)
            cluster = nearest.masked_fill(~own[rows], torch.inf).amin(1).mean()
            separation = nearest.masked_fill(own[rows], torch.inf).amin(1).mean()
            optimizer.zero_grad()
            (cross_entropy(model.classify(nearest), labels[rows]) + 0.8 * cluster - 0.08 * separation).backward()
            optimizer.step()
        schedule.step()
        if epoch % 10 == 0:
            project(model, maps, labels)


@torch.no_grad()
def project(model: ProtoPNet, maps: Tensor, labels: Tensor) -> None:
    """Move each prototype onto the nearest training patch of its class."""
    for label in labels.unique():
        of_class, prototypes = maps[labels == label], model.prototype_class_identity[:, label].bool()
        patches = model.add_on_layers(of_class).flatten(2).mT.flatten(0, 1)
        closest = model.distances(of_class).flatten(0, 1)[:, prototypes].argmin(0)
        model.prototype_vectors[prototypes] = patches[closest, :, None, None]


def measure(folder: Path) -> cg.Report:
    torch.manual_seed(0)
    backbone, (train, test) = birds.frozen_resnet(), birds.splits(folder)
    labels = torch.as_tensor(train.labels)
    model = ProtoPNet(backbone, labels.unique())
    fit(model, birds.feature_maps(backbone, train), labels)
    prototypes = cg.Prototypes(
        "add_on_layers",
        vectors="prototype_vectors",
        similarity="protopnet",
        classes="prototype_class_identity",
        predictor="last_layer",
    )
    return cg.evaluate(
        cg.Model(model, normalize="imagenet"),
        test,
        concepts={"prototypes": prototypes},
        metrics=[
            cg.PartDistance(),
            cg.Redundancy(),
            cg.PartConsistency(),
            cg.PartStability(),
            cg.PartPurity(),
            cg.Fidelity(decoder="own"),
            cg.Completeness(decoder="own"),
        ],
    )


if __name__ == "__main__":
    given = birds.arguments(__doc__)
    found = measure(given.cub)
    birds.show(found, given.out)
    print(f"The model's balanced accuracy: {found['completeness'].table['model_accuracy'].item():.3f}")
