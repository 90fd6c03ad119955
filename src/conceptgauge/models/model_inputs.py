"""From a batch of images, texts or tensors to what the model is called with."""

import math
from collections import ChainMap
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from conceptgauge.data.conversations import Conversation
from conceptgauge.data.framing import Framing
from conceptgauge.data.inputs import Inputs, Pixels
from conceptgauge.data.windows import Window, text_digest
from conceptgauge.errors import InputError
from conceptgauge.models.chats import chat_tokens
from conceptgauge.models.fast_paths import arguments_of, unwrapped
from conceptgauge.models.image_settings import NAMED_NORMALIZATIONS, backbone_of, has_settings
from conceptgauge.models.loading import able_to_pad, load_tokenizer
from conceptgauge.models.model import Model, Normalization
from conceptgauge.models.padding import Side, inferred_mask, padded_on
from conceptgauge.models.preprocessing import Colours, OwnPreprocessing, UsersPreprocessing
from conceptgauge.models.tokens import (
    EVERY_POSITION,
    IS_TEMPLATE,
    Tokens,
    batch_for_prediction,
    first_token_of,
    ids_in,
    predicts_next_token,
    special_ids_of,
    text_config,
    whole_texts,
)
from conceptgauge.utilities.tensors import on_device

Prepared: TypeAlias = Tensor | dict[str, Tensor]
_TEXTS_AT_ONCE = 1024


@dataclass
class TokenRules:
    """What a run has found out about its tokens."""

    positions: slice = field(default_factory=lambda: EVERY_POSITION)
    """Those that its dictionaries are for."""
    shared_starts: list[list[int]] = field(default_factory=list)
    """The ids that all texts of a data set begin with, from the first position on."""
    padding_side: Side | None = None
    """Where padding changes nothing. With None it stays where it is."""


class Feeder:
    """Normalises or tokenises inputs, and moves them to the model's device and dtype."""

    def __init__(self, model: Model, module: nn.Module, device: torch.device, rules: TokenRules | None = None) -> None:
        self._model, self._module, self.device = model, module, device
        self.rules = rules or TokenRules()
        self.dtype = next((p.dtype for p in module.parameters() if p.is_floating_point()), None)
        self.memory_format = torch.contiguous_format
        self.has_transform = model.transform is not None
        self.notes: dict[str, None] = {}
        self.predicts_tokens = predicts_next_token(model, module)
        self.roles = model.roles
        self._tokenized: dict[bytes, Window] = {}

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
        """Refuse float images that a given `normalize` would normalise a second time."""
        if not isinstance(inputs, Tensor) or inputs.ndim != 4:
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
        return self._own.colours(given)

    def prepare(self, inputs: Inputs) -> Prepared:
        """New tensors, which the model may change in place."""
        if isinstance(inputs, list):
            inputs = self.tokenize(inputs)
        elif not isinstance(inputs, Pixels):
            inputs = self._arranged(inputs)
        if isinstance(inputs, dict):
            return {key: self._moved(value) for key, value in inputs.items()}
        if isinstance(inputs, Tensor) and self._model.normalize is not None and inputs.ndim == 4:
            inputs = Pixels(inputs)
        return self._normalized(inputs) if isinstance(inputs, Pixels) else self._moved(inputs)

    def tokenize(self, texts: list[str], *, spans: bool = False) -> Prepared:
        """With `spans`, a Hugging Face tokenizer also gives each token's characters, as `offset_mapping`."""
        if not hasattr(self.tokenizer, "pad_token"):
            tokens = self.tokenizer(texts)
            return self._arranged(dict(tokens) if isinstance(tokens, Mapping) else torch.as_tensor(tokens))
        limit = self.most_tokens
        batch: Prepared
        if self.predicts_tokens:
            batch, is_cut = batch_for_prediction(self.whole_texts(texts), self.first_token, limit, spans=spans)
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
            is_cut = tokens["input_ids"].shape[1] == limit
            batch = self._arranged(dict(tokens))
        if is_cut:
            self.notes[f"Some texts reach the limit of {limit} tokens; anything beyond it is cut off."] = None
        return batch

    def whole_texts(self, texts: list[str], *, remember: bool = False) -> list[Window]:
        """Under `next_token`: each text with its tokens, however many. The data's are worth it to `remember`."""
        known = self._tokenized if remember else ChainMap({}, self._tokenized)
        digests = [text_digest(text) for text in texts]
        plain = {}
        for digest, text in zip(digests, texts, strict=True):
            if isinstance(text, Window):
                known[digest] = text
            elif digest not in known and isinstance(text, Conversation):
                known[digest] = chat_tokens(self.tokenizer, text, self.roles)
            elif digest not in known:
                plain[digest] = text
        if plain:
            known.update(zip(plain, whole_texts(self.tokenizer, list(plain.values()), self.first_token), strict=True))
        return [known[digest] for digest in digests]

    @cached_property
    def first_token(self) -> int | None:
        """Under `next_token`: the token that is put before each text."""
        if self._model.prepend_bos is False:
            return None
        return first_token_of(self.tokenizer, self._module)

    @property
    def window_size(self) -> int:
        """How many of a text's own tokens fit after that one."""
        return max(self.most_tokens - (self.first_token is not None), 1)

    def lengths(self, texts: list[str]) -> list[int]:
        """In tokens; or in characters, without a Hugging Face tokenizer."""
        if self.known_tokenizer is None:
            return list(map(len, texts))
        if self.predicts_tokens:
            return [len(text.ids) for text in self.whole_texts(texts)]
        lengths: list[int] = []
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            tokens = self.tokenizer(texts[start : start + _TEXTS_AT_ONCE], truncation=True, max_length=self.most_tokens)
            lengths += map(len, tokens["input_ids"])
        return lengths

    @cached_property
    def most_tokens(self) -> int:
        """The smallest of `max_length`, the tokenizer's limit and the model's number of positions."""
        limits = [self._model.max_length, self.tokenizer.model_max_length]
        limits.append(getattr(text_config(self._module), "max_position_embeddings", None) or 0)
        return int(min(limit for limit in limits if limit > 0))

    @cached_property
    def known_tokenizer(self) -> Any:
        """The Hugging Face tokenizer, if there is one. Inputs that are token ids need none."""
        with suppress(InputError):
            if hasattr(self.tokenizer, "pad_token"):
                return self.tokenizer
        return None

    def tokens(self, prepared: Prepared) -> Tokens | None:
        """The tokens in prepared inputs; None if they have none."""
        ids = ids_in(prepared)
        if ids is None:
            return None
        is_real = padding_mask(prepared)
        if is_real is None:
            is_real = inferred_mask(ids, self.pad_ids, self._bos_id)
        is_left_out = self._left_out(ids)
        if isinstance(prepared, dict) and IS_TEMPLATE in prepared:
            is_left_out |= prepared[IS_TEMPLATE]
        return Tokens(ids, is_real, torch.isin(ids, ids.new_tensor(self._special_ids)), is_left_out)

    def mask(self, prepared: Prepared) -> Tensor | None:
        """False at padding. For a language model, also at the other positions that do not count."""
        prepared = self._arranged(prepared)
        if self.predicts_tokens and (tokens := self.tokens(prepared)) is not None:
            return tokens.is_counted
        return padding_mask(prepared)

    @cached_property
    def _special_ids(self) -> list[int]:
        return special_ids_of(self.known_tokenizer, self._module)

    @cached_property
    def pad_ids(self) -> list[int]:
        """The pad token of the model's config, by which it may find a text's end, and then the tokenizer's."""
        config = text_config(self._module)
        ids = [getattr(source, "pad_token_id", None) for source in (config, self.known_tokenizer)]
        vocabulary = getattr(config, "vocab_size", None) or math.inf
        return [token for token in ids if isinstance(token, int) and 0 <= token < vocabulary]

    @cached_property
    def _bos_id(self) -> int | None:
        return getattr(self.known_tokenizer or text_config(self._module), "bos_token_id", None)

    @cached_property
    def _takes_mask(self) -> bool:
        return {"input_ids", "attention_mask"} <= set(arguments_of(self._module))

    def _arranged(self, inputs: Prepared) -> Prepared:
        """Token ids with a mask if the model takes one, and with their padding where it changes nothing."""
        ids = ids_in(inputs)
        if ids is None:
            return inputs
        entries = inputs if isinstance(inputs, dict) else {"input_ids": ids}
        has_mask = "attention_mask" in entries
        if not has_mask:
            if not self.pad_ids or not (self._takes_mask or self.predicts_tokens):
                return inputs
            is_real = inferred_mask(ids, self.pad_ids, self._bos_id)
            entries = entries | {"attention_mask": is_real.long()}
            if not is_real.all():
                self.notes["The ids have no attention_mask, so pad tokens at their ends were taken for padding."] = None
        side = "right" if self.predicts_tokens else self.rules.padding_side
        if side is not None and entries["attention_mask"].shape == ids.shape:
            entries = padded_on(side, entries, self.pad_ids)
        if has_mask or self._takes_mask:
            return entries
        del entries["attention_mask"]
        return entries if isinstance(inputs, dict) else entries["input_ids"]

    def _left_out(self, ids: Tensor) -> Tensor:
        is_left_out = torch.zeros_like(ids, dtype=torch.bool)
        if not self.predicts_tokens:
            return is_left_out
        later = range(1, ids.shape[1])
        if not set(later) <= set(range(ids.shape[1])[self.rules.positions]):
            is_left_out[:] = True
            is_left_out[:, self.rules.positions] = False
            self.notes[
                "Some positions do not count, since they lie beyond a dictionary's context_size or outside its "
                "seqpos_slice. To score beyond its context, set the model's `max_length`."
            ] = None
        for start in self.rules.shared_starts:
            if len(start) <= ids.shape[1]:
                is_left_out[:, : len(start)] |= (ids[:, : len(start)] == ids.new_tensor(start)).all(1, keepdim=True)
        return is_left_out

    def _moved(self, tensor: Tensor) -> Tensor:
        dtype = self.dtype if tensor.is_floating_point() else None
        arrangement = self.memory_format if tensor.ndim == 4 else torch.contiguous_format
        return on_device(tensor, self.device, dtype).clone(memory_format=arrangement)

    def _normalized(self, pixels: Pixels) -> Tensor:
        exact = torch.float64 if self.dtype == torch.float64 else torch.float32
        mean = on_device(self.normalization.mean, self.device, exact)[:, None, None]
        std = on_device(self.normalization.std, self.device, exact)[:, None, None]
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
        values = on_device(pixels.values, self.device).to(exact, copy=True, memory_format=self.memory_format)
        if pixels.values.dtype == torch.uint8:
            values.div_(255)
        values.sub_(mean).div_(std)
        if self.channel_order != (0, 1, 2) and values.shape[1] == 3:
            values = values[:, list(self.channel_order)].contiguous(memory_format=self.memory_format)
        return values.to(self.dtype or exact)


def padding_mask(prepared: Prepared) -> Tensor | None:
    """samples x tokens, False at padding; None for inputs without a mask."""
    return prepared["attention_mask"].bool() if isinstance(prepared, dict) and "attention_mask" in prepared else None
