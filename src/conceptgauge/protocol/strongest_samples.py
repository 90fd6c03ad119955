"""Every concept's strongest samples, and where in each it is strong, for the report's concept browser."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from conceptgauge.engine.context import Context
from conceptgauge.engine.passes import Batch, Pass, Steps
from conceptgauge.engine.state import Best
from conceptgauge.protocol.encoder import Encoder
from conceptgauge.utilities.arrays import Array

SAMPLES_SHOWN = 5
CONCEPTS_SHOWN = 12
_TOKENS_MARKED = 8
_FULL_STRENGTH = 255

Responses: TypeAlias = Callable[[Tensor, Tensor], Tensor]
"""From pairs of a batch's rows and of concepts to their responses, as pairs x positions."""


@dataclass(frozen=True, eq=False)
class Strongest:
    """Each array starts concepts x places. Strengths run from 0 to 255 over the range within one sample.

    Attributes:
        samples: Their indices, with -1 in places that no sample takes.
        scores: The concept's score; for tokens, its highest response.
        maps: ... x rows x columns of strengths, if the layer has a grid.
        tokens: ... x marks x 2, if it has tokens: the position and strength of the strongest.
    """

    samples: Array
    scores: Array
    maps: Array | None = None
    tokens: Array | None = None


def strongest(context: Context, encoder: Encoder) -> Steps[Strongest | None]:
    """Rides along with the metrics' pass over the data, and asks for no sample of its own.

    A concept's samples come from different groups. Those on which a concept with positions is 0 throughout do not
    count, so a dead one has none.
    """
    groups = context.data.groups
    if groups is not None:  # they may be texts, and a device takes only numbers
        groups = np.unique(groups, return_inverse=True)[1]

    def update(batch: Batch) -> dict[str, Best]:
        scores, payloads = scores_and_marks(batch, encoder)
        own_groups = None if groups is None else groups[batch.samples]
        return {"best": Best(scores, payloads, SAMPLES_SHOWN, groups=own_groups)}

    state = yield Pass(context.data, update, encoder.needs, only=np.empty(0, np.int64))
    if not state:
        return None
    samples, scores, payloads = (array.swapaxes(0, 1) for array in state["best"])
    samples = _without_copies(samples, context)
    if _has_maps(encoder):
        return Strongest(samples, scores, maps=payloads)
    return Strongest(samples, scores, tokens=payloads if payloads.ndim == 4 else None)


def scores_and_marks(batch: Batch, encoder: Encoder) -> tuple[Tensor, Responses]:
    """What samples are ranked by; and from pairs of rows and concepts to their small maps or strongest tokens."""
    features = batch.features(encoder.layer)
    scores, responses_of = _sparse(batch, encoder) if encoder.coder.is_sparse else _dense(batch, encoder)

    def marks(rows: Tensor, concepts: Tensor) -> Tensor:
        if _has_maps(encoder):
            maps = responses_of(rows, concepts)[:, features.prefix :].unflatten(1, features.grid or ())
            return _small_maps(maps, _longest_side(encoder.count))
        if encoder.layer.is_padded and features.mask is not None:
            return _strongest_tokens(responses_of(rows, concepts), features.mask[rows])
        return scores.new_empty(len(rows), 0)

    return scores, marks


def _has_maps(encoder: Encoder) -> bool:
    return not encoder.layer.is_padded and encoder.layer.grid not in (None, (1, 1))


def _dense(batch: Batch, encoder: Encoder) -> tuple[Tensor, Responses]:
    """What the samples are ranked by, as rows x concepts; and a way to their responses."""
    responses = encoder.responses(batch)
    values = responses.values
    # A mean over tokens would favour the shortest texts.
    scores = responses.pooled("max") if encoder.layer.is_padded else encoder.scores(batch)
    if values.shape[1] > 1 and (scores == 0).any():
        is_silent = (scores == 0) & (values.amin(1) == 0)
        scores = scores.masked_fill(is_silent, -torch.inf)
    return scores, lambda rows, concepts: values[rows, :, concepts]


def _sparse(batch: Batch, encoder: Encoder) -> tuple[Tensor, Responses]:
    """The same from sparse codes, of which only the winners' are ever made dense."""
    features = batch.features(encoder.layer)
    size, length = features.values.shape[:2]
    codes = encoder.sparse_codes(batch)
    active_rows, positions = features.is_valid.nonzero()[codes.rows].T
    pairs = active_rows * encoder.count + codes.concepts
    scores = codes.values.new_full((size * encoder.count,), -torch.inf)
    scores = scores.scatter_reduce_(0, pairs, codes.values, "amax").view(size, encoder.count)
    if not encoder.layer.is_padded:
        scores = encoder.scores(batch).masked_fill(scores.isinf(), -torch.inf)

    def responses_of(rows: Tensor, concepts: Tensor) -> Tensor:
        wanted, order = (rows * encoder.count + concepts).sort()
        is_wanted = torch.isin(pairs, wanted)
        winners = order[torch.searchsorted(wanted, pairs[is_wanted])]
        responses = codes.values.new_zeros(len(rows), length)
        return responses.index_put_((winners, positions[is_wanted]), codes.values[is_wanted])

    return scores, responses_of


def _longest_side(concepts: int) -> int:
    """The more concepts, the coarser their maps, so that all of them together stay small."""
    if concepts <= 512:
        return 32
    return 16 if concepts <= 8192 else 8


def _small_maps(maps: Tensor, side: int) -> Tensor:
    size = (min(maps.shape[1], side), min(maps.shape[2], side))
    if size != maps.shape[1:]:
        maps = nn.functional.adaptive_max_pool2d(maps[:, None], size)[:, 0]
    values = maps.flatten(1)
    return _strengths(values, values.amin(1), values.amax(1)).to(torch.uint8).reshape(-1, *size)


def _strongest_tokens(responses: Tensor, is_counted: Tensor) -> Tensor:
    lowest = responses.masked_fill(~is_counted, torch.inf).amin(1)
    responses = responses.masked_fill(~is_counted, -torch.inf)
    highest = responses.amax(1)
    # A response that is equally high throughout, as in a text of one word, is marked throughout.
    lowest = torch.where(lowest == highest, lowest.clamp(max=0), lowest)
    strengths = _strengths(responses, lowest, highest)
    strengths = nn.functional.pad(strengths, (0, _TOKENS_MARKED))
    strengths, positions = strengths.sort(dim=1, descending=True, stable=True)
    marks = torch.stack([positions * (strengths > 0), strengths.long()], dim=2)
    return marks[:, :_TOKENS_MARKED].int()


def _strengths(values: Tensor, lowest: Tensor, highest: Tensor) -> Tensor:
    """0 throughout a row whose values are all equal."""
    shares = (values - lowest[:, None]) / (highest - lowest)[:, None]
    return (shares.nan_to_num(0, 0, 0).clamp(0, 1) * _FULL_STRENGTH).round()


def _without_copies(samples: Array, context: Context) -> Array:
    """Of samples with the same content, a concept keeps the first."""
    digests = context.digests(context.data)
    originals = np.append(np.arange(len(context.data)), -1)
    first_with: dict[bytes, int] = {}
    for sample in np.intersect1d(samples, list(digests)).tolist():
        originals[sample] = first_with.setdefault(digests[sample], sample)
    contents = originals[samples]
    repeats_earlier = np.tril(contents[:, :, None] == contents[:, None, :], -1).any(axis=2)
    return np.where(repeats_earlier, -1, samples)
