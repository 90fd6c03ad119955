"""Where activations come from: a live model, or arrays that were saved earlier."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from conceptgauge.data.batches import load_inputs, trial_samples
from conceptgauge.data.dataset import Data
from conceptgauge.data.inputs import Inputs
from conceptgauge.engine.cache import CachedNetwork
from conceptgauge.errors import InputError, suggestion
from conceptgauge.files.cache import CacheFolder
from conceptgauge.models.assumptions.checks import Checks
from conceptgauge.models.layout import Layer
from conceptgauge.models.model import Model
from conceptgauge.models.network import Network, as_outputs
from conceptgauge.models.sites import Site
from conceptgauge.models.task_finding import OutputSigns, find_task
from conceptgauge.models.tasks import Task
from conceptgauge.models.trace import MASK, OUTPUTS, Needs, Trace
from conceptgauge.models.trial import TRIAL_SAMPLES, Call, Trial
from conceptgauge.utilities.arrays import Array

_SAVED_OUTPUTS = "outputs"
_SAVED_MASK = "attention_mask"


class Source(ABC):
    """Turns samples into traces."""

    device: torch.device
    task: Task

    @property
    @abstractmethod
    def notes(self) -> list[str]:
        """What was assumed so far."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Tells this model from others."""

    @abstractmethod
    def layer(self, site: Site) -> Layer:
        """The layer, with its layout."""

    @abstractmethod
    def load(self, data: Data, samples: Array) -> Inputs:
        """Read what `trace` takes. It may be called from another thread."""

    @abstractmethod
    def trace(self, loaded: Inputs, needs: Needs, given: Tensor | None, digests: Sequence[bytes] | None) -> Trace:
        """`given` has each sample's target for such gradients, and `digests` those of `loaded`, if they are known."""

    def lengths(self, data: Data) -> Array | None:
        """Each sample's length, if batching by that saves padding."""
        return None

    def has_at_hand(self, data: Data, layer: Layer) -> bool:
        """Whether the data's arrays give a layer's activations without any work of the model's weights."""
        return not data.is_dataset


class LiveSource(Source):
    """A model that runs, behind the cache."""

    def __init__(self, network: Network, cache: CacheFolder | None) -> None:
        self.network = network
        self.cache = cache
        self.device = network.device
        self._checks = Checks(network)
        self.task = self._checks.task()
        self._cached = CachedNetwork(network, cache)
        self._lengths: dict[Data, Array] = {}

    @property
    def notes(self) -> list[str]:
        notes = list(self.network.feeder.notes)
        if self.cache is not None and (problem := self.cache.problem()):
            notes.append(problem)
        return notes

    @property
    def fingerprint(self) -> str:
        return self.network.fingerprint

    def layer(self, site: Site) -> Layer:
        return self._checks.layer(site)

    def load(self, data: Data, samples: Array) -> Inputs:
        return load_inputs(data, samples)

    def trace(self, loaded: Inputs, needs: Needs, given: Tensor | None, digests: Sequence[bytes] | None) -> Trace:
        return self._cached.trace(loaded, needs, given, digests)

    def has_at_hand(self, data: Data, layer: Layer) -> bool:
        for call in self.network.trial.calls:
            if next(call.module.parameters(), None) is not None:
                break
            if call.name == layer.site.layer:
                return not data.is_dataset and data.framing.transform is None and isinstance(data.item(0), Tensor)
        return False

    def lengths(self, data: Data) -> Array | None:
        if data.is_dataset or not isinstance(data.item(0), str):
            return None
        if data not in self._lengths:
            texts = load_inputs(data, np.arange(len(data)))
            assert isinstance(texts, list)
            self._lengths[data] = np.array(self.network.feeder.lengths(texts))
        return self._lengths[data]


class SavedSource(Source):
    """The activations that each data set brings along. They have no gradients, and no model after them."""

    def __init__(self, model: Model, data: Data, device: torch.device) -> None:
        self.device = device
        self._data = data
        self._layers: dict[Site, Layer] = {}
        self._first = self.load(data, trial_samples(data, TRIAL_SAMPLES))
        outputs = self._first.get(_SAVED_OUTPUTS)
        signs = OutputSigns(
            trial=None if outputs is None else as_outputs(outputs),
            absence=f"the saved activations have no array named {_SAVED_OUTPUTS!r}.",
            at=lambda samples: as_outputs(self.load(data, samples)[_SAVED_OUTPUTS]),
        )
        self.task, self._notes = find_task(model, signs, data)

    @property
    def notes(self) -> list[str]:
        return self._notes

    @property
    def fingerprint(self) -> str:
        return "saved"

    @property
    def names(self) -> list[str]:
        """The names of the saved layers."""
        return [name for name in self._first if name != _SAVED_MASK]

    def layer(self, site: Site) -> Layer:
        if site not in self._layers:
            stand_in = nn.Identity()
            layout = self._trial(site, stand_in, TRIAL_SAMPLES).layout(
                stand_in, site, lambda: self._trial(site, stand_in, TRIAL_SAMPLES + 1)
            )
            self._layers[site] = Layer(site, layout, self.device)
        return self._layers[site]

    def load(self, data: Data, samples: Array) -> dict[str, Tensor]:
        loaded = load_inputs(data, samples, data.activations_at)
        assert isinstance(loaded, dict)
        return loaded

    def trace(self, loaded: Inputs, needs: Needs, given: Tensor | None, digests: Sequence[bytes] | None) -> Trace:
        assert isinstance(loaded, dict)
        if needs.gradients:
            raise InputError("A metric asked for gradients, which saved activations do not have. Give the model.")
        tensors = {}
        for layer in needs.layers:
            tensors[layer.site.key] = self._checked(loaded, layer.site.layer, layer.is_padded)
        if needs.outputs:
            self.task.require("A metric")
            tensors[OUTPUTS] = self.task.read(as_outputs(self._checked(loaded, _SAVED_OUTPUTS)))
        if _SAVED_MASK in loaded:
            tensors[MASK] = loaded[_SAVED_MASK].bool().to(self.device)
            if self.task.name == "next_token":  # the first position does not count
                tensors[MASK] = tensors[MASK] & (tensors[MASK].cumsum(1) > 1)
        return Trace(tensors)

    def _checked(self, loaded: dict[str, Tensor], name: str, is_padded: bool = False) -> Tensor:
        """Fit data and examples bring their own activations, which must be like the data's."""
        saved = _array_named(loaded, name)
        first = _array_named(self._first, name)
        if is_padded and _SAVED_MASK not in loaded:
            raise InputError(f"Only some of the saved activations have an {_SAVED_MASK!r}. Save it with all of them.")
        tokens = self._first[_SAVED_MASK].shape[1] if is_padded else None
        expected = [loaded[_SAVED_MASK].shape[1] if length == tokens else length for length in first.shape[1:]]
        if list(saved.shape[1:]) != expected and saved.shape[1:] != first.shape[1:]:
            raise InputError(
                f"The saved activations {name!r} have shape {tuple(first.shape[1:])} for the data's samples, "
                f"and {tuple(saved.shape[1:])} for others."
            )
        return saved.to(self.device)

    def _trial(self, site: Site, stand_in: nn.Module, count: int) -> Trial:
        loaded = self.load(self._data, trial_samples(self._data, count))
        saved = _array_named(loaded, site.layer)
        tokens = loaded[_SAVED_MASK].shape[1] if _SAVED_MASK in loaded else None
        # Without the images' size, maps are recognised only if they are square.
        image_size = self._data.framing.size or ((1, 1) if saved.ndim == 4 else None)
        return Trial([Call(site.layer, stand_in, saved)], count, image_size, tokens)


def _array_named(loaded: dict[str, Tensor], name: str) -> Tensor:
    if name in loaded:
        return loaded[name]
    if name == "" and _SAVED_OUTPUTS in loaded:
        return loaded[_SAVED_OUTPUTS]
    if list(loaded) == [""]:  # one array without a name stands for whichever layer is asked for
        return loaded[""]
    raise InputError(f"The saved activations have no layer {name!r}. {suggestion(name, loaded)}")
