"""How many concepts point the same way as another."""

import math
from dataclasses import replace
from functools import partial
from typing import Annotated, ClassVar

import numpy as np
import torch
from pydantic import Field
from scipy import special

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
    exact,
    table_of,
)
from conceptgauge.errors import count_of
from conceptgauge.metrics.shared.directions import check_directions, nearest, reaches, unit_directions

_QUANTILES = 20_000


class Duplicates(Metric):
    """The share of concepts whose direction has a cosine of at least `threshold` with another's.

    `nearest_cosine` is the mean of each one's largest signed cosine. Dead latents count, and zero rows do not. No data
    is sampled, so there is no interval. Chance is as many Gaussian directions. Vectors without a negative entry, such
    as NMF's, are bound to lie closer together than those, so their `nearest_cosine` gets no verdict.

    Examples:
        >>> vectors = torch.tensor([[1, 0, 0], [2, 0, 0], [0, 1, 0], [-1, 0, 0]])
        >>> case = cg.testing.toy_case(concepts=cg.Directions("bottleneck", vectors=vectors))
        >>> case.evaluate(cg.Duplicates())["duplicates"]["duplicate_share"].value
        0.5
    """

    name: ClassVar[str] = "duplicates"
    dimension: ClassVar[int] = 3

    threshold: Annotated[float, Field(gt=0, le=1)] = 0.9
    """The cosine from which two concepts are duplicates."""

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        check_directions(self.name, concept_set)

    def measure_set(self, context: Context, encoder: Encoder) -> Outcome:
        rows, names = unit_directions(self.name, encoder)
        count, channels = rows.shape
        cosines = exact(rows.new_full((count,), torch.nan))
        neighbours = torch.arange(count)
        if count > 1:
            cosines, neighbours = nearest(rows, None)
        duplicates = int(reaches(cosines, self.threshold).sum())
        score = partial(
            Score,
            sampling=Sampling.exact(count),
            better="lower",
            undefined="There are fewer than two concepts with a direction.",
            no_interval="There is no interval, since no data is sampled.",
        )
        share = score(
            "duplicate_share",
            duplicates / count if count > 1 else math.nan,
            chance=_chance_of_share(count, channels, self.threshold, duplicates),
            meaning=f"The share of concepts that have a cosine of at least {self.threshold:g} with another.",
        )
        mean = score(
            "nearest_cosine",
            cosines.mean(),
            chance=replace(_chance_of_mean(count, channels), is_tested=bool((rows < 0).any())),
            meaning="A concept's cosine with the most similar other one, on average.",
        )
        by_concept = {"concept": names, "nearest": [names[row] for row in neighbours.tolist()], "cosine": cosines}
        warnings = []
        if count < encoder.count:
            warnings.append(f"Left out {count_of(encoder.count - count, 'concept')} whose direction is zero.")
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
            conventions={"threshold": self.threshold, "cosine": "signed", "baseline": "as many Gaussian directions"},
        )


def _chance_of_mean(count: int, channels: int) -> Chance:
    """From evenly spaced quantiles of a Gaussian direction's largest cosine with `count` - 1 others.

    For one other direction, (1 - cosine) / 2 has the distribution Beta((channels - 1) / 2, (channels - 1) / 2).
    """
    if min(count, channels) < 2:
        return Chance(level=np.nan)
    levels = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    tail_of_one = -np.expm1(np.log(levels) / (count - 1))
    cosines = 1 - 2 * special.betaincinv((channels - 1) / 2, (channels - 1) / 2, tail_of_one)
    # Two directions are often each other's nearest and then share one cosine, so they count as half as many.
    return Chance.around(cosines.mean(), cosines.std() / math.sqrt(count / 2), bounds=(-1, 1))


def _chance_of_share(count: int, channels: int, threshold: float, duplicates: int) -> Chance:
    """Duplicates come in pairs, whose number is about binomial."""
    from scipy.stats import binom  # slow to import

    if min(count, channels) < 2:
        return Chance(level=np.nan)
    of_one = special.betainc((channels - 1) / 2, (channels - 1) / 2, (1 - threshold) / 2)
    level = float(-np.expm1((count - 1) * np.log1p(-of_one)))
    pairs = binom(count // 2, max(level, 1e-100))
    low, high = pairs.ppf([0.025, 0.975]) / (count // 2)
    tail = min(pairs.cdf(math.ceil(duplicates / 2)), pairs.sf(duplicates // 2 - 1))
    chance = Chance(level=level, low=min(low, level), high=max(high, level), bounds=(0, 1))
    return chance.tested_by(duplicates / count - level, min(2 * float(tail), 1))
