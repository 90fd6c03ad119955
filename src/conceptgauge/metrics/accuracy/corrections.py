"""Two ways to give a bottleneck the true concepts: by writing into its layer, or through the model's own interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch import Tensor

from conceptgauge.core import Batch, Context, Encoder, InputError, Needs

Corrector: TypeAlias = Callable[[Tensor, Tensor], Tensor]
"""For one batch: from values and a mask, both versions x samples x scores, to versions x samples x targets."""

_TOLERANCE = 0.02  # of the largest output, which leaves room for a run in half precision


@dataclass(frozen=True, eq=False)
class Route(ABC):
    """A way for corrections to reach the model's outputs."""

    context: Context
    encoder: Encoder

    @property
    @abstractmethod
    def needs_inputs(self) -> bool:
        """Whether a batch must have its inputs."""

    @abstractmethod
    def bind(self, batch: Batch) -> Corrector:
        """The outputs of a batch under any corrections."""


class ThroughLayer(Route):
    """The values replace the layer's units, and the rest of the model runs on those."""

    @property
    def needs_inputs(self) -> bool:
        return self.context.model.head(self.encoder.layer).needs_inputs

    def bind(self, batch: Batch) -> Corrector:
        features = batch.features(self.encoder.layer)
        rest = self.context.model.head(self.encoder.layer).bind(features, batch.loaded_inputs)

        def outputs(values: Tensor, mask: Tensor) -> Tensor:
            return rest(torch.where(mask, values, features.values[:, 0])[:, :, None])

        return outputs


@dataclass(frozen=True, eq=False)
class ThroughInterface(Route):
    """A user's `function(model, inputs, values, mask)` runs the model."""

    function: Callable[..., Any]

    @property
    def needs_inputs(self) -> bool:
        return True

    def bind(self, batch: Batch) -> Corrector:
        def outputs(values: Tensor, mask: Tensor) -> Tensor:
            # The whole model runs for each version, and all orders start alike and end alike.
            known: dict[bytes, Tensor] = {}
            by_version = []
            for of_version, is_corrected in zip(values, mask, strict=True):
                key = torch.where(is_corrected, of_version, torch.nan).cpu().numpy().tobytes()
                if key not in known:
                    known[key] = self._call(batch, of_version, is_corrected)
                by_version.append(known[key])
            return torch.stack(by_version)

        return outputs

    def check(self) -> list[str]:
        """Refuse a function that changes the outputs when nothing is corrected; warn of one that never does."""
        batch = self.context.trial(self.encoder.needs | Needs(outputs=True))
        absent = torch.zeros_like(self.encoder.scores(batch))
        nowhere = absent.bool()
        for values in (absent, absent + 1):
            change = (self._call(batch, values, nowhere) - batch.outputs).abs().max()
            if change > _TOLERANCE * batch.outputs.abs().max():
                raise InputError(
                    "intervention: `intervene` changes the model's outputs although its mask is false everywhere. "
                    "It must correct only where the mask is true, and return the class outputs as the model gives them."
                )
        if torch.equal(self._call(batch, absent, ~nowhere), self._call(batch, absent + 1, ~nowhere)):
            return ["`intervene` gave the same outputs with every concept absent as with every concept present."]
        return []

    def _call(self, batch: Batch, values: Tensor, mask: Tensor) -> Tensor:
        model = self.context.model
        task = self.context.task
        try:
            returned = self.function(model.module, model.prepare(batch.inputs), values.clone(), mask.clone())
        except Exception as error:
            raise InputError(f"intervention: `intervene` failed: {type(error).__name__}: {error}") from error
        if not isinstance(returned, Tensor):
            raise InputError(
                f"intervention: `intervene` must return the class outputs as a tensor; got {type(returned).__name__}."
            )
        shape = (len(values), 1 if task.name == "binary" else task.count)
        if returned.squeeze().shape != torch.empty(shape).squeeze().shape:
            raise InputError(f"intervention: `intervene` must return shape {shape}; got {tuple(returned.shape)}.")
        outputs = task.read(returned.detach().reshape(shape).to(values))
        if not outputs.isfinite().all():
            raise InputError("intervention: `intervene` gave NaN or infinity.")
        return outputs
