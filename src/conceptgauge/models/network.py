"""`Network`: the one class that runs a borrowed model."""

import hashlib
import inspect
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from itertools import chain
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor, nn

from conceptgauge.data.inputs import Inputs, tensor_bytes
from conceptgauge.errors import InputError
from conceptgauge.models.borrowing import swap_tensors
from conceptgauge.models.feeding import Feeder, Prepared, padding_mask
from conceptgauge.models.layout import Layout
from conceptgauge.models.loading import own_class_names
from conceptgauge.models.model import Model
from conceptgauge.models.sites import Site, describe, hooked
from conceptgauge.models.trace import MASK, OUTPUTS, Gradient, Needs, Trace
from conceptgauge.models.trial import Trial

Precision: TypeAlias = Literal["full", "bfloat16", "float16"]
TRIAL_SAMPLES = 2


class _Finished(BaseException):
    """Ends a forward pass after the last layer needed. Not an Exception, which a model might catch."""


class Network:
    """A module that is already `borrowed`. `sample(n)` gives a batch of n inputs for trials."""

    def __init__(
        self, model: Model, module: nn.Module, feeder: Feeder, sample: Callable[[int], Inputs], precision: Precision
    ) -> None:
        self.model, self.module, self.feeder, self.sample = model, module, feeder, sample
        self.device, self.precision = feeder.device, precision
        self._layouts: dict[Site, Layout] = {}
        self._modules: dict[Site, nn.Module] = {}
        flexible = "interpolate_pos_encoding" in _parameters_of(module)  # lets Hugging Face's ViTs take any size
        self._arguments = {"interpolate_pos_encoding": True} if flexible else {}
        for layer in model.heads:
            Site(layer).module_in(module)
        self.trial = self._first_trial()
        self._output_scale = self._find_output_scale()

    def call(self, prepared: Prepared) -> Any:
        with self.autocast():
            if isinstance(prepared, dict):
                return self.module(**prepared, **self._arguments)
            return self.module(prepared, **self._arguments)

    def autocast(self) -> torch.autocast:
        dtype = None if self.precision == "full" else getattr(torch, self.precision)
        return torch.autocast(self.device.type, dtype, enabled=dtype is not None)

    def logits(self, output: Any) -> Tensor:
        """samples x classes from whatever the model returns."""
        values = self._class_outputs(output)
        if self._output_scale == "binary_logit":
            return torch.cat([-values, values], dim=1) / 2
        if self._output_scale == "probabilities":
            return values.clamp(min=torch.finfo(values.dtype).tiny).log()
        return values

    @cached_property
    def classes(self) -> int:
        """How many class outputs there are; 0 for a model without a classifier."""
        try:
            return self.logits(self.trial.calls[-1].output).shape[1]
        except InputError:
            if self.model.output is not None:
                raise
            return 0

    @cached_property
    def class_names(self) -> list[str] | None:
        names = self.model.class_names
        if names is not None and len(names) != self.classes:
            raise InputError(f"The model has {self.classes} class outputs but {len(names)} class_names.")
        own = own_class_names(self.module)
        return list(names) if names else own if own and len(own) == self.classes else None

    def require_classes(self, user: str, *, at_least: int = 2) -> None:
        if self.classes == 0:
            raise InputError(
                f"{user} needs class outputs (samples x classes), but the model returns "
                f"{describe(self.trial.calls[-1].output)}. Use a model with a classifier, or set the model's `output`."
            )
        if self.classes < at_least:
            raise InputError(
                f"{user} needs class outputs, but the model has a single output. "
                "If that is the logit of class 1, set the model's output_scale='binary_logit'."
            )

    def module_at(self, site: Site) -> nn.Module:
        if site not in self._modules:
            self._modules[site] = site.module_in(self.module)
        return self._modules[site]

    def layout(self, site: Site) -> Layout:
        if site not in self._layouts:
            self._layouts[site] = self.trial.layout(self.module_at(site), site, lambda: self._larger_trial)
        return self._layouts[site]

    def trace(self, prepared: Prepared, needs: Needs, given: Tensor | None = None, *, graph: bool = False) -> Trace:
        """Run one batch, as far as needed. `given` has each sample's class for gradients with that target.

        With `graph`, the tensors stay differentiable with respect to `prepared`.
        """
        differentiated = {gradient.site.key: gradient.site for gradient in needs.gradients}
        sites = {site.key: site for site in needs.sites} | differentiated
        whole = needs.outputs or bool(needs.gradients)
        tensors: dict[str, Tensor] = {}

        def capture(key: str, tensor: Tensor) -> Tensor | None:
            if not whole and len(tensors) == len(sites) - 1:
                tensors[key] = tensor
                raise _Finished
            if key not in differentiated:
                tensors[key] = tensor.clone()  # a later in-place layer must not change it
                return None
            tensors[key] = tensor if tensor.requires_grad else tensor.detach().requires_grad_()
            return tensors[key].clone()

        mask = padding_mask(prepared)
        with torch.set_grad_enabled(graph or bool(needs.gradients)):
            with ExitStack() as stack, suppress(_Finished):
                for key, site in sites.items():
                    stack.enter_context(hooked(self.module_at(site), site, partial(capture, key)))
                output = self.call(prepared)
                if whole:
                    tensors[OUTPUTS] = self.logits(output)
            self._check_shapes(sites, tensors)
            tensors |= _gradients(needs.gradients, tensors, given, graph)
        kept = {key: tensors[key] if graph else tensors[key].detach() for key in needs.keys}
        return Trace(kept if mask is None else kept | {MASK: mask}, self.layout)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the weights and buffers."""
        digest = hashlib.sha256()
        for name, tensor in chain(self.module.named_parameters(), self.module.named_buffers()):
            digest.update(f"{name}{tensor.dtype}{tuple(tensor.shape)}".encode())
            dense = tensor.to_dense()
            digest.update(tensor_bytes(dense.movedim(1, -1) if dense.ndim == 4 else dense))  # no copy if channels-last
        return digest.hexdigest()

    def _check_shapes(self, sites: Mapping[str, Site], tensors: Mapping[str, Tensor]) -> None:
        for key, site in sites.items():
            if key not in tensors:
                raise InputError(
                    f"{site} ran in the trial batch but not in a later one. Choose a layer that always runs."
                )
            layout = self.layout(site)
            extent = layout.extent_of(tensors[key])
            if extent != layout.extent and (len(extent) != 1 or layout.grid):
                raise InputError(
                    f"{site} has {layout.extent} positions for some inputs and {extent} for others. Set `size`."
                )

    def _class_outputs(self, output: Any) -> Tensor:
        values = Site("", output=self.model.output).tensor_in(output)
        if values.ndim > 2:
            raise InputError(f"Expected class outputs as samples x classes; got shape {tuple(values.shape)}.")
        values = values if values.dtype == torch.float64 else values.float()
        return values[:, None] if values.ndim == 1 else values

    def _find_output_scale(self) -> str:
        scale = self.model.output_scale
        try:
            values = self._class_outputs(self.trial.calls[-1].output)
        except InputError:
            return scale
        if scale == "binary_logit" and values.shape[1] != 1:
            raise InputError(f"output_scale='binary_logit' needs one output, but the model has {values.shape[1]}.")
        if scale == "auto" and values.shape[1] > 1 and values.min() >= 0 and (values.sum(1) - 1).abs().max() < 1e-4:
            self.feeder.notes["The model's outputs are probabilities; their logarithms stand in for logits."] = None
            return "probabilities"
        return scale

    def _first_trial(self) -> Trial:
        """Try channels-last, in which convolutions are faster, and fall back for models that `view` their tensors."""
        if any(isinstance(part, nn.Conv2d) for part in self.module.modules()) and self.device.type == "cpu":
            with suppress(InputError):
                self._arrange(torch.channels_last)
                return self._record(TRIAL_SAMPLES)
            self._arrange(torch.contiguous_format)
        return self._record(TRIAL_SAMPLES)

    def _arrange(self, memory_format: torch.memory_format) -> None:
        self.feeder.memory_format = memory_format
        swap_tensors(self.module, lambda weight: weight.to(memory_format=memory_format) if weight.ndim == 4 else weight)

    @cached_property
    def _larger_trial(self) -> Trial:
        return self._record(TRIAL_SAMPLES + 1)

    def _record(self, samples: int) -> Trial:
        prepared = self.feeder.prepare(self.sample(samples))
        try:
            return Trial.record(self.module, self.call, prepared, samples)
        except Exception as error:
            raise InputError(
                f"The model failed on a trial batch, {describe(prepared)}: {type(error).__name__}: {error}. "
                "Check that the data's `size` and form are what the model takes."
            ) from error


def _parameters_of(module: nn.Module) -> Mapping[str, Any]:
    try:
        return inspect.signature(module.forward).parameters
    except (ValueError, TypeError):
        return {}


def _gradients(
    wanted: tuple[Gradient, ...], tensors: dict[str, Tensor], given: Tensor | None, graph: bool
) -> dict[str, Tensor]:
    """One backward pass for each target, serving all its sites."""
    found: dict[str, Tensor] = {}
    for target, of in dict.fromkeys((gradient.target, gradient.of) for gradient in wanted):
        group = [gradient for gradient in wanted if (gradient.target, gradient.of) == (target, of)]
        outputs = tensors[OUTPUTS] if of == "logit" else tensors[OUTPUTS].log_softmax(1)
        chosen = _target_outputs(outputs, target, given).sum()
        leaves = [tensors[gradient.site.key] for gradient in group]
        if not chosen.requires_grad:
            raise InputError(
                f"No gradient flows from the output to {group[0].site}: the model detaches it or skips it."
            )
        values = torch.autograd.grad(chosen, leaves, retain_graph=True, create_graph=graph, materialize_grads=True)
        found |= {gradient.key: value for gradient, value in zip(group, values, strict=True)}
    return found


def _target_outputs(outputs: Tensor, target: int | str, given: Tensor | None) -> Tensor:
    if isinstance(target, int):
        return outputs[:, target]
    classes = outputs.argmax(1) if target == "predicted" or given is None else given.to(outputs.device)
    return outputs.gather(1, classes.clamp(0, outputs.shape[1] - 1)[:, None])
