"""Class probabilities with and without a concept: from paired data, an edit function or a generator."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from conceptgauge.arrays import Array
from conceptgauge.data.dataset import Data
from conceptgauge.data.inputs import Inputs, Pixels, as_item, collate, own_copy
from conceptgauge.engine.passes import Batch, Pass, Steps
from conceptgauge.engine.run import Run
from conceptgauge.engine.state import Rows
from conceptgauge.engine.sweep import check_finite
from conceptgauge.metrics.influence.cace.vae import Generator
from conceptgauge.models.trace import Needs

_OUTPUTS = Needs(outputs=True)
LABEL, DUMMY = "(label)", "(dummy)"


@dataclass(frozen=True, eq=False)
class Contrast:
    """Changes in class probabilities (pairs x classes) as a concept goes from `before` to `after`.

    `samples` has one sample of each pair, whose group the pair is resampled with.
    """

    concept: str
    before: str
    after: str
    samples: Array
    changes: Array


def observed_probabilities(run: Run) -> Steps[Array]:
    def read() -> Steps[Array]:
        found: Array = (yield Pass(run.data, lambda batch: {"p": Rows(batch.outputs.softmax(1))}, _OUTPUTS))["p"]
        return found

    return run.once("probabilities", read)


def pairs_of(data: Data) -> pd.DataFrame:
    """The reader's pairs; or else all pairs within a group that differ in exactly one concept."""
    if data.pairs is not None:
        return data.pairs
    labels, rows = data.concepts, []
    for members in pd.Series(np.arange(len(data))).groupby(data.groups).groups.values():
        for first, second in combinations(members, 2):
            a, b = labels.values[first], labels.values[second]
            differing = np.flatnonzero((a != b) & ~(np.isnan(a) & np.isnan(b)))
            if (
                len(differing) == 1
                and (concept := labels.concepts[place := differing[0]]).values
                and not np.isnan(a + b)[place]
            ):
                rows.append((concept.name, concept.values[int(a[place])], concept.values[int(b[place])], first, second))
    return pd.DataFrame(rows, columns=["concept", "from", "to", "before", "after"])


def paired_contrasts(pairs: pd.DataFrame, probabilities: Array) -> Iterator[Contrast]:
    for concept, own in pairs.groupby("concept", sort=True):
        starts, ends = own["from"].astype(str), own["to"].astype(str)
        for first, second in combinations(sorted({*starts, *ends}), 2):
            forward, backward = own[(starts == first) & (ends == second)], own[(starts == second) & (ends == first)]
            before = np.concatenate([forward["before"], backward["after"]]).astype(int)
            after = np.concatenate([forward["after"], backward["before"]]).astype(int)
            if len(before):
                yield Contrast(
                    str(concept), first, second, before, probabilities[after].astype(np.float64) - probabilities[before]
                )


def intervened_contrasts(
    run: Run,
    values: Mapping[str, Sequence[Any]],
    make: Callable[[Batch], Callable[[str, int], Inputs]],
    own: Mapping[str, Array],
) -> Steps[list[Contrast]]:
    """Give every sample every value of every concept. `make(batch)` makes the inputs for a concept's nth value.

    Where `own` has a sample's own value of a concept, the sample itself stands for that value.
    """

    def update(batch: Batch) -> dict[str, Rows]:
        inputs_for, found = make(batch), {}
        for concept, choices in values.items():
            versions = []
            for index in range(len(choices)):
                trace = run.cached.trace(inputs_for(concept, index), _OUTPUTS, None)
                check_finite(trace, _OUTPUTS, run.data, batch.samples)
                itself = torch.as_tensor(own[concept][batch.samples] == index if concept in own else [False])
                versions.append(
                    torch.where(itself[:, None].to(trace.outputs.device), batch.outputs, trace.outputs).softmax(1)
                )
            found[concept] = Rows(torch.stack(versions, dim=1))
        return found

    state = yield Pass(run.data, update, _OUTPUTS, inputs=True)
    everyone = np.arange(len(run.data))
    return [
        Contrast(
            concept,
            str(choices[a]),
            str(choices[b]),
            everyone,
            state[concept][:, b].astype(np.float64) - state[concept][:, a],
        )
        for concept, choices in values.items()
        for a, b in combinations(range(len(choices)), 2)
    ]


def edited(
    edit: Callable[..., Any], values: Mapping[str, Sequence[Any]]
) -> Callable[[Batch], Callable[[str, int], Inputs]]:
    def make(batch: Batch) -> Callable[[str, int], Inputs]:
        items = [batch.data.item(sample) for sample in batch.samples.tolist()]
        return lambda concept, index: collate(
            [as_item(edit(own_copy(item), concept, values[concept][index])) for item in items]
        )

    return make


def float_values(inputs: Inputs) -> Tensor:
    assert isinstance(inputs, Pixels | Tensor)
    return inputs.floats() if isinstance(inputs, Pixels) else inputs


def generated(
    run: Run, generator: Generator, names: list[str], table: Array, classes: Array, *, encode: bool
) -> Callable[[Batch], Callable[[str, int], Inputs]]:
    """`table` is samples x `names`. A latent code is drawn, or with `encode` found for each sample."""
    device = (
        next(generator.parameters(), torch.empty(0)).device
        if isinstance(generator, torch.nn.Module)
        else torch.device("cpu")
    )

    def make(batch: Batch) -> Callable[[str, int], Inputs]:
        concepts = torch.as_tensor(table[batch.samples], dtype=torch.float32, device=device)
        labels = torch.as_tensor(batch.labels, device=device)
        if encode:
            latent = generator.encode(float_values(batch.inputs).to(device, copy=True), concepts, labels)
        else:
            draws = [torch.randn(generator.latent_size, generator=run.torch_random("latent", s)) for s in batch.samples]
            latent = torch.stack(draws).to(device)

        def inputs_for(concept: str, index: int) -> Inputs:
            chosen = concepts.clone()
            if concept != LABEL:
                chosen[:, names.index(concept)] = index
            made = generator.decode(
                latent, chosen, torch.full_like(labels, classes[index]) if concept == LABEL else labels
            )
            return Pixels(made.clamp(0, 1)) if isinstance(batch.inputs, Pixels) else made

        return inputs_for

    return make
