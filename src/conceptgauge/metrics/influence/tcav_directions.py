"""TCAV for concepts that are directions or have a decoder, and so no examples."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from conceptgauge.core import Batch, Context, Contribution, Encoder, Gradient, LinearCoder, Rows, State, Sum, as_floats
from conceptgauge.metrics.influence.tcav_inputs import TargetInputs
from conceptgauge.metrics.influence.tcav_scores import Finding, direction_findings
from conceptgauge.metrics.shared.importance import directional_derivatives
from conceptgauge.utilities.arrays import Array, ratio

_RANDOM_DIRECTIONS = 40


@dataclass(frozen=True, eq=False)
class DirectionScores:
    """Keeps what each batch shows of the concepts and of some random directions, and then scores each target."""

    context: Context
    encoder: Encoder
    inputs: TargetInputs

    def keep(self, batch: Batch, gradient: Gradient) -> dict[str, Contribution]:
        totals = batch.gradient(gradient).total()
        rows = self.inputs.uses(gradient.target, batch.samples)
        if rows is None:
            rows = np.ones(len(totals), bool)
        if gradient.target == "given":
            shape = (self.context.task.count, totals.shape[1])
            summed = Sum(as_floats(totals)[rows], at=(batch.labels[rows],), shape=shape)
        else:
            summed = Sum(as_floats(totals)[rows].sum(0))
        return {
            f"derivatives {gradient.target}": Rows(directional_derivatives(self.encoder, batch, gradient)),
            f"random {gradient.target}": Rows(totals @ self._random_directions().T),
            f"gradient {gradient.target}": summed,
        }

    def derivatives(self, state: State, target: int, samples: Array, of: str = "derivatives") -> Array:
        """The target's inputs x the concepts, or x the `random` directions."""
        kept = state.get(f"{of} {target}", state.get(f"{of} given"))
        return np.asarray(kept[np.searchsorted(state["samples"], samples)])

    def findings(self, state: State, target: int, samples: Array) -> Iterator[Finding]:
        cosines = None
        if self.encoder.coder.directions is not None:
            directions = as_floats(self.encoder.coder.directions)
            gradient = state["gradient given"][target] if "gradient given" in state else state[f"gradient {target}"]
            cosines = ratio(directions @ gradient, np.linalg.norm(directions, axis=1) * np.linalg.norm(gradient))
        return direction_findings(
            self.derivatives(state, target, samples),
            self.derivatives(state, target, samples, of="random"),
            cosines,
            self.encoder.layer.channels,
            self.context.bootstrap.weights[:, samples],
        )

    def _random_directions(self) -> torch.Tensor:
        layer = self.encoder.layer

        def draw() -> torch.Tensor:
            coder = LinearCoder.random(_RANDOM_DIRECTIONS, layer.channels, self.context.random("directions", "tcav"))
            return coder.to(layer.device, layer.dtype).vectors

        return self.context.work.remembered(("tcav directions", layer), draw)
