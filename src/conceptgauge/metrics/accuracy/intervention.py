"""Test-time intervention on a concept bottleneck (Koh et al. 2020)."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal

import numpy as np
import pandas as pd
import torch
from pydantic import PositiveInt
from scipy.special import logit

from conceptgauge.core import (
    Array,
    Batch,
    Chance,
    ConceptLabels,
    ConceptSet,
    Context,
    Contribution,
    Curves,
    Encoder,
    InputError,
    Metric,
    Outcome,
    Pass,
    Performance,
    Result,
    Rows,
    State,
    Steps,
    Sum,
    Widening,
    as_array,
    chance_band,
    interval,
    listing,
    ratio,
    suggestion,
)
from conceptgauge.metrics.accuracy.cosines import are_cosines
from conceptgauge.metrics.accuracy.matching import Matching, match_labels
from conceptgauge.metrics.accuracy.scale import Scale, decide_scale, soft_logits
from conceptgauge.metrics.curves import curve_area, curve_points

_MOST_STEPS = 32
_SHUFFLES = 10


class Intervention(Metric):
    """The task's performance as 0, 1, 2, ... concepts of a bottleneck are set to their true values, in random orders.

    A concept without a label keeps the model's own value. Chance is the same with another sample's labels.

    Example:
        >>> report = cg.testing.toy_case(concepts=cg.Units("bottleneck")).evaluate(cg.Intervention())
        >>> [result.score for result in report["intervention"]]
        ['corrected_accuracy', 'gain', 'area']
    """

    name: ClassVar[str] = "intervention"
    dimension: ClassVar[int] = 1
    annotations: ClassVar[tuple[str, ...]] = ("labels", "concepts")
    needs_model: ClassVar[bool] = True

    by: Literal["concept", "group"] = "concept"
    """Correct one concept at a time, or one group. By default a group is the part of a name before `::`."""
    groups: Mapping[str, Sequence[str]] | None = None
    """The concepts of each group; it implies `by = "group"`. Concepts in no group are never corrected."""
    orders: PositiveInt = 5
    """Random orders for each sample. The curve is their mean."""
    scale: Scale = "auto"
    """Probabilities are set to 0 or 1; logits to their 5th or 95th percentile on fit_data."""

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        context.require.labels(self.name)
        encoder = concept_set.known
        if encoder is None or not encoder.coder.is_identity or encoder.layer.positions != 1:
            raise InputError(
                f"{self.name} needs the units of a bottleneck layer, one for each concept, "
                f"and {concept_set} is not that. List the sets that it is for in its `concepts`."
            )
        matching = match_labels(encoder, context.data.concepts)
        self._group_of_scores(matching.truth)
        if self.scale == "auto" and _is_discrete(matching).any() and are_cosines(context, encoder):
            raise InputError(f"{self.name}: {concept_set} holds cosines, which have no value for true or for false.")
        self._scale(context, matching, as_array(encoder.scores(context.trial(encoder.needs))))
        context.model.head(encoder.layer)

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        matching = match_labels(encoder, context.data.concepts)
        reference = context.fit_data or context.data
        state = yield Pass(reference, lambda batch: {"scores": Rows(encoder.scores(batch))}, encoder.needs, keep=True)
        scale = self._scale(context, matching, state["scores"])
        true_values, warnings = _true_values(matching, state["scores"], scale)
        if not _is_discrete(matching).all():
            own = yield Pass(context.data, lambda batch: {"scores": Rows(encoder.scores(batch))}, encoder.needs)
            is_logit, soft_warnings = soft_logits(own["scores"][:, matching.columns], matching.truth, self.scale)
            soft = matching.columns[is_logit]
            true_values[:, soft] = logit(true_values[:, soft].clip(0.001, 0.999))
            warnings += soft_warnings

        group_of_unit = np.full(encoder.count, -1)
        group_of_unit[matching.columns[matching.is_scored]] = self._group_of_scores(matching.truth)[matching.is_scored]
        corrections = curve_points(int(group_of_unit.max()) + 1, _MOST_STEPS)
        performance = context.task.performance(context.labels)
        credit = yield from self._credit(context, encoder, performance, true_values, group_of_unit, corrections)

        draws = performance.draws(context.bootstrap, credit["true"])
        shuffled = ratio(credit["shuffled"], np.nansum(performance.possible)).T  # shuffles x corrections
        chance, chance_low, chance_high = chance_band(shuffled, bounds=performance.bounds)
        units = context.bootstrap.units_in(performance.known)
        low, high = interval(draws, units, bounds=performance.bounds, widening=performance.widening)
        curve = Curves(
            x="corrected",
            y="accuracy",
            x_axis="corrections",
            y_axis=f"task {performance.name}",
            baseline_name="another sample's labels",
        )
        return Outcome(
            title="Intervention",
            results=_results(context, performance, corrections, draws, shuffled),
            table=pd.DataFrame(
                {
                    "corrected": corrections,
                    "accuracy": draws[0],
                    "low": low,
                    "high": high,
                    "baseline": chance,
                    "baseline_low": chance_low,
                    "baseline_high": chance_high,
                }
            ),
            charts=[curve],
            warnings=[*matching.warnings, *warnings],
            conventions={
                "performance": performance.name,
                "by": "group" if self.groups else self.by,
                "scale": scale,
                "orders": f"mean of {self.orders}",
                "matched_by": matching.by,
                "baseline": f"another sample's concept labels, over {_SHUFFLES} shuffles",
            },
        )

    def _credit(
        self,
        context: Context,
        encoder: Encoder,
        performance: Performance,
        true_values: Array,
        group_of_unit: Array,
        corrections: Array,
    ) -> Steps[State]:
        """`true` is samples x `corrections` of credit. `shuffled` is corrections x shuffles of total credit."""
        head = context.model.head(encoder.layer)
        groups = int(corrections[-1])
        count = len(context.data)
        donors = {  # orders x samples: whose labels are written
            "true": np.tile(np.arange(count), (self.orders, 1)),
            "shuffled": np.stack([context.random("shuffled labels", n).permutation(count) for n in range(_SHUFFLES)]),
        }

        def update(batch: Batch) -> dict[str, Contribution]:
            features = batch.features(encoder.layer)
            predicted = features.values[:, 0]
            rest = head.bind(features, batch.loaded_inputs)
            shape = (max(self.orders, _SHUFFLES), groups)
            turns = [context.random("order", sample).random(shape).argsort(1) for sample in batch.samples]
            # orders x samples x units. A unit in no group has its turn after the last correction.
            turn_of_unit = np.where(group_of_unit >= 0, np.stack(turns, axis=1)[:, :, group_of_unit], groups)
            curves = {}
            for name, donor in donors.items():
                written = torch.as_tensor(true_values[donor[:, batch.samples]]).to(predicted.dtype).to(predicted.device)
                is_due = torch.as_tensor(turn_of_unit[: len(donor)] < corrections[:, None, None, None])
                versions = torch.where(is_due.to(written.device) & ~written.isnan(), written, predicted)
                outputs = rest(versions.flatten(0, 1)[:, :, None])
                credit = performance.credit(context.task.predict(outputs), batch.samples)
                curves[name] = credit.reshape(len(corrections), len(donor), -1)
            return {"true": Rows(curves["true"].mean(1).T), "shuffled": Sum(np.nansum(curves["shuffled"], axis=2))}

        state: State = yield Pass(context.data, update, encoder.needs, inputs=head.needs_inputs)
        return state

    def _scale(self, context: Context, matching: Matching, scores: Array) -> str:
        is_discrete = _is_discrete(matching)
        scale, _ = decide_scale(scores[:, matching.columns[is_discrete]], self.scale)
        if scale == "logit" and is_discrete.any():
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


def _results(
    context: Context, performance: Performance, corrections: Array, draws: Array, shuffled: Array
) -> list[Result]:
    lowest, highest = performance.bounds
    measure = f"task {performance.name}"

    def result(
        score: str, values: Array, chance: Array, bounds: tuple[float, float], widening: Widening, meaning: str
    ) -> Result:
        estimate = context.bootstrap.estimate(values, bounds=bounds, among=performance.known, widening=widening)
        undefined = f"The {measure} is undefined, because the labels do not vary."
        return Result.of(
            score,
            estimate,
            baseline=Chance.from_draws(chance, bounds=bounds),
            better="higher",
            meaning=meaning,
            undefined=undefined,
        )

    return [
        result(
            "corrected_accuracy",
            draws[:, -1],
            shuffled[:, -1],
            performance.bounds,
            performance.widening,
            f"The {measure} with every concept corrected.",
        ),
        result(
            "gain",
            draws[:, -1] - draws[:, 0],
            shuffled[:, -1] - shuffled[:, 0],
            (lowest - highest, highest - lowest),
            Widening(step=performance.step),
            f"How much the {measure} rises when every concept is set to its true value.",
        ),
        result(
            "area",
            curve_area(draws, corrections),
            curve_area(shuffled, corrections),
            performance.bounds,
            Widening(step=performance.step / 2),
            f"The mean {measure} along the curve, from no corrections to all.",
        ),
    ]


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
    values = np.full((len(targets), scores.shape[1]), np.nan)
    values[:, matching.columns[matching.is_scored]] = targets[:, matching.is_scored]
    return values, warnings
