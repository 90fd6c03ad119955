"""A batch of texts as tokens: how a language model gets them, and which of them count."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from conceptgauge.errors import InputError
from conceptgauge.models.fast_paths import unwrapped
from conceptgauge.models.model import Model


@dataclass(frozen=True, eq=False)
class Tokens:
    """The tokens of a batch. Both tensors are samples x positions."""

    ids: Tensor
    is_real: Tensor
    """False at padding."""
    is_special: Tensor

    @property
    def is_first(self) -> Tensor:
        """Marks each text's first token that is not padding."""
        return self.is_real & (self.is_real.cumsum(1) == 1)

    @property
    def is_counted(self) -> Tensor:
        """Not padding, not special and not the first, whose activations are unlike all others."""
        return self.is_real & ~self.is_special & ~self.is_first

    @property
    def predicts(self) -> Tensor:
        """The counted positions that have a next token."""
        return self.is_counted & nn.functional.pad(self.is_real[:, 1:], (0, 1))

    @property
    def last(self) -> Tensor:
        """Each sample's last position that is not padding."""
        return self.is_real.cumsum(1).argmax(1)


def tokens_in(prepared: Tensor | dict[str, Tensor], special_ids: Iterable[int]) -> Tokens | None:
    """None if the model is called with something other than token ids."""
    entries = prepared if isinstance(prepared, dict) else {"input_ids": prepared}
    ids = entries.get("input_ids")
    if ids is None or ids.ndim != 2 or ids.is_floating_point():
        return None
    is_real = entries.get("attention_mask", torch.ones_like(ids)).bool()
    return Tokens(ids, is_real, torch.isin(ids, ids.new_tensor(list(special_ids))))


def predicts_next_token(model: Model, module: nn.Module) -> bool:
    """Whether the user says so, or the module is one of Hugging Face's causal language models."""
    if model.task != "auto" or model.output is not None:
        return model.task == "next_token"
    inner = unwrapped(module)
    is_named_causal = any(kind.__name__.endswith(("ForCausalLM", "LMHeadModel")) for kind in type(inner).__mro__)
    return is_named_causal and hasattr(inner, "config")


def special_ids_of(tokenizer: Any, module: nn.Module) -> list[int]:
    """The tokens that stand for no text. The unknown token stands for some, unless it also has another role."""
    special: list[int] = []
    for source in (tokenizer, getattr(unwrapped(module), "config", None)):
        for role in ("bos", "eos"):
            ids = getattr(source, f"{role}_token_id", None)
            if ids is not None:
                special += ids if isinstance(ids, list) else [ids]
    unknown = getattr(tokenizer, "unk_token_id", None)
    return special + [token for token in getattr(tokenizer, "all_special_ids", ()) if token != unknown]


def first_token_of(tokenizer: Any, module: nn.Module) -> int:
    """The BOS token. A model without one saw its training texts after the EOS token of the text before."""
    config = getattr(unwrapped(module), "config", None)
    for token in (tokenizer.bos_token_id, getattr(config, "bos_token_id", None), tokenizer.eos_token_id):
        if token is not None:
            return int(token)
    raise InputError("The tokenizer has no BOS or EOS token to start a text with. Set the model's prepend_bos=False.")


def tokenize_for_prediction(
    tokenizer: Any, texts: Sequence[str], first_token: int | None, limit: int, *, spans: bool = False
) -> dict[str, Tensor]:
    """Each text after exactly one `first_token`, with nothing after it. `spans` adds the `offset_mapping`."""
    encoded = tokenizer(
        list(texts), add_special_tokens=False, truncation=True, max_length=limit, return_offsets_mapping=spans
    )
    columns: dict[str, list[Tensor]] = {"input_ids": [], "attention_mask": []}
    for row, ids in enumerate(encoded["input_ids"]):
        start = [] if first_token is None or ids[:1] == [first_token] else [first_token]
        if not start and not ids:
            raise InputError("A text is empty, and without a BOS token the model has nothing to run on.")
        columns["input_ids"].append(torch.tensor([*start, *ids][:limit]))
        columns["attention_mask"].append(torch.ones_like(columns["input_ids"][-1]))
        if spans:
            offsets = [(0, 0)] * len(start) + encoded["offset_mapping"][row]
            columns.setdefault("offset_mapping", []).append(torch.tensor(offsets[:limit]))
    return {name: pad_sequence(rows, batch_first=True) for name, rows in columns.items()}
