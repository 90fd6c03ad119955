"""The model's outputs with and without a concept: from paired data, or from inputs that are made for it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import torch

from conceptgauge.core import Batch, Context, Data, Needs, Pass, Rows, Steps, as_floats
from conceptgauge.data.inputs import Inputs
from conceptgauge.utilities.arrays import Array

_OUTPUTS = Needs(outputs=True)

Maker: TypeAlias = Callable[[Batch, str, int], Inputs]
"""Makes a batch's inputs with a concept set to its nth value."""


@dataclass(frozen=True, eq=False)
class Contrast:
    """Changes in the scaled outputs (blocks x targets) as a concept goes from `before` to `after`.

    Each is the mean over a block's `pairs`. `samples` has one sample of each block, whose group it is resampled with.
    """

    concept: str
    before: str
    after: str
    samples: Array
    changes: Array
    pairs: Array


def observed_outputs(context: Context) -> Steps[Array]:
    """samples x targets, on the scale that people read."""

    def update(batch: Batch) -> dict[str, Rows]:
        return {"scaled": Rows(context.task.scaled(batch.outputs))}

    state = yield Pass(context.data, update, _OUTPUTS)
    return as_floats(state["scaled"])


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


def paired_contrasts(matched: pd.DataFrame, outputs: Array) -> Iterator[Contrast]:
    """The mean change over a block's pairs is the difference of its two sides' means."""
    for concept, of_concept in matched.groupby("concept", sort=True):
        means = {}
        members = {}
        for value, side in of_concept.groupby("value", sort=True):
            means[value] = pd.DataFrame(outputs[side["sample"]]).groupby(side["block"].to_numpy()).mean()
            members[value] = side.groupby("block")["sample"].agg(["first", "size"])
        for first, second in combinations(means, 2):
            blocks = means[first].index.intersection(means[second].index)
            if len(blocks):
                before, after = members[first].loc[blocks], members[second].loc[blocks]
                changes = means[second].loc[blocks] - means[first].loc[blocks]
                pairs = (before["size"] * after["size"]).to_numpy()
                yield Contrast(str(concept), first, second, before["first"].to_numpy(), changes.to_numpy(), pairs)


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
    one_pair_each = np.ones_like(everyone)
    contrasts = []
    for concept, values in choices.items():
        outputs = as_floats(state[concept])
        for a, b in combinations(range(len(values)), 2):
            changes = outputs[:, b] - outputs[:, a]
            contrasts.append(Contrast(concept, str(values[a]), str(values[b]), everyone, changes, one_pair_each))
    return contrasts


def editing(edit: Callable[..., Any], choices: Mapping[str, Sequence[Any]]) -> Maker:
    def make(batch: Batch, concept: str, code: int) -> Inputs:
        return batch.edited(lambda item, _sample: edit(item, concept, choices[concept][code]))

    return make
