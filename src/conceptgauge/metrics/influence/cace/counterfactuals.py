"""The model's outputs with and without a concept: from paired data, or from inputs that are made for it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from conceptgauge.core import Batch, Context, Data, Needs, Pass, Rows, Steps, exact
from conceptgauge.data.inputs import Inputs
from conceptgauge.utilities.arrays import Array
from conceptgauge.utilities.tensors import on_device, sums_by

OUTPUTS = Needs(outputs=True)


@dataclass(frozen=True, eq=False)
class Contrast:
    """Changes in the scaled outputs (blocks x targets) as a concept goes from `before` to `after`.

    Each is the mean over a block's `pairs`. `samples` has one sample of each block, whose group it is resampled with.
    """

    concept: str
    before: str
    after: str
    samples: Array
    changes: Tensor
    pairs: Array


def observed_outputs(context: Context) -> Steps[Tensor]:
    """samples x targets, on the scale that people read."""
    state = yield Pass(context.data, lambda batch: {"scaled": Rows(context.task.scaled(batch.outputs))}, OUTPUTS)
    return exact(state.tensors["scaled"])


def outputs_on(context: Context, batch: Batch, inputs: Inputs) -> Tensor:
    """The model's outputs on a changed version of a batch."""
    trace = context.model.trace(inputs, OUTPUTS)
    batch.check_finite(trace, OUTPUTS)
    return trace.outputs


def matched_samples(data: Data) -> pd.DataFrame:
    """A row for each `sample` that has a counterfactual for a `concept`, with its `value` and its `block`.

    Any two samples of a block with different values are a pair. Listing the pairs themselves would take the square
    of a block's size.
    """
    if data.pairs is None:
        return _matched_within_groups(data)
    sides = []
    for value, sample in (("from", "before"), ("to", "after")):
        side = data.pairs[["concept", value, sample]].set_axis(["concept", "value", "sample"], axis=1)
        sides.append(side.assign(block=np.arange(len(side))))
    return pd.concat(sides, ignore_index=True).astype({"value": str, "sample": int})


def _matched_within_groups(data: Data) -> pd.DataFrame:
    """A block is the samples of one group that agree in all other concepts."""
    labels = data.concepts
    codes = [pd.factorize(column)[0] for column in (data.groups, *labels.values.T)]
    keys = np.column_stack(codes).astype(np.int32)
    tables = [pd.DataFrame(columns=["concept", "value", "sample", "block"])]
    for place, concept in enumerate(labels.concepts):
        if not concept.values:
            continue
        samples = np.flatnonzero(~np.isnan(labels.values[:, place]))
        others = np.delete(keys[samples], 1 + place, axis=1)
        table = pd.DataFrame(
            {
                "concept": concept.name,
                "value": np.array(concept.values, object)[labels.values[samples, place].astype(int)],
                "sample": samples,
                "block": pd.factorize(np.array([row.tobytes() for row in others], object))[0],
            }
        )
        tables.append(table[table.groupby("block")["value"].transform("nunique") > 1])
    return pd.concat(tables, ignore_index=True).astype({"sample": int, "block": int})


def paired_contrasts(matched: pd.DataFrame, outputs: Tensor) -> Iterator[Contrast]:
    """The mean change over a block's pairs is the difference of its two sides' means."""
    device = outputs.device
    for concept, of_concept in matched.groupby("concept", sort=True):
        blocks, firsts, sizes, means = {}, {}, {}, {}
        for value, side in of_concept.groupby("value", sort=True):
            samples = side["sample"].to_numpy()
            blocks[value], first, places, sizes[value] = np.unique_all(side["block"].to_numpy())
            firsts[value] = samples[first]
            totals = sums_by(on_device(places, device), outputs[on_device(samples, device)], len(first))
            means[value] = totals / exact(sizes[value], device)[:, None]
        for a, b in combinations(means, 2):
            shared, in_a, in_b = np.intersect1d(blocks[a], blocks[b], assume_unique=True, return_indices=True)
            if len(shared):
                changes = means[b][in_b] - means[a][in_a]
                yield Contrast(str(concept), a, b, firsts[a][in_a], changes, sizes[a][in_a] * sizes[b][in_b])


def intervened_contrasts(
    context: Context,
    choices: Mapping[str, Sequence[Any]],
    make: Callable[[Batch, str, int], Inputs],
    observed_codes: Mapping[str, Array],
) -> Steps[list[Contrast]]:
    """Give every sample every value of every concept. `make` gives a batch's inputs with a concept at its nth value.

    Where `observed_codes` has a sample's own value of a concept, the sample itself stands for that value.
    """

    def outputs_with(batch: Batch, concept: str, code: int) -> Tensor:
        outputs = outputs_on(context, batch, make(batch, concept, code))
        if concept not in observed_codes:
            return outputs
        is_own_value = on_device(observed_codes[concept][batch.samples] == code, outputs.device)
        return torch.where(is_own_value[:, None], batch.outputs, outputs)

    def update(batch: Batch) -> dict[str, Rows]:
        by_concept = {}
        for concept, values in choices.items():
            versions = [outputs_with(batch, concept, code) for code in range(len(values))]
            by_concept[concept] = Rows(context.task.scaled(torch.stack(versions, dim=1)))
        return by_concept

    state = yield Pass(context.data, update, OUTPUTS, inputs=True)
    everyone = np.arange(len(context.data))
    one_pair_each = np.ones_like(everyone)
    contrasts = []
    for concept, values in choices.items():
        outputs = exact(state.tensors[concept])
        for a, b in combinations(range(len(values)), 2):
            changes = outputs[:, b] - outputs[:, a]
            contrasts.append(Contrast(concept, str(values[a]), str(values[b]), everyone, changes, one_pair_each))
    return contrasts


def value_names(data: Data) -> dict[str, Array]:
    """For each binary or categorical concept, each sample's value by name; None where it is missing."""
    if not data.has("concepts"):
        return {}
    labels = data.concepts
    names = {}
    for concept, codes in zip(labels.concepts, labels.values.T, strict=True):
        if concept.values:
            names[concept.name] = np.array([*concept.values, None], object)[np.nan_to_num(codes, nan=-1).astype(int)]
    return names
