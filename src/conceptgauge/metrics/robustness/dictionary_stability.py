"""Whether training from another seed finds the same concepts (after Paulo and Belrose 2025)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from pydantic import Field, InstanceOf
from torch import Tensor
from torch.nn.functional import normalize
from torch.nn.utils.rnn import pad_sequence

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
from conceptgauge.engine.passes import as_steps
from conceptgauge.engine.randomness import Randomness
from conceptgauge.metrics.shared.directions import (
    MOST_MATCHED,
    check_directions,
    leaning_directions,
    nearest,
    reaches,
    unit_directions,
)
from conceptgauge.protocol.chance.directions import chance_name, own_chance
from conceptgauge.protocol.positions import Positions
from conceptgauge.scores.verdicts import judge
from conceptgauge.utilities import seeds
from conceptgauge.utilities.arrays import Array
from conceptgauge.utilities.options import ONE_OR_MORE
from conceptgauge.utilities.tensors import on_device

_FEWEST_FOR_AN_INTERVAL = 3
_SMALL_DICTIONARY = 512
_DRAWS_IF_SMALL = 20
_DRAWS_IF_LARGE = 5


class DictionaryStability(Metric):
    """How alike the concepts' directions are to those of dictionaries from other seeds.

    The directions are matched one to one, for the largest sum of cosines. `matched_cosine` is the pairs' mean, and
    `shared_share` the share at or above `threshold`. Above 8,192 concepts each takes its nearest neighbour instead,
    which gives an upper bound. The interval resamples the other dictionaries, given three or more. Chance is two sets
    of meaningless directions, which lean as the layer does and lie as close together as the concepts do.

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
    the set is fitted again on two halves of the fit data that share no sample or group, and those fits are compared."""
    refits: Annotated[int, Field(ge=1, le=100)] = 3
    """Without `others`: how many times the fit data is halved."""
    threshold: Annotated[float, Field(gt=0, le=1)] = 0.7
    """The cosine from which a concept counts as found again."""

    @property
    def depends_on(self) -> dict[str, str]:
        if self.others:
            return {
                "concept_sign": "The cosine with the given dictionaries is signed, except for principal components."
            }
        return {}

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
        encoder = encoder.written
        positions = Positions(context, encoder.layer)
        match = partial(_matched, is_signless=encoder.coder.is_signless)

        def directions(fit: Steps[Encoder]) -> Steps[tuple[Tensor, list[str], Encoder]]:
            fitted = (yield from fit).written
            rows, names = yield from unit_directions(self.name, positions, fitted)
            if len(rows) == 0:
                raise InputError(f"{self.name}: every direction of a dictionary at {encoder.layer} is zero.")
            return rows, names, fitted

        fits = [other.fitted() for other in self._other_sets(context, encoder.concept_set)]
        if not fits:
            fits = [_fit_on_half(context, encoder.concept_set, draw) for draw in range(1, 2 * self.refits + 1)]
        parts: list[Steps[Any]] = [leaning_directions(positions, encoder), *map(directions, [as_steps(encoder), *fits])]
        draw, (rows, names, _), *of_others = yield from together(parts)
        others = [other_rows for other_rows, *_ in of_others]
        if self.others:
            pairs = [(rows, other) for other in others]
            cosines = torch.stack([match(*pair)[0] for pair in pairs])
        else:
            # The set itself shares samples with both halves, so it only says which of its concepts a pair stands for.
            pairs = list(zip(others[::2], others[1::2], strict=True))
            cosines = torch.stack([match(first, second)[0][match(rows, first)[1]] for first, second in pairs])
        fitted = [fit for *_, fit in of_others]
        if all(fit.meaningless is not None for fit in (encoder, *fitted)):
            firsts, seconds = ([encoder] * len(fitted), fitted) if self.others else (fitted[::2], fitted[1::2])
            by_chance = [torch.cat([_own_cosines(context, *two) for two in zip(firsts, seconds, strict=True)], dim=1)]
        else:
            by_chance = _cosines_by_chance(context, len(rows), pairs, draw, lambda *pair: match(*pair)[0])
        is_bound = encoder.count > MOST_MATCHED
        partner = "nearest neighbour" if is_bound else "partner"
        by_other = {"matched_cosine": cosines.mean(1), "shared_share": self._share(cosines)}
        resamples = Resamples(Bootstrap(len(pairs), context.random.seed, label="dictionaries"), context.device)
        score = partial(
            Score,
            sampling=resamples.among() if len(pairs) >= _FEWEST_FOR_AN_INTERVAL else Sampling.exact(len(pairs)),
            better="higher",
            no_interval=f"There is no interval: it needs {_FEWEST_FOR_AN_INTERVAL} other dictionaries.",
        )
        mean = score(
            "matched_cosine",
            resamples.means(by_other["matched_cosine"]),
            chance=_highest_chance([kind.mean(1) for kind in by_chance], cosines.mean()),
            bounds=(-1, 1),
            meaning=f"A concept's cosine with its {partner} in a dictionary from another seed, on average.",
        )
        shares_by_chance = [self._share(kind) for kind in by_chance]
        half_a_concept = 0.5 / len(rows)  # the draws may all be 0, and still one concept may match by luck
        share = score(
            "shared_share",
            resamples.means(by_other["shared_share"]),
            chance=_highest_chance(shares_by_chance, by_other["shared_share"].mean(), half_a_concept),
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
            columns={"other": range(1, len(pairs) + 1), **by_other},
            extra_tables={
                "concepts": table_of(
                    {"concept": names, "cosine": cosines.mean(0), "baseline": by_chance[0][0, : len(names)]}
                )
            },
            charts=[chart],
            rank_by={"concepts": "cosine"},
            warnings=warnings,
            conventions={
                "matching": "nearest neighbours, an upper bound" if is_bound else "one to one",
                "cosine": "absolute" if encoder.coder.is_signless else "signed",
                "threshold": self.threshold,
                "others": "given" if self.others else "refits on two halves",
                "baseline": chance_name(encoder, "meaningless directions that lean as the layer does"),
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


@dataclass(frozen=True)
class _Halving(Randomness):
    """Draws 1 and 2 are fitted on the two halves of the samples, draws 3 and 4 on two other halves, and so on."""

    groups: Array | None

    def resampled(self, count: int, *labels: object) -> Array:
        units = np.arange(count)
        if self.groups is not None and len(self.groups) == count and not labels:
            units = np.unique(self.groups, return_inverse=True)[1]
        if units.max() == 0:
            raise InputError("dictionary_stability fits on two halves, and needs two samples or groups to fit on.")
        split, half = divmod(self.draw - 1, 2)
        halves = seeds.generator(self.seed, "halves", split, *labels).permutation(units.max() + 1) % 2
        return np.flatnonzero(halves[units] == half)


def _fit_on_half(context: Context, concept_set: ConceptSet, draw: int) -> Steps[Encoder]:
    halving = context.redrawn(draw)
    groups = None if context.fit_data is None else context.fit_data.groups
    halving.random = _Halving(context.random.seed, draw, context.device, groups)
    return ConceptSet(concept_set.name, concept_set.concepts, halving).fitted(draw)


def _cosines_by_chance(
    context: Context,
    count: int,
    pairs: list[tuple[Tensor, Tensor]],
    draw: Callable[[int, object], Tensor],
    match: Callable[[Tensor, Tensor], Tensor],
) -> list[Tensor]:
    """draws x concepts, for each kind of chance. A draw is of one pair, and a mean over several varies no more."""
    draws = range(_DRAWS_IF_SMALL if count <= _SMALL_DICTIONARY else _DRAWS_IF_LARGE)
    dictionaries = [rows for pair in pairs for rows in pair]
    # A direction that all concepts have in common adds the same to every cosine.
    common = torch.stack([_mean_cosine(rows) for rows in dictionaries]).mean().clamp(min=0)
    leaning = torch.stack([match(draw(count, (number, 0)), draw(count, (number, 1))) for number in draws])
    kinds = [common + (1 - common) * leaning]
    if all(rows.min() >= 0 for rows in dictionaries):  # such vectors agree by luck wherever a few channels are large
        shuffled = []
        for number in draws:
            first, second = pairs[number % len(pairs)]
            channels = on_device(context.random("channels", number).permutation(second.shape[1]), second.device)
            shuffled.append(match(first, second[:, channels]))
        kinds.append(pad_sequence(shuffled, batch_first=True))
    return kinds


def _own_cosines(context: Context, first: Encoder, second: Encoder) -> Tensor:
    """draws x concepts: of the same meaningless concepts in two fits, since an unrelated word is found again too."""
    cosines = []
    for draw in range(_DRAWS_IF_SMALL if first.count <= _SMALL_DICTIONARY else _DRAWS_IF_LARGE):
        rows, others = (normalize(own_chance(context, fit, fit.count, draw).vectors) for fit in (first, second))
        cosines.append(_matched(rows, others, is_signless=False)[0])
    return torch.stack(cosines)


def _mean_cosine(rows: Tensor) -> Tensor:
    """Between different unit rows. It is 0 for a single one."""
    count = len(rows)
    return (exact(rows.sum(0)).square().sum() - count) / max(count * (count - 1), 1)


def _highest_chance(kinds: list[Tensor], value: Tensor, least_reach: float = 0) -> Chance:
    """Of the kind whose band reaches highest. Other meaningless directions agree less, so less is no finding.

    The band already holds all that varies between meaningless dictionaries, so it alone tests the `value`.
    """
    chance = max(map(Chance.from_draws, kinds), key=lambda chance: chance.high)
    chance = replace(chance, high=max(chance.high, chance.level + least_reach), only_above=True)
    observed = float(value)
    test = judge(observed, observed, observed, chance, "neither")
    return chance.tested_by(test.gaps[0], test.p_values[0])


def _matched(rows: Tensor, others: Tensor, *, is_signless: bool) -> tuple[Tensor, Tensor]:
    """Each unit row's cosine with its partner, and which that is, where the pairs have the largest sum.

    A row without a partner has the cosine 0, and its nearest neighbour.
    """
    from scipy.optimize import linear_sum_assignment  # slow to import

    if max(len(rows), len(others)) > MOST_MATCHED:
        return nearest(rows, others, is_signless=is_signless)
    cosines = rows @ others.T
    if is_signless:
        cosines.abs_()
    pairs = linear_sum_assignment(cosines.cpu().numpy(), maximize=True)
    own, theirs = (on_device(side, rows.device) for side in pairs)
    matched, partners = rows.new_zeros(len(rows)), cosines.argmax(1)
    matched[own], partners[own] = cosines[own, theirs], theirs
    return exact(matched).clamp(-1, 1), partners
