"""Whether training from another seed finds the same concepts (after Paulo and Belrose 2025)."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, ClassVar

import numpy as np
import pandas as pd
from pydantic import Field, InstanceOf, PositiveInt

from conceptgauge.core import (
    Chance,
    Concepts,
    ConceptSet,
    Context,
    Curves,
    Encoder,
    InputError,
    Metric,
    Outcome,
    Result,
    Steps,
    together,
)
from conceptgauge.metrics.shared.directions import (
    MOST_MATCHED,
    check_directions,
    matched_cosines,
    reaches,
    unit_directions,
)
from conceptgauge.metrics.shared.exact import without_interval
from conceptgauge.protocol.chance import random_rotation
from conceptgauge.scores.bootstrap import Bootstrap
from conceptgauge.utilities.arrays import Array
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

    def measure_run(self, context: Context, sets: Sequence[ConceptSet]) -> Steps[dict[str, Outcome]]:
        def measure(concept_set: ConceptSet) -> Steps[Outcome]:
            fits = [other.fitted() for other in self._other_sets(context, concept_set)]
            if not fits:
                fits = [concept_set.fitted(draw) for draw in range(1, self.refits + 1)]
            encoder, *others = yield from together([concept_set.fitted(), *fits])
            return self._outcome(context, encoder, others)

        outcomes = yield from together(map(measure, sets))
        return {concept_set.name: outcome for concept_set, outcome in zip(sets, outcomes, strict=True)}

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

    def _outcome(self, context: Context, encoder: Encoder, others: Sequence[Encoder]) -> Outcome:
        rows, concepts = unit_directions(self.name, encoder)

        def cosines_with(other: Encoder, draw: int | None = None) -> Array:
            other_rows, _ = unit_directions(self.name, other)
            if len(rows) == 0 or len(other_rows) == 0:
                raise InputError(f"{self.name}: every direction of a dictionary at {encoder.layer} is zero.")
            if draw is not None:
                other_rows = other_rows @ random_rotation(context, encoder.layer, draw)
            return matched_cosines(rows, other_rows, is_signless=encoder.coder.is_signless)

        cosines = np.array([cosines_with(other) for other in others])
        # A draw is of one other dictionary. A mean over several varies no more, and far less only if they differ.
        draws = _DRAWS_IF_SMALL if len(rows) <= _SMALL_DICTIONARY else _DRAWS_IF_LARGE
        by_chance = np.array([cosines_with(others[draw % len(others)], draw) for draw in range(draws)])
        is_shared = reaches(cosines, self.threshold)
        is_bound = encoder.count > MOST_MATCHED
        partner = "nearest neighbour" if is_bound else "partner"
        results = [
            _result(
                context,
                "matched_cosine",
                cosines,
                by_chance,
                (-1, 1),
                f"A concept's cosine with its {partner} in a dictionary from another seed, on average.",
            ),
            _result(
                context,
                "shared_share",
                is_shared,
                reaches(by_chance, self.threshold),
                (0, 1),
                f"The share of concepts whose {partner} from another seed has a cosine of at least {self.threshold:g}.",
            ),
        ]
        warnings = list(encoder.warnings)
        if is_bound:
            warnings.append(
                f"Above {MOST_MATCHED:,} concepts each takes its nearest neighbour, which several may share, "
                "so the scores are an upper bound on those of a one-to-one matching."
            )
        by_concept = {"concept": np.array(encoder.names)[concepts], "cosine": cosines.mean(0), "baseline": by_chance[0]}
        chart = Curves(
            table="concepts", x=None, y="cosine", x_axis="concepts, by rank", y_axis=f"cosine with its {partner}"
        )
        by_other = {
            "other": np.arange(1, len(others) + 1),
            "matched_cosine": cosines.mean(1),
            "shared_share": is_shared.mean(1),
        }
        return Outcome(
            title="Stability of the dictionary",
            results=results,
            table=pd.DataFrame(by_other),
            extra_tables={"concepts": pd.DataFrame(by_concept)},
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


def _result(
    context: Context, score: str, values: Array, by_chance: Array, bounds: tuple[float, float], meaning: str
) -> Result:
    """`values` is other dictionaries x concepts, and `by_chance` is draws x concepts."""
    chance = Chance.from_draws(by_chance.mean(1), bounds=bounds)
    if len(values) < _FEWEST_FOR_AN_INTERVAL:
        reason = f"There is no interval: it needs {_FEWEST_FOR_AN_INTERVAL} other dictionaries."
        return without_interval(
            score,
            float(values.mean()),
            len(values),
            chance,
            better="higher",
            meaning=meaning,
            reason=reason,
            undefined="",
        )
    bootstrap = Bootstrap(len(values), context.random.seed, label="dictionaries")
    return Result.of(
        score, bootstrap.mean(values.mean(1), bounds=bounds), baseline=chance, better="higher", meaning=meaning
    )
