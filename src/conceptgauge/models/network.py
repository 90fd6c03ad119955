"""`Network`: the one class that runs a borrowed model."""

import hashlib
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from conceptgauge.data.batches import load_inputs, trial_samples
from conceptgauge.data.dataset import Data
from conceptgauge.data.inputs import Inputs, batch_size_of, tensor_bytes
from conceptgauge.errors import InputError
from conceptgauge.models.borrowed_state import HALVES, restorer, swap_tensors, widen_halves
from conceptgauge.models.fast_paths import arguments_of, gradients_throughout, keep_all_patches, unwrapped
from conceptgauge.models.gradients import gradients_at_layers
from conceptgauge.models.image_text import ZeroShot, is_image_text
from conceptgauge.models.language import NextToken, Unembedding, Vocabulary
from conceptgauge.models.layer_patterns import Spread, is_spread
from conceptgauge.models.layout import Layer, at_least_float32
from conceptgauge.models.lineage import Lineage
from conceptgauge.models.loading import names_dtype
from conceptgauge.models.log_probabilities import LogitCatcher
from conceptgauge.models.model import Model
from conceptgauge.models.model_inputs import Feeder, Prepared
from conceptgauge.models.sites import Site, StopPass, describe, hooked, lengths_of
from conceptgauge.models.stream_hooks import Derived, find_hook
from conceptgauge.models.tasks import NoOutputs, Task
from conceptgauge.models.tokens import IS_TEMPLATE
from conceptgauge.models.trace import MASK, OUTPUTS, Needs, Trace
from conceptgauge.models.trial import TRIAL_SAMPLES, Trial
from conceptgauge.utilities.arrays import Array

Precision: TypeAlias = Literal["full", "bfloat16", "float16"]


class Network:
    """A module that is already `borrowed`.

    `data` gives the inputs for trials. A retrained model has the task `like`; any other gets its own from
    `with_task_found`.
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
        self._places: dict[Site, Site | Spread | Derived] = {}
        self.output_site = Site("", output=model.output)
        self._arguments = {}
        if "interpolate_pos_encoding" in arguments_of(module):  # it lets Hugging Face's ViTs take any size
            self._arguments["interpolate_pos_encoding"] = True
        if feeder.predicts_tokens and "use_cache" in arguments_of(module):
            self._arguments["use_cache"] = False
        for layer in model.heads:
            Site(layer).module_in(module)
        if model.normalize is not None:
            feeder.check_not_normalized(self.sample(TRIAL_SAMPLES))
        self._zero_shot = None
        if model.zero_shot is not None:
            names = model.class_names or data.class_names
            self._zero_shot = ZeroShot(unwrapped(module), lambda: feeder.tokenizer, model.zero_shot, names)
        self.trial = self._first_trial()
        self.unembedding = Unembedding(self.trial, self.output_site) if feeder.predicts_tokens else None
        if self.unembedding is not None:
            like = NextToken(names=Vocabulary(self.unembedding.vocabulary, feeder.known_tokenizer))
        self._takes_one_sample = self._try_one_sample()  # now, while no metric has hooked or altered the model
        self.task = like or NoOutputs(names=())
        if self.half_weights and precision == "full":
            feeder.notes[
                f"The model's weights are in {self.half_weights}, so the run is in that precision and not in full. "
                "Close scores can tie."
            ] = None

    @property
    def half_weights(self) -> str | None:
        """`bfloat16` or `float16`, if the model holds weights of that type."""
        types = {str(weight.dtype).removeprefix("torch.") for weight in self.module.parameters()}
        return min(types & {"bfloat16", "float16"}, default=None)

    @property
    def is_exact(self) -> bool:
        """Whether nothing is computed in half precision."""
        return self.precision == "full" and not self.half_weights

    def sample(self, count: int) -> Inputs:
        """A batch of inputs for trials."""
        return load_inputs(self._data, trial_samples(self._data, count))

    def prepared(self, count: int = TRIAL_SAMPLES) -> Prepared:
        """The same as the module takes it."""
        return self.feeder.prepare(self.sample(count))

    def call(self, prepared: Prepared) -> Any:
        """Whatever the module returns."""
        with self.autocast():
            if (tower := self.tower(prepared)) is not None:
                return tower()
            if isinstance(prepared, dict):
                entries = {name: values for name, values in prepared.items() if name != IS_TEMPLATE}
                return self.module(**entries, **self._arguments)
            return self.module(prepared, **self._arguments)

    def autocast(self) -> torch.autocast:
        """A block in the run's precision."""
        dtype = None if self.precision == "full" else getattr(torch, self.precision)
        return torch.autocast(self.device.type, dtype, enabled=dtype is not None)

    def outputs(self, prepared: Prepared) -> Tensor:
        """samples x targets, from running the model."""
        if self.unembedding is None:
            return self.logits(lambda: self.call(prepared))
        tokens = self.feeder.tokens(prepared)
        assert tokens is not None
        return self.unembedding.at_positions(lambda: self.call(prepared), tokens.last)

    def logits(self, run: Callable[[], Any]) -> Tensor:
        """samples x targets from whatever `run` returns, which runs the model or its last part."""
        catcher = LogitCatcher()
        with catcher if self.task.given_as == "log_probabilities" else nullcontext():
            output = run()
        outputs = self.own_outputs(output)
        logits = catcher.behind(outputs)
        return self.task.read(outputs if logits is None else logits).to(self.device)

    def needs_company(self, samples: int) -> bool:
        """Whether a batch must be doubled: a model that calls `squeeze()` loses the batch axis of a lone sample."""
        return samples == 1 and not self._takes_one_sample

    def gives_cosines(self, site: Site) -> bool:
        """Whether the layer's values are cosine similarities."""
        site = self.origin_of(site)
        tensors: list[Tensor] = []
        with hooked(self.module_at(site), site, lambda output: tensors.append(site.tensor_in(output))):
            _, lineage = self.with_lineage()
        return lineage.made_by(tensors[0]) == "cosine"

    def module_at(self, site: Site) -> nn.Module:
        """The submodule that a site names."""
        if site not in self._modules:
            self._modules[site] = site.module_in(self.module)
        return self._modules[site]

    def spread_at(self, site: Site) -> Spread:
        """The parts of a layer that is spread over several modules or calls."""
        spread = self._place(site)
        assert isinstance(spread, Spread)
        return spread

    def origin_of(self, site: Site) -> Site:
        """The first tensor of a module that a site's values are made from."""
        place = self._place(site)
        return place if isinstance(place, Site) else place.origin

    def replacing(self, site: Site, values: Tensor) -> AbstractContextManager[None]:
        """For one forward pass, the site gives these values."""
        place = self._place(site)
        if isinstance(place, Site):
            return hooked(self.module_at(site), site, lambda output: values.to(site.tensor_in(output).device))
        return place.writing(values)

    def layer(self, site: Site) -> Layer:
        """A site with the layout that the trial batch showed."""
        place = self._place(site)
        if isinstance(place, Spread):
            return Layer(site, place.layout, self.device)
        if isinstance(place, Derived):
            return Layer(site, replace(self.layer(place.entrance).layout, channels=place.channels), self.device)
        if place not in self._layers:
            layout = self.trial.layout(self.module_at(place), place, lambda: self._larger_trial)
            self._layers[place] = Layer(place, layout, self.device)
        return self._layers[place]

    def trace(self, prepared: Prepared, needs: Needs, given: Tensor | None = None, *, graph: bool = False) -> Trace:
        """Run one batch, as far as needed. `given` has each sample's class for gradients with that target.

        With `graph`, the tensors stay differentiable with respect to `prepared`.
        """
        if self.needs_company(batch_size_of(prepared)):
            pair = self.trace(doubled(prepared), needs, doubled(given), graph=graph)
            return _first_sample(pair, needs)
        differentiated = {gradient.layer.site.key: gradient.layer.site for gradient in needs.gradients}
        sites = {layer.site.key: layer.site for layer in needs.layers} | differentiated
        whole = needs.outputs or bool(needs.gradients)
        tensors: dict[str, Tensor] = {}

        mask = self.feeder.mask(prepared)

        def capture(key: str, output: Any) -> Tensor | None:
            nonlocal mask
            tensor = sites[key].tensor_in(output)
            if (packed := sites[key].packed_in(output)) is not None and tensor.ndim == 3:
                if mask is None:
                    mask = (torch.arange(tensor.shape[1]) < lengths_of(packed)[:, None]).to(self.device)
                tensor = nn.functional.pad(tensor, (0, 0, 0, mask.shape[1] - tensor.shape[1]))
            if not whole and len(tensors) == len(sites) - 1:
                tensors[key] = tensor
                raise StopPass
            if key not in differentiated:
                tensors[key] = tensor.clone()  # a later in-place layer must not change it
                return None
            tensors[key] = tensor if tensor.requires_grad else tensor.detach().requires_grad_()
            return tensors[key].clone()

        with torch.set_grad_enabled(graph or bool(needs.gradients)):
            with ExitStack() as stack, suppress(StopPass):
                for key, site in sites.items():
                    stack.enter_context(self._visiting(site, partial(capture, key), key in differentiated))
                if graph:
                    stack.enter_context(gradients_throughout(self.module))
                if whole:
                    tensors[OUTPUTS] = self.outputs(prepared)
                else:
                    self.call(prepared)
            self._check_shapes(sites, tensors)
            tensors |= gradients_at_layers(self.task, needs.gradients, tensors, given, graph)
        kept = {key: tensors[key] if graph else tensors[key].detach() for key in needs.keys}
        kept = {key: tensor.to(self.device) for key, tensor in kept.items()}  # a model may span several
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

    def _place(self, site: Site) -> Site | Spread | Derived:
        """What a site names: one tensor of a module, several that are joined, or values that follow from one."""
        if site not in self._places:
            if is_spread(site):
                self._places[site] = Spread.find(site, self.module, self.trial)
            else:
                self._places[site] = find_hook(site, self.trial, lambda: self.call(self.prepared()))
        return self._places[site]

    def _visiting(self, site: Site, visit: Callable[[Any], Any], for_gradient: bool) -> AbstractContextManager[None]:
        if for_gradient and is_spread(site):
            raise InputError(f"There are no gradients at {site}, which joins several layers. Choose one layer.")
        place = self._place(site)
        return hooked(self.module_at(site), site, visit) if isinstance(place, Site) else place.visiting(visit)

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

    def own_outputs(self, output: Any) -> Tensor:
        """samples x outputs from what the module returned, before the task reads them."""
        return as_outputs(self.output_site.tensor_in(output))

    def tower(self, prepared: Prepared) -> Callable[[], Any] | None:
        """The half of an image-text model that takes these inputs, if they are only images or only texts."""
        module: Any = unwrapped(self.module)
        if not is_image_text(module):
            return None
        inputs = prepared if isinstance(prepared, dict) else {"pixel_values": prepared}
        if "input_ids" not in inputs:
            return partial(self._zero_shot or module.get_image_features, **inputs, **self._arguments)
        if self._zero_shot is not None:
            raise InputError("zero_shot classifies images, and the data has texts")
        if "pixel_values" not in inputs:
            return partial(module.get_text_features, **inputs)
        return None

    def returned_at(self, samples: Array) -> Any:
        """What the module returns for some samples of the data."""
        if self.needs_company(len(samples)):
            samples = samples.repeat(2)
        return self.call(self.feeder.prepare(load_inputs(self._data, samples)))

    def with_lineage(self) -> tuple[Any, Lineage]:
        """What the module returns for the trial batch, and the operations that made it."""
        prepared = self.prepared()
        with Lineage() as lineage:
            return self.call(prepared), lineage

    def _first_trial(self) -> Trial:
        """Try the model with all its patches, and in float32 unless the user chose a precision; else as it is."""
        own_dtype, restore = self.feeder.dtype, restorer(self.module)
        with suppress(InputError, torch.cuda.OutOfMemoryError):
            keep_all_patches(self.module, self.feeder.notes)
            if self.half_weights and self.precision == "full" and not names_dtype(self.model):
                widen_halves(self.module)
                if own_dtype in HALVES:
                    self.feeder.dtype = torch.float32
            return self._arranged_trial()
        restore()
        self.feeder.dtype = own_dtype
        return self._arranged_trial()

    def _arranged_trial(self) -> Trial:
        """Try channels-last, in which convolutions are faster, and fall back for models that `view` their tensors."""
        is_faster = self.device.type == "cpu" or (self.device.type == "cuda" and self.precision != "full")
        if is_faster and any(isinstance(part, nn.Conv2d) for part in self.module.modules()):
            with suppress(InputError):
                self._arrange(torch.channels_last)
                return self._record(TRIAL_SAMPLES)
            self._arrange(torch.contiguous_format)
        return self._record(TRIAL_SAMPLES)

    def _arrange(self, memory_format: torch.memory_format) -> None:
        self.feeder.memory_format = memory_format
        swap_tensors(self.module, lambda weight: weight.to(memory_format=memory_format) if weight.ndim == 4 else weight)

    def _try_one_sample(self) -> bool:
        try:
            return self._record(1).ranks == self.trial.ranks
        except InputError:
            return False

    @cached_property
    def _larger_trial(self) -> Trial:
        return self._record(TRIAL_SAMPLES + 1)

    def _record(self, samples: int) -> Trial:
        return self.trial_of(self.prepared(samples), samples)

    def trial_of(self, prepared: Prepared, samples: int = TRIAL_SAMPLES) -> Trial:
        """Every module's calls for these inputs."""
        try:
            trial = Trial.record(self.module, self.call, prepared, samples)
        except Exception as error:
            raise InputError(
                f"The model failed on a trial batch, {describe(prepared)}: {type(error).__name__}: {error}. "
                "Check that the data's `size` and form are what the model takes."
            ) from error
        returned = trial.calls[-1].output
        if trial.image_size and isinstance(returned, Tensor) and returned.shape[:-1] == (3 * samples,):
            raise InputError(f"For {samples} images the model returns {describe(returned)}: it takes one channel.")
        if self.feeder.predicts_tokens:
            tokens = self.feeder.tokens(prepared)
            return replace(trial, tokens=None if tokens is None else tokens.ids.shape[1])
        return trial


def doubled(batch: Any) -> Any:
    """A tensor, or a dict of them, with its samples twice."""
    return tree_map_only(Tensor, lambda tensor: torch.cat([tensor, tensor]), batch)


def _first_sample(trace: Trace, needs: Needs) -> Trace:
    layers = {layer.site.key: layer for layer in needs.layers}
    layers |= {gradient.key: gradient.layer for gradient in needs.gradients}
    tensors = {}
    for key, tensor in trace.tensors.items():
        is_sequence_first = key in layers and layers[key].layout.order == "sequence_first"
        tensors[key] = tensor[:, :1] if is_sequence_first else tensor[:1]
    return Trace(tensors)


def as_outputs(values: Tensor) -> Tensor:
    """samples x outputs, in float32 or float64."""
    if values.ndim not in (1, 2):
        raise InputError(f"Expected class outputs as samples x classes; got shape {tuple(values.shape)}.")
    return at_least_float32(values).reshape(len(values), -1)
