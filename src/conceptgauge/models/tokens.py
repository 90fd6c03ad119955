"""A batch of texts as tokens: how a language model gets them, and which of them count."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from conceptgauge.data.windows import Window
from conceptgauge.errors import InputError
from conceptgauge.models.fast_paths import unwrapped
from conceptgauge.models.model import Model

EVERY_POSITION = slice(0, None, 1)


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
    """True at a start that all texts share, and at positions that a dictionary is not for."""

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
    config: Any = getattr(unwrapped(module), "config", None)
    return getattr(config, "text_config", None) or config


def predicts_next_token(model: Model, module: nn.Module) -> bool:
    """Whether the user says so, or the module is one of Hugging Face's causal language models."""
    if model.task != "auto" or model.output is not None:
        return model.task == "next_token"
    inner = unwrapped(module)
    is_named_causal = any(kind.__name__.endswith(("ForCausalLM", "LMHeadModel")) for kind in type(inner).__mro__)
    config = getattr(inner, "config", None)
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


def whole_texts(tokenizer: Any, texts: Sequence[str], first_token: int | None) -> list[Window]:
    """Each text with all its tokens, but for a `first_token` that it spells out. A `Window` keeps its own."""
    plain = [text for text in texts if not isinstance(text, Window)]
    found = {}
    if plain:
        has_spans = getattr(tokenizer, "is_fast", False)
        encoded = tokenizer(plain, add_special_tokens=False, return_offsets_mapping=has_spans, verbose=False)
        for row, text in enumerate(plain):
            ids = encoded["input_ids"][row]
            spans = encoded["offset_mapping"][row] if has_spans else []
            start = int(ids[:1] == [first_token])
            found[text] = Window.of(text, ids[start:], spans[start:])
    return [text if isinstance(text, Window) else found[text] for text in texts]


def batch_for_prediction(
    texts: Sequence[Window], first_token: int | None, limit: int, *, spans: bool = False
) -> dict[str, Tensor]:
    """Each text after exactly one `first_token`, with nothing after it. `spans` adds the `offset_mapping`."""
    start = [] if first_token is None else [first_token]
    columns: dict[str, list[Tensor]] = {"input_ids": [], "attention_mask": []}
    for text in texts:
        if not start and not text.ids:
            raise InputError("A text is empty, and without a BOS token the model has nothing to run on.")
        columns["input_ids"].append(torch.tensor([*start, *text.ids][:limit]))
        columns["attention_mask"].append(torch.ones_like(columns["input_ids"][-1]))
        if spans:
            offsets = [(0, 0)] * len(start) + text.spans
            columns.setdefault("offset_mapping", []).append(torch.tensor(offsets[:limit]))
    return {name: pad_sequence(rows, batch_first=True) for name, rows in columns.items()}
