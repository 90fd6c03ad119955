"""The kinds of explanation whose robustness can be measured."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from conceptgauge.core import Context, Encoder, InputError, Needs
from conceptgauge.data.inputs import Inputs
from conceptgauge.errors import suggestion
from conceptgauge.metrics.robustness.attention import AttentionReader
from conceptgauge.metrics.shared.importance import importance, importance_needs
from conceptgauge.models.model_inputs import Prepared
from conceptgauge.models.trace import Trace
from conceptgauge.utilities.options import load_object
from conceptgauge.utilities.tensors import on_device

OF_CONCEPTS = ("scores", "maps", "importance")
_OF_MODEL = ("attention", "saliency")


def as_explanation(given: Any) -> Any:
    """One of the names, or a function, which a config gives as `file.py:name`."""
    if not isinstance(given, str) or given in OF_CONCEPTS + _OF_MODEL:
        return given
    if ".py:" not in given:
        raise ValueError(f"there is no explanation {given!r}. {suggestion(given, OF_CONCEPTS + _OF_MODEL)}")
    return load_object(given)


@dataclass(frozen=True, eq=False)
class Explanation:
    """`values` starts with the sample axis. `outputs` are the model's on the explained input, if it can predict.

    A `spatial` one is samples x channels x rows x columns; one with `tokens` (the padding mask) is
    samples x channels x tokens.
    """

    values: Tensor
    outputs: Tensor | None
    spatial: bool = False
    tokens: Tensor | None = None


@dataclass(frozen=True, eq=False)
class Explainer:
    """One model's explanations: one for each concept set, or a single one that needs no concepts."""

    kind: str | Callable[..., Any]
    context: Context
    encoders: Sequence[Encoder]

    def needs(self, *, given: bool = False) -> Needs:
        """What a trace must hold. With `given`, gradients are of given targets, and not of the predicted ones."""
        if self.kind == "importance":
            target: Any = "given" if given else "predicted"
            return Needs.union(importance_needs(encoder, target) for encoder in self.encoders)
        return Needs([encoder.layer for encoder in self.encoders], outputs=self.context.task.can_predict)

    def targets_of(self, outputs: Tensor | None) -> Tensor | None:
        """What is explained of each sample. It is held fixed while something else changes."""
        task = self.context.task
        if outputs is None or (not task.has_probabilities and task.count > 1):
            return None
        return task.explained(outputs)

    def of_trace(self, trace: Trace, targets: Tensor | None = None) -> list[Explanation]:
        """The explanation by each concept set."""
        outputs = self._outputs(trace)
        explanations = []
        for encoder in self.encoders:
            if self.kind == "importance":
                explanation = Explanation(importance(encoder, trace, self.context.task, targets), outputs)
            elif self.kind == "scores":
                explanation = Explanation(encoder.scores(trace), outputs)
            elif encoder.layer.grid:
                explanation = Explanation(encoder.maps(trace), outputs, spatial=True)
            else:
                explanation = Explanation(encoder.maps(trace)[:, :, 0], outputs, tokens=encoder.responses(trace).mask)
            explanations.append(explanation)
        return explanations

    def of_inputs(
        self, inputs: Inputs, targets: Tensor | None, *, cached: bool = False, graph: bool = False
    ) -> list[Explanation]:
        """With `graph`, the result is differentiable in the inputs."""
        model = self.context.model
        needs = self.needs(given=targets is not None)
        if self.encoders and cached:
            return self.of_trace(model.trace(inputs, needs, targets), targets)
        prepared = model.prepare(inputs)
        if self.encoders:
            return self.of_trace(model.trace_prepared(prepared, needs, targets, graph=graph), targets)
        if self.kind == "attention":
            return [self._attention(prepared, graph)]
        if self.kind == "saliency":
            return [self._saliency(prepared, targets, graph)]
        return [self._users(inputs, targets, graph)]

    def _outputs(self, trace: Trace) -> Tensor | None:
        if self.context.task.can_predict:
            return trace.outputs.detach()
        return None

    def _users(self, inputs: Inputs, targets: Tensor | None, graph: bool) -> Explanation:
        assert callable(self.kind)
        model = self.context.model
        trace = model.trace_prepared(model.prepare(inputs), self.needs())
        outputs = self._outputs(trace)
        if targets is None:
            targets = self.targets_of(outputs)
        with torch.enable_grad():
            values = on_device(self.kind(model.module, model.prepare(inputs), targets), model.device)
        if not graph:
            values = values.detach()
        if trace.mask is not None and values.shape[:2] == trace.mask.shape:
            return Explanation(values.reshape(*trace.mask.shape, -1).transpose(1, 2), outputs, tokens=trace.mask)
        if model.image_size is not None and values.ndim in (3, 4):
            return Explanation(values.reshape(len(values), -1, *values.shape[-2:]), outputs, spatial=True)
        return Explanation(values, outputs)

    def _attention(self, prepared: Prepared, graph: bool) -> Explanation:
        model = self.context.model
        with AttentionReader() as reader:
            trace = model.trace_prepared(prepared, self.needs(), graph=graph)
        weights = reader.weights
        samples = len(next(iter(prepared.values())) if isinstance(prepared, dict) else prepared)
        if weights is None or len(weights) != samples:
            raise InputError(
                "The model has no attention from a first token to all others. Pass a function as the explanation."
            )
        grid, prefix = model.token_grid(weights.shape[1])
        if grid is None:
            return Explanation(weights[:, None], self._outputs(trace), tokens=trace.mask)
        return Explanation(weights[:, prefix:].reshape(-1, 1, *grid), self._outputs(trace), spatial=True)

    def _saliency(self, prepared: Prepared, targets: Tensor | None, graph: bool) -> Explanation:
        """The size of the logit's gradient: for each pixel its largest channel's, for each token its embedding's."""
        model = self.context.model
        floats = prepared.get("pixel_values") if isinstance(prepared, dict) else prepared
        leaves: list[Tensor] = []

        def track(tensor: Tensor) -> Tensor:
            leaves.append(tensor if tensor.requires_grad else tensor.detach().requires_grad_())
            return leaves[-1].clone()

        with torch.enable_grad():
            if floats is not None and floats.is_floating_point():
                tracked = {**prepared, "pixel_values": track(floats)} if isinstance(prepared, dict) else track(floats)
                trace = model.trace_prepared(tracked, self.needs(), graph=True)
            else:
                floats = None
                embedding = _first_embedding(model.module)
                with embedding.register_forward_hook(lambda _module, _inputs, output: track(output)):
                    trace = model.trace_prepared(prepared, self.needs(), graph=True)
            if targets is None:
                targets = self.context.task.explained(trace.outputs)
            explained = trace.outputs.gather(1, targets[:, None]).sum()
            (gradient,) = torch.autograd.grad(explained, leaves[0], create_graph=graph)
        gradient = gradient[: len(trace.outputs)]  # a lone sample may have run twice
        outputs = self._outputs(trace)
        if floats is None:
            return Explanation(gradient.norm(dim=-1)[:, None], outputs, tokens=trace.mask)
        if gradient.ndim == 4:
            return Explanation(gradient.abs().amax(1, keepdim=True), outputs, spatial=True)
        return Explanation(gradient.abs(), outputs)


def _first_embedding(module: torch.nn.Module) -> torch.nn.Module:
    for part in module.modules():
        if isinstance(part, torch.nn.Embedding):
            return part
    raise InputError("Saliency needs float inputs or an embedding layer. Pass a function as the explanation.")
