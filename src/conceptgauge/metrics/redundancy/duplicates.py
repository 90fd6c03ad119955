"""How many concepts point the same way as another."""

import math
from dataclasses import replace
from typing import Annotated, ClassVar

import numpy as np
import pandas as pd
from pydantic import Field
from scipy import special

from conceptgauge.core import Chance, ConceptSet, Context, Curves, Encoder, Metric, Outcome
from conceptgauge.errors import count_of
from conceptgauge.metrics.shared.directions import check_directions, nearest, reaches, unit_directions
from conceptgauge.metrics.shared.exact import without_interval
from conceptgauge.utilities.arrays import Array, defined_mean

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
        rows, concepts = unit_directions(self.name, encoder)
        count, channels = rows.shape
        cosines = np.full(count, np.nan)
        neighbours = np.arange(count)
        if count > 1:
            cosines, neighbours = nearest(rows, None)
        duplicates = int(reaches(cosines, self.threshold).sum())
        values = {
            "duplicate_share": duplicates / count if count > 1 else np.nan,
            "nearest_cosine": float(defined_mean(cosines)),
        }
        chances = {
            "duplicate_share": _chance_of_share(count, channels, self.threshold, duplicates),
            "nearest_cosine": _chance_of_mean(count, channels),
        }
        if count > 1 and bool((rows >= 0).all()):
            chances["nearest_cosine"] = replace(chances["nearest_cosine"], is_tested=False)
        meanings = {
            "duplicate_share": f"The share of concepts that have a cosine of at least {self.threshold:g} with another.",
            "nearest_cosine": "A concept's cosine with the most similar other one, on average.",
        }
        results = []
        for score, value in values.items():
            result = without_interval(
                score,
                value,
                count,
                chances[score],
                better="lower",
                meaning=meanings[score],
                reason="There is no interval, since no data is sampled.",
                undefined="There are fewer than two concepts with a direction.",
            )
            results.append(result)
        names = np.array(encoder.names)[concepts]
        warnings = []
        if count < encoder.count:
            warnings.append(f"Left out {count_of(encoder.count - count, 'concept')} whose direction is zero.")
        chart = Curves(
            table="nearest", x=None, y="cosine", x_axis="concepts, by rank", y_axis="cosine with the nearest other"
        )
        return Outcome(
            title="Duplicates",
            results=results,
            table=pd.DataFrame([values]),
            extra_tables={"nearest": pd.DataFrame({"concept": names, "nearest": names[neighbours], "cosine": cosines})},
            charts=[chart] if count > 1 else [],
            rank_by={"nearest": "cosine"},
            warnings=warnings,
            conventions={"threshold": self.threshold, "cosine": "signed", "baseline": "as many Gaussian directions"},
        )


def _nearest_by_chance(count: int, channels: int) -> Array:
    """Evenly spaced quantiles of a Gaussian direction's largest cosine with `count` - 1 others.

    For one other direction, (1 - cosine) / 2 has the distribution Beta((channels - 1) / 2, (channels - 1) / 2).
    """
    levels = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    tail_of_one = -np.expm1(np.log(levels) / (count - 1))
    return np.asarray(1 - 2 * special.betaincinv((channels - 1) / 2, (channels - 1) / 2, tail_of_one))


def _chance_of_mean(count: int, channels: int) -> Chance:
    if min(count, channels) < 2:
        return Chance(level=np.nan)
    cosines = _nearest_by_chance(count, channels)
    # Two directions are often each other's nearest and then share one cosine, so they count as half as many.
    reach = float(special.ndtri(0.975) * cosines.std() / math.sqrt(count / 2))
    level = float(cosines.mean())
    return Chance(level=level, low=level - reach, high=level + reach, bounds=(-1, 1))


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
