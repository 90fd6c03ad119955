"""The perturbations of one model and its inputs, as functions from a batch to its changed explanations."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import normalize, pad

from conceptgauge.core import Batch, InputError
from conceptgauge.data.inputs import Inputs
from conceptgauge.metrics.robustness import input_changes, model_changes
from conceptgauge.metrics.robustness.explanations import Explainer, Explanation
from conceptgauge.metrics.robustness.perturbation import Perturbation
from conceptgauge.metrics.robustness.typos import with_typos

Change: TypeAlias = Callable[[Batch, list[Explanation]], list[Explanation]]
"""From a batch and its clean explanations, one for each concept set, to the changed ones."""


@dataclass(frozen=True, eq=False)
class SimpleChange:
    """One draw, at one strength, of any kind but `refit` and `checkpoints`."""

    perturbation: Perturbation
    explainer: Explainer
    strength: float | None
    draw: int

    def __call__(self, batch: Batch, clean: list[Explanation]) -> list[Explanation]:
        if self.strength == 0:
            return clean
        explainer = self.explainer
        context = explainer.context
        kind = self.perturbation.kind
        targets = explainer.targets_of(clean[0].outputs)
        if kind == "weight_noise":
            with model_changes.noisy_weights(context, self.strength or 0, self.draw):
                return explainer.of_inputs(batch.inputs, targets)
        if kind == "precision":
            with context.model.altered(precision=self.perturbation.dtype):
                return explainer.of_inputs(batch.inputs, targets)
        if kind == "dropout":
            with model_changes.dropout_on(context.model, self.strength):
                return self._one_at_a_time(batch, clean, targets)
        if kind == "typos":
            return explainer.of_inputs(batch.edited(self._mistype), targets, cached=True)
        if kind == "edit":
            return explainer.of_inputs(batch.edited(self._edit), targets, cached=True)

        values, as_inputs = input_changes.changeable(batch.inputs, kind, context.model.device)
        samples = batch.samples.tolist()
        generators = [context.random.torch("input noise", self.draw, sample, on_device=True) for sample in samples]
        if kind == "worst_case":
            start = input_changes.noise(values, generators, uniform=True)
            # Each concept set has its own worst case.
            searched = [replace(explainer, encoders=[encoder]) for encoder in explainer.encoders] or [explainer]
            return [
                self._worst_case(one_set, explanation, lambda offset: as_inputs(values + offset), start)
                for one_set, explanation in zip(searched, clean, strict=True)
            ]
        changed = input_changes.change(values, kind, self.strength or 0, generators)
        # To look changed pixels up in the cache, an accelerator would have to send them back.
        return explainer.of_inputs(as_inputs(changed), targets, cached=changed.device.type == "cpu")

    def _mistype(self, text: str, sample: int) -> str:
        return with_typos(text, self.strength or 0, self.explainer.context.random("typos", self.draw, sample))

    def _edit(self, item: Any, sample: int) -> Any:
        assert self.perturbation.function is not None
        with self.explainer.context.random.globals("edit", self.draw, sample):
            if self.strength is None:
                return self.perturbation.function(item)
            return self.perturbation.function(item, self.strength)

    def _one_at_a_time(self, batch: Batch, clean: list[Explanation], targets: Tensor | None) -> list[Explanation]:
        """Dropout draws from the global generator, so only single samples get masks that ignore their batch."""
        by_sample = []
        for row, sample in enumerate(batch.samples.tolist()):
            target = None if targets is None else targets[row : row + 1]
            with self.explainer.context.random.globals("dropout", self.draw, sample):
                by_sample.append(self.explainer.of_inputs(batch.input_of(row), target))
        joined = []
        for like, singles in zip(clean, zip(*by_sample, strict=True), strict=True):
            width = like.values.shape[-1]  # texts are padded again
            values = torch.cat([pad(single.values, (0, width - single.values.shape[-1])) for single in singles])
            outputs = [single.outputs for single in singles if single.outputs is not None]
            joined.append(replace(like, values=values, outputs=torch.cat(outputs) if outputs else None))
        return joined

    def _worst_case(
        self, explainer: Explainer, clean: Explanation, inputs_at: Callable[[Tensor], Inputs], start: Tensor
    ) -> Explanation:
        """Projected gradient descent on the cosine, within the strength on every value. Keeps each sample's worst."""
        radius = self.strength or 0
        steps = self.perturbation.steps
        targets = explainer.targets_of(clean.outputs)
        clean_direction = normalize(clean.values.flatten(1), eps=1e-30)
        worst = replace(
            clean, values=clean.values.clone(), outputs=None if clean.outputs is None else clean.outputs.clone()
        )
        lowest = torch.full_like(clean_direction[:, 0], torch.inf)
        offset = start * radius
        for _ in range(steps + 1):
            with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH):  # fused kernels have no second derivative
                (visited,) = explainer.of_inputs(inputs_at(offset.requires_grad_()), targets, graph=True)
                cosines = (normalize(visited.values.flatten(1), eps=1e-30) * clean_direction).sum(1)
                if not cosines.requires_grad:
                    raise InputError("The worst-case search needs an explanation that is differentiable in the input.")
                (slope,) = torch.autograd.grad(cosines.sum(), offset, materialize_grads=True)
            is_worse = cosines < lowest
            lowest[is_worse] = cosines[is_worse]
            worst.values[is_worse] = visited.values[is_worse]
            if worst.outputs is not None and visited.outputs is not None:
                worst.outputs[is_worse] = visited.outputs[is_worse]
            offset = (offset - 2.5 * radius / steps * slope.sign()).clamp(-radius, radius)
        return worst
