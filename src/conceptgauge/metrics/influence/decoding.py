"""From concept scores back to the layer, and on to the prediction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, TypeAlias

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from conceptgauge.core import (
    Batch,
    Chance,
    ConceptSet,
    Context,
    Encoder,
    Features,
    InputError,
    LinearDecoder,
    Metric,
    Needs,
    Pass,
    Rows,
    Steps,
    together,
)
from conceptgauge.metrics.influence.formulas import output_errors
from conceptgauge.metrics.influence.least_squares import LeastSquares, check_least_squares
from conceptgauge.metrics.influence.random_sets import class_token_obstacle
from conceptgauge.models.heads import Head
from conceptgauge.protocol.chance import random_set
from conceptgauge.protocol.training import DecoderTraining, gated_scores
from conceptgauge.utilities.arrays import Array, as_array

Surrogate: TypeAlias = Callable[[Batch], Tensor]
"""From a batch, through the concepts, to the model's outputs."""

_SHUFFLES = 20


def bound_head(head: Head, encoder: Encoder, batch: Batch) -> Callable[[Tensor], Tensor]:
    """The rest of the model for one batch. All who ask share it, and so the layers that it replays."""
    return batch.remembered(head, lambda: head.bind(batch.features(encoder.layer), batch.loaded_inputs))


def decoding_surrogate(head: Head, encoder: Encoder, decoder: Callable[[Tensor], Tensor]) -> Surrogate:
    def outputs(batch: Batch) -> Tensor:
        codes = encoder.codes(batch)
        if isinstance(decoder, LinearDecoder) and head.affine:
            return decoder(codes.mean()) @ head.affine.weight + head.affine.bias
        return bound_head(head, encoder, batch)(decoder(codes.values))

    return outputs


@dataclass(frozen=True, eq=False)
class Predictions:
    """For each sample: the model's prediction, that through the concepts, and the two parts of the relative error."""

    of_model: Array
    of_concepts: Array
    error: Array
    size: Array


class DecodingMetric(Metric):
    """A metric of the predictions that are left when the model sees only the concepts."""

    dimension: ClassVar[int] = 4

    decoder: Literal["linear", "mlp", "own"] = "linear"
    """`linear` is least squares and `mlp` the original's trained decoder, both fitted on fit_data. `own` refits
    nothing."""
    steps: PositiveInt = 500
    """For `mlp`: training steps, of 128 samples each."""
    threshold: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """For `mlp`: a concept counts at a position only if its cosine there is above this."""

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        has_predictor = concept_set.concepts.predictor is not None or bool(
            concept_set.known and concept_set.known.predictor
        )
        needs_head = self.decoder != "own" or not has_predictor
        if needs_head:
            context.require.model(self.name)
        context.task.require(self.name, "prediction")
        if can_fit_decoders(context):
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

    def _trained_surrogate(self, context: Context, encoder: Encoder, subset: Array | None = None) -> Steps[Surrogate]:
        """Through the decoder of Yeh et al., trained on the concepts that `subset` marks, or on all."""
        head = context.model.head(encoder.layer)
        training = yield from DecoderTraining.gather(context, encoder.layer)
        is_kept = torch.as_tensor(True if subset is None else subset, device=encoder.layer.device)
        directions = encoder.coder.directions

        def gated(features: Features) -> Features:
            if directions is None:
                return features.mapped(lambda values: encoder.coder.encode(values).relu() * is_kept)
            return features.with_values(gated_scores(features.values, directions, self.threshold) * is_kept)

        decoder = training.train(lambda features: (gated(features).values, 0.0), count=encoder.count, steps=self.steps)
        return lambda batch: decoder.through(
            gated(batch.features(encoder.layer)), head, bound_head(head, encoder, batch)
        )

    def _surrogate(self, context: Context, encoder: Encoder, decoder: str) -> Steps[Surrogate]:
        predictor = encoder.predictor
        if decoder == "own" and predictor is not None:
            return lambda batch: predictor(encoder.scores(batch))
        if decoder == "mlp":
            return (yield from self._trained_surrogate(context, encoder))
        decode = encoder.coder.decoder
        if decoder == "linear" or decode is None:
            decode = (yield from LeastSquares.fit(context, encoder)).decoder()
        return decoding_surrogate(context.model.head(encoder.layer), encoder, decode)

    def _predictions(self, context: Context, encoder: Encoder, decoder: str) -> Steps[Predictions]:
        task = context.task

        def predict() -> Steps[Predictions]:
            surrogate = yield from self._surrogate(context, encoder, decoder)

            def update(batch: Batch) -> dict[str, Rows]:
                outputs = surrogate(batch)
                if not outputs.isfinite().all():
                    raise InputError(f"Decoding the concepts at {encoder.layer} made the model give NaN or infinity.")
                of_model = as_array(task.predict(batch.outputs))
                classes = of_model if task.has_one_class else None
                error, size = output_errors(as_array(batch.outputs), as_array(outputs), classes)
                return {
                    "of_model": Rows(of_model),
                    "of_concepts": Rows(task.predict(outputs)),
                    "error": Rows(error),
                    "size": Rows(size),
                }

            uses_predictor = decoder == "own" and encoder.predictor is not None
            reads_inputs = not uses_predictor and context.model.head(encoder.layer).needs_inputs
            state = yield Pass(context.data, update, encoder.needs | Needs(outputs=True), inputs=reads_inputs)
            return Predictions(**state)

        return context.work.once(("predictions", encoder, decoder, self.steps, self.threshold), predict)

    def _with_baselines(self, context: Context, encoder: Encoder) -> Steps[tuple[Predictions, list[Predictions]]]:
        """Predictions through the concepts, and by chance: through as many random directions, or else shuffled."""
        parts = [self._predictions(context, encoder, self.decoder)]
        for draw in range(self._random_sets(context, encoder)):
            directions = random_set(context, encoder, draw)
            parts.append(self._predictions(context, directions, "mlp" if self.decoder == "mlp" else "linear"))
        predictions, *by_chance = yield from together(parts)
        if not by_chance:
            for shuffle in range(_SHUFFLES):
                shuffled = context.random("shuffled", shuffle).permutation(predictions.of_concepts)
                by_chance.append(replace(predictions, of_concepts=shuffled, error=predictions.error * np.nan))
        return predictions, by_chance

    def _random_sets(self, context: Context, encoder: Encoder) -> int:
        """As many as cost little."""
        if not can_fit_decoders(context):
            return 0
        if self.decoder == "mlp" or encoder.count > 100:
            return 3
        return 20 if context.model.head(encoder.layer).affine else 5

    def _chance(
        self,
        context: Context,
        encoder: Encoder,
        draws: Sequence[Array | float],
        *,
        best: float,
        bounds: tuple[float, float] = (-np.inf, np.inf),
    ) -> Chance:
        """From a score's value in each of the predictions by chance."""
        obstacle = ""
        if context.has_model and not (self.decoder == "own" and encoder.predictor):
            key = ("class token", encoder.layer)
            obstacle = context.work.remembered(key, lambda: class_token_obstacle(context, encoder.layer))
        return replace(Chance.from_draws(np.array(draws, float), bounds=bounds), best=best, obstacle=obstacle)

    def _conventions(self, context: Context) -> dict[str, Any]:
        conventions: dict[str, Any] = {"decoder": self.decoder}
        if self.decoder == "linear":
            conventions["note"] = (
                "Least squares on the activation favours PCA; the values are not comparable with published ones."
            )
        elif self.decoder == "mlp":
            conventions |= {"steps": self.steps, "threshold": self.threshold}
        baseline = (
            "as many random directions, as sparse"
            if can_fit_decoders(context)
            else "predictions shuffled among samples"
        )
        return conventions | {"baseline": baseline}

    def _overlap_warnings(self, context: Context) -> list[str]:
        if self.decoder == "own":
            return []
        return context.overlap_warnings()


def can_fit_decoders(context: Context) -> bool:
    return context.has_model and context.fit_data is not None
