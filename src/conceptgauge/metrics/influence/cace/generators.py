"""Counterfactual inputs from a generator, and training the built-in one."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from conceptgauge.core import Batch, Context, Data, InputError, Pass, Rows, Steps
from conceptgauge.data.inputs import Inputs, Pixels
from conceptgauge.metrics.influence.cace.counterfactuals import Contrast, intervened_contrasts
from conceptgauge.metrics.influence.cace.vae import ConditionalVAE, TrainedVAE
from conceptgauge.utilities.arrays import Array
from conceptgauge.utilities.tensors import CPU, on_device

_LABEL = "(label)"
_DUMMY = "(dummy)"
_MOST_VAE_VALUES = 3 * 64 * 64


def check_generator(context: Context, generator: Any, *, diagnostics: bool) -> None:
    """Refuse a run for which a `Generator` or a `ConditionalVAE` cannot make inputs."""
    task = context.task
    size = _float_values(context.model.sample(1)).numel()
    if diagnostics and task.has_one_class:
        context.require.annotation("cace", "labels")
    if not isinstance(generator, ConditionalVAE):
        if diagnostics and not task.has_one_class:
            raise InputError(f"cace: `diagnostics` changes a sample's one class, and the task is {task.name!r}.")
        return
    if size > _MOST_VAE_VALUES:
        raise InputError(
            f"The built-in VAE takes {_MOST_VAE_VALUES:,} values (3 x 64 x 64), not {size:,}. Give your own generator."
        )
    fit_data = context.fit_data or context.data
    if not fit_data.has("concepts") or fit_data.concepts.concepts != context.data.concepts.concepts:
        raise InputError("The VAE learns from fit_data, which needs the same concepts and values as the data.")


def generated_contrasts(
    context: Context,
    generator: Any,
    choices: dict[str, Sequence[Any]],
    labelled_values: dict[str, Array],
    *,
    encodes: bool,
    diagnostics: bool,
) -> Steps[list[Contrast]]:
    """A latent code is drawn for each sample, or if it `encodes`, found for it.

    The diagnostic concepts are added to `choices` and to `labelled_values`.
    """
    data = context.data
    names = data.concepts.names
    codes = data.concepts.values
    if isinstance(generator, ConditionalVAE):
        names = [*names, _DUMMY]
        codes = _with_dummy(context, data)
        generator = yield from context.work.once(("vae", generator), partial(_train_vae, context, generator))
        if diagnostics:
            choices[_DUMMY] = (0, 1)
            labelled_values[_DUMMY] = codes[:, -1].astype(int).astype(str)
    elif isinstance(generator, torch.nn.Module):
        context.work.borrow(generator)
    device = CPU
    if isinstance(generator, torch.nn.Module):
        device = next(generator.parameters(), torch.empty(0)).device

    observed_codes = dict(zip(names, codes.T, strict=True))
    all_labels = _class_labels(context, data)
    classes = np.unique(all_labels[all_labels >= 0])
    if diagnostics and context.task.has_one_class:
        choices[_LABEL] = [data.class_name(label) for label in classes]
        labelled_values[_LABEL] = np.array([data.class_name(label) for label in all_labels])
        observed_codes[_LABEL] = np.where(all_labels < 0, -1, np.searchsorted(classes, all_labels))

    def conditions_of(batch: Batch) -> tuple[Tensor, Tensor]:
        concepts = torch.tensor(codes[batch.samples], dtype=torch.float32, device=device)
        return concepts, torch.tensor(all_labels[batch.samples], device=device)

    def latent_of(batch: Batch) -> Any:
        if encodes:
            return generator.encode(on_device(_float_values(batch.inputs), device).clone(), *conditions_of(batch))
        streams = [context.random.torch("latent", sample) for sample in batch.samples]
        return torch.stack([torch.randn(generator.latent_size, generator=stream) for stream in streams]).to(device)

    def make(batch: Batch, concept: str, code: int) -> Inputs:
        concepts, labels = conditions_of(batch)
        if concept == _LABEL:
            labels[:] = classes[code]
        else:
            concepts[:, names.index(concept)] = code
        made: Tensor = generator.decode(batch.remembered(latent_of, lambda: latent_of(batch)), concepts, labels)
        return Pixels(made.clamp(0, 1)) if isinstance(batch.inputs, Pixels) else made

    return (yield from intervened_contrasts(context, choices, make, observed_codes if encodes else {}))


def _float_values(inputs: Inputs) -> Tensor:
    if isinstance(inputs, Pixels):
        return inputs.floats()
    if not isinstance(inputs, Tensor):
        raise InputError("cace: a generator needs images or tensors as inputs. For texts, use pairs or `edit`.")
    return inputs


def _class_labels(context: Context, data: Data) -> Array:
    """What a generator is conditioned on besides the concepts: each sample's one class, or -1."""
    if context.task.has_one_class:
        return data.labels
    return np.full(len(data), -1)


def _with_dummy(context: Context, data: Data) -> Array:
    """The concept labels, and a coin flip that has nothing to do with the sample."""
    return np.column_stack([data.concepts.values, context.random("dummy").integers(2, size=len(data))])


def _train_vae(context: Context, options: ConditionalVAE) -> Steps[TrainedVAE]:
    data = context.fit_data or context.data
    state = yield Pass(data, lambda batch: {"inputs": Rows(_float_values(batch.inputs))}, inputs=True)
    inputs = torch.as_tensor(state["inputs"]).float()
    labels = _class_labels(context, data)
    classes = int(max(labels.max(), _class_labels(context, context.data).max(), 0)) + 1
    value_counts = [len(concept.values) for concept in data.concepts.concepts]
    is_pixels = isinstance(context.model.sample(1), Pixels)
    with context.random.globals("vae"), context.work.progress("Training the VAE", options.steps) as advance:
        vae = TrainedVAE(options, inputs, [*value_counts, 2], classes, pixels=is_pixels)
        vae.fit(inputs, torch.as_tensor(_with_dummy(context, data)).float(), torch.as_tensor(labels), advance)
    return vae
