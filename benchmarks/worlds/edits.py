"""Worlds for steering and erasure."""

import numpy as np
import torch

import conceptgauge as cg
from worlds import meaningless
from worlds.layers import Draw, RealLayer
from worlds.networks import exposed, linear
from worlds.trials import Found, Trial, by_set, real_world, world

CHANNELS = 48
AGREEMENT = 0.7


@world
def edits(trial: Trial) -> Found:
    """Random vectors and coins; or the model reads the first vector, and the first label is in another channel."""
    weights = torch.eye(CHANNELS)[:1]
    inputs, vectors = trial.normal(trial.samples, CHANNELS), trial.normal(trial.concepts, CHANNELS)
    classes = trial.random.integers(2, size=trial.samples)
    labels = trial.random.permuted(np.tile(np.arange(trial.samples)[:, None] % 2, trial.concepts), axis=0)
    if trial.planted:
        vectors[0], classes, labels[:, 0] = weights[0], inputs[:, 0].numpy() > 0, inputs[:, 1] > 0
    model = cg.Model(exposed(linear(weights)), task="binary", output_scale="logits")
    data = cg.Data(inputs, labels=classes, concepts=labels, concept_types="binary")
    concepts, fit_data = cg.Directions("0", vectors=vectors), trial.normal(300, CHANNELS)
    yield "directions", trial.evaluate(model, data, [cg.Steering(), cg.Erasure()], concepts=concepts, fit_data=fit_data)


@real_world("cnn", "vit", "lm")
def real_edits(trial: Trial, layer: RealLayer) -> Found:
    """Meaningless explanations, and coins for labels. Planted, the first concept is the commonest class.

    Its labels in the evaluated data are then mostly those of the odd classes, which its erasure leaves readable.
    """
    for group_size in (1, 5):
        drawn, fit = layer.draw(trial, group_size=group_size, missing=0.1)
        target = int(np.bincount(fit.labels).argmax())
        labels, fit_labels = (meaningless.coins(trial, own, trial.concepts, share=0.5) for own in (drawn, fit))
        labels[:, 0] = meaningless.partly_true(trial, drawn, labels[:, 0], drawn.labels % 2, 0.7)
        if trial.planted:
            fit_labels[:, 0] = fit.labels == target
        concepts: dict[str, cg.Concepts] = {"CAVs of coins, in groups": cg.CAVs("0")}
        if group_size == 1:
            concepts = meaningless.explanations(
                trial, fit, meaningless.mean_differences(fit.vectors, fit_labels[:, :1])
            )
            concepts.pop("dead dictionary", None)  # which gives no verdict
        metrics = [cg.Steering(target=target), cg.Erasure(target=target)]
        data, fit_data = drawn.data(concepts=labels[:, :3]), fit.data(labels=None, concepts=fit_labels)
        yield from by_set(trial.evaluate(layer.model(curved=True), data, metrics, concepts=concepts, fit_data=fit_data))


@real_world("cnn", "vit", "lm")
def real_confounded_edits(trial: Trial, layer: RealLayer) -> Found:
    """A mark that mostly goes with one class is added to the layer. The model ignores it, or leans on it."""
    drawn, fit = layer.draw(trial)
    target = int(np.bincount(fit.labels).argmax())
    network = layer.model().source
    head = network[1]

    def marked(own: Draw) -> cg.Data:
        is_copied = trial.random.random(len(own)) < AGREEMENT
        has_mark = np.where(is_copied, own.labels == target, trial.random.random(len(own)) < 0.3)
        mark = torch.tensor(has_mark)[:, None] + trial.normal(len(own), 1) / 4
        return own.data(torch.cat([own.vectors, mark], dim=1), concepts=has_mark[:, None])

    leaning = linear(
        torch.cat([head.weight, 4.0 * trial.planted * torch.eye(len(head.weight))[:, target, None]], dim=1)
    )
    leaning.bias.data = head.bias
    metrics = [cg.Steering(target=target), cg.Erasure(target=target)]
    data = marked(drawn)
    results = trial.evaluate(exposed(leaning), data, metrics, concepts=cg.CAVs("0"), fit_data=marked(fit))
    # The mark is really there to be read, and erasing its vector really harms the class.
    yield "CAVs that go with a class", [result for result in results if result.score in ("effect/0", "shift/0")]
