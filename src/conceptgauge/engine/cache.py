"""Model passes, cached by the content of the model and of the inputs."""

import hashlib
import inspect
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

import torch
from safetensors.torch import load, save
from torch import Tensor

from conceptgauge.data.inputs import Inputs, Pixels, digests, tensor_bytes
from conceptgauge.engine.module_settings import OpaqueSetting, settings_digest
from conceptgauge.files.cache import CacheFolder
from conceptgauge.models.fast_paths import unwrapped
from conceptgauge.models.network import Network
from conceptgauge.models.trace import MASK, Needs, Trace
from conceptgauge.utilities.options import plain
from conceptgauge.utilities.tensors import on_device
from conceptgauge.version import package_versions

_MODEL_PACKAGES = ("torch", "torchvision", "timm", "transformers")


class CachedNetwork:
    """Traces batches, reading what it can from the cache. Each tensor of a batch is an entry of its own."""

    def __init__(self, network: Network, folder: CacheFolder | None) -> None:
        self._network, self._folder = network, folder

    def trace(
        self, inputs: Inputs, needs: Needs, given: Tensor | None, contents: Sequence[bytes] | None = None
    ) -> Trace:
        """`contents` are the inputs' digests, if they are known already."""
        network, folder = self._network, self._folder
        if folder is None or network.is_altered or self._model_key is None:
            return network.trace(network.feeder.prepare(inputs), needs, given)
        if isinstance(inputs, list):  # by tokens, which covers the tokenizer
            inputs, contents = network.feeder.tokenize(inputs), None
        has_mask = isinstance(inputs, dict) and "attention_mask" in inputs
        layers = [*needs.layers, *(gradient.layer for gradient in needs.gradients)]
        if not has_mask and any(layer.is_padded for layer in layers):  # packed: only the pass shows the padding
            return network.trace(network.feeder.prepare(inputs), needs, given)
        batch = self._batch_key(inputs, contents or digests(inputs))

        def entry(key: str) -> str:
            classes = given.tolist() if given is not None and key.startswith("gradient|given") else ""
            return hashlib.sha256(f"{batch}{key}{classes}".encode()).hexdigest()

        tensors: dict[str, Tensor] = {}
        for key in needs.keys:
            if content := folder.read(entry(key)):
                tensors[key] = on_device(_unpacked(content), network.device)
        if missing := needs.without(tensors).keys:
            tensors |= network.trace(network.feeder.prepare(inputs), needs.without(tensors), given).tensors
            folder.write_later({entry(key): partial(_packed, tensors[key]) for key in missing})
        if isinstance(inputs, dict) and (mask := network.feeder.mask(inputs)) is not None:
            tensors[MASK] = mask.to(network.device)
        return Trace(tensors)

    def _batch_key(self, inputs: Inputs, contents: Sequence[bytes]) -> str:
        feeder = self._network.feeder
        normalized = isinstance(inputs, Pixels) or self._network.model.normalize is not None
        padding = inputs["attention_mask"].tolist() if isinstance(inputs, dict) and "attention_mask" in inputs else None
        preparation = f"{(plain(feeder.normalization), feeder.channel_order) if normalized else None}{padding}"
        return hashlib.sha256(b"".join(contents) + f"{self._model_key}{preparation}".encode()).hexdigest()

    @cached_property
    def _model_key(self) -> str | None:
        """Weights, settings, versions, source code, and every layer's output on the trial batch.

        The outputs catch a change that is in none of the others, such as a library's global. A model with a
        setting that cannot be read has no key.
        """
        network = self._network
        prepared = network.prepared()
        try:
            with torch.no_grad():
                own_settings = settings_digest(unwrapped(network.module), lambda: network.call(prepared))
        except OpaqueSetting as setting:
            network.feeder.notes[f"Nothing was cached: the model holds {setting}, where a change would not show."] = (
                None
            )
            return None
        task = network.task
        settings = (network.model.output, task.name, task.given_as, network.precision, network.device.type)
        digest = hashlib.sha256(f"{network.fingerprint}{settings}{package_versions(_MODEL_PACKAGES)}".encode())
        digest.update(own_settings.encode())
        for kind in dict.fromkeys(type(part) for part in network.module.modules()):
            with suppress(TypeError, OSError):  # a class from a notebook has no file
                digest.update(Path(inspect.getfile(kind.forward.__code__)).read_bytes())
        for call in network.trial.calls:
            for tensor in torch.utils._pytree.tree_leaves(call.output):
                if isinstance(tensor, Tensor) and not tensor.is_nested and tensor.ndim:
                    digest.update(tensor_bytes(tensor[:, :, ::4, ::4] if tensor.ndim == 4 else tensor))
        return digest.hexdigest()


def _packed(tensor: Tensor) -> bytes:
    if tensor.ndim == 4 and tensor.movedim(1, -1).is_contiguous():
        return save({"channels_last": tensor.movedim(1, -1).cpu()})
    return save({"plain": tensor.contiguous().cpu()})


def _unpacked(content: bytes) -> Tensor:
    ((form, tensor),) = load(content).items()
    return tensor.movedim(-1, 1) if form == "channels_last" else tensor
