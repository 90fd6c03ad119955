"""A batch of texts as tokens: how a language model gets them, and which of them count."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from conceptgauge.data.windows import Window
from conceptgauge.errors import InputError
from conceptgauge.models.fast_paths import config_of, unwrapped
from conceptgauge.models.model import Model

EVERY_POSITION = slice(0, None, 1)
IS_TEMPLATE = "is_chat_template"
"""An entry of a batch with conversations, which marks the tokens outside the messages that count. No model gets it."""


@dataclass(frozen=True, kw_only=True)
class TrainingTexts:
    """Whether texts began with a BOS token, how many tokens they had, and which `positions` were trained on."""

    prepend_bos: bool | None = None
    context_size: int | None = None
    positions: slice = field(default_factory=lambda: EVERY_POSITION)


@dataclass(frozen=True, eq=False)
class Tokens:
    """The tokens of a batch. All tensors are samples x positions."""

    ids: Tensor
    is_real: Tensor
    """False at padding."""
    is_special: Tensor
    is_left_out: Tensor
    """True at a start that all texts share, in a chat's template, and at positions that a dictionary is not for."""

    @property
    def is_first(self) -> Tensor:
        """Marks each text's first token that is not padding."""
        return self.is_real & (self.is_real.cumsum(1) == 1)

    @property
    def is_counted(self) -> Tensor:
        """Not padding, special or left out; and not the first, whose activations are unlike all others."""
        return self.is_real & ~self.is_special & ~self.is_left_out & ~self.is_first

    @property
    def predicts(self) -> Tensor:
        """The counted positions that have a next token."""
        return self.is_counted & nn.functional.pad(self.is_real[:, 1:], (0, 1))

    @property
    def last(self) -> Tensor:
        """Each sample's last position that is not padding."""
        return self.is_real.cumsum(1).argmax(1)


def ids_in(prepared: Tensor | dict[str, Tensor]) -> Tensor | None:
    """samples x positions; None if the model is called with something other than token ids."""
    ids = prepared.get("input_ids") if isinstance(prepared, dict) else prepared
    if ids is None or ids.ndim != 2 or ids.is_floating_point():
        return None
    return ids


def text_config(module: nn.Module) -> Any:
    """A Hugging Face model's config, or that of its language model if it also takes images. None without one."""
    config = config_of(module)
    return getattr(config, "text_config", None) or config


def predicts_next_token(model: Model, module: nn.Module) -> bool:
    """Whether the user says so, or the module is one of Hugging Face's causal language models."""
    if model.task != "auto" or model.output is not None:
        return model.task == "next_token"
    inner = unwrapped(module)
    is_named_causal = any(kind.__name__.endswith(("ForCausalLM", "LMHeadModel")) for kind in type(inner).__mro__)
    config = config_of(module)
    generates = hasattr(inner, "generate") and getattr(inner, "main_input_name", None) == "input_ids"
    if generates and not getattr(config, "is_encoder_decoder", True):
        return True
    return is_named_causal and config is not None


def special_ids_of(tokenizer: Any, module: nn.Module) -> list[int]:
    """The tokens that stand for no text. The unknown token stands for some, unless it also has another role."""
    special: list[int] = []
    for source in (tokenizer, text_config(module)):
        for role in ("bos", "eos"):
            ids = getattr(source, f"{role}_token_id", None)
            if ids is not None:
                special += ids if isinstance(ids, list) else [ids]
    unknown = getattr(tokenizer, "unk_token_id", None)
    flagged = [token for token, added in getattr(tokenizer, "added_tokens_decoder", {}).items() if added.special]
    return special + [token for token in (*getattr(tokenizer, "all_special_ids", ()), *flagged) if token != unknown]


def first_token_of(tokenizer: Any, module: nn.Module) -> int:
    """The BOS token. A model without one saw its training texts after the EOS token of the text before."""
    config = text_config(module)
    for token in (tokenizer.bos_token_id, getattr(config, "bos_token_id", None), tokenizer.eos_token_id):
        if token is not None:
            return int(token)
    raise InputError("The tokenizer has no BOS or EOS token to start a text with. Set the model's prepend_bos=False.")


def whole_texts(tokenizer: Any, texts: Sequence[str], first_token: int | None) -> Iterator[Window]:
    """Each text with all its tokens, but for a `first_token` that it spells out."""
    has_spans = getattr(tokenizer, "is_fast", False)
    options = {"add_special_tokens": False, "return_attention_mask": False, "verbose": False}
    encoded = tokenizer(texts, return_offsets_mapping=has_spans, **options)
    for row, text in enumerate(texts):
        ids = encoded["input_ids"][row]
        spans = encoded["offset_mapping"][row] if has_spans else []
        start = int(ids[:1] == [first_token])
        yield Window.of(text, ids[start:], spans[start:])


def batch_for_prediction(
    texts: Sequence[Window], first_token: int | None, limit: int, *, spans: bool = False
) -> tuple[dict[str, Tensor], bool]:
    """Each text after exactly one `first_token`, and whether any was cut. `spans` adds the `offset_mapping`."""
    starts = [int(first_token is not None and text.is_content is None) for text in texts]
    lengths = np.array([start + len(text.ids) for start, text in zip(starts, texts, strict=True)])
    if not lengths.all():
        raise InputError("A text is empty, and without a BOS token the model has nothing to run on.")
    is_real = np.arange(min(lengths.max(), limit)) < lengths[:, None]
    columns = {"input_ids": np.zeros(is_real.shape, np.int64), "attention_mask": is_real.astype(np.int64)}
    columns["input_ids"][:, 0] = first_token or 0
    if spans:
        columns["offset_mapping"] = np.zeros((*is_real.shape, 2), np.int64)
    for row, (start, text) in enumerate(zip(starts, texts, strict=True)):
        own = slice(start, lengths[row])
        columns["input_ids"][row, own] = text.ids[: limit - start]
        if spans:
            columns["offset_mapping"][row, own] = text.spans[: limit - start]
        if text.is_content is not None:
            columns.setdefault(IS_TEMPLATE, np.zeros_like(is_real))[row, own] = ~text.is_content[:limit]
    return {name: torch.from_numpy(column) for name, column in columns.items()}, bool(lengths.max() > limit)
