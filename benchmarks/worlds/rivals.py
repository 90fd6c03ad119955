"""The second verdict, where the explanation is one more draw of a rival, which is made here apart from the product."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

import conceptgauge as cg
from worlds import meaningless
from worlds.dictionaries import Projection
from worlds.layers import RealLayer
from worlds.networks import exposed
from worlds.trials import Found, Trial, real_world

WIDE, ACTIVE = 72, 4


class Sampled:
    """Dot products with centred `rows`, all of them or the `active` largest, with the decoder of `sampled`."""

    def __init__(self, fit_rows: Tensor, rows: Tensor, active: int | None) -> None:
        self.mean, self.active = fit_rows.mean(0), active
        self.vectors = normalize(rows - self.mean)
        codes, centred = self.encode(fit_rows), fit_rows - self.mean
        if active is None:
            self.basis = torch.linalg.pinv(codes) @ centred
        else:
            rebuilt = codes @ self.vectors
            self.basis = self.vectors * (rebuilt * centred).sum() / rebuilt.square().sum()

    def encode(self, rows: Tensor) -> Tensor:
        """rows x concepts."""
        codes = (rows - self.mean) @ self.vectors.T
        if self.active is None:
            return codes
        largest, places = codes.topk(self.active)
        return torch.zeros_like(codes).scatter(1, places, largest.relu())

    def decode(self, codes: Tensor) -> Tensor:
        """rows x channels."""
        return codes @ self.basis + self.mean


def second_verdicts(results: list[cg.Result]) -> list[cg.Result]:
    """Results whose finding is that they beat every rival."""
    found = []
    for result in results:
        if result.rival is not None:
            finding = "above" if result.rival.verdict == "better" else "within"
            found.append(replace(result, score=f"{result.score} against rivals", better="higher", finding=finding))
    return found


@real_world("cnn", "vit", "lm")
def real_rivals(trial: Trial, layer: RealLayer) -> Found:
    """Five sampled rows, or on odd seeds 72 of which four are active.

    Planted: five principal components of the layer, five of the logits, and a probe of the labels.
    """
    drawn, fit = layer.draw(trial)
    count, active = ((5, None), (WIDE, ACTIVE))[trial.seed % 2]
    rows = fit.vectors[trial.random.choice(len(fit), count, replace=False)]
    model = layer.model()
    sets: dict[str, cg.Concepts] = {"sampled": cg.Autoencoder("0", Sampled(fit.vectors, rows, active))}
    if trial.planted:
        weights = cast(Any, model.source)[-1].weight.detach()
        of_logits = torch.linalg.svd((fit.vectors - fit.vectors.mean(0)) @ weights.T).Vh[:5] @ weights
        sets = {
            "layer": cg.Discovered("0", method="pca", count=5),
            "logits": cg.Autoencoder("0", Projection(of_logits, fit.vectors.mean(0))),
            "labels": cg.Probe("0"),
        }
    of_layer, of_outputs, of_labels = ([name] for name in sets) if trial.planted else [None] * 3
    metrics = [
        cg.Reconstruction(rotations=3, concepts=of_layer),
        cg.Fidelity(concepts=of_outputs),
        cg.Completeness(concepts=of_outputs),
        cg.LossRecovered(concepts=of_outputs),
        cg.SparseProbing(k=1, rotations=3, concepts=of_labels),
        cg.UnitAgreement(rotations=3, concepts=of_labels),
    ]
    data, fit_data = (own.data(concepts=own.attributes[:, :8]) for own in (drawn, fit))
    results = trial.evaluate(model, data, metrics, concepts=sets, fit_data=fit_data, rivals=True)
    yield "another draw of sampled", second_verdicts(results)


@real_world("cnn")
def real_rival_points(trial: Trial, layer: RealLayer) -> Found:
    """Maps that peak anywhere between two of a bird's landmarks. Planted: on one of them.

    That is so in a third of the images for the distance, and in nine of ten for purity.
    """
    runs: dict[float, list[cg.Metric]] = {1 / 3: [cg.PartDistance()], 0.9: [cg.PartPurity(patch=1)]}
    if not trial.planted:  # consistency has no power on so coarse a grid
        runs = {0: [cg.PartDistance(), cg.PartPurity(patch=1), cg.PartConsistency(reach=1)]}
    for share, metrics in runs.items():
        yield "another draw of object", second_verdicts(peaks_on_birds(trial, layer, share, metrics))


def peaks_on_birds(trial: Trial, layer: RealLayer, share: float, metrics: list[cg.Metric]) -> list[cg.Result]:
    """The results for four such maps, of which a planted trial puts a `share` of the peaks on a landmark."""
    count = 4
    drawn, fit = layer.draw(trial)
    side = drawn.maps.shape[-1]
    landmarks = drawn.places(side)["landmarks"]
    maps = torch.zeros(len(drawn), count, side, side)
    for sample, concept in np.ndindex(len(drawn), count):
        visible = landmarks[sample][~np.isnan(landmarks[sample]).any(1)]
        start, end = trial.random.choice(visible, 2)
        point = start + trial.random.random() * (end - start)
        if trial.planted and trial.random.random() < share and not np.isnan(landmarks[sample, concept]).any():
            point = landmarks[sample, concept]
        column, row = point.clip(0, side - 1).astype(int)
        maps[sample, concept, row, column] = 1 - trial.random.random()
    concepts = cg.Prototypes("0", maps="similarity", layout="channels_first", classes=np.zeros(count, int))
    data = drawn.data(maps, landmarks=landmarks, labels=np.zeros(len(maps), int))
    return trial.evaluate(exposed(), data, metrics, concepts=concepts, fit_data=fit.data(), rivals=True)


@real_world("scenes")
def real_rival_regions(trial: Trial, layer: RealLayer) -> Found:
    """Five sampled positions. Planted: the directions towards the positions under the five largest masks."""
    drawn, fit = layer.draw(trial)
    side = drawn.maps.shape[-1]
    rows = fit.maps.movedim(1, -1).flatten(0, 2)
    vectors = rows[trial.random.choice(len(rows), 5, replace=False)] - rows.mean(0)
    if trial.planted:
        is_under = np.moveaxis(fit.places(side)["masks"], 1, -1).reshape(len(rows), -1)
        vectors = meaningless.mean_differences(rows, is_under[:, np.argsort(-is_under.sum(0))[:5]])
    data, fit_data = (own.data(own.maps, masks=own.places(side)["masks"], labels=None) for own in (drawn, fit))
    concepts = cg.Directions("0", vectors=vectors, layout="channels_first")
    request = {"concepts": concepts, "fit_data": fit_data, "rivals": True}
    results = trial.evaluate(exposed(), data, [cg.UnitIoU(quantile=0.9)], **request)
    if trial.planted:  # the counts of five concepts have no power
        results = results[:1]
    yield "another draw of sampled", second_verdicts(results)
