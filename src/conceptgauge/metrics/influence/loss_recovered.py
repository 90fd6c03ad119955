"""How much of the model's performance survives when a layer is replaced by its reconstruction."""

import math
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor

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
    Rows,
    Sampling,
    Score,
    Steps,
    exact,
    ratio,
    together,
)
from conceptgauge.protocol.positions import CountingMetric
from conceptgauge.utilities.tensors import CPU, on_device, sums_by

_CLEAN, _ZERO, _MEAN, _FIRST_SET = range(4)
_LEAST_HARM = 1e-6
# How many logits are made, and how many are scored, at once: a whole batch's would take gigabytes. On a CPU, the first
# is what the allocator can reuse, and the second what stays in the processor's cache.
_CPU_LOGITS = (30 * 2**18, 2**18)
_ACCELERATOR_LOGITS = (2**26, 2**26)
_NO_PREDICTION = "There is no prediction to score."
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
        outcomes = yield from together(self._measure(context, encoder, encoders) for encoder in encoders)
        return {concept_set.name: outcome for concept_set, outcome in zip(sets, outcomes, strict=True)}

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        return self._measure(context, encoder, [encoder])

    def _measure(self, context: Context, encoder: Encoder, encoders: Sequence[Encoder]) -> Steps[Outcome]:
        at_layer = tuple(other for other in encoders if other.layer == encoder.layer)
        key = ("spliced losses", at_layer, self.class_token)
        predictions, by_sample = yield from context.work.once(key, lambda: self._losses(context, at_layer))
        versions = [_CLEAN, _FIRST_SET + at_layer.index(encoder), _ZERO, _MEAN]
        sums = context.resamples.sums(by_sample[..., versions]).permute(1, 2, 0)
        loss, kl = ratio(sums, context.resamples.sums(predictions))
        scores = self._scores(context, loss, kl, context.resamples.among(predictions > 0))
        columns = dict(zip(("loss_clean", "loss_spliced", "loss_zero", "loss_mean"), loss[:, 0].tolist(), strict=True))
        columns |= {score.name: score.value for score in scores}
        columns["low"], columns["high"] = scores[0].limits
        conventions = {"loss": "cross-entropy in nats", "baseline": "the mean activation"}
        return Outcome(
            title="Loss recovered",
            scores=scores,
            columns=columns | {"predictions": int(predictions.sum())},
            charts=[],
            conventions=self._positions(context, encoder.layer).conventions | conventions,
        )

    def _losses(self, context: Context, encoders: Sequence[Encoder]) -> Steps[tuple[Tensor, Tensor]]:
        """Each sample's number of predictions; and the sums of their loss and divergence, as samples x 2 x versions."""
        layer = encoders[0].layer
        positions = self._positions(context, layer)
        mean = yield from positions.mean()
        predict = _of_tokens if context.task.name == "next_token" else _of_labels

        def update(batch: Batch) -> dict[str, Rows]:
            replacements = [torch.zeros_like(mean), mean]
            for encoder in encoders:
                codes = positions.codes(batch, encoder)
                replacements.append(encoder.coder.decode_rows(codes, positions.activations(batch)))
            clean = batch.features(layer).values
            versions = [clean, *(clean.index_put((positions.mask(batch),), rows) for rows in replacements)]
            is_predicted, losses = predict(context, batch, layer, versions)
            sums = sums_by(is_predicted.nonzero()[:, 0], exact(losses), len(clean))
            return {"predictions": Rows(is_predicted.reshape(len(clean), -1).sum(1)), "sums": Rows(sums)}

        state = (yield Pass(context.data, update, encoders[0].needs, inputs=True)).tensors
        if broken := (~state["sums"][:, 0].isfinite()).nonzero()[:1, 0].tolist():
            raise InputError(f"{self.name}: the loss is NaN or infinite for {context.data.id(broken[0])}.")
        return state["predictions"], state["sums"]

    def _scores(self, context: Context, loss: Tensor, kl: Tensor, sampling: Sampling) -> list[Score]:
        """`loss` and `kl` are draws for the layer as it is, reconstructed, at 0 and at its mean."""
        clean, spliced, zero, mean = loss
        _, kl_spliced, _, kl_mean = kl
        # The mean activation is an estimate too, so another constant may recover this share by luck.
        luck = 2 / math.sqrt(len(context.fit_data or context.data))

        def no_gain(harm: float) -> Chance:
            return Chance(level=0, low=-luck * abs(harm), high=luck * abs(harm))

        def gain(draws: Tensor, harm: Tensor) -> Score:
            """The mean activation's score is from the same samples, so the test is of the difference."""
            return Score("gain", draws, sampling, chance=no_gain(float(harm[0])), better="higher", meaning="The gain.")

        def share(name: str, draws: Tensor, chance: Chance, ablation: str, meaning: str) -> Score:
            is_unbounded = (draws.isnan() & ~clean.isnan()).any()  # its denominator is near 0 in some resample
            undefined = f"Replacing the counted positions by {ablation} does no harm, so there is nothing to recover."
            if not self.class_token and context.task.name != "next_token":
                undefined += " If the model reads a class token there, set class_token."
            return Score(
                name,
                draws,
                Sampling(0, sampling.n) if is_unbounded else sampling,
                chance=chance,
                better="higher",
                meaning=meaning,
                undefined=undefined if sampling.n else _NO_PREDICTION,
                no_interval=_NO_INTERVAL,
            )

        return [
            share(
                "recovered_mean",
                recovered(spliced, mean, clean),
                no_gain(1),
                "the mean",
                "Of the harm that replacing the layer by its mean does to the loss, the share that the concepts undo.",
            ),
            share(
                "recovered_zero",
                recovered(spliced, zero, clean),
                gain(mean - spliced, mean - clean).paired(Chance(level=float(recovered(mean, zero, clean)[0]))),
                "0",
                "The same against replacing the layer by 0, which flatters: chance is what the mere mean scores.",
            ),
            Score(
                "kl",
                kl_spliced.clamp(min=0),
                sampling,
                # The paired test decides, also where the mean's divergence is close to the best possible.
                chance=gain(kl_mean - kl_spliced, kl_mean).paired(Chance(level=float(kl_mean[0]), best=math.nan), -1),
                bounds=(0, math.inf),
                better="lower",
                meaning="How far the predictions move, in nats, when the layer is replaced by its reconstruction.",
                undefined=_NO_PREDICTION,
            ),
            share(
                "kl_recovered",
                recovered(kl_spliced, kl_mean, 0),
                no_gain(1),
                "the mean",
                "1 minus that divergence over the one that the mean activation causes.",
            ),
        ]


def recovered(spliced: Tensor, ablated: Tensor, clean: Tensor | float) -> Tensor:
    """(ablated - spliced) / (ablated - clean), of mean losses. It is NaN unless the ablation does harm."""
    harm = ablated - clean
    return ((ablated - spliced) / harm).where(harm > _LEAST_HARM, torch.nan)


def _of_tokens(context: Context, batch: Batch, layer: Layer, versions: list[Tensor]) -> tuple[Tensor, Tensor]:
    """A mask of the tokens that predict another, and their `_loss_and_divergence`."""
    head = context.model.token_head(layer)
    tokens = context.model.tokens(batch.inputs)
    assert tokens is not None
    next_tokens = tokens.ids.roll(-1, dims=1)[tokens.predicts]
    rest = head.bind(batch.inputs)
    states = torch.stack([rest(values)[tokens.predicts] for values in versions], dim=1)
    budgets = _CPU_LOGITS if states.device == CPU else _ACCELERATOR_LOGITS
    rows_made, rows_scored = (max(budget // (len(versions) * head.vocabulary), 1) for budget in budgets)
    losses = []
    for rows, truth in zip(states.split(rows_made), next_tokens.split(rows_made), strict=True):
        logits = head.logits(rows.flatten(0, 1)).unflatten(0, rows.shape[:2])
        for few_logits, their_truth in zip(logits.split(rows_scored), truth.split(rows_scored), strict=True):
            losses.append(_loss_and_divergence(few_logits.log_softmax(2), their_truth))
    return tokens.predicts, torch.cat(losses)


def _of_labels(context: Context, batch: Batch, layer: Layer, versions: list[Tensor]) -> tuple[Tensor, Tensor]:
    """The same for the known labels. Under `multilabel`, each is a prediction between no and yes."""
    rest = context.model.head(layer).bind(batch.features(layer), batch.loaded_inputs)
    logits = torch.stack([rest(values) for values in versions], dim=-2)
    if not context.task.has_one_class:
        logits = torch.stack([-logits.mT, logits.mT], dim=-1)
    labels = on_device(batch.labels, logits.device)
    is_known = labels >= 0
    log_probabilities = context.task.followed(logits, "log_probability")[is_known]
    return is_known, _loss_and_divergence(log_probabilities, labels[is_known].long())


def _loss_and_divergence(log_probabilities: Tensor, truth: Tensor) -> Tensor:
    """predictions x 2 x versions, from predictions x versions x outcomes. The first version is the model's own."""
    losses = -log_probabilities[torch.arange(len(truth), device=truth.device), :, truth]
    log_probabilities.clamp_(min=-1e30)  # a model may rule a token out, and 0 times infinity is NaN
    clean = log_probabilities[:, :1].clone()
    divergences = -log_probabilities.sub_(clean).mul_(clean.exp()).sum(2)
    return torch.stack([losses, divergences], dim=1)
