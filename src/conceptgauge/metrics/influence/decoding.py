"""From concept scores back to the layer, and on to the prediction."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from conceptgauge.arrays import Array, ratio
from conceptgauge.concepts.base import ConceptSet
from conceptgauge.concepts.coders import Decoder, LinearDecoder, gated_scores
from conceptgauge.concepts.discovered import random_directions
from conceptgauge.concepts.encoder import Encoder, score_dtype
from conceptgauge.concepts.trained_decoder import TrainingSet
from conceptgauge.engine.passes import Batch, Pass, Steps
from conceptgauge.engine.run import Run
from conceptgauge.engine.state import Rows, Sum
from conceptgauge.errors import InputError
from conceptgauge.metrics.base import Metric
from conceptgauge.models.heads import Head, Rest
from conceptgauge.models.layout import Features
from conceptgauge.models.trace import Needs

Classify = Callable[[Features, Rest], Tensor]
"""From a batch's features, through the concepts, to logits."""


@dataclass(frozen=True, eq=False)
class LeastSquares:
    """The moments from which the linear decoder of any subset of the concepts follows."""

    mean_score: Array
    mean_activation: Array
    inverse_spread: Array
    correlation: Array
    cross: Array
    """concepts x channels: the covariance of standardised scores with the activation."""

    @classmethod
    def fit(cls, run: Run, encoder: Encoder) -> Steps["LeastSquares"]:
        def update(batch: Batch) -> dict[str, Sum]:
            features = batch.trace.features(encoder.site)
            activations, scores = features.valid(), features.with_values(encoder.coder.encode(features.values)).valid()
            if activations.device.type == "mps":  # it has no float64
                activations, scores = activations.cpu(), scores.cpu()
            design = torch.cat([scores, torch.ones_like(scores[:, :1])], dim=1).double()
            return {"gram": Sum(design.T @ design), "cross": Sum(design.T @ activations.double())}

        def solve() -> Steps[LeastSquares]:
            state = yield Pass(
                run.require_fit_data("The linear decoder"), update, encoder.needs, keep=run.fit_data is run.data
            )
            gram, cross = state["gram"] / state["gram"][-1, -1], state["cross"] / state["gram"][-1, -1]
            mean_score, mean_activation = gram[-1, :-1], cross[-1]
            covariance = gram[:-1, :-1] - np.outer(mean_score, mean_score)
            variance = np.diag(covariance)
            inverse = np.nan_to_num(ratio(1, np.sqrt(np.where(variance > 1e-11 * np.diag(gram)[:-1], variance, 0))))
            standardised = (cross[:-1] - np.outer(mean_score, mean_activation)) * inverse[:, None]
            return cls(mean_score, mean_activation, inverse, covariance * np.outer(inverse, inverse), standardised)

        return run.once(("least squares", encoder), solve)

    def inverses(self, subsets: Array) -> Array:
        """subsets x concepts x concepts: the inverse correlation within each subset, and 0 outside it.

        A trace of ridge lets duplicate concepts share their weight instead of making the matrix singular.
        """
        inside = subsets[:, :, None] & subsets[:, None, :]
        return np.asarray(
            np.linalg.inv(self.correlation * inside + np.eye(inside.shape[1]) * np.where(subsets, 1e-10, 1)[:, None])
            * inside
        )

    def decoder(self, subset: Array, like: Tensor) -> LinearDecoder:
        basis = self.inverse_spread[:, None] * (self.inverses(subset[None])[0] @ self.cross)
        offset = self.mean_activation - self.mean_score @ basis
        return LinearDecoder(*(torch.as_tensor(part).to(like.dtype).to(like.device) for part in (basis, offset)))


def decoded_logits(scores: Features, decoder: Decoder, head: Head, rest: Rest) -> Tensor:
    if isinstance(decoder, LinearDecoder) and head.affine:
        return decoder(scores.mean()) @ head.affine.weight + head.affine.bias
    return rest(decoder(scores.values))


@dataclass(frozen=True, eq=False)
class Predictions:
    """For each sample: the model's class, the class through the concepts, and |difference| and |logit| for the
    first."""

    model: Array
    concepts: Array
    error: Array
    magnitude: Array


class DecodingMetric(Metric):
    dimension: ClassVar[int] = 4

    decoder: Literal["linear", "mlp", "own"] = "linear"
    """`linear` is least squares and `mlp` the original's trained decoder, both fitted on fit_data. `own` refits
    nothing."""
    steps: PositiveInt = 500
    """For `mlp`: training steps, of 128 samples each."""
    threshold: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """For `mlp`: a concept counts at a position only if its cosine there is above this."""

    def _check_set(self, run: Run, concept_set: ConceptSet) -> None:
        run.network.require_classes(self.name)
        if self.decoder == "own":
            if not concept_set.has_decoder(run) and concept_set.concepts.predictor is None:
                raise InputError(
                    f"{self.name}: {concept_set} has no decoder or `predictor` of its own. Use decoder='linear'."
                )
        elif self.decoder == "mlp":
            run.require_labels(f"The mlp decoder of {self.name}", run.require_fit_data(f"The decoder of {self.name}"))
        else:
            run.require_fit_data(f"The decoder of {self.name}")
        if self.decoder != "own" or concept_set.concepts.predictor is None:
            run.head(concept_set.site)

    def _classifier(self, run: Run, encoder: Encoder, decoder: str, subset: Array | None = None) -> Steps[Classify]:
        kept = np.ones(encoder.count, bool) if subset is None else subset
        coder = encoder.coder
        if decoder == "own" and (predictor := encoder.predictor):
            return lambda features, _: predictor(
                features.with_values(coder.response(features.values)).pooled(encoder.pooling)
            )
        head = run.head(encoder.site)
        if decoder == "mlp":
            training = yield from TrainingSet.gather(run, encoder.site)
            mask, directions = torch.as_tensor(kept, device=run.network.device), coder.directions

            def gate(features: Features) -> Tensor:
                if directions is None:
                    return coder.encode(features.values).relu() * mask
                return gated_scores(features.values, directions, self.threshold) * mask

            trained = training.train(lambda features: (gate(features), 0.0), encoder.count, self.steps)
            return lambda features, rest: trained.logits(features.with_values(gate(features)), head, rest)
        decode = (
            coder.decoder
            if decoder == "own"
            else (yield from LeastSquares.fit(run, encoder)).decoder(kept, score_like(run, encoder))
        )
        assert decode is not None
        return lambda features, rest: decoded_logits(
            features.with_values(coder.encode(features.values)), decode, head, rest
        )

    def _predictions(self, run: Run, encoder: Encoder, decoder: str) -> Steps[Predictions]:
        def predict() -> Steps[Predictions]:
            classify = yield from self._classifier(run, encoder, decoder)
            head = None if decoder == "own" and encoder.predictor else run.head(encoder.site)

            def update(batch: Batch) -> dict[str, Rows]:
                rest = head.bind(batch.loaded_inputs) if head else torch.clone
                outputs, logits = batch.outputs, classify(batch.trace.features(encoder.site), rest)
                if not logits.isfinite().all():
                    raise InputError(f"Decoding the concepts at {encoder.site} made the model give NaN or infinity.")
                highest, top = outputs.max(1)
                sums = {"error": (highest - logits.gather(1, top[:, None])[:, 0]).abs(), "magnitude": highest.abs()}
                return {
                    name: Rows(values) for name, values in {"model": top, "concepts": logits.argmax(1), **sums}.items()
                }

            needs = Needs((encoder.site,), outputs=True)
            return Predictions(**(yield Pass(run.data, update, needs, inputs=head is not None and head.needs_inputs)))

        return run.once(("predictions", encoder, decoder, self.steps, self.threshold), predict)

    def _with_baselines(self, run: Run, encoder: Encoder) -> Steps[tuple[Predictions, list[Predictions]]]:
        """Predictions through the concepts, and through as many random directions. Those need fit_data."""
        layout = run.network.layout(encoder.site)

        def random_encoder(draw: int) -> Encoder:
            coder = random_directions(run, encoder.count, layout.channels, "baseline", draw)
            return Encoder(
                site=encoder.site, coder=coder.to(run.network.device, score_dtype(layout.dtype)), count=encoder.count
            )

        draws = 0 if run.fit_data is None else self._random_sets(run, encoder)
        randoms = [
            run.remembered(("random", encoder.site, encoder.count, n), partial(random_encoder, n)) for n in range(draws)
        ]
        fitted = "mlp" if self.decoder == "mlp" else "linear"
        parts = [
            self._predictions(run, encoder, self.decoder),
            *(self._predictions(run, other, fitted) for other in randoms),
        ]
        own, *others = yield from run.together(parts)
        if not others:
            others = [
                replace(own, concepts=run.random("shuffled", n).permutation(own.concepts), error=own.error * np.nan)
                for n in range(20)
            ]
        return own, others

    def _random_sets(self, run: Run, encoder: Encoder) -> int:
        """As many as cost little."""
        if self.decoder == "mlp" or encoder.count > 100:
            return 1
        return 10 if run.head(encoder.site).affine else 3

    def _conventions(self, run: Run) -> dict[str, Any]:
        baseline = "predictions shuffled among samples" if run.fit_data is None else "as many random directions"
        details: dict[str, dict[str, Any]] = {
            "linear": {
                "note": (
                    "Least squares on the activation favours PCA; the values are not comparable with published ones."
                )
            },
            "mlp": {"steps": self.steps, "threshold": self.threshold},
            "own": {},
        }
        return {"decoder": self.decoder, **details[self.decoder], "baseline": baseline}

    def _overlap(self, run: Run) -> list[str]:
        return [] if self.decoder == "own" else run.overlap_warnings()


def score_like(run: Run, encoder: Encoder) -> Tensor:
    return torch.empty(0, dtype=score_dtype(run.network.layout(encoder.site).dtype), device=run.network.device)
