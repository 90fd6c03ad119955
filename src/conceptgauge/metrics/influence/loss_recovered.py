"""How much of the model's performance survives when a layer is replaced by its reconstruction."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np
import pandas as pd
import torch

from conceptgauge.core import (
    Batch,
    Chance,
    ConceptSet,
    Context,
    Encoder,
    InputError,
    Layer,
    Outcome,
    Pass,
    Result,
    Rows,
    State,
    Steps,
    together,
)
from conceptgauge.metrics.influence.splicing import spliced_losses
from conceptgauge.metrics.shared.formulas import recovered
from conceptgauge.protocol.positions import CountingMetric
from conceptgauge.scores.bootstrap import Estimate
from conceptgauge.utilities.arrays import Array, ratio

_CLEAN, _ZERO, _MEAN, _FIRST_SET = range(4)
_NO_INTERVAL = (
    "There is no interval: it needs two independent samples, and an ablation that does harm in every resample."
)


class LossRecovered(CountingMetric):
    """The share of the loss that a layer saves, which its concepts' reconstruction saves too.

    recovered_mean = (loss_mean - loss_spliced) / (loss_mean - loss_clean), where the counted positions are replaced by
    the mean activation or by their reconstruction. It is not clipped, and chance is 0. `recovered_zero` replaces them
    by 0 instead of the mean, and `kl` is KL(clean || spliced). The loss is the cross-entropy in nats: of the next
    token, or of a classifier's labels.

    Examples:
        >>> report = cg.testing.toy_case().evaluate(cg.LossRecovered())
        >>> report["loss_recovered"]["recovered_mean"].value
        1.0
    """

    name: ClassVar[str] = "loss_recovered"
    dimension: ClassVar[int] = 4
    needs_model: ClassVar[bool] = True
    supported_tasks: ClassVar[tuple[str, ...]] = ("next_token", "classification", "binary", "multilabel")

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        self._require_decoder(concept_set)
        if context.task.name != "next_token":
            context.task.require(self.name, "log_probability")
            context.require.labels(self.name)
            context.model.head(concept_set.layer)
        elif concept_set.layer.is_padded:
            context.model.token_head(concept_set.layer)
        else:
            raise InputError(f"{self.name} replaces tokens, and {concept_set.layer} does not have one vector for each.")

    def measure_run(self, context: Context, sets: Sequence[ConceptSet]) -> Steps[dict[str, Outcome]]:
        """The sets at one layer together, so that they share the clean and the two ablated passes."""
        encoders = yield from together(concept_set.fitted() for concept_set in sets)
        at_layer: dict[Layer, list[Encoder]] = {}
        for encoder in encoders:
            at_layer.setdefault(encoder.layer, []).append(encoder)
        states = yield from together(self._losses(context, group) for group in at_layer.values())
        state_at = dict(zip(at_layer, states, strict=True))
        outcomes = {}
        for concept_set, encoder in zip(sets, encoders, strict=True):
            column = _FIRST_SET + at_layer[encoder.layer].index(encoder)
            outcome = self._outcome(context, encoder, state_at[encoder.layer], column)
            warnings = [*encoder.warnings, *(context.overlap_warnings() if encoder.fitted_on_fit_data else [])]
            outcomes[concept_set.name] = replace(outcome, warnings=warnings)
        return outcomes

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        state = yield from self._losses(context, [encoder])
        return self._outcome(context, encoder, state, _FIRST_SET)

    def _losses(self, context: Context, encoders: Sequence[Encoder]) -> Steps[State]:
        positions = self._positions(context, encoders[0].layer)
        mean = yield from positions.mean()

        def update(batch: Batch) -> dict[str, Rows]:
            activations = positions.activations(batch)
            replacements = [torch.zeros_like(mean), mean]
            for encoder in encoders:
                replacements.append(encoder.coder.decode_rows(positions.codes(batch, encoder), activations))
            sums = spliced_losses(context, batch, positions, replacements)
            if not np.isfinite(sums["loss"]).all():
                sample = int(batch.samples[~np.isfinite(sums["loss"]).all(1)][0])
                raise InputError(f"{self.name}: the loss is NaN or infinite for {batch.data.id(sample)}.")
            return {name: Rows(values) for name, values in sums.items()}

        state: State = yield Pass(context.data, update, encoders[0].needs, inputs=True)
        return state

    def _outcome(self, context: Context, encoder: Encoder, state: State, column: int) -> Outcome:
        weights = context.bootstrap.weights
        predictions = weights @ state["predictions"]
        loss = ratio(weights @ state["loss"], predictions[:, None])
        kl = ratio(weights @ state["kl"], predictions[:, None])
        results = self._results(context, loss, kl, column, among=state["predictions"] > 0)
        columns = {"loss_clean": _CLEAN, "loss_spliced": column, "loss_zero": _ZERO, "loss_mean": _MEAN}
        row = {name: loss[0, place] for name, place in columns.items()}
        row |= {result.score: result.value for result in results}
        row["low"], row["high"] = results[0].interval or (None, None)
        conventions = {"loss": "cross-entropy in nats", "baseline": "the mean activation"}
        return Outcome(
            title="Loss recovered",
            results=results,
            table=pd.DataFrame([row], dtype=float).assign(predictions=int(predictions[0])),
            charts=[],
            conventions=self._positions(context, encoder.layer).conventions | conventions,
        )

    def _results(self, context: Context, loss: Array, kl: Array, column: int, among: Array) -> list[Result]:
        """`loss` and `kl` are resamples x versions of the layer."""
        bootstrap = context.bootstrap
        # The mean activation is an estimate too, so another constant may recover this share by luck.
        luck = 2 / np.sqrt(len(context.fit_data or context.data))
        no_recovery = Chance(level=0, low=-luck, high=luck)

        def share(score: str, draws: Array, chance: Chance, ablation: str, meaning: str) -> Result:
            estimate = bootstrap.estimate(draws, among=among)
            if np.isnan(draws[~np.isnan(loss[:, _CLEAN])]).any():  # a denominator near 0 leaves the ratio unbounded
                estimate = Estimate(estimate.value, n=estimate.n)
            undefined = f"Replacing the counted positions by {ablation} does no harm, so there is nothing to recover."
            if not among.any():
                undefined = "There is no prediction to score."
            elif not self.class_token and context.task.name != "next_token":
                undefined += " If the model reads a class token there, set class_token."
            return Result.of(
                score,
                estimate,
                baseline=chance,
                better="higher",
                meaning=meaning,
                undefined=undefined,
                no_interval=_NO_INTERVAL,
            )

        def paired(level: float, gains: Array, harm: float, sign: int) -> Chance:
            """The mean activation's score is from the same samples, so the test is of the difference."""
            estimate = bootstrap.estimate(gains, among=among)
            no_gain = Chance(level=0, low=-luck * abs(harm), high=luck * abs(harm))
            test = Result.of("gain", estimate, baseline=no_gain, better="higher", meaning="The gain.")
            return Chance(level=level).tested_by(
                sign * estimate.value, np.nan if test.p_value is None else test.p_value
            )

        clean, zero, mean, spliced = loss[:, [_CLEAN, _ZERO, _MEAN, column]].T
        return [
            share(
                "recovered_mean",
                recovered(spliced, mean, clean),
                no_recovery,
                "the mean",
                "Of the harm that replacing the layer by its mean does to the loss, the share that the concepts undo.",
            ),
            share(
                "recovered_zero",
                recovered(spliced, zero, clean),
                paired(float(recovered(mean[0], zero[0], clean[0])), mean - spliced, mean[0] - clean[0], 1),
                "0",
                "The same against replacing the layer by 0, which flatters: chance is what the mere mean scores.",
            ),
            Result.of(
                "kl",
                bootstrap.estimate(kl[:, column].clip(min=0), bounds=(0, np.inf), among=among),
                baseline=paired(float(kl[0, _MEAN]), kl[:, _MEAN] - kl[:, column], kl[0, _MEAN], -1),
                better="lower",
                meaning="How far the predictions move, in nats, when the layer is replaced by its reconstruction.",
                undefined="There is no prediction to score.",
            ),
            share(
                "kl_recovered",
                recovered(kl[:, column], kl[:, _MEAN], 0),
                no_recovery,
                "the mean",
                "1 minus that divergence over the one that the mean activation causes.",
            ),
        ]
