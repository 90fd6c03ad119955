"""The kinds of explanation whose robustness can be measured."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from conceptgauge.concepts.encoder import Encoder
from conceptgauge.concepts.importance import importance, importance_needs
from conceptgauge.data.inputs import Inputs
from conceptgauge.engine.run import Run
from conceptgauge.errors import InputError
from conceptgauge.models.attention import AttentionReader
from conceptgauge.models.feeding import Prepared, padding_mask
from conceptgauge.models.network import Network
from conceptgauge.models.trace import Needs, Trace

OF_CONCEPTS, OF_MODEL = ("scores", "maps", "importance"), ("attention", "saliency")


@dataclass(frozen=True, eq=False)
class Explanation:
    """`values` starts with the sample axis. `predicted` is the model's class on the explained input.

    A `spatial` one is samples x channels x rows x columns; one with `tokens` (the padding mask) is
    samples x channels x tokens.
    """

    values: Tensor
    predicted: Tensor | None
    spatial: bool = False
    tokens: Tensor | None = None


@dataclass(frozen=True, eq=False)
class Explainer:
    """One model's explanations: one for each concept set, or a single one that needs no concepts."""

    kind: str | Callable[..., Any]
    run: Run
    encoders: Sequence[Encoder]

    def needs(self, *, given: bool = False) -> Needs:
        if self.kind == "importance":
            return Needs.union(
                importance_needs(encoder, "given" if given else "predicted") for encoder in self.encoders
            )
        return Needs(tuple(encoder.site for encoder in self.encoders), outputs=self.run.network.classes > 1)

    def of_trace(self, trace: Trace, classes: Tensor | None = None) -> list[Explanation]:
        predicted = trace.outputs.argmax(1) if self.run.network.classes > 1 else None
        if self.kind == "importance":
            return [Explanation(importance(encoder, trace, classes), predicted) for encoder in self.encoders]
        if self.kind == "scores":
            return [Explanation(encoder.scores(trace), predicted) for encoder in self.encoders]
        responses = [encoder.responses(trace) for encoder in self.encoders]
        return [
            Explanation(r.maps() if r.grid else r.maps()[:, :, 0], predicted, r.grid is not None, r.mask)
            for r in responses
        ]

    def of_inputs(
        self, inputs: Inputs, classes: Tensor | None, *, cached: bool = False, graph: bool = False
    ) -> list[Explanation]:
        """`classes` holds the explained class fixed. With `graph`, the result is differentiable in the inputs."""
        network, needs = self.run.network, self.needs(given=classes is not None)
        if self.encoders and cached:
            return self.of_trace(self.run.cached.trace(inputs, needs, classes), classes)
        prepared = network.feeder.prepare(inputs)
        if self.encoders:
            return self.of_trace(network.trace(prepared, needs, classes, graph=graph), classes)
        if self.kind == "attention":
            return [_attention(network, prepared)]
        if self.kind == "saliency":
            return [_saliency(network, prepared, classes, graph)]
        assert callable(self.kind)
        predicted = _predicted(network, network.call(network.feeder.prepare(inputs)))
        with torch.enable_grad():
            values = torch.as_tensor(self.kind(network.module, prepared, predicted if classes is None else classes))
        mask, values = padding_mask(prepared), values if graph else values.detach()
        if mask is not None and values.shape[:2] == mask.shape:
            return [Explanation(values.reshape(*mask.shape, -1).transpose(1, 2), predicted, tokens=mask)]
        spatial = network.trial.image_size is not None and values.ndim in (3, 4)
        return [
            Explanation(values.reshape(len(values), -1, *values.shape[-2:]) if spatial else values, predicted, spatial)
        ]


def _predicted(network: Network, output: Any) -> Tensor | None:
    return network.logits(output).argmax(1) if network.classes > 1 else None


def _attention(network: Network, prepared: Prepared) -> Explanation:
    with AttentionReader() as reader:
        output = network.call(prepared)
    mask, predicted, weights = padding_mask(prepared), _predicted(network, output), reader.weights
    samples = len(next(iter(prepared.values())) if isinstance(prepared, dict) else prepared)
    if weights is None or len(weights) != samples:
        raise InputError(
            "The model has no attention from a first token to all others. Pass a function as the explanation."
        )
    grid, prefix = network.trial.token_grid(weights.shape[1])
    if grid is None:
        return Explanation(weights[:, None], predicted, tokens=mask)
    return Explanation(weights[:, prefix:].reshape(-1, 1, *grid), predicted, spatial=True)


def _saliency(network: Network, prepared: Prepared, classes: Tensor | None, graph: bool) -> Explanation:
    """The size of the logit's gradient: for each pixel its largest channel's, for each token its embedding's."""
    source = prepared.get("pixel_values") if isinstance(prepared, dict) else prepared
    leaves: list[Tensor] = []

    def track(tensor: Tensor) -> Tensor:
        leaves.append(tensor if tensor.requires_grad else tensor.detach().requires_grad_())
        return leaves[-1].clone()

    with torch.enable_grad():
        if source is not None and source.is_floating_point():
            output = network.call(
                {**prepared, "pixel_values": track(source)} if isinstance(prepared, dict) else track(source)
            )
        else:
            embedding = next((part for part in network.module.modules() if isinstance(part, torch.nn.Embedding)), None)
            if embedding is None:
                raise InputError(
                    "Saliency needs float inputs or an embedding layer. Pass a function as the explanation."
                )
            with embedding.register_forward_hook(lambda _module, _inputs, output: track(output)):
                output = network.call(prepared)
        logits = network.logits(output)
        predicted = logits.argmax(1)
        chosen = logits.gather(1, (predicted if classes is None else classes)[:, None]).sum()
        (gradient,) = torch.autograd.grad(chosen, leaves[0], create_graph=graph)
    if source is None or not source.is_floating_point():
        return Explanation(gradient.norm(dim=-1)[:, None], predicted, tokens=padding_mask(prepared))
    spatial = gradient.ndim == 4
    return Explanation(gradient.abs().amax(1, keepdim=True) if spatial else gradient.abs(), predicted, spatial)
