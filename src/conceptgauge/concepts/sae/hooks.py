"""Where in a Hugging Face model a dictionary's hook is."""

import re
from collections.abc import Collection, Sequence

from torch import nn

_STACKS = ("transformer.h", "gpt_neox.layers", "model.layers", "model.language_model.layers", "h", "layers")
_ATTENTIONS = ("attn", "attention", "self_attn")
_OUTPUT_PROJECTIONS = ("c_proj", "dense", "o_proj", "out_proj")


def place_of(hook: str, model: nn.Module) -> tuple[str, str | None] | None:
    """The module's name, and `input` if it is that module's input. None if the model has no such place."""
    modules = dict(model.named_modules())
    parts = re.fullmatch(r"blocks\.(\d+)\.((?:attn\.)?hook_\w+)", hook)
    if parts is None:
        name = _first_of([hook, f"{getattr(model, 'base_model_prefix', '')}.{hook}"], modules)
        return None if name is None else (name, None)
    block = _first_of([f"{stack}.{parts[1]}" for stack in _STACKS], modules)
    if block is None:
        return None
    attention = _first_of([f"{block}.{name}" for name in _ATTENTIONS], modules)
    attention_out, mlp_out = attention, f"{block}.mlp"
    if f"{block}.post_feedforward_layernorm" in modules:  # Gemma 2 normalises both before they join the stream
        attention_out, mlp_out = f"{block}.post_attention_layernorm", f"{block}.post_feedforward_layernorm"
    places = {
        "hook_resid_pre": (block, "input"),
        "hook_resid_post": (block, None),
        "hook_attn_out": (attention_out, None),
        "hook_mlp_out": (mlp_out, None),
        "attn.hook_z": (_first_of([f"{attention}.{name}" for name in _OUTPUT_PROJECTIONS], modules), "input"),
    }
    name, side = places.get(parts[2], (None, None))
    if name is None or name not in modules:
        return None
    return name, side


def _first_of(names: Sequence[str], modules: Collection[str]) -> str | None:
    return next((name for name in names if name in modules), None)
