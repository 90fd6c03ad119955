"""From concept scores back to the layer, and on to the prediction."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, TypeAlias

import torch
from pydantic import Field
from scipy import special
from torch import Tensor

from conceptgauge.core import (
    Batch,
    Chance,
    ConceptSet,
    Context,
    Encoder,
    Features,
    InputError,
    Layer,
    LinearCoder,
    LinearDecoder,
    Metric,
    Needs,
    Pass,
    Rows,
    Steps,
    Sum,
    shuffles,
    together,
)
from conceptgauge.metrics.influence.least_squares import LeastSquares, check_least_squares
from conceptgauge.models.heads import Head
from conceptgauge.protocol.chance.directions import chance_name, random_set
from conceptgauge.protocol.positions import Positions
from conceptgauge.protocol.training import DecoderTraining, gated_scores

Surrogate: TypeAlias = Callable[[Batch], Tensor]
"""From a batch, through the concepts, to the model's outputs."""
_Compare: TypeAlias = Callable[[Tensor, Tensor], Mapping[str, Rows]]
"""What to keep of the model's outputs and of the surrogates', which are versions x samples x targets."""

_DRAWS = 20  # enough for a value beyond all of them to be a finding
_NEGLIGIBLE_SHARE = 0.05


def bound_head(head: Head, encoder: Encoder, batch: Batch) -> Callable[[Tensor], Tensor]:
    """The rest of the model for one batch. All who ask share it, and so the layers that it replays."""
    return batch.remembered(head, lambda: head.bind(batch.features(encoder.layer), batch.loaded_inputs))


def decoded_outputs(head: Head, encoder: Encoder, decoder: Callable[[Tensor], Tensor], batch: Batch) -> Tensor:
    """The model's outputs if its layer is replaced by the decoded codes."""
    codes = encoder.codes(batch)
    if isinstance(decoder, LinearDecoder) and head.affine:
        return decoder(codes.mean()) @ head.affine.weight + head.affine.bias
    return bound_head(head, encoder, batch)(decoder(codes.values))


@dataclass(frozen=True, eq=False)
class Predictions:
    """Each sample's prediction: the model's own, that through the concepts, and one in each draw of chance."""

    of_model: Tensor
    of_concepts: Tensor
    by_chance: Tensor
    compared: Mapping[str, Tensor]
    """What else was kept of the outputs."""
    obstacle: str
    is_chance_alike: bool
    """Random sets only imitate a coder that is not linear, which leaves no room for a sharper test."""

    def chance(self, value: Tensor, draws: Tensor, *, best: float) -> Chance:
        """From a score's `value` through the concepts, and that in each draw of chance, if there are any."""
        chance = replace(Chance.from_draws(draws), best=best, obstacle=self.obstacle)
        if not self.is_chance_alike or len(draws) < _DRAWS or not chance.low < chance.level < chance.high:
            return chance
        # The draws are on the same samples as the value. Its interval would count their noise a second time.
        gap = float(value) - chance.level
        reach = chance.high - chance.level if gap > 0 else chance.level - chance.low
        statistic = gap / reach * special.stdtrit(chance.freedom, 1 - chance.alpha / 2)
        return chance.tested_by(statistic, 2 * special.stdtr(chance.freedom, -abs(statistic)))


class DecodingMetric(Metric):
    """A metric of the predictions that are left when the model sees only the concepts."""

    dimension: ClassVar[int] = 4

    decoder: Literal["linear", "mlp", "own"] = "linear"
    """`linear` is least squares and `mlp` the original's trained decoder, both fitted on fit_data. `own` refits
    nothing."""
    steps: Annotated[int, Field(ge=1, le=1_000_000)] = 500
    """For `mlp`: training steps, of 128 samples each."""
    threshold: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """For `mlp`: a concept counts at a position only if its cosine there is above this."""

    @property
    def uses_fit_data(self) -> bool:
        return self.decoder != "own"

    @property
    def depends_on(self) -> Mapping[str, str]:
        if self.decoder != "mlp":
            return {}
        changes = ("concept_scale", "concept_sign", "concept_order", "layer_shift")
        return dict.fromkeys(changes, "The paper's decoder is trained on the positive scores, from random weights.")

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        known = concept_set.known
        has_predictor = concept_set.concepts.predictor is not None or bool(known and known.predictor)
        needs_head = self.decoder != "own" or not has_predictor
        if needs_head:
            context.require.model(self.name)
        context.task.require(self.name, "prediction")
        if _can_fit_decoders(context):
            check_least_squares(self.name, concept_set, "Use loss_recovered.")
        if self.decoder == "own" and not (concept_set.has_decoder or has_predictor):
            raise InputError(
                f"{self.name}: {concept_set} has no decoder or `predictor` of its own. Use decoder='linear'."
            )
        if self.decoder != "own":
            fit_data = context.require.fit_data(f"The decoder of {self.name}")
            if self.decoder == "mlp":
                context.require.labels(f"The mlp decoder of {self.name}", fit_data)
        if needs_head:
            context.model.head(concept_set.layer)

    def _predictions(self, context: Context, encoder: Encoder, compare: _Compare = lambda *_: {}) -> Steps[Predictions]:
        """Without random directions, chance is the predictions shuffled among the samples."""
        surrogates = yield from self._surrogates(context, encoder)
        layer, has_random_sets = encoder.layer, len(surrogates) > 1
        uses_predictor = self.decoder == "own" and encoder.predictor is not None

        def update(batch: Batch) -> dict[str, Rows | Sum]:
            versions = torch.stack([batch.remembered(own, partial(own, batch)) for own in surrogates])
            return {
                "model": Rows(context.task.predict(batch.outputs)),
                "versions": Rows(context.task.predict(versions).transpose(0, 1)),
                "not finite": Sum((~versions.isfinite()).sum()),
                **compare(batch.outputs, versions),
            }

        reads_inputs = (has_random_sets or not uses_predictor) and context.model.head(layer).needs_inputs
        state = (yield Pass(context.data, update, Needs([layer], outputs=True), inputs=reads_inputs)).tensors
        if state["not finite"]:
            raise InputError(f"Decoding the concepts at {layer} made the model give NaN or infinity.")
        of_concepts, by_chance = state["versions"][:, 0], state["versions"][:, 1:].transpose(0, 1)
        if not has_random_sets:
            generators = context.random.each(_DRAWS, "shuffled")
            donors = shuffles(generators, len(context.data), context.device, groups=context.bootstrap.groups)
            by_chance = of_concepts[donors]
        obstacle = ""
        if not uses_predictor:
            obstacle = context.work.remembered(("class token", layer), lambda: _class_token_obstacle(context, layer))
        is_alike = not has_random_sets or isinstance(encoder.coder, LinearCoder)
        return Predictions(state["model"], of_concepts, by_chance, state, obstacle, is_alike)

    def _surrogates(self, context: Context, encoder: Encoder) -> Steps[list[Surrogate]]:
        """Fit the decoders: of the concepts, and of as many random sets as cost little."""
        random_sets = 0
        if _can_fit_decoders(context) and encoder.needs_chance:
            random_sets = _DRAWS if context.model.head(encoder.layer).affine else 5
            if self.decoder == "mlp" or encoder.count > 100:
                random_sets = 3
        positions = Positions(context, encoder.layer, class_token=True)
        refitted = "mlp" if self.decoder == "mlp" else "linear"
        meaningless = yield from together(random_set(positions, encoder, draw) for draw in range(random_sets))
        parts = [self._surrogate(context, encoder, self.decoder)]
        parts += [self._surrogate(context, own, refitted) for own in meaningless]
        return (yield from together(parts))

    def _surrogate(self, context: Context, encoder: Encoder, decoder: str) -> Steps[Surrogate]:
        def fit() -> Steps[Surrogate]:
            predictor = encoder.predictor
            if decoder == "own" and predictor is not None:
                return lambda batch: predictor(encoder.scores(batch))
            if decoder == "mlp":
                return (yield from self._trained_surrogate(context, encoder))
            decode = encoder.coder.decoder
            if decoder == "linear" or decode is None:
                decode = (yield from LeastSquares.fit(context, encoder)).decoder()
            return partial(decoded_outputs, context.model.head(encoder.layer), encoder, decode)

        return context.work.once(("surrogate", encoder, decoder, self.steps, self.threshold), fit)

    def _trained_surrogate(self, context: Context, encoder: Encoder, is_kept: Tensor | bool = True) -> Steps[Surrogate]:
        """Through the decoder of Yeh et al., trained on the concepts that `is_kept` marks."""
        head = context.model.head(encoder.layer)
        training = yield from DecoderTraining.gather(context, encoder.layer)
        directions = encoder.coder.directions

        def gated(features: Features) -> Features:
            if directions is None:
                return features.mapped(lambda values: encoder.coder.encode(values).relu() * is_kept)
            return features.with_values(gated_scores(features.values, directions, self.threshold) * is_kept)

        decoder = training.train(lambda features: (gated(features).values, 0.0), count=encoder.count, steps=self.steps)
        return lambda batch: decoder.through(
            gated(batch.features(encoder.layer)), head, bound_head(head, encoder, batch)
        )

    def _conventions(self, context: Context, encoder: Encoder) -> dict[str, Any]:
        conventions: dict[str, Any] = {"decoder": self.decoder}
        if self.decoder == "linear":
            conventions["note"] = (
                "Least squares on the activation favours PCA; the values are not comparable with published ones."
            )
        elif self.decoder == "mlp":
            conventions |= {"steps": self.steps, "threshold": self.threshold}
        if _can_fit_decoders(context):
            return conventions | {"baseline": chance_name(encoder, "as many random directions, as sparse")}
        return conventions | {"baseline": "predictions shuffled among samples"}


def _can_fit_decoders(context: Context) -> bool:
    return context.has_model and context.fit_data is not None


def _class_token_obstacle(context: Context, layer: Layer) -> str:
    """A sentence if the outputs follow the tokens before the grid alone, as after a ViT's last block."""
    batch = context.trial(Needs([layer], outputs=True))
    features = batch.features(layer)
    if not features.prefix:
        return ""
    rest = context.model.head(layer).bind(features, batch.inputs)
    is_prefix = torch.arange(features.values.shape[1], device=layer.device)[:, None] < features.prefix
    without_prefix, without_grid = (
        (rest(features.values * is_kept) - batch.outputs).norm() for is_kept in (~is_prefix, is_prefix)
    )
    if without_grid >= _NEGLIGIBLE_SHARE * without_prefix:
        return ""
    return (
        f"After {layer}, the prediction rests on the class token, which the concepts' scores and maps leave out, "
        "so this score cannot tell good concepts from bad ones. Choose an earlier layer."
    )
