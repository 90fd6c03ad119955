"""How much of the model's performance survives when a layer is replaced by its reconstruction."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from conceptgauge.core import (
    Batch,
    Chance,
    Coder,
    ConceptSet,
    Context,
    Data,
    Encoder,
    InputError,
    Outcome,
    Rows,
    Sampling,
    Score,
    Steps,
    Sum,
    exact,
    ratio,
    together,
)
from conceptgauge.metrics.influence.rebuilding import Rebuild, RebuildingMetric, lucky_share, rebuilt, without_latents
from conceptgauge.protocol.chance.stand_ins import against_stand_ins, stand_ins
from conceptgauge.protocol.positions import Positions
from conceptgauge.utilities.arrays import Array
from conceptgauge.utilities.tensors import CPU, on_device, sums_by

_CLEAN, _ZERO, _MEAN, _FIRST_SET = range(4)
_LEAST_HARM = 1e-6
# Each stand-in costs a run of the rest of the model, so they are few, and see only some of the samples.
_STAND_INS, _STAND_INS_IF_AFFINE = 5, 20
_SHARE_FOR_CHANCE = 1 / 40
_FEWEST_TEXTS, _FEWEST_SAMPLES = 8, 100
_LEAST_REACH = 0.01  # of the harm: the stand-ins of a dead dictionary do not vary at all
_TOO_EASY = "Random directions, with as many active, recover most of the loss too, so it says little here."
# How many logits are made, and how many are scored, at once: a whole batch's would take gigabytes. On a CPU, the first
# is what the allocator can reuse, and the second what stays in the processor's cache.
_CPU_LOGITS = (30 * 2**18, 2**18)
_ACCELERATOR_LOGITS = (2**26, 2**26)
_NO_PREDICTION = "There is no prediction to score."
_NO_INTERVAL = (
    "There is no interval: it needs two independent samples, and an ablation that does harm in every resample."
)


class LossRecovered(RebuildingMetric):
    """The share of the loss that a layer saves, which its concepts' reconstruction saves too.

    recovered_mean = (loss_mean - loss_spliced) / (loss_mean - loss_clean), where the counted positions are replaced by
    the mean activation or by their reconstruction. It is not clipped. `recovered_zero` replaces them by 0 instead of
    the mean, and `kl` is KL(clean || spliced). The loss is the cross-entropy in nats: of the next token, or of a
    classifier's labels. Chance is as many random directions, with as many active, about the concepts' own mean
    reconstruction. Its band reaches down to the mean activation. A transcoder replaces the layer that it predicts, and
    its chance is itself without latents.

    Examples:
        >>> report = cg.testing.toy_case().evaluate(cg.LossRecovered())
        >>> report["loss_recovered"]["recovered_mean"].value
        1.0
    """

    name: ClassVar[str] = "loss_recovered"
    dimension: ClassVar[int] = 4
    needs_model: ClassVar[bool] = True
    supported_tasks: ClassVar[tuple[str, ...]] = ("next_token", "classification", "binary", "multilabel")
    depends_on: ClassVar = {"layer_shift": "`recovered_zero` replaces the layer by 0, wherever that lies."}

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        super().check_set(context, concept_set)
        layer = concept_set.layer if concept_set.known is None else concept_set.known.written.layer
        if context.task.name != "next_token":
            context.task.require(self.name, "log_probability")
            context.require.labels(self.name)
            context.model.head(layer)
        elif layer.is_padded:
            context.model.token_head(layer)
        else:
            raise InputError(f"{self.name} replaces tokens, and {layer} does not have one vector for each.")

    def measure_run(self, context: Context, sets: Sequence[ConceptSet]) -> Steps[dict[str, Outcome]]:
        """The sets at one layer together, so that they share the clean and the two ablated passes."""
        encoders = yield from together(concept_set.fitted() for concept_set in sets)
        outcomes = yield from together(self._measure(context, encoder, encoders) for encoder in encoders)
        return {concept_set.name: outcome for concept_set, outcome in zip(sets, outcomes, strict=True)}

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        return self._measure(context, encoder, [encoder])

    def _measure(self, context: Context, encoder: Encoder, encoders: Sequence[Encoder]) -> Steps[Outcome]:
        positions = yield from self._scored_positions(context, encoder)
        is_transcoder = encoder.target is not None
        alike = tuple(other for other in encoders if (other.target is not None) == is_transcoder)
        alike = tuple(other for other in alike if other.written.layer == positions.layer)
        key = ("spliced losses", alike, positions)
        state, of_chance = yield from context.work.once(key, lambda: self._passes(positions, alike))
        place, predictions = alike.index(encoder), state["predictions"]
        bare = _FIRST_SET + len(alike) + place if is_transcoder else _MEAN
        versions = [_CLEAN, _FIRST_SET + place, _ZERO, _MEAN, bare]
        sums = context.resamples.sums(state["sums"][..., versions]).permute(1, 2, 0)
        loss, kl = ratio(sums, context.resamples.sums(predictions))
        excess = [lucky_share(encoder, context.task.count - 1)] * 2 if of_chance is None else of_chance[:, place]
        scores = self._scores(context, loss, kl, excess, context.resamples.among(predictions > 0))
        columns = dict(zip(("loss_clean", "loss_spliced", "loss_zero", "loss_mean"), loss[:4, 0].tolist(), strict=True))
        columns |= {score.name: score.value for score in scores}
        columns["low"], columns["high"] = scores[0].limits
        if self.max_norm_ratio is not None:
            columns["left_out"] = int(state["left out"])
        return Outcome(
            title="Loss recovered",
            scores=scores,
            columns=columns | {"predictions": int(predictions.sum())},
            charts=[],
            conventions=self._conventions(positions, encoder) | {"loss": "cross-entropy in nats"},
        )

    def _passes(self, positions: Positions, encoders: Sequence[Encoder]) -> Steps[tuple[Any, Tensor | None]]:
        """The data's `_losses`; and how much more the stand-ins lose than their sets, as 2 x sets x draws.

        Transcoders have no stand-ins. Each has a last version instead, without its latents.
        """
        context = positions.context
        losses_with = partial(self._losses, positions, context.data, encoders)
        if encoders[0].target is not None:
            bare = yield from together(without_latents(positions, encoder) for encoder in encoders)
            return (yield from losses_with(bare)), None
        if not encoders[0].needs_chance:
            state = yield from losses_with([])
            return state, state["sums"].new_zeros(2, len(encoders), 0)
        is_affine = context.task.name != "next_token" and context.model.head(positions.layer).affine is not None
        draws = _STAND_INS_IF_AFFINE if is_affine else _STAND_INS
        by_set = yield from together(_meaningless_rebuilds(positions, encoder, draws) for encoder in encoders)
        rebuilds = list(chain.from_iterable(by_set))
        few = _samples_for_chance(context)
        if few is None:
            state = of_few = yield from losses_with(rebuilds)
            sums = state["sums"][..., _FIRST_SET:]
        else:
            passes = [losses_with([]), self._losses(positions, context.data.select(few), [], rebuilds)]
            state, of_few = yield from together(passes)
            own_sums = state["sums"][on_device(few, context.device), :, _FIRST_SET:]
            sums = torch.cat([own_sums, of_few["sums"][..., _FIRST_SET:]], dim=2)
        of_sets, of_stand_ins = ratio(sums.sum(0), of_few["predictions"].sum()).tensor_split([len(encoders)], dim=1)
        return state, of_stand_ins.unflatten(1, (len(encoders), draws)) - of_sets[..., None]

    def _losses(
        self, positions: Positions, data: Data, encoders: Sequence[Encoder], rebuilds: Sequence[Rebuild]
    ) -> Steps[dict[str, Tensor]]:
        """Each sample's `predictions`; and the `sums` of their loss and divergence, as samples x 2 x versions."""
        context, layer = positions.context, positions.layer
        mean = yield from positions.mean()
        predict = _of_tokens if context.task.name == "next_token" else _of_labels

        def replacements(batch: Batch) -> Iterator[Tensor]:
            yield torch.zeros_like(mean)
            yield mean
            for encoder in encoders:
                yield rebuilt(positions, batch, encoder)
            for rebuild in rebuilds:
                yield rebuild(batch)

        def update(batch: Batch) -> dict[str, Rows | Sum]:
            clean = batch.features(layer).values
            changed = (clean.index_put((positions.mask(batch),), rows) for rows in replacements(batch))
            is_predicted, losses = predict(positions, batch, chain([clean], changed))
            sums = sums_by(is_predicted.nonzero()[:, 0], exact(losses), len(clean))
            predictions = is_predicted.reshape(len(clean), -1).sum(1)
            return {"predictions": Rows(predictions), "sums": Rows(sums), "left out": Sum(positions.left_out(batch))}

        visit = positions.visit(data, update, also=[encoder.layer for encoder in encoders])
        state: dict[str, Tensor] = (yield replace(visit, inputs=True)).tensors
        is_finite = state["sums"][:, 0, : _FIRST_SET + len(encoders)].isfinite()
        if broken := (~is_finite).nonzero()[:1, 0].tolist():
            raise InputError(f"{self.name}: the loss is NaN or infinite for {data.id(broken[0])}.")
        return state

    def _scores(self, context: Context, loss: Tensor, kl: Tensor, excess: Any, sampling: Sampling) -> list[Score]:
        """`loss` and `kl` are draws for the layer as it is, reconstructed, at 0, at its mean, and without latents.

        `excess` is how much more of each the stand-ins have than the reconstruction. For a transcoder it is
        its `lucky_share`, for each.
        """
        loss_chance = _chance_of_loss(loss, excess[0], sampling)
        kl_chance = _chance_of_loss(kl, excess[1], sampling)

        def share(name: str, losses: Tensor, chance: Chance, meaning: str, *, ablation: str = "the mean") -> Score:
            clean, spliced, zero, mean, _ = losses
            ablated = zero if ablation == "0" else mean
            draws = recovered(spliced, ablated, clean)
            is_unbounded = (draws.isnan() & ~clean.isnan()).any()  # its denominator is near 0 in some resample
            undefined = f"Replacing the counted positions by {ablation} does no harm, so there is nothing to recover."
            if not self.class_token and context.task.name != "next_token":
                undefined += " If the model reads a class token there, set class_token."
            return Score(
                name,
                draws,
                Sampling(0, sampling.n) if is_unbounded else sampling,
                chance=_as_share(chance, ablated[0], clean[0]),
                better="higher",
                best=1,
                meaning=meaning,
                undefined=undefined if sampling.n else _NO_PREDICTION,
                no_interval=_NO_INTERVAL,
            )

        of_mean = "Of the harm that replacing the layer by its mean does to the loss, the share that the concepts undo."
        of_zero = "The same against replacing the layer by 0, which flatters: the mere mean may recover much of that."
        return [
            share("recovered_mean", loss, loss_chance, of_mean),
            share("recovered_zero", loss, loss_chance, of_zero, ablation="0"),
            Score(
                "kl",
                kl[1].clamp(min=0),
                sampling,
                chance=kl_chance,
                bounds=(0, math.inf),
                better="lower",
                meaning="How far the predictions move, in nats, when the layer is replaced by its reconstruction.",
                undefined=_NO_PREDICTION,
            ),
            share(
                "kl_recovered", kl, kl_chance, "1 minus that divergence over the one that the mean activation causes."
            ),
        ]


def recovered(spliced: Tensor, ablated: Tensor, clean: Tensor | float) -> Tensor:
    """(ablated - spliced) / (ablated - clean), of mean losses. It is NaN unless the ablation does harm."""
    harm = ablated - clean
    return ((ablated - spliced) / harm).where(harm > _LEAST_HARM, torch.nan)


def _meaningless_rebuilds(positions: Positions, encoder: Encoder, draws: int) -> Steps[list[Rebuild]]:
    """The stand-ins' reconstructions, about the concepts' own mean one: some constants lose less than the mean does."""

    def totals(batch: Batch) -> dict[str, Tensor]:
        return {"error": exact(rebuilt(positions, batch, encoder) - positions.activations(batch)).sum(0)}

    parts: list[Steps[Any]] = [
        stand_ins(positions, encoder, draws, rebuild=True, of_samples=positions.context.task.name != "next_token"),
        positions.averages(("reconstruction error", encoder), totals),
    ]
    chance, means = yield from together(parts)

    def rebuild(stand_in: Coder, batch: Batch) -> Tensor:
        x = positions.activations(batch)
        error: Tensor = means["error"].to(x.dtype)
        return stand_in.decode_rows(positions.codes(batch, encoder, stand_in), x) + error

    return [partial(rebuild, stand_in) for stand_in in chance]


def _samples_for_chance(context: Context) -> Array | None:
    """Some of the samples that have a loss; or None, where they would be half of it or more."""
    data = context.data
    candidates, fewest = np.arange(len(data)), _FEWEST_TEXTS
    if context.task.name != "next_token":
        candidates = np.flatnonzero((data.labels >= 0).reshape(len(data), -1).any(1))
        fewest = _FEWEST_SAMPLES
    count = max(round(_SHARE_FOR_CHANCE * len(candidates)), fewest)
    if 2 * count >= len(data) or len(candidates) == 0:
        return None
    return np.sort(context.random("samples for chance").permutation(candidates)[:count])


def _chance_of_loss(losses: Tensor, excess: Tensor | float, sampling: Sampling) -> Chance:
    """Chance for the spliced loss, with its test. It is never worse than having no latents, which is in its band."""
    clean, spliced, _, mean, bare = losses
    at_bare, harm = float(bare[0]), float(mean[0] - clean[0])
    if isinstance(excess, Tensor):
        gains = Chance.from_draws(bare[0] - spliced[0] - excess)
    else:
        gains = Chance(level=0, low=0, high=excess * abs(at_bare - float(clean[0])))
    least_reach = _LEAST_REACH * abs(harm)
    level = max(gains.level, 0)
    gains = replace(gains, level=level, low=min(gains.low, -least_reach), high=max(gains.high, level + least_reach))
    # The loss without latents is from the same samples, so the test is of the difference.
    gain = Score("gain", bare - spliced, sampling, chance=gains, better="higher", meaning="The gain.")
    test = against_stand_ins(gain).verdicts
    chance = Chance(level=at_bare - gains.level, low=at_bare - gains.high, high=at_bare - gains.low, best=math.nan)
    if level > harm / 2 > 0 and not test.is_finding[0]:
        return replace(chance, obstacle=_TOO_EASY)
    return chance.tested_by(-test.gaps[0], test.p_values[0])


def _as_share(chance: Chance, ablated: Tensor, clean: Tensor) -> Chance:
    """The chance of a loss, on the scale of `recovered`."""
    losses = exact([chance.level, chance.high, chance.low], ablated.device)
    level, low, high = recovered(losses, ablated, clean).tolist()
    test = None if chance.test is None else (-chance.test[0], chance.test[1])
    return replace(chance, level=level, low=low, high=high, test=test)


def _of_tokens(positions: Positions, batch: Batch, versions: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
    """A mask of the tokens that predict another, and their `_loss_and_divergence`."""
    model = positions.context.model
    head, tokens = model.token_head(positions.layer), model.tokens(batch.inputs)
    assert tokens is not None
    is_predicted = tokens.predicts & positions.mask(batch)
    places, samples = is_predicted.T.nonzero().T  # by position, so that the texts that share a state come together
    states, state_rows = _distinct_states(map(head.bind(batch.inputs), versions), samples, places)
    next_tokens = tokens.ids[samples, places + 1]
    most_made, most_scored = _CPU_LOGITS if states.device == CPU else _ACCELERATOR_LOGITS
    made = max(most_made * len(places) // max(len(states) * head.vocabulary, 1), 1)
    scored = max(most_scored // (state_rows.shape[1] * head.vocabulary), 1)
    losses = []
    for rows, truth in zip(state_rows.split(made), next_tokens.split(made), strict=True):
        needed, among_needed = rows.unique(return_inverse=True)
        logits = head.logits(states[needed])
        for few, their_truth in zip(among_needed.split(scored), truth.split(scored), strict=True):
            few_logits = logits.index_select(0, few.flatten()).unflatten(0, few.shape)
            losses.append(_loss_and_divergence(few_logits.log_softmax(2), their_truth))
    return is_predicted, torch.cat(losses)[samples.argsort(stable=True)]


def _distinct_states(versions: Iterable[Tensor], samples: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
    """Rows of final states, and predictions x versions of indices into them.

    An ablated stream gives all texts the same states, so those need their logits only once for each position.
    """
    parts: list[Tensor] = []
    indices = []
    for states in versions:
        is_shared = states.stride(0) == 0
        own = places if is_shared else torch.arange(len(places), device=places.device)
        indices.append(own + sum(map(len, parts)))
        parts.append(states[0] if is_shared else states[samples, places])
    return torch.cat(parts), torch.stack(indices, dim=1)


def _of_labels(positions: Positions, batch: Batch, versions: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
    """The same for the known labels. Under `multilabel`, each is a prediction between no and yes."""
    context, layer = positions.context, positions.layer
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
