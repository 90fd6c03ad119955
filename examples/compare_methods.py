"""Which explains a bird classifier best: NMF, PCA or random directions? And which ranking of concepts is right?"""

from collections import OrderedDict
from pathlib import Path

import birds
import torch
from torch import nn

import conceptgauge as cg

RANKINGS = ("tcav", "concept_shap", "sobol")


def measure(folder: Path) -> cg.Report:
    torch.manual_seed(0)
    backbone, (train, test) = birds.frozen_resnet(), birds.splits(folder)
    features = birds.feature_maps(backbone, train).mean((2, 3))
    head = birds.fit_linear(features, torch.as_tensor(train.labels), nn.CrossEntropyLoss(), birds.SPECIES)
    model = nn.Sequential(OrderedDict(resnet=backbone, pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), head=head))
    return cg.evaluate(
        cg.Model(model, normalize="imagenet"),
        test,
        fit_data=train,
        concepts={
            method: cg.Discovered("resnet.layer4", method=method, count=10) for method in ("nmf", "pca", "random")
        },
        metrics=[
            cg.Completeness(),
            cg.TCAV(concepts=["nmf"]),
            cg.ConceptSHAP(concepts=["nmf"]),
            cg.Sobol(concepts=["nmf"]),
            *(cg.Deletion(id=f"deletion_{ranking}", concepts=["nmf"], ranking=ranking) for ranking in RANKINGS),
        ],
    )


if __name__ == "__main__":
    given = birds.arguments(__doc__)
    birds.show(measure(given.cub), given.out)
