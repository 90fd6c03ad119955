"""Worlds for maps and their changes: parts, locality, redundancy, size, IoU, Net2Vec and robustness."""

from collections import OrderedDict
from collections.abc import Iterator

import numpy as np
import torch
from torch import nn

import conceptgauge as cg
from worlds import meaningless
from worlds.layers import Draw, RealLayer
from worlds.networks import early_resnet, exposed, linear
from worlds.recordings import PICTURE_SIDE, WIDTH
from worlds.trials import Found, Trial, by_set, faults, real_world, world

SIDE = 6
PICTURE = 12
BACK_BEAK_BELLY_TAIL = [0, 1, 2, 13]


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


def meaningless_maps(trial: Trial, layer: RealLayer, count: int) -> Iterator[tuple[str, Draw, Draw, torch.Tensor]]:
    """Kinds of directions, each with data and fit data to try it on."""
    drawn, fit = layer.draw(trial)
    units = torch.eye(WIDTH)[trial.random.choice(WIDTH, count, replace=False)]
    yield "units", drawn, fit, units
    yield "Gaussian directions", drawn, fit, meaningless.gaussian_directions(trial, count)
    yield "shuffled means, in groups", *layer.draw(trial, group_size=3), meaningless.shuffled_means(trial, fit, count)


def along(trial: Trial, drawn: Draw, directions: torch.Tensor) -> torch.Tensor:
    """The directions' maps, with a deviation of 1 over the cells. A little noise tells a group's members apart."""
    maps = torch.einsum("nchw,kc->nkhw", drawn.maps, directions)
    return maps / maps.std((2, 3)).mean(0)[:, None, None] + 0.1 * trial.normal(*maps.shape)


@real_world("cnn", "vit")
def real_parts(trial: Trial, layer: RealLayer) -> Found:
    """Four parts of another bird. Planted: the bird's own, and each map is raised by four deviations at one of them.

    The noise erases the maps, or has their own deviation.
    """
    count, classes = 20, 5
    for kind, drawn, other, directions in meaningless_maps(trial, layer, count):
        maps = along(trial, drawn, directions)
        side = maps.shape[-1]
        landmarks = (drawn if trial.planted else other).places(side)["landmarks"][:, BACK_BEAK_BELLY_TAIL]
        cells = np.stack(np.meshgrid(*[np.arange(side) + 0.5] * 2), axis=-1)
        squared_distances = ((cells - landmarks[:, np.arange(count) % 4, None, None]) ** 2).sum(-1)
        maps += 4 * trial.planted * torch.tensor(np.exp(-squared_distances / 2)).nan_to_num()
        data = drawn.data(maps, landmarks=landmarks, labels=drawn.labels % classes)
        concepts = cg.Prototypes("0", maps="similarity", layout="channels_first", classes=np.arange(count) // 4)
        noise = 1 if trial.planted else 1000
        metrics = [
            cg.PartDistance(),
            cg.Redundancy(),
            cg.PartConsistency(reach=1),
            cg.PartPurity(patch=2),
            cg.PartStability(reach=1, noise=noise, clip=10 * noise),
        ]
        yield kind, trial.evaluate(exposed(), data, metrics, concepts=concepts)


@real_world("scenes", "cnn", "vit")
def real_regions(trial: Trial, layer: RealLayer) -> Found:
    """Another photo's masks. Planted: within one of them, a map is raised by its threshold's height over its mean."""
    for kind, drawn, fit, directions in meaningless_maps(trial, layer, trial.concepts):
        data = []
        for own, other in ((drawn, fit), (fit, drawn)):
            maps = along(trial, own, directions)
            masks = np.roll(other.places(maps.shape[-1])["masks"], own.group_size * len(data), axis=0)
            values = maps.transpose(0, 1).flatten(1)
            heights = (values.quantile(0.97, dim=1) - values.mean(1))[:, None, None]
            maps += trial.planted * heights * torch.tensor(masks[:, np.arange(trial.concepts) % masks.shape[1]])
            data.append(own.data(maps, masks=masks, labels=None))
        metrics = [cg.UnitIoU(quantile=0.97), cg.Net2Vec(quantile=0.97)]
        units = cg.Units("0", layout="channels_first")
        yield kind, trial.evaluate(exposed(), data[0], metrics, concepts=units, fit_data=data[1])


def mixed_stem(trial: Trial, mixing: torch.Tensor) -> cg.Model:
    """A ResNet's first filters, then some random sums of them, whose 8 x 8 cells are mixed into the layer "4"."""
    stem = nn.Sequential(*list(early_resnet().children())[:4])
    sums = nn.Conv2d(WIDTH, trial.concepts, 1, bias=False)
    network = nn.Sequential(stem, sums, nn.Flatten(2), linear(mixing), nn.Unflatten(2, (8, 8)))
    return cg.Model(network, normalize="imagenet")


def bump(side: int, width: float) -> torch.Tensor:
    """side x side, with 1 in the middle."""
    steps = torch.linspace(-0.5, 0.5, side)
    return torch.exp(-(steps[:, None] ** 2 + steps**2) / (2 * width**2))


@real_world("cnn", "scenes")
def real_localities(trial: Trial, layer: RealLayer) -> Found:
    """Cells that read all of a photo, also on a grey background. Planted: as much again of their own pixels."""
    drawn, _ = layer.draw(trial)
    pictures = drawn.pictures[:60]
    centred = (128 + (pictures - 128.0) * bump(PICTURE_SIDE, 0.15)).byte()
    at_random = trial.normal(64, 64) / 8
    one_bump = bump(8, 0.2).reshape(64, 1).expand(64, 64) / 8
    concepts = cg.Prototypes("4", maps="similarity", layout="channels_first")
    for kind, images, mixing in (
        ("random weights", pictures, at_random),
        ("random weights, centred", centred, at_random),
        ("the mean, centred", centred, one_bump),
    ):
        model = mixed_stem(trial, mixing + trial.planted * torch.eye(64))
        yield kind, trial.evaluate(model, images, [cg.Locality()], concepts=concepts)


@real_world("cnn", "scenes")
def real_attacks(trial: Trial, layer: RealLayer) -> Found:
    """Cells that read only their own pixels; or also, as much again, the photo's mean. Few photos: each takes long."""
    drawn, _ = layer.draw(trial)
    model = mixed_stem(trial, torch.eye(64) + trial.planted / 64)
    concepts = cg.Prototypes("4", maps="similarity", layout="channels_first")
    results = trial.evaluate(model, drawn.pictures[:16], [cg.Locality(method="adversarial")], concepts=concepts)
    yield "local cells", faults(results)


@real_world("cnn", "vit", "lm")
def real_sizes(trial: Trial, layer: RealLayer) -> Found:
    """Untrained dense predictors. Planted: a third of the concepts has no weight."""
    drawn, _ = layer.draw(trial)
    is_kept = torch.tensor(trial.random.permutation(WIDTH) >= trial.planted * WIDTH // 3)
    for kind, weights in (
        ("normal weights", trial.normal(10, WIDTH)),
        ("small uniform weights", nn.Linear(WIDTH, 10).weight.detach() / 10),
        ("one output", trial.normal(1, WIDTH) / 100),
    ):
        task = "binary" if len(weights) == 1 else "classification"
        model = cg.Model(exposed(linear(weights * is_kept)), task=task, output_scale="logits")
        yield kind, trial.evaluate(model, drawn.vectors, [cg.ExplanationSize()], concepts=cg.Units("0", predictor="1"))


@real_world("cnn", "vit", "lm")
def real_perturbations(trial: Trial, layer: RealLayer) -> Found:
    """Noise that erases the layer, or has five times its deviation.

    A retrained model reads another source's activations. Planted: also a tenth of the same, or as much again where
    the units must first be matched.
    """
    drawn, other = layer.draw(trial, group_size=5)
    data = drawn.data(torch.cat([drawn.vectors, other.vectors], dim=1), labels=None)
    own, others = torch.eye(2 * WIDTH).chunk(2)
    model = nn.Sequential(linear(own))
    strength = float(drawn.vectors.std(0).mean()) * (5 if trial.planted else 10_000)

    def retrained(share: float) -> cg.Perturbation:
        return cg.Perturbation("checkpoints", checkpoints=[nn.Sequential(linear(others + share * trial.planted * own))])

    for kind, metric in (
        ("noise", cg.Robustness(perturbation=cg.Perturbation("gaussian_noise", strength=strength))),
        ("checkpoints", cg.Robustness(perturbation=retrained(0.1), match=False, measure="spearman")),
        ("matched checkpoints", cg.Robustness(perturbation=retrained(1), match=True)),
    ):
        yield kind, trial.evaluate(model, data, [metric], concepts=cg.Units("0"))
