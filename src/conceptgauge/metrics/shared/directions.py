"""A dictionary's directions, and the cosines between them, worked out in blocks."""

import math
from collections.abc import Callable
from itertools import compress
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from conceptgauge.core import ConceptSet, Encoder, InputError, LinearDecoder, Steps, exact, ratio, together
from conceptgauge.protocol.chance.directions import own_chance
from conceptgauge.protocol.chance.spread import Spread, layer_spread
from conceptgauge.protocol.positions import Positions

_COSINES_AT_ONCE = 2**24
MOST_MATCHED = 8192
"""One-to-one matching needs all cosines at once, so larger dictionaries get nearest neighbours."""


def check_directions(user: str, concept_set: ConceptSet) -> None:
    """Refuse, in the name of `user`, concepts that have no directions."""
    if concept_set.known is not None and concept_set.known.coder.directions is None:
        _linear_decoder_rows(user, concept_set.known, 2)


def direction_rows(user: str, encoder: Encoder) -> Tensor:
    """concepts x channels: the rows of the decoder, or else the concepts' vectors."""
    decoder = encoder.coder.decoder
    rows = decoder.basis if isinstance(decoder, LinearDecoder) else encoder.coder.directions
    if rows is None:
        return _linear_decoder_rows(user, encoder, encoder.count)
    return rows


def unit_directions(user: str, positions: Positions, encoder: Encoder) -> Steps[tuple[Tensor, list[str]]]:
    """The concepts' directions that are not zero, at length 1, and the names of those concepts."""
    rows = direction_rows(user, encoder)
    if isinstance(encoder.coder.decoder, LinearDecoder) and not encoder.coder.is_sparse:
        rows = yield from centred_if_clusters(positions, encoder, rows)
    lengths = rows.norm(dim=1, keepdim=True)
    is_kept = lengths[:, 0] > 0
    return rows[is_kept].div_(lengths[is_kept]), list(compress(encoder.names, is_kept.tolist()))


def centred_if_clusters(positions: Positions, encoder: Encoder, rows: Tensor) -> Steps[Tensor]:
    """Where each position is coded by one concept with a fixed code, the rows are points, seen from their mean."""
    activity = yield from positions.activity(encoder)
    is_fixed = torch.allclose(activity.means.square(), activity.mean_squares * activity.rates, rtol=1e-5, atol=0)
    if not is_fixed or abs(float(activity.rates.sum()) - 1) > 1e-5 or activity.rates.max() == 1:
        return rows
    points = exact(rows) * ratio(activity.means, activity.rates).nan_to_num(1)[:, None]
    return (points - activity.rates @ points).to(rows.dtype)


def leaning_directions(positions: Positions, encoder: Encoder) -> Steps[Callable[[int, object], Tensor]]:
    """From a count and a label to meaningless directions at length 1, which lean as the layer's activations do.

    Few positions look less round than the layer is, so the covariance is first shrunk by as much.
    An encoder's own `meaningless` pool takes their place.
    """
    context, layer = positions.context, positions.layer
    if encoder.meaningless is not None:
        return lambda count, label: normalize(own_chance(context, encoder, count, label).vectors)
    parts: list[Steps[Any]] = [layer_spread(positions), positions.averages("count", lambda _: {})]
    spread, counted = yield from together(parts)

    def root() -> Tensor:
        shares = (spread.covariance / spread.covariance.trace()).nan_to_num()
        round_shares = torch.full_like(shares[0], 1 / layer.channels).diag()
        excess = float((shares - round_shares).square().sum())
        by_luck = 1 / max(int(counted["count"]) - 1, 1)
        kept = math.sqrt(1 - by_luck / max(excess, by_luck))
        return Spread(spread.mean, round_shares.lerp(shares, kept)).root.to(layer.dtype)

    def draw(count: int, label: object) -> Tensor:
        generator = context.random.torch("leaning directions", label)
        weights = torch.randn(count, layer.channels, generator=generator, dtype=layer.dtype).to(layer.device)
        return normalize(weights @ context.work.remembered(("shrunk spread", positions), root))

    return draw


def _linear_decoder_rows(user: str, encoder: Encoder, count: int) -> Tensor:
    """What each of the first `count` concepts adds to the reconstruction."""
    rows = encoder.decoded_rows(torch.arange(min(count, encoder.count), device=encoder.layer.device))
    if rows is None:
        raise InputError(
            f"{user} needs a direction for each concept, and those at {encoder.layer} have no vectors "
            "or linear decoder."
        )
    return rows


def nearest(
    rows: Tensor, others: Tensor | None, *, is_signless: bool = False, first: int | None = None
) -> tuple[Tensor, Tensor]:
    """For each unit row, or the `first` few, the largest cosine with one of `others`, and which.

    With None, among the other rows.
    """
    candidates = rows if others is None else others
    cosines = []
    neighbours = []
    for block in torch.arange(len(rows), device=rows.device)[:first].split(max(_COSINES_AT_ONCE // len(candidates), 1)):
        products = rows[block] @ candidates.T
        if is_signless:
            products.abs_()
        if others is None:
            products[torch.arange(len(block), device=rows.device), block] = -torch.inf
        largest, places = products.max(1)
        cosines.append(largest)
        neighbours.append(places)
    return exact(torch.cat(cosines)).clamp(-1, 1), torch.cat(neighbours)


def reaches(cosines: Tensor, threshold: float) -> Tensor:
    """At or above it, give or take float32's rounding: an exact copy must reach a threshold of 1."""
    return cosines >= threshold - 1e-6
