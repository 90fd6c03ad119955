"""Counterfactual inputs from a generator, and training the built-in one."""

import numpy as np
import torch
from torch import Tensor

from conceptgauge.core import Batch, Context, Data, Pass, Rows, Steps
from conceptgauge.data.inputs import Inputs, Pixels
from conceptgauge.metrics.influence.cace.counterfactuals import Maker
from conceptgauge.metrics.influence.cace.vae import ConditionalVAE, Generator, TrainedVAE
from conceptgauge.utilities.arrays import Array

LABEL = "(label)"
DUMMY = "(dummy)"


def float_values(inputs: Inputs) -> Tensor:
    if isinstance(inputs, Pixels):
        return inputs.floats()
    assert isinstance(inputs, Tensor)
    return inputs


def class_labels(context: Context, data: Data) -> Array:
    """What a generator is conditioned on besides the concepts: each sample's one class, or -1."""
    if context.task.has_one_class:
        return data.labels
    return np.full(len(data), -1)


def with_dummy(context: Context, data: Data) -> Array:
    """The concept labels, and a coin flip that has nothing to do with the sample."""
    return np.column_stack([data.concepts.values, context.random("dummy").integers(2, size=len(data))])


def train_vae(context: Context, options: ConditionalVAE) -> Steps[TrainedVAE]:
    data = context.fit_data or context.data
    state = yield Pass(data, lambda batch: {"inputs": Rows(float_values(batch.inputs))}, inputs=True)
    inputs = torch.as_tensor(state["inputs"]).float()
    labels = class_labels(context, data)
    classes = int(max(labels.max(), class_labels(context, context.data).max(), 0)) + 1
    value_counts = [len(concept.values) for concept in data.concepts.concepts]
    is_pixels = isinstance(context.model.sample(1), Pixels)
    with context.random.globals("vae"), context.work.progress("Training the VAE", options.steps) as advance:
        vae = TrainedVAE(options, inputs, [*value_counts, 2], classes, pixels=is_pixels)
        vae.fit(inputs, torch.as_tensor(with_dummy(context, data)).float(), torch.as_tensor(labels), advance)
    return vae


def generating(
    context: Context, generator: Generator, names: list[str], concept_codes: Array, *, encode: bool
) -> Maker:
    """`concept_codes` is samples x `names`. A latent code is drawn, or with `encode` found for each sample."""
    device = torch.device("cpu")
    if isinstance(generator, torch.nn.Module):
        device = next(generator.parameters(), torch.empty(0)).device
    all_labels = class_labels(context, context.data)
    classes = np.unique(all_labels[all_labels >= 0])

    def conditions_of(batch: Batch) -> tuple[Tensor, Tensor]:
        concepts = torch.tensor(concept_codes[batch.samples], dtype=torch.float32, device=device)
        return concepts, torch.tensor(all_labels[batch.samples], device=device)

    def latent_of(batch: Batch) -> Tensor:
        if encode:
            return generator.encode(float_values(batch.inputs).to(device, copy=True), *conditions_of(batch))
        streams = [context.random.torch("latent", sample) for sample in batch.samples]
        return torch.stack([torch.randn(generator.latent_size, generator=stream) for stream in streams]).to(device)

    def make(batch: Batch, concept: str, code: int) -> Inputs:
        concepts, labels = conditions_of(batch)
        if concept == LABEL:
            labels[:] = classes[code]
        else:
            concepts[:, names.index(concept)] = code
        made = generator.decode(batch.remembered(latent_of, lambda: latent_of(batch)), concepts, labels)
        if isinstance(batch.inputs, Pixels):
            return Pixels(made.clamp(0, 1))
        return made

    return make
