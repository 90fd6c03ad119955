"""Test-time intervention on a concept bottleneck (Koh et al. 2020)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from conceptgauge.core import (
    Batch,
    Chance,
    ConceptSet,
    Context,
    Contribution,
    Curves,
    Data,
    Encoder,
    InputError,
    Metric,
    Outcome,
    Pass,
    Rows,
    Score,
    Steps,
    Sum,
    Widening,
    exact,
)
from conceptgauge.data.labels import ConceptLabels
from conceptgauge.errors import suggestion
from conceptgauge.metrics.accuracy.corrections import Corrections, Interface, as_logits, discrete_labels, through_layer
from conceptgauge.metrics.accuracy.cosines import are_cosines
from conceptgauge.metrics.accuracy.matching import Matching, match_labels
from conceptgauge.metrics.accuracy.scale import Scale, decide_scale, soft_logits
from conceptgauge.metrics.shared.curves import curve_area, curve_points
from conceptgauge.models.performance import Performance
from conceptgauge.models.tasks import Task
from conceptgauge.protocol.chance.samples import shuffles_within
from conceptgauge.utilities.arrays import as_array
from conceptgauge.utilities.options import Function
from conceptgauge.utilities.tensors import blocks, on_device, sums_by

_MOST_STEPS = 32
_SHUFFLES = 10
_COSTLY_SHUFFLES = 3
_ROUNDING = 1e-6


class Intervention(Metric):
    """The task's performance as 0, 1, 2, ... concepts of a bottleneck are set to their true values.

    The headline is the `gain` from no corrections to all, and chance is to gain nothing, or what another sample's
    labels gain if that is more. A concept without a label keeps the model's own value. On saved
    scores, the concept set's `predictor` stands for the rest of the model.

    Examples:
        >>> report = cg.testing.toy_case(concepts=cg.Units("bottleneck")).evaluate(cg.Intervention())
        >>> [result.score for result in report["intervention"]]
        ['gain', 'corrected_accuracy', 'area']
    """

    name: ClassVar[str] = "intervention"
    dimension: ClassVar[int] = 1
    annotations: ClassVar[tuple[str, ...]] = ("labels", "concepts")

    by: Literal["concept", "group"] = "concept"
    """Correct one concept at a time, or one group. By default a group is the part of a name before `::`."""
    groups: Mapping[str, Sequence[str]] | None = None
    """The concepts of each group; it implies `by = "group"`. Concepts in no group are never corrected."""
    order: Literal["random", "uncertainty"] = "random"
    """`uncertainty` corrects each sample's least sure concept first: a probability near 0.5, or a logit near 0."""
    orders: Annotated[int, Field(ge=1, le=1000)] = 5
    """Random orders for each sample. The curve is their mean."""
    scale: Scale = "auto"
    """Probabilities are set to 0 or 1; logits to their 5th or 95th percentile on fit_data, or further out for a
    rare concept."""
    intervene: Function | None = None
    """A function (model, inputs, values, mask) that gives the class outputs, for a model with its own way to take
    corrections. `values` has the labels as floats, and `mask` is true where they apply; both are samples x scores."""

    @property
    def _orders(self) -> int:
        return self.orders if self.order == "random" else 1

    @property
    def depends_on(self) -> Mapping[str, str]:
        reasons = {"layer_shift": "A logit of 0, or a probability of 0.5, parts present from absent."}
        if self.intervene is not None:
            reasons["concept_order"] = "`intervene` takes the concepts in the order that the model has them."
        return reasons

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        encoder = concept_set.known
        if self.intervene is not None or encoder is None or encoder.predictor is None:
            context.require.model(f"Without a `predictor`, {self.name}" if self.intervene is None else self.name)
        replace(context.require, _task=_task_of(context, encoder)).labels(self.name)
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
        if reads_scale and self.scale == "auto" and discrete_labels(matching).any() and are_cosines(context, encoder):
            raise InputError(f"{self.name}: {concept_set} holds cosines, which have no value for true or for false.")
        if self.intervene is None:
            self._scale(context, matching, encoder.scores(context.trial(encoder.needs)))
            if context.has_model:
                context.model.head(encoder.layer)
        else:
            Interface(context, encoder, self.intervene).check()

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        matching = match_labels(encoder, context.data.concepts)
        reference = context.data
        if self.intervene is None:
            reference = context.fit_data or context.data
        scores = yield from _scores_on(reference, encoder)
        scale = self._scale(context, matching, scores)
        targets, warnings = yield from self._targets(context, encoder, matching, scores, scale)
        if self.order == "uncertainty" and not discrete_labels(matching)[matching.is_scored].all():
            warnings.append("Continuous concepts have no uncertainty, so they are corrected last.")

        groups = self._group_of_scores(matching.truth)
        corrections = Corrections(matching, targets.to(scores.dtype), groups, encoder.count, scale)
        performance = _task_of(context, encoder).performance(
            on_device(context.labels if context.task.count else context.data.labels, context.device)
        )
        points = on_device(curve_points(corrections.groups, _MOST_STEPS), context.device)
        donors = self._donors(context, performance, corrections)
        credit = yield from self._credit(context, encoder, performance, corrections, points, donors)
        outcome = _outcome(context, performance, points, credit, donors)
        through = "the layer" if context.has_model else "the predictor"
        conventions = {
            "performance": performance.name,
            "by": "group" if self.groups else self.by,
            "scale": scale,
            "order": self.order,
            "orders": f"mean of {self._orders}",
            "through": through if self.intervene is None else "the model's own interface",
            "matched_by": matching.by,
            "baseline": "no correction, or another sample's labels if they gain more",
        }
        return replace(outcome, warnings=[*matching.warnings, *warnings], conventions=conventions)

    def _targets(
        self, context: Context, encoder: Encoder, matching: Matching, scores: Tensor, scale: str
    ) -> Steps[tuple[Tensor, list[str]]]:
        """What corrections write: the labels, on the layer's own scale unless an interface takes them; and warnings."""
        targets = exact(matching.truth.targets(), context.device)
        if self.intervene is not None:
            return targets, Interface(context, encoder, self.intervene).check()
        warnings: list[str] = []
        if scale == "logit":
            targets = as_logits(targets, matching, scores)
        if not discrete_labels(matching).all():
            own_scores = yield from _scores_on(context.data, encoder)
            is_soft, warnings = soft_logits(own_scores[:, matching.columns], matching.truth, self.scale)
            targets = torch.where(on_device(is_soft, context.device), targets.logit(eps=0.001), targets)
        return targets, warnings

    def _donors(self, context: Context, performance: Performance, corrections: Corrections) -> Tensor:
        """shuffles x samples: whose labels are written by chance. A sample gets as many as it has of its own."""
        label_counts = (~corrections.values.isnan()).sum(1)
        strata = np.where(as_array(performance.known), as_array(label_counts), np.nan)
        draws = _SHUFFLES if self.intervene is None else _COSTLY_SHUFFLES
        random = context.random("shuffled labels")
        return shuffles_within(random, strata, draws, context.device, groups=context.bootstrap.groups)

    def _credit(
        self,
        context: Context,
        encoder: Encoder,
        performance: Performance,
        corrections: Corrections,
        points: Tensor,
        others: Tensor,
    ) -> Steps[dict[str, Tensor]]:
        """The credit with a sample's own labels, and with those of the `others`.

        `true` is samples x `points`, `shuffled` is samples x shuffles x summaries, and `totals` shuffles x `points`.
        """
        device = context.device
        if self.intervene is None:
            outputs_with = partial(through_layer, context, encoder)
            needs_inputs = context.has_model and context.model.head(encoder.layer).needs_inputs
        else:
            outputs_with = partial(Interface(context, encoder, self.intervene).outputs)
            needs_inputs = True
        task = _task_of(context, encoder)
        themselves = torch.arange(len(context.data), device=device).expand(self._orders, -1)

        def curves(batch: Batch, donors: Tensor, turns: Tensor) -> Tensor:
            values = corrections.values[donors[:, batch.samples]]
            is_never_due = (corrections.group_of_unit < 0) | values.isnan()
            turns = turns[: len(donors), :, corrections.group_of_unit].masked_fill(is_never_due, corrections.groups)
            values = values.nan_to_num()
            predictions = []
            for part in blocks(len(points), values.numel(), device):
                outputs = outputs_with(batch, values, turns < points[part, None, None, None])
                predictions.append(task.predict(outputs))
            credit: Tensor = performance.credit(torch.cat(predictions), batch.samples)
            return credit.reshape(len(points), len(donors), -1).permute(2, 1, 0)

        def update(batch: Batch) -> dict[str, Contribution]:
            turns = self._turns(context, encoder, batch, corrections, max(self._orders, len(others)))
            true, shuffled = curves(batch, themselves, turns), curves(batch, others, turns)
            summaries = _end_and_area(shuffled, points)
            return {"true": Rows(true.mean(1)), "shuffled": Rows(summaries), "totals": Sum(shuffled.nansum(0))}

        state = yield Pass(context.data, update, encoder.needs, inputs=needs_inputs)
        return dict(state.tensors)

    def _turns(self, context: Context, encoder: Encoder, batch: Batch, corrections: Corrections, orders: int) -> Tensor:
        """orders x samples x groups: how many corrections come before each group's."""
        if self.order == "uncertainty":
            return corrections.turns_by_uncertainty(encoder.scores(batch)).expand(orders, -1, -1)
        shape = orders, corrections.groups
        drawn = [context.random("order", sample).random(shape).argsort(1) for sample in batch.samples]
        return on_device(np.stack(drawn, axis=1), context.device)

    def _scale(self, context: Context, matching: Matching, scores: Tensor) -> str:
        is_discrete = discrete_labels(matching)
        scale, _ = decide_scale(scores[:, matching.columns[is_discrete]], self.scale)
        if scale == "logit" and is_discrete.any() and self.intervene is None:
            context.require.fit_data(f"The bottleneck holds logits, so what {self.name} writes for true and false")
        return scale

    def _group_of_scores(self, labels: ConceptLabels) -> list[int]:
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
        return groups


def _task_of(context: Context, encoder: Encoder | None) -> Task:
    """The run's; but where only scores were saved, the predictor shows how many outputs there are."""
    if context.has_model or context.task.count or encoder is None or encoder.predictor is None:
        return context.task
    if context.task.has_one_class and context.data.labels.dtype.kind != "i":
        raise InputError("intervention: the labels are not classes, so set the model's task, or save its `outputs`.")
    outputs = encoder.predictor(encoder.scores(context.trial(encoder.needs)))
    return replace(context.task, names=[str(output) for output in range(outputs.shape[1])])


def _end_and_area(curves: Tensor, corrections: Tensor) -> Tensor:
    """... x 2, from ... x `corrections`: the summaries of a curve."""
    areas = curve_area(curves.flatten(0, -2), corrections).reshape(curves.shape[:-1])
    return torch.stack([curves[..., -1], areas], dim=-1)


def _expected_credit(shuffled: Tensor, donors: Tensor) -> Tensor:
    """samples x summaries: what shuffled labels earn on a sample, and what its own labels earn beyond the mean.

    Without the second part, a resample would move the labels' shares only on the true side, and blur the test.
    """
    surplus = (shuffled - shuffled.nanmean((0, 1))).nan_to_num()
    return shuffled.mean(1) + sums_by(donors.T.flatten(), surplus.flatten(0, 1), len(shuffled)) / len(donors)


def _outcome(
    context: Context, performance: Performance, corrections: Tensor, credit: Mapping[str, Tensor], donors: Tensor
) -> Outcome:
    measure = f"task {performance.name}"
    lowest, highest = performance.bounds
    draws = performance.draws(context.resamples, credit["true"])
    before = draws[:, 0]
    after, area = _end_and_area(draws, corrections).T
    after_by_chance, area_by_chance = performance.draws(
        context.resamples, _expected_credit(credit["shuffled"], donors)
    ).T
    sampling = context.resamples.among(performance.known)
    step = performance.step_among(sampling)
    score = partial(
        Score,
        sampling=sampling,
        better="higher",
        bounds=performance.bounds,
        widening=performance.widening,
        undefined=f"The {measure} is undefined, because the labels do not vary.",
    )
    change = partial(score, bounds=(lowest - highest, highest - lowest))

    def chance(reached: Tensor, by_chance: Tensor, widening: Widening) -> Chance:
        """The better of no correction and shuffled labels, with a paired test."""
        rival = by_chance if by_chance[0] > before[0] + _ROUNDING else before
        level = float(rival[0])
        lead = change("lead", reached - rival, chance=Chance(level=0), widening=widening, meaning="")
        return lead.paired(Chance(level=level))

    whole_step, half_step = Widening(step=step), Widening(step=step / 2)
    at_the_end = chance(after, after_by_chance, whole_step)
    start = float(before[0])
    gain = change(
        "gain",
        after - before,
        chance=replace(at_the_end, level=at_the_end.level - start, best=highest - start),
        widening=whole_step,
        meaning=f"How much the {measure} rises when every concept is set to its true value.",
    )
    corrected = score(
        "corrected_accuracy", after, chance=at_the_end, meaning=f"The {measure} with every concept corrected."
    )
    mean = score(
        "area",
        area,
        chance=chance(area, area_by_chance, half_step),
        widening=half_step,
        meaning=f"The mean {measure} along the curve, from no corrections to all.",
    )
    shuffled = Chance.from_draws(credit["totals"] / performance.possible.nansum())
    curve = score("curve", draws, for_each=corrections.tolist(), chance=shuffled, meaning="")
    chart = Curves(
        x="corrected", y="accuracy", x_axis="corrections", y_axis=measure, baseline_name="another sample's labels"
    )
    columns = {"corrected": corrections, "accuracy": curve}
    return Outcome(title="Intervention", scores=[gain, corrected, mean], columns=columns, charts=[chart])


def _scores_on(data: Data, encoder: Encoder) -> Steps[Tensor]:
    state = yield Pass(data, lambda batch: {"scores": Rows(encoder.scores(batch))}, encoder.needs, keep=True)
    return torch.as_tensor(state.tensors["scores"])
