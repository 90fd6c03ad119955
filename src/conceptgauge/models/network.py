"""`Network`: the one class that runs a borrowed model."""

import hashlib
import inspect
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from itertools import chain
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor, nn

from conceptgauge.arrays import Array
from conceptgauge.data.batches import load_inputs, trial_samples
from conceptgauge.data.dataset import Data
from conceptgauge.data.inputs import Inputs, tensor_bytes
from conceptgauge.errors import InputError
from conceptgauge.models.borrowing import swap_tensors
from conceptgauge.models.feeding import Feeder, Prepared, padding_mask
from conceptgauge.models.layout import Layer
from conceptgauge.models.model import Model
from conceptgauge.models.sites import Site, describe, hooked
from conceptgauge.models.task_finding import OutputSigns, SquashWatcher, find_task
from conceptgauge.models.tasks import Task
from conceptgauge.models.trace import MASK, OUTPUTS, Gradient, Needs, Trace
from conceptgauge.models.trial import Trial

Precision: TypeAlias = Literal["full", "bfloat16", "float16"]
TRIAL_SAMPLES = 2


class _Finished(BaseException):
    """Ends a forward pass after the last layer needed. Not an Exception, which a model might catch."""


class Network:
    """A module that is already `borrowed`.

    `data` gives the inputs for trials, and the labels that show the task. A retrained model has the task `like`.
    """

    def __init__(
        self,
        model: Model,
        module: nn.Module,
        feeder: Feeder,
        data: Data,
        precision: Precision,
        like: Task | None = None,
    ) -> None:
        self.is_altered = False
        self.model, self.module, self.feeder = model, module, feeder
        self.device, self.precision = feeder.device, precision
        self._data = data
        self._layers: dict[Site, Layer] = {}
        self._modules: dict[Site, nn.Module] = {}
        flexible = "interpolate_pos_encoding" in _parameters_of(module)  # lets Hugging Face's ViTs take any size
        self._arguments = {"interpolate_pos_encoding": True} if flexible else {}
        for layer in model.heads:
            Site(layer).module_in(module)
        self.trial = self._first_trial()
        if like is None:
            like, notes = find_task(model, self._output_signs(), data)
            feeder.notes.update(dict.fromkeys(notes))
        self.task = like

    def sample(self, count: int) -> Inputs:
        """A batch of inputs for trials."""
        return load_inputs(self._data, trial_samples(self._data, count))

    def call(self, prepared: Prepared) -> Any:
        with self.autocast():
            if isinstance(prepared, dict):
                return self.module(**prepared, **self._arguments)
            return self.module(prepared, **self._arguments)

    def autocast(self) -> torch.autocast:
        dtype = None if self.precision == "full" else getattr(torch, self.precision)
        return torch.autocast(self.device.type, dtype, enabled=dtype is not None)

    def logits(self, output: Any) -> Tensor:
        """samples x targets from whatever the model returns."""
        return self.task.read(self._own_outputs(output))

    def module_at(self, site: Site) -> nn.Module:
        if site not in self._modules:
            self._modules[site] = site.module_in(self.module)
        return self._modules[site]

    def layer(self, site: Site) -> Layer:
        if site not in self._layers:
            layout = self.trial.layout(self.module_at(site), site, lambda: self._larger_trial)
            self._layers[site] = Layer(site, layout, self.device)
        return self._layers[site]

    def trace(self, prepared: Prepared, needs: Needs, given: Tensor | None = None, *, graph: bool = False) -> Trace:
        """Run one batch, as far as needed. `given` has each sample's class for gradients with that target.

        With `graph`, the tensors stay differentiable with respect to `prepared`.
        """
        differentiated = {gradient.layer.site.key: gradient.layer.site for gradient in needs.gradients}
        sites = {layer.site.key: layer.site for layer in needs.layers} | differentiated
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
            tensors |= _gradients(self.task, needs.gradients, tensors, given, graph)
        kept = {key: tensors[key] if graph else tensors[key].detach() for key in needs.keys}
        return Trace(kept if mask is None else kept | {MASK: mask})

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
            layout = self.layer(site).layout
            extent = layout.extent_of(tensors[key])
            if extent != layout.extent and (len(extent) != 1 or layout.grid):
                raise InputError(
                    f"{site} has {layout.extent} positions for some inputs and {extent} for others. Set `size`."
                )

    def _own_outputs(self, output: Any) -> Tensor:
        return as_outputs(Site("", output=self.model.output).tensor_in(output))

    def _output_signs(self) -> OutputSigns:
        returned = self.trial.calls[-1].output
        try:
            trial = self._own_outputs(returned)
        except InputError:
            if self.model.output is not None:
                raise
            trial = None

        def outputs_at(samples: Array) -> Tensor:
            return self._own_outputs(self.call(self.feeder.prepare(load_inputs(self._data, samples))))

        def is_squashed() -> bool:
            with SquashWatcher() as watcher:
                outputs = outputs_at(trial_samples(self._data, TRIAL_SAMPLES))
            return bool(watcher.made(outputs))

        absence = f"the model returns {describe(returned)}. Use a model with a classifier, or set the model's `output`."
        problem_type = getattr(getattr(self.module, "config", None), "problem_type", None)
        return OutputSigns(trial, absence, outputs_at, is_squashed, problem_type)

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


def as_outputs(values: Tensor) -> Tensor:
    """samples x outputs, in float32 or float64."""
    if values.ndim not in (1, 2):
        raise InputError(f"Expected class outputs as samples x classes; got shape {tuple(values.shape)}.")
    if values.dtype != torch.float64:
        values = values.float()
    return values.reshape(len(values), -1)


def _parameters_of(module: nn.Module) -> Mapping[str, Any]:
    try:
        return inspect.signature(module.forward).parameters
    except (ValueError, TypeError):
        return {}


def _gradients(
    task: Task, wanted: Sequence[Gradient], tensors: dict[str, Tensor], given: Tensor | None, graph: bool
) -> dict[str, Tensor]:
    """One backward pass for each target, serving all its sites."""
    found: dict[str, Tensor] = {}
    for target, of in dict.fromkeys((gradient.target, gradient.of) for gradient in wanted):
        group = [gradient for gradient in wanted if (gradient.target, gradient.of) == (target, of)]
        targets = _targets(task, tensors[OUTPUTS], target, given)
        chosen = task.followed(tensors[OUTPUTS], of).gather(1, targets[:, None]).sum()
        leaves = [tensors[gradient.layer.site.key] for gradient in group]
        if not chosen.requires_grad:
            raise InputError(
                f"No gradient flows from the output to {group[0].layer}: the model detaches it or skips it."
            )
        values = torch.autograd.grad(chosen, leaves, retain_graph=True, create_graph=graph, materialize_grads=True)
        found |= {gradient.key: value for gradient, value in zip(group, values, strict=True)}
    return found


def _targets(task: Task, outputs: Tensor, target: int | str, given: Tensor | None) -> Tensor:
    if isinstance(target, int):
        return torch.full(outputs.shape[:1], task.index(target), device=outputs.device)
    if target == "predicted" or given is None:
        return task.explained(outputs)
    return given.to(outputs.device).clamp(0, task.count - 1)
