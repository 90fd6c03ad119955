"""From a batch of images, texts or tensors to what the model is called with."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from conceptgauge.data.framing import Framing
from conceptgauge.data.inputs import Inputs, Pixels
from conceptgauge.errors import InputError
from conceptgauge.models.fast_paths import unwrapped
from conceptgauge.models.image_settings import NAMED_NORMALIZATIONS, backbone_of, has_settings
from conceptgauge.models.loading import able_to_pad, load_tokenizer
from conceptgauge.models.model import Model, Normalization
from conceptgauge.models.preprocessing import Colours, OwnPreprocessing, UsersPreprocessing
from conceptgauge.models.tokens import (
    Tokens,
    first_token_of,
    predicts_next_token,
    special_ids_of,
    tokenize_for_prediction,
    tokens_in,
)

Prepared: TypeAlias = Tensor | dict[str, Tensor]
_TEXTS_AT_ONCE = 1024


class Feeder:
    """Normalises or tokenises inputs, and moves them to the model's device and dtype."""

    def __init__(self, model: Model, module: nn.Module, device: torch.device) -> None:
        self._model, self._module, self.device = model, module, device
        self.dtype = next((p.dtype for p in module.parameters() if p.is_floating_point()), None)
        self.memory_format = torch.contiguous_format
        self.has_transform = model.transform is not None
        self.notes: dict[str, None] = {}
        self.predicts_tokens = predicts_next_token(model, module)

    def default_framing(self, given: Framing) -> Framing:
        """The model's own framing, for what the data's `given` one leaves open."""
        return self._own.framing(given)

    @cached_property
    def normalization(self) -> Normalization:
        """That of the model's images."""
        return self._colours.normalization

    @property
    def channel_order(self) -> tuple[int, ...]:
        """The order in which the model takes red, green and blue."""
        return self._colours.order

    @cached_property
    def tokenizer(self) -> Any:
        """Loaded when a text first needs it."""
        tokenizer = load_tokenizer(self._model, self._module)
        if hasattr(tokenizer, "pad_token") and not self.predicts_tokens:
            return able_to_pad(tokenizer, self._module)
        return tokenizer

    def check_not_normalized(self, inputs: Inputs) -> None:
        """Refuse float images that `normalize` would normalise a second time."""
        if not isinstance(inputs, Tensor) or inputs.ndim != 4 or self._model.normalize is None:
            return
        mean, std = self.normalization.mean, self.normalization.std
        is_for_pixels = min(mean) > 0 and max(mean) < 1 and max(std) < 1
        if is_for_pixels and inputs.min() < -0.25:
            raise InputError(
                f"The model's `normalize` is for pixels from 0 to 1, but the data's run from {inputs.min():.3g} to "
                f"{inputs.max():.3g}, as if they were normalised already. Leave one of the two steps out."
            )

    @cached_property
    def _own(self) -> OwnPreprocessing:
        module = unwrapped(self._module)
        if self._model.transform is not None:
            return UsersPreprocessing(self._model.transform, self.notes)
        if not has_settings(module) and self._model.normalize is None and (found := backbone_of(module, self.device)):
            name, module = found
            self.notes[
                f"Images are prepared as for the pretrained model {name!r} inside the model. If it was trained on "
                "otherwise prepared images, set the model's `normalize` and the data's `size` and `resize`."
            ] = None
        return OwnPreprocessing(module, self.notes)

    @cached_property
    def _colours(self) -> Colours:
        given = self._model.normalize
        if isinstance(given, str):
            given = NAMED_NORMALIZATIONS[given]
        if isinstance(given, Mapping):
            given = Normalization(**given)
        if colours := self._own.colours(given):
            return colours
        self.notes[
            "The model states no normalisation, so its images are only scaled to [0, 1]. "
            "Set the model's `normalize` to 'imagenet', to a mean and std, or to 'none'."
        ] = None
        return Colours(NAMED_NORMALIZATIONS["none"])

    def prepare(self, inputs: Inputs) -> Prepared:
        """New tensors, which the model may change in place."""
        if isinstance(inputs, list):
            inputs = self.tokenize(inputs)
        if isinstance(inputs, dict):
            return {key: self._moved(value) for key, value in inputs.items()}
        if isinstance(inputs, Tensor) and self._model.normalize is not None and inputs.ndim == 4:
            inputs = Pixels(inputs)
        return self._normalized(inputs) if isinstance(inputs, Pixels) else self._moved(inputs)

    def tokenize(self, texts: list[str], *, spans: bool = False) -> Prepared:
        """With `spans`, a Hugging Face tokenizer also gives each token's characters, as `offset_mapping`."""
        if not hasattr(self.tokenizer, "pad_token"):
            tokens = self.tokenizer(texts)
            return dict(tokens) if isinstance(tokens, Mapping) else torch.as_tensor(tokens)
        limit = self._most_tokens
        if self.predicts_tokens:
            first_token = None if self._model.prepend_bos is False else first_token_of(self.tokenizer, self._module)
            tokens = tokenize_for_prediction(self.tokenizer, texts, first_token, limit, spans=spans)
        else:
            tokens = self.tokenizer(
                texts,
                padding=True,
                padding_side="right",
                truncation=True,
                max_length=limit,
                return_tensors="pt",
                return_offsets_mapping=spans,
            )
        if tokens["input_ids"].shape[1] == limit:
            self.notes[f"Some texts reach the limit of {limit} tokens; anything beyond it is cut off."] = None
        return dict(tokens)

    def lengths(self, texts: list[str]) -> list[int]:
        """In tokens; or in characters, without a Hugging Face tokenizer."""
        if self.known_tokenizer is None:
            return list(map(len, texts))
        lengths: list[int] = []
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            tokens = self.tokenizer(
                texts[start : start + _TEXTS_AT_ONCE], truncation=True, max_length=self._most_tokens
            )
            lengths += map(len, tokens["input_ids"])
        return lengths

    @property
    def _most_tokens(self) -> int:
        return int(min(self._model.max_length, self.tokenizer.model_max_length))

    @cached_property
    def known_tokenizer(self) -> Any:
        """The Hugging Face tokenizer, if there is one. Inputs that are token ids need none."""
        with suppress(InputError):
            if hasattr(self.tokenizer, "pad_token"):
                return self.tokenizer
        return None

    def tokens(self, prepared: Prepared) -> Tokens | None:
        """The tokens in prepared inputs; None if they have none."""
        return tokens_in(prepared, self._special_ids)

    def mask(self, prepared: Prepared) -> Tensor | None:
        """False at padding. For a language model, also at the other positions that do not count."""
        if self.predicts_tokens and (tokens := self.tokens(prepared)) is not None:
            return tokens.is_counted
        return padding_mask(prepared)

    @cached_property
    def _special_ids(self) -> list[int]:
        return special_ids_of(self.known_tokenizer, self._module)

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
        if pixels.values.shape[1] == 1 and self._model.normalize is None and len(mean) > 1:
            mean, std = mean.mean(0, keepdim=True), std.mean(0, keepdim=True)
            self.notes[
                f"The images have one channel, so the model's own means and stds were averaged, to {mean.item():.3f} "
                f"and {std.item():.3f}. Set the model's `normalize` if it was trained with others."
            ] = None
        if {len(mean), len(std)} - {1, pixels.values.shape[1]}:
            raise InputError(
                f"normalize has {len(mean)} means and {len(std)} stds for {pixels.values.shape[1]} channels."
            )
        values = pixels.values.to(self.device).to(exact, copy=True, memory_format=self.memory_format)
        if pixels.values.dtype == torch.uint8:
            values.div_(255)
        values.sub_(mean).div_(std)
        if self.channel_order != (0, 1, 2) and values.shape[1] == 3:
            values = values[:, list(self.channel_order)].contiguous(memory_format=self.memory_format)
        return values.to(self.dtype or exact)


def padding_mask(prepared: Prepared) -> Tensor | None:
    """samples x tokens, False at padding; None for inputs without a mask."""
    return prepared["attention_mask"].bool() if isinstance(prepared, dict) and "attention_mask" in prepared else None
