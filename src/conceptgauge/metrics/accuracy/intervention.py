"""Test-time intervention on a concept bottleneck (Koh et al. 2020)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import numpy as np
import torch
from pydantic import PositiveInt
from scipy.special import logit

from conceptgauge.core import (
    Batch,
    ConceptSet,
    Context,
    Contribution,
    Data,
    Encoder,
    InputError,
    Metric,
    Outcome,
    Pass,
    Rows,
    State,
    Steps,
    Sum,
    as_floats,
)
from conceptgauge.data.labels import ConceptLabels
from conceptgauge.errors import listing, suggestion
from conceptgauge.metrics.accuracy.corrections import Route, ThroughInterface, ThroughLayer
from conceptgauge.metrics.accuracy.cosines import are_cosines
from conceptgauge.metrics.accuracy.intervention_outcome import intervention_outcome
from conceptgauge.metrics.accuracy.matching import Matching, match_labels
from conceptgauge.metrics.accuracy.scale import Scale, decide_scale, soft_logits
from conceptgauge.metrics.shared.curves import curve_points
from conceptgauge.models.performance import Performance
from conceptgauge.utilities.arrays import Array, as_array, ratio
from conceptgauge.utilities.options import Function

_MOST_STEPS = 32
_SHUFFLES = 10
_COSTLY_SHUFFLES = 3


@dataclass(frozen=True, eq=False)
class _Plan:
    """What is written, and in which steps.

    Args:
        true_values: samples x units; NaN where there is nothing to write.
        group_of_unit: -1 for a unit that is never corrected.
        undecided: Each unit's score where the model is least sure; NaN for a continuous concept.
        corrections: How many groups are corrected at each point of the curve.
    """

    true_values: Array
    group_of_unit: Array
    undecided: Array
    corrections: Array


class Intervention(Metric):
    """The task's performance as 0, 1, 2, ... concepts of a bottleneck are set to their true values.

    The headline is the `gain` from no corrections to all, and chance is to gain nothing. A concept without a label
    keeps the model's own value. The table also has the curve with another sample's labels.

    Examples:
        >>> report = cg.testing.toy_case(concepts=cg.Units("bottleneck")).evaluate(cg.Intervention())
        >>> [result.score for result in report["intervention"]]
        ['gain', 'corrected_accuracy', 'area']
    """

    name: ClassVar[str] = "intervention"
    dimension: ClassVar[int] = 1
    annotations: ClassVar[tuple[str, ...]] = ("labels", "concepts")
    needs_model: ClassVar[bool] = True

    by: Literal["concept", "group"] = "concept"
    """Correct one concept at a time, or one group. By default a group is the part of a name before `::`."""
    groups: Mapping[str, Sequence[str]] | None = None
    """The concepts of each group; it implies `by = "group"`. Concepts in no group are never corrected."""
    order: Literal["random", "uncertainty"] = "random"
    """`uncertainty` corrects each sample's least sure concept first: a probability near 0.5, or a logit near 0."""
    orders: PositiveInt = 5
    """Random orders for each sample. The curve is their mean."""
    scale: Scale = "auto"
    """Probabilities are set to 0 or 1; logits to their 5th or 95th percentile on fit_data."""
    intervene: Function | None = None
    """A function (model, inputs, values, mask) that gives the class outputs, for a model with its own way to take
    corrections. `values` has the labels as floats, and `mask` is true where they apply; both are samples x scores."""

    @property
    def _orders(self) -> int:
        return self.orders if self.order == "random" else 1

    @property
    def _shuffles(self) -> int:
        return _SHUFFLES if self.intervene is None else _COSTLY_SHUFFLES

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        context.require.labels(self.name)
        encoder = concept_set.known
        is_bottleneck = encoder is not None and encoder.coder.is_identity and encoder.layer.positions == 1
        if self.intervene is None and not is_bottleneck:
            raise InputError(
                f"{self.name} needs the units of a bottleneck layer, one for each concept, and {concept_set} is not "
                "that. List the sets that it is for in its `concepts`, or give an `intervene` function."
            )
        matching = match_labels(concept_set, context.data.concepts)
        self._group_of_scores(matching.truth)
        if encoder is None:
            return
        reads_scale = self.intervene is None or self.order == "uncertainty"
        if reads_scale and self.scale == "auto" and _is_discrete(matching).any() and are_cosines(context, encoder):
            raise InputError(f"{self.name}: {concept_set} holds cosines, which have no value for true or for false.")
        if self.intervene is None:
            self._scale(context, matching, as_array(encoder.scores(context.trial(encoder.needs))))
            context.model.head(encoder.layer)
        else:
            ThroughInterface(context, encoder, self.intervene).check()

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        matching = match_labels(encoder, context.data.concepts)
        reference = context.data
        if self.intervene is None:
            reference = context.fit_data or context.data
        scores = yield from _scores_on(reference, encoder)
        scale = self._scale(context, matching, scores)
        route: Route
        if self.intervene is None:
            route = ThroughLayer(context, encoder)
            true_values, warnings = yield from self._written_values(context, encoder, matching, scores, scale)
        else:
            route = ThroughInterface(context, encoder, self.intervene)
            true_values = _by_unit(matching, matching.truth.targets(), encoder.count)
            warnings = route.check()

        group_of_unit = np.full(encoder.count, -1)
        group_of_unit[matching.columns[matching.is_scored]] = self._group_of_scores(matching.truth)[matching.is_scored]
        undecided = np.full(encoder.count, np.nan)
        undecided[matching.columns[_is_discrete(matching)]] = 0.0 if scale == "logit" else 0.5
        if self.order == "uncertainty" and not _is_discrete(matching)[matching.is_scored].all():
            warnings.append("Continuous concepts have no uncertainty, so they are corrected last.")
        plan = _Plan(true_values, group_of_unit, undecided, curve_points(int(group_of_unit.max()) + 1, _MOST_STEPS))
        performance = context.task.performance(context.labels)
        credit = yield from self._credit(context, encoder, performance, route, plan)

        draws = performance.draws(context.bootstrap, credit["true"])
        shuffled = ratio(credit["shuffled"], np.nansum(performance.possible)).T
        return replace(
            intervention_outcome(context, performance, plan.corrections, draws, shuffled),
            warnings=[*matching.warnings, *warnings],
            conventions={
                "performance": performance.name,
                "by": "group" if self.groups else self.by,
                "scale": scale,
                "order": self.order,
                "orders": f"mean of {self._orders}",
                "through": "the layer" if self.intervene is None else "the model's own interface",
                "matched_by": matching.by,
                "baseline": "no correction",
            },
        )

    def _written_values(
        self, context: Context, encoder: Encoder, matching: Matching, scores: Array, scale: str
    ) -> Steps[tuple[Array, list[str]]]:
        """samples x units: the labels on the layer's own scale; and warnings."""
        true_values, warnings = _true_values(matching, scores, scale)
        if not _is_discrete(matching).all():
            own_scores = yield from _scores_on(context.data, encoder)
            is_logit, soft_warnings = soft_logits(own_scores[:, matching.columns], matching.truth, self.scale)
            soft = matching.columns[is_logit]
            true_values[:, soft] = logit(true_values[:, soft].clip(0.001, 0.999))
            warnings += soft_warnings
        return true_values, warnings

    def _credit(
        self, context: Context, encoder: Encoder, performance: Performance, route: Route, plan: _Plan
    ) -> Steps[State]:
        """`true` is samples x corrections of credit. `shuffled` is corrections x shuffles of total credit."""
        count = len(context.data)
        shuffles = [context.random("shuffled labels", shuffle).permutation(count) for shuffle in range(self._shuffles)]
        # orders x samples: whose labels are written
        donors = {"true": np.tile(np.arange(count), (self._orders, 1)), "shuffled": np.stack(shuffles)}

        def update(batch: Batch) -> dict[str, Contribution]:
            scores = encoder.scores(batch)
            outputs_with = route.bind(batch)
            turn_of_unit = self._turns(context, plan, batch.samples, as_floats(scores))
            curves = {}
            for name, donor in donors.items():
                written = torch.as_tensor(plan.true_values[donor[:, batch.samples]]).to(scores.dtype).to(scores.device)
                is_due = torch.as_tensor(turn_of_unit[: len(donor)] < plan.corrections[:, None, None, None])
                mask = is_due.to(written.device) & ~written.isnan()
                outputs = outputs_with(written.nan_to_num().expand_as(mask).flatten(0, 1), mask.flatten(0, 1))
                credit = performance.credit(context.task.predict(outputs), batch.samples)
                curves[name] = credit.reshape(len(plan.corrections), len(donor), -1)
            return {"true": Rows(curves["true"].mean(1).T), "shuffled": Sum(np.nansum(curves["shuffled"], axis=2))}

        state: State = yield Pass(context.data, update, encoder.needs, inputs=route.needs_inputs)
        return state

    def _turns(self, context: Context, plan: _Plan, samples: Array, scores: Array) -> Array:
        """orders x samples x units: how many corrections come before each unit's."""
        groups = int(plan.corrections[-1])
        orders = max(self._orders, self._shuffles)
        if self.order == "random":
            drawn = [context.random("order", sample).random((orders, groups)).argsort(1) for sample in samples]
            turns = np.stack(drawn, axis=1)
        else:
            turns = np.tile(_turns_by_uncertainty(scores, plan), (orders, 1, 1))
        # A unit in no group has its turn after the last correction.
        return np.where(plan.group_of_unit >= 0, turns[:, :, plan.group_of_unit], groups)

    def _scale(self, context: Context, matching: Matching, scores: Array) -> str:
        is_discrete = _is_discrete(matching)
        scale, _ = decide_scale(scores[:, matching.columns[is_discrete]], self.scale)
        if scale == "logit" and is_discrete.any() and self.intervene is None:
            context.require.fit_data(f"The bottleneck holds logits, so what {self.name} writes for true and false")
        return scale

    def _group_of_scores(self, labels: ConceptLabels) -> Array:
        """For each score, the index of its group; -1 for none."""
        if self.groups is not None:
            title_of = {name: title for title, members in self.groups.items() for name in members}
        elif self.by == "group":
            title_of = {name: name.partition(labels.separator)[0] for name in labels.names}
        else:
            title_of = {name: name for name in labels.names}
        for name in title_of:
            if name not in labels.names:
                raise InputError(
                    f"{self.name}: the groups name the unknown concept {name!r}. {suggestion(name, labels.names)}"
                )
        if not title_of:
            raise InputError(f"{self.name}: the groups hold no concept.")
        titles = list(dict.fromkeys(title_of.values()))
        groups = []
        for concept in labels.concepts:
            group = titles.index(title_of[concept.name]) if concept.name in title_of else -1
            groups += [group] * len(concept.score_names)
        return np.array(groups)


def _scores_on(data: Data, encoder: Encoder) -> Steps[Array]:
    state = yield Pass(data, lambda batch: {"scores": Rows(encoder.scores(batch))}, encoder.needs, keep=True)
    return np.asarray(state["scores"])


def _turns_by_uncertainty(scores: Array, plan: _Plan) -> Array:
    """samples x groups. A group goes by its least sure member, and a tie goes to the first."""
    certainty = np.nan_to_num(np.abs(scores - plan.undecided), nan=np.inf)
    of_groups = []
    for group in range(plan.corrections[-1]):
        of_groups.append(certainty[:, plan.group_of_unit == group].min(1, initial=np.inf))
    return np.asarray(np.column_stack(of_groups).argsort(1, kind="stable").argsort(1))


def _is_discrete(matching: Matching) -> Array:
    return np.asarray((matching.truth.score_types != "continuous") & matching.is_scored)


def _true_values(matching: Matching, scores: Array, scale: str) -> tuple[Array, list[str]]:
    """samples x units: what a correction writes; NaN where it writes nothing."""
    targets = matching.truth.targets()
    warnings = []
    if scale == "logit":
        is_discrete = _is_discrete(matching)
        false, true = np.percentile(scores[:, matching.columns], [5, 95], axis=0)
        cannot_be_true = (true < 0) & (targets == 1).any(0)
        cannot_be_false = (false > 0) & (targets == 0).any(0)
        is_weak = is_discrete & (cannot_be_true | cannot_be_false)
        if is_weak.any() and scores.min() < 0:
            names = listing(np.array(matching.truth.score_names)[is_weak], 4)
            warnings.append(f"The 5th and 95th percentiles have one sign for {names}, so correcting them does little.")
        targets = np.where(is_discrete, false + targets * (true - false), targets)
    return _by_unit(matching, targets, scores.shape[1]), warnings


def _by_unit(matching: Matching, targets: Array, units: int) -> Array:
    """From the labels' order to the units'; NaN for a unit without a label."""
    values = np.full((len(targets), units), np.nan)
    values[:, matching.columns[matching.is_scored]] = targets[:, matching.is_scored]
    return values
