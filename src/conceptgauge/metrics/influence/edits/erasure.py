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
    Rows,
    Score,
    Steps,
    Sum,
    Widening,
    exact,
    ratio,
)
from conceptgauge.engine.codes import columns_of
from conceptgauge.metrics.influence.edits.metric import NO_LENGTH, OneAtATime, Subjects
from conceptgauge.metrics.influence.edits.predictions import Edits, Prediction, Readout
from conceptgauge.metrics.influence.edits.readability import SHUFFLES, probe_aucs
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
        labels = labels_of(context.data, label_names(encoder, subjects.concepts), discrete=True)
        is_labelled = ~np.isnan(labels).all(0)
        state = yield from _erased(readout, removals, meaningless, keeps_means=bool(is_labelled.any()))
        self._check_finite(context, state["after"])

        count = len(subjects.names)
        before, after = state["before"], state["after"][:, :count]
        of_chance = state["chance"].view(len(subjects.meaningless), -1).squeeze(1) / len(before)
        shift = subjects.score(
            context,
            "shift",
            state["after"][..., _SHIFT],
            chance=replace(Chance.from_draws(of_chance), only_above=True),
            bounds=UNIT,
            meaning="How far the predicted probabilities move when the concept is removed from the layer.",
        )
        changed = subjects.defined(exact(after[..., _TOP] != before[..., _TOP]).mean(0))
        columns: dict[str, Any] = {"concept": subjects.names, "shift": shift, "changed": changed}
        scores, warnings = [shift], list(subjects.warnings)
        alike: dict[str, Any] = {
            "better": "neither",
            "for_each": subjects.names,
            "rank": shift.rank,
            "undefined": NO_LENGTH,
        }
        if readout.reads_tokens:
            scores.append(_loss_change(context, subjects, state["tokens"], (after - before)[..., _LOSS], alike))
        elif context.data.has("labels"):
            faults = self._label_faults(context)
            warnings += faults
            if not faults:
                scores.append(_performance_change(context, subjects, before[..., _TOP], after[..., _TOP], alike))

        is_usable = np.minimum((labels == 0).sum(0), (labels == 1).sum(0)) >= _FEWEST_ON_A_SIDE
        labels[:, ~is_usable | np.isnan(shift.value)] = np.nan
        columns |= dict.fromkeys(("gap_before", "gap_after", "auc_before", "auc_after"), np.nan)
        of_labels = []
        if is_labelled.any() and readout.target is not None:
            of_labels.append(_gap_removed(context, labels, before[..., _LOG_ODDS], after[..., _LOG_ODDS], alike))
        if is_labelled.any():
            of_labels.append(_readable(context, labels, state, removals.vectors, alike))
        for score, own_columns in of_labels:
            scores.append(score)
            columns |= own_columns
        outcome = Outcome(
            scores=scores,
            columns=columns,
            charts=[Dots(label="concept", value="shift", axis="shift in the probabilities")],
            warnings=warnings,
            conventions=self._conventions(readout) | {"removal": "code" if has_codes(encoder.coder) else "projection"},
        )
        unlabelled = set(compress(subjects.names, ~is_labelled))
        not_asked = {f"{score.name}/{name}" for score, _ in of_labels for name in unlabelled}
        return replace(outcome, results=[result for result in outcome.results if result.score not in not_asked])


def _removals(encoder: Encoder, subjects: Subjects) -> tuple[Edits, Edits]:
    """Of the concepts, and of chance: 20 versions, or with codes 20 x concepts."""
    ruler, meaningless = subjects.ruler, subjects.meaningless
    if has_codes(encoder.coder):
        concepts = on_device(subjects.concepts, meaningless.device)

        def codes(rows: Tensor) -> Tensor:
            return columns_of(codes_of(encoder, rows), concepts)

        scaled = (meaningless[:, None] * ruler.lengths(subjects.vectors)[:, None]).flatten(0, 1)
        return Edits(-subjects.vectors, codes), Edits(-scaled, lambda rows: codes(rows).repeat(1, len(meaningless)))

    def projection(steps: Tensor) -> Edits:
        filters = ruler.filters(steps)
        return Edits(-steps, lambda rows: ruler.amounts(rows, filters))

    return projection(subjects.steps), projection(meaningless)


def _erased(readout: Readout, removals: Edits, meaningless: Edits, *, keeps_means: bool) -> Steps[dict[str, Tensor]]:
    """`before` and `after` are samples x versions x (shift, top output, log-odds, loss)."""
    positions, task = readout.positions, readout.positions.context.task

    def update(batch: Batch) -> dict[str, Contribution]:
        views = readout.views(batch)
        unedited = readout.unedited(views)
        probabilities = task.scaled(unedited.logits)

        def shift(edited: Prediction) -> Tensor:
            return exact((task.scaled(edited.logits) - probabilities).abs_().sum(2) / 2)

        def in_full(edited: Prediction) -> Tensor:
            losses = edited.losses() if edited.losses else torch.zeros_like(edited.log_odds)
            return torch.stack(
                list(map(exact, (shift(edited), task.explained(edited.logits), edited.log_odds, losses))), 2
            )

        kept: dict[str, Contribution] = {
            "before": Rows(in_full(unedited).transpose(0, 1)),
            "after": Rows(readout.measured(views, unedited, removals, in_full)),
            "chance": Sum(readout.measured(views, unedited, meaningless, shift).sum(0)),
        }
        if readout.reads_tokens:
            kept["tokens"] = Rows(views[0].predicted_tokens)
        if keeps_means:
            sizes = positions.mask(batch).sum(1, keepdim=True).clamp(min=1)
            kept["amounts"] = Rows(positions.sums(batch, removals.amounts(positions.activations(batch))) / sizes)
            kept["means"] = Rows(sample_means(positions, batch))
        return kept

    state = yield readout.visit(update)
    return dict(state.tensors)


def _loss_change(
    context: Context, subjects: Subjects, tokens: Tensor, changes: Tensor, alike: Mapping[str, Any]
) -> Score:
    resamples = context.resamples
    draws = subjects.defined(ratio(resamples.sums(changes), resamples.sums(tokens)[:, None]))
    meaning = "The loss of each predicted token after the removal minus before it, in nats."
    return Score("loss_change", draws, resamples.among(tokens > 0), meaning=meaning, **alike)


def _performance_change(
    context: Context, subjects: Subjects, before: Tensor, after: Tensor, alike: Mapping[str, Any]
) -> Score:
    performance = context.task.performance(on_device(context.labels, context.device))
    gains = (performance.credit(after.T) - performance.credit(before.T)).T
    sampling = context.resamples.among(performance.known)
    return Score(
        "performance_change",
        subjects.defined(performance.draws(context.resamples, gains)),
        sampling,
        chance=0,
        widening=Widening(step=performance.step_among(sampling)),
        meaning=f"The model's {performance.name} after the removal minus before it.",
        **alike,
    )


def _gap_removed(
    context: Context, labels: Array, before: Tensor, after: Tensor, alike: Mapping[str, Any]
) -> tuple[Score, dict[str, Any]]:
    resamples, sides = context.resamples, exact(labels, context.device)

    def gaps(log_odds: Tensor) -> Tensor:
        present, absent = (resamples.means(log_odds.where(sides == side, torch.nan)) for side in (1, 0))
        return present - absent

    first, second = gaps(before), gaps(after)
    meaning = "The share that the removal takes from the gap in log-odds between samples with and without the concept."
    gap = Score("gap_removed", first, resamples.among(~np.isnan(labels)), meaning=meaning, **alike)
    low, high = gap.limits
    draws = (1 - ratio(second, first)).where(on_device((low > 0) | (high < 0), context.device), torch.nan)
    undefined = f"There was no clear gap to remove. {_FEW_LABELS}"
    return replace(gap, draws=draws, undefined=undefined), {"gap_before": first[0], "gap_after": second[0]}


def _readable(
    context: Context, labels: Array, state: Mapping[str, Tensor], vectors: Tensor, alike: Mapping[str, Any]
) -> tuple[Score, dict[str, Any]]:
    means = exact(state["means"])
    undefined = means.new_full((len(context.resamples.counts), labels.shape[1]), torch.nan)
    before, after, shuffled = undefined[0].clone(), undefined.clone(), undefined[:SHUFFLES].clone()
    for concept in np.flatnonzero(~np.isnan(labels).all(0)).tolist():
        removed = -state["amounts"][:, concept, None] * exact(vectors[concept])
        before[concept] = probe_aucs(context, means, 0, labels[:, concept])[0][0]
        after[:, concept], shuffled[:, concept] = probe_aucs(context, means, removed, labels[:, concept])
    score = Score(
        "readable",
        after,
        context.resamples.among(~np.isnan(labels)),
        chance=replace(Chance.from_shuffles(shuffled, level=0.5), only_above=True),
        bounds=UNIT,
        meaning="The AUC with which a new linear probe still reads the concept after its removal.",
        **{**alike, "undefined": _FEW_LABELS},
    )
    return score, {"auc_before": before, "auc_after": after[0]}
