"""What the settings of SAELens, sparsify and Gemma Scope mean. Anything that is not known here is refused by name."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, cast

from conceptgauge.concepts.sae.coder import Architecture
from conceptgauge.core import InputError
from conceptgauge.errors import listing

UNKNOWN_CONSTANT = "expected_average_only_in"
_NORMALIZATIONS = ("none", "constant_norm_rescale", "layer_norm", UNKNOWN_CONSTANT)
_ARCHITECTURES = ("standard", "topk", "jumprelu", "gated")
_GEMMA_HOOKS = {"res": "hook_resid_post", "mlp": "hook_mlp_out", "att": "attn.hook_z"}
_NO_TRANSCODERS = "it is a transcoder, which predicts another layer than it reads. Only autoencoders can be evaluated."


@dataclass(frozen=True, kw_only=True)
class Settings:
    """All that is known of a dictionary beside its tensors."""

    architecture: Architecture
    hook: str | None
    """A TransformerLens hook or a module's name."""
    k: int = 0
    channels: int | None = None
    latents: int | None = None
    subtracts_b_dec: bool = True
    rescales_by_decoder_norm: bool = False
    normalization: str = "none"
    center: bool = False
    prepend_bos: bool | None = None


def sae_lens_settings(config: Mapping[str, Any]) -> Settings:
    """From SAELens's cfg.json, as version 6 writes it or as earlier ones did."""
    config = {**config, **_table(config, "metadata")}
    architecture = config.get("architecture") or "standard"
    if "transcoder" in str(architecture) or config.get("hook_name_out") or config.get("is_transcoder"):
        raise InputError(_NO_TRANSCODERS)
    activation = config.get("activation_fn_str") or config.get("activation_fn") or "relu"
    _require_known("activation function", activation, ("relu", "topk"))
    if activation == "topk":
        architecture = "topk"
        config = {**config, **_table(config, "activation_fn_kwargs")}
    _require_known("architecture", architecture, _ARCHITECTURES)
    if config.get("hook_head_index", config.get("hook_point_head_index")) is not None:
        raise InputError("it has a hook_head_index, and dictionaries of one attention head are not supported.")
    _require_known("reshape_activations", config.get("reshape_activations") or "none", ("none", "hook_z"))
    normalization = config.get("normalize_activations") or "none"
    if normalization is True:
        normalization = UNKNOWN_CONSTANT
    _require_known("normalize_activations", normalization, _NORMALIZATIONS)
    hook = config.get("hook_name") or config.get("hook_point")
    if hook is not None and not isinstance(hook, str):
        raise InputError(f"hook_name should be a name, got {hook!r}.")
    is_centered = _flag(_table(config, "model_from_pretrained_kwargs"), "center_writing_weights", False)
    return Settings(
        architecture=cast(Architecture, architecture),
        hook=hook,
        k=_count(config, "k") if architecture == "topk" else 0,
        channels=config.get("d_in"),
        latents=config.get("d_sae"),
        subtracts_b_dec=_flag(config, "apply_b_dec_to_input", True),
        rescales_by_decoder_norm=architecture == "topk" and _flag(config, "rescale_acts_by_decoder_norm", False),
        normalization=normalization,
        center=is_centered and not str(hook).endswith("hook_z"),
        prepend_bos=None if config.get("prepend_bos") is None else _flag(config, "prepend_bos", True),
    )


def sparsify_settings(config: Mapping[str, Any], module_name: str | None) -> Settings:
    """From sparsify's cfg.json, in a folder that is named after the module."""
    if _flag(config, "transcode", False):
        raise InputError(f"`transcode` is true: {_NO_TRANSCODERS}")
    for option in ("skip_connection", "signed"):
        if _flag(config, option, False):
            raise InputError(f"`{option}` is true, which is not supported.")
    activation = config.get("activation", "topk")
    _require_known("activation", activation, ("topk", "groupmax"))
    channels = _count(config, "d_in")
    return Settings(
        architecture=activation,
        hook=module_name,
        k=_count(config, "k"),
        channels=channels,
        latents=config.get("num_latents") or channels * _count(config, "expansion_factor"),
    )


def gemma_scope_settings(folders: Sequence[str]) -> Settings:
    """From the names of the folders above params.npz, as in gemma-scope-2b-pt-res/layer_12/width_16k."""
    hook = None
    for release, folder in pairwise(folders):
        if layer := re.fullmatch(r"layer_(\d+)", folder):
            if "transcoder" in release:
                raise InputError(_NO_TRANSCODERS)
            if kind := re.search(r"(?:^|[-_])(res|mlp|att)(?:$|[-_])", release):
                hook = f"blocks.{layer[1]}.{_GEMMA_HOOKS[kind[1]]}"
    return Settings(architecture="jumprelu", hook=hook, subtracts_b_dec=False)


def _require_known(what: str, value: Any, known: Sequence[str]) -> None:
    if value not in known:
        raise InputError(f"the {what} {value!r} is not supported, only {listing(known)}.")


def _table(config: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    table = config.get(key) or {}
    if not isinstance(table, Mapping):
        raise InputError(f"`{key}` should hold keys and values, got {table!r}.")
    return table


def _count(config: Mapping[str, Any], key: str) -> int:
    value = config.get(key)
    if not isinstance(value, int) or isinstance(value, bool) or value < 1:
        raise InputError(f"`{key}` should be a whole number of at least 1, got {value!r}.")
    return value


def _flag(config: Mapping[str, Any], key: str, default: bool) -> bool:
    value = config.get(key)
    if value is None:
        return default
    if not isinstance(value, bool):
        raise InputError(f"`{key}` should be true or false, got {value!r}.")
    return value
