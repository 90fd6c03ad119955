"""Train a concept bottleneck on a frozen ResNet-18. How accurate are its concepts, and does correcting them help?"""

from collections import OrderedDict
from pathlib import Path

import birds
import torch
from torch import nn

import conceptgauge as cg


def measure(folder: Path) -> cg.Report:
    torch.manual_seed(0)
    backbone, (train, test) = birds.frozen_resnet(), birds.splits(folder)
    train_features, test_features = (birds.feature_maps(backbone, split).mean((2, 3)) for split in (train, test))
    names, truth = train.concepts.names, torch.as_tensor(train.concepts.values).float()

    # An "independent" bottleneck (Koh et al. 2020): the species head learns from the true attributes.
    to_concepts = birds.fit_linear(train_features, truth, nn.BCEWithLogitsLoss(), len(names))
    to_species = birds.fit_linear(truth, torch.as_tensor(train.labels), nn.CrossEntropyLoss(), birds.SPECIES)
    model = nn.Sequential(
        OrderedDict(features=nn.Identity(), logits=to_concepts, bottleneck=nn.Sigmoid(), species=to_species)
    )

    # No metric here looks at pixels, so the frozen features stand in for the images.
    return cg.evaluate(
        model,
        cg.Data(test_features, labels=test.labels, concepts=test.concepts),
        fit_data=cg.Data(train_features, labels=train.labels, concepts=train.concepts),
        concepts={"bottleneck": cg.Units("bottleneck", names=names), "probe": cg.Probe("features")},
        metrics=[
            cg.ConceptAccuracy(),
            cg.Intervention(id="by_concept", concepts=["bottleneck"]),
            cg.Intervention(id="by_group", concepts=["bottleneck"], by="group"),
        ],
    )


if __name__ == "__main__":
    given = birds.arguments(__doc__)
    found = measure(given.cub)
    birds.show(found, given.out)
    print(found["by_group"].table.round(3).to_string(index=False))
