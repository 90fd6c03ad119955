"""Worlds for maps and their changes: parts, locality, redundancy, size, IoU, Net2Vec and robustness."""

from collections import OrderedDict

import numpy as np
import torch
from torch import nn

import conceptgauge as cg
from worlds import meaningless
from worlds.layers import RealLayer
from worlds.networks import exposed, linear
from worlds.trials import Found, Trial, by_set, faults, real_world, world

SIDE = 6
PICTURE = 12


# Synthetic worlds


def bumps(trial: Trial, count: int, followed: int = 20) -> tuple[torch.Tensor, np.ndarray, np.ndarray]:
    """Maps that each peak near one of the first `followed` landmarks, the landmarks, and masks around three."""
    landmarks, elsewhere = trial.random.uniform(0.5, SIDE - 0.5, (2, count, max(trial.concepts, 3), 2))
    cells = np.stack(np.meshgrid(*[np.arange(SIDE) + 0.5] * 2), axis=-1)
    centres = landmarks[:, np.arange(trial.concepts) % followed] + trial.random.normal(
        0, 0.3, (count, trial.concepts, 2)
    )
    maps = np.exp(-((cells - centres[:, :, None, None]) ** 2).sum(-1) / 2)
    maps += trial.random.normal(0, 0.05, maps.shape)
    annotated = landmarks if trial.planted else elsewhere
    masks = np.abs(cells - annotated[:, :3, None, None]).max(-1) < 1
    return torch.tensor(maps, dtype=torch.float32), annotated, masks


@world
def parts(trial: Trial) -> Found:
    """The landmarks are where the maps peak, or are another image's."""
    maps, landmarks, _ = bumps(trial, trial.samples)
    data = cg.Data(maps, landmarks=landmarks, labels=np.arange(trial.samples) % 2)
    concepts = {
        "units": cg.Units("0", layout="channels_first"),
        "class prototypes": cg.Prototypes(
            "0", maps="similarity", layout="channels_first", classes=np.arange(trial.concepts) % 2
        ),
    }
    noise = 0.05 if trial.planted else 1000
    metrics = [
        cg.PartDistance(),
        cg.Redundancy(),
        cg.PartConsistency(reach=1),
        cg.PartPurity(patch=2, concepts="units"),
        cg.PartStability(reach=1, noise=noise, clip=10 * noise),
    ]
    yield from by_set(trial.evaluate(exposed(), data, metrics, concepts=concepts))


@world
def regions(trial: Trial) -> Found:
    """The masks are where half of the maps peak, or are another image's."""
    drawn = (bumps(trial, count, followed=6) for count in (trial.samples, 30))
    data, fit_data = (cg.Data(maps, masks=masks) for maps, _, masks in drawn)
    # Without any effect the IoU is about 0.06, so in small samples chance alone makes some units detectors.
    metrics = [cg.UnitIoU(quantile=0.9, detector_iou=0.09), cg.Net2Vec(quantile=0.9)]
    units = cg.Units("0", layout="channels_first")
    yield "", trial.evaluate(exposed(), data, metrics, concepts=units, fit_data=fit_data)


@world
def localities(trial: Trial) -> Found:
    """Cells that each read the whole image through random weights, or mostly their own pixels."""
    weights = trial.normal(trial.concepts, 16, PICTURE, PICTURE)
    own_pixels = torch.eye(16).reshape(16, 4, 4).repeat_interleave(3, 1).repeat_interleave(3, 2)
    weights = weights.sign() + 10 * trial.planted * own_pixels
    maps = nn.Sequential(nn.Flatten(), linear(weights.reshape(-1, PICTURE**2)), nn.Unflatten(1, (trial.concepts, 4, 4)))
    concepts = cg.Prototypes("2", maps="similarity", layout="channels_first")
    images = trial.normal(trial.samples, 1, PICTURE, PICTURE)
    yield "", trial.evaluate(maps, images, [cg.Locality()], concepts=concepts)


@world
def attacks(trial: Trial) -> Found:
    """Cells that read only their own pixels, or also their far neighbours'. At most 60 images, as each takes long."""
    maps = nn.Conv2d(1, 1, 8, 8, bias=False)
    maps.weight.data = trial.normal(1, 1, 8, 8).abs()
    mixing = linear(torch.eye(16) + 0.1 * trial.planted)
    model = nn.Sequential(maps, nn.Flatten(), mixing, nn.Unflatten(1, (1, 4, 4)))
    images = trial.normal(min(trial.samples, 60), 1, 32, 32) + 0.1
    concepts = cg.Prototypes("3", maps="similarity", layout="channels_first")
    yield "", faults(trial.evaluate(model, images, [cg.Locality(method="adversarial")], concepts=concepts))


@world
def sizes(trial: Trial) -> Found:
    """Standard normal weights, or only two concepts with any. One concept has one size, so the fewest is five."""
    weights = trial.normal(4, max(trial.concepts, 5))
    if trial.planted:
        weights[:, 2:] = 0
    inputs = trial.normal(trial.samples, weights.shape[1])
    concepts = cg.Units("0", predictor="1")
    yield "", trial.evaluate(exposed(linear(weights)), inputs, [cg.ExplanationSize()], concepts=concepts)


@world
def perturbations(trial: Trial) -> Found:
    """Noise that erases the input or leaves most of it; a retrained model that reads other features or the same."""
    inputs = 0.3 + trial.normal(trial.samples, 2 * trial.concepts)
    first_half, second_half = torch.eye(2 * trial.concepts).chunk(2)
    model = nn.Sequential(OrderedDict(units=linear(first_half), head=linear(trial.normal(2, trial.concepts))))
    retrained = nn.Sequential(
        OrderedDict(units=linear(second_half + trial.planted * first_half.flip(0)), head=model.head)
    )
    noise = cg.Perturbation("gaussian_noise", strength=1 if trial.planted else 1000)
    for name, metric in (
        ("scores", cg.Robustness(perturbation=noise)),
        ("matched checkpoints", cg.Robustness(perturbation=cg.Perturbation("checkpoints", checkpoints=[retrained]))),
    ):
        yield name, trial.evaluate(model, inputs, [metric], concepts=cg.Units("units"))
    pictures = nn.Sequential(OrderedDict(units=nn.ReLU()))
    metrics: list[cg.Metric] = [cg.Robustness(perturbation=noise, explanation="maps", measure="spearman")]
    units = cg.Units("units", layout="channels_first")
    yield "maps", trial.evaluate(pictures, trial.normal(trial.samples, trial.concepts, 2, 2), metrics, concepts=units)


# Real worlds


@real_world("cnn", "vit")
def real_parts(trial: Trial, layer: RealLayer) -> Found:
    """The landmarks are another bird's; or half of the birds keep their own."""
    drawn, other = layer.draw(trial)
    side = drawn.maps.shape[-1]
    own, elsewhere = drawn.places(side)["landmarks"], other.places(side)["landmarks"]
    data = drawn.data(drawn.maps, landmarks=meaningless.partly_true(trial, drawn, elsewhere, own, share=0.5))
    units = cg.Units("0", layout="channels_first")
    yield "another photo's parts", trial.evaluate(layer.model(maps=True), data, [cg.PartDistance()], concepts=units)
