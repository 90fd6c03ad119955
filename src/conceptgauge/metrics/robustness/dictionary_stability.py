"""Whether training from another seed finds the same concepts (after Paulo and Belrose 2025)."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, ClassVar

import torch
from pydantic import Field, InstanceOf, PositiveInt
from torch import Tensor

from conceptgauge.core import (
    Bootstrap,
    Chance,
    Concepts,
    ConceptSet,
    Context,
    Curves,
    Encoder,
    InputError,
    Metric,
    Outcome,
    Resamples,
    Sampling,
    Score,
    Steps,
    exact,
    table_of,
    together,
)
from conceptgauge.metrics.shared.directions import MOST_MATCHED, check_directions, nearest, reaches, unit_directions
from conceptgauge.protocol.chance.rotations import random_rotation
from conceptgauge.utilities.options import ONE_OR_MORE

_FEWEST_FOR_AN_INTERVAL = 3
_SMALL_DICTIONARY = 512
_DRAWS_IF_SMALL = 20
_DRAWS_IF_LARGE = 5


class DictionaryStability(Metric):
    """How alike the concepts' directions are to those of dictionaries from other seeds.

    The directions are matched one to one, for the largest sum of cosines. `matched_cosine` is the pairs' mean, and
    `shared_share` the share at or above `threshold`. Above 8,192 concepts each takes its nearest neighbour instead,
    which gives an upper bound. The interval resamples the other dictionaries, given three or more. Chance is the others
    randomly rotated.

    Examples:
        >>> case = cg.testing.toy_case(concepts=cg.Directions("bottleneck", vectors=[[1, 0, 0], [1, 0, 0]]))
        >>> other = cg.Directions("bottleneck", vectors=[[1, 0, 0], [0, 1, 0]])
        >>> case.evaluate(cg.DictionaryStability(others=[other]))["dictionary_stability"]["matched_cosine"].value
        0.5
    """

    name: ClassVar[str] = "dictionary_stability"
    dimension: ClassVar[int] = 6

    others: Annotated[Sequence[InstanceOf[Concepts] | Path | str], ONE_OR_MORE] = ()
    """The dictionaries from other seeds: concept sets, or paths that are read as the set's own `path` is. Default:
    the set is fitted again, from other seeds and on resampled fit data."""
    refits: PositiveInt = 3
    """Without `others`: how many times."""
    threshold: Annotated[float, Field(gt=0, le=1)] = 0.7
    """The cosine from which a concept counts as found again."""

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        check_directions(self.name, concept_set)
        if not self.others and concept_set.known is not None:
            raise InputError(
                f"{self.name} cannot fit {concept_set} again. Give dictionaries from other seeds as its `others`."
            )
        for other in self._other_sets(context, concept_set):
            check_directions(self.name, other)
            if (other.count, other.layer.channels) != (concept_set.count, concept_set.layer.channels):
                raise InputError(
                    f"{self.name}: {concept_set} has {concept_set.count} concepts of width "
                    f"{concept_set.layer.channels}, but {other} has {other.count} of width {other.layer.channels}. "
                    "Other seeds give the same sizes."
                )

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        fits = [other.fitted() for other in self._other_sets(context, encoder.concept_set)]
        if not fits:
            fits = [encoder.concept_set.fitted(draw) for draw in range(1, self.refits + 1)]
        others = yield from together(fits)
        rows, names = unit_directions(self.name, encoder)

        def cosines_with(other: Encoder, draw: int | None = None) -> Tensor:
            other_rows, _ = unit_directions(self.name, other)
            if len(rows) == 0 or len(other_rows) == 0:
                raise InputError(f"{self.name}: every direction of a dictionary at {encoder.layer} is zero.")
            if draw is not None:
                other_rows = other_rows @ random_rotation(context, encoder.layer, draw)
            return matched_cosines(rows, other_rows, is_signless=encoder.coder.is_signless)

        cosines = torch.stack([cosines_with(other) for other in others])
        # A draw is of one other dictionary. A mean over several varies no more, and far less only if they differ.
        draws = _DRAWS_IF_SMALL if len(rows) <= _SMALL_DICTIONARY else _DRAWS_IF_LARGE
        by_chance = torch.stack([cosines_with(others[draw % len(others)], draw) for draw in range(draws)])
        is_bound = encoder.count > MOST_MATCHED
        partner = "nearest neighbour" if is_bound else "partner"
        by_other = {"matched_cosine": cosines.mean(1), "shared_share": self._share(cosines)}
        resamples = Resamples(Bootstrap(len(others), context.random.seed, label="dictionaries"), context.device)
        score = partial(
            Score,
            sampling=resamples.among() if len(others) >= _FEWEST_FOR_AN_INTERVAL else Sampling.exact(len(others)),
            better="higher",
            no_interval=f"There is no interval: it needs {_FEWEST_FOR_AN_INTERVAL} other dictionaries.",
        )
        mean = score(
            "matched_cosine",
            resamples.means(by_other["matched_cosine"]),
            chance=Chance.from_draws(by_chance.mean(1)),
            bounds=(-1, 1),
            meaning=f"A concept's cosine with its {partner} in a dictionary from another seed, on average.",
        )
        share = score(
            "shared_share",
            resamples.means(by_other["shared_share"]),
            chance=Chance.from_draws(self._share(by_chance)),
            bounds=(0, 1),
            meaning=f"The share of concepts whose {partner} from another seed has a cosine of at least "
            f"{self.threshold:g}.",
        )
        warnings = []
        if is_bound:
            warnings.append(
                f"Above {MOST_MATCHED:,} concepts each takes its nearest neighbour, which several may share, "
                "so the scores are an upper bound on those of a one-to-one matching."
            )
        chart = Curves(
            table="concepts", x=None, y="cosine", x_axis="concepts, by rank", y_axis=f"cosine with its {partner}"
        )
        return Outcome(
            title="Stability of the dictionary",
            scores=[mean, share],
            columns={"other": range(1, len(others) + 1), **by_other},
            extra_tables={
                "concepts": table_of({"concept": names, "cosine": cosines.mean(0), "baseline": by_chance[0]})
            },
            charts=[chart],
            rank_by={"concepts": "cosine"},
            warnings=warnings,
            conventions={
                "matching": "nearest neighbours, an upper bound" if is_bound else "one to one",
                "cosine": "absolute" if encoder.coder.is_signless else "signed",
                "threshold": self.threshold,
                "others": "given" if self.others else "refits",
                "baseline": "the others randomly rotated",
            },
        )

    def _share(self, cosines: Tensor) -> Tensor:
        return exact(reaches(cosines, self.threshold)).mean(1)

    def _other_sets(self, context: Context, concept_set: ConceptSet) -> list[ConceptSet]:
        def open_all() -> list[ConceptSet]:
            sets = []
            for number, other in enumerate(self.others, start=1):
                concepts = other if isinstance(other, Concepts) else self._at_path(concept_set, other)
                sets.append(ConceptSet(f"other {number}", concepts, context))
            return sets

        return context.work.remembered(("other dictionaries", id(self), concept_set), open_all)

    def _at_path(self, concept_set: ConceptSet, path: Path | str) -> Concepts:
        concepts = concept_set.concepts
        if "path" not in type(concepts).model_fields:
            raise InputError(
                f"{self.name}: {concept_set} is not read from a path, so give its `others` as concept sets."
            )
        options = {name: getattr(concepts, name) for name in concepts.model_fields_set - {"vectors", "revision"}}
        options["path"] = path
        return type(concepts)(**options)


def matched_cosines(rows: Tensor, others: Tensor, *, is_signless: bool) -> Tensor:
    """Each unit row's cosine with its partner, where the pairs have the largest sum. A row without one has 0."""
    from scipy.optimize import linear_sum_assignment  # slow to import

    if max(len(rows), len(others)) > MOST_MATCHED:
        return nearest(rows, others, is_signless=is_signless)[0]
    cosines = rows @ others.T
    if is_signless:
        cosines.abs_()
    own, partners = linear_sum_assignment(cosines.cpu().numpy(), maximize=True)
    matched = rows.new_zeros(len(rows))
    matched[own] = cosines[own, partners]
    return exact(matched).clamp(-1, 1)
