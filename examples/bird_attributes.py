"""A multi-label model: which attributes does a bird have? Ask how far ten discovered concepts explain its answers."""

from collections import OrderedDict
from pathlib import Path

import birds
import numpy as np
import torch
from torch import nn

import conceptgauge as cg


def measure(folder: Path) -> cg.Report:
    torch.manual_seed(0)
    backbone = birds.frozen_resnet()
    train, test = birds.splits(folder)
    train_maps = birds.feature_maps(backbone, train)
    test_maps = birds.feature_maps(backbone, test)

    # The labels are the attributes that some birds have and others lack.
    varies = np.ptp(train.concepts.values, axis=0) > 0
    names = np.array(train.concepts.names)[varies].tolist()
    train_labels = train.concepts.values[:, varies]
    head = birds.fit_linear(
        train_maps.mean((2, 3)), torch.tensor(train_labels).float(), nn.BCEWithLogitsLoss(), len(names)
    )
    network = nn.Sequential(OrderedDict(maps=nn.Identity(), pool=nn.AdaptiveAvgPool2d(1), flat=nn.Flatten(), head=head))

    return cg.evaluate(
        cg.Model(network, task="multilabel", class_names=names),
        cg.Data(test_maps, labels=test.concepts.values[:, varies]),
        fit_data=cg.Data(train_maps, labels=train_labels),
        concepts={"nmf": cg.Discovered("maps", count=10, layout="channels_first")},
        metrics=[
            cg.Completeness(),
            cg.Fidelity(),
            cg.ConceptSHAP(),
            cg.Deletion(target=names[0], output="probability"),
        ],
    )


if __name__ == "__main__":
    given = birds.arguments(__doc__)
    birds.show(measure(given.cub), given.out)
