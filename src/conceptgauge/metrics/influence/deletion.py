"""Deletion and insertion curves, which test a ranking of concepts against a random order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from pydantic import Field, InstanceOf
from torch import Tensor

from conceptgauge.core import (
    Batch,
    Chance,
    ConceptSet,
    Context,
    Contribution,
    Curves,
    Encoder,
    InputError,
    Metric,
    Needs,
    Outcome,
    Pass,
    Rows,
    Score,
    State,
    Steps,
    as_floats,
    exact,
    together,
)
from conceptgauge.errors import suggestion
from conceptgauge.metrics.influence.active import Slots
from conceptgauge.metrics.influence.concept_shap import ConceptSHAP
from conceptgauge.metrics.influence.masking import Masked, MaskingMetric
from conceptgauge.metrics.influence.sobol import Sobol
from conceptgauge.metrics.influence.tcav import TCAV
from conceptgauge.metrics.shared.curves import curve_area, curve_points
from conceptgauge.protocol.chance.samples import sign_flips
from conceptgauge.utilities.arrays import Array, as_array
from conceptgauge.utilities.tensors import on_device

_RANDOM_ORDERS = 4
_RIVAL_LISTS = 40  # the fewest that let a list beyond them all be a finding
_FOLDS = 5
_ROUNDING = 1e-6


@dataclass(frozen=True, eq=False)
class _Rankings:
    """The importance by target to use in each fold, and each sample's fold."""

    by_fold: Sequence[Mapping[int | None, Array]]
    folds: Array
    warnings: Sequence[str] = ()

    def of(self, fold: int, target: int) -> Array:
        """The target's own importance, or else that for all targets."""
        importance = self.by_fold[fold].get(target)
        return self.by_fold[fold][None] if importance is None else importance


class RankingTest(MaskingMetric):
    """What deletion and insertion share."""

    deletes: ClassVar[bool]

    ranking: str | Sequence[int | str] | InstanceOf[Metric] = "sobol"
    """Left out, it is Sobol indices with this metric's own options, whatever else is in the run. Otherwise: the id of
    one of the run's metrics that ranks concepts; such a metric itself; `sobol`, `tcav` or `concept_shap`, if the run
    has none of that id; or all the concepts, best first."""
    steps: Annotated[int, Field(ge=1, le=10_000)] = 20
    """At most this many steps along the curve."""

    @property
    def depends_on(self) -> Mapping[str, str]:
        if self.ranking == "sobol" or isinstance(self.ranking, Sobol):
            return super().depends_on
        of_ranking = {"concept_order": "A list may give the concepts by number, and a ranking's ties fall at random."}
        ranker = TCAV() if self.ranking == "tcav" else self.ranking
        if isinstance(ranker, Metric):
            of_ranking |= ranker.depends_on or {}
        return {**super().depends_on, **of_ranking}

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        super().check_set(context, concept_set)
        ranker = self._ranker(context)
        if ranker is not None:
            ranker.check_needs(context, [concept_set])
        elif len(set(self._given_order)) != concept_set.count or len(self._given_order) != concept_set.count:
            raise InputError(
                f"{self.name}: the ranking must list each of the {concept_set.count} concepts of {concept_set} once."
            )
        if ranker is not None and not self._ranks_own_target(context, ranker):
            raise InputError(
                f"{self.name} follows the target {self.target!r}, but its ranking {ranker.result_id!r} is for another. "
                "Give both the same `target`, or leave `ranking` out."
            )

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        ranker = self._ranker(context)
        rankings = yield from self._rankings(context, encoder, ranker)
        is_sparse = encoder.coder.is_sparse
        # Samples differ in how many latents are active, so there a step is a share of them.
        counts = np.linspace(0, 1, self.steps + 1) if is_sparse else curve_points(encoder.count, self.steps)
        curves = (yield from self._curves(context, encoder, rankings, counts, is_listed=ranker is None)).tensors
        area, random_area = curve_area(curves["ranked"], counts), curve_area(curves["random"], counts)
        sign = -1 if self.deletes else 1
        gains = sign * (area - random_area)
        if ranker is None:
            chance = _among_lists(sign * (curves["random areas"] - random_area[:, None]).mean(0), gains.mean())
        else:
            # If the order does not matter, each group's gain could as well have had the other sign.
            chance = Chance.from_draws(sign_flips(context) @ gains / len(gains), level=0)
        chance = replace(chance, is_tested=not rankings.warnings, draws=None)
        if ranker is None and encoder.count < 4:
            chance = replace(chance, obstacle="So few concepts have too few orders for one list to stand out.")
        if encoder.count == 1:
            chance = replace(chance, obstacle="A single concept has only one order.")
        resamples = context.resamples
        followed = self._followed(context)
        verb, moves = ("removed", "falls") if self.deletes else ("added", "rises")
        gain = Score(
            "gain",
            resamples.means(gains),
            resamples.among(~gains.isnan()),
            chance=chance,
            better="higher",
            meaning=f"How much further the {followed} {moves}, on average, when the concepts are {verb} "
            "in ranked order than in a random one.",
        )
        # The area differs from a random order's by the gain, so it has the gain's band and the gain's test.
        level = float(random_area.mean())
        mean_area = Score(
            "area",
            resamples.means(area),
            resamples.among(~area.isnan()),
            chance=gain.paired(replace(chance, level=level, low=level + chance.low, high=level + chance.high), sign),
            better="lower" if self.deletes else "higher",
            meaning=f"The mean of the {followed} while the concepts are {verb}, the highest ranked first.",
        )
        curve = Score(
            "curve",
            resamples.means(curves["ranked"]),
            resamples.among(),
            for_each=counts.tolist(),
            chance=Chance(level=as_floats(curves["random"].mean(0))),
            better="neither",
            meaning="",
        )
        x, counted = ("share", "share of the active latents") if is_sparse else ("concepts", "concepts")
        chart = Curves(
            x=x, y="output", x_axis=f"{counted} {verb}", y_axis=f"the {followed}", baseline_name="random order"
        )
        conventions = {
            "ranking": ranker.result_id if ranker else "given",
            "area": "mean of trapezoids",
            "baseline": "random orders",
            "held_out": f"{len(rankings.by_fold)} folds" if len(rankings.by_fold) > 1 else "no",
        }
        if self.deletes:
            conventions["residual"] = "kept"
        if is_sparse:
            conventions["steps"] = "shares of each sample's active latents"
        return Outcome(
            title=self.name.capitalize(),
            scores=[gain, mean_area],
            columns={x: counts, "output": curve},
            charts=[chart],
            warnings=[*self._differences_from(ranker), *rankings.warnings],
            conventions=self._conventions(encoder) | conventions,
        )

    @property
    def _given_order(self) -> Sequence[int | str]:
        assert not isinstance(self.ranking, Metric)
        return self.ranking

    def _ranker(self, context: Context) -> Metric | None:
        """The metric that ranks the concepts; None if the user listed them."""
        if isinstance(self.ranking, Metric):
            if not self.ranking.ranks_concepts:
                raise InputError(
                    f"{self.name}: {self.ranking.name} does not rank concepts, so it cannot be the ranking."
                )
            return self.ranking
        if not isinstance(self.ranking, str):
            return None
        rankers: dict[str, Metric] = {
            "sobol": Sobol(decoder=self.decoder, target=self.target, output=self.output),
            "tcav": TCAV(target=self.target),
            "concept_shap": ConceptSHAP(),
        }
        if "ranking" in self.model_fields_set:
            rankers |= {id: metric for id, metric in context.metrics.items() if metric.ranks_concepts}
        if self.ranking not in rankers:
            raise InputError(
                f"{self.name}: no metric {self.ranking!r} ranks concepts. {suggestion(self.ranking, rankers)}"
            )
        return rankers[self.ranking]

    def _ranks_own_target(self, context: Context, ranker: Metric) -> bool:
        ranked: Any = getattr(ranker, "target", None)
        if self.target is None or ranked is None:
            return True
        if isinstance(ranked, int | str):
            ranked = [ranked]
        return context.task.index(self.target) in map(context.task.index, ranked)

    def _differences_from(self, ranker: Metric | None) -> list[str]:
        if not isinstance(ranker, MaskingMetric):
            return []
        warnings = []
        for option in ("target", "output", "decoder"):
            of_ranker = getattr(ranker, option)
            if of_ranker != getattr(self, option):
                warnings.append(
                    f"The ranking {ranker.result_id!r} was made with {option}={of_ranker!r}, "
                    f"and this curve with {option}={getattr(self, option)!r}."
                )
        return warnings

    def _rankings(self, context: Context, encoder: Encoder, ranker: Metric | None) -> Steps[_Rankings]:
        one_fold = np.zeros(len(context.data), np.int64)
        if ranker is None:
            order = [_index_of(concept, encoder) for concept in self._given_order]
            return _Rankings([{None: -np.argsort(order)}], one_fold)

        def keep_for_curves() -> Steps[Any]:
            return (yield Pass(context.data, lambda _: {}, encoder.needs | Needs(outputs=True), keep=True))

        outcome, _ = yield from together([ranker.outcome_of(context, encoder), keep_for_curves()])
        importance: Mapping[int | None, Array] = outcome.importance
        if None not in importance or any(np.shape(values) != (encoder.count,) for values in importance.values()):
            raise InputError(
                f"{ranker.name} must give an `importance` with a number for each concept, also under None."
            )
        if outcome.importance_on is None:
            warning = f"{ranker.name} chose the ranking on the samples that test it, so there is no verdict."
            return _Rankings([importance], one_fold, [warning])
        if context.bootstrap.units == 1:
            return _Rankings([importance], one_fold)
        folds = context.bootstrap.folds(_FOLDS)
        return _Rankings([outcome.importance_on(folds != fold) for fold in range(folds.max() + 1)], folds)

    def _curves(
        self, context: Context, encoder: Encoder, rankings: _Rankings, counts: Array, *, is_listed: bool
    ) -> Steps[State]:
        """samples x `counts` of outputs, under `ranked` and, for the mean of some random orders, under `random`.

        Each group has its own random orders, unless the ranking `is_listed`: then all share them, as they do the list.
        """
        lists = context.random("lists").random((1 + _RIVAL_LISTS // 2, encoder.count)) if is_listed else None
        groups = np.arange(len(context.data))
        if context.data.groups is not None:
            groups = np.unique(context.data.groups, return_inverse=True)[1]
        orders = _RIVAL_LISTS if is_listed else _RANDOM_ORDERS

        def update(batch: Batch, targets: Tensor, slots: Slots, masked: Masked) -> dict[str, Contribution]:
            sizes, concepts = as_array(slots.counts), as_array(slots.concepts)
            ranking_of = cache(rankings.of)
            # Beyond a sample's active latents there is nothing to remove, so those slots come last.
            importance = np.full(concepts.shape, -np.inf)
            noise = np.full((1 + orders // 2, *concepts.shape), np.inf)
            for row, (sample, target, size) in enumerate(zip(batch.samples, targets.tolist(), sizes, strict=True)):
                importance[row, :size] = ranking_of(rankings.folds[sample], target)[concepts[row, :size]]
                if lists is None:
                    noise[:, row, :size] = context.random("order", groups[sample]).random((len(noise), size))
                else:
                    noise[:, row, :size] = lists[:, concepts[row, :size]]
            places = _places_in_orders(
                exact(importance, context.device), exact(noise, context.device), slots.counts, is_listed
            )
            steps = np.rint(counts[:, None] * sizes) if encoder.coder.is_sparse else counts[:, None]
            reached = on_device(steps[:, :, None], context.device, torch.int64)
            curves = torch.stack([exact(masked((in_order < reached) != self.deletes)).T for in_order in places])
            areas = curve_area(curves[1:], counts).T
            return {"ranked": Rows(curves[0]), "random": Rows(curves[1:].mean(0)), "random areas": Rows(areas)}

        return self._masked_pass(context, encoder, update, keeps_residual=self.deletes)


class Deletion(RankingTest):
    """A class's output as concepts are taken out of the layer, the highest ranked first. It should fall fast.

    `area` is the curve's mean height, and `gain` is how much lower that is than with a random order. What the concepts
    do not give back stays in the layer. Of a sparse dictionary, each sample's active latents are removed.

    Examples:
        >>> report = cg.testing.toy_case().evaluate(cg.Deletion(ranking=cg.TCAV()))
        >>> report["deletion"].table["concepts"].tolist()
        [0, 1, 2, 3, 4, 5]
    """

    name: ClassVar[str] = "deletion"
    deletes: ClassVar[bool] = True


class Insertion(RankingTest):
    """A class's output as concepts are restored from zero, the highest ranked first. A good ranking makes it rise fast.

    `area` is the curve's mean height, and `gain` is how much higher that is than with a random order.

    Examples:
        >>> report = cg.testing.toy_case().evaluate(cg.Insertion(ranking=[4, 3, 2, 1, 0]))
        >>> report["insertion"]["gain"].baseline
        0.0
    """

    name: ClassVar[str] = "insertion"
    deletes: ClassVar[bool] = False


def _among_lists(of_lists: Tensor, gain: Tensor) -> Chance:
    """Any one list is somewhat better or worse than the average, so its `gain` must stand out among random lists'."""
    beyond = (of_lists * gain.sign() > gain.abs() * (1 + _ROUNDING)).sum()
    p_value = min(2 * (int(beyond) + 1) / (len(of_lists) + 1), 1)
    return Chance(level=0, low=float(of_lists.min()), high=float(of_lists.max())).tested_by(float(gain), p_value)


def _places_in_orders(importance: Tensor, noise: Tensor, counts: Tensor, is_listed: bool) -> Tensor:
    """orders x samples x slots: each concept's place in the ranking, in random orders, and in their reverses."""
    shuffled = noise.argsort()
    # Ties, which TCAV has many of, fall at random.
    by_importance = importance.nan_to_num(-torch.inf, neginf=-torch.inf).gather(1, shuffled[0])
    ranked = shuffled[0].gather(1, by_importance.argsort(descending=True, stable=True))
    places = ranked.argsort()[None]
    random = shuffled[1:].argsort()
    if not is_listed:  # shuffling the ranking, and not the concepts, leaves their numbers without any effect
        random = random.take_along_dim(places, 2)
    return torch.cat([places, random, counts[:, None] - 1 - random])


def _index_of(concept: int | str, encoder: Encoder) -> int:
    if isinstance(concept, int) and 0 <= concept < encoder.count:
        return concept
    if concept not in encoder.names:
        raise InputError(f"The ranking has the unknown concept {concept!r}. {suggestion(str(concept), encoder.names)}")
    return encoder.names.index(str(concept))
