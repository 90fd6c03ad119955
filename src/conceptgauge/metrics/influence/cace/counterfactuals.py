"""The model's outputs with and without a concept: from paired data, or from inputs that are made for it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import torch

from conceptgauge.core import Array, Batch, Context, Data, Inputs, Needs, Pass, Rows, Steps, as_floats

_OUTPUTS = Needs(outputs=True)

Maker: TypeAlias = Callable[[Batch, str, int], Inputs]
"""Makes a batch's inputs with a concept set to its nth value."""


@dataclass(frozen=True, eq=False)
class Contrast:
    """Changes in the scaled outputs (pairs x targets) as a concept goes from `before` to `after`.

    `samples` has one sample of each pair, whose group the pair is resampled with.
    """

    concept: str
    before: str
    after: str
    samples: Array
    changes: Array


def observed_outputs(context: Context) -> Steps[Array]:
    """samples x targets, on the scale that people read."""

    def update(batch: Batch) -> dict[str, Rows]:
        return {"scaled": Rows(context.task.scaled(batch.outputs))}

    state = yield Pass(context.data, update, _OUTPUTS)
    return as_floats(state["scaled"])


def pairs_of(data: Data) -> pd.DataFrame:
    """The reader's pairs; or else all pairs within a group that differ in exactly one concept."""
    if data.pairs is not None:
        return data.pairs
    labels = data.concepts
    rows = []
    for members in pd.Series(np.arange(len(data))).groupby(data.groups).groups.values():
        for first, second in combinations(members, 2):
            before = labels.values[first]
            after = labels.values[second]
            differing = np.flatnonzero((before != after) & ~(np.isnan(before) & np.isnan(after)))
            if len(differing) != 1:
                continue
            concept = labels.concepts[differing[0]]
            codes = [before[differing[0]], after[differing[0]]]
            if concept.values and not np.isnan(codes).any():
                rows.append((concept.name, *(concept.values[int(code)] for code in codes), first, second))
    return pd.DataFrame(rows, columns=["concept", "from", "to", "before", "after"])


def paired_contrasts(pairs: pd.DataFrame, outputs: Array) -> Iterator[Contrast]:
    for concept, of_concept in pairs.groupby("concept", sort=True):
        starts = of_concept["from"].astype(str)
        ends = of_concept["to"].astype(str)
        for first, second in combinations(sorted({*starts, *ends}), 2):
            forward = of_concept[(starts == first) & (ends == second)]
            backward = of_concept[(starts == second) & (ends == first)]
            before = np.concatenate([forward["before"], backward["after"]]).astype(int)
            after = np.concatenate([forward["after"], backward["before"]]).astype(int)
            if len(before):
                yield Contrast(str(concept), first, second, before, outputs[after] - outputs[before])


def intervened_contrasts(
    context: Context, choices: Mapping[str, Sequence[Any]], make: Maker, observed_codes: Mapping[str, Array]
) -> Steps[list[Contrast]]:
    """Give every sample every value of every concept.

    Where `observed_codes` has a sample's own value of a concept, the sample itself stands for that value.
    """

    def outputs_with(batch: Batch, concept: str, code: int) -> torch.Tensor:
        trace = context.model.trace(make(batch, concept, code), _OUTPUTS)
        batch.check_finite(trace, _OUTPUTS)
        if concept not in observed_codes:
            return trace.outputs
        is_own_value = torch.as_tensor(observed_codes[concept][batch.samples] == code, device=trace.outputs.device)
        return torch.where(is_own_value[:, None], batch.outputs, trace.outputs)

    def update(batch: Batch) -> dict[str, Rows]:
        by_concept = {}
        for concept, values in choices.items():
            versions = [outputs_with(batch, concept, code) for code in range(len(values))]
            by_concept[concept] = Rows(context.task.scaled(torch.stack(versions, dim=1)))
        return by_concept

    state = yield Pass(context.data, update, _OUTPUTS, inputs=True)
    everyone = np.arange(len(context.data))
    contrasts = []
    for concept, values in choices.items():
        outputs = as_floats(state[concept])
        for a, b in combinations(range(len(values)), 2):
            contrasts.append(Contrast(concept, str(values[a]), str(values[b]), everyone, outputs[:, b] - outputs[:, a]))
    return contrasts


def editing(edit: Callable[..., Any], choices: Mapping[str, Sequence[Any]]) -> Maker:
    def make(batch: Batch, concept: str, code: int) -> Inputs:
        return batch.edited(lambda item, _sample: edit(item, concept, choices[concept][code]))

    return make
