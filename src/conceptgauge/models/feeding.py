"""From a batch of images, texts or tensors to what the model is called with."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from conceptgauge.data.framing import Framing
from conceptgauge.data.inputs import Inputs, Pixels
from conceptgauge.errors import InputError
from conceptgauge.models.loading import NAMED_NORMALIZATIONS, ImageDefaults, image_defaults, load_tokenizer
from conceptgauge.models.model import Model, Normalization
from conceptgauge.models.preprocessing import PreprocessingCheck

Prepared: TypeAlias = Tensor | dict[str, Tensor]


class Feeder:
    """Normalises or tokenises inputs, and moves them to the model's device and dtype."""

    def __init__(self, model: Model, module: nn.Module, device: torch.device) -> None:
        self._model, self._module, self.device = model, module, device
        self.dtype = next((p.dtype for p in module.parameters() if p.is_floating_point()), None)
        self.memory_format = torch.contiguous_format
        self.notes: dict[str, None] = {}
        self._check = PreprocessingCheck(module, self.notes)

    @cached_property
    def image_defaults(self) -> ImageDefaults:
        return image_defaults(self._module)

    def default_framing(self, given: Framing) -> Framing:
        """The model's framing, checked against its own processor unless the data's `given` one says how to resize."""
        default = self.image_defaults.framing
        if given.resize is None:
            self._check.framing(replace(default, size=default.size or given.size))
        return default

    @cached_property
    def normalization(self) -> Normalization:
        given = self._model.normalize
        if isinstance(given, str):
            return NAMED_NORMALIZATIONS[given]
        if isinstance(given, Mapping):
            return Normalization(**given)
        if given is None:
            self._check.normalization(self.image_defaults.normalization or NAMED_NORMALIZATIONS["none"])
        if found := given or self.image_defaults.normalization:
            return found
        if not self._check.has_processor:
            self.notes[
                "The model states no normalisation, so its images are only scaled to [0, 1]. "
                "Set the model's `normalize` to 'imagenet', to a mean and std, or to 'none'."
            ] = None
        return NAMED_NORMALIZATIONS["none"]

    @cached_property
    def tokenizer(self) -> Any:
        return load_tokenizer(self._model, self._module)

    def prepare(self, inputs: Inputs) -> Prepared:
        """New tensors, which the model may change in place."""
        if isinstance(inputs, list):
            inputs = self.tokenize(inputs)
        if isinstance(inputs, dict):
            return {key: self._moved(value) for key, value in inputs.items()}
        if isinstance(inputs, Tensor) and self._model.normalize is not None and inputs.ndim == 4:
            inputs = Pixels(inputs)
        return self._normalized(inputs) if isinstance(inputs, Pixels) else self._moved(inputs)

    def tokenize(self, texts: list[str]) -> Prepared:
        if not hasattr(self.tokenizer, "pad_token"):
            tokens = self.tokenizer(texts)
            return dict(tokens) if isinstance(tokens, Mapping) else torch.as_tensor(tokens)
        if self.tokenizer.pad_token is None:
            raise InputError("The tokenizer has no pad_token, which batches need. Set one, such as its eos_token.")
        limit = min(self._model.max_length, self.tokenizer.model_max_length)
        tokens = dict(
            self.tokenizer(
                texts, padding=True, padding_side="right", truncation=True, max_length=limit, return_tensors="pt"
            )
        )
        if tokens["input_ids"].shape[1] == limit:
            self.notes[f"Some texts reach the limit of {limit} tokens; anything beyond it is cut off."] = None
        return dict(tokens)

    def _moved(self, tensor: Tensor) -> Tensor:
        dtype = self.dtype if tensor.is_floating_point() else None
        arrangement = self.memory_format if tensor.ndim == 4 else torch.contiguous_format
        return tensor.to(self.device, dtype, copy=True, memory_format=arrangement)

    def _normalized(self, pixels: Pixels) -> Tensor:
        exact = torch.float64 if self.dtype == torch.float64 else torch.float32
        mean, std = (
            torch.tensor(values, dtype=exact, device=self.device)[:, None, None]
            for values in (self.normalization.mean, self.normalization.std)
        )
        if {len(mean), len(std)} - {1, pixels.values.shape[1]}:
            raise InputError(
                f"normalize has {len(mean)} means and {len(std)} stds for {pixels.values.shape[1]} channels."
            )
        values = pixels.values.to(self.device).to(exact, copy=True, memory_format=self.memory_format)
        if pixels.values.dtype == torch.uint8:
            values.div_(255)
        return values.sub_(mean).div_(std).to(self.dtype or exact)


def padding_mask(prepared: Prepared) -> Tensor | None:
    return prepared["attention_mask"].bool() if isinstance(prepared, dict) and "attention_mask" in prepared else None
