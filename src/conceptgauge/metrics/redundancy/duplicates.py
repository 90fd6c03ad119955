"""How many concepts point the same way as another."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from scipy import special
from torch import Tensor

from conceptgauge.core import (
    Chance,
    ConceptSet,
    Context,
    Curves,
    Encoder,
    Metric,
    Outcome,
    Sampling,
    Score,
    Steps,
    exact,
    table_of,
    together,
)
from conceptgauge.errors import count_of
from conceptgauge.metrics.shared.directions import (
    check_directions,
    leaning_directions,
    nearest,
    reaches,
    unit_directions,
)
from conceptgauge.protocol.chance.directions import chance_name
from conceptgauge.protocol.chance.spread import layer_spread
from conceptgauge.protocol.positions import Positions

_QUANTILES = 20_000
_COSINES_OF_CHANCE = 2000
_FEWEST_DRAWS, _MOST_DRAWS = 5, 200


class Duplicates(Metric):
    """The share of concepts whose direction has a cosine of at least `threshold` with another's.

    `nearest_cosine` is the mean of each one's largest signed cosine. Dead latents count, and zero rows do not. A
    layer's own units are compared by the correlation of their activations, and clusters as seen from the layer's mean.
    There is no interval. Chance is as many Gaussian directions, and its band reaches up to those that have the layer's
    covariance. Units, and vectors without a negative entry, are like neither, so their `nearest_cosine` has no verdict.

    Examples:
        >>> vectors = torch.tensor([[1, 0, 0], [2, 0, 0], [0, 1, 0], [-1, 0, 0]])
        >>> case = cg.testing.toy_case(concepts=cg.Directions("bottleneck", vectors=vectors))
        >>> case.evaluate(cg.Duplicates())["duplicates"]["duplicate_share"].value
        0.5
    """

    name: ClassVar[str] = "duplicates"
    dimension: ClassVar[int] = 3
    depends_on: ClassVar = {"concept_sign": "The cosine is signed, so opposite directions are not duplicates."}

    threshold: Annotated[float, Field(gt=0, le=1)] = 0.9
    """The cosine from which two concepts are duplicates."""

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        check_directions(self.name, concept_set)

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        encoder = encoder.written
        positions = Positions(context, encoder.layer)
        are_units = encoder.coder.is_identity
        if are_units:
            cosines, neighbours, names = yield from _most_correlated(positions, encoder)
            leaning, has_signs = None, False
        else:
            parts: list[Steps[Any]] = [
                unit_directions(self.name, positions, encoder),
                leaning_directions(positions, encoder),
            ]
            (rows, names), draw = yield from together(parts)
            cosines, neighbours = exact(rows.new_full((len(rows),), torch.nan)), torch.arange(len(rows))
            leaning, has_signs = None, bool((rows < 0).any())
            if len(rows) > 1:
                cosines, neighbours = nearest(rows, None)
                leaning = _nearest_by_chance(draw, len(rows))
        count, channels = len(names), encoder.layer.channels
        duplicates = int(reaches(cosines, self.threshold).sum())
        score = partial(
            Score,
            sampling=Sampling.exact(count),
            better="lower",
            undefined="There are fewer than two concepts with a direction.",
            no_interval="There is no interval, since the concepts are not a sample.",
        )
        of_share = _chance_of_share(count, channels, self.threshold, duplicates, leaning)
        of_mean = replace(_chance_of_mean(count, channels, leaning), is_tested=has_signs)
        if encoder.meaningless is not None and leaning is not None:
            level = float(exact(reaches(leaning, self.threshold)).mean())
            of_share = replace(of_share, level=level, high=max(of_share.high, level))
            of_mean = Chance.from_draws(leaning.mean(1))
        share = score(
            "duplicate_share",
            duplicates / count if count > 1 else math.nan,
            chance=of_share,
            bounds=(0, 1),
            meaning=f"The share of concepts that have a cosine of at least {self.threshold:g} with another.",
        )
        mean = score(
            "nearest_cosine",
            cosines.mean(),
            chance=of_mean,
            meaning="A concept's cosine with the most similar other one, on average.",
        )
        by_concept = {"concept": names, "nearest": [names[row] for row in neighbours.tolist()], "cosine": cosines}
        warnings = []
        if count < encoder.count:
            what = "activation is constant" if are_units else "direction is zero"
            warnings.append(f"Left out {count_of(encoder.count - count, 'concept')} whose {what}.")
        chart = Curves(
            table="nearest", x=None, y="cosine", x_axis="concepts, by rank", y_axis="cosine with the nearest other"
        )
        return Outcome(
            title="Duplicates",
            scores=[share, mean],
            columns={share.name: share.value, mean.name: mean.value},
            extra_tables={"nearest": table_of(by_concept)},
            charts=[chart] if count > 1 else [],
            rank_by={"nearest": "cosine"},
            warnings=warnings,
            conventions={
                "threshold": self.threshold,
                "cosine": "the activations' correlation" if are_units else "signed",
                "baseline": chance_name(encoder, "as many Gaussian directions"),
            },
        )


def _most_correlated(positions: Positions, encoder: Encoder) -> Steps[tuple[Tensor, Tensor, list[str]]]:
    """For each channel that varies: its highest correlation with another, which that is, and its name."""
    spread = yield from layer_spread(positions)
    deviations = spread.covariance.diagonal().sqrt()
    varies = deviations > 1e-6 * spread.mean.abs()
    names = list(compress(encoder.names, varies.tolist()))
    deviations = deviations[varies]
    if len(names) < 2:
        return deviations * torch.nan, torch.arange(len(names)), names
    correlations = spread.covariance[varies][:, varies] / deviations / deviations[:, None]
    highest, neighbours = correlations.clamp(-1, 1).fill_diagonal_(-torch.inf).max(1)
    return highest, neighbours, names


def _nearest_by_chance(draw: Callable[[int, object], Tensor], count: int) -> Tensor:
    """draws x some of `count` meaningless directions: each one's largest cosine with another."""
    draws = min(max(_COSINES_OF_CHANCE // count, _FEWEST_DRAWS), _MOST_DRAWS)
    first = _COSINES_OF_CHANCE // _FEWEST_DRAWS
    return torch.stack([nearest(draw(count, number), None, first=first)[0] for number in range(draws)])


def _chance_of_mean(count: int, channels: int, leaning: Tensor | None) -> Chance:
    """From evenly spaced quantiles of a Gaussian direction's largest cosine with `count` - 1 others.

    For one other direction, (1 - cosine) / 2 has the distribution Beta((channels - 1) / 2, (channels - 1) / 2).
    """
    if min(count, channels) < 2:
        return Chance(level=np.nan)
    levels = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    tail_of_one = -np.expm1(np.log(levels) / (count - 1))
    cosines = 1 - 2 * special.betaincinv((channels - 1) / 2, (channels - 1) / 2, tail_of_one)
    # Two directions are often each other's nearest and then share one cosine, so they count as half as many.
    chance = Chance.around(cosines.mean(), cosines.std() / math.sqrt(count / 2), bounds=(-1, 1))
    if leaning is None:
        return chance
    return replace(chance, high=max(chance.high, Chance.from_draws(leaning.mean(1)).high))


def _chance_of_share(count: int, channels: int, threshold: float, duplicates: int, leaning: Tensor | None) -> Chance:
    """Duplicates come in pairs, whose number is about binomial."""
    if min(count, channels) < 2:
        return Chance(level=np.nan)
    of_one = special.betainc((channels - 1) / 2, (channels - 1) / 2, (1 - threshold) / 2)
    level = float(-np.expm1((count - 1) * np.log1p(-of_one)))
    leaning_level = 0 if leaning is None else float(exact(reaches(leaning, threshold)).mean())
    pairs = count // 2
    highest_level = max(level, leaning_level)
    at_most = special.bdtr(np.arange(pairs + 1), pairs, [[level], [highest_level]])
    low, high = (at_most < [[0.025], [0.975]]).sum(1) / pairs
    as_many = special.bdtrc(duplicates // 2 - 1, pairs, highest_level)
    tail = min(at_most[0, min(math.ceil(duplicates / 2), pairs)], as_many)
    # It looks for a fault, so it is no flaw of the score that chance has no duplicates either.
    chance = Chance(level=level, low=min(low, level), high=max(high, level), bounds=(0, 1), best=math.nan)
    return chance.tested_by(duplicates / count - level, min(2 * float(tail), 1))
