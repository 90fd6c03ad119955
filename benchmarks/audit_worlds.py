"""Worlds for the audits: leakage, size, locality, artefacts and corrections. Importing this adds them to `WORLDS`."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn
from worlds import Found, Trial, exposed, faults, linear, world

import conceptgauge as cg

PICTURE = 12


@world
def leaks(trial: Trial) -> Found:
    """Noisy scores of correlated concepts. Planted: the first also holds a hidden cause, and each the one before."""
    count = max(trial.concepts, 2)
    truth = (trial.normal(trial.samples, count) + 0.5 * trial.normal(trial.samples, 1) > 0).float()
    hidden = trial.normal(trial.samples)
    amount = truth[:, 0] - truth[:, 1] + hidden
    logits = 4 * truth - 2 + 1.5 * trial.normal(*truth.shape) + 3 * trial.planted * truth.roll(1, 1)
    logits[:, 0] += 3 * trial.planted * hidden
    embeddings = logits.sigmoid()[:, :, None] * trial.normal(count, 3) + 0.1 * trial.normal(*truth.shape, 3)
    for name, task, scores, labels in (
        ("classification", "classification", logits, amount > 0),
        ("embeddings", "classification", embeddings.flatten(1), amount > 0),
        ("multilabel", "multilabel", logits, torch.stack([amount > 0, amount > 1], dim=1)),
        ("regression", "regression", logits, amount),
    ):
        outputs = 1 if task == "regression" else 2
        model = cg.Model(exposed(linear(torch.ones(outputs, scores.shape[1]))), task=task, output_scale="logits")
        data = cg.Data(scores, labels=labels, concepts=truth, concept_types="binary")
        metrics: list[cg.Metric] = [cg.Leakage(channels=scores.shape[1] // count)]
        yield name, faults(trial.evaluate(model, data, metrics, concepts=cg.Units("0")))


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


def confounded(trial: Trial, count: int) -> tuple[cg.Data, torch.Tensor]:
    """Inputs of real evidence and of artefacts that each agree with the class eight times in ten, and weights."""
    labels = torch.tensor(trial.random.integers(2, size=count))
    agrees = torch.tensor(trial.random.random((count, trial.concepts)) < 0.8)
    artefacts = torch.where(agrees, labels[:, None], 1 - labels[:, None])
    inputs = torch.column_stack([2 * labels - 1 + trial.normal(count), 2 * artefacts - 1])
    weights = torch.zeros(2, 1 + trial.concepts)
    weights[1, :2] = torch.tensor([1, 1.5 * trial.planted])
    return cg.Data(inputs, labels=labels, concepts=artefacts, concept_types="binary"), weights


@world
def confounders(trial: Trial) -> Found:
    """The model ignores the artefacts, or leans on the first."""
    data, weights = confounded(trial, trial.samples)
    yield "", faults(trial.evaluate(exposed(linear(weights)), data, [cg.GroupAccuracy()]))
    # The model is curved, so that the score can be other than 0 or 1.
    model = exposed(linear(weights / 4), nn.Tanh())
    inputs = confounded(trial, 30)[0]
    results = trial.evaluate(model, inputs, [cg.TCAV(target=1)], concepts=cg.CAVs("0"), fit_data=data)
    yield "CAVs that go with a class", results


@world
def artefacts(trial: Trial) -> Found:
    """A model that reacts alike to a change of the corner and of its moved twin; or more to the corner."""
    images = torch.tensor(trial.random.random((trial.samples, 1, 8, 8)), dtype=torch.float32)
    outputs = max(trial.concepts, 2)
    weights = torch.zeros(outputs, 1, 8, 8)
    weights[:, :, :2, :2] = weights[:, :, 4:6, 4:6] = trial.normal(outputs, 1, 1, 1)
    weights[:, :, :2, :2] += 3 * trial.planted * weights[:, :, :2, :2].sign()
    # The fill colour depends on the twin's pixels, which only a linear output is blind to on average.
    model = cg.Model(nn.Sequential(nn.Flatten(), linear(weights.flatten(1))), task="regression")
    masks = np.zeros(images.shape, bool)
    masks[:, :, :2, :2] = True
    marked = images.clone()
    marked[:, :, :2, :2] = marked[:, :, :2, :2].sqrt()
    marked[:, :, 4:6, 4:6] = marked[:, :, 4:6, 4:6].sqrt()
    data = cg.Data(marked, masks=masks, mask_names=["0"])
    yield "fill", trial.evaluate(model, data, [cg.CaCE(edit={"kind": "fill", "mask": "0"})])

    # For a paste, the moved box is as bright as the patch on average, unless the patch is the planted white.
    images[:, :, 4:6, 4:6] = 0.5 + 0.2 * images[:, :, 4:6, 4:6]
    weights[:, :, 4:6, 4:6] = 0
    model = cg.Model(nn.Sequential(nn.Flatten(), linear(weights.flatten(1))), task="regression")
    with tempfile.TemporaryDirectory() as folder:
        patch = Path(folder) / "patch.png"
        Image.new("L", (2, 2), 255 if trial.planted else 153).save(patch)
        results = trial.evaluate(model, images, [cg.CaCE(edit={"kind": "paste", "patch": patch})])
    yield "paste", [replace(result, score="excess") for result in results]


@world
def corrections(trial: Trial) -> Found:
    """The labels that are written are wrong as often as the model's own concepts, or are the truth."""
    truth = torch.tensor(trial.random.random((trial.samples, trial.concepts)) < 0.5).float()
    own, noisy = (truth - torch.tensor(trial.random.random((2, *truth.shape)) < 0.2).float()).abs()
    # The distances from 0.5 give an order of uncertainty, and are too small to change a prediction.
    scores = (own - 1e-4 * trial.normal(*own.shape).abs()).abs()
    head = linear(torch.ones(1, trial.concepts), 0.25 - trial.concepts / 2)
    data = cg.Data(scores, labels=head(truth)[:, 0] > 0, concepts=truth if trial.planted else noisy)
    model = cg.Model(exposed(head), task="binary")
    metrics: list[cg.Metric] = [cg.Intervention(order="uncertainty")]
    yield "by uncertainty, labels no better", trial.evaluate(model, data, metrics, concepts=cg.Units("0"))
