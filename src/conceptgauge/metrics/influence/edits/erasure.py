"""What happens when a concept is removed from a layer, and whether it is gone."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import compress
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from conceptgauge.core import (
    Batch,
    Chance,
    Context,
    Contribution,
    Dots,
    Encoder,
    Outcome,
    Resamples,
    Rows,
    Score,
    Steps,
    Sum,
    Widening,
    as_floats,
    exact,
    ratio,
)
from conceptgauge.engine.codes import columns_of
from conceptgauge.metrics.influence.edits.metric import OneAtATime, Subjects
from conceptgauge.metrics.influence.edits.predictions import Edits, Prediction, Readout
from conceptgauge.metrics.influence.edits.readability import SHUFFLES, aucs_after, aucs_before
from conceptgauge.metrics.influence.edits.vectors import codes_of, has_codes, label_names, labels_of
from conceptgauge.protocol.chance.spread import sample_means
from conceptgauge.scores.intervals import UNIT
from conceptgauge.utilities.arrays import Array
from conceptgauge.utilities.tensors import on_device

_FEWEST_ON_A_SIDE = 10
_FEW_LABELS = "It needs ten samples with the concept and ten without, and a vector that is not 0."
_SHIFT, _TOP, _LOG_ODDS, _LOSS = range(4)


class Erasure(OneAtATime):
    """How far the predictions move when a concept is removed from the layer, what that costs, and what is left of it.

    With a decoder, the concept's code times its vector is subtracted. Otherwise the layer is projected as LEACE does.
    `shift` is half the summed change in the probabilities, against 20 meaningless vectors. Labels of the classes add
    `performance_change`. Labels of the concept add `readable`, a new probe's AUC, and with a target `gap_removed`.

    Examples:
        >>> report = cg.testing.toy_case(concepts=cg.CAVs("early")).evaluate(cg.Erasure(only="green"))
        >>> [result.score for result in report["erasure"]]
        ['shift/green', 'performance_change/green', 'gap_removed/green', 'readable/green']
    """

    name: ClassVar[str] = "erasure"
    depends_on: ClassVar = {"layer_shift": "A code is taken to 0, so it matters where its 0 lies."}

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        readout = self._readout(context, encoder)
        subjects = yield from self._subjects(readout.positions, encoder)
        removals, meaningless = _removals(encoder, subjects)
        has_classes, label_warnings = self._class_labels(context)
        labels = labels_of(context.data, label_names(encoder, subjects.concepts), discrete=True)
        is_labelled: Array = np.asarray(~np.isnan(labels).all(0))
        state = yield from _erased(readout, removals, meaningless, has_classes, keeps_means=bool(is_labelled.any()))
        self._check_finite(context, state["after"])

        before, after = state["before"], state["after"][:, : len(subjects.names)]
        shifts_by_chance = hits_by_chance = before.new_empty(0)
        if "chance" in state:  # with codes, each has a column for each concept
            shifts_by_chance, hits_by_chance = (
                state["chance"].T.unflatten(1, (len(subjects.meaningless), -1)).squeeze(2)
            )
        shift = subjects.score(
            context,
            "shift",
            state["after"][..., _SHIFT],
            chance=Chance.from_sizes(shifts_by_chance / len(before)),
            bounds=UNIT,
            meaning="How far the predicted probabilities move when the concept is removed from the layer.",
        )
        changed = subjects.defined(exact(after[..., _TOP] != before[..., _TOP]).mean(0))
        columns: dict[str, Any] = {"concept": subjects.names, "shift": shift, "changed": changed}
        columns |= dict.fromkeys(("gap_before", "gap_after", "auc_before", "auc_after"), np.nan)
        scores = [shift]
        if readout.reads_tokens:
            scores.append(_loss_change(context, subjects, state["tokens"], (after - before)[..., _LOSS]))
        if has_classes:
            scores.append(_performance_change(context, subjects, before[..., _TOP], after[..., _TOP], hits_by_chance))

        has_few = np.minimum((labels == 0).sum(0), (labels == 1).sum(0)) < _FEWEST_ON_A_SIDE
        labels[:, has_few | np.isnan(shift.value)] = np.nan
        of_labels = []
        if is_labelled.any() and readout.target is not None:
            of_labels.append(_gap_removed(context, subjects, labels, before[..., _LOG_ODDS], after[..., _LOG_ODDS]))
        if is_labelled.any():
            of_labels.append(_readable(context, subjects, labels, state, removals.vectors))
        for score, own_columns in of_labels:
            scores.append(score)
            columns |= own_columns
        outcome = Outcome(
            scores=[replace(score, rank=shift.rank) for score in scores],
            columns=columns,
            charts=[Dots(label="concept", value="shift", axis="shift in the probabilities")],
            warnings=[*subjects.warnings, *label_warnings],
            conventions=self._conventions(readout) | {"removal": "code" if has_codes(encoder.coder) else "projection"},
        )
        unlabelled = list(compress(subjects.names, ~is_labelled))
        not_asked = {f"{score.name}/{name}" for score, _ in of_labels for name in unlabelled}
        return replace(outcome, results=[result for result in outcome.results if result.score not in not_asked])


def _removals(encoder: Encoder, subjects: Subjects) -> tuple[Edits, Edits]:
    """Of the concepts, and of chance: 20 versions, or with codes 20 x concepts."""
    ruler, meaningless = subjects.ruler, subjects.meaningless
    if not has_codes(encoder.coder):
        steps = subjects.steps
        return Edits(-steps, ruler.amounts_of(steps)), Edits(-meaningless, ruler.amounts_of(meaningless))
    concepts = on_device(subjects.concepts, meaningless.device)

    def codes(rows: Tensor) -> Tensor:
        return columns_of(codes_of(encoder, rows), concepts)

    scaled = (meaningless[:, None] * ruler.lengths(subjects.vectors)[:, None]).flatten(0, 1)
    return Edits(-subjects.vectors, codes), Edits(-scaled, lambda rows: codes(rows).repeat(1, len(meaningless)))


def _erased(
    readout: Readout, removals: Edits, meaningless: Edits, has_classes: bool, *, keeps_means: bool
) -> Steps[dict[str, Tensor]]:
    """`before` and `after` are samples x versions x (shift, top output, log-odds, loss).

    `chance` is versions x (summed shift, number of right predictions).
    """
    positions, task = readout.positions, readout.positions.context.task

    def update(batch: Batch) -> dict[str, Contribution]:
        views = readout.views(batch)
        unedited = readout.unedited(views)
        probabilities = task.scaled(unedited.logits)

        def shift(edited: Prediction) -> Tensor:
            return exact((task.scaled(edited.logits) - probabilities).abs_().sum(2) / 2)

        def in_full(edited: Prediction) -> Tensor:
            losses = edited.losses() if edited.losses else torch.zeros_like(edited.log_odds)
            parts = (shift(edited), task.explained(edited.logits), edited.log_odds, losses)
            return torch.stack([exact(part) for part in parts], dim=2)

        def in_brief(edited: Prediction) -> Tensor:
            labels = on_device(batch.labels if has_classes else -1, edited.logits.device)
            return torch.stack([shift(edited), exact(task.explained(edited.logits) == labels)], dim=2)

        kept: dict[str, Contribution] = {
            "before": Rows(in_full(unedited).transpose(0, 1)),
            "after": Rows(readout.measured(views, unedited, removals, in_full)),
        }
        if len(meaningless.vectors):
            kept["chance"] = Sum(readout.measured(views, unedited, meaningless, in_brief).sum(0))
        if readout.reads_tokens:
            kept["tokens"] = Rows(views[0].predicted_tokens)
        if keeps_means:
            sizes = positions.mask(batch).sum(1, keepdim=True).clamp(min=1)
            kept["amounts"] = Rows(positions.sums(batch, removals.amounts(positions.activations(batch))) / sizes)
            kept["means"] = Rows(sample_means(positions, batch))
        return kept

    state = yield readout.visit(update)
    return dict(state.tensors)


def _loss_change(context: Context, subjects: Subjects, tokens: Tensor, changes: Tensor) -> Score:
    resamples = context.resamples
    draws = ratio(resamples.sums(changes), resamples.sums(tokens)[:, None])
    meaning = "The loss of each predicted token after the removal minus before it, in nats."
    return subjects.each("loss_change", draws, resamples.among(tokens > 0), meaning=meaning)


def _performance_change(
    context: Context, subjects: Subjects, before: Tensor, after: Tensor, hits_by_chance: Tensor
) -> Score:
    """A gain is tested against 0. Erasing anything does some harm, so a loss must also exceed that of chance."""
    performance = context.task.performance(on_device(context.labels, context.device))
    credit = performance.credit(before.T)
    by_chance = Chance.from_draws((hits_by_chance - credit.nansum()) * performance.step)
    sampling = context.resamples.among(performance.known)
    return subjects.each(
        "performance_change",
        performance.draws(context.resamples, (performance.credit(after.T) - credit).T),
        sampling,
        chance=Chance(level=0, low=np.minimum(by_chance.low, 0), high=0, freedom=by_chance.freedom),
        widening=Widening(step=performance.step_among(sampling)),
        meaning=f"The model's {performance.name} after the removal minus before it.",
    )


def _gap_removed(
    context: Context, subjects: Subjects, labels: Array, before: Tensor, after: Tensor
) -> tuple[Score, dict[str, Any]]:
    resamples, sides = context.resamples, exact(labels, context.device)
    if not context.intervals:  # whether there is a value depends on an interval
        resamples = Resamples(context.bootstrap.resampling(True), context.device)

    def gaps(log_odds: Tensor) -> Tensor:
        present, absent = (resamples.means(log_odds.where(sides == side, torch.nan)) for side in (1, 0))
        return present - absent

    first, second = gaps(before), gaps(after)
    meaning = "The share that the removal takes from the gap in log-odds between samples with and without the concept."
    gap = subjects.each("gap_removed", first, resamples.among(~np.isnan(labels)), meaning=meaning)
    low, high = gap.limits
    draws = np.where((low > 0) | (high < 0), as_floats(1 - ratio(second, first)), np.nan)
    # A few resamples have almost no gap. Their huge ratios would swamp the standard error, and not the percentiles.
    draws[1:] = draws[1:].clip(*np.quantile(np.where(np.isnan(draws), draws[0], draws), [0.02, 0.98], axis=0))
    undefined = f"There was no clear gap to remove. {_FEW_LABELS}"
    return replace(gap, draws=draws, undefined=undefined), {"gap_before": first[0], "gap_after": second[0]}


def _readable(
    context: Context, subjects: Subjects, labels: Array, state: Mapping[str, Tensor], vectors: Tensor
) -> tuple[Score, dict[str, Any]]:
    means = exact(state["means"])
    after, shuffled = (
        means.new_full((rows, labels.shape[1]), torch.nan) for rows in (len(context.resamples.counts), SHUFFLES)
    )
    for concept in np.flatnonzero(~np.isnan(labels).all(0)).tolist():
        removed = -state["amounts"][:, concept, None] * exact(vectors[concept])
        after[:, concept], shuffled[:, concept] = aucs_after(context, means, removed, labels[:, concept])
    score = subjects.each(
        "readable",
        after,
        context.resamples.among(~np.isnan(labels)),
        chance=replace(Chance.from_shuffles(shuffled, level=0.5), only_above=True),
        bounds=UNIT,
        meaning="The AUC with which a new linear probe still reads the concept after its removal.",
        undefined=_FEW_LABELS,
    )
    return score, {"auc_before": aucs_before(context, means, labels), "auc_after": after[0]}
