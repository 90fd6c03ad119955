"""Worlds for metrics that go by labels: the accuracies, interventions, leakage, groups, CaCE and utility."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from sklearn.linear_model import Ridge
from torch import nn

import conceptgauge as cg
from conceptgauge.study.scoring import judged, mean_accuracies, resample
from worlds import meaningless
from worlds.confounding import confounded
from worlds.layers import Draw, RealLayer
from worlds.networks import early_resnet, exposed, linear
from worlds.trials import Found, Trial, faults, real_world, world

# Synthetic worlds


@world
def concept_labels(trial: Trial) -> Found:
    """Scores that are noise, or noise plus the truth. Binary concepts are present three times in ten."""
    shape = (trial.samples, trial.concepts)
    present = torch.tensor(trial.random.random(shape) < 0.3).float()
    category = torch.tensor(trial.random.integers(3, size=shape))
    amount = trial.normal(*shape)
    logits = trial.normal(*shape) - 0.5 + trial.planted * (2 * present - 1)
    per_value = trial.normal(*shape, 3) + trial.planted * nn.functional.one_hot(category, 3)
    for kind, scores, truth in (
        ("binary", logits, present),
        ("categorical", per_value.flatten(1), category),
        ("continuous", 0.2 * trial.normal(*shape) + 0.5 * trial.planted * amount, amount),
    ):
        data = cg.Data(scores, concepts=truth, concept_types=kind)
        yield kind, trial.evaluate(exposed(), data, [cg.ConceptAccuracy(scale="logit")], concepts=cg.Units("0"))
    originals = np.arange(5 * trial.samples) // 5
    pictures = cg.Data(logits[originals, :, None, None], concepts=present[originals], concept_types="binary")
    metrics: list[cg.Metric] = [cg.ConceptAccuracy(scale="logit")]
    units = cg.Units("0", layout="channels_first")
    yield "each picture five times", trial.evaluate(exposed(), pictures, metrics, concepts=units)


@world
def task_labels(trial: Trial) -> Found:
    """Outputs that are noise, or noise plus the truth. There is one output for each concept, or two classes."""
    classes = max(trial.concepts, 2)
    labels = torch.tensor(trial.random.integers(classes, size=trial.samples))
    numbers = trial.normal(trial.samples, trial.concepts)
    for task, outputs, truth in (
        ("classification", trial.normal(trial.samples, classes) + trial.planted * torch.eye(classes)[labels], labels),
        ("multilabel", trial.normal(*numbers.shape) + trial.planted * numbers, numbers > 0),
        ("regression", 0.2 * trial.normal(*numbers.shape) + 0.5 * trial.planted * numbers, numbers),
    ):
        model = cg.Model(exposed(), task=task, output_scale="logits")
        yield task, trial.evaluate(model, cg.Data(outputs, labels=truth), [cg.TaskAccuracy()])


@world
def bottleneck(trial: Trial) -> Found:
    """The class follows the true concepts. The labels that an intervention writes are those, or unrelated ones."""
    truth, unrelated = torch.tensor(trial.random.random((2, trial.samples, trial.concepts)) < 0.5).float()
    scores = (2 * truth - 1 + 1.5 * trial.normal(*truth.shape)).sigmoid()
    head = linear(torch.ones(1, trial.concepts), 0.01 - trial.concepts / 2)
    data = cg.Data(scores, labels=head(truth)[:, 0] > 0, concepts=truth if trial.planted else unrelated)
    model = cg.Model(exposed(head), task="binary")
    yield "", trial.evaluate(model, data, [cg.Intervention(orders=1)], concepts=cg.Units("0"))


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
def confounders(trial: Trial) -> Found:
    """The model ignores the artefacts, or leans on the first. Or the first makes it right less often."""
    data, weights = confounded(trial, trial.samples)
    results = faults(trial.evaluate(exposed(linear(weights)), data, [cg.GroupAccuracy()]))
    # Leaning helps one class as much as it harms the other, which leaves no gap over both.
    yield "", [result for result in results if result.score.startswith("worst_group")]
    is_wrong = trial.random.random(len(data)) < 0.1 + 0.4 * trial.planted * data.concepts.values[:, 0]
    outputs = torch.eye(2)[(data.labels + is_wrong) % 2]
    harder = cg.Data(outputs, labels=data.labels, concepts=data.concepts.values, concept_types="binary")
    yield "harder with one", faults(trial.evaluate(exposed(), harder, [cg.GroupAccuracy()]))


@world
def counterfactuals(trial: Trial) -> Found:
    """Pairs, each for one concept. Its two members are drawn alike, or the first concept counts."""
    pairs = max(trial.samples, 5 * trial.concepts)  # a concept with under five pairs gets no verdict
    truth = np.zeros((pairs, 2, trial.concepts))
    truth[np.arange(pairs), 1, np.arange(pairs) % trial.concepts] = 1
    inputs = trial.normal(2 * pairs, 1) + 5 * trial.planted * torch.tensor(truth[:, :, 0]).reshape(-1, 1).float()
    data = cg.Data(inputs, concepts=truth.reshape(len(inputs), -1), groups=np.arange(len(inputs)) // 2)
    model = cg.Model(linear(torch.ones(1, 1), -2), task="binary")
    yield "", trial.evaluate(model, data, [cg.CaCE()])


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
def participants(trial: Trial) -> Found:
    """Simulated people, as many in each condition as there are samples, with a condition for each concept."""
    conditions = ["baseline", *map(str, range(trial.concepts))]
    shape = (len(conditions), trial.samples, 7)
    skill = trial.random.normal(0.6, 0.1, shape[:2])
    skill[1] += 0.1 * trial.planted
    condition, person, _ = np.indices(shape).reshape(3, -1)
    answers = pd.DataFrame(
        {
            "condition": np.array(conditions)[condition],
            "participant": person,
            "k": 5,
            "correct": (trial.random.random(shape) < skill[:, :, None]).ravel(),
        }
    )
    yield "", _utilities(answers, conditions, trial.seed)


def _utilities(answers: pd.DataFrame, conditions: list[str], seed: int) -> list[cg.Result]:
    results = judged(resample(answers, conditions, [5], seed), mean_accuracies(answers, conditions, [5]))
    return [replace(result, metric="utility") for result in results]


# Real worlds


@real_world("cnn", "vit", "lm")
def real_task_labels(trial: Trial, layer: RealLayer) -> Found:
    """Each group has the classes of another draw; or a share keep their own, enough to beat the commonest class."""
    for kind, source, group_size, share in (
        ("shuffled labels", layer, 1, 0.3),
        ("shuffled groups", layer, 5, 0.3),
        ("shuffled unequal classes", layer.unequal, 1, 0.8),
    ):
        drawn, other = source.draw(trial, group_size=group_size)
        labels = meaningless.partly_true(trial, drawn, other.labels, drawn.labels, share)
        yield kind, trial.evaluate(source.model(), drawn.data(labels=labels), [cg.TaskAccuracy()])


def probed(fit: Draw, targets: np.ndarray) -> nn.Linear:
    """A least-squares reading of samples x targets from the fit data's vectors."""
    ridge = Ridge(alpha=float(fit.vectors.var(0).sum()) / 10).fit(fit.vectors.numpy(), targets)
    probe = linear(torch.tensor(ridge.coef_, dtype=torch.float32).reshape(targets.shape[1], -1))
    probe.bias.data = torch.tensor(ridge.intercept_, dtype=torch.float32)
    return probe.requires_grad_(False)


def with_and_without_groups(trial: Trial, layer: RealLayer) -> Iterator[tuple[str, Draw, Draw]]:
    """Two draws of single samples, and two of groups in which a fifth of the labels are missing."""
    yield "single samples", *layer.draw(trial)
    yield "groups and gaps", *layer.draw(trial, group_size=3, missing=0.2)


@real_world("cnn", "vit", "lm")
def real_concept_labels(trial: Trial, layer: RealLayer) -> Found:
    """Probes against the labels of another draw; or 70% of the groups keep their own, and for errors 95%."""
    for kind, drawn, other in with_and_without_groups(trial, layer):
        attributes = probed(other, other.attributes[:, :8])(drawn.vectors)
        classes = probed(other, np.eye(3)[other.labels % 3])(drawn.vectors)
        scores = torch.column_stack([attributes.clamp(0, 1), classes, attributes.sum(1)])
        own, others = (
            np.column_stack([d.attributes[:, :8], d.labels % 3, d.attributes[:, :8].sum(1)]) for d in (drawn, other)
        )
        for share, is_error in ((0.7, False), (0.95, True)):
            table = pd.DataFrame(meaningless.partly_true(trial, drawn, others, own, share)).rename(columns=str)
            table = table.mask(trial.random.random(table.shape) < drawn.missing)
            table["8"] = pd.Categorical(table["8"], categories=np.arange(3.0))
            types = dict.fromkeys(table, "binary") | {"8": "categorical", "9": "continuous"}
            data = cg.Data(scores, concepts=table, concept_types=types, groups=layer.sources[drawn.rows])
            results = trial.evaluate(exposed(), data, [cg.ConceptAccuracy(scale="probability")], concepts=cg.Units("0"))
            yield kind, [result for result in results if (result.better == "lower") == is_error]
        amounts = meaningless.partly_true(trial, drawn, others[:, -1], own[:, -1], 0.95)
        model = cg.Model(exposed(), task="regression")
        yield kind, trial.evaluate(model, drawn.data(scores[:, -1:], labels=amounts), [cg.TaskAccuracy()])


@real_world("cnn", "vit", "lm")
def real_bottleneck(trial: Trial, layer: RealLayer) -> Found:
    """Noisy probes, and a head that fires on either of two attributes. The labels are another draw's, or true."""
    for kind, drawn, other in with_and_without_groups(trial, layer):
        rarest = np.argsort(layer.attributes.mean(0))[:2]
        truth, unrelated = drawn.attributes[:, rarest], other.attributes[:, rarest]
        scores = (probed(other, unrelated)(drawn.vectors) + 0.3 * trial.normal(*truth.shape)).clamp(0, 1)
        data = drawn.data(scores, labels=truth.any(1).astype(int), concepts=truth if trial.planted else unrelated)
        model = cg.Model(exposed(linear(torch.ones(1, 2), -0.5)), task="binary")
        yield kind, trial.evaluate(model, data, [cg.Intervention(orders=1)], concepts=cg.Units("0"))


@real_world("cnn", "vit", "lm")
def real_leaks(trial: Trial, layer: RealLayer) -> Found:
    """Each score is its label plus the class logits' pattern of another draw; or, planted, of its own sample."""
    for kind, drawn, other in with_and_without_groups(trial, layer):
        truth = drawn.attributes[:, :3]
        source = drawn if trial.planted else other
        traces = layer.model().source(source.vectors) @ trial.normal(10, 3)
        data = drawn.data(torch.tensor(truth).float() + 0.2 * traces / traces.std(0), concepts=truth)
        model = cg.Model(exposed(linear(trial.normal(10, 3))), task="classification", output_scale="logits")
        yield kind, faults(trial.evaluate(model, data, [cg.Leakage()], concepts=cg.Units("0")))


@real_world("cnn", "vit", "lm")
def real_groups(trial: Trial, layer: RealLayer) -> Found:
    """A coin for each group, on unequal classes. Planted: with the first coin, six in ten look like class 1."""
    for kind, drawn, other in with_and_without_groups(trial, layer.unequal):
        coins = meaningless.coins(trial, drawn, 3)
        is_swapped = trial.planted & (coins[:, 0] == 1) & (trial.random.random(len(drawn)) < 0.6)
        vectors = drawn.vectors.clone()
        vectors[is_swapped] = other.layer.vectors[other.layer.labels == 1].mean(0)
        yield (
            kind,
            faults(trial.evaluate(layer.unequal.model(), drawn.data(vectors, concepts=coins), [cg.GroupAccuracy()])),
        )


@real_world("cnn", "vit", "lm")
def real_counterfactuals(trial: Trial, layer: RealLayer) -> Found:
    """Two rows of one source as a pair. Planted: the second is moved halfway to the first class's mean."""
    drawn, _ = layer.draw(trial, group_size=2)
    vectors = drawn.vectors.clone()
    vectors[1::2] = vectors[1::2].lerp(layer.vectors[layer.labels == 0].mean(0), 0.5 * trial.planted)
    data = drawn.data(vectors, concepts=np.arange(len(drawn))[:, None] % 2)
    yield "", trial.evaluate(layer.model(), data, [cg.CaCE()])


@real_world("scenes", "cnn")
def real_artefacts(trial: Trial, layer: RealLayer) -> Found:
    """Photos rolled at random, so that the mask and its moved twin show alike things. Planted: the mask is brighter."""
    photos = layer.draw(trial)[0].pictures[:40] / 255
    shifts = trial.random.integers(32, size=(len(photos), 2)).tolist()
    images = torch.stack([photo.roll(shift, (1, 2)) for photo, shift in zip(photos, shifts, strict=True)])
    masks = np.zeros((len(images), 1, 32, 32), bool)
    masks[:, :, 4:12, 4:12] = True
    images[:, :, 4:12, 4:12] += 0.9 * trial.planted * (1 - images[:, :, 4:12, 4:12])
    model = cg.Model(early_resnet(), normalize="imagenet", task="regression")
    data = cg.Data(images, masks=masks, mask_names=["0"])
    yield "fill", trial.evaluate(model, data, [cg.CaCE(edit={"kind": "fill", "mask": "0"})])


@real_world("cnn", "vit", "lm")
def real_participants(trial: Trial, layer: RealLayer) -> Found:
    """A source stands for a person, who is right where the head is right under noise. Planted: one in three is told."""
    answers = []
    for condition, drawn in zip(("baseline", "0"), layer.draw(trial, group_size=5), strict=True):
        noisy = drawn.vectors + 2 * layer.vectors.std(0) * trial.normal(*drawn.vectors.shape)
        is_right = layer.model().source(noisy).argmax(1).numpy() == drawn.labels
        is_right |= (trial.planted and condition == "0") & (trial.random.random(len(drawn)) < 1 / 3)
        people = np.arange(len(drawn)) // 5
        answers.append(pd.DataFrame({"condition": condition, "participant": people, "k": 5, "correct": is_right}))
    yield "", _utilities(pd.concat(answers), ["baseline", "0"], trial.seed)
