"""Worlds for the influence of concepts: TCAV, completeness, fidelity, ConceptSHAP, deletion and insertion."""

import numpy as np
import torch
from torch import nn

import conceptgauge as cg
from worlds import meaningless
from worlds.confounding import confounded
from worlds.layers import RealLayer
from worlds.networks import exposed, linear
from worlds.trials import Found, Trial, by_set, real_world, world

CHANNELS = 64


# Synthetic worlds


@world
def gradients(trial: Trial) -> Found:
    """Random directions and examples from the pool; or a first concept that leans towards the mean gradient."""
    model = exposed(linear(trial.normal(32, 32) / 8), nn.Tanh(), linear(trial.normal(2, 32)))
    inputs = trial.normal(trial.samples, 32)
    lean = nn.functional.normalize(torch.func.grad(lambda rows: model(rows)[:, 0].sum())(inputs).sum(0), dim=0)
    vectors = trial.normal(trial.concepts, 32)
    examples = trial.normal(trial.concepts, 30, 32)
    vectors[0] += 8 * trial.planted * lean
    examples[0] += 1.2 * trial.planted * lean
    cavs = cg.CAVs("0", examples=dict(enumerate(examples)), random=trial.normal(120, 32))
    for name, concepts, metric in (
        ("directions", cg.Directions("0", vectors=vectors), cg.TCAV(target=0)),
        ("CAVs", cavs, cg.TCAV(target=0)),
        ("CAVs, logistic", cavs, cg.TCAV(target=0, vector="logistic", runs=3)),
    ):
        yield name, trial.evaluate(model, inputs, [metric], concepts=concepts)


@world
def confounded_cavs(trial: Trial) -> Found:
    """Concepts that go with the class. The model ignores them, or leans on the first."""
    data, weights = confounded(trial, trial.samples)
    # The model is curved, so that the score can be other than 0 or 1.
    model = exposed(linear(weights / 4), nn.Tanh())
    inputs = confounded(trial, 30)[0]
    results = trial.evaluate(model, inputs, [cg.TCAV(target=1)], concepts=cg.CAVs("0"), fit_data=data)
    yield "CAVs that go with a class", results


class Sparse:
    """The positive parts of a quarter of the projections, the largest."""

    def __init__(self, vectors: torch.Tensor) -> None:
        self.vectors = vectors

    def encode(self, activations: torch.Tensor) -> torch.Tensor:
        codes = (activations @ self.vectors.T).relu()
        return codes * (codes >= codes.topk(max(len(self.vectors) // 4, 1)).values[:, -1:])


def decodable(trial: Trial, task: str, *bend: nn.Module) -> tuple[cg.Model, cg.Data, cg.Data, torch.Tensor]:
    """A model that reads one direction, its own answers as labels, and vectors of which the first may lean that way."""
    direction = nn.functional.normalize(trial.normal(1, CHANNELS))
    network = exposed(linear(direction), *bend)
    vectors = nn.functional.normalize(trial.normal(trial.concepts, CHANNELS))
    vectors[0] += 3 * trial.planted * direction[0]

    def labelled(count: int) -> cg.Data:
        inputs = trial.normal(count, CHANNELS)
        outputs = network(inputs)[:, 0].detach()
        return cg.Data(inputs, labels=outputs if task == "regression" else outputs > 0)

    model = cg.Model(network, task=task, output_scale="logits")
    return model, labelled(trial.samples), labelled(300), vectors


@world
def decoding(trial: Trial) -> Found:
    """Random vectors against random vectors; or the first leans towards what the model reads."""
    metrics = [cg.Completeness(), cg.Fidelity(), cg.ConceptSHAP(permutations=4)]
    model, data, fit_data, vectors = decodable(trial, "binary")
    concepts = {"directions": cg.Directions("0", vectors=vectors), "sparse codes": cg.Autoencoder("0", Sparse(vectors))}
    yield from by_set(trial.evaluate(model, data, metrics, concepts=concepts, fit_data=fit_data))
    for name, task, bend in (("regression", "regression", []), ("curved head", "binary", [nn.Tanh()])):
        model, data, fit_data, vectors = decodable(trial, task, *bend)
        yield (
            name,
            trial.evaluate(model, data, metrics[:2], concepts=cg.Directions("0", vectors=vectors), fit_data=fit_data),
        )


@world
def own_predictor(trial: Trial) -> Found:
    """Without fit data. The concepts are of channels that the model ignores, or the first is of the one it reads."""
    inputs = trial.normal(trial.samples, CHANNELS)
    vectors = torch.eye(CHANNELS)[1 : 1 + trial.concepts] / trial.concepts**0.5
    vectors[0, 0] = trial.planted
    model = cg.Model(exposed(linear(torch.eye(CHANNELS)[:1])), task="binary")
    concepts = cg.Directions("0", vectors=vectors, predictor=torch.ones(1, trial.concepts))
    metrics = [cg.Completeness(decoder="own"), cg.Fidelity(decoder="own")]
    yield "own predictor", trial.evaluate(model, cg.Data(inputs, labels=inputs[:, 0] > 0), metrics, concepts=concepts)


@world
def rankings(trial: Trial) -> Found:
    """Units that matter equally, or of which the first matters most. One unit has one order, so the fewest is five."""
    weights = torch.ones(max(trial.concepts, 5))
    weights[0] += 3 * trial.planted
    model = exposed(linear(torch.stack([weights, -weights])))
    inputs = trial.normal(trial.samples, len(weights))
    data = cg.Data(inputs, labels=model(inputs).argmax(1))
    for name, ranking in (("by Sobol", cg.Sobol(points=8)), ("by ConceptSHAP", cg.ConceptSHAP(permutations=4))):
        metrics = [cg.Deletion(ranking=ranking, steps=5), cg.Insertion(ranking=ranking, steps=5)]
        yield name, trial.evaluate(model, data, metrics, concepts=cg.Units("0"), fit_data=data)


# Real worlds


@real_world("cnn", "vit", "lm")
def real_gradients(trial: Trial, layer: RealLayer) -> Found:
    """Meaningless directions and examples; or half of the first concept's labels say whether the logit is high."""
    model = layer.model(curved=True)
    for group_size, grouped in ((1, ""), (5, ", in groups")):
        drawn, fit = layer.draw(trial, group_size=group_size, missing=0.1)
        target = int(np.bincount(drawn.labels).argmax())
        logits = model.source(fit.vectors)[:, target]
        labels = meaningless.coins(trial, fit, trial.concepts, share=0.5)
        labels[:, 0] = meaningless.partly_true(trial, fit, labels[:, 0], (logits > logits.median()).numpy(), 0.5)
        concepts: dict[str, cg.Concepts] = {f"CAVs of coins{grouped}": cg.CAVs("0")}
        if group_size == 1:
            concepts |= meaningless.explanations(trial, fit, meaningless.mean_differences(fit.vectors, labels[:, :1]))
            concepts.pop("dead dictionary", None)  # which is refused
        fit_data = fit.data(labels=None, concepts=labels)
        for kind, own in concepts.items():  # one run would correct over all the sets
            yield kind, trial.evaluate(model, drawn.data(), [cg.TCAV(target=target)], concepts=own, fit_data=fit_data)


@real_world("cnn", "vit", "lm")
def real_decoding(trial: Trial, layer: RealLayer) -> Found:
    """Meaningless explanations; or half of the concepts are true classes."""
    drawn, fit = layer.draw(trial)
    labels = meaningless.coins(trial, fit, trial.concepts)
    half = trial.concepts // 2
    if trial.planted:
        labels[:, :half] = fit.labels[:, None] == np.argsort(-np.bincount(fit.labels), kind="stable")[:half]
    concepts = meaningless.explanations(trial, fit, meaningless.mean_differences(fit.vectors, labels[:, :half]))
    concepts["CAVs of coins"] = cg.CAVs("0")
    metrics = [cg.Completeness(), cg.Fidelity(), cg.ConceptSHAP(permutations=4)]
    fit_data = fit.data(concepts=labels)
    yield from by_set(trial.evaluate(layer.model(), drawn.data(), metrics, concepts=concepts, fit_data=fit_data))


@real_world("cnn", "vit", "lm")
def real_unequal_decoding(trial: Trial, layer: RealLayer) -> Found:
    """Unequal classes, groups and missing labels. Gaussian directions; or the first are those of the classes."""
    layer = layer.unequal
    drawn, fit = layer.draw(trial, group_size=2, missing=0.1)
    planted = meaningless.mean_differences(fit.vectors, fit.labels[:, None] == np.unique(fit.labels))
    concepts = meaningless.explanations(trial, fit, planted)["Gaussian directions"]
    metrics = [cg.Completeness(), cg.Fidelity()]
    yield (
        "unequal classes",
        trial.evaluate(layer.model(), drawn.data(), metrics, concepts=concepts, fit_data=fit.data()),
    )


@real_world("cnn", "vit", "lm")
def real_rankings(trial: Trial, layer: RealLayer) -> Found:
    """Components in a random order, or by variance. And units that trade places, in all or half the groups."""
    drawn, fit = layer.draw(trial, group_size=3)
    count = trial.concepts
    order = list(range(count)) if trial.planted else trial.random.permutation(count).tolist()
    metrics = [cg.Deletion(ranking=order, steps=5), cg.Insertion(ranking=order, steps=5)]
    components = cg.Discovered("0", method="pca", count=count)
    yield (
        "a random list",
        trial.evaluate(layer.model(), drawn.data(), metrics, concepts=components, fit_data=fit.data()),
    )

    in_place = np.tile(np.arange(count), (len(drawn), 1))
    traded = trial.random.permuted(in_place[:: drawn.group_size], axis=1).repeat(drawn.group_size, axis=0)
    units = drawn.vectors.gather(1, torch.tensor(meaningless.partly_true(trial, drawn, traded, in_place, 0.5)))
    model = cg.Model(exposed(linear(torch.ones(1, count))), task="binary", output_scale="logits")
    metrics = [cg.Deletion(ranking=cg.Sobol(points=8), steps=5), cg.Insertion(ranking=cg.Sobol(points=8), steps=5)]
    yield "equal units", trial.evaluate(model, drawn.data(units, labels=None), metrics, concepts=cg.Units("0"))
