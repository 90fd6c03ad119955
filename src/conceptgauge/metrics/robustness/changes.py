"""The perturbations of one model and its inputs, as functions from a batch to its changed explanations."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import normalize, pad

from conceptgauge.core import Batch, Context, InputError
from conceptgauge.data.conversations import Conversation
from conceptgauge.data.inputs import Inputs
from conceptgauge.engine.live_model import LiveModel
from conceptgauge.metrics.robustness import input_changes
from conceptgauge.metrics.robustness.explanations import Explainer, Explanation
from conceptgauge.metrics.robustness.perturbation import Perturbation
from conceptgauge.metrics.robustness.typos import with_typos

_NOISE_BYTES_KEPT = 2**30


@dataclass(frozen=True, eq=False)
class SimpleChange:
    """One draw, at one strength, of any kind but `refit` and `checkpoints`. It takes an explanation for each set."""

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
            with _noisy_weights(context, self.strength or 0, self.draw):
                return explainer.of_inputs(batch.inputs, targets)
        if kind == "precision":
            with context.model.altered(precision=self.perturbation.dtype):
                return explainer.of_inputs(batch.inputs, targets)
        if kind == "dropout":
            with _dropout_on(context.model, self.strength):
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
        """A start that does not count stays as it is: once mistyped, it would count."""
        context = self.explainer.context
        mistype = partial(with_typos, share=self.strength or 0, random=context.random("typos", self.draw, sample))
        if isinstance(text, Conversation):
            return text.edited(mistype)
        start = context.model.shared_start_of(text)
        return start + mistype(text[len(start) :])

    def _edit(self, item: Any, sample: int) -> Any:
        assert self.perturbation.function is not None
        function = self.perturbation.function
        strength = () if self.strength is None else (self.strength,)
        with self.explainer.context.random.globals("edit", self.draw, sample):
            if isinstance(item, Conversation):
                return item.edited(lambda content: function(content, *strength))
            return function(item, *strength)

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
        worst = clean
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
            lowest = lowest.fmin(cosines)
            worst = replace(worst, values=_rows_where(is_worse, visited.values, worst.values))
            if worst.outputs is not None and visited.outputs is not None:
                worst = replace(worst, outputs=_rows_where(is_worse, visited.outputs, worst.outputs))
            offset = (offset - 2.5 * radius / steps * slope.sign()).clamp(-radius, radius)
        return worst


def _rows_where(is_chosen: Tensor, chosen: Tensor, others: Tensor) -> Tensor:
    return chosen.movedim(0, -1).where(is_chosen, others.movedim(0, -1)).movedim(-1, 0)


def _noisy_weights(context: Context, strength: float, draw: int) -> AbstractContextManager[None]:
    """Gaussian noise on each parameter, `strength` times that parameter's own standard deviation.

    Every batch gets the same noise. On a CPU, drawing it costs as much as a batch does, so it is kept if it is small.
    """
    model = context.model
    generator = context.random.torch("weight noise", draw, on_device=True)
    size = sum(weight.nbytes for weight in model.module.parameters())
    kept: dict[int, Tensor] = {}
    is_kept = model.device.type == "cpu" and (draw + 1) * size <= _NOISE_BYTES_KEPT
    if is_kept:
        kept = context.work.remembered(("weight noise", model, draw), dict)
    places = count()

    def add_noise(weight: Tensor) -> Tensor:
        if not weight.is_floating_point() or weight.numel() < 2:
            return weight
        place = next(places)
        noise = kept.get(place)
        if noise is None:
            noise = torch.randn(weight.shape, generator=generator, device=model.device).to(weight) * weight.std()
        if is_kept:
            kept[place] = noise
        return weight.add(noise, alpha=strength)

    return model.altered(weights=add_noise)


@contextmanager
def _dropout_on(model: LiveModel, rate: float | None) -> Iterator[None]:
    """Training mode for all but the normalisation layers. `rate` replaces every dropout layer's own."""
    with model.altered():
        for part in model.module.modules():
            part.training = not isinstance(part, nn.modules.batchnorm._NormBase)
            is_dropout = isinstance(part, nn.modules.dropout._DropoutNd) or type(part).__name__ == "StochasticDepth"
            attribute = "p" if is_dropout else "drop_prob"
            if rate is not None and hasattr(part, attribute):
                setattr(part, attribute, rate)
        yield
