"""Test-time intervention on a concept bottleneck (Koh et al. 2020)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar, Literal

import torch
from pydantic import PositiveInt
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
    shuffles,
)
from conceptgauge.data.labels import ConceptLabels
from conceptgauge.errors import suggestion
from conceptgauge.metrics.accuracy.corrections import Corrections, Interface, as_logits, discrete_labels, through_layer
from conceptgauge.metrics.accuracy.cosines import are_cosines
from conceptgauge.metrics.accuracy.matching import Matching, match_labels
from conceptgauge.metrics.accuracy.scale import Scale, decide_scale, soft_logits
from conceptgauge.metrics.shared.curves import curve_area, curve_points
from conceptgauge.models.performance import Performance
from conceptgauge.utilities.options import Function
from conceptgauge.utilities.tensors import blocks, on_device

_MOST_STEPS = 32
_SHUFFLES = 10
_COSTLY_SHUFFLES = 3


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
        if reads_scale and self.scale == "auto" and discrete_labels(matching).any() and are_cosines(context, encoder):
            raise InputError(f"{self.name}: {concept_set} holds cosines, which have no value for true or for false.")
        if self.intervene is None:
            self._scale(context, matching, encoder.scores(context.trial(encoder.needs)))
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
        performance = context.task.performance(on_device(context.labels, context.device))
        points = on_device(curve_points(corrections.groups, _MOST_STEPS), context.device)
        credit = yield from self._credit(context, encoder, performance, corrections, points)
        draws = performance.draws(context.resamples, credit["true"])
        outcome = _outcome(context, performance, points, draws, credit["shuffled"] / performance.possible.nansum())
        conventions = {
            "performance": performance.name,
            "by": "group" if self.groups else self.by,
            "scale": scale,
            "order": self.order,
            "orders": f"mean of {self._orders}",
            "through": "the layer" if self.intervene is None else "the model's own interface",
            "matched_by": matching.by,
            "baseline": "no correction",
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
            targets, warnings = as_logits(targets, matching, scores)
        if not discrete_labels(matching).all():
            own_scores = yield from _scores_on(context.data, encoder)
            is_soft, soft_warnings = soft_logits(own_scores[:, matching.columns], matching.truth, self.scale)
            targets = torch.where(on_device(is_soft, context.device), targets.logit(eps=0.001), targets)
            warnings += soft_warnings
        return targets, warnings

    def _credit(
        self, context: Context, encoder: Encoder, performance: Performance, corrections: Corrections, points: Tensor
    ) -> Steps[dict[str, Tensor]]:
        """At each of the curve's `points`: each sample's `true` credit, and the total with `shuffled` labels."""
        device, count = context.device, len(context.data)
        if self.intervene is None:
            outputs_with = partial(through_layer, context, encoder)
            needs_inputs, draws = context.model.head(encoder.layer).needs_inputs, _SHUFFLES
        else:
            outputs_with = partial(Interface(context, encoder, self.intervene).outputs)
            needs_inputs, draws = True, _COSTLY_SHUFFLES
        # orders x samples: whose labels are written
        themselves = torch.arange(count, device=device).expand(self._orders, -1)
        others = shuffles(context.random.each(draws, "shuffled labels"), count, device)

        def curves(batch: Batch, donors: Tensor, turns: Tensor) -> Tensor:
            values = corrections.values[donors[:, batch.samples]]
            is_never_due = (corrections.group_of_unit < 0) | values.isnan()
            turns = turns[: len(donors), :, corrections.group_of_unit].masked_fill(is_never_due, corrections.groups)
            values = values.nan_to_num()
            predictions = []
            for part in blocks(len(points), values.numel(), device):
                outputs = outputs_with(batch, values, turns < points[part, None, None, None])
                predictions.append(context.task.predict(outputs))
            return performance.credit(torch.cat(predictions), batch.samples).reshape(len(points), len(donors), -1)

        def update(batch: Batch) -> dict[str, Contribution]:
            turns = self._turns(context, encoder, batch, corrections, max(self._orders, draws))
            true, shuffled = curves(batch, themselves, turns), curves(batch, others, turns)
            return {"true": Rows(true.mean(1).T), "shuffled": Sum(shuffled.nansum(2).T)}

        state = yield Pass(context.data, update, encoder.needs, inputs=needs_inputs)
        return dict(state.tensors)

    def _turns(self, context: Context, encoder: Encoder, batch: Batch, corrections: Corrections, orders: int) -> Tensor:
        """orders x samples x groups: how many corrections come before each group's."""
        if self.order == "uncertainty":
            return corrections.turns_by_uncertainty(encoder.scores(batch)).expand(orders, -1, -1)
        shape = orders, corrections.groups
        drawn = [context.random("order", sample).random(shape).argsort(1) for sample in batch.samples]
        return on_device(drawn, context.device).transpose(0, 1)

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


def _outcome(
    context: Context, performance: Performance, corrections: Tensor, draws: Tensor, shuffled: Tensor
) -> Outcome:
    """`draws` is resamples x `corrections`, and `shuffled` the same for shuffles of the concept labels."""
    measure = f"task {performance.name}"
    lowest, highest = performance.bounds
    before, after, area = draws[:, 0], draws[:, -1], curve_area(draws, corrections)
    score = partial(
        Score,
        sampling=context.resamples.among(performance.known),
        better="higher",
        bounds=performance.bounds,
        widening=performance.widening,
        undefined=f"The {measure} is undefined, because the labels do not vary.",
    )
    gain = score(
        "gain",
        after - before,
        chance=Chance(level=0, best=highest - float(before[0])),
        bounds=(lowest - highest, highest - lowest),
        widening=Widening(step=performance.step),
        meaning=f"How much the {measure} rises when every concept is set to its true value.",
    )
    half_step = Widening(step=performance.step / 2)
    area_gain = replace(gain, draws=area - before, widening=half_step)
    uncorrected = Chance(level=float(before[0]))
    corrected = score(
        "corrected_accuracy",
        after,
        chance=gain.paired(uncorrected),
        meaning=f"The {measure} with every concept corrected.",
    )
    mean = score(
        "area",
        area,
        chance=area_gain.paired(uncorrected),
        widening=half_step,
        meaning=f"The mean {measure} along the curve, from no corrections to all.",
    )
    curve = score("curve", draws, for_each=corrections.tolist(), chance=Chance.from_draws(shuffled), meaning="")
    chart = Curves(
        x="corrected", y="accuracy", x_axis="corrections", y_axis=measure, baseline_name="another sample's labels"
    )
    columns = {"corrected": corrections, "accuracy": curve}
    return Outcome(title="Intervention", scores=[gain, corrected, mean], columns=columns, charts=[chart])


def _scores_on(data: Data, encoder: Encoder) -> Steps[Tensor]:
    state = yield Pass(data, lambda batch: {"scores": Rows(encoder.scores(batch))}, encoder.needs, keep=True)
    return torch.as_tensor(state.tensors["scores"])
