"""Worlds for the influence of concepts: TCAV, completeness, fidelity, ConceptSHAP, deletion and insertion."""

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
def real_decoding(trial: Trial, layer: RealLayer) -> Found:
    """Meaningless explanations; or half of the directions are those of real attributes."""
    drawn, fit = layer.draw(trial)
    planted = meaningless.mean_differences(fit.vectors, fit.attributes[:, : trial.concepts // 2])
    concepts = meaningless.explanations(trial, fit, planted)
    metrics = [cg.Completeness(), cg.Fidelity()]
    yield from by_set(trial.evaluate(layer.model(), drawn.data(), metrics, concepts=concepts, fit_data=fit.data()))
